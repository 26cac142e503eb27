//! Readiness of the kinds that run pods.
//!
//! Rollouts are judged by their replica counts. `Available` can be true on old pods alone, and
//! `NewReplicaSetAvailable` can be left over from the rollout before.

use serde_json::{Value, json};

use super::Health::{self, Failed, Held, Progressing, Ready};
use super::{HealthContext, unobserved};
use crate::condition::explanation;
use crate::object::{self, Object};
use crate::text::count;

pub(super) fn is_observed(object: &Value) -> bool {
    object.int("status.observedGeneration") >= object.generation().max(1)
}

pub(super) fn wanted_replicas(object: &Value) -> i64 {
    object.at("spec.replicas").as_i64().unwrap_or(1)
}

/// How many pods a workload is meant to run.
pub fn wanted_pods(workload: &Value) -> usize {
    let wanted = match workload.group_kind() {
        object::DAEMON_SET => workload.int("status.desiredNumberScheduled"),
        _ => wanted_replicas(workload),
    };
    wanted.try_into().unwrap_or_default()
}

/// How many pods run the applied version, if by this verdict its rollout has gone as far as it will,
/// and they are meant to keep running.
pub fn rolled_out_pods(workload: &Value, health: &Health) -> Option<usize> {
    let is_on_delete = workload.text("spec.updateStrategy.type") == "OnDelete";
    match (workload.group_kind(), health) {
        (object::JOB, _) => None,
        (object::POD, _) if super::has_ended(workload) => None,
        (kind, Ready(_)) if object::is_workload(kind) => Some(wanted_pods(workload)),
        // The pods above a partition, or those of a paused canary.
        (object::STATEFUL_SET | object::ROLLOUT, Held(_)) if !is_on_delete => {
            workload.int("status.updatedReplicas").try_into().ok()
        }
        _ => None,
    }
}

fn rolled_out(wanted: i64) -> Health {
    match wanted {
        0 => Ready("scaled to zero".into()),
        _ => Ready(format!("{wanted} of {wanted} updated and available")),
    }
}

pub(super) fn compute_status(workload: &Value, context: &HealthContext<'_>) -> Health {
    match workload.group_kind() {
        object::DEPLOYMENT => deployment(workload, context),
        object::STATEFUL_SET => stateful_set(workload),
        object::DAEMON_SET => daemon_set(workload),
        object::JOB => job(workload, context),
        object::POD => pod(workload, context),
        _ => replica_set(workload),
    }
}

fn deployment(object: &Value, context: &HealthContext<'_>) -> Health {
    if !is_observed(object) {
        return unobserved(object);
    }
    let wanted = wanted_replicas(object);
    let updated = object.int("status.updatedReplicas");
    let old = object.int("status.replicas") - updated;
    let available = object.int("status.availableReplicas");
    let progress = if object.flag("spec.paused") && (updated < wanted || old > 0) {
        return Held(format!("paused, {updated} of {wanted} updated"));
    } else if updated < wanted {
        format!("{updated} of {wanted} updated")
    } else if old > 0 {
        format!("{updated} of {wanted} updated, {} left", count(old, "old pod"))
    } else if available < updated {
        format!("{available} of {updated} available")
    } else {
        return rolled_out(wanted);
    };
    match exceeded_deadline(object) {
        Some(condition) if !context.is_stale(condition) => Failed(format!(
            "no progress within its {}s deadline (ProgressDeadlineExceeded), {progress}",
            object.int("spec.progressDeadlineSeconds")
        )),
        _ => Progressing(progress),
    }
}

pub(super) fn exceeded_deadline(deployment: &Value) -> Option<&Value> {
    deployment.condition("Progressing").filter(|c| c.text("reason") == "ProgressDeadlineExceeded")
}

fn held_until_deleted(updated: i64, wanted: i64) -> Health {
    Held(format!(
        "{updated} of {wanted} pods run the new version; with OnDelete the others do once they are deleted"
    ))
}

fn stateful_set(object: &Value) -> Health {
    if !is_observed(object) {
        return unobserved(object);
    }
    let wanted = wanted_replicas(object);
    let (existing, updated) = (object.int("status.replicas"), object.int("status.updatedReplicas"));
    let available = object.int(match object.int("spec.minReadySeconds") {
        0 => "status.readyReplicas",
        _ => "status.availableReplicas",
    });
    let partition = object.int("spec.updateStrategy.rollingUpdate.partition");
    if object.text("spec.updateStrategy.type") == "OnDelete" && updated < existing.min(wanted) {
        held_until_deleted(updated, wanted)
    } else if updated < wanted - partition {
        Progressing(format!("{updated} of {wanted} updated"))
    } else if available < wanted {
        Progressing(format!("{available} of {wanted} available"))
    } else if existing > wanted {
        Progressing(format!("{} left to stop", count(existing - wanted, "pod")))
    } else if updated < wanted {
        Held(format!(
            "{updated} of {wanted} updated; partition {partition} holds back {}",
            count(wanted - updated, "pod")
        ))
    } else {
        rolled_out(wanted)
    }
}

fn daemon_set(object: &Value) -> Health {
    if !is_observed(object) {
        return unobserved(object);
    }
    let wanted = object.int("status.desiredNumberScheduled");
    let updated = object.int("status.updatedNumberScheduled");
    let available = object.int("status.numberAvailable");
    if object.text("spec.updateStrategy.type") == "OnDelete"
        && updated < object.int("status.currentNumberScheduled")
    {
        held_until_deleted(updated, wanted)
    } else if updated < wanted {
        Progressing(format!("{updated} of {wanted} updated"))
    } else if available < wanted {
        Progressing(format!("{available} of {wanted} available"))
    } else if wanted == 0 {
        Ready("no node is selected, so it runs no pods".into())
    } else {
        rolled_out(wanted)
    }
}

fn replica_set(object: &Value) -> Health {
    let wanted = wanted_replicas(object);
    let (existing, available) =
        (object.int("status.replicas"), object.int("status.availableReplicas"));
    if !is_observed(object) {
        unobserved(object)
    } else if available < wanted {
        Progressing(format!("{available} of {wanted} available"))
    } else if existing > wanted {
        Progressing(format!("{} left to stop", count(existing - wanted, "pod")))
    } else {
        Ready(format!("{wanted} of {wanted} available"))
    }
}

/// `FailureTarget` comes first, while the remaining pods are being stopped.
pub(super) fn job_failure(job: &Value) -> Option<&Value> {
    job.true_condition("Failed").or_else(|| job.true_condition("FailureTarget"))
}

fn job(object: &Value, context: &HealthContext<'_>) -> Health {
    if let Some(failure) = job_failure(object) {
        Failed(format!("failed ({})", explanation(failure)))
    } else if object.true_condition("Complete").is_some() {
        Ready("complete".into())
    } else if object.flag("spec.suspend") && context.may_be_suspended {
        Held("suspended, so it has not run to its end".into())
    } else if object.flag("spec.suspend") {
        Progressing("suspended by someone else".into())
    } else {
        let [active, succeeded, failed] =
            ["status.active", "status.succeeded", "status.failed"].map(|field| object.int(field));
        Progressing(format!("{active} active, {succeeded} succeeded, {failed} failed"))
    }
}

/// What tells one run of a container from the next.
pub(super) fn container_run(status: &Value) -> Value {
    json!([status["name"], status["image"], status["containerID"], status["restartCount"]])
}

fn pod(object: &Value, context: &HealthContext<'_>) -> Health {
    let mut statuses = object.items("status.containerStatuses").iter();
    match object.text("status.phase") {
        "Succeeded" => Ready("succeeded".into()),
        "Failed" => Failed(match explanation(object.at("status")) {
            why if why.is_empty() => "failed".into(),
            why => format!("failed ({why})"),
        }),
        _ if statuses.any(|status| context.is_stale(&container_run(status))) => {
            Progressing("waiting for it to restart with the new image".into())
        }
        "Running" if context.must_complete => Progressing("running".into()),
        _ if object.true_condition("Ready").is_some() => Ready("running and ready".into()),
        "Running" => Progressing("running, not ready".into()),
        _ => Progressing("pending".into()),
    }
}
