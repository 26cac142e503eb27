//! What is wrong with one pod. Messages here continue a sentence that starts with its name.

use jiff::Timestamp;
use serde_json::Value;

use super::containers::{self, Causes};
use super::events;
use super::fail_fast::Observation;
use super::finding::Severity::{Notable, Ordinary};
use super::finding::{ContainerRun, Fault, Finding};
use crate::condition::explanation;
use crate::health::built_in::volume_error;
use crate::health::completion::{has_ended, job_failure};
use crate::health::container::{Container, Role};
use crate::health::related_objects::{RelatedObjects, is_ready};
use crate::health::view::{
    self, JobSpec, JobStatus, PhaseStatus, PodPhase, PodStatus, VolumeAttachmentStatus, pod_phase,
};
use crate::object::{self, Object};

/// How long before a Job's deadline its pods' logs are read. At the deadline they are deleted.
const DEADLINE_NOTICE_SECONDS: i64 = 3;

pub(super) fn examine(
    workload: &Value,
    pod: &Value,
    causes: &mut Causes,
    observation: &mut Observation<'_>,
) -> Vec<Finding> {
    let phase = pod_phase(pod);
    if phase == PodPhase::Succeeded && !pod.is_terminating() {
        return Vec::new();
    }
    let related = observation.related;
    let mut findings = Vec::new();
    // A sidecar is stopped when its pod ends.
    for container in Container::all(pod).filter(|c| c.role != Role::Sidecar || !has_ended(pod)) {
        let finding = containers::examine(container, causes, observation);
        let finding = match workload.group_kind() {
            object::JOB => within_job(finding, workload, container, observation.now),
            _ => finding,
        };
        if let Some(mut finding) = finding {
            finding.diagnosis.container = Some(container.name().to_owned());
            findings.push(observation.time_container(finding, container));
        }
    }
    if findings.is_empty() && !is_ready(pod) && phase != PodPhase::Succeeded {
        let finding = storage(pod, related).or_else(|| of_whole_pod(pod, related));
        findings.push(observation.time_pod(finding.unwrap_or_else(|| not_ready(phase)), pod));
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
    let was_running =
        container.is_running() || container.pod.is_terminating() && container.is_terminated();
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
    let spec: JobSpec = view::spec(job).unwrap_or_default();
    let status: JobStatus = view::status(job).unwrap_or_default();
    let times = status.start_time.zip(spec.active_deadline_seconds);
    times.is_some_and(|(started, seconds)| {
        now.duration_since(started).as_secs() >= seconds.saturating_sub(DEADLINE_NOTICE_SECONDS)
    })
}

fn not_ready(phase: PodPhase) -> Finding {
    let state = match phase {
        PodPhase::Running => "is running but not ready",
        _ => "has not started",
    };
    Finding::new(Ordinary, "NotReady", state.to_owned())
}

fn of_whole_pod(pod: &Value, related: &RelatedObjects) -> Option<Finding> {
    // <https://github.com/kubernetes/kubernetes/blob/master/pkg/kubelet/events/event.go>
    const OBSTACLES: [&str; 4] =
        ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox"];
    let status = PodStatus::of(pod);
    if status.phase == PodPhase::Failed {
        let reason = status.reason.unwrap_or("Failed");
        return Some(Finding::new(
            Notable,
            reason,
            format!("has failed ({})", explanation(pod.at("status"))),
        ));
    }
    if let Some(condition) = pod.condition("PodScheduled").filter(|c| c.text("status") == "False") {
        let message = format!("cannot be scheduled: {}", condition.text("message"));
        return Some(Finding::new(Notable, condition.text("reason"), message));
    }
    if status.phase != PodPhase::Pending {
        return None;
    }
    // Images are pulled only once the volumes and the sandbox are there.
    let since_pull = events::about(pod, related)
        .take_while(|event| !matches!(event.text("reason"), "Pulling" | "Pulled"));
    let obstacles: Vec<&Value> =
        since_pull.filter(|event| OBSTACLES.contains(&event.text("reason"))).collect();
    let cannot_start =
        |event| format!("cannot start ({})", events::without_credentials(&explanation(event)));
    Some(match obstacles.iter().find(|event| lacks_config_map_or_secret(event.text("message"))) {
        Some(event) => Finding::definite(Fault::Mount, event.text("reason"), cannot_start(event)),
        None => {
            let event = obstacles.first()?;
            Finding::new(Notable, event.text("reason"), cannot_start(event))
        }
    })
}

fn lacks_config_map_or_secret(message: &str) -> bool {
    let names_one = message.contains("configmap \"") || message.contains("secret \"");
    names_one && message.contains("\" not found") || message.contains("references non-existent")
}

/// The PersistentVolumeClaims of a pod that has not started, and so may be waiting for them.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = String> {
    let is_pending = pod_phase(pod) == PodPhase::Pending;
    let volumes = if is_pending { pod.items("spec.volumes") } else { &[] };
    volumes.iter().filter_map(|volume| {
        match volume.at("persistentVolumeClaim.claimName").as_str() {
            Some(name) => Some(name.to_owned()),
            None => {
                volume.has("ephemeral").then(|| format!("{}-{}", pod.name(), volume.text("name")))
            }
        }
    })
}

/// Follows a pod through its PersistentVolumeClaims and their volumes to the VolumeAttachments.
fn storage(pod: &Value, related: &RelatedObjects) -> Option<Finding> {
    claim_names(pod).find_map(|name| {
        let pvc = related.claims.iter().find(|pvc| pvc.name() == name)?;
        if view::status::<PhaseStatus>(pvc).ok()?.phase == "Bound" {
            return related
                .attachments
                .iter()
                .find_map(|attachment| attachment_error(pvc, attachment));
        }
        let mut finding = events::latest_trouble(pvc, related)?;
        let cause = &finding.diagnosis.message;
        finding.diagnosis.message = format!("waits for claim {name}, which is not bound ({cause})");
        Some(finding)
    })
}

fn attachment_error(pvc: &Value, attachment: &Value) -> Option<Finding> {
    let volume = pvc.text("spec.volumeName");
    if attachment.text("spec.source.persistentVolumeName") != volume {
        return None;
    }
    let (reason, error) = if attachment.is_terminating() {
        // A volume that cannot be detached from another node blocks the pod too.
        ("DetachError", volume_error(attachment, "detachError")?)
    } else if view::status::<VolumeAttachmentStatus>(attachment).ok()?.attached {
        return None;
    } else {
        ("AttachError", volume_error(attachment, "attachError")?)
    };
    let message = format!(
        "waits for claim {}: volume {volume} on node {} (VolumeAttachment {}) has {error}",
        pvc.name(),
        attachment.text("spec.nodeName"),
        attachment.name()
    );
    Some(Finding::new(Notable, reason, message))
}
