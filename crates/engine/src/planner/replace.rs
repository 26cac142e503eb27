//! Decides whether an object is deleted and created again, and whether that is safe.

use landfall_core::health;
use landfall_core::job::ErrorCode;
use landfall_core::kinds::ApiResource;
use landfall_core::manifest::Recreate;
use landfall_core::object::{self, Object};
use landfall_core::options::{Action, PlanSpec, Replace};
use landfall_core::plan::diff::is_within;
use landfall_core::plan::guards::{Permissions, Purpose};
use landfall_core::text::some_of;
use serde_json::Value;

use super::Step;
use super::dry_run::{DryRunResult, DryRunner};
use crate::cluster::Selection;
use crate::deletion::reason_to_keep;
use crate::{Client, Error, Result};

pub(super) struct Replacement {
    pub why: String,
    /// What the bundle must make before the server can validate the new object.
    pub missing: Option<String>,
}

/// An object that exists, and what an apply would do to it.
pub(super) struct Comparison<'a> {
    pub step: &'a Step,
    pub desired: &'a Value,
    pub live: &'a Value,
    pub dry_run: &'a DryRunResult,
    pub differs: bool,
}

impl Comparison<'_> {
    /// Why the object must be replaced, or `None` if an apply is enough.
    fn reason_to_replace(&self, action: Action, spec: &PlanSpec) -> Option<String> {
        let Self { step, desired, live, dry_run, differs } = *self;
        let may_replace = spec.replace != Replace::Never;
        let why = match dry_run {
            DryRunResult::Immutable { fields, .. } => {
                return Some(format!("{fields} cannot change"));
            }
            _ if differs && step.annotations.recreate == Recreate::IfChanged && may_replace => {
                "its annotations ask for that on any change"
            }
            _ if !step.runs_once() => return None,
            // `action=diff` ignores an unchanged hook, or a bundle with hooks would always differ.
            _ if step.is_hook() && (differs || action != Action::Diff) => {
                "a hook runs on every deploy"
            }
            _ if spec.rerun => "rerun=true",
            _ if health::has_failed(live) && may_replace => "it has failed",
            DryRunResult::Accepted(reply)
                if health::has_ended(live) && would_not_run(desired, live, &reply.object) =>
            {
                "it has ended, so a change in place would not run"
            }
            _ => return None,
        };
        Some(why.to_owned())
    }

    /// `None` if an apply is enough. It is an error if the object must be replaced, but may not be.
    pub async fn replacement(
        &self,
        runner: &DryRunner<'_>,
        action: Action,
        spec: &PlanSpec,
        permissions: Permissions,
    ) -> Result<Option<Replacement>> {
        let Self { step, desired, live, dry_run, .. } = *self;
        let Some(why) = self.reason_to_replace(action, spec) else {
            return Ok(None);
        };
        // Checked first, since a change can be both immutable and invalid.
        let missing = runner.check_recreation(step, desired, live).await?;
        let is_invited = step.runs_once()
            || step.is_hook()
            || step.annotations.recreate != Recreate::ByOption
            || Recreate::allowed_by_live(live);
        let purpose = Purpose::Replace { option: spec.replace, is_invited };
        if let Some(remedy) = reason_to_keep(runner.client, live, purpose, permissions).await? {
            let cause = if let DryRunResult::Immutable { explanation, .. } = dry_run {
                explanation
            } else {
                &why
            };
            return Err(Error::new(ErrorCode::Immutable, format!("{cause}; {remedy}")));
        }
        Ok(Some(Replacement { why, missing }))
    }
}

/// A new StatefulSet adopts the old one's claims as they are.
pub(super) async fn warn_of_unlike_claims(client: &Client, step: &Step) -> Result<()> {
    let templates = step.desired.items("spec.volumeClaimTemplates");
    if step.path.api.group_kind() != object::STATEFUL_SET || templates.is_empty() {
        return Ok(());
    }
    let api = ApiResource::persistent_volume_claims();
    let namespace = step.desired.text("metadata.namespace");
    let claims = client.list_if_allowed(&Selection::all(&api, namespace)).await?;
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
        client.report.warn(Some(&step.path.reference()), &warning);
    }
    Ok(())
}

/// Whether an apply changes the spec of an object that has ended, so that the change would never
/// run. False for a Job, whose template is immutable.
fn would_not_run(desired: &Value, live: &Value, result: &Value) -> bool {
    match live.group_kind() {
        object::JOB => false,
        object::POD => result["spec"] != live["spec"],
        // An operator writes the spec back with empty fields added, which an apply removes again.
        _ => result["spec"] != live["spec"] && !is_within(&desired["spec"], &live["spec"]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Reply;
    use landfall_core::options::Options;

    fn job(annotations: Value, condition: &str) -> Value {
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate", "annotations": annotations},
               "status": {"conditions": [{"type": condition, "status": "True"}]}})
    }

    /// For a manifest that is the same as the live object.
    fn reason(live: &Value, options: Value) -> Option<String> {
        let options: Options = serde_json::from_value(options).unwrap();
        let dry_run = DryRunResult::Accepted(Reply { object: live.clone(), warnings: Vec::new() });
        let comparison = Comparison {
            step: &Step::of(live),
            desired: live,
            live,
            dry_run: &dry_run,
            differs: false,
        };
        comparison.reason_to_replace(options.action(), &PlanSpec::of(&options))
    }

    #[test]
    fn an_unchanged_job_runs_again_only_if_it_has_failed_or_rerun_asks() {
        let (complete, failed) = (job(json!({}), "Complete"), job(json!({}), "Failed"));
        assert_eq!(reason(&complete, json!({})), None);
        assert_eq!(reason(&complete, json!({"rerun": true})).unwrap(), "rerun=true");
        assert_eq!(reason(&failed, json!({})).unwrap(), "it has failed");
        assert_eq!(reason(&failed, json!({"replace": "never"})), None);
    }

    #[test]
    fn an_unchanged_hook_runs_in_a_deploy_but_is_no_difference_in_a_diff() {
        let hook = job(json!({"helm.sh/hook": "pre-upgrade"}), "Complete");
        assert_eq!(reason(&hook, json!({})).unwrap(), "a hook runs on every deploy");
        assert_eq!(reason(&hook, json!({"action": "diff"})), None);
    }

    #[test]
    fn rerun_leaves_alone_what_does_not_run_once() {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}});
        assert_eq!(reason(&service, json!({"rerun": true})), None);
    }
}
