//! What every part of a running job can use.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::job::{ErrorCode, Failure, Job, JobId};
use landfall_core::manifest::Input;
use landfall_core::memory::JobMemory;
use landfall_core::options::Spec;
use landfall_core::rights::{Forbidden, Grant};
use landfall_core::run::{Error, Interrupt};
use landfall_engine::{Control, Report};
use landfall_store::Store;

use super::{Result, Worker};

pub(super) struct Context<'a> {
    pub worker: &'a Worker,
    /// It waits out the database's outages.
    pub store: Store,
    /// The job as it was leased. The report has it as it is now.
    pub job: Job,
    pub report: Report,
    pub interrupt: Interrupt,
    pub memory: &'a JobMemory,
    /// The address that its cluster had when it was submitted.
    pub server: String,
    /// The running time that it had used before it was leased.
    pub spent: Duration,
}

impl Context<'_> {
    /// The caller's rights as they are now. If it has lost them, the job stops. But what a replace
    /// has deleted is first created, with the rights under which it was deleted.
    pub fn grant(&self) -> Result<Arc<Grant>> {
        let job = &self.job;
        let forbidden = match self.worker.callers.grant(&job.created_by) {
            Some(grant) => match job.check_is_allowed(&grant) {
                Ok(()) => return Ok(grant),
                Err(forbidden) => forbidden,
            },
            None => Forbidden::caller_is_gone(&job.created_by),
        };
        let earlier = self
            .report
            .rows(|rows| rows.iter().find_map(|row| row.checkpoint.replaced_under.clone()));
        let Some(earlier) = earlier else { return Err(forbidden.into()) };
        self.interrupt.cancel(Failure::new(ErrorCode::Forbidden, forbidden.to_string()));
        Ok(Arc::new(*earlier))
    }

    pub fn spec(&self) -> Result<Spec> {
        Spec::of(&self.job.options).map_err(|why| Error::new(ErrorCode::Internal, why.to_string()))
    }

    pub fn control(&self, spec: &Spec) -> Control {
        Control::new(self.interrupt.clone(), spec.timeout, self.spent)
    }

    /// A job's stored input, which counts towards this one's memory.
    pub async fn stored_input(&self, job: &JobId) -> Result<Option<Input>> {
        let _permit = self.worker.memory.brief_work().await;
        let input = self.store.bundles().input(job).await?;
        self.memory.claim(input.as_ref().map_or(0, Input::size))?;
        Ok(input)
    }

    /// Waits for the end of a job that this one has made.
    pub async fn until_finished(&self, id: &JobId) -> Result<Job> {
        let mut changes = self.store.changes(id);
        loop {
            let job = self.store.jobs().unscoped(id).await?.ok_or_else(|| lost("job", id))?;
            if job.state().is_finished() {
                return Ok(job);
            }
            self.worker
                .shutdown
                .run_until_cancelled(changes.next())
                .await
                .ok_or(Error::Shutdown)?;
        }
    }
}

/// `relation` is what the missing job is to this one.
pub(super) fn lost(relation: &str, id: &JobId) -> Error {
    Error::new(ErrorCode::Internal, format!("its {relation} {id} is no longer stored"))
}
