//! Looking after the database: retention, backups, and what the probes and metrics ask.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sqlx::ConnectOptions;

use super::{Location, OpenError, Result, Store, now_ms};

impl Store {
    /// Deletes some of the jobs that ended more than `retention` ago, and says how many.
    ///
    /// A release's current revision and its last two verified ones stay: a rollback goes to the
    /// last verified revision before the current one.
    pub async fn sweep(&self, retention: Duration) -> Result<u64> {
        const SWEEP: &str = "DELETE FROM jobs WHERE number IN (SELECT number FROM jobs j WHERE finished_at < $1 \
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE job = j.id AND due_at >= $1) \
            AND NOT EXISTS (SELECT 1 FROM queue WHERE behind = j.id) AND (revision IS NULL OR \
                (SELECT count(*) FROM jobs later WHERE (later.cluster, later.namespace, later.release_name) = (j.cluster, j.namespace, j.release_name) \
                    AND later.revision > j.revision AND (later.verified OR NOT j.verified)) >= CASE WHEN verified THEN 2 ELSE 1 END) LIMIT 50)";
        const FORGET: &str = "DELETE FROM state_changes WHERE id < (SELECT coalesce(\
            (SELECT id FROM state_changes WHERE time >= $1 ORDER BY id LIMIT 1), max(id)) FROM state_changes)";
        let ago = |span: Duration| {
            now_ms().saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX))
        };
        let (before, resumable) = (ago(retention), ago(retention.min(Duration::from_hours(24))));
        self.writer
            .write(move |tx| {
                Box::pin(async move {
                    sqlx::query(FORGET).bind(resumable).execute(&mut tx.db).await?;
                    Ok(sqlx::query(SWEEP).bind(before).execute(&mut tx.db).await?.rows_affected())
                })
            })
            .await
    }

    /// How many unfinished jobs are in each state, and the age in seconds of the oldest queued one.
    pub async fn backlog(&self) -> Result<(Vec<(String, i64)>, i64)> {
        let query = sqlx::query_as(
            "SELECT state, count(*), min(created_at) FROM queue q JOIN jobs j ON j.id = q.job GROUP BY state",
        );
        let rows: Vec<(String, i64, i64)> = query.fetch_all(&self.readers).await?;
        let age = rows
            .iter()
            .find(|(state, ..)| state == "queued")
            .map_or(0, |(.., oldest)| (now_ms() - oldest) / 1000);
        Ok((rows.into_iter().map(|(state, count, _)| (state, count)).collect(), age))
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(sqlx::query("SELECT 1 FROM data_keys LIMIT 1").execute(&self.readers).await.map(drop)?)
    }
}

/// Writes a consistent copy of a database, which a server may be using, to a new file.
pub async fn backup(location: &Location, target: &Path) -> Result<(), OpenError> {
    location
        .database()
        .metadata()
        .map_err(|error| OpenError::File(location.database().to_owned(), error))?;
    let unwritable = |error| OpenError::File(target.to_owned(), error);
    let file = std::fs::OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(target)
        .map_err(unwritable)?;
    let copy = async {
        let mut connection = location.options().read_only(true).connect().await?;
        let path = std::path::absolute(target).map_err(unwritable)?;
        sqlx::query("VACUUM INTO $1").bind(path.to_string_lossy()).execute(&mut connection).await?;
        file.sync_all().map_err(unwritable)
    };
    // Half a backup is worse than none.
    copy.await.inspect_err(|_| _ = std::fs::remove_file(target))
}
