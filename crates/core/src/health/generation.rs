//! Whether a controller has reported on an object, and on which generation of it.
//!
//! kstatus makes the same check of `observedGeneration`:
//! <https://github.com/kubernetes-sigs/cli-utils/blob/master/pkg/kstatus/status/generic.go>.

use serde_json::Value;

use super::status::Health;
use crate::object::Object;

pub(super) const NO_REPORT: &str = "no controller has reported on it";

pub(super) fn has_reported(object: &Value) -> bool {
    object.at("status").as_object().is_some_and(|status| !status.is_empty())
}

/// Whether the controller of a built-in workload has seen its current spec.
pub(super) fn is_observed(workload: &Value, observed_generation: i64) -> bool {
    observed_generation >= workload.generation().max(1)
}

/// A custom resource's `status.observedGeneration`. Some controllers write the number as a string.
pub(super) fn observed_generation(object: &Value) -> Option<i64> {
    let observed = object.at("status.observedGeneration");
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
}

/// A condition that names no generation is taken to be current.
pub(super) fn is_current(condition: &Value, object: &Value) -> bool {
    condition["observedGeneration"].as_i64().is_none_or(|observed| observed >= object.generation())
}

pub(super) fn unobserved(object: &Value) -> Health {
    Health::Progressing(unobserved_message(object))
}

pub(super) fn unobserved_message(object: &Value) -> String {
    format!("waiting for its controller to see generation {}", object.generation())
}
