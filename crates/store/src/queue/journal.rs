//! Stores a running job's progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_core::job::{InventoryChange, Job, Progress};
use landfall_core::keyring::Keyring;
use landfall_core::object::{Key, json};
use landfall_core::plan::drift::Answer;

use super::children;
use super::hand_back::{Next, hand_back};
use crate::backend::bulk::{batches, insert};
use crate::backend::sql::{sql, values};
use crate::commit::{EventRow, Tx, TxMode};
use crate::db::Db;
use crate::error::Result;
use crate::jobs::{JobRow, save_job};
use crate::outbox;
use crate::releases::baselines::{self, NewBaseline};
use crate::releases::memos::{self, SealedMemo};
use crate::releases::{Baselines, expiry, inventory};

/// Progress that is already serialized and sealed, so that the single writer has little left to do.
struct Entry {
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
    fn new(
        keyring: &Keyring,
        progress: Progress,
        baselines: Vec<NewBaseline>,
        last_event: i64,
        next: Option<Next>,
    ) -> Self {
        let Progress { job, replanned, rows, events, inventory, memos } = progress;
        let numbered = events.into_iter().zip(last_event + 1..);
        let events = Vec::from_iter(numbered.map(|(event, seq)| EventRow::new(event, seq)));
        let mut resources = Vec::new();
        let mut diffs = Vec::new();
        for (position, row, diff) in rows {
            let position = i64::try_from(position).unwrap_or(i64::MAX);
            let checkpoint = keyring.seal("checkpoint", json::text(&row.checkpoint).into_bytes());
            resources.push((position, json::text(&row.resource), checkpoint));
            diffs.extend(diff.map(|diff| (position, json::text(&diff))));
        }
        let job = JobRow::new(&job, events.last().map_or(last_event, |event| event.seq));
        let memos = memos::seal(keyring, memos);
        Self { job, replanned, resources, diffs, events, inventory, baselines, memos, next }
    }

    fn changes_state(&self) -> bool {
        self.events.iter().any(|event| event.state.is_some())
    }

    /// Changing other releases' inventories, or a status, needs the exclusive lock. Changing the
    /// feed or the queue needs the commit-order lock.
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
        save_job(tx, &self.job, &self.events).await?;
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

    async fn save_shared_rows(&self, tx: &mut Tx) -> sqlx::Result<()> {
        let job = &self.job.job;
        outbox::add_events(tx, job, &self.events).await?;
        if let Some(parent) = job.parent()
            && self.changes_state()
        {
            children::wake_parent(tx, parent).await?;
        }
        match &self.next {
            Some(next) => hand_back(tx, job, next).await,
            None => Ok(()),
        }
    }
}

/// Writes for the jobs that this replica has leased.
#[derive(Clone, Copy)]
pub struct Journal<'a> {
    pub(crate) db: &'a Db,
}

impl Journal<'_> {
    /// Stores progress, and with `next` hands the job back in the same transaction. The new events
    /// are numbered on from `last_event`, which is safe because only its holder adds events to a
    /// leased job. Returns the number of the last event.
    pub async fn record(
        self,
        progress: Progress,
        answers: BTreeMap<Key, Answer>,
        last_event: i64,
        next: Option<Next>,
    ) -> Result<i64> {
        let baselines = Baselines { db: self.db }.seal(&progress.job, answers).await?;
        let entry = Arc::new(Entry::new(&self.db.keyring, progress, baselines, last_event, next));
        let last_event = entry.job.last_event;
        let record = self.db.write_in_steps(
            entry.tx_mode(),
            |tx| Box::pin(async move { entry.save_own_rows(tx).await.map(|()| entry) }),
            |tx, entry| Box::pin(async move { entry.save_shared_rows(tx).await }),
        );
        record.await.map(|()| last_event)
    }

    /// Notes the namespaces of a job's objects, so that callers outside them do not see the job.
    pub async fn note_namespaces(self, job: &Job, namespaces: &BTreeSet<&str>) -> Result<()> {
        let others = namespaces.iter().copied().filter(|name| *name != job.namespace);
        // The parent gets them too, since it shows its children's diffs.
        let ids = Vec::from_iter([&job.id].into_iter().chain(job.parent()).cloned());
        let rows =
            Vec::from_iter(others.flat_map(|name| ids.iter().map(move |id| values![id, name])));
        if rows.is_empty() {
            return Ok(());
        }
        let mode =
            if job.parent().is_some() { TxMode::ExclusiveLeased } else { TxMode::SharedLeased };
        let note = self.db.write(mode, |tx| {
            tx.notifications.jobs.extend(ids);
            Box::pin(insert(
                &mut tx.db,
                "job_namespaces (job, namespace)",
                rows,
                "ON CONFLICT DO NOTHING",
            ))
        });
        note.await
    }

    /// Lets lists be filtered by the labels that a rollback has taken from its revision.
    pub async fn index_labels(self, job: &Job) -> Result<()> {
        for (key, value) in &job.labels {
            let insert = sql("INSERT INTO job_labels (label, number) \
                 SELECT $1, number FROM jobs WHERE id = $2 ON CONFLICT DO NOTHING");
            let insert = insert.bind(&format!("{key}={value}")).bind(&job.id);
            self.db.run(TxMode::SharedLeased, insert).await?;
        }
        Ok(())
    }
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
