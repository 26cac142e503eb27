//! One object of a plan, and what has been decided about it.

use std::sync::Arc;

use landfall_core::job::{
    Change, Diff, ErrorCode, Failure, HookPhase, Location, OldSettings, ReleaseId, Row,
};
use landfall_core::manifest::{Annotations, ApplyPolicy, Manifest, Rendered};
use landfall_core::object::{self, FieldPath, Object};
use landfall_core::plan::absent;
use landfall_core::plan::diff::{visible, visible_with_status};
use landfall_core::plan::managed_fields::{FieldOwner, field_manager};
use serde_json::Value;

use crate::cluster::ObjectPath;
use crate::drivers::Driver;
use crate::resolver::RestMapping;
use crate::{Error, Result};

/// One object to apply. A hook that runs at two phases is two steps.
#[derive(Clone)]
pub(crate) struct Step {
    pub path: ObjectPath,
    /// Set if the cluster does not serve the object's kind, with the reason.
    pub unknown: Option<Failure>,
    pub desired: Value,
    /// For [`crate::cluster::NoOp::manifest`].
    pub manifest_digest: [u8; 16],
    /// The field manager that writes it.
    pub manager: String,
    /// `None` for a step that comes from no manifest: the Namespace of `create_namespace`, or a
    /// restart.
    pub source: Option<Location>,
    pub volatile: Vec<FieldPath>,
    pub rendered: Rendered,
    pub annotations: Annotations,
    pub hook_phase: HookPhase,
    /// Whether it is a hook that has not changed since the last successful revision.
    pub is_unchanged_hook: bool,
    /// [`landfall_core::job::Checkpoint::has_run`].
    pub has_run: bool,
    /// For a shared CRD that is not written: the other release that installed it.
    pub shared_with: Option<ReleaseId>,
    /// The step in which the same hook runs before this one.
    pub previous_run: Option<usize>,
    /// Why it is not applied.
    pub skip: Option<String>,
    /// Whether it is skipped because a rollback cannot restore it.
    pub cannot_go_back: bool,
    /// [`landfall_core::plan::order::Batch::rank`].
    pub rank: i64,
    /// Whether the `restart` option rolls it.
    pub restarts: bool,
    /// Digests of the ConfigMap and Secret values that its pods read at start, and that the plan
    /// changes.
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
            &landfall_core::kinds::ApiResource::namespaced(object.group_kind(), "v1", "objects"),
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

    /// Whether it is a Job that landfall creates suspended, and then resumes. Not so if Kueue or
    /// the controller in `spec.managedBy` would resume it.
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

    /// The generated fields that keep their live values. A hook Job or Pod gets new values on each
    /// run.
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
    pub(super) fn generate_name(&mut self, earlier: Option<&Row>) {
        let prefix: String = self.desired.text("metadata.generateName").chars().take(58).collect();
        let alphabet = b"bcdfghjklmnpqrstvwxz2456789";
        let suffix: String =
            (0..5).map(|_| char::from(alphabet[fastrand::usize(..alphabet.len())])).collect();
        let kept =
            earlier.map(|row| &row.resource.object.name).filter(|name| name.starts_with(&prefix));
        self.path.name = kept.cloned().unwrap_or(prefix + &suffix);
        object::set(&mut self.desired, "metadata", "name", self.path.name.as_str());
    }

    pub(super) fn can_be_rolled(&self) -> bool {
        is_rollable(&self.desired)
            && self.skip.is_none()
            && self.annotations.apply_policy == ApplyPolicy::Apply
    }

    /// For [`landfall_core::job::Checkpoint::held`].
    pub(super) fn reason_to_hold(&self) -> Option<String> {
        let settings = self.unread_settings.as_ref().filter(|_| !self.restarts)?;
        let remedy = if self.can_be_rolled() {
            "action=restart gives it new pods, and so does the next deploy with restart=needed"
        } else {
            "delete them, so that new ones start"
        };
        Some(format!("its pods read {settings} only at start, and keep the old values; {remedy}"))
    }
}

/// What to do about one object.
#[derive(Clone)]
pub(crate) struct Decision {
    pub change: Change,
    pub validated: bool,
    pub live: Option<Arc<Value>>,
    /// Present if `managedFields` must be patched before the apply.
    pub field_owner: Option<FieldOwner>,
    /// Whether the cluster gives it a TTL, as a policy may do to every Job.
    pub gets_ttl: bool,
    pub(super) driver: Option<Box<Driver>>,
    /// The manifest, where live values have been put into it.
    pub(super) desired: Option<Value>,
    pub(super) diff: Option<Diff>,
    pub(super) digest: String,
    pub(super) note: Option<String>,
}

impl Default for Decision {
    fn default() -> Self {
        Self {
            change: Change::Unchanged,
            validated: true,
            live: None,
            field_owner: None,
            gets_ttl: false,
            driver: None,
            desired: None,
            diff: None,
            digest: String::new(),
            note: None,
        }
    }
}

pub(super) fn is_rollable(object: &Value) -> bool {
    match object.group_kind() {
        object::DEPLOYMENT | object::STATEFUL_SET | object::DAEMON_SET => true,
        object::ROLLOUT => object.has("spec.template") && !object.has("spec.workloadRef"),
        _ => false,
    }
}
