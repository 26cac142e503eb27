//! What a workload's pods show at one moment, outside any rollout.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::container::Container;
use super::{RelatedObjects, dependents, has_ended, is_ready, wanted_pods};
use crate::history::serving::ReadyPods;
use crate::object::{self, Object};

/// A Deployment's default `progressDeadlineSeconds`, which Kubernetes applies only during a rollout.
const TIME_TO_GET_READY: SignedDuration = SignedDuration::from_mins(10);
/// After a run this long the kubelet itself forgets a crash, and resets its back-off.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// Whether a container of a pod that should serve has crashed or was killed a short while ago.
pub fn has_crashed_recently(pod: &Value, now: Timestamp) -> bool {
    Container::all(pod).any(|container| is_recent_crash(container, now))
}

pub(super) fn is_recent_crash(container: Container<'_>, now: Timestamp) -> bool {
    let Some(exit) = container.last_exit().filter(|_| container.must_keep_running()) else {
        return false;
    };
    let is_crash = match exit.reason {
        // Its node was restarted.
        Some("Unknown" | "ContainerStatusUnknown") => false,
        // One clean exit is how some programs reload, and how a changed image takes effect.
        _ => exit.exit_code != Some(0) || container.restarts() > 1,
    };
    // The first is by the node's clock, which may be ahead, and the second by the API server's.
    let times = [exit.finished_at, object::last_write(container.pod)];
    is_crash
        && object::keeps_running(container.pod)
        && times.into_iter().flatten().min().is_some_and(|at| now.duration_since(at) < RECENT)
}

/// Whether a pod that should serve has been unready for long, or is between two of many crashes.
pub fn is_stuck(pod: &Value, now: Timestamp) -> bool {
    let changed = pod.condition("Ready").and_then(|ready| ready.time("lastTransitionTime"));
    let since = changed.or_else(|| pod.time("metadata.creationTimestamp"));
    let has_lasted = since.is_some_and(|since| now.duration_since(since) > TIME_TO_GET_READY);
    let keeps_crashing =
        Container::all(pod).any(|container| !container.status.ready && container.restarts() > 1);
    object::keeps_running(pod) && !is_ready(pod) && (has_lasted || keeps_crashing)
}

/// `None` unless the object, or one of its dependents, is meant to keep pods running.
pub fn ready_pods(object: &Value, related: &RelatedObjects) -> Option<ReadyPods> {
    let mut workloads = dependents::serving(related).chain([object]);
    let serves = |pod: &Value| !pod.is_terminating() && is_ready(pod);
    let has_any = workloads.any(|it| object::keeps_running(it) && wanted_pods(it) > 0);
    has_any.then(|| ReadyPods {
        has_current: related.current_pods(object).into_iter().any(serves),
        has_old: related.old_pods(object).any(serves),
    })
}

/// The images of those of a pod's containers that have started.
pub fn started_images(pod: &Value) -> impl Iterator<Item = &str> {
    let started =
        Container::all(pod).filter(|container| !has_ended(pod) && container.runs_started() > 0);
    started.map(|container| container.spec.text("image"))
}
