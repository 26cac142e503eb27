//! Lets a job run once there is memory for it.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::job::{Job, Lifecycle};
use landfall_core::manifest::{Manifest, Objects};
use landfall_core::memory::{JobMemory, Memory};
use landfall_core::run::{Error, Interrupt};
use landfall_engine::Report;
use landfall_store::{LeasedJob, Store};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::context::Context;
use super::end::End;
use super::journal::Journal;
use super::{Result, Worker};

/// All other large work waits for such a plan, which must not in turn wait long for something to appear.
pub(super) const LONGEST_WAIT_AS_LARGE_WORK: Duration = Duration::from_secs(20);

const WAITING_FOR_MEMORY: &str = "queued until other jobs leave room within `limits.memory_bytes`";

/// A job that is cancelled before it has begun to write needs no memory to end.
pub(super) async fn reserve(
    worker: &Worker,
    leased: &mut LeasedJob,
    interrupt: &Interrupt,
) -> Result<JobMemory> {
    let LeasedJob { job, size, last_event, .. } = leased;
    let (memory, size) = (&worker.memory, *size);
    // These open no bundle, and their children may need the room themselves.
    if matches!(job.lifecycle(), Lifecycle::AwaitingChildren(_) | Lifecycle::AwaitingApproval)
        || job.is_parent() && job.is_approved()
    {
        return Ok(memory.nothing_for_job());
    }
    if let Some(reserved) = memory.try_reserve_for_job(size) {
        return Ok(reserved);
    }
    tracing::info!(bundle_bytes = size, "the job waits for room within `limits.memory_bytes`");
    let store = &worker.retrying_store();
    store.leased_jobs().stop_clock(&job.id).await?;
    if job.started_at.is_none() {
        let report = Report::new(job.clone(), Vec::new());
        report.announce(WAITING_FOR_MEMORY);
        *last_event = Journal::new(store, &report, *last_event, 0).store(None).await?;
    }
    let listing = async {
        if memory.is_large_job(size) {
            _ = list_objects(store, memory, job).await;
        }
        std::future::pending().await
    };
    let reserved = tokio::select! {
        biased;
        () = worker.shutdown.cancelled() => return Err(Error::Shutdown),
        () = interrupt.cancelled(), if !job.has_started_writing() => memory.nothing_for_job(),
        reserved = memory.reserve_for_job(size) => reserved,
        never = Box::pin(listing) => never,
    };
    store.leased_jobs().start_clock(&job.id).await?;
    Ok(reserved)
}

/// Sends a job back to the queue, to run again once there is room for all that it has asked for.
pub(super) async fn wait_for_room(Context { store, job, memory, .. }: &Context<'_>) -> Result<End> {
    store.bundles().grow_size(&job.id, memory.bundle_size()).await?;
    Ok(End::Requeued(WAITING_FOR_MEMORY))
}

/// Later jobs wait for a writer until they know its objects. With these, the small ones that share
/// none of them can go ahead.
async fn list_objects(store: &Store, memory: &Memory, job: &Job) -> Result<()> {
    let is_known_from_bundle = job.options.resources().is_empty() && !job.restores();
    if !job.action.writes() || job.has_started_writing() || !is_known_from_bundle {
        return Ok(());
    }
    let permit = memory.large_work().await;
    let bundle = store.bundles().bundle(&job.id).await?.unwrap_or_else(|| Vec::new().into());
    let Some(Objects { manifests, .. }) = bundle.into_objects() else { return Ok(()) };
    let keys_of = |manifest: Manifest| manifest.possible_keys(&job.namespace);
    let mut keys = block_in_place(|| Vec::from_iter(manifests.into_iter().flat_map(keys_of)));
    drop(permit);
    if let Some(release) = job.release_id().filter(|_| job.may_remove()) {
        let entries = store.inventories().entries(&release).await?;
        keys.extend(entries.iter().map(|entry| entry.object.key()));
    }
    Ok(store.locks().list_objects(&job.id, Arc::new(keys)).await?)
}

/// Runs `plan`, as large work if it takes more than can be reserved. Once its diffs are stored, a job
/// holds only the manifests and the live objects.
pub(super) async fn while_planning<T>(
    context: &Context<'_>,
    plan: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Context { worker, job, report, interrupt, memory, .. } = context;
    if !memory.plans_as_large_work() {
        return plan.await;
    }
    let asked = Instant::now();
    let _permit = tokio::select! {
        biased;
        permit = worker.memory.large_work() => Some(permit),
        () = interrupt.cancelled(), if !job.has_started_writing() => None,
        () = worker.shutdown.cancelled() => None,
    };
    interrupt.exclude_from_timeout(asked.elapsed());
    let plan = plan.await?;
    report.stored().await;
    Ok(plan)
}
