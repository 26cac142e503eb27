//! Whose turn it is.
//!
//! A writing job goes after every earlier writer that shares its release or one of its objects,
//! and after any such writer that has already been admitted. An admitted job waits for nobody, and
//! the others only for admitted or earlier ones, so the line cannot deadlock.
//!
//! A job waits for the last of those ahead of it, and asks again when that one has moved on. Each
//! question reads the end of an index, so it costs the same however long the line is.

use super::journal::wake_followers;
use super::sql::{insert, sql, values};
use super::writer::Tx;
use crate::job::JobId;
use crate::object::Key;

#[derive(Debug, PartialEq)]
pub enum Admission {
    Admitted,
    Behind(JobId),
    /// An earlier job is about to list its objects, and may turn out to be in the way.
    Undecided(JobId),
}

/// Whether the job `q` goes before the job `me`, should they share something.
const AHEAD: &str = "q.cluster = me.cluster AND q.job <> me.job AND q.writes AND q.standing <> 'aside' \
    AND (q.ticket < me.ticket OR q.standing = 'admitted' AND me.writes)";

/// Lists the job's objects, and admits it if it is its turn.
pub(super) async fn take(tx: &mut Tx, job: &JobId, keys: &[Key]) -> sqlx::Result<Admission> {
    if !list(tx, job, keys).await? {
        return Ok(Admission::Admitted);
    }
    let admission = find(tx, job).await?;
    if admission == Admission::Admitted {
        sql("UPDATE queue SET standing = 'admitted' WHERE job = $1")
            .bind(job)
            .run(&mut *tx)
            .await?;
        let block_all =
            sql("UPDATE queue_objects SET blocks_after = 0 WHERE job = $1 AND blocks_after > 0");
        block_all.bind(job).run(&mut *tx).await?;
    }
    set_blocked_by(tx, job, admission).await
}

/// Lets the jobs that come later see whether this one is in their way. False if it is admitted.
pub(super) async fn list(tx: &mut Tx, job: &JobId, keys: &[Key]) -> sqlx::Result<bool> {
    let query = sql("SELECT standing, CASE WHEN writes THEN ticket END FROM queue WHERE job = $1");
    let (queue_state, blocks_after): (String, Option<i64>) = query.bind(job).one(&mut *tx).await?;
    if queue_state == "admitted" {
        return Ok(false);
    }
    sql("DELETE FROM queue_objects WHERE job = $1").bind(job).run(&mut *tx).await?;
    let keys = keys.iter().filter(|key| !key.is_namespace());
    let rows = keys.map(|key| values![job, &key.collection, &key.name, blocks_after]).collect();
    insert(&mut tx.db, "queue_objects", rows, "ON CONFLICT DO NOTHING").await?;
    if queue_state != "listed" {
        sql("UPDATE queue SET standing = 'listed' WHERE job = $1").bind(job).run(&mut *tx).await?;
        wake_followers(tx, job).await?;
    }
    Ok(true)
}

async fn find(tx: &mut Tx, job: &JobId) -> sqlx::Result<Admission> {
    // A wait must not pass on the old version of what an earlier chart is about to render. One of
    // another namespace that is itself stuck in line is not worth waiting for.
    const MAY_SHARE: &str = "NOT me.writes AND q.standing = 'unrendered' \
        AND (q.namespace = me.namespace OR q.behind IS NULL)";
    let sharing = [
        last_in_release(),
        admitted_in_release(),
        // An empty name stands for every object of its collection.
        last_for_each_object("b.name = a.name"),
        last_for_each_object("b.name = ''"),
        last_for_each_object("a.name = ''"),
        last_earlier(MAY_SHARE),
    ];
    Ok(match last_of(tx, job, &sharing).await? {
        Some(other) => Admission::Behind(other),
        None => {
            let unlisted = [last_earlier("q.standing = 'unlisted'")];
            last_of(tx, job, &unlisted).await?.map_or(Admission::Admitted, Admission::Undecided)
        }
    })
}

pub(super) async fn ahead_in_release(tx: &mut Tx, job: &JobId) -> sqlx::Result<Option<JobId>> {
    last_of(tx, job, &[last_in_release(), admitted_in_release()]).await
}

const SAME_RELEASE: &str = "q.namespace = me.namespace AND q.release_name = me.release_name AND q.release_name IS NOT NULL";

fn last_in_release() -> String {
    last_earlier(&format!("{SAME_RELEASE} AND q.standing <> 'aside'"))
}

fn admitted_in_release() -> String {
    format!(
        "SELECT (SELECT q.job FROM queue q WHERE q.standing = 'admitted' AND {SAME_RELEASE} AND {AHEAD} LIMIT 1) \
        FROM queue me WHERE me.job = $1"
    )
}

fn last_earlier(condition: &str) -> String {
    format!(
        "SELECT (SELECT q.job FROM queue q WHERE q.cluster = me.cluster AND q.writes AND q.ticket < me.ticket \
        AND {condition} ORDER BY q.ticket DESC LIMIT 1) FROM queue me WHERE me.job = $1"
    )
}

/// `a` is one of the job's objects, and `b` another job's of the same collection.
fn last_for_each_object(overlap: &str) -> String {
    format!(
        "SELECT (SELECT q.job FROM queue_objects b CROSS JOIN queue q \
        WHERE b.collection = a.collection AND {overlap} AND b.blocks_after < me.ticket AND q.job = b.job AND {AHEAD} \
        ORDER BY b.blocks_after DESC LIMIT 1) FROM queue me CROSS JOIN queue_objects a WHERE me.job = $1 AND a.job = me.job"
    )
}

/// The job with the highest ticket among those that the queries give.
async fn last_of(tx: &mut Tx, job: &JobId, queries: &[String]) -> sqlx::Result<Option<JobId>> {
    let found = queries.join(" UNION ALL ");
    let query = sql(format!(
        "WITH found (job) AS MATERIALIZED ({found}) \
         SELECT job FROM found WHERE job IS NOT NULL ORDER BY (SELECT ticket FROM queue WHERE queue.job = found.job) DESC LIMIT 1"
    ));
    Ok(query.bind(job).column::<String>(tx).await?.pop().map(JobId::from))
}

/// Notes whom the job waits for in the same transaction that found it, so that no wake-up is lost.
pub(super) async fn set_blocked_by(
    tx: &mut Tx,
    job: &JobId,
    admission: Admission,
) -> sqlx::Result<Admission> {
    if let Admission::Behind(other) | Admission::Undecided(other) = &admission {
        sql("UPDATE queue SET behind = $2 WHERE job = $1").bind(job).bind(other).run(tx).await?;
    }
    Ok(admission)
}
