//! Signs of health in the counts of replicas.

use serde_json::Value;

use super::{Clue, Sign};
use crate::health::generation::observed_generation;
use crate::object::Object;

/// Compares the counts of ready and updated replicas with the count that is wanted.
pub(super) fn of_replicas(object: &Value) -> Option<Clue> {
    const WANTED: &str = "spec.replicas spec.instances spec.replicaCount spec.size \
        status.desiredReplicas status.desiredNumberScheduled status.expectedNodes status.size \
        status.replicas";
    const READY: &str = "readyReplicas availableReplicas readyInstances numberReady \
        numberAvailable availableNodes updatedReadyReplicas updatedAvailableReplicas ready";
    const UPDATED: &str = "updatedReplicas updatedNumberScheduled upToDateReplicas";
    let status = object.at("status");
    let wanted = WANTED.split_whitespace().find_map(|path| object.at(path).as_i64())?;
    let least = |fields: &'static str| {
        fields.split_whitespace().filter_map(|field| Some((status[field].as_i64()?, field))).min()
    };
    let unavailable = status.int("unavailableReplicas").max(status.int("numberUnavailable"));
    let existing = status.int("replicas");
    let has_generation = observed_generation(object).is_some();
    let clue = |sign, count: i64, field: &str| {
        Some(Clue::new(sign, format!("it has {count} {field} of {wanted}")))
    };
    match least(READY).into_iter().chain(least(UPDATED)).min() {
        Some((count, field)) if count < wanted => clue(Sign::Unready, count, field),
        _ if unavailable > 0 => clue(Sign::Unready, unavailable, "unavailable"),
        Some(_) if least(UPDATED).is_some_and(|(updated, _)| updated < existing) => {
            clue(Sign::MaybeBusy, existing, "replicas")
        }
        // Go's `omitempty` leaves out a count of zero.
        Some(_) if wanted > 0 && least(READY).is_none() => clue(Sign::Doubt, 0, "ready replicas"),
        None if object.int("spec.replicas") > 0 && status.has("replicas") => {
            clue(Sign::Unclear, existing, "replicas")
        }
        // It may be scaling down.
        _ if status.int("readyReplicas") > wanted && !has_generation => {
            clue(Sign::Unclear, status.int("readyReplicas"), "readyReplicas")
        }
        _ if wanted > 0 && has_generation => {
            let (count, field) = least(READY)?;
            clue(Sign::Ready, count, field)
        }
        // With no generation, only a count of updated replicas shows that these are the new ones.
        Some((count, field)) if wanted > 0 && least(UPDATED).is_some() => {
            clue(Sign::PartReady, count, field)
        }
        _ if object.at("spec.replicas") == 0 && existing == 0 && has_generation => {
            clue(Sign::PartReady, 0, "replicas")
        }
        _ => None,
    }
}
