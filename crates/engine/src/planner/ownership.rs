//! Who else owns an object or its fields: releases, field managers and autoscalers.

use std::sync::Arc;

use landfall_core::job::{ErrorCode, Inventory, Takeover};
use landfall_core::kinds::ApiResource;
use landfall_core::manifest::{ApplyPolicy, Manifest};
use landfall_core::object::{CRD, Key, Object};
use landfall_core::options::{Action, RemovalSpec};
use landfall_core::plan::absent;
use landfall_core::plan::managed_fields::{self, FieldOwner};
use landfall_core::text::some_of;
use serde_json::Value;

use super::differ::Differ;
use super::{Decision, Plan, Planner, Step};
use crate::cluster::Selection;
use crate::{Error, Result};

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

impl Planner<'_> {
    /// Lets a chart's CRD be on another release's record too. The two may have different versions of
    /// it, so it is written only by a deploy in which the chart's own copy has changed.
    pub(super) fn share_definitions(&self, Plan { steps, inventory, .. }: &mut Plan) {
        for step in steps.iter_mut().filter(|step| step.rendered.is_shared) {
            let Some(other) = inventory.others.remove(&step.path.key()) else { continue };
            let is_own = |last: &&Manifest| {
                last.object.group_kind() == CRD && last.object.name() == step.path.name
            };
            let has_changed = self.past.manifests.iter().find(is_own).is_some_and(|last| {
                let mut last = last.object.clone();
                absent::leave_out(&mut last);
                last["spec"] != step.desired["spec"]
            });
            let is_upgraded = has_changed && self.job.action != Action::Rollback;
            if !is_upgraded && !self.spec.removal.adopt {
                step.annotations.apply_policy = ApplyPolicy::CreateOnly;
                step.shared_with = Some(other);
            }
        }
    }
}

impl Differ<'_> {
    pub(super) fn check_takeovers(
        &self,
        step: &Step,
        live: &Value,
        taken: &[Takeover],
    ) -> Result<()> {
        let object = step.path.reference();
        if !taken.is_empty() {
            if !self.planner.spec.force_conflicts {
                let fields = some_of(taken, 30);
                return Err(Error::new(
                    ErrorCode::Conflict,
                    format!(
                        "applying would take {fields}; make the manifest agree with them, or pass force_conflicts=true"
                    ),
                ));
            }
            self.client.report.warn(Some(&object), &format!("takes {}", some_of(taken, 5)));
        }
        if let Some(warning) = managed_fields::foreign_owner(
            live,
            self.planner.job.release.as_deref(),
            &self.planner.spec.take_over,
        ) {
            self.client.report.warn(Some(&object), &warning);
        }
        Ok(())
    }

    pub(super) async fn field_owner(&self, step: &Step, live: &Value) -> Result<FieldOwner> {
        let predecessors =
            self.planner.spec.take_over.iter().flat_map(|tool| managed_fields::managers_of(tool));
        let plain = FieldOwner {
            predecessors: predecessors.map(str::to_owned).collect(),
            manager: step.manager.clone(),
            release: self.planner.job.release.clone(),
            ..FieldOwner::default()
        };
        if !live.has("spec.replicas") || step.desired.has("spec.replicas") {
            return Ok(plain);
        }
        let autoscaled = FieldOwner { autoscaled: true, ..plain.clone() };
        let upgrade = |field_owner| managed_fields::upgrade(live, &step.desired, field_owner);
        let is_autoscaled =
            upgrade(&autoscaled) != upgrade(&plain) && self.autoscaler(step).await?.is_some();
        Ok(if is_autoscaled { autoscaled } else { plain })
    }

    fn bundled_autoscaler(&self, step: &Step) -> Option<String> {
        self.bundled_scalers.iter().find_map(|scaler| name_if_scaling(scaler, step))
    }

    /// The name of an autoscaler that targets the object, in the bundle or in the cluster.
    async fn autoscaler(&self, step: &Step) -> Result<Option<String>> {
        if let Some(bundled) = self.bundled_autoscaler(step) {
            return Ok(Some(bundled));
        }
        let Some(namespace) = &step.path.namespace else { return Ok(None) };
        let mut known = self.live_scalers.lock().await;
        if !known.contains_key(namespace) {
            let api = ApiResource::namespaced(
                ("autoscaling", "HorizontalPodAutoscaler"),
                "v2",
                "horizontalpodautoscalers",
            );
            let listed = self.client.list_if_allowed(&Selection::all(&api, namespace)).await?;
            known.insert(namespace.clone(), Arc::new(listed));
        }
        Ok(known[namespace].iter().find_map(|scaler| name_if_scaling(scaler, step)))
    }

    pub(super) async fn warn_of_autoscaler(&self, step: &Step, decision: &Decision) -> Result<()> {
        let replicas = step.desired.at("spec.replicas");
        let resets =
            decision.live.as_deref().is_some_and(|live| live.at("spec.replicas") != replicas);
        if replicas.is_null() {
            return Ok(());
        }
        let scaler =
            if resets { self.autoscaler(step).await? } else { self.bundled_autoscaler(step) };
        if let Some(scaler) = scaler {
            let warning = format!(
                "it sets replicas, which the autoscaler {scaler} sets too; leave them out, or each deploy resets them"
            );
            self.client.report.warn(Some(&step.path.reference()), &warning);
        }
        Ok(())
    }
}

fn name_if_scaling(scaler: &Value, step: &Step) -> Option<String> {
    managed_fields::scales(scaler, &step.desired)
        .then(|| format!("{} {}", scaler.text("kind"), scaler.name()))
}
