//! Decides whether an object is deleted and created again, and whether that is safe.

use serde_json::Value;

use super::Step;
use super::differ::Differ;
use super::update::DryRunResult;
use crate::cluster::{Reply, Selection, Write};
use crate::engine::{Error, Result};
use crate::health;
use crate::job::{Action, ErrorCode, Replace, Right};
use crate::kinds::ApiResource;
use crate::manifest::{Recreate, keep_mark};
use crate::object::{self, Object};
use crate::plan::diff::is_within;
use crate::text::some_of;

impl Differ<'_> {
    /// Why the object is replaced, if it is, and what is missing to validate the new one.
    pub(super) async fn replacement(
        &self,
        step: &Step,
        desired: &Value,
        live: &Value,
        result: &DryRunResult,
        differs: bool,
    ) -> Result<Option<(String, Option<String>)>> {
        let options = self.run.options();
        let why = match result {
            DryRunResult::Immutable { fields, .. } => format!("{fields} cannot change"),
            _ if differs
                && step.annotations.recreate == Recreate::IfChanged
                && options.replace() != Replace::Never =>
            {
                "its annotations ask for that on any change".to_owned()
            }
            _ if !step.runs_once() => return Ok(None),
            // A diff of the same hook is empty, or no bundle with hooks could ever show as deployed.
            _ if step.is_hook() && (differs || self.run.job.action != Action::Diff) => {
                "a hook runs on every deploy".to_owned()
            }
            _ if options.reruns() => "rerun=true".to_owned(),
            _ if health::has_failed(live) && options.replace() != Replace::Never => {
                "it has failed".to_owned()
            }
            DryRunResult::Accepted(Reply { object: result, .. })
                if health::has_ended(live) && would_not_run(desired, live, result) =>
            {
                "it has ended, so a change in place would not run".to_owned()
            }
            _ => return Ok(None),
        };
        // First, since a change can be both immutable and invalid.
        let missing = self.check_recreation(step, desired, live).await?;
        if let Some(remedy) = self.obstacle(step, live).await? {
            let cause = if let DryRunResult::Immutable { explanation, .. } = result {
                explanation
            } else {
                &why
            };
            return Err(Error::new(ErrorCode::Immutable, format!("{cause}; {remedy}")));
        }
        Ok(Some((why, missing)))
    }

    async fn obstacle(&self, step: &Step, live: &Value) -> Result<Option<String>> {
        let options = self.run.options();
        let invited = step.runs_once()
            || step.is_hook()
            || step.annotations.recreate != Recreate::ByOption
            || Recreate::allowed_by_live(live);
        // A StatefulSet is deleted without its pods and claims.
        let loss = if live.group_kind() == object::STATEFUL_SET {
            None
        } else {
            self.run.loss(live).await?
        };
        let loss = loss.filter(|_| !self.run.may_delete_data());
        let allowed = match options.replace() {
            Replace::Never => false,
            Replace::Jobs => invited,
            Replace::Any => true,
        };
        Ok(match (loss, keep_mark(live)) {
            (Some(loss), _) if self.run.job.action == Action::Rollback => {
                Some(format!("replacing it would delete {loss}, which no rollback does"))
            }
            (Some(loss), _) => Some(format!(
                "replacing it would delete {loss}, which takes replace=any and allow_data_loss=true"
            )),
            _ if !allowed => Some(format!(
                "pass replace={} to delete it and create it again",
                if invited { "jobs" } else { "any" }
            )),
            _ if !step.runs_once() && !self.run.grant.has(Right::Delete) => {
                Some("replacing it takes the right `delete`".to_owned())
            }
            (_, Some(mark)) if !step.runs_once() => {
                Some(format!("it is marked {mark}, so it is not deleted to be replaced"))
            }
            _ => None,
        })
    }

    /// A new StatefulSet adopts the old one's claims as they are.
    pub(super) async fn warn_of_unlike_claims(&self, step: &Step) -> Result<()> {
        let templates = step.desired.items("spec.volumeClaimTemplates");
        if step.path.api.group_kind() != object::STATEFUL_SET || templates.is_empty() {
            return Ok(());
        }
        let api = ApiResource::well_known(object::PVC, "v1", "persistentvolumeclaims", true);
        let namespace = step.desired.text("metadata.namespace");
        let claims = self.run.list_if_allowed(&Selection::all(&api, namespace)).await?;
        let differs = |claim: &Value, template: &Value| {
            let prefix = format!("{}-{}-", template.name(), step.path.name);
            let ordinal = claim.name().strip_prefix(&prefix);
            ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
                && !is_within(&template["spec"], &claim["spec"])
        };
        let unlike: Vec<&str> = claims
            .iter()
            .filter(|claim| templates.iter().any(|template| differs(claim, template)))
            .map(Object::name)
            .collect();
        if !unlike.is_empty() {
            let warning = format!(
                "its existing claims stay as they are, and these differ from the new template: {}; change or resize them one by one",
                some_of(unlike, 20)
            );
            self.run.report.warn(Some(&step.path.reference()), &warning);
        }
        Ok(())
    }

    /// Checks that the object could be created once `live` is gone. Returns what is missing for that.
    pub(super) async fn check_recreation(
        &self,
        step: &Step,
        desired: &Value,
        live: &Value,
    ) -> Result<Option<String>> {
        match self.dry_run(step, Write::Create, desired).await {
            Err(Error::Api(api_error)) if api_error.is_only_clash_with(live) => Ok(None),
            answer => Ok(answer?.err()),
        }
    }
}

/// Whether an apply changes what an object has already run, which the server allows but for a Job.
fn would_not_run(desired: &Value, live: &Value, result: &Value) -> bool {
    match live.group_kind() {
        object::JOB => false,
        object::POD => result["spec"] != live["spec"],
        // An operator writes the spec back with empty fields added, which an apply removes again.
        _ => result["spec"] != live["spec"] && !is_within(&desired["spec"], &live["spec"]),
    }
}
