//! Which hooks a job runs, and when.

use std::collections::HashMap;

use landfall_core::job::{Change, HookPhase, Row};
use landfall_core::manifest::{Hook, Manifest};
use landfall_core::object::Object;
use landfall_core::options::{Action, PlanSpec};
use serde_json::Value;

use super::Step;
use super::rollback::reason_not_to_restore;
use crate::{Past, Report, Resolver, Result};

/// The hooks of the last successful revision, by kind and name. A generated name counts as empty.
pub(super) struct LastHooks<'a>(HashMap<(&'a str, &'a str), Vec<&'a Manifest>>);

impl<'a> LastHooks<'a> {
    pub fn of(past: &'a Past) -> Self {
        let mut hooks = Self(HashMap::new());
        for manifest in
            past.manifests.iter().filter(|manifest| past.has_served && manifest.hook().is_some())
        {
            hooks.0.entry(kind_and_name(manifest)).or_default().push(manifest);
        }
        hooks
    }

    /// Whether the revision has this same hook, ignoring the values that a chart generates.
    pub fn contains(&self, manifest: &Manifest) -> bool {
        let is_same = |last: &&Manifest| {
            let [mut now, mut then] = [manifest, last].map(|manifest| manifest.object.clone());
            for path in manifest.volatile.iter().chain(&last.volatile) {
                path.get_mut(&mut now).map(Value::take);
                path.get_mut(&mut then).map(Value::take);
            }
            now == then
        };
        let hooks: &HashMap<(&str, &str), _> = &self.0;
        hooks.get(&kind_and_name(manifest)).is_some_and(|alike| alike.iter().any(is_same))
    }
}

fn kind_and_name(Manifest { object, volatile, .. }: &Manifest) -> (&str, &str) {
    let is_generated = volatile.iter().any(|path| path.starts_with(&["metadata", "name"]));
    (object.text("kind"), if is_generated { "" } else { object.name() })
}

/// Decides in which phases each hook of a job runs.
pub(super) struct HookSchedule<'a> {
    pub action: Action,
    pub is_resumed: bool,
    pub upgrade: bool,
    pub spec: &'a PlanSpec,
    pub past: &'a Past,
}

impl HookSchedule<'_> {
    /// The phases in which a hook runs. If there are none, the step is marked as skipped. `earlier`
    /// is the step's row in the job's last plan.
    pub fn phases(&self, step: &mut Step, earlier: Option<&Row>) -> Vec<HookPhase> {
        if let Some(why) = reason_not_to_restore(self.action, step) {
            step.skip = Some(why.to_owned());
        }
        let (Some(hook), None) = (&step.annotations.hook, &step.skip) else { return Vec::new() };
        let (all, kind_of_job) = match self.action {
            Action::Delete => (&hook.on_delete, "a delete"),
            Action::Rollback if !hook.on_rollback.is_empty() => (&hook.on_rollback, "a rollback"),
            _ if self.upgrade => (&hook.on_upgrade, "an upgrade"),
            _ => (&hook.on_install, "an install"),
        };
        let phases =
            all.iter().copied().filter(|phase| *phase != HookPhase::Test || self.spec.test);
        // A hook that does not run, such as a ConfigMap, is applied only in its first phase.
        let phases: Vec<HookPhase> =
            phases.take(if step.runs_once() { usize::MAX } else { 1 }).collect();

        let was_skipped = |row: &&Row| {
            row.resource.change == Some(Change::Skip) && row.checkpoint.plan.is_empty()
        };
        step.has_run = step.runs_once()
            && self.runs_only_once(hook)
            && self.past.finished_hooks.contains(&step.path.key());
        step.skip = match earlier.filter(|_| self.is_resumed) {
            // A resumed job runs the hooks of its plan, and no others.
            Some(row) => Some(row).filter(was_skipped).map(|row| row.resource.message.clone()),
            None if step.has_run => Some("it has succeeded in an earlier attempt".to_owned()),
            None if !self.spec.hooks => Some("hooks=false".to_owned()),
            None if all.is_empty() => Some(format!("this hook does not run in {kind_of_job}")),
            None if phases.is_empty() => Some("a test runs only with test=true".to_owned()),
            None => None,
        };
        if step.skip.is_some() { Vec::new() } else { phases }
    }

    /// Whether another attempt at a failed install or delete leaves out a hook that has succeeded.
    fn runs_only_once(&self, hook: &Hook) -> bool {
        match self.action {
            Action::Delete => true,
            _ => !self.upgrade && hook.on_upgrade.is_empty(),
        }
    }
}

/// Whether to run the upgrade hooks, not the install hooks. A resumed job keeps its first answer,
/// since a half-done install looks like an upgrade.
pub(super) async fn is_for_upgrade(
    resolver: &Resolver<'_>,
    past: &Past,
    manifests: &[Manifest],
    earlier: &[Row],
) -> Result<bool> {
    if resolver.job.has_started_writing()
        && let Some(row) = earlier.first()
    {
        return Ok(row.checkpoint.upgrade);
    }
    let depends_on_it = |manifest: &Manifest| {
        manifest.hook().is_some_and(|hook| hook.on_install != hook.on_upgrade)
    };
    if resolver.job.action == Action::Delete || !manifests.iter().any(depends_on_it) {
        return Ok(false);
    }
    Ok(past.has_served || past.is_installed(resolver, manifests).await?)
}

pub(super) fn warn_of_missing_tests(report: &Report, spec: &PlanSpec, steps: &[Step]) {
    if spec.test && !steps.iter().any(|step| step.hook_phase == HookPhase::Test) {
        let why = if spec.hooks {
            "no object is annotated `helm.sh/hook: test`"
        } else {
            "hooks=false skips tests too"
        };
        report.warn(None, &format!("test=true runs no test: {why}"));
    }
}
