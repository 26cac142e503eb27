//! Looking after the database: retention, and what the probes and metrics ask.

use std::time::Duration;

use super::sql::sql;
use super::writer::Lane;
use super::{Result, Store};
use crate::job::JobId;

impl Store {
    /// Deletes some of the jobs that ended more than `retention` ago, and says how many.
    ///
    /// A release's current revision and its last two verified ones stay: a rollback goes to the
    /// last verified revision before the current one.
    pub async fn sweep(&self, retention: Duration) -> Result<usize> {
        const SWEEP: &str = "DELETE FROM jobs WHERE number IN (SELECT number FROM jobs j WHERE finished_at < now_ms() - $1 \
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE job = j.id AND due_at >= now_ms() - $1) \
            AND NOT EXISTS (SELECT 1 FROM queue WHERE behind = j.id) AND (revision IS NULL OR \
                (SELECT count(*) FROM jobs later WHERE (later.cluster, later.namespace, later.release_name) = (j.cluster, j.namespace, j.release_name) \
                    AND later.revision > j.revision AND (later.verified OR NOT j.verified)) >= CASE WHEN verified THEN 2 ELSE 1 END) LIMIT 50) \
            RETURNING id";
        const FORGET: &str = "DELETE FROM state_changes WHERE id < (SELECT coalesce(\
            (SELECT id FROM state_changes WHERE time >= now_ms() - $1 ORDER BY id LIMIT 1), max(id)) FROM state_changes)";
        let ms = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        let (kept, resumable) = (ms(retention), ms(retention.min(Duration::from_hours(24))));
        let sweep = self.writer.write(Lane::Anyone, move |tx| {
            Box::pin(async move {
                // A job that has ended in this very group may be old enough.
                tx.log.flush(&mut tx.db).await?;
                sql(FORGET).bind(resumable).run(&mut *tx).await?;
                let swept: Vec<String> = sql(SWEEP).bind(kept).column(&mut *tx).await?;
                tx.news.jobs.extend(swept.iter().cloned().map(JobId::from));
                Ok(swept.len())
            })
        });
        sweep.await
    }

    /// How many unfinished jobs are in each state, and the age in seconds of the oldest queued one.
    pub async fn backlog(&self) -> Result<(Vec<(String, i64)>, i64)> {
        let query = sql(
            "SELECT state, count(*), (now_ms() - min(created_at)) / 1000 FROM queue q CROSS JOIN jobs j WHERE j.id = q.job GROUP BY state",
        );
        let rows: Vec<(String, i64, i64)> = query.all(&self.readers).await?;
        let age = rows.iter().find(|(state, ..)| state == "queued").map_or(0, |(.., age)| *age);
        Ok((rows.into_iter().map(|(state, count, _)| (state, count)).collect(), age))
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(sql("SELECT 1 FROM data_keys LIMIT 1").run(&self.readers).await.map(drop)?)
    }
}
