//! Readiness of the kinds that run pods.
//!
//! As in `kubectl rollout status`, the replica counts decide. `Available` can be true on old pods
//! alone, and `NewReplicaSetAvailable` can be left over from the rollout before.
//! <https://github.com/kubernetes/kubectl/blob/master/pkg/polymorphichelpers/rollout_status.go>

use serde_json::{Result, Value, json};

use super::completion::{has_ended, job_failure};
use super::context::HealthContext;
use super::generation::{is_observed, unobserved};
use super::status::Health::{Failed, Held, Progressing, Ready};
use super::status::{Health, unreadable};
use super::view::{
    self, ContainerStatus, DaemonSetSpec, DaemonSetStatus, DeploymentSpec, DeploymentStatus,
    JobSpec, JobStatus, PodPhase, PodStatus, ReplicaSetStatus, RolloutCounts, StatefulSetSpec,
    StatefulSetStatus, wanted_replicas,
};
use crate::condition::explanation;
use crate::object::{self, Object};
use crate::text::count;

const ON_DELETE: &str = "OnDelete";

/// How many pods a workload is meant to run. If that cannot be read, no number is enough.
pub fn wanted_pods(workload: &Value) -> usize {
    let wanted = match workload.group_kind() {
        object::DAEMON_SET => {
            view::status::<DaemonSetStatus>(workload).map(|status| status.desired_number_scheduled)
        }
        _ => wanted_replicas(workload),
    };
    wanted.map_or(usize::MAX, |wanted| wanted as usize)
}

/// How many pods run the applied version. `None` while the rollout goes on, and for pods that are
/// meant to end.
pub fn rolled_out_pods(workload: &Value, health: &Health) -> Option<usize> {
    match (workload.group_kind(), health) {
        (object::JOB, _) => None,
        (object::POD, _) if has_ended(workload) => None,
        (kind, Ready(_)) if object::is_workload(kind) => Some(wanted_pods(workload)),
        // The pods above a partition.
        (object::STATEFUL_SET, Held(_)) => {
            let spec: StatefulSetSpec = view::spec(workload).ok()?;
            let status: StatefulSetStatus = view::status(workload).ok()?;
            (spec.update_strategy.r#type != ON_DELETE).then_some(status.updated_replicas as usize)
        }
        // The pods of a paused canary.
        (object::ROLLOUT, Held(_)) => {
            Some(view::status::<RolloutCounts>(workload).ok()?.updated_replicas as usize)
        }
        _ => None,
    }
}

/// Whether fewer of a StatefulSet's pods are ready than it is meant to run, or that cannot be read.
pub fn has_unready_replicas(stateful_set: &Value) -> bool {
    match (view::status::<StatefulSetStatus>(stateful_set), wanted_replicas(stateful_set)) {
        (Ok(status), Ok(wanted)) => status.ready_replicas < wanted,
        _ => true,
    }
}

pub(super) fn compute_status(workload: &Value, context: &HealthContext<'_>) -> Health {
    let health = match workload.group_kind() {
        object::DEPLOYMENT => deployment(workload, context),
        object::STATEFUL_SET => stateful_set(workload),
        object::DAEMON_SET => daemon_set(workload),
        object::JOB => job(workload, context),
        object::POD => pod(workload, context),
        _ => replica_set(workload),
    };
    health.unwrap_or_else(unreadable)
}

fn rolled_out(wanted: u32) -> Health {
    match wanted {
        0 => Ready("scaled to zero".into()),
        _ => Ready(format!("{wanted} of {wanted} updated and available").into()),
    }
}

fn held_until_deleted(updated: u32, wanted: u32) -> Health {
    Held(format!(
        "{updated} of {wanted} pods run the new version; with OnDelete the others do once they are deleted"
    ))
}

fn deployment(object: &Value, context: &HealthContext<'_>) -> Result<Health> {
    let spec: DeploymentSpec = view::spec(object)?;
    let status: DeploymentStatus = view::status(object)?;
    if !is_observed(object, status.observed_generation) {
        return Ok(unobserved(object));
    }
    let wanted = wanted_replicas(object)?;
    let updated = status.updated_replicas;
    let old = status.replicas.saturating_sub(updated);
    let progress = if spec.paused && (updated < wanted || old > 0) {
        return Ok(Held(format!("paused, {updated} of {wanted} updated")));
    } else if updated < wanted {
        format!("{updated} of {wanted} updated")
    } else if old > 0 {
        format!("{updated} of {wanted} updated, {} left", count(old, "old pod"))
    } else if status.available_replicas < updated {
        format!("{} of {updated} available", status.available_replicas)
    } else {
        return Ok(rolled_out(wanted));
    };
    Ok(match exceeded_deadline(object) {
        Some(condition) if !context.is_stale(condition) => Failed(format!(
            "no progress within its {}s deadline (ProgressDeadlineExceeded), {progress}",
            spec.progress_deadline_seconds
        )),
        _ => Progressing(progress),
    })
}

pub(super) fn exceeded_deadline(deployment: &Value) -> Option<&Value> {
    deployment.condition("Progressing").filter(|c| c.text("reason") == "ProgressDeadlineExceeded")
}

fn stateful_set(object: &Value) -> Result<Health> {
    let spec: StatefulSetSpec = view::spec(object)?;
    let status: StatefulSetStatus = view::status(object)?;
    let wanted = wanted_replicas(object)?;
    let updated = status.updated_replicas;
    let available = match spec.min_ready_seconds {
        0 => status.ready_replicas,
        _ => status.available_replicas,
    };
    let partition = spec.update_strategy.rolling_update.partition;
    Ok(if !is_observed(object, status.observed_generation) {
        unobserved(object)
    } else if spec.update_strategy.r#type == ON_DELETE && updated < status.replicas.min(wanted) {
        held_until_deleted(updated, wanted)
    } else if updated < wanted.saturating_sub(partition) {
        Progressing(format!("{updated} of {wanted} updated"))
    } else if available < wanted {
        Progressing(format!("{available} of {wanted} available"))
    } else if status.replicas > wanted {
        Progressing(format!("{} left to stop", count(status.replicas - wanted, "pod")))
    } else if updated < wanted {
        Held(format!(
            "{updated} of {wanted} updated; partition {partition} holds back {}",
            count(wanted - updated, "pod")
        ))
    } else {
        rolled_out(wanted)
    })
}

fn daemon_set(object: &Value) -> Result<Health> {
    let spec: DaemonSetSpec = view::spec(object)?;
    let status: DaemonSetStatus = view::status(object)?;
    let wanted = status.desired_number_scheduled;
    let updated = status.updated_number_scheduled;
    Ok(if !is_observed(object, status.observed_generation) {
        unobserved(object)
    } else if spec.update_strategy.r#type == ON_DELETE && updated < status.current_number_scheduled
    {
        held_until_deleted(updated, wanted)
    } else if updated < wanted {
        Progressing(format!("{updated} of {wanted} updated"))
    } else if status.number_available < wanted {
        Progressing(format!("{} of {wanted} available", status.number_available))
    } else if wanted == 0 {
        Ready("no node is selected, so it runs no pods".into())
    } else {
        rolled_out(wanted)
    })
}

fn replica_set(object: &Value) -> Result<Health> {
    let status: ReplicaSetStatus = view::status(object)?;
    let wanted = wanted_replicas(object)?;
    Ok(if !is_observed(object, status.observed_generation) {
        unobserved(object)
    } else if status.available_replicas < wanted {
        Progressing(format!("{} of {wanted} available", status.available_replicas))
    } else if status.replicas > wanted {
        Progressing(format!("{} left to stop", count(status.replicas - wanted, "pod")))
    } else {
        Ready(format!("{wanted} of {wanted} available").into())
    })
}

fn job(object: &Value, context: &HealthContext<'_>) -> Result<Health> {
    let spec: JobSpec = view::spec(object)?;
    let JobStatus { active, succeeded, failed, .. } = view::status(object)?;
    Ok(if let Some(failure) = job_failure(object) {
        Failed(format!("failed ({})", explanation(failure)))
    } else if object.true_condition("Complete").is_some() {
        Ready("complete".into())
    } else if spec.suspend && context.may_be_suspended {
        Held("suspended, so it has not run to its end".into())
    } else if spec.suspend {
        Progressing("suspended by someone else".into())
    } else {
        Progressing(format!("{active} active, {succeeded} succeeded, {failed} failed"))
    })
}

/// The fields that distinguish one run of a container from the next. Their fingerprint is stored,
/// so this JSON must not change.
pub(super) fn container_run(status: &ContainerStatus<'_>) -> Value {
    json!([status.name, status.image, status.container_id, status.restart_count])
}

fn pod(object: &Value, context: &HealthContext<'_>) -> Result<Health> {
    let status: PodStatus = view::status(object)?;
    let runs_old_image = |container| context.is_stale(&container_run(container));
    Ok(match status.phase {
        PodPhase::Succeeded => Ready("succeeded".into()),
        PodPhase::Failed => Failed(match explanation(object.at("status")) {
            why if why.is_empty() => "failed".into(),
            why => format!("failed ({why})"),
        }),
        _ if status.container_statuses.iter().any(runs_old_image) => {
            Progressing("waiting for it to restart with the new image".into())
        }
        PodPhase::Running if context.must_complete => Progressing("running".into()),
        _ if object.true_condition("Ready").is_some() => Ready("running and ready".into()),
        PodPhase::Running => Progressing("running, not ready".into()),
        _ => Progressing("pending".into()),
    })
}
