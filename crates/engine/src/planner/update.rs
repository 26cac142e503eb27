//! Asks the server what an apply would make of a live object, and finds out why it would refuse.

use landfall_core::api_error::ApiError;
use landfall_core::job::ErrorCode;
use landfall_core::object::{self, Object};
use landfall_core::plan::diff::is_within;
use landfall_core::plan::managed_fields::{self, FieldOwner, ManagedFieldsUpgrade};
use landfall_core::plan::{Owners, defaults, leftovers, preview};
use landfall_core::text::some_of;
use serde_json::Value;

use super::Step;
use super::dry_run::{DryRunResult, DryRunner};
use crate::cluster::Write;
use crate::{Error, Result};

/// How many clashing live fields are tried for one validation error, and for one object.
const SUSPECTS_PER_COMPLAINT: usize = 12;
const SUSPECTS_PER_OBJECT: usize = 100;

/// An apply to a live object, with the change of ownership that comes before it.
pub(super) struct Update<'a> {
    live: &'a Value,
    desired: &'a Value,
    pub field_owner: FieldOwner,
    pub fields_upgrade: Option<ManagedFieldsUpgrade>,
}

impl<'a> Update<'a> {
    pub fn new(live: &'a Value, desired: &'a Value, field_owner: FieldOwner) -> Self {
        Self {
            live,
            desired,
            fields_upgrade: managed_fields::upgrade(live, desired, &field_owner),
            field_owner,
        }
    }

    pub fn managed_fields(&self) -> &[Value] {
        match &self.fields_upgrade {
            Some(fields_upgrade) => &fields_upgrade.managed_fields,
            None => self.live.items("metadata.managedFields"),
        }
    }

    pub fn predicted(&self) -> Value {
        preview::applied(self.live, self.desired, self.managed_fields(), &self.field_owner.manager)
    }

    fn owners(&self) -> Owners {
        Owners::of(self.managed_fields(), &self.field_owner.manager)
    }

    fn immutable(&self, api_error: &ApiError, fields: Vec<&str>) -> DryRunResult {
        // For a StatefulSet the server lists the fields that may change, and not the one that did.
        if self.live.group_kind() == object::STATEFUL_SET && fields == ["spec"] {
            let old = &self.live["spec"];
            let new = &self.predicted()["spec"];
            let keys = ["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"];
            let has_changed =
                |key: &&str| !is_within(&new[key], &old[key]) || new.has(key) != old.has(key);
            let changed: Vec<String> =
                keys.into_iter().filter(has_changed).map(|key| format!("spec.{key}")).collect();
            if !changed.is_empty() {
                let fields = changed.join(", ");
                return DryRunResult::Immutable {
                    explanation: format!("{fields} cannot change"),
                    fields,
                };
            }
        }
        DryRunResult::Immutable { fields: some_of(fields, 3), explanation: api_error.explain() }
    }

    /// Also notes in `field_owner` which live fields must go for the server to accept the apply.
    pub async fn dry_run(&mut self, runner: &DryRunner<'_>, step: &Step) -> Result<DryRunResult> {
        let live = self.live;
        let desired = self.desired;
        if defaults::stops_being_headless(live, desired, || self.owners()) {
            let explanation =
                "spec.clusterIP is None, and a headless Service cannot get an address".to_owned();
            return Ok(DryRunResult::Immutable {
                fields: "spec.clusterIP".to_owned(),
                explanation,
            });
        }
        let mut outcome = self.dry_run_apply(runner, step).await;
        if let Err(Error::Api(api_error)) = &outcome
            && api_error.is_about_undeclared_field()
            && managed_fields::has_other_versions(live, desired)
        {
            let field_owner = FieldOwner { moves_versions: true, ..self.field_owner.clone() };
            *self = Self::new(live, desired, field_owner);
            outcome = self.dry_run_predicted(runner, step).await;
        }
        let api_error = match outcome {
            Err(Error::Api(api_error)) if !api_error.invalid_fields().is_empty() => api_error,
            outcome => return outcome,
        };
        if api_error.error_code() == ErrorCode::Immutable {
            return Ok(self.immutable(&api_error, api_error.immutable_fields()));
        }
        match runner.check_recreation(step, desired, live).await {
            Ok(None) => {}
            Err(error) if !error.is_api_error() || error.is(ErrorCode::InvalidManifest) => {
                return Err(error);
            }
            _ => return Err(Error::Api(api_error)),
        }

        // The manifest is valid by itself, so it is the live object that is in the way.
        let outcome = if step.runs_once() {
            Err(Error::Api(api_error))
        } else {
            self.remove_clashing_fields(runner, step, api_error).await
        };
        let is_about_spec =
            |field: &&str| !field.starts_with("metadata") && !field.starts_with("status");
        match outcome {
            Err(Error::Api(api_error)) if api_error.invalid_fields().iter().any(is_about_spec) => {
                Ok(self.immutable(&api_error, api_error.invalid_fields()))
            }
            outcome => outcome,
        }
    }

    /// Removes clashing live fields one by one, as long as each removal ends a validation error.
    async fn remove_clashing_fields(
        &mut self,
        runner: &DryRunner<'_>,
        step: &Step,
        mut api_error: Box<ApiError>,
    ) -> Result<DryRunResult> {
        let mut tries = 0..SUSPECTS_PER_OBJECT;
        'complaints: loop {
            let blamed = api_error.invalid_fields();
            let suspects =
                leftovers::suspects(&self.predicted(), self.desired, &self.owners(), blamed[0]);
            for (suspect, _) in suspects.into_iter().take(SUSPECTS_PER_COMPLAINT).zip(&mut tries) {
                let mut field_owner = self.field_owner.clone();
                field_owner.leftovers.push(suspect);
                let without = Self::new(self.live, self.desired, field_owner);
                match without.dry_run_predicted(runner, step).await {
                    Ok(result) => {
                        *self = without;
                        return Ok(result);
                    }
                    Err(Error::Api(fewer))
                        if (1..blamed.len()).contains(&fewer.invalid_fields().len()) =>
                    {
                        *self = without;
                        api_error = fewer;
                        continue 'complaints;
                    }
                    Err(Error::Api(_)) => {}
                    Err(stop) => return Err(stop),
                }
            }
            return Err(Error::Api(api_error));
        }
    }

    async fn dry_run_apply(&self, runner: &DryRunner<'_>, step: &Step) -> Result<DryRunResult> {
        let answer = runner.apply(step, Some(self.live), self.desired).await;
        // The server's answer may depend on fields that the `managedFields` patch will remove.
        let may_differ = match &answer {
            Ok(answer) => matches!(answer, DryRunResult::Accepted(_)),
            Err(Error::Api(api_error)) => api_error.code == 422,
            Err(_) => false,
        };
        if self.fields_upgrade.is_some() && may_differ {
            return self.dry_run_predicted(runner, step).await;
        }
        answer
    }

    /// A dry run cannot include the `managedFields` patch that precedes the apply, so this dry-runs
    /// the predicted result as a merge patch.
    async fn dry_run_predicted(&self, runner: &DryRunner<'_>, step: &Step) -> Result<DryRunResult> {
        let mut patch = preview::merge_patch(self.live, &self.predicted());
        object::remove(&mut patch, "", "status");
        runner.send(step, Write::MergePatch, &patch).await
    }
}
