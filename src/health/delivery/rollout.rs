//! An Argo Rollout, through its steps and pauses.

use serde_json::{Value, json};

use crate::condition::explanation;
use crate::health::Health::{self, Expected, Failed, Failing, Held, Progressing, Ready};
use crate::health::custom::has_reported;
use crate::health::workloads::wanted_replicas;
use crate::health::{HealthContext, observed_generation, unobserved};
use crate::object::Object;
use crate::text::count;

pub(in crate::health) fn compute_status(rollout: &Value, context: &HealthContext<'_>) -> Health {
    if !has_reported(rollout) {
        return Expected("Argo Rollouts has not reported on it".into());
    }
    if observed_generation(rollout).is_some_and(|observed| observed < rollout.generation()) {
        return unobserved(rollout);
    }
    let noted = rollout.annotation("rollout.argoproj.io/workload-generation");
    if let Some(waiting) = noted.and_then(|noted| unobserved_workload(rollout, noted.parse().ok()?))
    {
        return waiting;
    }
    if let Some(why) = failure(rollout) {
        return if context.is_stale(&failure_mark(rollout)) {
            Progressing(crate::health::from_before(&why))
        // A Service or template that it names may be on its way.
        } else if why.contains("InvalidSpec") && why.contains("not found") {
            Failing(why)
        } else {
            Failed(why)
        };
    }
    let (wanted, updated) = (wanted_replicas(rollout), rollout.int("status.updatedReplicas"));
    let place = format!("{}{updated} of {wanted} updated", step(rollout).unwrap_or_default());
    if let Some(pause) = pause(rollout, &place) {
        return pause;
    }
    let lack = lack(rollout);
    match (rollout.text("status.phase"), lack) {
        // Between a promotion and the next step, the phase is out of date.
        _ if rollout.flag("status.controllerPause") => Progressing(format!("{place}; resuming")),
        ("Healthy", _) | ("", None) => Ready(format!("{wanted} of {wanted} updated and available")),
        (_, lack) => match rollout.at("status.message").as_str().or(lack.as_deref()) {
            Some(message) => Progressing(format!("{place}; {message}")),
            None => Progressing(place),
        },
    }
}

/// For a Rollout with a `workloadRef`, whose Deployment is at `generation`.
pub(super) fn unobserved_workload(rollout: &Value, generation: i64) -> Option<Health> {
    let observed: i64 =
        rollout.text("status.workloadObservedGeneration").parse().unwrap_or_default();
    (rollout.has("spec.workloadRef") && observed < generation).then(|| {
        Progressing(format!(
            "waiting for Argo Rollouts to see generation {generation} of its Deployment"
        ))
    })
}

/// The hash of its template, once its controller has seen that.
pub(in crate::health) fn current_pod_hash(rollout: &Value) -> Option<&str> {
    let is_observed = observed_generation(rollout) >= Some(rollout.generation());
    rollout.at("status.currentPodHash").as_str().filter(|_| is_observed)
}

/// What tells one failure from the next.
pub(in crate::health) fn failure_mark(rollout: &Value) -> Value {
    let fields = ["currentPodHash", "abortedAt", "message"].map(|field| &rollout["status"][field]);
    json!([fields, rollout.condition("Progressing")])
}

fn failure(rollout: &Value) -> Option<String> {
    let is_final =
        |c: &&Value| matches!(c.text("reason"), "RolloutAborted" | "ProgressDeadlineExceeded");
    let condition = rollout.true_condition("InvalidSpec");
    let condition =
        condition.or(rollout.condition("Progressing").filter(is_final)).map(explanation);
    let message = Some(rollout.text("status.message").to_owned()).filter(|text| !text.is_empty());
    match rollout.text("status.phase") {
        "Degraded" => {
            Some(format!("it is degraded ({})", message.or(condition).unwrap_or_default()))
        }
        // Versions before 1.0 have no phase.
        "" => condition.map(|why| format!("it is degraded ({why})")),
        _ => None,
    }
}

/// `step 2 of 5, `, while a canary has steps left.
fn step(rollout: &Value) -> Option<String> {
    let steps = rollout.items("spec.strategy.canary.steps");
    let index = step_index(rollout).filter(|index| *index < steps.len())?;
    Some(format!("step {} of {}, ", index + 1, steps.len()))
}

fn step_index(rollout: &Value) -> Option<usize> {
    rollout.at("status.currentStepIndex").as_u64()?.try_into().ok()
}

/// A pause that ends by itself is waited through. One that needs a person is held.
fn pause(rollout: &Value, place: &str) -> Option<Health> {
    if rollout.flag("spec.paused") {
        return Some(Held(format!("{place}; it is paused by spec.paused")));
    }
    let step =
        step_index(rollout).and_then(|at| rollout.items("spec.strategy.canary.steps").get(at));
    let duration = step.map_or(&Value::Null, |step| step.at("pause.duration"));
    let reasons = rollout.items("status.pauseConditions").iter().map(|pause| pause.text("reason"));
    let mut pauses: Vec<Health> = (reasons.map(|reason| match reason {
        "CanaryPauseStep" if !duration.is_null() => {
            let duration = duration.as_str().map_or_else(|| format!("{duration}s"), str::to_owned);
            Progressing(format!("{place}; pausing for {duration}"))
        }
        "BlueGreenPause" if rollout.at("spec.strategy.blueGreen.autoPromotionEnabled") != false => {
            Progressing(format!("{place}; waiting for its automatic promotion"))
        }
        reason => Held(format!("{place}; it is paused until someone promotes it ({reason})")),
    }))
    .collect();
    pauses.sort_by_key(|pause| matches!(pause, Held(_)));
    pauses.pop()
}

/// What its counts lack, as Argo Rollouts works out a phase.
fn lack(rollout: &Value) -> Option<String> {
    let status = rollout.at("status");
    let (updated, hash) = (status.int("updatedReplicas"), status.text("currentPodHash"));
    let old = status.int("replicas").saturating_sub(updated);
    let is_blue_green = rollout.has("spec.strategy.blueGreen");
    let serving = if is_blue_green {
        ["blueGreen.activeSelector"; 2]
    } else {
        ["stableRS", "canary.stableRS"]
    };
    if updated < wanted_replicas(rollout) {
        Some("more replicas must be updated".into())
    } else if status.int("availableReplicas") < updated {
        Some(format!("{} available", status.int("availableReplicas")))
    } else if old > 0 && !is_blue_green && !rollout.has("spec.strategy.canary.trafficRouting") {
        Some(format!("{} left", count(old, "old pod")))
    } else {
        let is_promoted =
            !hash.is_empty() && serving.iter().any(|field| status.text(field) == hash);
        (!is_promoted).then(|| "the new version is not promoted yet".into())
    }
}
