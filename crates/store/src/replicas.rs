//! The table of replicas: who has a lease, and what becomes of a replica's work when that ends.

use std::time::Duration;

use landfall_core::job::VERSION;

use super::sql::{DbConnection, sql};

/// How long a lease lasts after its last renewal.
pub(super) const TERM: Duration = Duration::from_secs(10);

/// Of the replicas whose leases have run out.
fn expired(db: &DbConnection) -> String {
    format!("renewed_at < {} - {}", db.now_ms(), TERM.as_millis())
}

pub(super) enum LeaseFilter {
    Everyones,
    Expired,
    /// The replica that last held this process's lock file.
    Predecessors(String),
    /// This process's, as it shuts down.
    Own(String),
}

pub(super) async fn begin_lease(db: &mut DbConnection, replica: &str) -> sqlx::Result<()> {
    let now = db.now_ms();
    let insert = sql(format!(
        "INSERT INTO replicas (id, renewed_at, last_commit, version) \
         VALUES ($1, {now}, 0, $2) ON CONFLICT DO NOTHING"
    ));
    insert.bind(replica).bind(VERSION).run(db).await
}

/// Whether a replica below this version has a lease.
pub(super) async fn has_older_replica(db: &mut DbConnection, version: u32) -> sqlx::Result<bool> {
    sql("SELECT 1 FROM replicas WHERE version < $1").bind(version).gives_a_row(db).await
}

/// Frees what was held under these leases. The jobs' running time counts up to the last renewal.
pub(super) async fn end_leases(db: &mut DbConnection, filter: LeaseFilter) -> sqlx::Result<()> {
    let mut delete = sql("DELETE FROM replicas WHERE ");
    match &filter {
        LeaseFilter::Everyones => delete.push("TRUE"),
        LeaseFilter::Expired => delete.push(expired(db)),
        LeaseFilter::Predecessors(replica) | LeaseFilter::Own(replica) => {
            delete.push("id = ").push_bind(replica)
        }
    };
    delete.push(" RETURNING id, renewed_at");
    for (replica, renewed_at) in delete.all::<(String, i64)>(&mut *db).await? {
        if !matches!(filter, LeaseFilter::Own(_)) {
            count_crash(db, &replica).await?;
        }
        let free_jobs = sql(
            "UPDATE queue SET ran_ms = ran_ms + CASE WHEN $2 > leased_at THEN $2 - leased_at ELSE 0 END, \
             holder = NULL, leased_at = NULL WHERE holder = $1",
        );
        free_jobs.bind(&replica).bind(renewed_at).run(&mut *db).await?;
        let free_callbacks =
            sql("UPDATE deliveries SET holder = NULL WHERE due_at IS NOT NULL AND holder = $1");
        free_callbacks.bind(&replica).run(&mut *db).await?;
    }
    Ok(())
}

/// Any of the jobs that were running may be what killed the server. After three crashes in a row,
/// all but the likeliest one are delayed, so that it alone runs out of tries.
async fn count_crash(db: &mut DbConnection, replica: &str) -> sqlx::Result<()> {
    const RUNNING: &str = "holder = $1 AND leased_at IS NOT NULL";
    sql(format!("UPDATE queue SET crashes = crashes + 1 WHERE {RUNNING}"))
        .bind(replica)
        .run(&mut *db)
        .await?;
    let now = db.now_ms();
    let delay = sql(format!(
        "UPDATE queue SET due_at = {now} + 15000 WHERE {RUNNING} AND crashes >= 3 AND job <> \
         (SELECT job FROM queue JOIN jobs ON id = job WHERE {RUNNING} \
          ORDER BY crashes DESC, coalesce(bundle_size, 0) DESC, ticket DESC LIMIT 1)"
    ));
    delay.bind(replica).run(db).await
}

/// A frozen replica may hold a lock, so its connections go first. Says whether any has expired.
pub(super) async fn disconnect_expired(db: &mut DbConnection) -> sqlx::Result<bool> {
    let disconnect = sql(format!(
        "SELECT pg_terminate_backend(pid) FROM replicas LEFT JOIN pg_stat_activity \
         ON application_name = id AND usename = current_user WHERE {}",
        expired(db)
    ));
    disconnect.gives_a_row(db).await
}
