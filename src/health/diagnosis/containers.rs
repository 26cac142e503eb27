//! What is wrong with one container. Messages here continue a sentence about its pod.

use std::collections::HashMap;

use serde_json::Value;

use super::Severity::{Definite, Fatal, Notable, Ordinary};
use super::{Finding, Run, Surroundings, events};
use crate::object::{self, Object};

/// The last pull error by image. `ImagePullBackOff`, which follows it, often gives no cause.
#[derive(Default)]
pub(super) struct PullErrors(HashMap<String, String>);

pub(super) fn examine(
    pod: &Value,
    status: &Value,
    around: &Surroundings,
    pull_errors: &mut PullErrors,
) -> Option<Finding> {
    let name = status.text("name");
    let spec = object::containers(pod.at("spec")).find(|container| container.text("name") == name);
    let image = spec.unwrap_or(status).text("image");
    let (reason, message) =
        (status.text("state.waiting.reason"), status.text("state.waiting.message"));
    let mut finding = match reason {
        "InvalidImageName" => {
            Finding::new(Fatal, reason, format!("has an invalid image name, {image:?} ({reason})"))
        }
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" => {
            let event = events::about(pod, around).into_iter().map(|event| event.text("message"));
            let mut reports = event
                .filter(|text| text.starts_with("Failed to pull image") && text.contains(image));
            pull(image, reason, pull_errors.cause(image, message, reports.next()))
        }
        "CreateContainerConfigError" => {
            // The kubelet's own cache can lag behind a ConfigMap that exists.
            let severity = if message.contains("failed to sync") { Notable } else { Definite };
            Finding::new(
                severity,
                reason,
                format!("cannot start container {name}: {message} ({reason})"),
            )
        }
        "CrashLoopBackOff" => crash(status, Run::Previous),
        "" => by_state(pod, status, around)?,
        "ContainerCreating" | "PodInitializing" => return None,
        _ => Finding::new(
            Notable,
            reason,
            format!("cannot start container {name}: {} ({reason})", events::tidy(message)),
        ),
    };
    finding.diagnosis.container = Some(name.to_owned());
    Some(finding)
}

impl PullErrors {
    fn cause(&mut self, image: &str, message: &str, event: Option<&str>) -> &str {
        let stated = match message.strip_prefix("Back-off pulling image") {
            Some(rest) => {
                rest.split_once("\": ").map(|(_, cause)| cause.trim_start_matches("ErrImagePull: "))
            }
            None => Some(message).filter(|message| !message.is_empty()),
        };
        let known = self.0.entry(image.to_owned()).or_default();
        if let Some(cause) = stated.or(event) {
            *known = events::tidy(cause);
        }
        known
    }
}

fn pull(image: &str, reason: &str, cause: &str) -> Finding {
    const DEFINITE: [&str; 9] = [
        "not found",
        "notfound",
        "manifest unknown",
        "does not exist",
        "no match for platform",
        "denied",
        "unauthorized",
        "authorization failed",
        "403 forbidden",
    ];
    // The image's own name must not decide.
    let repository =
        image.split([':', '@']).next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let words = cause
        .split(' ')
        .filter(|word| !(word.contains(image) || word.contains('/') && word.contains(repository)));
    let words = words.collect::<Vec<_>>().join(" ").to_lowercase();
    let definite =
        reason == "ErrImageNeverPull" || DEFINITE.iter().any(|phrase| words.contains(phrase));
    let cause = if cause.is_empty() { String::new() } else { format!(": {cause}") };
    Finding::new(
        if definite { Definite } else { Notable },
        reason,
        format!("cannot pull {image} ({reason}{cause})"),
    )
}

/// A container that is running or has ended.
fn by_state(pod: &Value, status: &Value, around: &Surroundings) -> Option<Finding> {
    let name = status.text("name");
    if status.has("state.terminated") {
        let failed = status.int("state.terminated.exitCode") != 0;
        let loops = status.int("restartCount") > 0 && pod.text("status.phase") != "Failed";
        let mut finding =
            if loops { crash(status, Run::Current) } else { ended(status, Run::Current, "failed") };
        finding.severity = if loops { Definite } else { Notable };
        return failed.then_some(finding);
    }
    if status.flag("ready") || !status.has("state.running") {
        return None;
    }
    if status.int("restartCount") > 0 {
        return Some(ended(status, Run::Previous, "is not ready after a crash"));
    }
    let mut finding = match events::latest(pod, around, &["Unhealthy"]) {
        Some(probe) => {
            let message = format!(
                "is running, but container {name} is not ready ({})",
                events::tidy(probe.text("message"))
            );
            Finding::new(Notable, "Unhealthy", message)
        }
        None => Finding::new(
            Ordinary,
            "NotReady",
            format!("is running, but container {name} is not ready"),
        ),
    };
    finding.log = Some(Run::Current);
    Some(finding)
}

fn crash(status: &Value, run: Run) -> Finding {
    let mut finding = ended(status, run, "keeps crashing");
    finding.severity = Definite;
    finding.diagnosis.message.push_str(": CrashLoopBackOff");
    "CrashLoopBackOff".clone_into(&mut finding.diagnosis.reason);
    finding
}

fn ended(status: &Value, run: Run, what: &str) -> Finding {
    let end =
        status.at(if run == Run::Previous { "lastState.terminated" } else { "state.terminated" });
    let (reason, exit_code) = (end["reason"].as_str().unwrap_or("Error"), end["exitCode"].as_i64());
    let how = match (reason, exit_code) {
        (_, None) => String::new(),
        ("OOMKilled", Some(code)) => format!(" (OOMKilled: out of memory, exit code {code})"),
        // These messages are the runtime's. Any other is the container's own output, like its log.
        ("StartError" | "ContainerCannotRun", Some(code)) => {
            format!(" ({reason}: {}, exit code {code})", events::tidy(end.text("message")))
        }
        (_, Some(code)) => format!(" (exit code {code})"),
    };
    let mut finding =
        Finding::new(Notable, reason, format!("{what} in container {}{how}", status.text("name")));
    finding.diagnosis.exit_code = exit_code;
    finding.log = Some(run);
    finding
}
