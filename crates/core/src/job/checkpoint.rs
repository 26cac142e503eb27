//! What a job stores as it runs, so that another process can carry it on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Diff, Event, Failure, InventoryChange, Job, Memos, Phase, Resource, Status};
use crate::digests::Digests;
use crate::effect::EffectKind;
use crate::object::ObjectRef;
use crate::rights::Grant;

/// One object of a job: its public entry and its private state.
#[derive(Clone, Debug)]
pub struct Row {
    pub resource: Resource,
    pub checkpoint: Checkpoint,
}

impl Row {
    /// Whether the job has applied the object or written to it, or may have.
    pub fn has_reached_cluster(&self) -> bool {
        self.checkpoint.applied.is_some() || self.checkpoint.written
    }

    /// Whether a job that was stopped in `phase` may have written the object without storing that.
    pub fn may_be_written_in(&self, phase: Phase) -> bool {
        match self.resource.change {
            Some(Change::Delete) => {
                matches!(phase, Phase::Prune | Phase::Delete)
                    && self.resource.status != Status::Deleted
            }
            _ => !self.checkpoint.plan.is_empty() && self.checkpoint.applied.is_none(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// A digest of what the plan would change, to tell whether an approved plan still holds.
    pub plan: String,
    /// The kind of each effect that its change has, to tell whether those have grown since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<EffectKind>,
    /// The uid of the live object when the plan was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// With [`Intent::Replace`]: the rights with which the job began it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_under: Option<Box<Grant>>,
    /// With [`Intent::Create`]: whether its absence proves that it has never run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_repeatable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Whether this job has written to the object, or may have.
    pub written: bool,
    /// Whether an earlier process may have written it, and nobody has looked since.
    #[serde(skip)]
    pub in_doubt: bool,
    /// For a delete: higher ranks go first.
    pub rank: i64,
    /// Whether the object is gone or someone else's, and so is only removed from the inventory.
    pub forget: bool,
    /// Whether it is a Namespace or a CRD that is kept only for what it holds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_occupied: bool,
    /// Whether the hooks were chosen for an upgrade. It is stored, since an install that is resumed
    /// would look like an upgrade.
    pub upgrade: bool,
    /// For what may have pods: since when, by the API server's clock, something has been written
    /// that may fix it. The failures of a pod from before then may be out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes_from: Option<Timestamp>,
    /// Whether it is a hook that is skipped because it succeeded in an earlier attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_run: bool,
    /// Whether the job may delete something for it even if it is unchanged, such as a pod that
    /// blocks a StatefulSet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_delete: bool,
    /// Whether the `restart` option rolls it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    /// Why it is held even once it is ready: its pods keep old settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// Whether it is a custom resource that was seen to own workloads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_dependents: bool,
    /// What its pods ran when it was ready.
    #[serde(skip_serializing_if = "Digests::is_empty")]
    pub digests: Digests,
    /// Whether a rollback leaves it as it is, since it cannot be restored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cannot_go_back: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<Box<Pair>>,
}

/// A workload, and the Argo Rollout or Flagger Canary that rolls it out. The two share one verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub driver: ObjectRef,
    pub target: ObjectRef,
    /// The Canary's last run before this job, if the job changes something that starts another.
    pub replaced_run: Option<CanaryRun>,
    /// [`Applied::stale`] for the Rollout, if the job changes its target's template.
    pub stale: Vec<String>,
}

/// A Flagger Canary's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CanaryRun {
    /// A digest of Flagger's hashes of the template and the settings that it deploys.
    pub inputs: String,
    pub phase: String,
    /// When its `Promoted` condition last changed.
    pub concluded: String,
    /// Whether the job changes a ConfigMap or Secret that the run tracked.
    pub changes_settings: bool,
}

/// A request that is stored before it is sent, since it must not simply be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// The old object is being deleted, so the new one must be created, whatever else happens.
    Replace,
    /// Something that runs once is being created.
    Create,
}

/// The version of an object that a job has applied, and waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    pub uid: String,
    pub generation: i64,
    /// A digest of the values of the fields that the manifest sets.
    pub fields: String,
    /// A digest of the spec that the write replaced, to recognise an undo.
    pub previous_spec: Option<String>,
    /// Whether the object asked for any replicas.
    pub had_replicas: bool,
    /// Digests of the parts of the status that predate the write, and so say nothing of it.
    pub stale: Vec<String>,
}

/// All that has happened to a job since it was last stored. It is stored whole or not at all.
#[derive(Clone, Debug)]
pub struct Progress {
    pub job: Job,
    /// Drop all rows stored so far: the job has a new plan.
    pub replanned: bool,
    /// By position. A row brings its diff only when it is first stored.
    pub rows: Vec<(usize, Row, Option<Diff>)>,
    pub events: Vec<Event>,
    pub inventory: Vec<InventoryChange>,
    /// Those that have changed. An empty one is to be deleted.
    pub memos: Memos,
}
