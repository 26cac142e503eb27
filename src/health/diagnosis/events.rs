//! What Kubernetes events add to a diagnosis.

use std::sync::Arc;

use serde_json::Value;

use super::{Finding, Severity, Surroundings};
use crate::condition::explanation;
use crate::object::Object;
use crate::text::shorten;

const MOST_EVENTS: usize = 5;

/// The events about an object, newest first.
pub(super) fn about<'a>(object: &Value, around: &'a Surroundings) -> Vec<&'a Value> {
    let events = around.events.get(object.uid()).into_iter().flatten();
    let mut events: Vec<&Value> = events.map(Arc::as_ref).collect();
    events.sort_by_key(|event| std::cmp::Reverse(event.version()));
    events
}

/// The newest event with one of these reasons.
pub(super) fn latest<'a>(
    object: &Value,
    around: &'a Surroundings,
    reasons: &[&str],
) -> Option<&'a Value> {
    about(object, around).into_iter().find(|event| reasons.contains(&event.text("reason")))
}

/// Warnings, and the Normal events that are the only word on why a claim is pending.
fn is_trouble(event: &Value) -> bool {
    event.text("type") == "Warning"
        || matches!(
            event.text("reason"),
            "ExternalProvisioning" | "FailedBinding" | "NotTriggerScaleUp"
        )
}

pub(super) fn troubles(object: &Value, around: &Surroundings) -> Vec<String> {
    let troubles = about(object, around).into_iter().filter(|event| is_trouble(event));
    troubles.take(MOST_EVENTS).map(|event| tidy(&explanation(event))).collect()
}

pub(super) fn latest_trouble(object: &Value, around: &Surroundings) -> Option<Finding> {
    let event = about(object, around).into_iter().find(|event| is_trouble(event))?;
    let mut finding =
        Finding::new(Severity::Notable, event.text("reason"), tidy(&explanation(event)));
    finding.diagnosis.events = troubles(object, around);
    Some(finding)
}

/// The controller's last word on creating a pod.
pub(super) fn last_creation_failure<'a>(
    object: &Value,
    around: &'a Surroundings,
) -> Option<&'a Value> {
    latest(object, around, &["FailedCreate", "SuccessfulCreate"])
}

/// Whether a claim waits for a pod to use it: its class `binds_late`, or its controller says so.
pub fn awaits_consumer(claim: &Value, binds_late: bool, around: &Surroundings) -> bool {
    claim.annotation("volume.kubernetes.io/selected-node").is_none()
        && claim.text("spec.volumeName").is_empty()
        && (binds_late
            || about(claim, around)
                .first()
                .is_some_and(|event| event.text("reason") == "WaitForFirstConsumer"))
}

/// Docker Hub's rate limit message can hold the user's name and token.
pub(super) fn tidy(message: &str) -> String {
    match message.split_once("toomanyrequests") {
        Some((before, _)) => {
            format!("{}toomanyrequests: the registry's rate limit is reached", shorten(before, 500))
        }
        None => shorten(message, 600),
    }
}
