//! Why a worker lets go of a job, and what that means for the job's state and for the queue.

use std::time::Duration;

use jiff::Timestamp;
use landfall_core::job::{
    Child, ChildProgress, Children, ErrorCode, Failure, IllegalTransition, JobId, Rollback, State,
    Stopped, Transition,
};
use landfall_core::text::some_of;
use landfall_engine::Report;
use landfall_store::{NewJob, Next};

use super::Result;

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
    /// For at most this long.
    AwaitsApproval(Duration),
    /// It has a plan, and waits for its parent to start it.
    AwaitsParent,
    /// A parent lets these children plan or write, and waits for news of any child.
    AwaitsChildren(Vec<Child>, ChildProgress),
    /// It has failed, and waits for this new job to take its release back.
    AwaitsRollback {
        failure: Failure,
        revision: u32,
        rollback: Box<NewJob>,
    },
}

impl End {
    /// Makes the job's last transition. It is not async, so the journal cannot store that without
    /// the change to the queue that goes with it.
    pub fn hand_back(self, report: &Report) -> Next {
        self.last_transition(report).unwrap_or_else(|illegal| {
            tracing::error!(%illegal, "the job cannot go on");
            let failure = Failure::new(ErrorCode::Internal, illegal.to_string());
            _ = report.finish(Err(Stopped::Failed(failure)));
            Next::Finished
        })
    }

    fn last_transition(self, report: &Report) -> Result<Next, IllegalTransition> {
        let queue = |message: &str, behind: Option<JobId>| {
            report.transition(message, |job, now| {
                job.queued_behind = behind.or(job.queued_behind.take());
                job.transition(Transition::Queue, now)
            })
        };
        match self {
            Self::Succeeded => report.finish(Ok(())).map(|()| Next::Finished),
            Self::Stopped(stopped) => report.finish(Err(stopped)).map(|()| Next::Finished),
            Self::Interrupted => Ok(Next::Again),
            Self::Requeued(why) => queue(why, None).map(|()| Next::Again),
            Self::QueuedBehind(other) => {
                queue(&format!("queued behind job {other}"), Some(other.clone()))?;
                Ok(Next::Behind(other))
            }
            Self::Behind(other) => Ok(Next::Behind(other)),
            Self::AwaitsApproval(expiry) => {
                let expires_at = Timestamp::now().checked_add(expiry).unwrap_or(Timestamp::MAX);
                let link = report.job().links.this;
                let message =
                    format!("awaiting approval until {expires_at:.0}: POST {link}/approve");
                report.transition(&message, |job, now| job.await_approval(expires_at, now))?;
                Ok(Next::ForApproval(expires_at))
            }
            Self::AwaitsParent => {
                queue("queued until its ring opens", report.job().parent().cloned())?;
                Ok(Next::ForParent)
            }
            Self::AwaitsChildren(children, progress) => {
                let ids = Vec::from_iter(children.iter().map(|child| child.id.clone()));
                report.update_job(|job| job.set_progress_of(&ids, progress));
                if let (Some(first), ChildProgress::Started) = (children.first(), progress) {
                    let clusters = some_of(children.iter().map(|child| &child.cluster), 20);
                    report.announce(&format!("ring {}: starting {clusters}", first.ring));
                }
                Ok(Next::ForChildren(ids))
            }
            Self::AwaitsRollback { failure, revision, rollback } => {
                let id = rollback.job.id.clone();
                let message = format!("rolling back to revision {revision} in job {id}");
                report.transition(&format!("{}; {message}", failure.message), |job, now| {
                    job.transition(Transition::AwaitChildren(Children::Rollback), now)?;
                    job.error = Some(failure);
                    let state = Some(State::Running);
                    job.rollback =
                        Some(Rollback { job: Some(id), revision: Some(revision), state, message });
                    Ok(())
                })?;
                Ok(Next::ForRollback(rollback))
            }
        }
    }
}
