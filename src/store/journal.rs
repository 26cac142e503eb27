//! Stores a running job's progress, and hands the job back when its worker is done with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::admission::{park, wake_followers};
use super::baselines::{self, NewBaseline};
use super::log::EventRow;
use super::sql::{batches, insert, sql, values};
use super::writer::{Tx, TxMode};
use super::{NewJob, Result, Store, children, expiry, ms_until, outbox, releases};
use crate::job::{InventoryChange, Job, JobId, Progress, State};
use crate::keyring::{Keyring, SealedBundle};
use crate::object::json;

/// Why a worker lets go of a job.
#[derive(Clone)]
pub enum Next {
    Finished,
    /// It is to be taken up again at once, by this process or the next.
    Again,
    Behind(JobId),
    /// It leaves the queue until it is approved, or until this time.
    ForApproval(Timestamp),
    /// New jobs take its place in the queue, and it waits for their end.
    ForChildren(Vec<NewJob>),
    /// A job for rings lets these children go on, and waits for news of any.
    Releases(Vec<JobId>),
    /// It leaves the queue until its parent releases it.
    ForParent,
}

/// Progress in the form in which it is stored, so that the writer's own work is short.
pub struct Entry {
    job: JobRow,
    replanned: bool,
    resources: Vec<(i64, String, Vec<u8>)>,
    diffs: Vec<(i64, String)>,
    events: Vec<EventRow>,
    inventory: Vec<InventoryChange>,
    baselines: Vec<NewBaseline>,
    next: Option<Next>,
}

impl Entry {
    pub fn with_baselines(self, baselines: Vec<NewBaseline>) -> Self {
        Self { baselines, ..self }
    }

    pub fn last_event(&self) -> i64 {
        self.job.last_event
    }

    /// The feed, the queue and other releases' inventories are everyone's.
    fn tx_mode(&self) -> TxMode {
        let adopts = self.inventory.iter().any(|change| {
            matches!(change, InventoryChange::Adopt(_) | InventoryChange::TakeDisowned(_))
        });
        let is_private =
            !adopts && self.next.is_none() && state_changes(&self.events).next().is_none();
        if is_private { TxMode::SharedLeased } else { TxMode::ExclusiveLeased }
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

impl Store {
    /// Numbers the events on from `last_event`. While a job is leased, nobody else adds any.
    pub fn prepare(
        &self,
        keyring: &Keyring,
        progress: Progress,
        last_event: i64,
        next: Option<Next>,
    ) -> Entry {
        let Progress { job, replanned, rows, events, inventory } = progress;
        let events: Vec<EventRow> = events
            .into_iter()
            .zip(last_event + 1..)
            .map(|(event, seq)| EventRow::new(event, seq))
            .collect();
        let mut resources = Vec::new();
        let mut diffs = Vec::new();
        for (position, row, diff) in rows {
            let position = i64::try_from(position).unwrap_or(i64::MAX);
            resources.push((
                position,
                json::text(&row.resource),
                keyring.seal("checkpoint", json::text(&row.checkpoint).into_bytes()),
            ));
            diffs.extend(diff.map(|diff| (position, json::text(&diff))));
        }
        let job = JobRow::new(&job, events.last().map_or(last_event, |event| event.seq));
        Entry { job, replanned, resources, diffs, events, inventory, baselines: Vec::new(), next }
    }

    pub async fn record(&self, entry: Arc<Entry>) -> Result<()> {
        let record = self.writer.write(entry.tx_mode(), move |tx| {
            Box::pin(async move {
                let job = &entry.job.job;
                save(tx, &entry.job, &entry.events).await?;
                save_resources(tx, &entry).await?;
                releases::change_inventory(tx, job, &entry.inventory).await?;
                if let Some(parent) =
                    job.parent.as_ref().filter(|_| state_changes(&entry.events).next().is_some())
                {
                    children::wake_parent(tx, parent).await?;
                }
                baselines::save(tx, job, &entry.baselines).await?;
                match &entry.next {
                    Some(next) => release_job(tx, job, next).await,
                    None => Ok(()),
                }
            })
        });
        record.await
    }

    /// Replaces a job's bundle by what it has rendered, or by the revision that it restores.
    pub async fn replace_bundle(
        &self,
        job: &Job,
        bundle: &SealedBundle,
        size: usize,
    ) -> Result<()> {
        let upsert = sql("INSERT INTO bundles (job, sealed) VALUES ($1, $2) \
             ON CONFLICT (job) DO UPDATE SET sealed = excluded.sealed");
        let upsert = upsert.bind(&job.id).bind(&bundle.0[..]);
        let resize = sql("UPDATE jobs SET bundle_size = $2 WHERE id = $1").bind(&job.id).bind(size);
        let replace = self.writer.write(TxMode::SharedLeased, |tx| {
            Box::pin(async move {
                upsert.run(&mut *tx).await?;
                resize.run(tx).await
            })
        });
        replace.await
    }
}

pub(super) async fn save(tx: &mut Tx, row: &JobRow, events: &[EventRow]) -> sqlx::Result<()> {
    let job = &row.job;
    let now = tx.db.now_ms();
    let update = sql(format!(
        "UPDATE jobs SET state = $2, verified = $3, finished_at = CASE WHEN $4 THEN {now} END, \
         last_event = $5, document = $6 WHERE id = $1"
    ));
    update
        .bind(&job.id)
        .bind(<&str>::from(job.state()))
        .bind(job.verified)
        .bind(job.state().is_finished())
        .bind(row.last_event)
        .bind(&row.document)
        .run(&mut *tx)
        .await?;
    for (seq, state) in state_changes(events) {
        outbox::enqueue(tx, job, seq, state).await?;
    }
    tx.log.append(&job.id, events);
    tx.notifications.jobs.push(job.id.clone());
    Ok(())
}

async fn save_resources(tx: &mut Tx, entry: &Entry) -> sqlx::Result<()> {
    const REPLACE: &str = "ON CONFLICT (job, position) DO UPDATE SET document = excluded.document, checkpoint = excluded.checkpoint";
    let job = &entry.job.job.id;
    if entry.replanned {
        sql("DELETE FROM resources WHERE job = $1").bind(job).run(&mut *tx).await?;
        sql("DELETE FROM diffs WHERE job = $1").bind(job).run(&mut *tx).await?;
    }
    let resources = entry.resources.iter();
    let resources = resources
        .map(|(position, document, checkpoint)| values![job, *position, document, &checkpoint[..]])
        .collect();
    insert(&mut tx.db, "resources (job, position, document, checkpoint)", resources, REPLACE)
        .await?;
    // A few at a time, since binding copies them.
    for diffs in batches(&entry.diffs, 4 << 20, |(_, document)| document.len()) {
        let rows =
            diffs.iter().map(|(position, document)| values![job, *position, document]).collect();
        insert(&mut tx.db, "diffs (job, position, document)", rows, "ON CONFLICT DO NOTHING")
            .await?;
    }
    Ok(())
}

async fn release_job(tx: &mut Tx, document: &Job, next: &Next) -> sqlx::Result<()> {
    let job = &document.id;
    let (behind, due_in) = match next {
        Next::Finished => {
            sql("DELETE FROM queue WHERE job = $1").bind(job).run(&mut *tx).await?;
            expiry::after_job(tx, document).await?;
            if document.is_parent() {
                children::halt_orphans(tx, job).await?;
            }
            return wake_followers(tx, job).await;
        }
        Next::Again => (None, Some(0)),
        Next::Behind(other) => behind_unless_woken(tx, job, other).await?,
        Next::Releases(released) => {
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
        Next::ForChildren(children) => {
            tx.pending_inserts.jobs.extend(children.iter().cloned());
            tx.insert_new_jobs().await?;
            // They inherit a cancellation too: a job that has been superseded meanwhile must not be
            // rolled back over its successor.
            let inherit = "UPDATE queue SET (ticket, seniority, cancellation) = (SELECT ticket, seniority, cancellation FROM queue WHERE job = $1) WHERE job = $2";
            for child in children {
                sql(inherit).bind(job).bind(&child.job.id).run(&mut *tx).await?;
            }
            park(tx, job).await?;
            match children.last() {
                Some(last) => (Some(&last.job.id), None),
                None => (None, Some(0)),
            }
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

/// Whom the job is behind, and in how many milliseconds it is due. The job ahead may have moved on
/// since it was found to be in the way.
async fn behind_unless_woken<'a>(
    tx: &mut Tx,
    job: &JobId,
    other: &'a JobId,
) -> sqlx::Result<(Option<&'a JobId>, Option<i64>)> {
    let still = sql("SELECT 1 FROM queue WHERE job = $1 AND behind IS NOT NULL").bind(job);
    Ok(if still.gives_a_row(tx).await? { (Some(other), None) } else { (None, Some(0)) })
}

fn state_changes(events: &[EventRow]) -> impl Iterator<Item = (i64, State)> {
    events.iter().filter_map(|event| Some((event.seq, event.state?)))
}
