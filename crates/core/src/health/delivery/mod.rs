//! Progressive delivery: Argo Rollouts and Flagger, which take over a workload's rollout from its
//! own controller.
//!
//! The Rollout or Canary is called the driver, and the workload its target.

pub mod canary;
pub(super) mod rollout;

use serde_json::Value;

use super::context::HealthContext;
use super::status::Health::Progressing;
use super::status::{Health, from_before};
use crate::object::json::fingerprint;
use crate::object::{self, GroupKind, Object, ObjectRef};

/// The kinds that take a workload over.
pub const DRIVERS: [GroupKind<'static>; 2] = [object::ROLLOUT, object::CANARY];
pub const TARGETS: [GroupKind<'static>; 2] = [object::DEPLOYMENT, object::DAEMON_SET];

/// The workload that a Rollout or Canary takes over.
pub fn target_of(driver: &Value) -> Option<ObjectRef> {
    let reference = match driver.group_kind() {
        object::ROLLOUT => driver.at("spec.workloadRef"),
        object::CANARY => driver.at("spec.targetRef"),
        _ => return None,
    };
    let (_, kind) = TARGETS.into_iter().find(|(_, kind)| *kind == reference.text("kind"))?;
    Some(ObjectRef {
        api_version: "apps/v1".to_owned(),
        kind: kind.to_owned(),
        name: reference["name"].as_str()?.to_owned(),
        ..ObjectRef::of(driver)
    })
}

/// Whether a driver scales its target to zero.
pub fn scales_target(driver: &Value) -> bool {
    driver.group_kind() == object::CANARY
        || !matches!(driver.text("spec.workloadRef.scaleDown"), "" | "never")
}

/// A copy of a Rollout with the pod template of its `workloadRef`. `None` until Argo Rollouts has
/// observed that template.
pub fn with_template(rollout: &Value, target: &Value) -> Option<Value> {
    if rollout::unobserved_workload(rollout, target.generation()).is_some() {
        return None;
    }
    let mut rollout = rollout.clone();
    object::set(&mut rollout, "spec", "template", target.at("spec.template").clone());
    Some(rollout)
}

/// The health of a driver and its target together.
pub fn compute_status(
    driver: &Value,
    evidence: &canary::Evidence<'_>,
    context: &HealthContext<'_>,
) -> Health {
    if driver.group_kind() == object::CANARY {
        return canary::compute_target_status(driver, evidence, context);
    }
    let health = rollout::compute_status(driver, context);
    let Some(waiting) = rollout::unobserved_workload(driver, evidence.target.generation()) else {
        return health;
    };
    match health {
        Health::Expected(_) => health,
        Health::Failed(why) => Progressing(from_before(&why)),
        _ => waiting,
    }
}

/// [`crate::job::Applied::stale`] for a Rollout that is about to get a new template.
pub fn failure_marks(rollout: &Value) -> Vec<String> {
    vec![fingerprint(&rollout::failure_mark(rollout))]
}
