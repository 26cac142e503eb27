//! Callbacks that have yet to be delivered. Each is stored in the transaction that stores its event.

use std::collections::BTreeSet;

use jiff::Timestamp;
use landfall_core::job::{Delivery, DeliveryState, EventBody, Job, JobId, State};
use landfall_core::object::json;

use super::log::EventRow;
use super::sql::sql;
use super::writer::{Tx, TxMode};
use super::{Result, Store, decode, ms_until};

pub struct PendingDelivery {
    pub id: String,
    pub job: JobId,
    pub delivery: Delivery,
    pub event: EventBody,
}

/// Queues the event for those of the job's callbacks that hear of it.
pub(super) async fn enqueue(tx: &mut Tx, job: &Job, event: &EventRow) -> sqlx::Result<()> {
    let &EventRow { seq, state: Some(state), has_commit, .. } = event else { return Ok(()) };
    let is_news_to_all = state.is_finished() || state == State::AwaitingApproval;
    let mut has_added = false;
    for (index, name) in
        job.options.callbacks().iter().collect::<BTreeSet<_>>().into_iter().enumerate()
    {
        let status_key = job
            .commit()
            .filter(|_| has_commit && job.status_callbacks.contains(name))
            .map(|commit| format!("{name} {commit} {}", job.status_context()));
        // A commit's status is set to pending once, as soon as the commit is known.
        let earlier = sql("SELECT 1 FROM deliveries WHERE job = $1 AND receiver = $2")
            .bind(&job.id)
            .bind(name);
        if !is_news_to_all && (status_key.is_none() || earlier.gives_a_row(&mut *tx).await?) {
            continue;
        }
        if let Some(key) = &status_key {
            // An earlier one gets one more attempt, and is then superseded.
            sql("UPDATE deliveries SET due_at = 0 WHERE status_key = $1 AND due_at IS NOT NULL")
                .bind(key)
                .run(&mut *tx)
                .await?;
        }
        let delivery = Delivery::new(name.clone(), format!("job.{state}"), Timestamp::now());
        let id = format!("msg_{}_{seq}_{index}", job.id);
        let insert = sql(
            "INSERT INTO deliveries (id, job, seq, receiver, due_at, document, status_key, place) \
            VALUES ($1, $2, $3, $4, 0, $5, $6, (SELECT coalesce(max(place), 0) + 1 FROM deliveries WHERE status_key = $6))",
        );
        let insert =
            insert.bind(&id).bind(&job.id).bind(seq).bind(name).bind(&json::text(&delivery));
        insert.bind(status_key.as_deref()).run(&mut *tx).await?;
        has_added = true;
    }
    if has_added { show_on_job(tx, &job.id).await } else { Ok(()) }
}

async fn show_on_job(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let query = sql("SELECT document FROM deliveries WHERE job = $1 ORDER BY seq, id").bind(job);
    let documents: Vec<String> = query.column(&mut *tx).await?;
    let update = sql("UPDATE jobs SET callbacks = $2 WHERE id = $1").bind(job);
    update.bind(&format!("[{}]", documents.join(","))).run(&mut *tx).await?;
    tx.notifications.jobs.push(job.clone());
    Ok(())
}

impl Store {
    /// Leases the deliveries to one receiver that are due, oldest first.
    pub async fn lease_due_deliveries(
        &self,
        receiver: &str,
        most: u32,
    ) -> Result<Vec<PendingDelivery>> {
        let now = self.now_ms();
        let skip_locked = self.readers.dialect().skip_locked();
        let due = format!(
            "SELECT id FROM deliveries d WHERE receiver = $1 AND due_at <= {now} AND holder IS NULL \
            AND NOT EXISTS (SELECT 1 FROM deliveries earlier WHERE earlier.status_key = d.status_key \
            AND earlier.place < d.place AND earlier.due_at IS NOT NULL) \
            ORDER BY due_at, job, seq LIMIT $2"
        );
        if !sql(due.clone()).bind(receiver).bind(most).gives_a_row(&self.readers).await? {
            return Ok(Vec::new());
        }
        let leased = sql(format!(
            "UPDATE deliveries SET holder = $3 WHERE id IN ({due} {skip_locked}) RETURNING id, job, document, \
             (SELECT data FROM events e WHERE (e.job, e.seq) = (deliveries.job, deliveries.seq))"
        ));
        let leased = leased.bind(receiver).bind(most).bind(&*self.replica);
        let leased = self.writer.write(TxMode::SharedLeased, |tx| {
            Box::pin(async move {
                // A delivery may have been added in this very group, with its event yet to be inserted.
                tx.log.flush(&mut tx.db).await?;
                leased.all(tx).await
            })
        });
        let rows: Vec<(String, String, String, Option<String>)> = leased.await?;
        let mut pending = Vec::new();
        for (id, job, document, data) in rows {
            match (decode("delivery", document), decode("event", data.unwrap_or_default())) {
                (Ok(delivery), Ok(event)) => {
                    pending.push(PendingDelivery { id, job: job.into(), delivery, event })
                }
                _ => {
                    tracing::error!(
                        job_id = job,
                        "a callback is given up, since its record is damaged"
                    );
                    let give_up =
                        sql("UPDATE deliveries SET holder = NULL, due_at = NULL WHERE id = $1");
                    self.writer.run(TxMode::SharedLeased, give_up.bind(&id)).await?;
                }
            }
        }
        Ok(pending)
    }

    /// Lets go of the delivery too.
    pub async fn note_attempt(&self, pending: &PendingDelivery) -> Result<()> {
        let now = self.now_ms();
        let (id, job, mut delivery) =
            (pending.id.clone(), pending.job.clone(), pending.delivery.clone());
        let note = self.writer.write(TxMode::ExclusiveLeased, move |tx| {
            Box::pin(async move {
                let later = sql("SELECT 1 FROM deliveries d JOIN deliveries later \
                    ON later.status_key = d.status_key AND later.place > d.place WHERE d.id = $1");
                if delivery.state == DeliveryState::Pending
                    && later.bind(&id).gives_a_row(&mut *tx).await?
                {
                    delivery.state = DeliveryState::Superseded;
                    delivery.next_attempt_at = None;
                }
                let update = sql(format!(
                    "UPDATE deliveries SET holder = NULL, due_at = {now} + $2, \
                     document = $3 WHERE id = $1"
                ));
                update
                    .bind(&id)
                    .bind(delivery.next_attempt_at.map(ms_until))
                    .bind(&json::text(&delivery))
                    .run(&mut *tx)
                    .await?;
                show_on_job(tx, &job).await
            })
        });
        note.await
    }
}
