//! Keeps the database small: deletes old jobs, and compacts what finished ones have stored.

use std::time::Duration;

use landfall_store as store;
use tokio::time::sleep;

use crate::worker::{Result, Worker};

/// Between two looks for something to compact, however many jobs end.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn sweep(worker: &Worker) {
    let retention = worker.settings.retention.duration();
    loop {
        match worker.store.retention().sweep(retention).await {
            Ok(0) => {}
            Ok(jobs) => tracing::debug!(jobs, "deleted jobs past their retention"),
            Err(error) => tracing::warn!(%error, "cannot delete old jobs"),
        }
        if let Err(error) = worker.store.compaction().delete_unused_chunks().await {
            tracing::warn!(%error, "cannot delete unused chunks");
        }
        sleep(retention.clamp(Duration::from_secs(1), Duration::from_mins(10))).await;
    }
}

pub(super) async fn compact(worker: &Worker) {
    let mut changes = worker.store.changes_of_any_job();
    loop {
        sleep(PAUSE).await;
        changes.mark_unchanged();
        if let Err(error) = compact_all(worker).await {
            tracing::warn!(%error, "cannot compact what finished jobs have stored");
        }
        _ = changes.changed().await;
    }
}

async fn compact_all(worker: &Worker) -> Result<(), store::Error> {
    while let Some(rows) = worker.store.compaction().next().await? {
        let _permit =
            worker.memory.large_work_for(worker.store.bundles().size(&rows.job).await?).await;
        worker.store.compaction().compact(rows).await?;
    }
    Ok(())
}
