//! Whose turn it is.
//!
//! A writing job goes after every earlier writer that shares its release or one of its objects,
//! and after any such writer that has already been admitted. An admitted job waits for nobody, and
//! the others only for admitted or earlier ones, so the line cannot deadlock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::journal::wake_followers;
use super::writer::Tx;
use super::{ROWS_PER_STATEMENT, Result, Sql, Store, decode, now_ms};
use crate::job::{Failure, Job, JobId};
use crate::object::{Key, json};

/// A job that this process has leased.
pub struct Claim {
    pub id: JobId,
    pub job: Result<Job>,
    /// The API server's address when the job was submitted.
    pub server: String,
    pub last_event: i64,
    /// Running time used so far.
    pub spent: Duration,
    pub cancellation: Option<Failure>,
}

#[derive(sqlx::FromRow)]
struct DueRow {
    id: String,
    document: String,
    server: String,
    last_event: i64,
    ran_ms: i64,
    cancellation: Option<String>,
    revision: Option<u32>,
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

impl Store {
    /// Leases the jobs that are due, in order.
    pub async fn claim(&self, most: u32) -> Result<Vec<Claim>> {
        let due =
            sqlx::query("SELECT 1 FROM queue WHERE leased_at IS NULL AND due_at <= $1 LIMIT 1")
                .bind(now_ms());
        if due.fetch_optional(&self.readers).await?.is_none() {
            return Ok(Vec::new());
        }
        let claim = self.writer.write(move |tx| {
            Box::pin(async move {
                let query = sqlx::query_as(
                    "SELECT id, document, server, last_event, ran_ms, cancellation, revision FROM queue q JOIN jobs j ON j.id = q.job \
                     WHERE leased_at IS NULL AND due_at <= $1 ORDER BY ticket LIMIT $2",
                );
                let rows: Vec<DueRow> = query.bind(now_ms()).bind(most).fetch_all(&mut tx.db).await?;
                let mut lease = Sql::new("UPDATE queue SET leased_at = ");
                let mut ids = lease.push_bind(now_ms()).push(" WHERE job IN (''").separated("");
                rows.iter().for_each(|row| _ = ids.push(", ").push_bind(&row.id));
                lease.push(")").build().execute(&mut tx.db).await?;
                Ok(rows)
            })
        });
        let claims = claim.await?.into_iter().map(
            |DueRow { id, document, server, last_event, ran_ms, cancellation, revision }| Claim {
                id: id.into(),
                // A crash can come between taking a revision number and storing it in the document.
                job: decode("job", document).map(|job| Job { revision, ..job }),
                server,
                last_event,
                spent: Duration::from_millis(ran_ms.try_into().unwrap_or_default()),
                cancellation: cancellation.and_then(|why| decode("cancellation", why).ok()),
            },
        );
        Ok(claims.collect())
    }

    /// Renews this process's leases, which is how running time is counted across a crash.
    pub async fn renew_leases(&self) -> Result<()> {
        let renew = "UPDATE queue SET ran_ms = ran_ms + $1 - leased_at, leased_at = $1 WHERE leased_at IS NOT NULL";
        self.writer
            .write(move |tx| {
                Box::pin(async move {
                    sqlx::query(renew).bind(now_ms()).execute(&mut tx.db).await.map(drop)
                })
            })
            .await
    }

    /// The leased jobs that have been cancelled.
    pub async fn cancellations(&self) -> Result<Vec<(JobId, Failure)>> {
        let query = sqlx::query_as(
            "SELECT job, cancellation FROM queue WHERE cancellation IS NOT NULL AND leased_at IS NOT NULL",
        );
        let rows: Vec<(String, String)> = query.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(job, why)| Ok((job.into(), decode("cancellation", why)?))).collect()
    }

    /// Whether the job's release is free for it, which is all that can be asked before rendering.
    pub async fn release_turn(&self, job: &JobId) -> Result<Turn> {
        let job = job.clone();
        let ask = self.writer.write(move |tx| {
            Box::pin(async move {
                let ahead = ahead(
                    tx,
                    &job,
                    "q.namespace = me.namespace AND q.release_name = me.release_name",
                )
                .await?;
                stand(tx, &job, ahead.map_or(Turn::Go, Turn::Behind)).await
            })
        });
        ask.await
    }

    /// Whether `other` has finished, which `job` must wait for.
    pub async fn turn_after(&self, job: &JobId, other: &JobId) -> Result<Turn> {
        let (job, other) = (job.clone(), other.clone());
        let ask = self.writer.write(move |tx| {
            Box::pin(async move {
                let unfinished = sqlx::query("SELECT 1 FROM queue WHERE job = $1")
                    .bind(other.as_str())
                    .fetch_optional(&mut tx.db)
                    .await?;
                stand(tx, &job, unfinished.map_or(Turn::Go, |_| Turn::Behind(other))).await
            })
        });
        ask.await
    }

    /// Notes the namespaces of a job's objects, so that callers outside them do not see the job.
    pub async fn note_namespaces(&self, job: &Job, keys: &[Key]) -> Result<()> {
        let namespaces: BTreeSet<String> = keys
            .iter()
            .map(Key::namespace)
            .filter(|namespace| *namespace != job.namespace)
            .map(str::to_owned)
            .collect();
        if namespaces.is_empty() {
            return Ok(());
        }
        let id = job.id.clone();
        let note = self
            .writer
            .write(move |tx| Box::pin(async move { add_namespaces(tx, &id, &namespaces).await }));
        note.await
    }

    /// Lists the job's objects, and takes them all at once if it is the job's turn.
    pub async fn take_turn(&self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<Turn> {
        let job = job.clone();
        let take = self.writer.write(move |tx| {
            Box::pin(async move {
                let standing: String =
                    sqlx::query_scalar("SELECT standing FROM queue WHERE job = $1")
                        .bind(job.as_str())
                        .fetch_one(&mut tx.db)
                        .await?;
                if standing == "admitted" {
                    return Ok(Turn::Go);
                }
                list_objects(tx, &job, &keys).await?;
                let turn = find_turn(tx, &job).await?;
                let update =
                    sqlx::query("UPDATE queue SET standing = $2 WHERE job = $1").bind(job.as_str());
                update
                    .bind(if turn == Turn::Go { "admitted" } else { "listed" })
                    .execute(&mut tx.db)
                    .await?;
                if standing != "listed" {
                    wake_followers(tx, &job).await?;
                }
                stand(tx, &job, turn).await
            })
        });
        take.await
    }

    /// The unfinished writers of the job's release that were submitted before it.
    pub async fn rivals(&self, job: &JobId) -> Result<Vec<JobId>> {
        let mut sql = Sql::new("SELECT job FROM queue WHERE job IN ");
        let ids: Vec<String> =
            push_rivals(&mut sql, job).build_query_scalar().fetch_all(&self.readers).await?;
        Ok(ids.into_iter().map(JobId::from).collect())
    }

    /// One statement, so that a rollback which one of them starts meanwhile is cancelled too.
    pub async fn cancel_rivals(&self, job: &JobId, why: &Failure) -> Result<()> {
        let mut sql = Sql::new("UPDATE queue SET due_at = 0, cancellation = ");
        push_rivals(sql.push_bind(json::text(why)).push(" WHERE job IN "), job);
        let cancel = self.writer.write(move |tx| {
            Box::pin(async move {
                tx.work = true;
                sql.build().execute(&mut tx.db).await.map(drop)
            })
        });
        cancel.await
    }
}

pub(super) async fn add_namespaces(
    tx: &mut Tx,
    job: &JobId,
    namespaces: &BTreeSet<String>,
) -> sqlx::Result<()> {
    for namespace in namespaces {
        let insert =
            sqlx::query("INSERT INTO job_namespaces VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(job.as_str()).bind(namespace).execute(&mut tx.db).await?;
    }
    Ok(())
}

fn push_rivals<'a>(sql: &'a mut Sql, job: &JobId) -> &'a mut Sql {
    sql.push(
        "(SELECT q.job FROM queue me JOIN queue q USING (cluster, namespace, release_name) \
         WHERE q.writes AND q.seniority < me.seniority AND q.cancellation IS NULL AND me.job = ",
    );
    sql.push_bind(job.as_str()).push(")")
}

async fn list_objects(tx: &mut Tx, job: &JobId, keys: &[Key]) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM queue_objects WHERE job = $1")
        .bind(job.as_str())
        .execute(&mut tx.db)
        .await?;
    let keys: Vec<&Key> = keys.iter().filter(|key| !key.is_namespace()).collect();
    for keys in keys.chunks(ROWS_PER_STATEMENT) {
        let mut sql = Sql::new("INSERT INTO queue_objects ");
        sql.push_values(keys, |mut row, key| {
            _ = row.push_bind(job.as_str()).push_bind(&key.collection).push_bind(&key.name)
        });
        sql.push(" ON CONFLICT DO NOTHING").build().execute(&mut tx.db).await?;
    }
    Ok(())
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
    let mut sql = Sql::new(format!(
        "SELECT q.job FROM queue me CROSS JOIN queue q WHERE {AHEAD} AND {condition} AND me.job = "
    ));
    sql.push_bind(job.as_str()).push(" ORDER BY +q.ticket DESC LIMIT 1");
    Ok(sql.build_query_scalar::<String>().fetch_optional(&mut tx.db).await?.map(JobId::from))
}

/// Notes whom the job waits for in the same transaction that found it, so that no wake-up is lost.
async fn stand(tx: &mut Tx, job: &JobId, turn: Turn) -> sqlx::Result<Turn> {
    if let Turn::Behind(other) | Turn::Undecided(other) = &turn {
        sqlx::query("UPDATE queue SET behind = $2 WHERE job = $1")
            .bind(job.as_str())
            .bind(other.as_str())
            .execute(&mut tx.db)
            .await?;
    }
    Ok(turn)
}
