//! What is wrong with one pod. Messages here continue a sentence that starts with its name.

use jiff::Timestamp;
use serde_json::Value;

use super::Severity::{Notable, Ordinary};
use super::containers::{self, Causes};
use super::fail_fast::Look;
use super::{ContainerRun, Fault, Finding, events};
use crate::condition::explanation;
use crate::health::container::{Container, Role};
use crate::health::related_objects::is_ready;
use crate::health::workloads::job_failure;
use crate::health::{RelatedObjects, has_ended, volume_error};
use crate::object::{self, Object};

/// How long before a Job's deadline its pods' logs are read. At the deadline they are deleted.
const DEADLINE_NOTICE_SECONDS: i64 = 3;

pub(super) fn examine(
    workload: &Value,
    pod: &Value,
    causes: &mut Causes,
    look: &mut Look<'_>,
) -> Vec<Finding> {
    if pod.text("status.phase") == "Succeeded" && !pod.is_terminating() {
        return Vec::new();
    }
    let related = look.related;
    let mut findings = Vec::new();
    // A sidecar is stopped when its pod ends.
    for container in Container::all(pod).filter(|c| c.role != Role::Sidecar || !has_ended(pod)) {
        let finding = containers::examine(container, causes, look);
        let finding = match workload.group_kind() {
            object::JOB => within_job(finding, workload, container, look.now),
            _ => finding,
        };
        if let Some(mut finding) = finding {
            finding.diagnosis.container = Some(container.name().to_owned());
            findings.push(look.time_container(finding, container));
        }
    }
    if findings.is_empty() && !is_ready(pod) && pod.text("status.phase") != "Succeeded" {
        let finding = storage(pod, related).or_else(|| of_whole_pod(pod, related));
        findings.push(look.time_pod(finding.unwrap_or_else(|| not_ready(pod)), pod));
    }
    for finding in &mut findings {
        finding.diagnosis.events.extend(events::troubles(pod, related));
    }
    findings
}

/// What a container's state means in a Job, which retries by design and has limits of its own.
fn within_job(
    finding: Option<Finding>,
    job: &Value,
    container: Container<'_>,
    now: Timestamp,
) -> Option<Finding> {
    let was_running = container.is_running()
        || container.pod.is_terminating() && container.status.has("state.terminated");
    if was_running
        && container.restarts() == 0
        && container.role != Role::Sidecar
        && is_at_deadline(job, now)
    {
        let is_finished_init = container.role == Role::Init && container.has_completed();
        let message = format!("is still running in {container} at the Job's deadline");
        let unfinished = Finding::new(Notable, "DeadlineExceeded", message);
        return (!is_finished_init)
            .then_some(Finding { log: Some(ContainerRun::Current), ..unfinished });
    }
    finding.map(|finding| match finding.fault {
        Some(Fault::Crash) => Finding { severity: Notable, fault: None, ..finding },
        _ => finding,
    })
}

fn is_at_deadline(job: &Value, now: Timestamp) -> bool {
    if let Some(failure) = job_failure(job) {
        return failure.text("reason") == "DeadlineExceeded";
    }
    let times = job.time("status.startTime").zip(job.at("spec.activeDeadlineSeconds").as_i64());
    times.is_some_and(|(started, seconds)| {
        now.duration_since(started).as_secs() >= seconds.saturating_sub(DEADLINE_NOTICE_SECONDS)
    })
}

fn not_ready(pod: &Value) -> Finding {
    let state = match pod.text("status.phase") {
        "Running" => "is running but not ready",
        _ => "has not started",
    };
    Finding::new(Ordinary, "NotReady", state.to_owned())
}

fn of_whole_pod(pod: &Value, related: &RelatedObjects) -> Option<Finding> {
    const OBSTACLES: [&str; 4] =
        ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox"];
    if pod.text("status.phase") == "Failed" {
        let reason = pod.at("status.reason").as_str().unwrap_or("Failed");
        return Some(Finding::new(
            Notable,
            reason,
            format!("has failed ({})", explanation(pod.at("status"))),
        ));
    }
    if let Some(refusal) = pod.condition("PodScheduled").filter(|c| c.text("status") == "False") {
        let message = format!("cannot be scheduled: {}", refusal.text("message"));
        return Some(Finding::new(Notable, refusal.text("reason"), message));
    }
    if pod.text("status.phase") != "Pending" {
        return None;
    }
    // Images are pulled only once the volumes and the sandbox are there.
    let since_pull = events::about(pod, related)
        .take_while(|event| !matches!(event.text("reason"), "Pulling" | "Pulled"));
    let obstacles: Vec<&Value> =
        since_pull.filter(|event| OBSTACLES.contains(&event.text("reason"))).collect();
    let cannot_start =
        |event| format!("cannot start ({})", events::without_credentials(&explanation(event)));
    Some(match obstacles.iter().find(|event| lacks_volume_source(event.text("message"))) {
        Some(event) => Finding::definite(Fault::Mount, event.text("reason"), cannot_start(event)),
        None => {
            let event = obstacles.first()?;
            Finding::new(Notable, event.text("reason"), cannot_start(event))
        }
    })
}

fn lacks_volume_source(message: &str) -> bool {
    let names_one = message.contains("configmap \"") || message.contains("secret \"");
    names_one && message.contains("\" not found") || message.contains("references non-existent")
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
fn storage(pod: &Value, related: &RelatedObjects) -> Option<Finding> {
    claim_names(pod).find_map(|name| {
        let claim = related.claims.iter().find(|claim| claim.name() == name)?;
        if claim.text("status.phase") != "Bound" {
            let mut finding = events::latest_trouble(claim, related)?;
            finding.diagnosis.message = format!("waits for claim {name}, which is not bound ({})", finding.diagnosis.message);
            return Some(finding);
        }
        let volume = claim.text("spec.volumeName");
        let mut attachments = related.attachments.iter().filter(|found| found.text("spec.source.persistentVolumeName") == volume);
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
