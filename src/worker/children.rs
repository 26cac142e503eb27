//! A job that makes other jobs, and ends after them. While it waits, it is only a row in the queue.
//!
//! A new use is a variant of [`ChildJobs`] and of [`Children`].

use super::Result;
use super::end::End;
use super::rollback::AutomaticRollback;
use super::runner::JobRunner;
use crate::engine::{Error, Report};
use crate::job::{Children, ErrorCode, IllegalTransition, Job, JobId};
use crate::rights::Scope;
use crate::store::{Admission, NewJob};

/// Jobs that are about to be made.
pub(super) enum ChildJobs {
    Rollback(Box<AutomaticRollback>),
}

impl ChildJobs {
    /// Moves the parent on to waiting for them, and returns the jobs to store along with that.
    pub fn start(self, parent: &Report) -> Result<Vec<NewJob>, IllegalTransition> {
        match self {
            Self::Rollback(rollback) => Ok(vec![rollback.start(parent)?]),
        }
    }
}

impl JobRunner<'_> {
    /// Ends the job if all its children have finished. Cancelling it cancels them.
    pub(super) async fn await_children(&self, purpose: Children) -> Result<End> {
        let Self { worker, job, .. } = self;
        let children = job.children();
        let cancellation = self.interrupt.cancellation();
        for child in &children {
            if let Some(why) = &cancellation {
                worker.retry_store(|| worker.store.cancel(child, why)).await?;
            } else if worker.retry_store(|| worker.store.check_has_finished(&job.id, child)).await?
                != Admission::Admitted
            {
                return Ok(End::Behind(child.clone()));
            }
        }
        let mut finished = Vec::new();
        for child in &children {
            finished.push(self.until_finished(child).await?);
        }
        match purpose {
            Children::Rollback => self.end_after_rollback(&finished),
        }
    }

    async fn until_finished(&self, id: &JobId) -> Result<Job> {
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
