//! From manifests to the steps of a deploy: their names, their hook phases and their order.

use std::collections::HashMap;

use landfall_core::job::{
    Change, ErrorCode, Failure, HookPhase, Location, OldSettings, ReleaseId, Row,
};
use landfall_core::kinds::ApiResource;
use landfall_core::manifest::{Annotations, ApplyPolicy, Manifest, Rendered};
use landfall_core::object::{self, FieldPath, Object};
use landfall_core::options::Action;
use landfall_core::plan::absent;
use landfall_core::plan::diff::{visible, visible_with_status};
use landfall_core::plan::managed_fields::field_manager;
use landfall_core::plan::order::{self, Batch, Item};
use serde_json::{Value, json};

use super::Decision;
use super::hooks::LastHooks;
use crate::cluster::ObjectPath;
use crate::resolver::RestMapping;
use crate::{Error, Planner, Result};

/// One object to apply. A hook that runs at two phases is two steps.
#[derive(Clone)]
pub(crate) struct Step {
    pub path: ObjectPath,
    /// Why the cluster cannot take its kind.
    pub unknown: Option<Failure>,
    pub desired: Value,
    /// For [`crate::cluster::NoOp::manifest`].
    pub manifest_digest: [u8; 16],
    /// The field manager that writes it.
    pub manager: String,
    /// `None` for what is no release's manifest: the Namespace of `create_namespace`, and a restart.
    pub source: Option<Location>,
    pub volatile: Vec<FieldPath>,
    pub rendered: Rendered,
    pub annotations: Annotations,
    pub hook_phase: HookPhase,
    /// Whether it is a hook that is as it was in the revision that serves.
    pub is_unchanged_hook: bool,
    /// [`landfall_core::job::Checkpoint::has_run`].
    pub has_run: bool,
    /// For a CRD that is left as it is: the other release that has brought it.
    pub shared_with: Option<ReleaseId>,
    /// The step in which the same hook runs before this one.
    pub previous_run: Option<usize>,
    /// Why it is not applied.
    pub skip: Option<String>,
    /// Whether that is because a rollback cannot restore it.
    pub cannot_go_back: bool,
    /// [`Batch::rank`].
    pub rank: i64,
    /// Whether the `restart` option rolls it.
    pub restarts: bool,
    /// What its pods have read at start of the settings that the plan changes.
    pub old_settings: Option<OldSettings>,
    /// The ConfigMaps and Secrets whose present values its pods will not see, unless it `restarts`.
    pub unread_settings: Option<String>,
    /// Whether the plan gives a workload new pods.
    pub renews_pods: bool,
    pub decision: Decision,
}

impl Step {
    pub(super) fn new(
        manifest: Manifest,
        RestMapping { path, unknown }: RestMapping,
        release: Option<&ReleaseId>,
    ) -> Result<Self> {
        let manifest_digest = object::json::digest(&manifest.without_volatile());
        let Manifest { object: mut desired, source, volatile, rendered } = manifest;
        absent::leave_out(&mut desired);
        match &path.namespace {
            Some(namespace) => {
                object::set(&mut desired, "metadata", "namespace", namespace.as_str())
            }
            None => _ = object::remove(&mut desired, "metadata", "namespace"),
        }
        let annotations =
            Annotations::of(&desired).map_err(|why| Error::new(ErrorCode::InvalidManifest, why))?;
        let skip = match annotations.apply_policy {
            ApplyPolicy::Skip(annotation) => Some(format!("it is marked with {annotation}")),
            _ => None,
        };
        Ok(Self {
            manager: field_manager(path.api.group_kind(), release),
            path,
            unknown,
            desired,
            manifest_digest,
            source: Some(source),
            volatile,
            rendered,
            annotations,
            hook_phase: HookPhase::During,
            is_unchanged_hook: false,
            has_run: false,
            shared_with: None,
            previous_run: None,
            skip,
            cannot_go_back: false,
            rank: 0,
            restarts: false,
            old_settings: None,
            unread_settings: None,
            renews_pods: false,
            decision: Decision::default(),
        })
    }

    #[cfg(test)]
    pub fn of(object: &Value) -> Self {
        let path = ObjectPath::new(
            &ApiResource::namespaced(object.group_kind(), "v1", "objects"),
            "shop",
            object.name(),
        );
        let manifest = crate::testing::manifest(object.clone());
        Self::new(manifest, RestMapping { path, unknown: None }, None).unwrap()
    }

    pub fn runs_once(&self) -> bool {
        object::runs_once(self.path.api.group_kind())
    }

    /// Whether it may be gone soon after it has run.
    pub fn deletes_itself(&self) -> bool {
        object::has_ttl(&self.desired) || self.decision.gets_ttl
    }

    /// Whether it is a Job that is made suspended, and then resumed. Not one that Kueue or its
    /// `spec.managedBy` resumes.
    pub fn starts_suspended(&self) -> bool {
        let job = &self.desired;
        let is_managed =
            || job.has("spec.managedBy") || job.label("kueue.x-k8s.io/queue-name").is_some();
        self.path.api.group_kind() == object::JOB
            && object::has_ttl(job)
            && !job.flag("spec.suspend")
            && !is_managed()
            && self.annotations.apply_policy == ApplyPolicy::Apply
    }

    pub fn awaits_start(&self, live: &Value) -> bool {
        self.starts_suspended() && live.flag("spec.suspend")
    }

    pub fn is_workload(&self) -> bool {
        object::is_workload(self.path.api.group_kind())
    }

    pub fn is_hook(&self) -> bool {
        self.annotations.hook.is_some()
    }

    /// The volatile fields that keep their live values. A hook that runs gets new ones each time.
    pub(super) fn kept_fields(&self) -> &[FieldPath] {
        if self.is_hook() && self.runs_once() { &[] } else { &self.volatile }
    }

    /// The fields that are taken to be unchanged, though the chart may have changed them.
    pub(super) fn uncompared(&self) -> impl Iterator<Item = &FieldPath> {
        let live = self.decision.live.as_deref().filter(|_| !self.kept_fields().is_empty());
        self.rendered
            .uncompared
            .iter()
            .filter(move |path| live.is_some_and(|live| path.get(live).is_some()))
    }

    /// What a diff shows of a version of the object.
    pub fn shown(&self, object: &Value) -> Value {
        let writes_status = !self.path.api.has_status && self.desired.has("status");
        if writes_status { visible_with_status(object) } else { visible(object) }
    }

    /// The object as the plan leaves it, if it exists already.
    pub(super) fn result(&self) -> Option<&Value> {
        let Decision { live, diff, .. } = &self.decision;
        let live = live.as_deref()?;
        Some(diff.as_ref().and_then(|diff| diff.after.as_ref()).unwrap_or(live))
    }

    pub(super) fn decide(&mut self, mut decision: Decision) {
        if let Some(desired) = decision.desired.take() {
            self.desired = desired;
        }
        if decision.change == Change::Skip {
            self.skip = decision.note.clone();
        }
        self.decision = decision;
        self.renews_pods = self.decision.diff.as_ref().is_some_and(|diff| {
            let [before, after] = [&diff.before, &diff.after]
                .map(|side| side.as_ref().map(|side| side.at("spec.template")));
            before != after || self.decision.change == Change::Replace && self.runs_once()
        });
    }

    /// Does what the server does for `generateName`, so that the name is known before the write.
    fn generate_name(&mut self, earlier: Option<&Row>) {
        let prefix: String = self.desired.text("metadata.generateName").chars().take(58).collect();
        let alphabet = b"bcdfghjklmnpqrstvwxz2456789";
        let suffix: String =
            (0..5).map(|_| char::from(alphabet[fastrand::usize(..alphabet.len())])).collect();
        let kept =
            earlier.map(|row| &row.resource.object.name).filter(|name| name.starts_with(&prefix));
        self.path.name = kept.cloned().unwrap_or(prefix + &suffix);
        object::set(&mut self.desired, "metadata", "name", self.path.name.as_str());
    }
}

impl Planner<'_> {
    /// `earlier` are the rows of this job's last plan, whose generated names are kept.
    pub(super) async fn steps(
        &self,
        manifests: Vec<Manifest>,
        earlier: &[Row],
        upgrade: bool,
    ) -> Result<Vec<Step>> {
        let release = self.job.release_id();
        let mappings = self.resolver.resolve(&manifests).await?;
        let last_hooks = LastHooks::of(self.past);
        let mut steps = Vec::with_capacity(manifests.len());
        for (manifest, mapping) in manifests.into_iter().zip(mappings) {
            let is_unchanged_hook = last_hooks.contains(&manifest);
            let mut step =
                Step { is_unchanged_hook, ..Step::new(manifest, mapping, release.as_ref())? };
            if self.job.action == Action::Rollback && step.rendered.is_exact {
                step.volatile.clear();
            }
            let mut hook_phases =
                self.hook_phases(&mut step, upgrade, earlier.get(steps.len())).into_iter();
            step.hook_phase = hook_phases.next().unwrap_or(HookPhase::During);
            let again: Vec<Step> =
                hook_phases.map(|hook_phase| Step { hook_phase, ..step.clone() }).collect();
            steps.push(step);
            for mut step in again {
                step.previous_run = (!step.path.name.is_empty()).then(|| steps.len() - 1);
                steps.push(step);
            }
        }
        for (index, step) in
            steps.iter_mut().enumerate().filter(|(_, step)| step.path.name.is_empty())
        {
            step.generate_name(earlier.get(index));
        }
        steps.extend(self.namespace_step(&steps)?);

        refuse_duplicates(&steps).map(|()| steps)
    }

    fn namespace_step(&self, steps: &[Step]) -> Result<Option<Step>> {
        let path = ObjectPath::new(
            &ApiResource::cluster_scoped(object::NAMESPACE, "v1", "namespaces"),
            "",
            &self.job.namespace,
        );
        if !self.spec.create_namespace
            || steps
                .iter()
                .any(|step| step.skip.is_none() && step.path.reference() == path.reference())
        {
            return Ok(None);
        }
        let object =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": path.name}});
        let manifest = Manifest::new(object, Location { file: String::new(), line: 0 });
        let mut step = Step::new(
            manifest,
            RestMapping { path, unknown: None },
            self.job.release_id().as_ref(),
        )?;
        step.source = None;
        step.annotations.apply_policy = ApplyPolicy::CreateOnly;
        Ok(Some(step))
    }
}

/// Only now is it known which kinds have no namespace, and which hooks run.
fn refuse_duplicates(steps: &[Step]) -> Result<()> {
    let mut seen = HashMap::new();
    for step in steps.iter().filter(|step| step.skip.is_none() && step.previous_run.is_none()) {
        let object = step.path.reference();
        if let (Some(Some(first)), Some(second)) =
            (seen.insert(object.key(), &step.source), &step.source)
        {
            let message = format!("it is given twice, at {first} and {second}; remove one");
            return Err(Error::new(ErrorCode::InvalidManifest, message).about(&object));
        }
    }
    Ok(())
}

pub(super) fn schedule(steps: &mut [Step]) -> Result<Vec<Batch>> {
    let objects: Vec<_> = steps.iter().map(|step| step.path.reference()).collect();
    let mut items = Vec::new();
    let mut inert = Vec::new();
    for (index, (step, object)) in steps.iter().zip(&objects).enumerate() {
        match step.skip {
            Some(_) => inert.push(object.key()),
            None => items.push(Item {
                index,
                object,
                annotations: &step.annotations,
                hook_phase: step.hook_phase,
                crd_name: step.path.api.crd_name(),
            }),
        }
    }
    let batches = order::batches(&items, &inert)?;
    for batch in &batches {
        batch.members.iter().for_each(|&index| steps[index].rank = batch.rank);
    }
    Ok(batches)
}
