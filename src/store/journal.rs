//! Stores a running job's progress, and hands the job back when its worker is done with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::writer::Tx;
use super::{
    NewJob, ROWS_PER_STATEMENT, Result, SealedBundle, Sql, Store, now_ms, outbox, releases, submit,
};
use crate::job::{Event, EventKind, InventoryChange, Job, JobId, Progress, State};
use crate::object::json;

/// Why a worker lets go of a job.
#[derive(Clone)]
pub enum Handback {
    Finished,
    /// It is to be taken up again at once, by this process or the next.
    Again,
    Behind(JobId),
    /// It leaves the line until it is approved, or until this time.
    ForApproval(Timestamp),
    /// A new job takes its place in line, and it waits for that job's end.
    ForRollback(Box<NewJob>),
}

/// Progress in the form in which it is stored, so that the writer's own work is short.
pub struct Entry {
    job: JobRow,
    replanned: bool,
    resources: Vec<(i64, String, Vec<u8>)>,
    diffs: Vec<(i64, String)>,
    events: Vec<EventRow>,
    inventory: Vec<InventoryChange>,
    handback: Option<Handback>,
}

impl Entry {
    pub fn last_event(&self) -> i64 {
        self.job.last_event
    }
}

pub(super) struct JobRow {
    job: Job,
    document: String,
    last_event: i64,
}

impl JobRow {
    pub fn new(job: &Job, last_event: i64) -> Self {
        Self { job: job.clone(), document: json::text(job), last_event }
    }
}

pub(super) struct EventRow {
    seq: i64,
    kind: &'static str,
    /// The job's state, if the event tells of a change to it.
    state: Option<State>,
    data: String,
}

impl EventRow {
    pub fn new(Event { kind, mut body }: Event, seq: i64) -> Self {
        body.seq = seq;
        let state = body.job.as_ref().filter(|_| kind != EventKind::Warning).map(|job| job.state);
        Self { seq, state, kind: kind.into(), data: json::text(&body) }
    }
}

impl Store {
    /// Numbers the events on from `last_event`. While a job is leased, nobody else adds any.
    pub fn prepare(
        &self,
        progress: Progress,
        last_event: i64,
        handback: Option<Handback>,
    ) -> Entry {
        let Progress { job, replanned, rows, events, inventory } = progress;
        let events: Vec<EventRow> = events
            .into_iter()
            .zip(last_event + 1..)
            .map(|(event, seq)| EventRow::new(event, seq))
            .collect();
        let (mut resources, mut diffs) = (Vec::new(), Vec::new());
        for (position, row, diff) in rows {
            let position = i64::try_from(position).unwrap_or(i64::MAX);
            resources.push((
                position,
                json::text(&row.resource),
                self.vault.seal("checkpoint", json::text(&row.checkpoint).into_bytes()),
            ));
            diffs.extend(diff.map(|diff| (position, json::text(&diff))));
        }
        let job = JobRow::new(&job, events.last().map_or(last_event, |event| event.seq));
        Entry { job, replanned, resources, diffs, events, inventory, handback }
    }

    pub async fn record(&self, entry: Arc<Entry>) -> Result<()> {
        let record = self.writer.write(move |tx| {
            Box::pin(async move {
                let job = &entry.job.job;
                save(tx, &entry.job, &entry.events).await?;
                save_resources(tx, &entry).await?;
                releases::change_inventory(tx, job, &entry.inventory).await?;
                match &entry.handback {
                    Some(handback) => hand_back(tx, &job.id, handback).await,
                    None => Ok(()),
                }
            })
        });
        record.await
    }

    /// Replaces a job's bundle by what it has rendered, or by the revision that it restores.
    pub async fn replace_bundle(&self, job: &Job, bundle: &SealedBundle) -> Result<()> {
        let (job, bundle) = (job.clone(), bundle.clone());
        self.writer
            .write(move |tx| Box::pin(async move { put_bundle(tx, &job.id, &bundle).await }))
            .await
    }
}

pub(super) async fn put_bundle(
    tx: &mut Tx,
    job: &JobId,
    bundle: &SealedBundle,
) -> sqlx::Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO bundles VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET sealed = excluded.sealed",
    );
    upsert.bind(job.as_str()).bind(&bundle.0).execute(&mut tx.db).await.map(drop)
}

pub(super) async fn save(tx: &mut Tx, row: &JobRow, events: &[EventRow]) -> sqlx::Result<()> {
    let job = &row.job;
    sqlx::query("UPDATE jobs SET state = $2, verified = $3, finished_at = $4, last_event = $5, document = $6 WHERE id = $1")
        .bind(job.id.as_str())
        .bind(<&str>::from(job.state))
        .bind(job.verified)
        .bind(job.finished_at.map(Timestamp::as_millisecond))
        .bind(row.last_event)
        .bind(&row.document)
        .execute(&mut tx.db)
        .await?;
    for (seq, state) in state_changes(events) {
        outbox::owe(tx, job, seq, state).await?;
    }
    append(tx, &job.id, events).await
}

pub(super) async fn append(tx: &mut Tx, job: &JobId, events: &[EventRow]) -> sqlx::Result<()> {
    for events in events.chunks(ROWS_PER_STATEMENT) {
        let mut sql = Sql::new("INSERT INTO events ");
        sql.push_values(events, |mut row, event| {
            _ = row
                .push_bind(job.as_str())
                .push_bind(event.seq)
                .push_bind(event.kind)
                .push_bind(&event.data)
        });
        sql.push(" ON CONFLICT DO NOTHING").build().execute(&mut tx.db).await?;
    }
    for (seq, state) in state_changes(events) {
        let insert = sqlx::query(
            "INSERT INTO state_changes (job, seq, state, time) VALUES ($1, $2, $3, $4)",
        );
        insert
            .bind(job.as_str())
            .bind(seq)
            .bind(<&str>::from(state))
            .bind(now_ms())
            .execute(&mut tx.db)
            .await?;
    }
    tx.changed.push(job.clone());
    Ok(())
}

async fn save_resources(tx: &mut Tx, entry: &Entry) -> sqlx::Result<()> {
    let job = entry.job.job.id.as_str();
    if entry.replanned {
        for statement in
            ["DELETE FROM resources WHERE job = $1", "DELETE FROM diffs WHERE job = $1"]
        {
            sqlx::query(statement).bind(job).execute(&mut tx.db).await?;
        }
    }
    for resources in entry.resources.chunks(ROWS_PER_STATEMENT) {
        let mut sql = Sql::new("INSERT INTO resources ");
        sql.push_values(resources, |mut row, (position, document, checkpoint)| {
            row.push_bind(job).push_bind(position).push_bind(document).push_bind(checkpoint);
        });
        sql.push(" ON CONFLICT (job, position) DO UPDATE SET document = excluded.document, checkpoint = excluded.checkpoint");
        sql.build().execute(&mut tx.db).await?;
    }
    for diffs in entry.diffs.chunks(ROWS_PER_STATEMENT) {
        let mut sql = Sql::new("INSERT INTO diffs ");
        sql.push_values(diffs, |mut row, (position, document)| {
            _ = row.push_bind(job).push_bind(position).push_bind(document)
        });
        sql.push(" ON CONFLICT DO NOTHING").build().execute(&mut tx.db).await?;
    }
    Ok(())
}

async fn hand_back(tx: &mut Tx, job: &JobId, handback: &Handback) -> sqlx::Result<()> {
    let (behind, due_at) = match handback {
        Handback::Finished => {
            sqlx::query("DELETE FROM queue WHERE job = $1")
                .bind(job.as_str())
                .execute(&mut tx.db)
                .await?;
            return wake_followers(tx, job).await;
        }
        Handback::Again => (None, Some(0)),
        Handback::Behind(other) => {
            // The job ahead may have moved on since it was found to be in the way.
            let query =
                sqlx::query_scalar("SELECT behind FROM queue WHERE job = $1").bind(job.as_str());
            let still: Option<String> = query.fetch_one(&mut tx.db).await?;
            if still.is_some() { (Some(other), None) } else { (None, Some(0)) }
        }
        Handback::ForApproval(expiry) => {
            step_aside(tx, job).await?;
            (None, Some(expiry.as_millisecond()))
        }
        Handback::ForRollback(rollback) => {
            submit::insert(tx, rollback).await?;
            // A job that has been superseded meanwhile must not be rolled back over its successor.
            let inherit = "UPDATE queue SET (ticket, seniority, cancellation) = (SELECT ticket, seniority, cancellation FROM queue WHERE job = $1) WHERE job = $2";
            sqlx::query(inherit)
                .bind(job.as_str())
                .bind(rollback.job.id.as_str())
                .execute(&mut tx.db)
                .await?;
            step_aside(tx, job).await?;
            (Some(&rollback.job.id), None)
        }
    };
    tx.work = true;
    sqlx::query(
        "UPDATE queue SET behind = $2, due_at = CASE WHEN cancellation IS NULL THEN $3 ELSE 0 END, \
         ran_ms = ran_ms + $4 - coalesce(leased_at, $4), leased_at = NULL WHERE job = $1",
    )
    .bind(job.as_str())
    .bind(behind.map(JobId::as_str))
    .bind(due_at)
    .bind(now_ms())
    .execute(&mut tx.db)
    .await
    .map(drop)
}

async fn step_aside(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    for statement in [
        "UPDATE queue SET standing = 'aside' WHERE job = $1",
        "DELETE FROM queue_objects WHERE job = $1",
    ] {
        sqlx::query(statement).bind(job.as_str()).execute(&mut tx.db).await?;
    }
    wake_followers(tx, job).await
}

pub(super) async fn wake_followers(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let woken = sqlx::query("UPDATE queue SET behind = NULL, due_at = 0 WHERE behind = $1")
        .bind(job.as_str())
        .execute(&mut tx.db)
        .await?;
    tx.work |= woken.rows_affected() > 0;
    Ok(())
}

fn state_changes(events: &[EventRow]) -> impl Iterator<Item = (i64, State)> {
    events.iter().filter_map(|event| Some((event.seq, event.state?)))
}
