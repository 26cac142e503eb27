//! Keeps the server's memory within `limits.memory_bytes`. All estimates of what work takes are here.
//!
//! What is held for long, such as a running job or a body that is arriving, is reserved from a
//! [`Budget`] first. What is brief but of unknown size, such as parsing, is tried within a small
//! limit. If it turns out to be larger, it is done again as [`LargeWork`], one at a time.

mod budget;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

use crate::manifest::Limits;

pub use budget::{Budget, Reservation};

/// Work on this much, once it is parsed, is not large.
pub const SMALL_WORK_BYTES: usize = 8 << 20;
/// The same for unpacking and rendering, of which only a few run at once.
const SMALL_RENDER_BYTES: usize = 32 << 20;
const BRIEF_WORK_AT_ONCE: usize = 4;
/// The same for a webhook's body, which anyone can send.
pub const SMALL_WEBHOOK_BYTES: usize = 64 << 10;
/// What a job or a status check takes whatever its bundle: its futures, and the pods that it reads.
const TASK_BYTES: usize = 256 << 10;

/// A plan holds each manifest, the live object with its `managedFields`, and both sides of the diff.
fn to_plan(bundle_size: usize) -> usize {
    bundle_size.saturating_mul(5).saturating_add(TASK_BYTES)
}

/// A status check holds each live object with its `managedFields`, and perhaps its baseline.
fn to_check(bundle_size: usize) -> usize {
    bundle_size.saturating_mul(4).saturating_add(TASK_BYTES)
}

/// The permit to do large work, of which there is one. Its holder must not wait for a [`Budget`].
pub type LargeWork = OwnedMutexGuard<()>;

#[derive(Clone)]
pub struct Memory {
    /// For jobs and status checks.
    jobs: Budget,
    /// For the bodies of uploads, and diffs on their way to a client.
    pub transfers: Budget,
    /// Apart from the others, since anyone can send one.
    pub webhooks: Budget,
    for_renders: usize,
    large_work: Arc<Mutex<()>>,
    brief_work: Arc<Semaphore>,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        let sixteenths = |count: usize| Budget::new(bytes / 16 * count);
        Self {
            jobs: sixteenths(13),
            transfers: sixteenths(2),
            webhooks: sixteenths(1),
            for_renders: bytes / 16,
            large_work: Arc::default(),
            brief_work: Arc::new(Semaphore::new(BRIEF_WORK_AT_ONCE)),
        }
    }

    /// For renders that are kept to be reused. It comes on top of the budgets.
    pub fn for_renders(&self) -> usize {
        self.for_renders
    }

    pub async fn large_work(&self) -> LargeWork {
        Arc::clone(&self.large_work).lock_owned().await
    }

    /// Runs `work` within small limits. If `is_too_large` says so of its error, it is run again
    /// within `limits`, as large work. That can take long to begin, so `let_go` first frees whatever
    /// small work waits for.
    pub async fn small_or_large<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        limits: Limits,
        is_too_large: fn(&E) -> bool,
        let_go: impl FnOnce(),
        work: impl Fn(Limits) -> F,
    ) -> Result<T, E> {
        match work(limits.within(SMALL_RENDER_BYTES)).await {
            Err(error) if is_too_large(&error) && limits.unpacked_bytes > SMALL_RENDER_BYTES => {
                let_go();
                let _alone = self.large_work().await;
                work(limits).await
            }
            outcome => outcome,
        }
    }

    /// The permit to read what a job can claim only once it knows its size. Its holder must not wait for a network.
    pub async fn brief_work(&self) -> impl Sized {
        self.brief_work.acquire().await
    }

    /// [`Self::small_or_large`] as [brief work](Self::brief_work).
    pub async fn unpack<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        limits: Limits,
        is_too_large: fn(&E) -> bool,
        work: impl Fn(Limits) -> F,
    ) -> Result<T, E> {
        let permit = self.brief_work().await;
        self.small_or_large(limits, is_too_large, || drop(permit), work).await
    }

    /// The permit, if work on this many bytes needs it. 0 is a size that is not known.
    pub async fn large_work_for(&self, bytes: usize) -> Option<LargeWork> {
        if (1..=SMALL_WORK_BYTES).contains(&bytes) { None } else { Some(self.large_work().await) }
    }

    pub async fn reserve_for_check(&self, bundle_size: usize) -> Reservation {
        self.jobs.reserve(to_check(bundle_size)).await
    }

    pub fn try_reserve_for_check(&self, bundle_size: usize) -> Option<Reservation> {
        self.jobs.try_reserve(to_check(bundle_size))
    }

    pub async fn reserve_for_job(&self, bundle_size: usize) -> JobMemory {
        self.job_memory(self.jobs.reserve(to_plan(bundle_size)).await, bundle_size)
    }

    pub fn try_reserve_for_job(&self, bundle_size: usize) -> Option<JobMemory> {
        Some(self.job_memory(self.jobs.try_reserve(to_plan(bundle_size))?, bundle_size))
    }

    /// For a job that opens no bundle.
    pub fn nothing_for_job(&self) -> JobMemory {
        self.job_memory(self.jobs.nothing(), 0)
    }

    /// Whether smaller jobs may pass this one while it waits for memory.
    pub fn is_large_job(&self, bundle_size: usize) -> bool {
        self.jobs.is_large(to_plan(bundle_size))
    }

    fn job_memory(&self, reservation: Reservation, bundle_size: usize) -> JobMemory {
        JobMemory {
            budget: self.jobs.clone(),
            reservation: reservation.into(),
            bundle_size: bundle_size.into(),
            claimed: AtomicUsize::default(),
        }
    }
}

/// What one running job has reserved.
pub struct JobMemory {
    budget: Budget,
    reservation: parking_lot::Mutex<Reservation>,
    bundle_size: AtomicUsize,
    claimed: AtomicUsize,
}

/// The job must give up what it holds, and start again once there is room for its
/// [`JobMemory::bundle_size`]. If it waited here, jobs could all wait for one another.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("there is no room within `limits.memory_bytes`")]
pub struct NoRoom;

impl JobMemory {
    pub fn bundle_size(&self) -> usize {
        self.bundle_size.load(Ordering::Relaxed)
    }

    /// For a bundle that has been rendered or restored. False if there is no room for it now.
    pub fn try_grow(&self, bundle_size: usize) -> bool {
        self.bundle_size.fetch_max(bundle_size, Ordering::Relaxed);
        self.reservation.lock().try_grow(to_plan(bundle_size))
    }

    /// For what the job is about to fetch, unpack or look up, besides what it has claimed before.
    pub fn claim(&self, bytes: usize) -> Result<(), NoRoom> {
        let claimed = self.claimed.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        if self.try_grow(claimed) { Ok(()) } else { Err(NoRoom) }
    }

    /// For a wait, which from now on holds only this many bytes.
    pub fn resize_to(&self, bytes: usize) {
        self.reservation.lock().resize(TASK_BYTES + bytes);
    }

    /// Whether its plan takes more than can be reserved, and so is [`LargeWork`].
    pub fn plans_as_large_work(&self) -> bool {
        self.budget.is_oversized(to_plan(self.bundle_size()))
    }
}
