//! Lets a job run once there is memory for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use landfall_core::job::{Job, Lifecycle};
use landfall_core::manifest::Bundle;
use landfall_core::memory::{Reservation, Turn};
use landfall_core::object::Key;
use landfall_core::options::Action;
use landfall_engine::{Error, Interrupt, Report};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Worker;
use super::journal::Journal;
use super::runner::JobRunner;

pub(super) const WAITING_FOR_MEMORY: &str =
    "queued until other jobs leave room within `limits.memory_bytes`";

/// What a job takes whatever its bundle: its futures, and its part of the watches.
const JOB_BYTES: usize = 256 << 10;
/// A plan holds each manifest, the live object with its `managedFields`, and both sides of the diff.
const COPIES: usize = 5;

/// The memory that one running job may use.
pub(super) struct Allowance {
    reservation: Mutex<Reservation>,
    bundle_size: AtomicUsize,
}

fn to_plan(bundle_size: usize) -> usize {
    bundle_size.saturating_mul(COPIES).saturating_add(JOB_BYTES)
}

impl Allowance {
    fn new(reservation: Reservation, bundle_size: usize) -> Self {
        Self { reservation: Mutex::new(reservation), bundle_size: AtomicUsize::new(bundle_size) }
    }

    pub fn bundle_size(&self) -> usize {
        self.bundle_size.load(Ordering::Relaxed)
    }

    /// For a bundle that has been rendered or restored. False if there is no room for it now.
    pub fn try_grow(&self, bundle_size: usize) -> bool {
        self.bundle_size.fetch_max(bundle_size, Ordering::Relaxed);
        self.reservation.lock().try_grow(to_plan(bundle_size))
    }

    /// For a job that from now on holds only this many bytes.
    pub fn resize_to(&self, bytes: usize) {
        self.reservation.lock().resize(JOB_BYTES + bytes);
    }
}

impl JobRunner<'_> {
    fn needs_turn_to_plan(&self) -> bool {
        self.worker.memory.jobs.is_oversized(to_plan(self.allowance.bundle_size()))
    }

    /// A job that needs more than can be reserved borrows the room for large work while it plans.
    /// Once the diffs are stored, it holds only the manifests and the live objects.
    pub(super) async fn turn_to_plan(&self) -> Option<Turn> {
        if !self.needs_turn_to_plan() {
            return None;
        }
        let asked = Instant::now();
        let turn = tokio::select! {
            biased;
            turn = self.worker.memory.turn_for_large_work() => Some(turn),
            () = self.interrupt.cancelled(), if !self.job.has_started_writing() => None,
            () = self.worker.shutdown.cancelled() => None,
        };
        self.interrupt.exclude_from_timeout(asked.elapsed());
        turn
    }

    pub(super) async fn end_turn_to_plan(&self, turn: Option<Turn>) {
        if turn.is_some() {
            self.report.stored().await;
        }
    }
}

impl Worker {
    /// A job that is cancelled before it has begun to write needs no memory to end.
    pub(super) async fn reserve_memory(
        &self,
        job: &Job,
        size: usize,
        last_event: &mut i64,
        interrupt: &Interrupt,
    ) -> Result<Allowance, Error> {
        let budget = &self.memory.jobs;
        // These open no bundle, and their children may need the room themselves.
        if matches!(job.lifecycle(), Lifecycle::AwaitingChildren(_) | Lifecycle::AwaitingApproval)
            || job.is_parent() && job.is_approved()
        {
            return Ok(Allowance::new(budget.nothing(), 0));
        }
        if let Some(reservation) = budget.try_reserve(to_plan(size)) {
            return Ok(Allowance::new(reservation, size));
        }
        tracing::info!(
            bytes = to_plan(size),
            "the job waits for room within `limits.memory_bytes`"
        );
        self.retry_store(|| self.store.leased_jobs().stop_clock(&job.id)).await?;
        if job.started_at.is_none() {
            let report = Report::new(job.clone(), Vec::new());
            report.announce(WAITING_FOR_MEMORY);
            *last_event = Journal::new(self, &report, *last_event, 0).store(None).await?;
        }
        let listing = async {
            if budget.is_large(to_plan(size)) {
                _ = self.list_objects(job).await;
            }
            std::future::pending().await
        };
        let reservation = tokio::select! {
            biased;
            () = self.shutdown.cancelled() => return Err(Error::Shutdown),
            () = interrupt.cancelled(), if !job.has_started_writing() => budget.nothing(),
            reservation = budget.reserve(to_plan(size)) => reservation,
            never = Box::pin(listing) => never,
        };
        self.retry_store(|| self.store.leased_jobs().start_clock(&job.id)).await?;
        Ok(Allowance::new(reservation, size))
    }

    /// Later jobs wait for a writer until they know its objects. With these, the small ones that
    /// share none of them can go ahead.
    async fn list_objects(&self, job: &Job) -> Result<(), Error> {
        let is_known_from_bundle =
            job.options.resources().is_empty() && job.action != Action::Rollback;
        if !job.action.writes() || job.has_started_writing() || !is_known_from_bundle {
            return Ok(());
        }
        let turn = self.memory.turn_for_large_work().await;
        let sealed = self.retry_store(|| self.store.bundles().bundle(&job.id)).await?;
        let listed = block_in_place(|| {
            let bundle = sealed
                .map_or(Ok(Vec::new().into()), |sealed| {
                    self.keyring.unseal_bundle::<Bundle>(sealed)
                })
                .ok()?
                .into_objects()?;
            let keys =
                bundle.manifests.iter().flat_map(|manifest| manifest.possible_keys(&job.namespace));
            Some(keys.collect::<Vec<Key>>())
        });
        drop(turn);
        let Some(mut keys) = listed else { return Ok(()) };
        if job.may_remove()
            && let Some(release) = job.release_id()
        {
            let inventory_entries =
                self.retry_store(|| self.store.inventories().entries(&release)).await?;
            keys.extend(inventory_entries.iter().map(|entry| entry.object.key()));
        }
        let keys = Arc::new(keys);
        self.retry_store(|| self.store.locks().list_objects(&job.id, Arc::clone(&keys))).await
    }
}
