//! What a plan means for a workload that a Rollout or Canary drives.

use std::cell::LazyCell;
use std::collections::HashMap;

use landfall_core::health::delivery::{self, canary};
use landfall_core::job::{CanaryRun, Pair};
use landfall_core::object::{self, Key, Object, uses};
use landfall_core::plan::managed_fields;
use serde_json::Value;

use super::Step;
use super::restart::Changes;
use crate::Report;
use crate::drivers::{Driver, pair_of};

/// The pairs that the steps belong to, each under the keys of both its driver and its target.
pub(super) fn pairs(steps: &[Step]) -> HashMap<Key, Pair> {
    let changes = LazyCell::new(|| Changes::of(steps));
    let of_drivers = steps.iter().filter_map(|step| pair_of(&step.desired));
    let of_targets = steps.iter().filter_map(|step| {
        let Driver { wanted, live } = step.decision.driver.as_deref()?;
        let mut pair = pair_of(wanted)?;
        match live {
            Some(canary) if canary.group_kind() == object::CANARY => {
                pair.replaced_run = replaced_run(canary, step, &changes);
            }
            Some(rollout) if step.renews_pods => pair.stale = delivery::failure_marks(rollout),
            _ => {}
        }
        Some(pair)
    });
    let under_both = |pair: Pair| [(pair.driver.key(), pair.clone()), (pair.target.key(), pair)];
    of_drivers.chain(of_targets).flat_map(under_both).collect()
}

/// The Canary's last run, if the plan changes something that starts another.
fn replaced_run(canary: &Value, target: &Step, changes: &Changes<'_>) -> Option<CanaryRun> {
    let namespace = target.desired.text("metadata.namespace");
    let changes_settings = uses::references(target.desired.at("spec.template.spec"))
        .any(|used| canary::tracks(canary, &used) && changes.has(namespace, &used));
    (changes_settings || target.renews_pods)
        .then(|| CanaryRun { changes_settings, ..canary::last_run(canary) })
}

/// The manifest without `replicas`, once a driver has taken them over. An apply would otherwise
/// start pods that the driver has stopped.
pub(super) fn leave_replicas(
    report: &Report,
    step: &Step,
    desired: &Value,
    live: &Value,
    driver: Option<&Driver>,
) -> Option<Value> {
    let driver = &driver.filter(|driver| delivery::scales_target(&driver.wanted))?.wanted;
    let is_taken = desired.has("spec.replicas")
        && desired.at("spec.replicas") != live.at("spec.replicas")
        && !managed_fields::owns_replicas(live, &step.manager);
    let mut desired = is_taken.then(|| desired.clone())?;
    object::remove(&mut desired, "spec", "replicas");
    let warning = format!(
        "{} {} sets its replicas, so those of the manifest are not applied; leave them out",
        driver.text("kind"),
        driver.name()
    );
    report.warn(Some(&step.path.reference()), &warning);
    Some(desired)
}
