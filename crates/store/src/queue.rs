//! What a worker does with the queue: leases jobs, asks for their turn, and passes cancels on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::job::{ErrorCode, Failure, Job, JobId};
use landfall_core::object::{Collection, Key, json};

use super::bulk::insert;
use super::queue_rule::{Admission, QueueState};
use super::sql::{sql, values};
use super::writer::TxMode;
use super::{Result, Store, admission, decode};

/// To be followed by a list of job ids.
const SELECT_DUE_ROWS: &str = "SELECT number, id, document, server, last_event, ran_ms, \
    cancellation, revision, crashes, bundle_size, \
    (SELECT r.bundle_size FROM jobs r WHERE j.action <> 'wait' AND r.revision IS NOT NULL \
    AND (r.cluster, r.namespace, r.release_name) = (j.cluster, j.namespace, j.release_name) \
    ORDER BY r.revision DESC LIMIT 1) AS release_size \
    FROM queue q JOIN jobs j ON j.id = q.job WHERE q.job IN ";

/// A job that this process has leased.
pub struct LeasedJob {
    pub id: JobId,
    pub job: Result<Job>,
    /// Whether `job` only stands in for one that cannot be read.
    pub is_damaged: bool,
    /// The API server's address when the job was submitted.
    pub server: String,
    pub last_event: i64,
    /// Running time used so far.
    pub spent: Duration,
    pub cancellation: Option<Failure>,
    /// The size of its bundle, or of what its release consists of if that is more.
    pub size: usize,
    /// How many times in a row the server has died without the job getting further.
    pub crashes: i64,
}

#[derive(sqlx::FromRow)]
struct DueRow {
    number: i64,
    id: String,
    document: String,
    server: String,
    last_event: i64,
    ran_ms: i64,
    cancellation: Option<String>,
    revision: Option<i64>,
    bundle_size: Option<i64>,
    release_size: Option<i64>,
    crashes: i64,
}

/// The unfinished writers of a job's release that were submitted before it.
const OLDER_JOBS: &str = "SELECT q.job FROM queue me JOIN queue q USING (cluster, namespace, release_name) \
    WHERE q.writes AND q.seniority < me.seniority AND q.cancellation IS NULL AND me.job = $1";

/// Taken for the bundle of a job that an earlier version has stored.
const UNKNOWN_SIZE: i64 = 1 << 20;

/// A cancellation stands even if its reason cannot be read.
fn reason(stored: String) -> Failure {
    decode("cancellation", stored)
        .unwrap_or_else(|_| Failure::new(ErrorCode::Cancelled, "cancelled"))
}

impl Store {
    async fn read_leased_job(&self, row: DueRow) -> LeasedJob {
        let read = decode::<Job>("job", row.document);
        let is_damaged = read.is_err();
        let job = match read {
            Ok(job) => Ok(job),
            Err(damaged) => self.stand_in(row.number).await.and_then(|job| job.ok_or(damaged)),
        };
        // A crash can come between taking a revision number and storing it in the document.
        let revision = row.revision.and_then(|revision| revision.try_into().ok());
        LeasedJob {
            id: row.id.into(),
            job: job.map(|mut job| {
                job.revision = revision;
                job
            }),
            is_damaged,
            server: row.server,
            last_event: row.last_event,
            spent: Duration::from_millis(row.ran_ms.try_into().unwrap_or_default()),
            cancellation: row.cancellation.map(reason),
            size: row
                .bundle_size
                .unwrap_or(UNKNOWN_SIZE)
                .max(row.release_size.unwrap_or_default())
                .try_into()
                .unwrap_or_default(),
            crashes: row.crashes,
        }
    }

    /// Takes the jobs that are due under this process's lease, in order.
    pub async fn lease_due_jobs(&self, most: u32) -> Result<Vec<LeasedJob>> {
        let now = self.now_ms();
        let due = format!(
            "SELECT job FROM queue WHERE holder IS NULL AND due_at <= {now} \
             ORDER BY due_at, ticket LIMIT $1"
        );
        if !sql(due.clone()).bind(1_i64).gives_a_row(&self.readers).await? {
            return Ok(Vec::new());
        }
        let take = sql(format!(
            "UPDATE queue SET holder = $2, leased_at = {now} WHERE job IN ({due} {}) RETURNING job",
            self.readers.dialect().skip_locked()
        ));
        let take = take.bind(most).bind(&*self.replica);
        let leased = self.writer.write(TxMode::SharedLeased, |tx| {
            Box::pin(async move {
                let ids: Vec<String> = take.column(&mut *tx).await?;
                if ids.is_empty() {
                    return Ok(Vec::new());
                }
                let mut query = sql(SELECT_DUE_ROWS);
                query.push_padded_list(&ids).push(" ORDER BY +ticket");
                query.all::<DueRow>(tx).await
            })
        });
        Ok(join_all(leased.await?.into_iter().map(|row| self.read_leased_job(row))).await)
    }

    /// Lets go of a job that this process cannot run, for a minute.
    pub async fn requeue_after_a_minute(&self, job: &JobId) -> Result<()> {
        let now = self.now_ms();
        let free = sql(format!(
            "UPDATE queue SET holder = NULL, leased_at = NULL, due_at = {now} + 60000 \
             WHERE job = $1 AND holder = $2"
        ));
        self.writer.run(TxMode::ExclusiveLeased, free.bind(job).bind(&*self.replica)).await
    }

    /// Until [`Self::start_clock`], neither time nor a crash counts against the job.
    pub async fn stop_clock(&self, job: &JobId) -> Result<()> {
        self.update_own(job, "leased_at = NULL").await
    }

    pub async fn start_clock(&self, job: &JobId) -> Result<()> {
        self.update_own(job, &format!("leased_at = {}", self.now_ms())).await
    }

    pub async fn forget_crashes(&self, job: &JobId) -> Result<()> {
        self.update_own(job, "crashes = 0").await
    }

    async fn update_own(&self, job: &JobId, assignments: &str) -> Result<()> {
        let update = sql(format!("UPDATE queue SET {assignments} WHERE job = $1 AND holder = $2"));
        self.writer.run(TxMode::SharedLeased, update.bind(job).bind(&*self.replica)).await
    }

    /// This process's jobs that have been cancelled.
    pub async fn cancellations(&self) -> Result<Vec<(JobId, Failure)>> {
        let query = sql(
            "SELECT job, cancellation FROM queue WHERE cancellation IS NOT NULL AND holder = $1",
        );
        let rows: Vec<(String, String)> = query.bind(&*self.replica).all(&self.readers).await?;
        Ok(rows.into_iter().map(|(job, why)| (job.into(), reason(why))).collect())
    }

    /// Whether the job's release is free for it, which is all that can be asked before rendering.
    pub async fn check_release_is_free(&self, job: &JobId) -> Result<Admission> {
        let job = job.clone();
        let ask = self.writer.write(TxMode::OrderedLeased, |tx| {
            Box::pin(async move { admission::check_release(tx, &job).await })
        });
        ask.await
    }

    /// Whether `other` has finished, which `job` must wait for.
    pub async fn check_has_finished(&self, job: &JobId, other: &JobId) -> Result<Admission> {
        let job = job.clone();
        let other = other.clone();
        let ask = self.writer.write(TxMode::ExclusiveLeased, |tx| {
            Box::pin(async move {
                let is_unfinished = sql("SELECT 1 FROM queue WHERE job = $1")
                    .bind(&other)
                    .gives_a_row(&mut *tx)
                    .await?;
                admission::set_blocked_by(
                    tx,
                    &job,
                    if is_unfinished { Admission::Behind(other) } else { Admission::Admitted },
                )
                .await
            })
        });
        ask.await
    }

    /// Notes the namespaces of a job's objects, so that callers outside them do not see the job.
    pub async fn note_namespaces(&self, job: &Job, namespaces: &BTreeSet<&str>) -> Result<()> {
        let others = namespaces.iter().copied().filter(|name| *name != job.namespace);
        // A parent shows its children's diffs.
        let ids = Vec::from_iter([&job.id].into_iter().chain(&job.parent).cloned());
        let rows =
            Vec::from_iter(others.flat_map(|name| ids.iter().map(move |id| values![id, name])));
        if rows.is_empty() {
            return Ok(());
        }
        let mode =
            if job.parent.is_some() { TxMode::ExclusiveLeased } else { TxMode::SharedLeased };
        let note = self.writer.write(mode, |tx| {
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

    /// Lists the job's objects, and takes them all at once if it is the job's turn.
    pub async fn try_lock_objects(&self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<Admission> {
        let job = job.clone();
        let ask = self.writer.write_in_steps(
            TxMode::OrderedLeased,
            |tx| Box::pin(async move { Ok((admission::list(tx, &job, &keys).await?, job)) }),
            |tx, (state, job)| {
                Box::pin(async move {
                    match state {
                        QueueState::Locked => Ok(Admission::Admitted),
                        _ => admission::try_lock(tx, &job).await,
                    }
                })
            },
        );
        ask.await
    }

    /// Lists the objects of a job that cannot ask for its turn yet, so that others need not wait to know.
    pub async fn list_objects(&self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<()> {
        let job = job.clone();
        let list = self.writer.write_first(TxMode::OrderedLeased, |tx| {
            Box::pin(async move {
                match admission::list(tx, &job, &keys).await? {
                    QueueState::Locked => Ok(()),
                    _ => admission::block_only_later_jobs(tx, &job).await,
                }
            })
        });
        list.await
    }

    /// For the last look at a Namespace or a CRD. Says whether another job is writing into it.
    pub async fn fence(&self, job: &JobId, contents: &Collection) -> Result<bool> {
        let (job, contents) = (job.clone(), contents.clone());
        let fence = self.writer.write(TxMode::ExclusiveLeased, |tx| {
            Box::pin(async move { admission::fence(tx, &job, &contents).await })
        });
        fence.await
    }

    pub async fn older_jobs(&self, job: &JobId) -> Result<Vec<JobId>> {
        let ids: Vec<String> = sql(OLDER_JOBS).bind(job).column(&self.readers).await?;
        Ok(ids.into_iter().map(JobId::from).collect())
    }

    /// One statement, so that a rollback which one of them starts meanwhile is cancelled too.
    pub async fn cancel_older_jobs(&self, job: &JobId, why: &Failure) -> Result<()> {
        let cancel = sql(format!(
            "UPDATE queue SET due_at = 0, cancellation = $2 WHERE job IN ({OLDER_JOBS})"
        ));
        let cancel = cancel.bind(job).bind(&json::text(why));
        let write = self.writer.write(TxMode::ExclusiveLeased, |tx| {
            tx.notifications.work = true;
            Box::pin(cancel.run(tx))
        });
        write.await
    }
}
