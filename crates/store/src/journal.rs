//! Stores a running job's progress, and hands the job back when its worker is done with it.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_core::job::{InventoryChange, Job, JobId, Progress};
use landfall_core::keyring::{Keyring, SealedBundle};
use landfall_core::object::json;

use super::admission::park;
use super::baselines::{self, NewBaseline};
use super::bulk::{batches, insert};
use super::log::EventRow;
use super::memos::{self, SealedMemo};
use super::sql::{sql, values};
use super::writer::{Tx, TxMode};
use super::{NewJob, Result, Store, children, expiry, inventory, ms_until, outbox};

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
    memos: Vec<SealedMemo>,
    next: Option<Next>,
}

impl Entry {
    pub fn with_baselines(self, baselines: Vec<NewBaseline>) -> Self {
        Self { baselines, ..self }
    }

    pub fn last_event(&self) -> i64 {
        self.job.last_event
    }

    fn changes_state(&self) -> bool {
        self.events.iter().any(|event| event.state.is_some())
    }

    /// The feed and the queue are everyone's, and so are other releases' inventories and statuses.
    fn tx_mode(&self) -> TxMode {
        use InventoryChange::{Adopt, DisownAll, TakeDisowned};
        let mut changes = self.inventory.iter();
        if changes.any(|change| matches!(change, Adopt(_) | TakeDisowned(_) | DisownAll)) {
            TxMode::ExclusiveLeased
        } else if self.next.is_some() || self.changes_state() {
            TxMode::OrderedLeased
        } else {
            TxMode::SharedLeased
        }
    }

    async fn save_own_rows(&self, tx: &mut Tx) -> sqlx::Result<()> {
        let job = &self.job.job;
        save(tx, &self.job, &self.events).await?;
        save_resources(tx, self).await?;
        inventory::change_inventory(tx, job, &self.inventory).await?;
        baselines::save(tx, job, &self.baselines).await?;
        memos::save(tx, &job.cluster, &self.memos).await?;
        if matches!(self.next, Some(Next::Finished)) {
            expiry::after_job(tx, job).await?;
            tx.queue_changes.finished.push(job.id.clone());
        }
        Ok(())
    }

    async fn tell_others(&self, tx: &mut Tx) -> sqlx::Result<()> {
        let job = &self.job.job;
        announce(tx, job, &self.events).await?;
        if let Some(parent) = &job.parent
            && self.changes_state()
        {
            children::wake_parent(tx, parent).await?;
        }
        match &self.next {
            Some(next) => release_job(tx, job, next).await,
            None => Ok(()),
        }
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
        let Progress { job, replanned, rows, events, inventory, memos } = progress;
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
        let (baselines, memos) = (Vec::new(), memos::seal(keyring, memos));
        Entry { job, replanned, resources, diffs, events, inventory, baselines, memos, next }
    }

    pub async fn record(&self, entry: Arc<Entry>) -> Result<()> {
        let record = self.writer.write_in_steps(
            entry.tx_mode(),
            |tx| Box::pin(async move { entry.save_own_rows(tx).await.map(|()| entry) }),
            |tx, entry| Box::pin(async move { entry.tell_others(tx).await }),
        );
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
    tx.log.append(&job.id, events);
    tx.notifications.jobs.push(job.id.clone());
    Ok(())
}

/// Queues the callbacks for these events.
pub(super) async fn announce(tx: &mut Tx, job: &Job, events: &[EventRow]) -> sqlx::Result<()> {
    for event in events {
        outbox::add_event(tx, job, event).await?;
    }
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
        Next::Finished if document.is_parent() => return children::halt_orphans(tx, job).await,
        Next::Finished => return Ok(()),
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
