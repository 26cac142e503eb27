//! What a parent knows of each of its children.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::failure::ErrorCode;
use super::{JobId, State};
use crate::options::Action;

/// A parent's `cluster`, which no configured one can be called.
pub const MANY_CLUSTERS: &str = "*";

/// One cluster's job, as its parent last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Child {
    pub id: JobId,
    #[schema(example = "prod-eu")]
    pub cluster: String,
    /// The `ring` option that has selected the cluster.
    #[schema(example = "tier=prod")]
    pub ring: String,
    pub state: State,
    pub progress: ChildProgress,
    pub verified: bool,
    /// It is set as soon as the job has failed, even while its rollback runs.
    pub error_code: Option<ErrorCode>,
}

/// How far the parent has let a child go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChildProgress {
    Pending,
    Planning,
    /// It has a plan, and waits for its parent to start it.
    Planned,
    /// It may write.
    Started,
    /// It will not be started, since others have failed.
    Halted,
}

impl Child {
    pub fn new(id: JobId, cluster: String, ring: String) -> Self {
        Self {
            id,
            cluster,
            ring,
            state: State::Queued,
            progress: ChildProgress::Pending,
            verified: false,
            error_code: None,
        }
    }

    /// A new child for the same cluster and ring, as a retry or an undo has.
    pub fn anew(&self, now: Timestamp) -> Self {
        Self::new(JobId::new(now), self.cluster.clone(), self.ring.clone())
    }

    pub fn is_at(&self, progress: ChildProgress) -> bool {
        self.progress == progress && !self.state.is_finished()
    }

    /// Whether it has done all that can be asked of this action. A retry leaves it out.
    pub fn is_done(&self, action: Action) -> bool {
        if action.verifies() { self.verified } else { self.state == State::Succeeded }
    }
}
