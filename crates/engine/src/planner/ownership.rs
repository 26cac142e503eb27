//! Who else owns an object or its fields: other releases, and other field managers.

use landfall_core::job::{ErrorCode, Inventory, Job, Takeover};
use landfall_core::manifest::{ApplyPolicy, Manifest};
use landfall_core::object::{CRD, Key, Object};
use landfall_core::options::{Action, PlanSpec, RemovalSpec};
use landfall_core::plan::absent;
use landfall_core::plan::managed_fields::{self, FieldOwner};
use landfall_core::text::some_of;
use serde_json::Value;

use super::autoscalers::Autoscalers;
use super::{Plan, Step};
use crate::{Error, Past, Resolver, Result};

/// Refuses an object that is in another release's inventory.
pub(super) fn check_owner(key: &Key, inventory: &Inventory, spec: RemovalSpec) -> Result<()> {
    match inventory.other_owner(key) {
        Some(owner) if !spec.adopt => Err(Error::new(
            ErrorCode::OwnedElsewhere,
            format!(
                "it belongs to the release {owner}; name that release, or pass adopt=true to take it"
            ),
        )),
        _ => Ok(()),
    }
}

/// Lets a chart's CRD be in another release's inventory too. The two charts may have different
/// versions of the CRD, so a deploy writes it only if this chart's own copy has changed.
pub(super) fn share_definitions(
    action: Action,
    spec: RemovalSpec,
    past: &Past,
    Plan { steps, inventory, .. }: &mut Plan,
) {
    for step in steps.iter_mut().filter(|step| step.rendered.is_shared) {
        let Some(other) = inventory.others.remove(&step.path.key()) else { continue };
        let is_own = |last: &&Manifest| {
            last.object.group_kind() == CRD && last.object.name() == step.path.name
        };
        let has_changed = past.manifests.iter().find(is_own).is_some_and(|last| {
            let mut last = last.object.clone();
            absent::leave_out(&mut last);
            last["spec"] != step.desired["spec"]
        });
        let is_upgraded = has_changed && action != Action::Rollback;
        if !is_upgraded && !spec.adopt {
            step.annotations.apply_policy = ApplyPolicy::CreateOnly;
            step.shared_with = Some(other);
        }
    }
}

pub(super) fn check_takeovers(
    Resolver { client, job, .. }: &Resolver<'_>,
    spec: &PlanSpec,
    step: &Step,
    live: &Value,
    taken: &[Takeover],
) -> Result<()> {
    let object = step.path.reference();
    if !taken.is_empty() {
        if !spec.force_conflicts {
            let fields = some_of(taken, 30);
            return Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "applying would take {fields}; make the manifest agree with them, or pass force_conflicts=true"
                ),
            ));
        }
        client.report.warn(Some(&object), &format!("takes {}", some_of(taken, 5)));
    }
    if let Some(warning) =
        managed_fields::foreign_owner(live, job.release.as_deref(), &spec.take_over)
    {
        client.report.warn(Some(&object), &warning);
    }
    Ok(())
}

pub(super) async fn field_owner(
    job: &Job,
    spec: &PlanSpec,
    autoscalers: &Autoscalers<'_>,
    step: &Step,
    live: &Value,
) -> Result<FieldOwner> {
    let predecessors = spec.take_over.iter().flat_map(|tool| managed_fields::managers_of(tool));
    let plain = FieldOwner {
        predecessors: predecessors.map(str::to_owned).collect(),
        manager: step.manager.clone(),
        release: job.release.clone(),
        ..FieldOwner::default()
    };
    if !live.has("spec.replicas") || step.desired.has("spec.replicas") {
        return Ok(plain);
    }
    let autoscaled = FieldOwner { autoscaled: true, ..plain.clone() };
    let upgrade = |field_owner| managed_fields::upgrade(live, &step.desired, field_owner);
    let is_autoscaled =
        upgrade(&autoscaled) != upgrade(&plain) && autoscalers.find(step).await?.is_some();
    Ok(if is_autoscaled { autoscaled } else { plain })
}
