//! Progressive delivery: Argo Rollouts and Flagger, which roll out a workload in its controller's place.

pub mod canary;
pub(super) mod rollout;

use serde_json::Value;

use super::Health::{self, Progressing};
use super::{HealthContext, from_before};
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

/// A Rollout with the pod template that its `workloadRef` stands for, once it has seen that.
pub fn with_template(rollout: &Value, target: &Value) -> Option<Value> {
    let is_seen = rollout::unobserved_workload(rollout, target.generation()).is_none();
    let mut rollout = is_seen.then(|| rollout.clone())?;
    object::set(&mut rollout, "spec", "template", target.at("spec.template").clone());
    Some(rollout)
}

/// The verdict on a workload and its driver together.
pub fn compute_status(
    driver: &Value,
    evidence: &canary::Evidence<'_>,
    context: &HealthContext<'_>,
) -> Health {
    if driver.group_kind() == object::CANARY {
        return canary::judge_target(driver, evidence, context);
    }
    let health = rollout::compute_status(driver, context);
    match (rollout::unobserved_workload(driver, evidence.target.generation()), health) {
        (_, silent @ Health::Expected(_)) => silent,
        (Some(Progressing(_)), Health::Failed(why)) => Progressing(from_before(&why)),
        (waiting, health) => waiting.unwrap_or(health),
    }
}

/// [`crate::job::Applied::stale`] for a Rollout that is about to get a new template.
pub fn failure_marks(rollout: &Value) -> Vec<String> {
    vec![fingerprint(&rollout::failure_mark(rollout))]
}
