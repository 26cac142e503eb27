//! What a worker does besides running jobs.

mod announcement;
mod callbacks;
mod status_checks;
mod upkeep;

use std::sync::Arc;

use landfall_core::task::supervise;
use landfall_store::Lease;
use tokio::task::JoinSet;

use super::Worker;

/// It never returns.
pub(super) async fn run(worker: &Arc<Worker>, lease: &Lease) {
    // A task of its own, since it blocks, and this one renews the lease.
    let mut compaction = JoinSet::new();
    let own = Arc::clone(worker);
    compaction.spawn(async move { supervise("compaction", || upkeep::compact(&own)).await });
    tokio::join!(
        upkeep::sweep(worker),
        callbacks::deliver(worker),
        status_checks::run(worker, lease)
    );
}
