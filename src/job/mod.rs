//! A job as callers see it: its options, states, resources and events. Pure.

mod checkpoint;
mod delivery;
mod event;
mod failure;
mod grant;
mod options;
mod release;
mod resource;
mod summary;
mod validate;

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantNames};
use utoipa::ToSchema;

pub use checkpoint::{Applied, CanaryRun, Checkpoint, Intent, Pair, Progress, Row};
pub use delivery::{Delivery, DeliveryAttempt, DeliveryState};
pub use event::{Event, EventBody, EventKind};
pub use failure::{ErrorCode, Failure};
pub use grant::{Grant, Identity, Right, Scope};
pub use options::{Options, Replace, Restart, Settle, names};
pub use release::{Inventory, InventoryChange, InventoryEntry, ReleaseId};
pub use resource::{Change, Diagnosis, Diff, Location, Resource, Status, Takeover};
pub use summary::Summary;
pub use validate::{BadOption, RawOptions, unknown_choice, unknown_option};

/// What this program can run. Raise it, with a migration, for each release that adds something to a
/// job which the one before would pass over, and so run wrongly.
pub const VERSION: u32 = 2;

/// A ULID, so ids sort by the time of submission.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, example = "01JFX3Q8ZK4V7N2M5T9B6C1D0E")]
pub struct JobId(String);

impl JobId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for JobId {
    fn from(id: String) -> Self {
        Self(id)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a job does.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    #[default]
    Deploy,
    Diff,
    Apply,
    Wait,
    Delete,
    Rollback,
}

impl Action {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Diff | Self::Wait)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    AwaitingApproval,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Fetch,
    Render,
    Diff,
    Apply,
    Wait,
    Prune,
    Delete,
    Rollback,
}

/// One diff, apply, wait, delete or rollback, from submission to result.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    pub action: Action,
    #[schema(example = "default")]
    pub cluster: String,
    /// The namespace of objects that name none.
    #[schema(example = "shop")]
    pub namespace: String,
    #[schema(example = "shop")]
    pub release: Option<String>,
    /// The release's revision that this job made. Null until it begins to write.
    #[schema(example = 7)]
    pub revision: Option<u32>,
    /// The earlier revision that a rollback deploys.
    pub restores_revision: Option<u32>,
    pub state: State,
    /// What the job is doing, or was doing when it ended. Later versions may add phases.
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub phase: Option<Phase>,
    /// Whether the plan found differences. Null until it is made.
    pub changed: Option<bool>,
    /// True only if every object, but for those skipped or kept, was seen ready at the applied version.
    pub verified: bool,
    /// As kubectl's. A diff: 0 no differences, 1 differences, 2 failure. Others: 0 or 1.
    pub exit_code: Option<u8>,
    pub summary: Summary,
    pub error: Option<Failure>,
    pub warnings: Vec<String>,
    #[schema(example = json!({"commit": "9f2c1e7"}))]
    pub labels: BTreeMap<String, String>,
    /// The options as they were given.
    pub options: Options,
    /// Only a server of at least this version may run the job. It counts additions to the options.
    #[serde(default = "first_version")]
    #[schema(example = 1)]
    pub min_version: u32,
    /// The job that a queued job waits for.
    pub queued_behind: Option<JobId>,
    /// Present once a job with `approval=true` has a plan.
    pub approval: Option<Approval>,
    /// Present once `rollback_on_failure` has come into play.
    pub rollback: Option<Rollback>,
    /// The failed job that this automatic rollback undoes.
    pub rolls_back: Option<JobId>,
    /// The job that this one repeats.
    pub retry_of: Option<JobId>,
    #[schema(example = "ci")]
    pub created_by: String,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub links: Links,
    /// What has been sent to the job's callbacks. Absent until there is something to send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callbacks: Vec<Delivery>,
}

fn first_version() -> u32 {
    1
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// The job is cancelled if nobody has approved it by then.
    pub expires_at: Timestamp,
    pub approved_by: Option<String>,
    pub approved_at: Option<Timestamp>,
}

/// How the rollback after a failed deploy went.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollback {
    /// The job that does it. Null if there was nothing to go back to.
    pub job: Option<JobId>,
    /// The revision that it restores.
    pub revision: Option<u32>,
    pub state: Option<State>,
    #[schema(example = "rolled back to revision 6")]
    pub message: String,
}

/// Paths on this server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Links {
    #[serde(rename = "self")]
    pub this: String,
    pub result: String,
    pub resources: String,
    pub diff: String,
    pub events: String,
    pub log: String,
    /// The job on the web page.
    pub page: String,
}


/// Where a job runs, as settled at submission.
#[derive(Clone, Debug)]
pub struct Destination {
    pub cluster: String,
    /// The API server's address.
    pub server: String,
    pub default_namespace: String,
}

impl Job {
    pub fn new(options: Options, destination: &Destination, caller: &str, now: Timestamp) -> Self {
        let id = JobId(ulid::Ulid::from_datetime(now.into()).to_string());
        Self::with_id(id, options, destination, caller, now)
    }

    pub fn with_id(
        id: JobId,
        options: Options,
        destination: &Destination,
        caller: &str,
        now: Timestamp,
    ) -> Self {
        let link = |suffix: &str| format!("/v1/jobs/{id}{suffix}");
        let namespace = options.namespace.as_ref().unwrap_or(&destination.default_namespace);
        Self {
            links: Links {
                this: link(""),
                result: link("/result"),
                resources: link("/resources"),
                diff: link("/diff"),
                events: link("/events"),
                log: link("/log"),
                page: format!("/#/jobs/{id}"),
            },
            id,
            action: options.action(),
            cluster: destination.cluster.clone(),
            namespace: namespace.clone(),
            release: options.release.clone(),
            revision: None,
            restores_revision: None,
            state: State::Queued,
            phase: None,
            changed: None,
            verified: false,
            exit_code: None,
            summary: Summary::default(),
            error: None,
            warnings: Vec::new(),
            labels: options.labels(),
            min_version: options.min_version(),
            options,
            queued_behind: None,
            approval: None,
            rollback: None,
            rolls_back: None,
            retry_of: None,
            created_by: caller.to_owned(),
            created_at: now,
            started_at: None,
            finished_at: None,
            callbacks: Vec::new(),
        }
    }

    pub fn release_id(&self) -> Option<ReleaseId> {
        Some(ReleaseId {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            name: self.release.clone()?,
        })
    }

    /// Whether the job has a plan that it has begun to carry out.
    pub fn has_started_writing(&self) -> bool {
        self.action.writes()
            && matches!(self.phase, Some(Phase::Apply | Phase::Wait | Phase::Prune | Phase::Delete))
    }

    /// Whether it cannot be run without a stored bundle. A rollback gets its own.
    pub fn needs_bundle(&self) -> bool {
        let names_objects = self.options.selects_all() || !self.options.resources().is_empty();
        match self.action {
            Action::Deploy | Action::Diff | Action::Apply => true,
            Action::Wait | Action::Delete => !names_objects,
            Action::Rollback => false,
        }
    }

    /// Whether the job's plan can hold deletes.
    pub fn may_remove(&self) -> bool {
        self.options.prunes() || matches!(self.action, Action::Delete | Action::Rollback)
    }

    pub fn is_approved(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.approved_at.is_some())
    }

    /// Ends the job, and returns its `done` event.
    pub fn finish(&mut self, outcome: Result<(), Stopped>, now: Timestamp) -> Event {
        (self.state, self.error) = match outcome {
            Ok(()) => (State::Succeeded, None),
            Err(Stopped::Failed(failure)) => (State::Failed, Some(failure)),
            Err(Stopped::Cancelled(failure)) => (State::Cancelled, Some(failure)),
        };
        let succeeded = self.state == State::Succeeded;
        self.verified &= succeeded;
        self.exit_code = Some(match (self.action, succeeded) {
            (Action::Diff, true) => u8::from(self.changed == Some(true)),
            (Action::Diff, false) => 2,
            _ => u8::from(!succeeded),
        });
        self.queued_behind = None;
        self.finished_at = Some(now);
        Event::about_job(EventKind::Done, self, summary::last_line(self), now)
    }
}

/// Why a job did not succeed.
#[derive(Clone, Debug)]
pub enum Stopped {
    Failed(Failure),
    Cancelled(Failure),
}
