//! `landfall status`.

use landfall_core::job::{Drift, ReleaseHealth, ReleaseStatus};
use landfall_core::text::one_line;
use reqwest::Method;

use super::connection::{Answer, ApiClient};
use super::output::show;
use super::releases::ReleaseArguments;

pub async fn run(arguments: &ReleaseArguments) -> anyhow::Result<u8> {
    let connection = ApiClient::new(&arguments.server)?;
    let path = format!("{}/status", arguments.path(&connection).await?);
    let Answer::<ReleaseStatus> { document, value: status } =
        connection.ask(Method::GET, &path).await?;
    show(&arguments.server, &document, &describe(&status))?;
    Ok(u8::from(status.summary.health != ReleaseHealth::Healthy || status.summary.drifted))
}

fn describe(ReleaseStatus { release, summary, resources, .. }: &ReleaseStatus) -> String {
    let drifted = if summary.drifted { ", drifted" } else { "" };
    let mut lines = vec![format!(
        "{}/{release}, revision {}: {}{drifted}",
        release.cluster, summary.revision, summary.health
    )];
    lines.extend(summary.message.clone());
    lines.extend(summary.images.iter().map(|image| format!("image {image}")));
    let mut lines = Vec::from_iter(lines.iter().map(|line| one_line(line)));
    for resource in resources.iter().filter(|resource| resource.is_notable()) {
        lines.push(one_line(&format!(
            "{}: {}, {}",
            resource.object, resource.status, resource.message
        )));
        lines.extend(
            resource.drift.iter().map(|drift| format!("  {}", one_line(&describe_drift(drift)))),
        );
        if resource.drift_left_out > 0 {
            lines.push(format!("  and {} more", resource.drift_left_out));
        }
    }
    lines.join("\n") + "\n"
}

fn describe_drift(drift: &Drift) -> String {
    let time = drift.no_later_than.map(|time| format!(" no later than {time}")).unwrap_or_default();
    let values = match (&drift.expected, &drift.live) {
        (Some(expected), Some(live)) => format!(": {live}, not {expected}"),
        (Some(value), None) | (None, Some(value)) => format!(": {value}"),
        (None, None) => String::new(),
    };
    format!("{drift}{time}{values}; the next deploy {} it", drift.next_deploy)
}
