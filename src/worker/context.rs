//! What every part of a running job can use.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::gate::ApprovalPolicy;
use landfall_core::job::{ErrorCode, Failure, Job, JobId, Turn};
use landfall_core::manifest::Input;
use landfall_core::memory::JobMemory;
use landfall_core::options::{Options, Spec};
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
    /// For a child.
    pub turn: Option<Turn>,
}

impl Context<'_> {
    /// The caller's rights as they are now. If it has lost them, the job stops. But what a replace
    /// has deleted is first created, with the rights under which it was deleted.
    pub fn grant(&self) -> Result<Arc<Grant>> {
        let job = &self.job;
        let forbidden = match self.worker.callers.grant(&job.created_by) {
            Some(grant) => match job.check_is_allowed(&grant) {
                Ok(()) if job.confined => return Ok(Arc::new(grant.confined_to(&job.namespace))),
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
        let Job { options, hooks_have_run, .. } = &self.job;
        let without_hooks =
            hooks_have_run.then(|| Options { hooks: Some(false), ..options.clone() });
        let spec = Spec::of(without_hooks.as_ref().unwrap_or(options))
            .map_err(|why| Error::new(ErrorCode::Internal, why.to_string()))?;
        let is_ahead = self.turn.as_ref().is_some_and(Turn::is_ahead_of_needs);
        Ok(if is_ahead { spec.ahead_of_needs() } else { spec })
    }

    pub fn approval_policy(&self, grant: &Grant, cluster: &str) -> ApprovalPolicy {
        let settings = self.worker.clusters.settings(cluster).unwrap_or_default();
        ApprovalPolicy::new(grant, &settings.approval_for)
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

    /// The job with this id, or the one that has deployed its input in its place.
    pub async fn deploying_job(&self, id: &JobId) -> Result<Option<Job>> {
        let job = self.store.jobs().unscoped(id).await?;
        match job.as_ref().and_then(|job| job.declared.as_ref()?.deployed_by.as_ref()) {
            Some(other) => Ok(self.store.jobs().unscoped(other).await?),
            None => Ok(job),
        }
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
