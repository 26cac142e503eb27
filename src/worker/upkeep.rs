//! Keeps the database small: deletes old jobs, and compacts what finished ones have stored.

use std::time::Duration;

use landfall_store as store;
use tokio::time::sleep;

use super::Worker;

/// Between two looks for something to compact, however many jobs end.
const PAUSE: Duration = Duration::from_secs(2);

impl Worker {
    pub(super) async fn sweep(&self) {
        let retention = self.settings.retention.duration();
        loop {
            while let Ok(jobs @ 1..) = self.store.retention().sweep(retention).await {
                tracing::debug!(jobs, "deleted jobs past their retention");
            }
            if let Err(error) = self.store.compaction().delete_unused_chunks().await {
                tracing::warn!(%error, "cannot delete unused chunks");
            }
            sleep(retention.clamp(Duration::from_secs(1), Duration::from_mins(10))).await;
        }
    }

    pub(super) async fn compact(&self) {
        let mut changes = self.store.changes_of_any_job();
        loop {
            sleep(PAUSE).await;
            changes.mark_unchanged();
            if let Err(error) = self.compact_all().await {
                tracing::warn!(%error, "cannot compact what finished jobs have stored");
            }
            _ = changes.changed().await;
        }
    }

    async fn compact_all(&self) -> Result<(), store::Error> {
        while let Some(rows) = self.store.compaction().next().await? {
            let _turn = self.memory.turn_to_open(self.store.bundles().size(&rows.job).await?).await;
            self.store.compaction().compact(rows).await?;
        }
        Ok(())
    }
}
