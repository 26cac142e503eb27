//! What a job says about each of its objects.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;
use utoipa::ToSchema;

use crate::object::ObjectRef;

/// One object of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Null for an object that is not from the bundle.
    pub source: Option<Location>,
    /// Null if the job plans nothing for the object, or the cluster refused it.
    pub change: Option<Change>,
    /// False if the server could not dry-run the object when the plan was made.
    pub validated: bool,
    /// The release that the job takes the object from, with `adopt=true`.
    #[serde(default)]
    #[schema(example = "shop/old")]
    pub adopted_from: Option<String>,
    /// For a hook that the job runs or would run: when.
    #[serde(default)]
    pub hook: Option<HookPhase>,
    pub status: Status,
    #[schema(example = "2 of 2 replicas updated and available")]
    pub message: String,
    /// What judged its readiness: `built-in`, `convention`, or a rule's kind after `catalog: ` or
    /// `configuration: `. Null if it was not waited for.
    #[serde(default)]
    #[schema(example = "catalog: Certificate.cert-manager.io")]
    pub rule: Option<String>,
    pub diagnosis: Vec<Diagnosis>,
}

impl Resource {
    pub fn new(object: ObjectRef, source: Option<Location>) -> Self {
        Self {
            object,
            source,
            change: None,
            validated: false,
            adopted_from: None,
            hook: None,
            status: Status::Pending,
            message: String::new(),
            rule: None,
            diagnosis: Vec::new(),
        }
    }

    pub fn has_logs(&self) -> bool {
        self.diagnosis.iter().any(|entry| entry.logs.is_some())
    }

    /// A pod's log can hold anything, so seeing it is a right of its own.
    pub fn drop_logs(&mut self) {
        self.diagnosis.iter_mut().for_each(|entry| entry.logs = None);
    }
}

/// Where in the upload something was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Source)]
pub struct Location {
    #[schema(example = "k8s/web.yaml")]
    pub file: String,
    #[schema(example = 14)]
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What the plan does to an object. `keep` is one that a prune or delete leaves in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Create,
    Update,
    Replace,
    Delete,
    Unchanged,
    Keep,
    Skip,
}

impl Change {
    pub fn writes(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Replace | Self::Delete)
    }
}

/// When an object is applied, relative to the job's other writes or its deletes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum HookPhase {
    Before,
    #[default]
    During,
    After,
    Test,
    OnFailure,
}

/// `held` is paused, suspended or held back on purpose. `unverified` is applied, but not waited
/// for, or nothing reports on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Pending,
    Progressing,
    Ready,
    Held,
    Unverified,
    Failed,
    Deleted,
}

impl Status {
    /// Whether the job has no more to do about the object.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Progressing)
    }
}

/// One reason why an object is not ready, or the log of a test that has passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    #[schema(example = "CrashLoopBackOff")]
    pub reason: String,
    #[schema(example = "pod web-6d5f-x2k: container web keeps crashing (exit code 1)")]
    pub message: String,
    pub pod: Option<String>,
    /// Some of the other pods in the same trouble.
    pub other_pods: Vec<String>,
    pub container: Option<String>,
    pub exit_code: Option<i64>,
    pub events: Vec<String>,
    /// The end of the container's log; for a crash loop, that of the run that crashed.
    pub logs: Option<String>,
}

/// An object before and after, with secrets masked and bookkeeping left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diff {
    pub before: Option<Value>,
    pub after: Option<Value>,
    pub taken: Vec<Takeover>,
    /// Why the object is replaced or kept, and what else may become of it.
    pub note: Option<String>,
    /// Whether it is a hook that is as it was in the last revision. That is listed apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unchanged_hook: bool,
    /// The fields that were not compared, since the caller may not read Secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncompared: Vec<String>,
}

/// A field that an apply takes from another field manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Takeover {
    #[schema(example = ".spec.replicas")]
    pub path: String,
    #[schema(example = "kubectl-edit")]
    pub manager: String,
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {:?}", self.path, self.manager)
    }
}
