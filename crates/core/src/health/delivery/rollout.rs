//! An Argo Rollout, through its steps and pauses.
//!
//! This follows `GetRolloutPhase` and `CalculateRolloutPhase` in
//! <https://github.com/argoproj/argo-rollouts/blob/master/utils/rollout/rolloututil.go>.

use serde_json::{Value, json};

use crate::condition::explanation;
use crate::health::context::HealthContext;
use crate::health::generation::{has_reported, observed_generation, unobserved};
use crate::health::status::Health::{Expected, Failed, Failing, Held, Progressing, Ready};
use crate::health::status::{Health, from_before, unreadable};
use crate::health::view::{self, RolloutCounts, wanted_replicas};
use crate::object::Object;
use crate::text::count;

pub(in crate::health) fn compute_status(rollout: &Value, context: &HealthContext<'_>) -> Health {
    if !has_reported(rollout) {
        return Expected("Argo Rollouts has not reported on it".into());
    }
    if observed_generation(rollout).is_some_and(|observed| observed < rollout.generation()) {
        return unobserved(rollout);
    }
    if let Some(generation) = rollout.annotation("rollout.argoproj.io/workload-generation")
        && let Ok(generation) = generation.parse()
        && let Some(waiting) = unobserved_workload(rollout, generation)
    {
        return waiting;
    }
    let (message, is_retried) = if let Some(cause) = degradation(rollout) {
        (format!("it is degraded ({cause})"), names_a_missing_object(&cause))
    } else if let Some(refusal) = progressing_for(rollout, "ReplicaSetCreateError") {
        // The phase and the counts are still those of the version before.
        (format!("its ReplicaSet cannot be created ({})", explanation(refusal)), true)
    } else {
        return progress(rollout).unwrap_or_else(unreadable);
    };
    if context.is_stale(&failure_mark(rollout)) {
        Progressing(from_before(&message))
    } else if is_retried {
        Failing(message)
    } else {
        Failed(message)
    }
}

/// A Service or template that the Rollout refers to may be created soon. Only the message shows
/// that this is the cause.
fn names_a_missing_object(cause: &str) -> bool {
    cause.contains("InvalidSpec") && cause.contains("not found")
}

fn progressing_for<'a>(rollout: &'a Value, reason: &str) -> Option<&'a Value> {
    rollout.condition("Progressing").filter(|condition| condition.text("reason") == reason)
}

/// When it scales or resumes, the controller stamps the new generation on the old counts and hash.
/// So they give `Healthy` even if the template has changed too.
fn has_earlier_counts(rollout: &Value, counts: &RolloutCounts, wanted: u32) -> bool {
    let most = rollout.int("spec.strategy.canary.minPodsPerReplicaSet").max(wanted.into());
    i64::from(counts.updated_replicas) > most
        || progressing_for(rollout, "NewReplicaSetCreated").is_some()
}

fn progress(rollout: &Value) -> serde_json::Result<Health> {
    let wanted = wanted_replicas(rollout)?;
    let counts: RolloutCounts = view::status(rollout)?;
    let step = step(rollout).unwrap_or_default();
    let position = format!("{step}{} of {wanted} updated", counts.updated_replicas);
    if let Some(pause) = pause(rollout, &position) {
        return Ok(pause);
    }
    Ok(match (rollout.text("status.phase"), remaining_work(rollout, &counts, wanted)) {
        // Between a promotion and the next step, the phase is out of date.
        _ if rollout.flag("status.controllerPause") => Progressing(format!("{position}; resuming")),
        ("Healthy", _) if has_earlier_counts(rollout, &counts, wanted) => {
            Progressing("waiting for Argo Rollouts to count the pods of this version".into())
        }
        ("Healthy", _) | ("", None) => {
            Ready(format!("{wanted} of {wanted} updated and available").into())
        }
        (_, remaining) => match rollout.at("status.message").as_str().or(remaining.as_deref()) {
            Some(message) => Progressing(format!("{position}; {message}")),
            None => Progressing(position),
        },
    })
}

/// `Some` while a Rollout has not observed this generation of the Deployment in its `workloadRef`.
pub(super) fn unobserved_workload(rollout: &Value, generation: i64) -> Option<Health> {
    let observed: i64 =
        rollout.text("status.workloadObservedGeneration").parse().unwrap_or_default();
    (rollout.has("spec.workloadRef") && observed < generation).then(|| {
        Progressing(format!(
            "waiting for Argo Rollouts to see generation {generation} of its Deployment"
        ))
    })
}

/// The hash of the Rollout's pod template, once the controller has observed the current generation.
pub(in crate::health) fn current_pod_hash(rollout: &Value) -> Option<&str> {
    let is_observed = observed_generation(rollout) >= Some(rollout.generation());
    if is_observed { rollout.at("status.currentPodHash").as_str() } else { None }
}

/// The fields that distinguish one failure from the next. Their fingerprint is stored, so this JSON
/// must not change.
pub(in crate::health) fn failure_mark(rollout: &Value) -> Value {
    let fields = ["currentPodHash", "abortedAt", "message"].map(|field| &rollout["status"][field]);
    json!([fields, rollout.condition("Progressing")])
}

/// Why it is degraded, in Argo Rollouts' words.
fn degradation(rollout: &Value) -> Option<String> {
    let is_final =
        |c: &&Value| matches!(c.text("reason"), "RolloutAborted" | "ProgressDeadlineExceeded");
    let condition = rollout.true_condition("InvalidSpec");
    let condition =
        condition.or(rollout.condition("Progressing").filter(is_final)).map(explanation);
    let message = Some(rollout.text("status.message").to_owned()).filter(|text| !text.is_empty());
    match rollout.text("status.phase") {
        "Degraded" => Some(message.or(condition).unwrap_or_default()),
        // Versions before 1.0 have no phase.
        "" => condition,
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

/// A pause that ends by itself is `Progressing`. A pause that needs a person is `Held`.
fn pause(rollout: &Value, position: &str) -> Option<Health> {
    if rollout.flag("spec.paused") {
        return Some(Held(format!("{position}; it is paused by spec.paused")));
    }
    let step =
        step_index(rollout).and_then(|at| rollout.items("spec.strategy.canary.steps").get(at));
    let duration = step.map_or(&Value::Null, |step| step.at("pause.duration"));
    let reasons = rollout.items("status.pauseConditions").iter().map(|pause| pause.text("reason"));
    let pauses = reasons.map(|reason| match reason {
        "CanaryPauseStep" if !duration.is_null() => {
            let duration = duration.as_str().map_or_else(|| format!("{duration}s"), str::to_owned);
            Progressing(format!("{position}; pausing for {duration}"))
        }
        "BlueGreenPause" if rollout.at("spec.strategy.blueGreen.autoPromotionEnabled") != false => {
            Progressing(format!("{position}; waiting for its automatic promotion"))
        }
        reason => Held(format!("{position}; it is paused until someone promotes it ({reason})")),
    });
    pauses.max_by_key(|pause| matches!(pause, Held(_)))
}

/// What keeps it from being healthy, by its counts and hashes.
fn remaining_work(rollout: &Value, counts: &RolloutCounts, wanted: u32) -> Option<String> {
    let status = rollout.at("status");
    let hash = status.text("currentPodHash");
    let old = counts.replicas.saturating_sub(counts.updated_replicas);
    let is_blue_green = rollout.has("spec.strategy.blueGreen");
    let serving: &[&str] = if is_blue_green {
        &["blueGreen.activeSelector"]
    } else {
        &["stableRS", "canary.stableRS"]
    };
    if counts.updated_replicas < wanted {
        Some("more replicas must be updated".into())
    } else if counts.available_replicas < counts.updated_replicas {
        Some(format!("{} available", counts.available_replicas))
    } else if old > 0 && !is_blue_green && !rollout.has("spec.strategy.canary.trafficRouting") {
        Some(format!("{} left", count(old, "old pod")))
    } else {
        let is_promoted =
            !hash.is_empty() && serving.iter().any(|field| status.text(field) == hash);
        (!is_promoted).then(|| "the new version is not promoted yet".into())
    }
}
