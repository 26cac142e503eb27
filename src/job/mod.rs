//! A job as callers see it: its options, states, resources and events. Pure.

mod checkpoint;
mod delivery;
mod document;
mod event;
mod failure;
mod grant;
mod lifecycle;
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
pub use document::{Job, Rollback, Stopped};
pub use event::{Event, EventBody, EventKind};
pub use failure::{ErrorCode, Failure};
pub use grant::{Grant, Identity, Right, Scope};
pub use lifecycle::{
    Children, IllegalTransition, Lifecycle, Outcome, Phase, Preparation, State, Transition,
    WritePhase,
};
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

/// Where a job runs, as settled at submission.
#[derive(Clone, Debug)]
pub struct Destination {
    pub cluster: String,
    /// The API server's address.
    pub server: String,
    pub default_namespace: String,
}
