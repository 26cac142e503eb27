//! What a workload's pods show at one moment, outside any rollout.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::container::Container;
use super::{has_ended, is_ready};
use crate::object::{self, Object};

/// A Deployment's default `progressDeadlineSeconds`, which Kubernetes applies only during a rollout.
const TIME_TO_GET_READY: SignedDuration = SignedDuration::from_mins(10);

/// Whether a pod that should serve has been unready for long, or is between two of many crashes.
pub fn is_stuck(pod: &Value, now: Timestamp) -> bool {
    let changed = pod.condition("Ready").and_then(|ready| ready.time("lastTransitionTime"));
    let since = changed.or_else(|| pod.time("metadata.creationTimestamp"));
    let has_lasted = since.is_some_and(|since| now.duration_since(since) > TIME_TO_GET_READY);
    let keeps_crashing =
        Container::all(pod).any(|container| !container.status.ready && container.restarts() > 1);
    object::keeps_running(pod) && !is_ready(pod) && (has_lasted || keeps_crashing)
}

/// The images of those of a pod's containers that have started.
pub fn started_images(pod: &Value) -> impl Iterator<Item = &str> {
    let started =
        Container::all(pod).filter(|container| !has_ended(pod) && container.runs_started() > 0);
    started.map(|container| container.spec.text("image"))
}
