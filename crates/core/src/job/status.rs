//! What is said of a release as it is now: its health, its images and its drift.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, VariantArray};
use utoipa::ToSchema;

use super::{Diagnosis, JobId, ReleaseId, Status};
use crate::object::ObjectRef;

/// A release's live health and drift.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReleaseStatus {
    #[serde(flatten)]
    pub release: ReleaseId,
    #[serde(flatten)]
    pub summary: StatusSummary,
    /// A job that is changing the release. Only drift with a `manager` is reported meanwhile.
    pub running_job: Option<JobId>,
    /// In the order of applying, with only the hooks that stay. Empty if the cluster could not be read.
    pub resources: Vec<ObjectStatus>,
}

/// A status without its objects.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatusSummary {
    pub checked_at: Timestamp,
    #[schema(example = 7)]
    pub revision: u32,
    pub health: ReleaseHealth,
    /// Why it is not healthy.
    #[schema(example = "Deployment shop/web: 0 of 1 available")]
    pub message: Option<String>,
    pub drifted: bool,
    /// The images that run, up to 200.
    pub images: Vec<String>,
    /// The revision of which every workload has a ready pod.
    #[serde(default)]
    #[schema(example = 7)]
    pub serving_revision: Option<u32>,
}

/// That of the release's worst object. `unknown` means that something could not be read.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReleaseHealth {
    #[default]
    Healthy,
    Progressing,
    Unknown,
    Degraded,
}

/// One object of a release, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ObjectStatus {
    #[serde(flatten)]
    pub object: ObjectRef,
    pub status: Status,
    #[schema(example = "2 of 2 updated and available")]
    pub message: String,
    pub diagnosis: Vec<Diagnosis>,
    pub drift: Vec<Drift>,
    /// How much more drift it has than `drift` has room for.
    pub drift_left_out: usize,
}

/// One way in which an object differs from what the release last wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Drift {
    /// Empty if it is about the whole object.
    #[schema(example = "spec.template.spec.containers[name=web].env[name=DEBUG]")]
    pub path: String,
    pub change: DriftChange,
    /// Absent for a Secret, and for a caller without the right `diff`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Value>,
    /// The same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<Value>,
    /// The field manager that has done it. Kubernetes records none for a removal.
    #[schema(example = "kubectl-set")]
    pub manager: Option<String>,
    /// When that manager last changed anything in the object.
    pub no_later_than: Option<Timestamp>,
    pub next_deploy: NextDeploy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DriftChange {
    Changed,
    Added,
    Removed,
    Missing,
    Recreated,
}

/// What deploying the same manifests again would do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NextDeploy {
    Reverts,
    Keeps,
}

impl ReleaseStatus {
    pub fn drift(&self) -> impl Iterator<Item = (&ObjectRef, &Drift)> {
        let resources = self.resources.iter();
        resources.flat_map(|found| found.drift.iter().map(|drift| (&found.object, drift)))
    }
}

impl ObjectStatus {
    /// Whether it is anything but ready and as it was deployed.
    pub fn is_notable(&self) -> bool {
        self.status != Status::Ready || !self.drift.is_empty()
    }
}

impl Drift {
    /// Of an object that is missing or recreated.
    pub fn of_object(change: DriftChange, next_deploy: NextDeploy) -> Self {
        Self {
            path: String::new(),
            change,
            expected: None,
            live: None,
            manager: None,
            no_later_than: None,
            next_deploy,
        }
    }
}

/// `spec.replicas changed by kubectl`, with no value.
impl std::fmt::Display for Drift {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let space = if self.path.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", self.path, self.change)?;
        self.manager.iter().try_for_each(|manager| write!(f, " by {manager}"))
    }
}
