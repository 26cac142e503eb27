//! Readiness of custom resources: whether a status is about the applied version at all.

mod clues;
mod convention;
mod route;
mod words;

use serde_json::Value;

pub(super) use clues::{is_a_run, own_words};
pub(super) use convention::compute_status as by_convention;
pub(super) use route::{compute_status as route, is_route};

use super::Health::{self, Expected, Failed, Failing, Held, Progressing, Ready, Unreported};
use super::{HealthContext, observed_generation, unobserved};
use crate::object::Object;

/// What an object says of itself, before asking how old its status is.
pub(super) struct Assessment {
    pub health: Health,
    /// What it is whatever its status, as when its spec pauses it.
    pub without_status: Option<Health>,
    pub ignores_observed_generation: bool,
}

impl From<Health> for Assessment {
    fn from(health: Health) -> Self {
        Self { health, without_status: None, ignores_observed_generation: false }
    }
}

/// The verdict, unless it rests on a status from before the applied version.
pub(super) fn if_current(
    Assessment { health, without_status, ignores_observed_generation }: Assessment,
    object: &Value,
    context: &HealthContext<'_>,
) -> Health {
    let (status, generation) = (object.at("status"), object.generation());
    let observed = observed_generation(object).filter(|_| !ignores_observed_generation);
    let of_conditions = condition_generations(status);
    let has_current_condition = of_conditions.iter().any(|named| *named >= Some(generation));
    let names_generations = !of_conditions.is_empty() && !of_conditions.contains(&None);
    let lags = match observed {
        Some(observed) => observed < generation,
        None => names_generations && !has_current_condition,
    };
    let is_unchanged = !status.is_null() && context.is_stale(status);
    if !lags && (observed.is_some() || has_current_condition || !is_unchanged) {
        return health;
    }
    match (without_status, health) {
        (Some(health), _) => health,
        // Flux and others name only the last generation that succeeded.
        (_, failure @ (Failed(_) | Failing(_))) if has_current_condition => failure,
        (_, Failing(why)) if !names_generations && !context.stale.is_empty() && !is_unchanged => {
            Failing(why)
        }
        (_, Progressing(why)) if has_current_condition || !lags => Progressing(why),
        _ if lags => unobserved(object),
        (_, Failed(why) | Failing(why)) => Progressing(from_before(&why)),
        (_, Ready(_) | Held(_)) => {
            Unreported("its status is as it was before this change, and names no generation".into())
        }
        (_, health) => health,
    }
}

pub fn from_before(failure: &str) -> String {
    format!("waiting for its controller to try again; before this job's changes, {failure}")
}

/// For a kind whose controller is known to report.
pub(super) fn unless_silent(health: Health, object: &Value) -> Health {
    match health {
        Progressing(_) if !has_reported(object) => Expected(SILENT.into()),
        health => health,
    }
}

const SILENT: &str = "no controller has reported on it";

pub(super) fn has_reported(object: &Value) -> bool {
    object.at("status").as_object().is_some_and(|status| !status.is_empty())
}

/// The generation that each condition names.
fn condition_generations(status: &Value) -> Vec<Option<i64>> {
    let nested = clues::parts(status).flat_map(|part| part.items("conditions"));
    let conditions = status.items("conditions").iter().chain(nested);
    conditions.map(|condition| condition["observedGeneration"].as_i64()).collect()
}

fn is_current(condition: &Value, object: &Value) -> bool {
    condition["observedGeneration"].as_i64().is_none_or(|observed| observed >= object.generation())
}
