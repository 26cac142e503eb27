//! What differs for a job that is one cluster of a job for rings.
//!
//! It runs twice: once for its plan, and once its ring is open, to plan again and write.

use landfall_core::job::Role;
use landfall_core::job::{ChildProgress, ErrorCode, Failure, Job};
use landfall_core::rights::Scope;
use landfall_engine::Error;

use super::Result;
use super::runner::JobRunner;

/// A child's parent, as it was when the child was leased.
pub(super) struct Parent {
    pub job: Job,
    pub has_opened_ring: bool,
}

impl JobRunner<'_> {
    /// It takes over the parent's approval, which holds the job to the plan that was approved.
    pub(super) async fn read_parent(&self) -> Result<Option<Parent>> {
        let Some(id) = self.job.parent() else { return Ok(None) };
        let job = self.worker.stored_job(id, &Scope::default()).await?;
        let job = job.ok_or_else(|| {
            Error::new(ErrorCode::Internal, format!("its parent {id} is no longer stored"))
        })?;
        let has_opened_ring = job
            .children
            .iter()
            .any(|child| child.id == self.job.id && child.progress == ChildProgress::Started);
        if has_opened_ring {
            self.report.update_job(|own| own.approval.clone_from(&job.approval));
        }
        Ok(Some(Parent { job, has_opened_ring }))
    }

    /// A child holds no place in the queue while it waits for its ring, so later jobs can pass it.
    /// It must not then put an older version over theirs.
    pub(super) async fn check_not_overtaken(
        &self,
        Parent { job: parent, .. }: &Parent,
    ) -> Result<()> {
        let Some(release) = self.job.release_id() else { return Ok(()) };
        let everything = Scope::default();
        let record = self
            .worker
            .retry_store(|| self.worker.store.releases().get(&release, &everything))
            .await?;
        let Some(mut latest) = record.and_then(|record| record.latest_job().ok()) else {
            return Ok(());
        };
        // An automatic rollback is as old as the job that it undoes.
        if let Role::AutomaticRollback(undone) = &latest.role() {
            latest = self.worker.stored_job(undone, &everything).await?.unwrap_or(latest);
        }
        if latest.created_at > parent.created_at {
            let why = format!(
                "cancelled: job {}, which is newer, has changed the release meanwhile",
                latest.id
            );
            return Err(Error::Cancelled(Box::new(Failure::new(ErrorCode::Superseded, why))));
        }
        // An older job may have been waiting for its own ring when `from=current` was resolved.
        if self.job.options.reuses_current() {
            let current = self.history(&release).current().await?.map(|revision| revision.job);
            if current != self.report.job().origin.and_then(|origin| origin.from) {
                let why = "the release has been deployed since `from=current` was resolved; nothing was written; retry the job";
                return Err(Error::new(ErrorCode::StalePlan, why));
            }
        }
        Ok(())
    }
}
