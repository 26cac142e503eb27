//! What is wrong with one pod. Messages here continue a sentence that starts with its name.

use serde_json::Value;

use super::Severity::{Notable, Ordinary};
use super::containers::{self, PullErrors};
use super::{Finding, Surroundings, events};
use crate::condition::explanation;
use crate::health::volume_error;
use crate::object::Object;

pub(super) fn examine(
    pod: &Value,
    around: &Surroundings,
    pull_errors: &mut PullErrors,
) -> Vec<Finding> {
    if pod.text("status.phase") == "Succeeded" {
        return Vec::new();
    }
    let statuses = pod
        .items("status.initContainerStatuses")
        .iter()
        .chain(pod.items("status.containerStatuses"));
    let mut findings: Vec<Finding> = statuses
        .filter_map(|status| containers::examine(pod, status, around, pull_errors))
        .collect();
    if findings.is_empty() && pod.true_condition("Ready").is_none() {
        findings.push(storage(pod, around).or_else(|| of_whole_pod(pod, around)).unwrap_or_else(
            || {
                let state = if pod.text("status.phase") == "Running" {
                    "is running but not ready"
                } else {
                    "has not started"
                };
                Finding::new(Ordinary, "NotReady", state.to_owned())
            },
        ));
    }
    for finding in &mut findings {
        finding.diagnosis.events.extend(events::troubles(pod, around));
    }
    findings
}

fn of_whole_pod(pod: &Value, around: &Surroundings) -> Option<Finding> {
    if pod.text("status.phase") == "Failed" {
        let reason = pod.at("status.reason").as_str().unwrap_or("Failed");
        return Some(Finding::new(
            Notable,
            reason,
            format!("has failed ({})", explanation(pod.at("status"))),
        ));
    }
    if let Some(refusal) = pod.condition("PodScheduled").filter(|c| c.text("status") == "False") {
        let message = format!("cannot be scheduled: {}", events::tidy(refusal.text("message")));
        return Some(Finding::new(Notable, refusal.text("reason"), message));
    }
    let event = events::latest(
        pod,
        around,
        &["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox"],
    )?;
    let message = format!("cannot start ({})", events::tidy(&explanation(event)));
    (pod.text("status.phase") == "Pending")
        .then(|| Finding::new(Notable, event.text("reason"), message))
}

/// The claims of a pod that has not started, and so may be waiting for them.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = String> {
    let volumes =
        pod.items("spec.volumes").iter().filter(|_| pod.text("status.phase") == "Pending");
    volumes.filter_map(|volume| match volume.at("persistentVolumeClaim.claimName").as_str() {
        Some(name) => Some(name.to_owned()),
        None => volume.has("ephemeral").then(|| format!("{}-{}", pod.name(), volume.text("name"))),
    })
}

/// Follows a pod through its claim and volume to the attachment.
fn storage(pod: &Value, around: &Surroundings) -> Option<Finding> {
    claim_names(pod).find_map(|name| {
        let claim = around.claims.iter().find(|claim| claim.name() == name)?;
        if claim.text("status.phase") != "Bound" {
            let mut finding = events::latest_trouble(claim, around)?;
            finding.diagnosis.message = format!("waits for claim {name}, which is not bound ({})", finding.diagnosis.message);
            return Some(finding);
        }
        let volume = claim.text("spec.volumeName");
        let mut attachments = around.attachments.iter().filter(|found| found.text("spec.source.persistentVolumeName") == volume);
        attachments.find_map(|attachment| {
            // An attachment that cannot leave another node is in the way too.
            let (reason, error) = if attachment.is_terminating() {
                ("DetachError", volume_error(attachment, "detachError")?)
            } else {
                ("AttachError", volume_error(attachment, "attachError").filter(|_| !attachment.flag("status.attached"))?)
            };
            let (attachment, node) = (attachment.name(), attachment.text("spec.nodeName"));
            let message = format!("waits for claim {name}: volume {volume} on node {node} (VolumeAttachment {attachment}) has {error}");
            Some(Finding::new(Notable, reason, message))
        })
    })
}
