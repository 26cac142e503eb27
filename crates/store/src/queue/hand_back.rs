//! Puts a job back into the queue when its worker lets go of it.

use jiff::Timestamp;
use landfall_core::job::{Job, JobId};

use super::admission::park;
use super::children;
use crate::backend::sql::{ms_until, sql};
use crate::commit::{NewJob, Tx};

/// Why a worker lets go of a job.
#[derive(Clone)]
pub enum Next {
    Finished,
    /// The job is due again at once, for this process or another.
    Again,
    Behind(JobId),
    /// The job is parked until it is approved, or until this time.
    ForApproval(Timestamp),
    /// This new rollback job takes the failed job's place in the queue. The failed job waits for
    /// the rollback to end.
    ForRollback(Box<NewJob>),
    /// The job is a parent. It releases these children, and waits until any child changes state.
    ForChildren(Vec<JobId>),
    /// The job is parked until its parent releases it.
    ForParent,
}

pub(super) async fn hand_back(tx: &mut Tx, document: &Job, next: &Next) -> sqlx::Result<()> {
    let job = &document.id;
    let (behind, due_in) = match next {
        Next::Finished if document.is_parent() => return children::halt_orphans(tx, job).await,
        Next::Finished => return Ok(()),
        Next::Again => (None, Some(0)),
        Next::Behind(other) => behind_unless_woken(tx, job, other).await?,
        Next::ForChildren(released) => {
            children::release(tx, released).await?;
            behind_unless_woken(tx, job, job).await?
        }
        Next::ForParent => {
            park(tx, job).await?;
            (None, None)
        }
        Next::ForApproval(expiry) => {
            park(tx, job).await?;
            (None, Some(ms_until(*expiry)))
        }
        Next::ForRollback(rollback) => {
            tx.pending_inserts.jobs.push((**rollback).clone());
            tx.insert_new_jobs().await?;
            // The rollback inherits any cancellation too: a job that has been superseded meanwhile
            // must not be rolled back over its successor.
            let inherit = sql("UPDATE queue SET (ticket, seniority, cancellation) = \
                 (SELECT ticket, seniority, cancellation FROM queue WHERE job = $1) WHERE job = $2");
            inherit.bind(job).bind(&rollback.job.id).run(&mut *tx).await?;
            park(tx, job).await?;
            (Some(&rollback.job.id), None)
        }
    };
    tx.notifications.work = true;
    let now = tx.db.now_ms();
    let update = sql(format!(
        "UPDATE queue SET behind = $2, holder = NULL, leased_at = NULL, \
         due_at = CASE WHEN cancellation IS NOT NULL OR $3 = 0 THEN 0 ELSE {now} + $3 END, \
         ran_ms = ran_ms + coalesce({now} - leased_at, 0) WHERE job = $1"
    ));
    update.bind(job).bind(behind.map(JobId::as_str)).bind(due_in).run(tx).await
}

/// Returns the job that `job` waits for, or else in how many milliseconds it is due. It is due at
/// once if `other` has moved on since it was found to be in the way.
async fn behind_unless_woken<'a>(
    tx: &mut Tx,
    job: &JobId,
    other: &'a JobId,
) -> sqlx::Result<(Option<&'a JobId>, Option<i64>)> {
    let still = sql("SELECT 1 FROM queue WHERE job = $1 AND behind IS NOT NULL").bind(job);
    Ok(if still.gives_a_row(tx).await? { (Some(other), None) } else { (None, Some(0)) })
}
