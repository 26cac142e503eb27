//! Takes a leased job as far as it can go: to its end, or to where it must wait for something.

use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::time::Duration;

use futures::FutureExt;
use landfall_core::job::{ErrorCode, Failure, Job, JobId, Lifecycle, Stopped};
use landfall_core::rights::Scope;
use landfall_engine::{Error, Interrupt, Plan, Report};
use landfall_store::{LeasedJob, Next};
use tokio::sync::oneshot;

use super::allowance::Allowance;
use super::end::End;
use super::journal::Journal;
use super::{Result, Worker};

const MOST_CRASHES: i64 = 6;

pub(super) struct JobRunner<'a> {
    pub worker: &'a Worker,
    /// The job as it was leased. The report has it as it is now.
    pub job: Job,
    pub report: Report,
    /// The address that its cluster had when it was submitted.
    pub server: String,
    pub interrupt: Interrupt,
    pub allowance: &'a Allowance,
    /// The running time that earlier processes have used.
    pub spent: Duration,
    /// Freeing a wide plan takes a while, so that is left until the job's end is stored.
    pub finished_plan: OnceLock<Plan>,
}

/// Says whether the job has been handed back to the queue.
pub(super) async fn run(
    worker: &Worker,
    leased: LeasedJob,
    allowance: &Allowance,
    interrupt: Interrupt,
) -> bool {
    let LeasedJob { id, job: Ok(job), is_damaged, server, last_event, spent, crashes, .. } = leased
    else {
        return false;
    };
    let may_have_rows = job.phase().is_some() || job.has_started_writing();
    let rows = if may_have_rows {
        worker.retry_store(|| worker.store.jobs().rows(&id)).await
    } else {
        Ok(Vec::new())
    };
    let unreadable = rows.as_ref().err().cloned();
    let report = Report::new(job.clone(), rows.unwrap_or_default());
    let finished_plan = OnceLock::new();
    let runner =
        JobRunner { worker, job, report, server, interrupt, allowance, spent, finished_plan };
    let (next_sender, next) = oneshot::channel();
    let work = async {
        let outcome = match unreadable {
            Some(error) => Err(error),
            None if is_damaged => Ok(runner.end_as_damaged()),
            None => {
                AssertUnwindSafe(runner.step(crashes)).catch_unwind().await.unwrap_or_else(|_| {
                    Err(Error::new(
                        ErrorCode::Internal,
                        "landfall has a bug, which its log describes",
                    ))
                })
            }
        };
        let end = match outcome {
            Ok(end) => end,
            Err(error) => runner.end_after(error).await,
        };
        _ = next_sender.send(runner.hand_back(end));
        std::future::pending().await
    };
    // If the journal gives up, the job must do nothing more: none of it would be stored.
    let kept = tokio::select! {
        biased;
        () = work => return false,
        kept = Journal::new(worker, &runner.report, last_event, crashes).keep(next) => kept,
    };
    match kept {
        Ok(()) => true,
        Err(error) => Box::pin(end_as_last_stored(worker, &id, error)).await.is_ok(),
    }
}

/// Ends a job whose progress the database does not take. Run again, it would meet the same.
async fn end_as_last_stored(worker: &Worker, id: &JobId, error: Error) -> Result<()> {
    const LOST: &str = "its last progress is not stored, and what it has written stays";
    let stopped = match error {
        Error::Cancelled(why) => Stopped::Cancelled(why.and(LOST)),
        Error::Failed(failure) => Stopped::Failed(failure.and(LOST)),
        other => return Err(other),
    };
    let everything = Scope::default();
    let read = || async {
        let Some(stored) = worker.store.jobs().get(id, &everything).await? else { return Ok(None) };
        Ok(Some((stored.parse()?, stored.last_event)))
    };
    let Some((job, last_event)) = worker.retry_store(read).await? else { return Ok(()) };
    let report = Report::new(job, Vec::new());
    report.finish(Err(stopped))?;
    Journal::new(worker, &report, last_event, 0).store(Some(Next::Finished)).await.map(drop)
}

impl JobRunner<'_> {
    async fn step(&self, crashes: i64) -> Result<End> {
        match self.act(crashes).await {
            Err(error) if self.job.is_parent() => Box::pin(self.stop_children(error)).await,
            outcome => outcome,
        }
    }

    /// What a worker does with a job in each of its states.
    async fn act(&self, crashes: i64) -> Result<End> {
        const RESUMED: &str = "resumed, after the server that ran it stopped";
        match self.job.lifecycle() {
            Lifecycle::AwaitingChildren(purpose) => return self.await_children(purpose).await,
            _ if crashes >= MOST_CRASHES => {
                let message = format!(
                    "the server has died {crashes} times in a row while running this job, so it is given up; if the server ran out of memory, split the bundle or give the server more"
                );
                return Err(Error::new(ErrorCode::Internal, message));
            }
            Lifecycle::Queued { .. } => self.check_not_cancelled()?,
            Lifecycle::Preparing(_) | Lifecycle::Observing => {
                self.check_not_cancelled()?;
                self.report.announce(RESUMED);
            }
            // A cancel is left to the engine, which first finishes any replace that has deleted.
            Lifecycle::Writing(_) => self.report.announce(RESUMED),
            // The queue gives such a job out only when it is cancelled, or its time is up.
            Lifecycle::AwaitingApproval => {
                self.check_not_cancelled()?;
                let expired = Failure::new(
                    ErrorCode::Cancelled,
                    "cancelled: nobody approved the plan in time",
                );
                return Err(Error::Cancelled(Box::new(expired)));
            }
            Lifecycle::Unrecognized | Lifecycle::Finished { .. } => {
                let message = "the stored job does not say how far it had got; retry it";
                return Err(Error::new(ErrorCode::Internal, message));
            }
        }
        if self.job.is_parent() {
            Box::pin(self.begin_rings()).await
        } else {
            Box::pin(self.run_action()).await
        }
    }

    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        match self.interrupt.cancellation() {
            Some(why) => Err(Error::Cancelled(Box::new(why))),
            None => Ok(()),
        }
    }

    fn end_as_damaged(&self) -> End {
        let damage =
            "the stored job is damaged; what it has written stays, and is on its release's record";
        End::Stopped(match self.interrupt.cancellation() {
            Some(why) => Stopped::Cancelled(why.and(damage)),
            None => Stopped::Failed(Failure::new(ErrorCode::Internal, damage)),
        })
    }
}
