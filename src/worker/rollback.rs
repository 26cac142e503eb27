//! Rollbacks. One that follows a failure is a job of its own, with its own diff, revision and
//! timeout. It takes the failed job's place in the queue, and the failed job ends after it.

use landfall_core::job::{
    Children, ErrorCode, Failure, IllegalTransition, JobId, ReleaseId, Rollback, State, Stopped,
    Transition,
};
use landfall_core::manifest::Bundle;
use landfall_engine::{Error, Report, Resolver, without_removed_by_others};
use landfall_store::{Admission, NewJob, Revision};

use super::Result;
use super::children::ChildJobs;
use super::end::End;
use super::history::{History, Occasion};
use super::runner::JobRunner;
use crate::submission;

const NO_TARGET: &str =
    "the release has no succeeded revision that differs from the present, with no delete after it";

fn missing(why: &str) -> Error {
    Error::new(ErrorCode::NotFound, format!("{why}, so nothing was changed"))
}

/// The job that undoes a failed deploy, before it is stored.
pub(super) struct AutomaticRollback {
    failure: Failure,
    revision: u32,
    new: NewJob,
}

impl AutomaticRollback {
    /// Says in the failed job that it now waits for this one.
    pub fn start(self, failed: &Report) -> Result<NewJob, IllegalTransition> {
        let Self { failure, revision, new } = self;
        let message = format!("rolling back to revision {revision} in job {}", new.job.id);
        failed.transition(&format!("{}; {message}", failure.message), |job, now| {
            job.transition(Transition::AwaitChildren(Children::Rollback), now)?;
            job.error = Some(failure);
            job.rollback = Some(Rollback {
                job: Some(new.job.id.clone()),
                revision: Some(revision),
                state: Some(State::Running),
                message,
            });
            Ok(())
        })?;
        Ok(new)
    }
}

impl JobRunner<'_> {
    pub(super) fn history<'a>(&'a self, release: &'a ReleaseId) -> History<'a> {
        History { worker: self.worker, job: &self.job, release }
    }

    /// The bundle that this rollback deploys: the whole release, as it stood at a revision.
    pub(super) async fn bundle_to_restore(&self, resolver: &Resolver<'_>) -> Result<Bundle> {
        let store = &self.worker.store;
        let asked = self.job.restores_revision.or(self.job.options.revision);
        let absent = || match asked {
            Some(revision) => missing(&format!("the release has no revision {revision} on record")),
            None => missing(NO_TARGET),
        };
        let release = self.job.release_id().ok_or_else(absent)?;
        let history = self.history(&release);
        let revision = match (asked, &self.job.undoes) {
            (Some(number), _) => history.revision(number).await?,
            (None, Some(undone)) => Some(self.serving_before(undone, &history).await?),
            (None, None) => history.default_target(Occasion::Request).await?,
        };
        let revision = revision.ok_or_else(absent)?;
        let target = self
            .worker
            .stored_job(&revision.job, &resolver.grant.scope)
            .await?
            .ok_or_else(absent)?;
        let number = revision.number;
        if !revision.has_succeeded || revision.is_delete {
            return Err(missing(&format!(
                "revision {number} is a {} that {}, not a version to go back to",
                target.action,
                target.state()
            )));
        }
        if !target.verified {
            self.report.warn(None, &format!("revision {number} was never verified"));
        }
        let gone = || missing(&format!("the stored bundle of revision {number} is missing"));
        let mut bundle = self.worker.manifests_of(&revision.job).await?.ok_or_else(gone)?;
        let leftovers = history.leftovers_at(&revision, &bundle).await?;
        let inventory_entries =
            self.worker.retry_store(|| store.inventories().entries(&release)).await?;
        bundle.extend(without_removed_by_others(resolver, leftovers, &inventory_entries).await?);
        self.report.announce(&format!("going back to revision {number}, of job {}", target.id));
        self.report.update_job(|job| {
            job.restores_revision = Some(number);
            job.origin = target.origin;
            job.verified_in = target.verified_in;
            // The history must show the commit that runs, not the one that it replaces.
            job.labels = target.labels.into_iter().chain(job.options.labels()).collect();
        });
        let job = self.report.job();
        self.worker.retry_store(|| store.bundles().copy_input(&revision.job, &job.id)).await?;
        self.worker.retry_store(|| store.journal().index_labels(&job)).await?;
        self.report.stored().await;
        Ok(bundle.into())
    }

    /// The revision that this cluster ran before the job `undone` wrote to it.
    async fn serving_before(&self, undone: &JobId, history: &History<'_>) -> Result<Revision> {
        let jobs =
            self.worker.retry_store(|| self.worker.store.jobs().with_children(undone)).await?;
        let here = jobs.iter().find(|job| job.cluster == self.job.cluster);
        let written = match here.and_then(|job| job.revision) {
            Some(number) => history.revision(number).await?,
            None => None,
        };
        let written = written
            .ok_or_else(|| missing(&format!("job {undone} has not written to this cluster")))?;
        let target = history.last_success(written.number.saturating_sub(1)).await?;
        let target = target.ok_or_else(|| {
            missing(&format!("no revision on record was serving here before job {undone}"))
        })?;
        match history.other_version_since(&written, &target).await? {
            None => Ok(target),
            Some(later) => Err(Error::new(
                ErrorCode::Superseded,
                format!(
                    "job {} has changed the release since job {undone}, so nothing was changed; undo that first, or pass revision={} to undo both",
                    later.job, target.number
                ),
            )),
        }
    }

    /// Says at the plan, and not only after a failure, that there is nothing to go back to.
    pub(super) async fn warn_if_no_rollback_target(&self) -> Result<()> {
        if let Some(release) = self.job.release_id()
            && !self.history(&release).has_served().await?
        {
            let warning = "rollback_on_failure has no revision to go back to, since none has succeeded \
                after the release was made or last deleted; a failure leaves all in place";
            self.report.warn(None, warning);
        }
        Ok(())
    }

    /// The rollback that `failure` calls for, if it does and there is a revision to go to.
    pub(super) async fn automatic_rollback(&self, failure: &Failure) -> Result<Option<ChildJobs>> {
        let job = self.report.job();
        let is_wanted = job.options.rollback_on_failure == Some(true)
            && self.interrupt.cancellation().is_none();
        // Someone else's version is not ours to undo.
        let is_undoable =
            job.lifecycle().next(Transition::AwaitChildren(Children::Rollback)).is_ok()
                && failure.code != ErrorCode::Superseded;
        if !is_wanted || !is_undoable {
            return Ok(None);
        }
        let Some(release) = job.release_id() else { return Ok(None) };
        let Some(target) = self.history(&release).default_target(Occasion::FailedDeploy).await?
        else {
            let message = format!("not rolled back: {NO_TARGET}, so all is left in place");
            self.report.update_job(|job| {
                job.rollback = Some(Rollback { job: None, revision: None, state: None, message })
            });
            return Ok(None);
        };
        let new = self
            .report
            .rows(|rows| submission::automatic_rollback(&job, rows, &self.server, target.number));
        let rollback = AutomaticRollback { failure: failure.clone(), revision: target.number, new };
        Ok(Some(ChildJobs::Rollback(Box::new(rollback))))
    }

    /// Ends a failed job with the outcome of its rollback, which is its one child.
    pub(super) async fn await_rollback(&self) -> Result<End> {
        let Self { worker, job, .. } = self;
        let (Some(Rollback { job: Some(id), revision: Some(revision), .. }), Some(failure)) =
            (job.rollback.clone(), job.error.clone())
        else {
            return Err(Error::new(ErrorCode::Internal, "the record of its rollback is gone"));
        };
        if let Some(why) = &self.interrupt.cancellation() {
            worker.retry_store(|| worker.store.queue().cancel(&id, why)).await?;
        } else if worker
            .retry_store(|| worker.store.locks().check_has_finished(&job.id, &id))
            .await?
            != Admission::Admitted
        {
            return Ok(End::Behind(id));
        }
        let rollback = self.until_finished(&id).await?;
        let message = match &rollback.error {
            None if rollback.verified => format!("rolled back to revision {revision}"),
            None => format!("rolled back to revision {revision}, but not verified"),
            Some(error) => {
                format!("the rollback to revision {revision} did not succeed: {}", error.message)
            }
        };
        self.report.update_job(|job| {
            job.rollback = Some(Rollback {
                job: Some(rollback.id.clone()),
                revision: Some(revision),
                state: Some(rollback.state()),
                message,
            })
        });
        let was_cancelled =
            rollback.state() == State::Cancelled && self.interrupt.cancellation().is_some();
        Ok(End::Stopped(if was_cancelled {
            Stopped::Cancelled(failure)
        } else {
            Stopped::Failed(failure)
        }))
    }
}
