//! The table of replicas: who has a lease, and what becomes of a replica's work when that ends.

use std::time::Duration;

use super::format::format_version;
use super::sql::{DbConnection, sql};

/// How long a lease lasts after its last renewal.
pub(crate) const TERM: Duration = Duration::from_secs(10);
/// After a database outage every lease has run out, so all replicas get this long to renew.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// The condition for a lease that has run out.
pub(super) fn expired(now_ms: &str) -> String {
    format!("renewed_at < {now_ms} - {}", TERM.as_millis())
}

#[derive(Clone)]
pub(crate) enum LeaseFilter {
    Everyones,
    Expired,
    /// The leases of other versions, and that of the named replica, which last held this process's
    /// lock file.
    Predecessors(String),
    /// This process's own lease, as it shuts down.
    Own(String),
}

pub(crate) async fn begin_lease(db: &mut DbConnection, replica: &str) -> sqlx::Result<()> {
    let (now, version) = (db.now_ms(), format_version());
    let insert = sql(format!(
        "INSERT INTO replicas (id, renewed_at, last_commit, version) \
         VALUES ($1, {now}, 0, $2) ON CONFLICT DO NOTHING"
    ));
    insert.bind(replica).bind(version).run(db).await
}

/// Ends these leases, and frees their jobs and callbacks. A job's running time counts up to the
/// lease's last renewal.
pub(crate) async fn end_leases(db: &mut DbConnection, filter: LeaseFilter) -> sqlx::Result<()> {
    let mut delete = sql("DELETE FROM replicas WHERE ");
    match &filter {
        LeaseFilter::Everyones => delete.push("TRUE"),
        LeaseFilter::Expired => delete.push(expired(db.now_ms())),
        LeaseFilter::Predecessors(replica) => {
            delete.push("version <> ").push_bind(format_version());
            delete.push(" OR id = ").push_bind(replica)
        }
        LeaseFilter::Own(replica) => delete.push("id = ").push_bind(replica),
    };
    delete.push(" RETURNING id, renewed_at");
    for (replica, renewed_at) in delete.all::<(String, i64), _>(&mut *db).await? {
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

/// Counts a crash against each job that was running, since any of them may have killed the server.
/// After three crashes in a row, all but the likeliest culprit are delayed, so that only the
/// culprit runs out of tries.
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

/// Ends the connections of replicas whose lease has expired, since a frozen replica may hold a
/// lock. Returns whether any lease has expired.
pub(crate) async fn disconnect_expired(db: &mut DbConnection) -> sqlx::Result<bool> {
    let disconnect = sql(format!(
        "SELECT pg_terminate_backend(pid) FROM replicas LEFT JOIN pg_stat_activity \
         ON application_name = id AND usename = current_user WHERE {}",
        expired(db.now_ms())
    ));
    disconnect.gives_a_row(db).await
}
