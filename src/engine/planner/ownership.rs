//! Who else has a claim on an object or its fields: releases, managers and autoscalers.

use std::sync::Arc;

use serde_json::Value;

use super::differ::Differ;
use super::{Decision, Step};
use crate::cluster::{ObjectPath, Selection};
use crate::engine::{Error, Result, Run};
use crate::job::{ErrorCode, Inventory, Takeover};
use crate::kinds::ApiResource;
use crate::object::{self, Key, Object};
use crate::plan::managed_fields::{self, FieldOwner};
use crate::product::FIELD_MANAGER;
use crate::text::some_of;

impl Run {
    /// Releases share Namespaces, and under one manager each would strip the others' labels.
    pub(in crate::engine) fn manager(&self, path: &ObjectPath) -> String {
        match self.job.release_id().filter(|_| path.api.group_kind() == object::NAMESPACE) {
            Some(release) => format!("{}:{release}", FIELD_MANAGER).chars().take(128).collect(),
            None => FIELD_MANAGER.to_owned(),
        }
    }

    /// Refuses an object that is on another release's record.
    pub(super) fn check_owner(&self, key: &Key, inventory: &Inventory) -> Result<()> {
        match inventory.others.get(key).filter(|_| !key.is_namespace() && !self.options().adopts())
        {
            Some(owner) => Err(Error::new(
                ErrorCode::OwnedElsewhere,
                format!(
                    "it belongs to the release {owner}; name that release, or pass adopt=true to take it"
                ),
            )),
            None => Ok(()),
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
            if !self.run.options().forces_conflicts() {
                let fields = some_of(taken, 30);
                return Err(Error::new(
                    ErrorCode::Conflict,
                    format!(
                        "applying would take {fields}; make the manifest agree with them, or pass force_conflicts=true"
                    ),
                ));
            }
            self.run.report.warn(Some(&object), &format!("takes {}", some_of(taken, 5)));
        }
        if let Some(warning) = managed_fields::foreign_owner(live, self.run.job.release.as_deref())
        {
            self.run.report.warn(Some(&object), &warning);
        }
        Ok(())
    }

    pub(super) async fn field_owner(&self, step: &Step, live: &Value) -> Result<FieldOwner> {
        let field_owner = |autoscaled| FieldOwner {
            manager: self.run.manager(&step.path),
            release: self.run.job.release.clone(),
            autoscaled,
            leftovers: Vec::new(),
        };
        let fields_upgrade =
            |autoscaled| managed_fields::upgrade(live, &step.desired, &field_owner(autoscaled));
        let matters = live.has("spec.replicas")
            && !step.desired.has("spec.replicas")
            && fields_upgrade(true) != fields_upgrade(false);
        Ok(field_owner(matters && self.autoscaler(step, true).await?.is_some()))
    }

    /// The name of an autoscaler that targets the object, in the bundle or, if asked, in the cluster.
    async fn autoscaler(&self, step: &Step, ask_cluster: bool) -> Result<Option<String>> {
        let name = |scaler: &Value| {
            managed_fields::scales(scaler, &step.desired)
                .then(|| format!("{} {}", scaler.text("kind"), scaler.name()))
        };
        let bundled = self.bundled_scalers.iter().find_map(|scaler| name(scaler));
        let Some(namespace) =
            step.path.namespace.as_ref().filter(|_| bundled.is_none() && ask_cluster)
        else {
            return Ok(bundled);
        };
        let mut known = self.live_scalers.lock().await;
        if !known.contains_key(namespace) {
            let api = ApiResource::well_known(
                ("autoscaling", "HorizontalPodAutoscaler"),
                "v2",
                "horizontalpodautoscalers",
                true,
            );
            known.insert(
                namespace.clone(),
                Arc::new(self.run.list_if_allowed(&Selection::all(&api, namespace)).await?),
            );
        }
        Ok(known[namespace].iter().find_map(name))
    }

    pub(super) async fn warn_of_autoscaler(&self, step: &Step, decision: &Decision) -> Result<()> {
        let replicas = step.desired.at("spec.replicas");
        let resets =
            decision.live.as_ref().is_some_and(|live| live.at("spec.replicas") != replicas);
        if !replicas.is_null()
            && let Some(scaler) = self.autoscaler(step, resets).await?
        {
            let warning = format!(
                "it sets replicas, which the autoscaler {scaler} sets too; leave them out, or each deploy resets them"
            );
            self.run.report.warn(Some(&step.path.reference()), &warning);
        }
        Ok(())
    }
}
