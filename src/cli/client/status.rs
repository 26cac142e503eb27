//! `landfall status`.

use anyhow::{Context, bail};
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;

use super::arguments::{Query, Server};
use super::connection::ApiClient;
use super::show;
use crate::job::{Drift, ReleaseHealth, ReleaseId, ReleaseStatus};
use crate::text::{one_line, some_of};

#[derive(Args)]
pub struct StatusArguments {
    /// The release's name
    release: String,
    /// Its namespace, if several have a release of that name
    #[arg(short, long)]
    namespace: Option<String>,
    /// Its cluster, if several have a release of that name
    #[arg(long)]
    cluster: Option<String>,
    #[command(flatten)]
    server: Server,
}

pub async fn run(arguments: &StatusArguments) -> anyhow::Result<u8> {
    let connection = ApiClient::new(&arguments.server)?;
    let ReleaseId { cluster, namespace, name } = find(&connection, arguments).await?;
    let [cluster, namespace, name] =
        [&cluster, &namespace, &name].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    let path = format!("/v1/releases/{cluster}/{namespace}/{name}/status");
    let document = connection.text(|| connection.request(Method::GET, &path)).await?;
    let status: ReleaseStatus = crate::object::json::parse(document.as_bytes())
        .context("the server's answer is not a status")?;
    show(&arguments.server, &document, &describe(&status))?;
    Ok(u8::from(status.summary.health != ReleaseHealth::Healthy || status.summary.drifted))
}

/// The one release that the arguments fit.
async fn find(connection: &ApiClient, arguments: &StatusArguments) -> anyhow::Result<ReleaseId> {
    #[derive(Deserialize)]
    struct Page {
        items: Vec<ReleaseId>,
        next: Option<String>,
    }
    let StatusArguments { release, namespace, cluster, .. } = arguments;
    let (mut found, mut cursor) = (Vec::new(), None);
    loop {
        let mut query = Query::default();
        query
            .each("cluster", cluster)
            .each("namespace", namespace)
            .each("limit", [1000])
            .each("cursor", cursor);
        let path = format!("/v1/releases?{query}");
        let document = connection.text(|| connection.request(Method::GET, &path)).await?;
        let page: Page = serde_json::from_str(&document)
            .context("the server's answer is not a list of releases")?;
        found.extend(page.items.into_iter().filter(|id| id.name == *release));
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    if found.len() > 1 {
        let places = some_of(found.iter().map(|id| format!("{}/{}", id.cluster, id.namespace)), 5);
        bail!("there is a release {release} in {places}; choose with --cluster and --namespace");
    }
    found.pop().with_context(|| format!("there is no release {release} that this caller may read"))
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
