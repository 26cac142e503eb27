//! What callers do to jobs: submit, approve and cancel.

use jiff::Timestamp;
use landfall_core::job::{Failure, Job, JobId};
use landfall_core::object::json;
use landfall_core::rights::Grant;

use super::journal::{self, JobRow};
use super::log::EventRow;
use super::pending_inserts::{Idempotency, NewJob};
use super::queue_rule::QueueState::NeedsKeys;
use super::sql::sql;
use super::writer::{Tx, TxMode};
use super::{Result, Store};

pub enum Submitted {
    Created,
    /// The same request has made this job before.
    Repeated(JobId),
    KeyReused,
    QueueFull,
}

pub enum Approved {
    Now(Box<Job>),
    /// The job does not await approval, has expired or been cancelled, or is damaged.
    TooLate,
}

impl Store {
    /// `most` unfinished jobs may exist in all, and `most_of_one` of any one caller.
    pub async fn submit(&self, mut new: NewJob, most: u32, most_of_one: u32) -> Result<Submitted> {
        let submit = self.writer.write(TxMode::Ordered, move |tx| {
            Box::pin(async move {
                let caller = &new.job.created_by;
                if let Some(Idempotency { key, digest }) = &new.idempotency
                    && let Some((id, earlier)) =
                        tx.pending_inserts.made_with(&mut tx.db, caller, key).await?
                {
                    return Ok(if earlier == *digest {
                        Submitted::Repeated(id)
                    } else {
                        Submitted::KeyReused
                    });
                }
                if tx.pending_inserts.is_full(&mut tx.db, caller, most, most_of_one).await? {
                    return Ok(Submitted::QueueFull);
                }
                let children = std::mem::take(&mut new.children);
                tx.pending_inserts.jobs.push(new);
                tx.pending_inserts.jobs.extend(children);
                Ok(Submitted::Created)
            })
        });
        submit.await
    }

    /// Whether the caller has made a job with this Idempotency-Key.
    pub async fn is_key_used(&self, caller: &str, key: &str) -> Result<bool> {
        let query = sql("SELECT id FROM jobs WHERE caller = $1 AND idempotency_key = $2");
        let found: Option<(String,)> = query.bind(caller).bind(key).optional(&self.readers).await?;
        Ok(found.is_some())
    }

    /// Sends a job that awaits approval to the back of the queue.
    pub async fn approve(&self, id: &JobId, approver: &Grant) -> Result<Approved> {
        let id = id.clone();
        let approver = approver.clone();
        self.writer.write(TxMode::Exclusive, |tx| Box::pin(approve(tx, id, approver))).await
    }

    /// Asks for a job to be cancelled, which its worker does. False if it has finished.
    pub async fn cancel(&self, id: &JobId, why: &Failure) -> Result<bool> {
        self.cancel_if("TRUE", id, why).await
    }

    /// The same, but false unless it awaits approval. Of this and an approval, only one succeeds.
    pub async fn reject(&self, id: &JobId, why: &Failure) -> Result<bool> {
        self.cancel_if("(SELECT state FROM jobs WHERE id = $1) = 'awaiting_approval'", id, why)
            .await
    }

    async fn cancel_if(&self, condition: &'static str, id: &JobId, why: &Failure) -> Result<bool> {
        let cancel = sql(format!(
            "UPDATE queue SET cancellation = coalesce(cancellation, $2), due_at = 0 \
             WHERE job = $1 AND {condition} RETURNING job"
        ));
        let cancel = cancel.bind(id).bind(&json::text(why));
        let write = self.writer.write(TxMode::Exclusive, |tx| {
            tx.notifications.work = true;
            Box::pin(cancel.gives_a_row(tx))
        });
        write.await
    }
}

async fn approve(tx: &mut Tx, id: JobId, approver: Grant) -> sqlx::Result<Approved> {
    let now = tx.db.now_ms();
    let query = sql(format!(
        "SELECT document, last_event FROM jobs j JOIN queue q ON q.job = j.id \
         WHERE id = $1 AND state = 'awaiting_approval' AND holder IS NULL \
         AND cancellation IS NULL AND due_at > {now}"
    ));
    let found: Option<(String, i64)> = query.bind(&id).optional(&mut *tx).await?;
    let Some((document, last_event)) = found else { return Ok(Approved::TooLate) };
    let Ok(mut job) = serde_json::from_str::<Job>(&document) else { return Ok(Approved::TooLate) };
    let Ok(event) = job.approve(&approver, Timestamp::now()) else { return Ok(Approved::TooLate) };
    let events = [EventRow::new(event, last_event + 1)];
    journal::save(tx, &JobRow::new(&job, last_event + 1), &events).await?;
    journal::announce(tx, &job, &events).await?;
    let requeue = format!(
        "UPDATE queue SET standing = {NeedsKeys}, due_at = 0, \
         ticket = (SELECT max(ticket) + 1 FROM queue) WHERE job = $1"
    );
    sql(requeue).bind(&id).run(&mut *tx).await?;
    tx.notifications.work = true;
    Ok(Approved::Now(Box::new(job)))
}
