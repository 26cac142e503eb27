//! Brings a database to this version's format, under one rule: two versions never work on one
//! database at once.
//!
//! A file lock sees to that for SQLite. In PostgreSQL a newer version waits until no older replica
//! has a lease, and from then on the database refuses every transaction of an older one.

use sqlx::migrate::MigrateError;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::format::{SQLITE, for_postgres, format_version};
use super::open_error::OpenError;
use super::replicas;
use super::sql::{DbConnection, Dialect};

/// Held while one process looks at the format and changes it. Any fixed number would do.
const UPGRADE_LOCK: &str = "SELECT pg_advisory_xact_lock(7310582)";
/// Blocks all replicas: each of their transactions takes the advisory lock, and renewing a lease
/// needs the table.
const STOP_REPLICAS: &str =
    "SELECT pg_advisory_xact_lock('queue'::regclass::oid::bigint); LOCK TABLE replicas";

/// `predecessor` is a replica that is known to be dead. Nothing is changed if the error is
/// [`OpenError::OlderReplicas`].
pub(crate) async fn upgrade(db: &mut DbConnection, predecessor: &str) -> Result<(), OpenError> {
    match db {
        DbConnection::Sqlite(db) => SQLITE.run(db).await.map_err(migration_error),
        DbConnection::Postgres(db) => upgrade_postgres(db, predecessor).await,
    }
}

async fn upgrade_postgres(db: &mut PgConnection, predecessor: &str) -> Result<(), OpenError> {
    let is_utf8 = sqlx::query_scalar("SELECT current_setting('server_encoding') = 'UTF8'");
    if !is_utf8.fetch_one(&mut *db).await? {
        return Err(OpenError::Encoding);
    }
    // Check first without locks, which would hold up the older replicas that are still running.
    if has_older_format(db).await? {
        check_no_lease_is_held(db, predecessor).await?;
        // After an outage of the database, the leases of living replicas have run out too.
        let any_lease = sqlx::query("SELECT 1 FROM replicas WHERE id <> $1").bind(predecessor);
        if any_lease.fetch_optional(&mut *db).await?.is_some() {
            tokio::time::sleep(replicas::GRACE).await;
        }
    }

    let mut transaction = db.begin().await?;
    transaction.execute(UPGRADE_LOCK).await?;
    if has_older_format(&mut transaction).await? {
        transaction.execute(STOP_REPLICAS).await?;
        check_no_lease_is_held(&mut transaction, predecessor).await?;
    }
    for_postgres().run(&mut *transaction).await.map_err(migration_error)?;
    Ok(transaction.commit().await?)
}

/// False for a new database.
async fn has_older_format(db: &mut PgConnection) -> sqlx::Result<bool> {
    let is_used = sqlx::query_scalar("SELECT to_regclass('replicas') IS NOT NULL");
    let is_older = sqlx::query_scalar("SELECT max(version) < $1 FROM _sqlx_migrations");
    Ok(is_used.fetch_one(&mut *db).await? && is_older.bind(format_version()).fetch_one(db).await?)
}

async fn check_no_lease_is_held(db: &mut PgConnection, except: &str) -> Result<(), OpenError> {
    let expired = replicas::expired(Dialect::Postgres.now_ms());
    let query = format!("SELECT 1 FROM replicas WHERE id <> $1 AND NOT {expired}");
    match sqlx::query(AssertSqlSafe(query)).bind(except).fetch_optional(db).await? {
        None => Ok(()),
        Some(_) => Err(OpenError::OlderReplicas),
    }
}

fn migration_error(error: MigrateError) -> OpenError {
    match error {
        MigrateError::VersionMissing(_) => OpenError::Newer,
        other => OpenError::Migration(other),
    }
}
