//! Readiness of custom resources, whose status may describe a version before the applied one.

pub(super) mod convention;
pub(super) mod route;

use serde_json::Value;

use super::clues;
use super::context::HealthContext;
use super::generation::{NO_REPORT, has_reported, observed_generation, unobserved};
use super::status::Health::{Expected, Failed, Failing, Held, Progressing, Ready, Unreported};
use super::status::{Assessment, Health, from_before};
use crate::object::Object;

/// Returns the assessment's health, unless it is based on a status from before the applied version.
pub(super) fn if_current(
    assessment: Assessment,
    object: &Value,
    context: &HealthContext<'_>,
) -> Health {
    let status = object.at("status");
    let generation = object.generation();
    let observed =
        if assessment.ignores_observed_generation { None } else { observed_generation(object) };
    let of_conditions = condition_generations(status);
    let has_current_condition = of_conditions.iter().any(|named| *named >= Some(generation));
    let names_generations = !of_conditions.is_empty() && !of_conditions.contains(&None);
    let lags = match observed {
        Some(observed) => observed < generation,
        None => names_generations && !has_current_condition,
    };
    let is_unchanged = !status.is_null() && context.is_stale(status);
    if !lags && (observed.is_some() || has_current_condition || !is_unchanged) {
        return assessment.health;
    }
    if let Some(health) = assessment.without_status {
        return health;
    }
    let has_changed_since_write = !context.stale.is_empty() && !is_unchanged;
    match assessment.health {
        // Flux and others name only the last generation that succeeded.
        failure @ (Failed(_) | Failing(_)) if has_current_condition => failure,
        Failing(why) if !names_generations && has_changed_since_write => Failing(why),
        Progressing(why) if has_current_condition || !lags => Progressing(why),
        _ if lags => unobserved(object),
        Failed(why) | Failing(why) => Progressing(from_before(&why)),
        Ready(_) | Held(_) => {
            Unreported("its status is as it was before this change, and names no generation".into())
        }
        health => health,
    }
}

/// Whether the status, or one of its conditions, says that it is about the current generation.
pub(super) fn names_its_generation(object: &Value) -> bool {
    let mut named = condition_generations(object.at("status"));
    named.push(observed_generation(object));
    named.contains(&Some(object.generation()))
}

/// For a kind whose controller is known to write a status: an empty status means that the
/// controller has not seen the object yet.
pub(super) fn expecting_a_report(health: Health, object: &Value) -> Health {
    match health {
        Progressing(_) if !has_reported(object) => Expected(NO_REPORT.into()),
        health => health,
    }
}

/// The generation that each condition names.
fn condition_generations(status: &Value) -> Vec<Option<i64>> {
    let nested = clues::parts(status).flat_map(|part| part.items("conditions"));
    let conditions = status.items("conditions").iter().chain(nested);
    conditions.map(|condition| condition["observedGeneration"].as_i64()).collect()
}
