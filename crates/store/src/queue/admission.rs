//! Decides whether a job is admitted, by applying [`super::rule`] to the stored queue.
//!
//! For each way in which a job can be blocked, the rule needs only the last such blocker. Each of
//! those is at the end of an index, so a check costs the same however long the queue is.

use std::collections::BTreeSet;

use landfall_core::job::JobId;
use landfall_core::object::{Collection, Key};

use super::rule::{Admission, QueueEntry, admission};
use crate::backend::bulk::insert;
use crate::backend::sql::{sql, values};
use crate::commit::QueueState::{Locked, NeedsKeys, Parked, Unrendered, Waiting};
use crate::commit::{QueueState, Tx, set_states, wake_followers};

#[derive(sqlx::FromRow)]
struct Listing {
    #[sqlx(try_from = "String")]
    state: QueueState,
    blocks_after: Option<i64>,
}

/// Admits the job, which locks all the objects that it has listed, unless another job is in its
/// way.
pub(super) async fn try_lock(tx: &mut Tx, job: &JobId) -> sqlx::Result<Admission> {
    let candidates = [
        last_in_release(),
        locked_in_release(),
        last_earlier(&format!(
            "NOT me.writes AND q.standing = {Unrendered} \
             AND (q.namespace = me.namespace OR q.behind IS NULL)"
        )),
        last_earlier(&format!("q.standing = {NeedsKeys}")),
    ];
    let admission = decide(tx, job, &candidates, &last_sharing_an_object()).await?;
    if admission == Admission::Admitted {
        tx.queue_changes.admitted.push(job.clone());
    } else {
        block_only_later_jobs(tx, job).await?;
    }
    set_blocked_by(tx, job, admission).await
}

/// Checks only the job's release, for a job whose objects are not known yet.
pub(super) async fn check_release(tx: &mut Tx, job: &JobId) -> sqlx::Result<Admission> {
    let nobody = "SELECT job FROM queue WHERE FALSE";
    let admission = decide(tx, job, &[last_in_release(), locked_in_release()], nobody).await?;
    set_blocked_by(tx, job, admission).await
}

/// Stores the job's objects, so that later jobs can see whether it is in their way, and returns its
/// new state. This runs in a write's first step, and the transaction's `queue_changes` then sets
/// the state. The objects are stored as if already locked, since most jobs are admitted at once.
pub(super) async fn list(tx: &mut Tx, job: &JobId, keys: &[Key]) -> sqlx::Result<QueueState> {
    let query = sql(
        "SELECT standing AS state, CASE WHEN writes THEN CAST(0 AS BIGINT) END AS blocks_after \
         FROM queue WHERE job = $1",
    );
    let Listing { state, blocks_after } = query.bind(job).one(&mut *tx).await?;
    if state == Locked {
        return Ok(Locked);
    }
    sql("DELETE FROM queue_objects WHERE job = $1").bind(job).run(&mut *tx).await?;
    let objects = keys.iter().filter(|key| !key.is_namespace());
    let mut rows =
        Vec::from_iter(objects.map(|key| values![job, &key.collection, &key.name, blocks_after]));
    // A writer also lists the Namespaces and CRDs that contain its objects. The rows have the job's
    // id as their name, so they conflict only with a [`fence`].
    if blocks_after.is_some() {
        let collections = keys.chunk_by(|a, b| a.collection == b.collection && !a.is_namespace());
        let containers = BTreeSet::from_iter(collections.flat_map(|keys| keys[0].containers()));
        rows.extend(containers.iter().map(|contents| values![job, contents, job, blocks_after]));
    }
    insert(
        &mut tx.db,
        "queue_objects (job, collection, name, blocks_after)",
        rows,
        "ON CONFLICT DO NOTHING",
    )
    .await?;
    if state != Waiting {
        tx.queue_changes.listed.push(job.clone());
    }
    Ok(Waiting)
}

/// Keeps new writers out of `contents` until `job` has ended. Returns whether another writer has
/// been admitted already.
pub(super) async fn fence(tx: &mut Tx, job: &JobId, contents: &Collection) -> sqlx::Result<bool> {
    let insert = sql("INSERT INTO queue_objects (job, collection, name, blocks_after) \
         VALUES ($1, $2, '', 0) ON CONFLICT DO NOTHING");
    insert.bind(job).bind(contents).run(&mut *tx).await?;
    let others = sql("SELECT 1 FROM queue_objects o CROSS JOIN queue q CROSS JOIN queue me \
         WHERE o.collection = $2 AND o.blocks_after = 0 AND q.job = o.job AND me.job = $1 \
         AND q.cluster = me.cluster AND q.job <> me.job");
    others.bind(job).bind(contents).gives_a_row(tx).await
}

/// Makes the job's objects block only later jobs, since it has listed them but has not been
/// admitted.
pub(super) async fn block_only_later_jobs(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let update =
        sql("UPDATE queue_objects SET blocks_after = (SELECT ticket FROM queue WHERE job = $1) \
         WHERE job = $1 AND blocks_after = 0");
    update.bind(job).run(tx).await
}

/// Parks a job: it gives up its objects, and the jobs that waited for it are woken.
pub(super) async fn park(tx: &mut Tx, job: &JobId) -> sqlx::Result<()> {
    let jobs = std::slice::from_ref(job);
    set_states(&mut tx.db, jobs, Parked).await?;
    sql("DELETE FROM queue_objects WHERE job = $1").bind(job).run(&mut *tx).await?;
    wake_followers(&mut tx.db, &mut tx.notifications, jobs).await
}

/// Stores which job this job waits for. It must run in the transaction that found the blocker, or a
/// wake-up could be lost.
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

/// `sharer` and each of `candidates` is a query for at most one possible blocker, in which `$1` is
/// `job`.
async fn decide(
    tx: &mut Tx,
    job: &JobId,
    candidates: &[String],
    sharer: &str,
) -> sqlx::Result<Admission> {
    let candidates = candidates.join("), (");
    let query = sql(format!(
        "WITH sharer AS MATERIALIZED ({sharer}) \
         SELECT job, ticket AS position, namespace, release_name, writes, standing AS state, \
         behind IS NOT NULL AS is_blocked, job IN (SELECT job FROM sharer) AS shares_object \
         FROM queue WHERE job IN ($1, (SELECT job FROM sharer), ({candidates}))"
    ));
    let mut entries: Vec<QueueEntry> = query.bind(job).all(tx).await?;
    let own = entries.iter().position(|entry| entry.job == *job).ok_or(sqlx::Error::RowNotFound)?;
    let own = entries.swap_remove(own);
    Ok(admission(&own, &entries))
}

const SAME_RELEASE: &str = "q.namespace = me.namespace AND q.release_name = me.release_name \
    AND q.release_name IS NOT NULL";

/// The condition that the job `q` goes before the job `me` if they share a release or an object.
fn goes_before() -> String {
    format!(
        "q.cluster = me.cluster AND q.job <> me.job AND q.writes AND q.standing <> {Parked} \
         AND (q.ticket < me.ticket OR q.standing = {Locked} AND me.writes)"
    )
}

fn last_in_release() -> String {
    last_earlier(&format!("{SAME_RELEASE} AND q.standing <> {Parked}"))
}

fn locked_in_release() -> String {
    format!(
        "SELECT (SELECT q.job FROM queue q WHERE q.standing = {Locked} AND {SAME_RELEASE} \
         AND {} LIMIT 1) FROM queue me WHERE me.job = $1",
        goes_before()
    )
}

fn last_earlier(condition: &str) -> String {
    format!(
        "SELECT (SELECT q.job FROM queue q WHERE q.cluster = me.cluster AND q.writes AND q.ticket < me.ticket \
        AND {condition} ORDER BY q.ticket DESC LIMIT 1) FROM queue me WHERE me.job = $1"
    )
}

fn last_sharing_an_object() -> String {
    // A job that is alone in its cluster's queue need not look up each of its objects.
    let has_other_writers = format!(
        "EXISTS (SELECT 1 FROM queue q WHERE q.writes AND q.standing IN ({Waiting}, {Locked}) \
         AND q.cluster = me.cluster AND q.job <> me.job)"
    );
    // `a` is one of the job's objects, and `b` another job's of the same collection.
    let last_for_each_object = |overlap: &str| {
        format!(
            "SELECT (SELECT q.job FROM queue_objects b CROSS JOIN queue q \
         WHERE b.collection = a.collection AND {overlap} AND b.blocks_after < me.ticket \
         AND q.job = b.job AND {} ORDER BY b.blocks_after DESC LIMIT 1) \
         FROM queue me CROSS JOIN queue_objects a \
         WHERE me.job = $1 AND {has_other_writers} AND a.job = me.job",
            goes_before()
        )
    };
    // An empty name stands for every object of its collection.
    let found = ["b.name = a.name", "b.name = ''", "a.name = ''"].map(last_for_each_object);
    format!(
        "WITH found (job) AS MATERIALIZED ({}) SELECT job FROM found WHERE job IS NOT NULL \
         ORDER BY (SELECT ticket FROM queue WHERE queue.job = found.job) DESC LIMIT 1",
        found.join(" UNION ALL ")
    )
}

#[cfg(test)]
mod tests {
    use landfall_core::object;
    use sqlx::{Connection, SqliteConnection};

    use super::*;
    use crate::backend::sql::DbConnection;
    use crate::backend::upgrade::upgrade;

    /// Stores a random job, and returns it with the name of the object that it has listed.
    async fn enqueue(
        tx: &mut Tx,
        position: i64,
        state: QueueState,
        random: &mut fastrand::Rng,
    ) -> (QueueEntry, Option<&'static str>) {
        let entry = QueueEntry {
            job: position.to_string().into(),
            position,
            namespace: random.choice(["shop", "blog"]).unwrap().into(),
            release_name: random
                .choice([None, Some("web"), Some("db"), Some("queue")])
                .unwrap()
                .map(Into::into),
            writes: random.u8(..4) > 0,
            state,
            is_blocked: random.bool(),
            shares_object: false,
        };
        let row = values![
            &entry.job,
            position,
            position,
            "default",
            &entry.namespace,
            entry.release_name.as_deref(),
            entry.writes,
            NeedsKeys.stored(),
            entry.is_blocked.then_some("other")
        ];
        let table = "queue (job, ticket, seniority, cluster, namespace, release_name, writes, standing, behind)";
        insert(&mut tx.db, table, vec![row], "").await.unwrap();
        let name = matches!(state, Waiting | Locked)
            .then(|| random.choice(["a", "b", "c", "d", Key::ANY]).unwrap());
        if let Some(name) = name {
            list(tx, &entry.job, &[Key::new(object::SECRET, "shop", name)]).await.unwrap();
        }
        // A job that was listed in the same transaction may not have asked to be admitted yet.
        if state == Waiting && random.bool() {
            block_only_later_jobs(tx, &entry.job).await.unwrap();
        }
        set_states(&mut tx.db, std::slice::from_ref(&entry.job), state).await.unwrap();
        (entry, name)
    }

    #[tokio::test]
    async fn the_few_jobs_that_the_indexes_find_give_the_answer_of_the_whole_queue() {
        let mut db =
            DbConnection::Sqlite(SqliteConnection::connect("sqlite::memory:").await.unwrap());
        upgrade(&mut db, "").await.unwrap();
        sql("PRAGMA foreign_keys = OFF").run(&mut db).await.unwrap();
        let tx = &mut Tx::new(db);
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            sql("DELETE FROM queue; DELETE FROM queue_objects").run(&mut *tx).await.unwrap();
            let (job, name) = enqueue(tx, 4, Waiting, &mut random).await;
            let name = name.unwrap();
            let mut others = Vec::new();
            for position in [1, 2, 3, 5, 6] {
                let state =
                    random.choice([Unrendered, NeedsKeys, Waiting, Locked, Parked]).unwrap();
                let (other, listed) = enqueue(tx, position, state, &mut random).await;
                let shares_object = listed
                    .is_some_and(|listed| listed == name || [listed, name].contains(&Key::ANY));
                others.push(QueueEntry { shares_object, ..other });
            }

            let found = try_lock(tx, &job.job).await.unwrap();
            // Any blocker will do, since the job asks again once that blocker has moved on.
            match &found {
                Admission::Behind(id) => assert!(
                    others.iter().any(|other| other.job == *id && other.blocks(&job)),
                    "{job:?} {others:#?}"
                ),
                _ => assert_eq!(found, admission(&job, &others), "{job:?} {others:#?}"),
            }
        }
    }
}
