//! Whose turn it is.
//!
//! A writing job goes after every earlier writer that shares its release or one of its objects,
//! and after any such writer that has already been admitted. An admitted job waits for nobody, and
//! the others only for admitted or earlier ones, so the line cannot deadlock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::journal::wake_followers;
use super::sql::{insert, sql, values};
use super::writer::{Lane, Tx};
use super::{Result, Store, decode};
use crate::job::{ErrorCode, Failure, Job, JobId, VERSION};
use crate::object::{Key, json};

/// A job that this process has leased.
pub struct Claim {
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
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    Go,
    Behind(JobId),
    /// An earlier job is about to list its objects, and may turn out to be in the way.
    Undecided(JobId),
}

const AHEAD: &str = "q.cluster = me.cluster AND q.job <> me.job AND q.writes AND q.standing <> 'aside' \
                     AND (q.ticket < me.ticket OR q.standing = 'admitted' AND me.writes)";

/// The unfinished writers of a job's release that were submitted before it.
const RIVALS: &str = "SELECT q.job FROM queue me JOIN queue q USING (cluster, namespace, release_name) \
    WHERE q.writes AND q.seniority < me.seniority AND q.cancellation IS NULL AND me.job = $1";

/// A cancellation stands even if its reason cannot be read.
fn reason(stored: String) -> Failure {
    decode("cancellation", stored)
        .unwrap_or_else(|_| Failure::new(ErrorCode::Cancelled, "cancelled"))
}

impl Store {
    async fn read_claim(&self, row: DueRow) -> Claim {
        let read = decode::<Job>("job", row.document);
        let is_damaged = read.is_err();
        let job = match read {
            Ok(job) => Ok(job),
            Err(damaged) => self.stand_in(row.number).await.and_then(|job| job.ok_or(damaged)),
        };
        // A crash can come between taking a revision number and storing it in the document.
        let revision = row.revision.and_then(|revision| revision.try_into().ok());
        Claim {
            id: row.id.into(),
            job: job.map(|job| Job { revision, ..job }),
            is_damaged,
            server: row.server,
            last_event: row.last_event,
            spent: Duration::from_millis(row.ran_ms.try_into().unwrap_or_default()),
            cancellation: row.cancellation.map(reason),
        }
    }

    /// Takes the jobs that are due under this process's lease, in order.
    pub async fn claim(&self, most: u32) -> Result<Vec<Claim>> {
        const DUE: &str = "SELECT job FROM queue WHERE holder IS NULL AND due_at <= now_ms() \
                           AND min_version <= $2 ORDER BY due_at, ticket LIMIT $1";
        if !sql(DUE).bind(1_i64).bind(VERSION).run(&self.readers).await? {
            return Ok(Vec::new());
        }
        let take = sql(format!(
            "UPDATE queue SET holder = $3, leased_at = now_ms() WHERE job IN ({DUE} SKIP LOCKED) RETURNING job"
        ));
        let take = take.bind(most).bind(VERSION).bind(&*self.replica);
        let claim = self.writer.write(Lane::Private, |tx| {
            Box::pin(async move {
                let ids: Vec<String> = take.column(&mut *tx).await?;
                if ids.is_empty() {
                    return Ok(Vec::new());
                }
                let mut query =
                    sql("SELECT number, id, document, server, last_event, ran_ms, cancellation, revision \
                     FROM queue q JOIN jobs j ON j.id = q.job WHERE q.job IN ");
                query.push_list(&ids).push(" ORDER BY +ticket");
                query.all::<DueRow>(tx).await
            })
        });
        Ok(join_all(claim.await?.into_iter().map(|row| self.read_claim(row))).await)
    }

    /// Lets go of a job that this process cannot run, for a minute.
    pub async fn put_back(&self, job: &JobId) -> Result<()> {
        let free = sql(
            "UPDATE queue SET holder = NULL, leased_at = NULL, due_at = now_ms() + 60000 WHERE job = $1 AND holder = $2",
        );
        self.writer.run(Lane::Worker, free.bind(job).bind(&*self.replica)).await.map(drop)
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
    pub async fn release_turn(&self, job: &JobId) -> Result<Turn> {
        const SAME_RELEASE: &str =
            "q.namespace = me.namespace AND q.release_name = me.release_name";
        let job = job.clone();
        let ask = self.writer.write(Lane::Worker, |tx| {
            Box::pin(async move {
                let ahead = ahead(tx, &job, SAME_RELEASE).await?;
                stand(tx, &job, ahead.map_or(Turn::Go, Turn::Behind)).await
            })
        });
        ask.await
    }

    /// Whether `other` has finished, which `job` must wait for.
    pub async fn turn_after(&self, job: &JobId, other: &JobId) -> Result<Turn> {
        let (job, other) = (job.clone(), other.clone());
        let ask = self.writer.write(Lane::Worker, |tx| {
            Box::pin(async move {
                let is_unfinished =
                    sql("SELECT 1 FROM queue WHERE job = $1").bind(&other).run(&mut *tx).await?;
                stand(tx, &job, if is_unfinished { Turn::Behind(other) } else { Turn::Go }).await
            })
        });
        ask.await
    }

    /// Notes the namespaces of a job's objects, so that callers outside them do not see the job.
    pub async fn note_namespaces(&self, job: &Job, namespaces: &BTreeSet<&str>) -> Result<()> {
        let others = namespaces.iter().copied().filter(|name| *name != job.namespace);
        let (id, rows) =
            (job.id.clone(), Vec::from_iter(others.map(|name| values![&job.id, name])));
        if rows.is_empty() {
            return Ok(());
        }
        let note = self.writer.write(Lane::Private, |tx| {
            tx.news.jobs.push(id);
            Box::pin(insert(&mut tx.db, "job_namespaces", rows, "ON CONFLICT DO NOTHING"))
        });
        note.await
    }

    /// Lists the job's objects, and takes them all at once if it is the job's turn.
    pub async fn take_turn(&self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<Turn> {
        let job = job.clone();
        self.writer
            .write(Lane::Worker, |tx| Box::pin(async move { take_turn(tx, &job, &keys).await }))
            .await
    }

    pub async fn rivals(&self, job: &JobId) -> Result<Vec<JobId>> {
        let ids: Vec<String> = sql(RIVALS).bind(job).column(&self.readers).await?;
        Ok(ids.into_iter().map(JobId::from).collect())
    }

    /// One statement, so that a rollback which one of them starts meanwhile is cancelled too.
    pub async fn cancel_rivals(&self, job: &JobId, why: &Failure) -> Result<()> {
        let cancel =
            sql(format!("UPDATE queue SET due_at = 0, cancellation = $2 WHERE job IN ({RIVALS})"));
        let cancel = cancel.bind(job).bind(&json::text(why));
        let write = self.writer.write(Lane::Worker, |tx| {
            tx.news.work = true;
            Box::pin(cancel.run(tx))
        });
        write.await.map(drop)
    }
}

async fn take_turn(tx: &mut Tx, job: &JobId, keys: &[Key]) -> sqlx::Result<Turn> {
    let (standing,): (String,) =
        sql("SELECT standing FROM queue WHERE job = $1").bind(job).one(&mut *tx).await?;
    if standing == "admitted" {
        return Ok(Turn::Go);
    }
    sql("DELETE FROM queue_objects WHERE job = $1").bind(job).run(&mut *tx).await?;
    let rows = keys
        .iter()
        .filter(|key| !key.is_namespace())
        .map(|key| values![job, &key.collection, &key.name])
        .collect();
    insert(&mut tx.db, "queue_objects", rows, "ON CONFLICT DO NOTHING").await?;

    let turn = find_turn(tx, job).await?;
    let update = sql("UPDATE queue SET standing = $2 WHERE job = $1").bind(job);
    update.bind(if turn == Turn::Go { "admitted" } else { "listed" }).run(&mut *tx).await?;
    if standing != "listed" {
        wake_followers(tx, job).await?;
    }
    stand(tx, job, turn).await
}

async fn find_turn(tx: &mut Tx, job: &JobId) -> sqlx::Result<Turn> {
    const SHARES: &str = "q.job IN (\
        SELECT r.job FROM queue r WHERE (r.cluster, r.namespace, r.release_name) = (me.cluster, me.namespace, me.release_name) \
        UNION SELECT b.job FROM queue_objects a JOIN queue_objects b ON b.collection = a.collection AND b.name IN (a.name, '') WHERE a.job = me.job \
        UNION SELECT b.job FROM queue_objects a JOIN queue_objects b ON b.collection = a.collection WHERE a.job = me.job AND a.name = '')";
    // A wait must not pass on the old version of what an earlier chart is about to render. One of
    // another namespace that is itself stuck in line is not worth waiting for.
    const MAY_SHARE: &str = "q.standing = 'unrendered' AND NOT me.writes \
        AND (q.namespace = me.namespace OR q.behind IS NULL)";
    Ok(if let Some(other) = ahead(tx, job, SHARES).await? {
        Turn::Behind(other)
    } else if let Some(other) = ahead(tx, job, MAY_SHARE).await? {
        Turn::Behind(other)
    } else {
        ahead(tx, job, "q.standing = 'unlisted'").await?.map_or(Turn::Go, Turn::Undecided)
    })
}

/// The last of the writers ahead of `job` that meet a condition.
async fn ahead(tx: &mut Tx, job: &JobId, condition: &'static str) -> sqlx::Result<Option<JobId>> {
    let query = sql(format!(
        "SELECT q.job FROM queue me CROSS JOIN queue q WHERE {AHEAD} AND {condition} AND me.job = $1 ORDER BY +q.ticket DESC LIMIT 1"
    ));
    Ok(query.bind(job).column::<String>(tx).await?.pop().map(JobId::from))
}

/// Notes whom the job waits for in the same transaction that found it, so that no wake-up is lost.
async fn stand(tx: &mut Tx, job: &JobId, turn: Turn) -> sqlx::Result<Turn> {
    if let Turn::Behind(other) | Turn::Undecided(other) = &turn {
        sql("UPDATE queue SET behind = $2 WHERE job = $1").bind(job).bind(other).run(tx).await?;
    }
    Ok(turn)
}
