//! Callbacks that are owed. Each is stored in the transaction that stores its event.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::writer::Tx;
use super::{Result, Store, decode, now_ms};
use crate::job::{Delivery, DeliveryState, EventBody, Job, JobId, State};
use crate::object::json;

pub struct Owed {
    pub id: String,
    pub job: JobId,
    pub delivery: Delivery,
    pub event: EventBody,
}

/// Owes the job's callbacks the event `seq`, if `state` is one that they hear of.
pub(super) async fn owe(tx: &mut Tx, job: &Job, seq: i64, state: State) -> sqlx::Result<()> {
    if job.options.callbacks().is_empty()
        || !(state.is_finished() || state == State::AwaitingApproval)
    {
        return Ok(());
    }
    for (index, name) in
        job.options.callbacks().iter().collect::<BTreeSet<_>>().into_iter().enumerate()
    {
        let next_attempt_at = Some(Timestamp::now());
        let delivery = Delivery {
            name: name.clone(),
            event: format!("job.{state}"),
            state: DeliveryState::Pending,
            attempts: Vec::new(),
            next_attempt_at,
        };
        let id = format!("msg_{}_{seq}_{index}", job.id);
        let insert = sqlx::query(
            "INSERT INTO deliveries VALUES ($1, $2, $3, $4, 0, $5) ON CONFLICT DO NOTHING",
        );
        insert
            .bind(id)
            .bind(job.id.as_str())
            .bind(seq)
            .bind(name)
            .bind(json::text(&delivery))
            .execute(&mut tx.db)
            .await?;
    }
    show_on_job(tx, &job.id).await
}

async fn show_on_job(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let query =
        sqlx::query_scalar("SELECT document FROM deliveries WHERE job = $1 ORDER BY seq, id")
            .bind(job.as_str());
    let documents: Vec<String> = query.fetch_all(&mut tx.db).await?;
    let update = sqlx::query("UPDATE jobs SET callbacks = $2 WHERE id = $1").bind(job.as_str());
    update.bind(format!("[{}]", documents.join(","))).execute(&mut tx.db).await?;
    tx.changed.push(job.clone());
    Ok(())
}

impl Store {
    /// The deliveries to one receiver that are due, oldest first.
    pub async fn owed(&self, receiver: &str, most: u32) -> Result<Vec<Owed>> {
        let query = sqlx::query_as(
            "SELECT id, job, document, data FROM deliveries JOIN events USING (job, seq) \
             WHERE due_at <= $1 AND receiver = $2 ORDER BY due_at, job, seq LIMIT $3",
        );
        let rows: Vec<(String, String, String, String)> =
            query.bind(now_ms()).bind(receiver).bind(most).fetch_all(&self.readers).await?;
        let owed = |(id, job, document, data): (String, String, String, String)| {
            Ok(Owed {
                id,
                job: job.into(),
                delivery: decode("delivery", document)?,
                event: decode("event", data)?,
            })
        };
        rows.into_iter().map(owed).collect()
    }

    pub async fn note_attempt(&self, owed: &Owed) -> Result<()> {
        let (id, job, document) = (owed.id.clone(), owed.job.clone(), json::text(&owed.delivery));
        let due_at = owed.delivery.next_attempt_at.map(Timestamp::as_millisecond);
        let note = self.writer.write(move |tx| {
            Box::pin(async move {
                sqlx::query("UPDATE deliveries SET due_at = $2, document = $3 WHERE id = $1")
                    .bind(id)
                    .bind(due_at)
                    .bind(document)
                    .execute(&mut tx.db)
                    .await?;
                show_on_job(tx, &job).await
            })
        });
        note.await
    }
}
