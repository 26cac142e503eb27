//! What keeps a controller from making the pods of a new revision.

use std::sync::Arc;

use serde_json::Value;

use super::events;
use super::finding::{Fault, Finding, Severity};
use crate::health::completion::has_ended;
use crate::health::container::Container;
use crate::health::generation::is_observed;
use crate::health::related_objects::{RelatedObjects, is_ready, revision_of};
use crate::health::view::{
    self, DaemonSetStatus, JobStatus, StatefulSetSpec, StatefulSetStatus, wanted_replicas,
};
use crate::object::{self, Object};

/// The object that fails to create pods, as when a quota or an admission rule rejects them, and why.
pub(super) fn failed_create<'a>(
    object: &'a Value,
    related: &'a RelatedObjects,
) -> Option<(&'a Value, Finding)> {
    let controller = match object.group_kind() {
        object::DEPLOYMENT | object::ROLLOUT if !related.replica_sets.is_empty() => {
            related.new_replica_set(object)?
        }
        _ => object,
    };
    let attempt = match object.group_kind() {
        object::DEPLOYMENT
        | object::ROLLOUT
        | object::REPLICA_SET
        | object::REPLICATION_CONTROLLER => controller.true_condition("ReplicaFailure"),
        _ if lacks_pods(object).unwrap_or_default() => {
            events::latest(object, related, &["FailedCreate", "SuccessfulCreate"])
        }
        _ => None,
    };
    let message =
        attempt.filter(|attempt| attempt.text("reason") == "FailedCreate")?.text("message");
    // Drop the prefix: it has a pod name that differs with every attempt.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    let summary = format!("its pods are refused: {cause}");
    let finding = if ["forbidden", "denied", "is invalid"].iter().any(|word| message.contains(word))
    {
        Finding::definite(Fault::FailedCreate, "FailedCreate", summary)
    } else {
        Finding::new(Severity::Notable, "FailedCreate", summary)
    };
    Some((controller, finding))
}

/// Whether the controller still has pods to create. These kinds report a failed create only in
/// events, which remain after the failure is over.
fn lacks_pods(object: &Value) -> serde_json::Result<bool> {
    Ok(match object.group_kind() {
        object::STATEFUL_SET => {
            view::status::<StatefulSetStatus>(object)?.replicas < wanted_replicas(object)?
        }
        object::DAEMON_SET => {
            let status: DaemonSetStatus = view::status(object)?;
            status.current_number_scheduled < status.desired_number_scheduled
        }
        object::JOB => view::status::<JobStatus>(object)?.active == 0 && !has_ended(object),
        _ => false,
    })
}

/// An `OrderedReady` StatefulSet replaces no pod while any pod is unready, not even the unready
/// one: <https://github.com/kubernetes/kubernetes/issues/67250>.
pub(super) fn blocking_pod<'a>(
    set: &Value,
    related: &'a RelatedObjects,
) -> Option<(&'a Value, Finding)> {
    if set.group_kind() != object::STATEFUL_SET {
        return None;
    }
    let spec: StatefulSetSpec = view::spec(set).ok()?;
    let status: StatefulSetStatus = view::status(set).ok()?;
    if spec.pod_management_policy == "Parallel" || !is_observed(set, status.observed_generation) {
        return None;
    }
    let pods = related.pods.iter().map(Arc::as_ref);
    let pod =
        pods.filter(|pod| pod.is_terminating() || !is_ready(pod)).min_by_key(|pod| ordinal(pod))?;
    let is_held_back = ordinal(pod).saturating_sub(spec.ordinals.start.into())
        < i64::from(spec.update_strategy.rolling_update.partition);
    if pod.is_terminating()
        || is_held_back
        || !related.old_pods(set).any(|old| old.uid() == pod.uid())
    {
        return None;
    }
    let name = pod.name();
    let message = format!(
        "pod {name} of an earlier revision is not ready, and blocks the rollout until it is deleted \
         (action=delete&resource=pod/{name})"
    );
    let is_of_last_full_rollout = revision_of(pod) == Some(status.current_revision);
    let mut finding = if is_broken(pod) || !is_of_last_full_rollout {
        Finding::definite(Fault::BrokenOldPod, "BlockedByOldPod", message)
    } else if !related.live_pods().any(is_ready) {
        Finding::definite(Fault::UnreadyOldPod, "BlockedByOldPod", message)
    } else {
        // Its revision works in other pods, so this one may be busy recovering its data.
        Finding::new(Severity::Notable, "BlockedByOldPod", message)
    };
    finding.diagnosis.pod = Some(name.to_owned());
    Some((pod, finding))
}

fn ordinal(pod: &Value) -> i64 {
    pod.name().rsplit('-').next().and_then(|ordinal| ordinal.parse().ok()).unwrap_or_default()
}

/// Whether a container has crashed, or cannot be started.
fn is_broken(pod: &Value) -> bool {
    Container::all(pod).any(|container| {
        let is_starting =
            matches!(container.waiting_reason(), "ContainerCreating" | "PodInitializing");
        !container.is_running() && !container.has_completed() && !is_starting
    })
}
