//! A job that makes other jobs, and ends after them. While it waits, it is only a row in the queue.
//!
//! A new use is a variant of [`ChildJobs`] and of [`Children`].

use landfall_core::job::{Children, ErrorCode, IllegalTransition, Job, JobId};
use landfall_core::rights::Scope;
use landfall_engine::{Error, Report};
use landfall_store::Next;

use super::Result;
use super::end::End;
use super::parent::NextChildren;
use super::rollback::AutomaticRollback;
use super::runner::JobRunner;

/// Jobs that are about to be made, or let go on.
pub(super) enum ChildJobs {
    Rollback(Box<AutomaticRollback>),
    Rings(NextChildren),
}

impl ChildJobs {
    /// Moves the parent on to waiting for them, and returns what to store along with that.
    pub fn start(self, parent: &Report) -> Result<Next, IllegalTransition> {
        Ok(match self {
            Self::Rollback(rollback) => Next::ForChildren(vec![rollback.start(parent)?]),
            Self::Rings(children) => Next::Releases(children.start(parent)),
        })
    }
}

impl JobRunner<'_> {
    /// Ends the job if all its children have finished. Cancelling it cancels them.
    pub(super) async fn await_children(&self, purpose: Children) -> Result<End> {
        match purpose {
            Children::Rollback => self.await_rollback().await,
            Children::Plans | Children::Rings => Box::pin(self.advance_rings()).await,
        }
    }

    pub(super) async fn until_finished(&self, id: &JobId) -> Result<Job> {
        let mut changes = self.worker.store.changes(id);
        loop {
            let child = self.worker.stored_job(id, &Scope::default()).await?;
            let child = child.ok_or_else(|| {
                Error::new(ErrorCode::Internal, format!("its job {id} is no longer stored"))
            })?;
            if child.state().is_finished() {
                return Ok(child);
            }
            self.worker
                .shutdown
                .run_until_cancelled(changes.next())
                .await
                .ok_or(Error::Shutdown)?;
        }
    }
}
