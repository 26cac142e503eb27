//! How a worker's turn at a job ends, and what that means for the job's state and for the queue.

use jiff::Timestamp;
use landfall_core::job::{ErrorCode, Failure, IllegalTransition, JobId, Stopped, Transition};
use landfall_engine::{self as engine, Error};
use landfall_store::Next;

use super::children::ChildJobs;
use super::runner::JobRunner;

pub(super) enum End {
    Succeeded,
    Stopped(Stopped),
    /// The server is shutting down, and the next process goes on from here.
    Interrupted,
    /// It starts again from its bundle, for this reason.
    Requeued(&'static str),
    /// It moves to `queued` behind the given job, and callers are told.
    QueuedBehind(JobId),
    /// It waits for the given job, with no change of state and no event.
    Behind(JobId),
    AwaitsApproval,
    /// It has a plan, and waits for its parent to open its ring.
    AwaitsRing,
    Starts(ChildJobs),
}

impl JobRunner<'_> {
    /// Makes the job's last transition. It is not async, so the journal cannot store that without
    /// the change to the queue that goes with it.
    pub(super) fn hand_back(&self, end: End) -> Next {
        self.last_transition(end).unwrap_or_else(|illegal| {
            tracing::error!(%illegal, "the job cannot go on");
            _ = self.report.finish(Err(Stopped::Failed(Failure::new(
                ErrorCode::Internal,
                illegal.to_string(),
            ))));
            Next::Finished
        })
    }

    fn last_transition(&self, end: End) -> Result<Next, IllegalTransition> {
        let report = &self.report;
        match end {
            End::Succeeded => report.finish(Ok(())).map(|()| Next::Finished),
            End::Stopped(stopped) => report.finish(Err(stopped)).map(|()| Next::Finished),
            End::Interrupted => Ok(Next::Again),
            End::Requeued(why) => {
                report.transition(why, |job, now| job.transition(Transition::Queue, now))?;
                Ok(Next::Again)
            }
            End::QueuedBehind(other) => {
                report.transition(&format!("queued behind job {other}"), |job, now| {
                    job.queued_behind = Some(other.clone());
                    job.transition(Transition::Queue, now)
                })?;
                Ok(Next::Behind(other))
            }
            End::Behind(other) => Ok(Next::Behind(other)),
            End::AwaitsApproval => {
                let expiry = self.worker.settings.approval_expiry.duration();
                let expires_at = Timestamp::now().checked_add(expiry).unwrap_or(Timestamp::MAX);
                let message = format!(
                    "awaiting approval until {expires_at:.0}: POST {}/approve",
                    self.job.links.this
                );
                report.transition(&message, |job, now| job.await_approval(expires_at, now))?;
                Ok(Next::ForApproval(expires_at))
            }
            End::AwaitsRing => {
                report.transition("queued until its ring opens", |job, now| {
                    job.queued_behind = job.parent().cloned();
                    job.transition(Transition::Queue, now)
                })?;
                Ok(Next::ForParent)
            }
            End::Starts(children) => children.start(report),
        }
    }

    /// What becomes of a job that an error has stopped.
    pub(super) async fn end_after(&self, error: Error) -> End {
        let written = || self.report.rows(engine::written);
        let error = match error {
            Error::Shutdown => return End::Interrupted,
            Error::Cancelled(why) => {
                return End::Stopped(match why.code {
                    // Its caller has lost the right to run it.
                    ErrorCode::Forbidden => Stopped::Failed(why.and(written())),
                    _ if self.job.action.writes() => Stopped::Cancelled(why.and(written())),
                    _ => Stopped::Cancelled(*why),
                });
            }
            timeout if timeout.is(ErrorCode::Timeout) => self.blame_cluster_if_down(timeout).await,
            other => other,
        };
        let failure =
            error.failure().unwrap_or_else(|| Failure::new(ErrorCode::Internal, error.to_string()));
        let mut failure = self.report.clean(&failure);
        let is_of_rollout = matches!(
            failure.code,
            ErrorCode::RolloutFailed
                | ErrorCode::TestFailed
                | ErrorCode::Timeout
                | ErrorCode::Superseded
        );
        if self.report.lifecycle().has_started_writing() && !is_of_rollout {
            failure = failure.and(written());
        }
        match self.automatic_rollback(&failure).await {
            Ok(Some(rollback)) => End::Starts(rollback),
            Err(Error::Shutdown) => End::Interrupted,
            Ok(None) | Err(_) => End::Stopped(Stopped::Failed(failure)),
        }
    }

    /// A request or a watch that is never answered brings no error, so the cluster is asked once more.
    async fn blame_cluster_if_down(&self, timeout: Error) -> Error {
        let Some(cluster) = self.worker.clusters.get(&self.job.cluster, None) else {
            return timeout;
        };
        match self.worker.shutdown.run_until_cancelled(cluster.outage()).await.flatten() {
            Some(outage) => outage.and(timeout.to_string()).into(),
            None => timeout,
        }
    }
}
