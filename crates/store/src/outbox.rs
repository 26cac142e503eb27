//! The outbox of callbacks. A delivery is stored in the same transaction as the event or status
//! that it reports.
//!
//! A delivery may have a topic: the status of one commit, or of one release. The deliveries of a
//! topic are sent in order, and a failed delivery is not retried if a later one is waiting.

use std::collections::BTreeSet;

use jiff::Timestamp;
use landfall_core::job::{Delivery, DeliveryState, EventBody, Job, JobId, ReleaseStatus, State};
use landfall_core::object::json;
use sqlx::FromRow;

use crate::backend::sql::{Sql, ms_until, parts, sql};
use crate::commit::{EventRow, Tx, TxMode};
use crate::db::Db;
use crate::error::{Result, decode};

#[derive(Clone)]
pub struct PendingDelivery {
    pub id: String,
    pub delivery: Delivery,
    pub news: News,
}

#[derive(Clone)]
pub enum News {
    OfJob(JobId, Box<EventBody>),
    OfRelease(Box<ReleaseStatus>),
}

#[derive(FromRow)]
struct DeliveryRow {
    id: String,
    document: String,
    job: Option<String>,
    /// The job's event, or the release's status.
    news: Option<String>,
}

impl DeliveryRow {
    fn parse(&self) -> Result<PendingDelivery> {
        let news = self.news.as_deref().unwrap_or_default();
        let news = match &self.job {
            Some(job) => News::OfJob(job.clone().into(), decode("event", news)?),
            None => News::OfRelease(decode("status", news)?),
        };
        Ok(PendingDelivery {
            id: self.id.clone(),
            delivery: decode("delivery", &self.document)?,
            news,
        })
    }
}

/// Leases due deliveries to a sender, and stores the results.
#[derive(Clone, Copy)]
pub struct Outbox<'a> {
    pub(crate) db: &'a Db,
}

impl Outbox<'_> {
    /// Leases the deliveries to one receiver that are due, oldest first.
    pub async fn lease_due(self, receiver: &str, most: u32) -> Result<Vec<PendingDelivery>> {
        let now = self.db.now_ms();
        let skip_locked = self.db.readers.dialect().skip_locked();
        let due = format!(
            "SELECT id FROM deliveries d WHERE receiver = $1 AND due_at <= {now} AND holder IS NULL \
             AND NOT EXISTS (SELECT 1 FROM deliveries earlier WHERE earlier.topic = d.topic \
             AND earlier.place < d.place AND earlier.due_at IS NOT NULL) \
             ORDER BY due_at, job, seq LIMIT $2"
        );
        if !sql(due.clone()).bind(receiver).bind(most).gives_a_row(self.db).await? {
            return Ok(Vec::new());
        }
        let lease = sql(format!(
            "UPDATE deliveries SET holder = $3 WHERE id IN ({due} {skip_locked}) \
             RETURNING id, document, job, coalesce(status, \
             (SELECT data FROM events e WHERE (e.job, e.seq) = (deliveries.job, deliveries.seq))) AS news"
        ));
        let lease = lease.bind(receiver).bind(most).bind(&*self.db.replica);
        let leased = self.db.write(TxMode::SharedLeased, |tx| {
            Box::pin(async move {
                // An earlier write of this transaction may have added a delivery whose event is not
                // inserted yet.
                tx.log.flush(&mut tx.db).await?;
                lease.all::<DeliveryRow, _>(tx).await
            })
        });
        let mut pending = Vec::new();
        for row in leased.await? {
            if let Ok(delivery) = row.parse() {
                pending.push(delivery);
                continue;
            }
            tracing::error!(id = row.id, "a callback is given up, since its record is damaged");
            let give_up = sql("UPDATE deliveries SET holder = NULL, due_at = NULL WHERE id = $1");
            self.db.run(TxMode::SharedLeased, give_up.bind(&row.id)).await?;
        }
        Ok(pending)
    }

    /// Stores the result of an attempt, and gives up this replica's lease on the delivery.
    pub async fn note_attempt(self, pending: PendingDelivery) -> Result<()> {
        let PendingDelivery { id, delivery, news } = pending;
        let job = match news {
            News::OfJob(job, _) => Some(job),
            News::OfRelease(_) => None,
        };
        let note = self
            .db
            .write(TxMode::ExclusiveLeased, |tx| Box::pin(save_attempt(tx, id, delivery, job)));
        note.await
    }
}

async fn save_attempt(
    tx: &mut Tx,
    id: String,
    mut delivery: Delivery,
    job: Option<JobId>,
) -> sqlx::Result<()> {
    let later = sql("SELECT 1 FROM deliveries d JOIN deliveries later \
         ON later.topic = d.topic AND later.place > d.place WHERE d.id = $1");
    if delivery.state == DeliveryState::Pending && later.bind(&id).gives_a_row(&mut *tx).await? {
        delivery.state = DeliveryState::Superseded;
        delivery.next_attempt_at = None;
    }
    // A job shows its finished deliveries. A release does not, so its row is no longer needed.
    if job.is_none() && delivery.state != DeliveryState::Pending {
        return sql("DELETE FROM deliveries WHERE id = $1").bind(&id).run(tx).await;
    }
    let now = tx.db.now_ms();
    let update = sql(format!(
        "UPDATE deliveries SET holder = NULL, due_at = {now} + $2, document = $3 WHERE id = $1"
    ));
    let update = update.bind(&id).bind(delivery.next_attempt_at.map(ms_until));
    update.bind(&json::text(&delivery)).run(&mut *tx).await?;
    match job {
        Some(job) => show_on_job(tx, &job).await,
        None => Ok(()),
    }
}

/// An `INSERT` with `$1` to `$4` already bound. `values` is the SQL for the extra `columns`, and
/// its parameters start at `$5`.
fn insert(id: &str, delivery: &Delivery, topic: Option<&str>, columns: &str, values: &str) -> Sql {
    let insert = sql(format!(
        "INSERT INTO deliveries (id, receiver, due_at, document, topic, place, {columns}) SELECT $1, $2, 0, \
         $3, $4, (SELECT coalesce(max(place), 0) + 1 FROM deliveries WHERE topic = $4), {values}"
    ));
    insert.bind(id).bind(&delivery.name).bind(&json::text(delivery)).bind(topic)
}

/// Queues a delivery of each event for each of the job's callbacks that should hear of it.
pub(crate) async fn add_events(tx: &mut Tx, job: &Job, events: &[EventRow]) -> sqlx::Result<()> {
    for event in events {
        add_event(tx, job, event).await?;
    }
    Ok(())
}

async fn add_event(tx: &mut Tx, job: &Job, event: &EventRow) -> sqlx::Result<()> {
    let &EventRow { seq, state: Some(state), has_commit, .. } = event else { return Ok(()) };
    let is_for_every_callback = state.is_finished() || state == State::AwaitingApproval;
    let mut has_added = false;
    for (index, name) in BTreeSet::from_iter(job.options.callbacks()).into_iter().enumerate() {
        let commit = job.commit().filter(|_| has_commit && job.status_callbacks.contains(name));
        let topic = commit.map(|commit| format!("{name} {commit} {}", job.status_context()));
        // A commit's status is set to pending once, as soon as the commit is known.
        let earlier = sql("SELECT 1 FROM deliveries WHERE job = $1 AND receiver = $2");
        let earlier = earlier.bind(&job.id).bind(name);
        if !is_for_every_callback && (topic.is_none() || earlier.gives_a_row(&mut *tx).await?) {
            continue;
        }
        if let Some(topic) = &topic {
            // The new delivery waits for the topic's earlier ones, so their last attempt is made
            // due now.
            let hurry =
                sql("UPDATE deliveries SET due_at = 0 WHERE topic = $1 AND due_at IS NOT NULL");
            hurry.bind(topic).run(&mut *tx).await?;
        }
        let delivery = Delivery::new(name.clone(), format!("job.{state}"), Timestamp::now());
        let id = format!("msg_{}_{seq}_{index}", job.id);
        let insert = insert(&id, &delivery, topic.as_deref(), "job, seq", "$5, $6");
        insert.bind(&job.id).bind(seq).run(&mut *tx).await?;
        has_added = true;
    }
    if has_added { show_on_job(tx, &job.id).await } else { Ok(()) }
}

/// Queues a release's status for a receiver. It replaces any earlier status that is not being sent
/// right now.
pub(crate) async fn add_status(
    tx: &mut Tx,
    receiver: &str,
    event: &str,
    status: &ReleaseStatus,
) -> sqlx::Result<()> {
    let release = &status.release;
    let topic = format!("{receiver} {}/{release}", release.cluster);
    let withdraw = sql("DELETE FROM deliveries WHERE topic = $1 AND holder IS NULL");
    withdraw.bind(&topic).run(&mut *tx).await?;

    let id = format!("msg_{}", ulid::Ulid::generate());
    let delivery = Delivery::new(receiver.to_owned(), event.to_owned(), Timestamp::now());
    let values = "$5, cluster, namespace, name FROM releases WHERE (cluster, namespace, name) = ($6, $7, $8)";
    let insert = insert(&id, &delivery, Some(&topic), "status, cluster, namespace, name", values);
    parts(release).into_iter().fold(insert.bind(&json::text(status)), Sql::bind).run(tx).await
}

async fn show_on_job(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let query = sql("SELECT document FROM deliveries WHERE job = $1 ORDER BY seq, id").bind(job);
    let documents: Vec<String> = query.column(&mut *tx).await?;
    let update = sql("UPDATE jobs SET callbacks = $2 WHERE id = $1").bind(job);
    update.bind(&format!("[{}]", documents.join(","))).run(&mut *tx).await?;
    tx.notifications.jobs.push(job.clone());
    Ok(())
}
