//! What keeps a controller from making the pods of a new revision.

use std::sync::Arc;

use serde_json::Value;

use super::{Fault, Finding, Severity, events};
use crate::health::container::Container;
use crate::health::related_objects::{is_of_last_full_rollout, is_ready};
use crate::health::workloads::{is_observed, wanted_replicas};
use crate::health::{RelatedObjects, has_ended};
use crate::object::{self, Object};

/// Pods that a quota or an admission rule keeps from being created, and the object that tries.
pub(super) fn refused_pods<'a>(
    object: &'a Value,
    related: &'a RelatedObjects,
) -> Option<(&'a Value, Finding)> {
    let controller = match object.group_kind() {
        object::DEPLOYMENT | object::ROLLOUT if !related.replica_sets.is_empty() => {
            related.new_replica_set(object)?
        }
        _ => object,
    };
    let lacks_pods = match object.group_kind() {
        object::STATEFUL_SET => object.int("status.replicas") < wanted_replicas(object),
        object::DAEMON_SET => {
            object.int("status.currentNumberScheduled")
                < object.int("status.desiredNumberScheduled")
        }
        object::JOB => object.int("status.active") == 0 && !has_ended(object),
        _ => false,
    };
    let refusal = match object.group_kind() {
        object::DEPLOYMENT
        | object::ROLLOUT
        | object::REPLICA_SET
        | object::REPLICATION_CONTROLLER => controller.true_condition("ReplicaFailure"),
        _ if lacks_pods => events::latest(object, related, &["FailedCreate", "SuccessfulCreate"]),
        _ => None,
    };
    let message =
        refusal.filter(|refusal| refusal.text("reason") == "FailedCreate")?.text("message");
    // What comes before is a pod name that differs with every attempt.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    let refused = format!("its pods are refused: {cause}");
    let finding = if ["forbidden", "denied", "is invalid"].iter().any(|word| message.contains(word))
    {
        Finding::definite(Fault::PodsRefused, "FailedCreate", refused)
    } else {
        Finding::new(Severity::Notable, "FailedCreate", refused)
    };
    Some((controller, finding))
}

/// An ordered StatefulSet replaces no pod while one is not ready, not even that one:
/// <https://github.com/kubernetes/kubernetes/issues/67250>.
pub(super) fn blocking_pod<'a>(
    set: &Value,
    related: &'a RelatedObjects,
) -> Option<(&'a Value, Finding)> {
    if set.group_kind() != object::STATEFUL_SET
        || set.text("spec.podManagementPolicy") == "Parallel"
        || !is_observed(set)
    {
        return None;
    }
    let pods = related.pods.iter().map(Arc::as_ref);
    let pod =
        pods.filter(|pod| pod.is_terminating() || !is_ready(pod)).min_by_key(|pod| ordinal(pod))?;
    let is_held_back = ordinal(pod).saturating_sub(set.int("spec.ordinals.start"))
        < set.int("spec.updateStrategy.rollingUpdate.partition");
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
    let mut finding = if is_broken(pod) || !is_of_last_full_rollout(pod, set) {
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
