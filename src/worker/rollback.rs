//! Rollbacks. One that follows a failure is a job of its own, with its own diff, revision and
//! timeout. It takes the failed job's place in line, and the failed job ends after it.

use jiff::Timestamp;

use super::attempt::{Attempt, Result};
use crate::engine::Error;
use crate::job::{
    Action, Destination, ErrorCode, Failure, Grant, Job, Options, Phase, Restart, Rollback, Scope,
    State, Stopped,
};
use crate::manifest::Bundle;
use crate::store::{Handback, NewJob, Turn};

impl Attempt<'_> {
    async fn revision_to_restore(&self, revision: Option<u32>) -> Result<Option<Job>> {
        let Some(release) = self.job.release_id() else { return Ok(None) };
        self.worker.persist(|| self.worker.store.revision_to_restore(&release, revision)).await
    }

    /// The bundle that this rollback deploys.
    pub(super) async fn bundle_to_restore(&self, grant: &Grant) -> Result<Bundle> {
        let asked = self.job.restores_revision.or(self.job.options.revision);
        let missing =
            |why: String| Error::new(ErrorCode::NotFound, format!("{why}, so nothing was changed"));
        let absent = || match asked {
            Some(revision) => missing(format!("the release has no revision {revision} on record")),
            None => {
                missing("the release has no verified revision before its current one".to_owned())
            }
        };
        let target = self.revision_to_restore(asked).await?.ok_or_else(absent)?;
        self.worker
            .persist(|| self.worker.store.job(&target.id, &grant.scope))
            .await?
            .ok_or_else(absent)?;
        let revision = target.revision.unwrap_or_default();
        if target.state != State::Succeeded || target.action == Action::Delete {
            return Err(missing(format!(
                "revision {revision} is a {} that {}, not a version to go back to",
                target.action, target.state
            )));
        }
        if !target.verified {
            self.report.warn(None, &format!("revision {revision} was never verified"));
        }
        self.report.amend(|job| job.restores_revision = Some(revision));
        let bundle = self.bundle_of(&target).await?.ok_or_else(absent)?;
        Ok(Bundle { warnings: Vec::new(), ..bundle })
    }

    /// Hands over to a rollback job, if `failure` calls for one and there is a revision to go to.
    pub(super) async fn start_rollback(&self, failure: &Failure) -> Result<Option<Handback>> {
        let job = self.report.job();
        // A failed prune follows a good rollout, and someone else's version is not ours to undo.
        let undoable = matches!(job.phase, Some(Phase::Apply | Phase::Wait))
            && failure.code != ErrorCode::Superseded;
        if !job.options.rolls_back_on_failure()
            || !undoable
            || self.interrupt.cancellation().is_some()
        {
            return Ok(None);
        }
        let Some(Job { revision: Some(revision), options: restored, .. }) =
            self.revision_to_restore(None).await?
        else {
            let message =
                "not rolled back: the release has no verified revision, so all is left in place"
                    .to_owned();
            self.report.amend(|job| {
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
            allow_data_loss,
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
            allow_data_loss,
            // Pods that were rolled onto the failed settings must be rolled off them.
            restart: matches!(restart, Some(Restart::Changed | Restart::All))
                .then_some(Restart::Changed),
            // The history must show the commit that runs, not the one that failed.
            label: restored.label,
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
        self.report.announce(&format!("{}; {message}", failure.message), |job| {
            (job.phase, job.error) = (Some(Phase::Rollback), Some(failure.clone()));
            job.rollback = Some(Rollback {
                job: Some(rollback.id.clone()),
                revision: Some(revision),
                state: Some(State::Running),
                message,
            });
        });
        let mut new = NewJob::new(rollback, destination.server);
        new.namespaces = self.report.rows(|rows| {
            rows.iter().map(|row| row.resource.object.key().namespace().to_owned()).collect()
        });
        Ok(Some(Handback::ForRollback(Box::new(new))))
    }

    /// Ends a failed job with the outcome of its rollback. Cancelling it cancels the rollback.
    pub(super) async fn finish_after_rollback(&self) -> Result<Handback> {
        let (store, everything) = (&self.worker.store, Scope::default());
        let lost = || Error::new(ErrorCode::Internal, "the record of its rollback is gone");
        let (Some(failure), Some(Rollback { job: Some(id), revision: Some(revision), .. })) =
            (self.job.error.clone(), &self.job.rollback)
        else {
            return Err(lost());
        };
        let mut changes = store.changes(id);
        if let Some(why) = self.interrupt.cancellation() {
            self.worker.persist(|| store.cancel(id, &why)).await?;
        } else if self.worker.persist(|| store.turn_after(&self.job.id, id)).await? != Turn::Go {
            return Ok(Handback::Behind(id.clone()));
        }
        let rollback = loop {
            let read = || async {
                store.job(id, &everything).await?.map(|stored| stored.parse()).transpose()
            };
            let rollback = self.worker.persist(read).await?.ok_or_else(lost)?;
            if rollback.state.is_finished() {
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
        self.report.amend(|job| {
            job.rollback = Some(Rollback {
                job: Some(rollback.id),
                revision: Some(*revision),
                state: Some(rollback.state),
                message,
            })
        });
        let was_cancelled =
            rollback.state == State::Cancelled && self.interrupt.cancellation().is_some();
        self.report.finish(Err(if was_cancelled {
            Stopped::Cancelled(failure)
        } else {
            Stopped::Failed(failure)
        }));
        Ok(Handback::Finished)
    }
}
