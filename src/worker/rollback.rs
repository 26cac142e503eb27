//! Rollbacks. One that follows a failure is a job of its own, with its own diff, revision and
//! timeout. It takes the failed job's place in line, and the failed job ends after it.

use jiff::Timestamp;

use super::runner::{JobRunner, Result};
use crate::engine::{Error, Run};
use crate::job::{
    Action, Children, Destination, ErrorCode, Failure, Grant, Job, Options, Phase, Restart,
    Rollback, Scope, State, Stopped, Transition,
};
use crate::manifest::Bundle;
use crate::store::{Admission, NewJob, Next, Revision};

const NO_TARGET: &str =
    "the release has no succeeded revision that differs from the present, with no delete after it";

impl JobRunner<'_> {
    /// The bundle that this rollback deploys: the whole release, as it stood at a revision.
    pub(super) async fn bundle_to_restore(&self, run: &Run, grant: &Grant) -> Result<Bundle> {
        let (store, asked) =
            (&self.worker.store, self.job.restores_revision.or(self.job.options.revision));
        let missing =
            |why: &str| Error::new(ErrorCode::NotFound, format!("{why}, so nothing was changed"));
        let absent = || match asked {
            Some(revision) => missing(&format!("the release has no revision {revision} on record")),
            None => missing(NO_TARGET),
        };
        let release = self.job.release_id().ok_or_else(absent)?;
        let revision = match asked {
            Some(number) => self.revision(&release, number).await?,
            None => self.default_target(&release, false).await?,
        };
        let revision = revision.ok_or_else(absent)?;
        let read = || async {
            store.job(&revision.job, &grant.scope).await?.map(|stored| stored.parse()).transpose()
        };
        let (target, number) =
            (self.worker.retry_store(read).await?.ok_or_else(absent)?, revision.number);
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
        let mut bundle = self.manifests_of(&revision.job).await?.ok_or_else(gone)?;
        let leftovers = self.leftovers_at(&release, &revision, &bundle).await?;
        let inventory_entries =
            self.worker.retry_store(|| store.inventory_entries(&release)).await?;
        bundle.extend(run.without_removed_by_others(leftovers, &inventory_entries).await?);
        self.report.update_job(|job| {
            job.restores_revision = Some(number);
            // The history must show the commit that runs, not the one that it replaces.
            job.labels = target.labels.into_iter().chain(job.options.labels()).collect();
        });
        let job = self.report.job();
        self.worker.retry_store(|| store.index_labels(&job)).await?;
        self.report.stored().await;
        Ok(bundle.into())
    }

    /// Says at the plan, and not only after a failure, that there is nothing to go back to.
    pub(super) async fn warn_if_no_target(&self) -> Result<()> {
        if let Some(release) = self.job.release_id()
            && self.job.options.rolls_back_on_failure()
            && !self.job.has_started_writing()
            && !self.has_served(&release).await?
        {
            let warning = "rollback_on_failure has no revision to go back to, since none has succeeded \
                after the release was made or last deleted; a failure leaves all in place";
            self.report.warn(None, warning);
        }
        Ok(())
    }

    /// Hands over to a rollback job, if `failure` calls for one and there is a revision to go to.
    pub(super) async fn start_rollback(&self, failure: &Failure) -> Result<Option<Next>> {
        let job = self.report.job();
        // A failed prune follows a good rollout, and someone else's version is not ours to undo.
        let undoable = matches!(job.phase(), Some(Phase::Apply | Phase::Wait))
            && failure.code != ErrorCode::Superseded;
        if !job.options.rolls_back_on_failure()
            || !undoable
            || self.interrupt.cancellation().is_some()
        {
            return Ok(None);
        }
        let Some(release) = job.release_id() else { return Ok(None) };
        let Some(Revision { number: revision, .. }) = self.default_target(&release, true).await?
        else {
            let message = format!("not rolled back: {NO_TARGET}, so all is left in place");
            self.report.update_job(|job| {
                job.rollback = Some(Rollback { job: None, revision: None, state: None, message })
            });
            return Ok(None);
        };
        let Options {
            cluster,
            release,
            timeout,
            fail_fast,
            settle,
            no_wait,
            force_conflicts,
            replace,
            restart,
            ..
        } = job.options;
        let (action, namespace) = (Some(Action::Rollback), Some(job.namespace.clone()));
        let options = Options {
            action,
            cluster,
            namespace,
            release,
            timeout,
            fail_fast,
            settle,
            no_wait,
            force_conflicts,
            replace,
            // Pods that were rolled onto the failed settings must be rolled off them.
            restart: matches!(restart, Some(Restart::Changed | Restart::All))
                .then_some(Restart::Changed),

            ..Options::default()
        };
        let destination = Destination {
            cluster: job.cluster,
            server: self.server.clone(),
            default_namespace: job.namespace,
        };
        let mut rollback = Job::new(options, &destination, &job.created_by, Timestamp::now());
        (rollback.rolls_back, rollback.restores_revision) = (Some(job.id), Some(revision));

        let message = format!("rolling back to revision {revision} in job {}", rollback.id);
        self.report.transition(&format!("{}; {message}", failure.message), |job, now| {
            job.error = Some(failure.clone());
            job.rollback = Some(Rollback {
                job: Some(rollback.id.clone()),
                revision: Some(revision),
                state: Some(State::Running),
                message,
            });
            job.transition(Transition::AwaitChildren(Children::Rollback), now)
        })?;
        let mut new = NewJob::new(rollback, destination.server);
        new.namespaces = self.report.rows(|rows| {
            rows.iter().map(|row| row.resource.object.key().namespace().to_owned()).collect()
        });
        Ok(Some(Next::ForChildren(vec![new])))
    }

    /// Ends a failed job with the outcome of its rollback. Cancelling it cancels the rollback.
    pub(super) async fn finish_after_rollback(&self) -> Result<Next> {
        let (store, everything) = (&self.worker.store, Scope::default());
        let lost = || Error::new(ErrorCode::Internal, "the record of its rollback is gone");
        let (Some(failure), Some(Rollback { job: Some(id), revision: Some(revision), .. })) =
            (self.job.error.clone(), &self.job.rollback)
        else {
            return Err(lost());
        };
        let mut changes = store.changes(id);
        if let Some(why) = self.interrupt.cancellation() {
            self.worker.retry_store(|| store.cancel(id, &why)).await?;
        } else if self.worker.retry_store(|| store.check_has_finished(&self.job.id, id)).await?
            != Admission::Admitted
        {
            return Ok(Next::Behind(id.clone()));
        }
        let rollback = loop {
            let read = || async {
                store.job(id, &everything).await?.map(|stored| stored.parse()).transpose()
            };
            let rollback = self.worker.retry_store(read).await?.ok_or_else(lost)?;
            if rollback.state().is_finished() {
                break rollback;
            }
            self.worker
                .shutdown
                .run_until_cancelled(changes.next())
                .await
                .ok_or(Error::Shutdown)?;
        };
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
                revision: Some(*revision),
                state: Some(rollback.state()),
                message,
            })
        });
        let was_cancelled =
            rollback.state() == State::Cancelled && self.interrupt.cancellation().is_some();
        self.report.finish(Err(if was_cancelled {
            Stopped::Cancelled(failure)
        } else {
            Stopped::Failed(failure)
        }))?;
        Ok(Next::Finished)
    }
}
