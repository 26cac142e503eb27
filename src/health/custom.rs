//! Readiness of custom resources, by the conventions that most controllers follow.

use serde_json::Value;

use super::Verdict::{self, Failed, Progressing, Ready, Unreported};
use super::{Expectation, observed_generation, unobserved};
use crate::condition::describe;
use crate::object::Object;

/// The first of these that an object has decides.
const READY_CONDITIONS: [&str; 10] = [
    "Ready",
    "Available",
    "Healthy",
    "Programmed",
    "Succeeded",
    "Complete",
    "Completed",
    "Established",
    "Reconciled",
    "Synced",
];
const READY_PHASES: [&str; 9] = [
    "ready",
    "running",
    "active",
    "available",
    "healthy",
    "bound",
    "succeeded",
    "completed",
    "deployed",
];
const BUSY_PHASES: [&str; 6] =
    ["pending", "progressing", "provisioning", "creating", "updating", "initializing"];

pub(super) fn judge(object: &Value, expectation: &Expectation<'_>) -> Verdict {
    let reported = object.at("status").as_object().is_some_and(|status| !status.is_empty());
    if !reported && !expectation.has_status {
        return Ready(super::NOTHING_TO_WAIT_FOR.into());
    }
    if !reported {
        return Unreported("no controller has reported on it".into());
    }
    let verdict = by_conditions(object).or_else(|| by_phase(object)).unwrap_or_else(|| {
        match observed_generation(object) {
            Some(_) => {
                Ready("its controller has seen this generation, and reports no trouble".into())
            }
            None => Unreported(
                "its status does not say whether it is ready; a [[health]] rule can".into(),
            ),
        }
    });
    unless_stale(verdict, object, expectation)
}

/// A status that names no generation, and is as it was before the write, proves nothing.
pub(super) fn unless_stale(
    verdict: Verdict,
    object: &Value,
    expectation: &Expectation<'_>,
) -> Verdict {
    let dated = observed_generation(object).is_some()
        || object
            .items("status.conditions")
            .iter()
            .any(|condition| condition.has("observedGeneration"));
    match verdict {
        Ready(_) | Failed(_)
            if !dated && object.has("status") && expectation.is_stale(object.at("status")) =>
        {
            Unreported("its status is as it was before this change, and names no generation".into())
        }
        verdict => verdict,
    }
}

fn by_conditions(object: &Value) -> Option<Verdict> {
    let is_current = |condition: &&Value| {
        condition["observedGeneration"]
            .as_i64()
            .is_none_or(|observed| observed >= object.generation())
    };
    let raised = |name| object.true_condition(name).filter(is_current);
    if let Some(condition) = raised("Stalled").or_else(|| raised("Failed")) {
        return Some(Failed(describe(condition)));
    }
    if let Some(condition) = raised("Reconciling") {
        return Some(Progressing(describe(condition)));
    }
    let condition = READY_CONDITIONS.into_iter().find_map(|name| object.condition(name))?;
    Some(match (condition.text("type"), condition.text("status")) {
        _ if !is_current(&condition) => unobserved(object),
        // Argo Rollouts is Available on its old pods, and says in its phase that it is not done.
        (_, "True") => by_phase(object)
            .filter(|phase| matches!(phase, Progressing(_)))
            .unwrap_or_else(|| Ready(describe(condition))),
        // Knative's and Tekton's way to say that a run is over.
        ("Succeeded", "False") => Failed(describe(condition)),
        _ => Progressing(describe(condition)),
    })
}

fn by_phase(object: &Value) -> Option<Verdict> {
    if let Some(ready) = ["status.ready", "status.readyToUse"]
        .into_iter()
        .find_map(|field| object.at(field).as_bool())
    {
        return Some(if ready {
            Ready("reports ready".into())
        } else {
            Progressing("reports not ready".into())
        });
    }
    let phase =
        ["status.phase", "status.state"].into_iter().find_map(|field| object.at(field).as_str())?;
    let message = format!("its phase is {phase}");
    match phase.to_lowercase().as_str() {
        phase if READY_PHASES.contains(&phase) => Some(Ready(message)),
        // Many controllers pass through these on their way up, so they do not end the wait.
        "failed" | "error" | "degraded" => Some(Progressing(message)),
        phase => BUSY_PHASES.contains(&phase).then_some(Progressing(message)),
    }
}
