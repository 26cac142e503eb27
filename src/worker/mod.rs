//! Leases jobs, runs each as a task, stores what it reports, delivers callbacks, and sweeps.
//!
//! Jobs run as far as there is memory for them. One that waits for another job or for approval is
//! only a row.
//! Recovery is no special path: a job that was running is leased like any other, and goes on from
//! what it had stored.

mod actions;
mod admission;
mod allowance;
mod announcement;
mod baselines;
mod callbacks;
mod child;
mod children;
mod current;
mod end;
mod freezes;
mod history;
mod input;
mod journal;
mod parent;
mod past;
mod prepare;
mod promotion;
mod release;
mod retry;
mod reuse;
mod ring_report;
mod rollback;
mod runner;
mod status;
mod stored;
mod take_over;
mod upkeep;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use landfall_core::health::Rules;
use landfall_core::job::JobId;
use landfall_core::keyring::Keyring;
use landfall_core::memory::Memory;
use landfall_core::task::{run_sized, supervise};
use landfall_engine::cluster::Clusters;
use landfall_engine::source::Sources;
use landfall_engine::{Error, Interrupt};
use landfall_store::{self as store, Lease, LeasedJob, Store};
use tokio::sync::watch;
use tokio::task::{Id, JoinSet};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::auth::Callers;
use crate::config::{JobSettings, Webhooks};
use crate::status::Checker;

type Result<T, E = Error> = std::result::Result<T, E>;

/// For each commit. So a burst of submits is stored first and run after, and replicas share it.
const LEASES_AT_ONCE: u32 = 4;
/// While a backlog lasts, the number doubles up to this if the database is shared. Its commits are
/// slow, and replicas take turns at them.
const MOST_LEASES_AT_ONCE: u32 = 16;

pub struct Worker {
    pub store: Store,
    pub keyring: Keyring,
    pub clusters: Arc<Clusters>,
    pub callers: Arc<Callers>,
    pub sources: Sources,
    pub rules: Arc<Rules>,
    pub checker: Arc<Checker>,
    pub webhooks: watch::Receiver<Arc<Webhooks>>,
    pub memory: Memory,
    pub settings: JobSettings,
    pub shutdown: CancellationToken,
}

#[derive(Default)]
struct Running {
    tasks: JoinSet<()>,
    interrupts: HashMap<Id, (JobId, Interrupt)>,
}

/// Why a replica that has lost its lease cannot take a new one.
#[derive(Debug, thiserror::Error)]
pub enum ShutOut {
    #[error(
        "the sealing key was rotated while this replica was cut off; start it with the new key"
    )]
    KeyRotated,
    #[error(
        "a newer landfall has upgraded the database while this replica was cut off; upgrade it too"
    )]
    Upgraded,
}

impl Worker {
    /// Returns after a shutdown, once every running job has been handed back.
    pub async fn run(self) -> Result<(), ShutOut> {
        let worker = Arc::new(self);
        loop {
            let lease = worker.store.replica().lease();
            let mut running = Running::default();
            tokio::select! {
                () = lease.guard(worker.work(&lease, &mut running), drop) => {
                    // If this fails, the lease runs out by itself.
                    _ = worker.store.replica().leave().await;
                    return Ok(());
                }
                () = worker.store.replica().keep(&lease) => {}
            }
            tracing::warn!(
                jobs = running.tasks.len(),
                "the lease is lost, and other replicas have its jobs"
            );
            running.tasks.shutdown().await;
            match worker.retry_store(|| worker.store.replica().rejoin()).await {
                Ok(true) => {}
                Ok(false) => return Err(ShutOut::KeyRotated),
                Err(Error::Shutdown) => return Ok(()),
                Err(_) => return Err(ShutOut::Upgraded),
            }
        }
    }

    async fn work(self: &Arc<Self>, lease: &Lease, running: &mut Running) {
        // A task of its own, since it blocks, and this one renews the lease.
        let mut compaction = JoinSet::new();
        let worker = Arc::clone(self);
        compaction.spawn(async move { supervise("compaction", || worker.compact()).await });
        let chores = async {
            tokio::join!(self.sweep(), self.deliver_callbacks(), self.check_releases(lease))
        };
        tokio::join!(self.dispatch(lease, running), self.shutdown.run_until_cancelled(chores));
    }

    async fn dispatch(self: &Arc<Self>, lease: &Lease, running: &mut Running) {
        let mut second = interval(Duration::from_secs(1));
        second.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_more = false;
        let mut at_once = LEASES_AT_ONCE;
        loop {
            tokio::select! {
                biased;
                () = self.shutdown.cancelled() => break,
                Some(ended) = running.tasks.join_next_with_id() => {
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    running.interrupts.remove(&id);
                    continue;
                }
                () = self.store.work() => {}
                _ = second.tick() => {}
                () = std::future::ready(()), if has_more => {}
            }
            let outcome = self.take_up(lease, running, at_once).await;
            has_more = outcome
                .inspect_err(|error| tracing::error!(%error, "cannot look for work"))
                .unwrap_or(false);
            at_once = if has_more && self.store.is_shared() {
                MOST_LEASES_AT_ONCE.min(at_once * 2)
            } else {
                LEASES_AT_ONCE
            };
        }
        while running.tasks.join_next().await.is_some() {}
    }

    /// Passes cancels on and starts some jobs. Says whether more may be due.
    async fn take_up(
        self: &Arc<Self>,
        lease: &Lease,
        running: &mut Running,
        at_once: u32,
    ) -> Result<bool, store::Error> {
        for (cancelled, why) in self.store.leased_jobs().cancellations().await? {
            let interrupts = running.interrupts.values().filter(|(job, _)| *job == cancelled);
            interrupts.for_each(|(_, interrupt)| interrupt.cancel(why.clone()));
        }
        let leased_jobs = self.store.leased_jobs().take_due(at_once).await?;
        let has_more = leased_jobs.len() == at_once as usize;
        for leased in leased_jobs {
            let id = leased.id.clone();
            let interrupt = Interrupt::new(self.shutdown.clone());
            let run = Arc::clone(self).run_job(leased, interrupt.clone(), lease.clone());
            let task =
                running.tasks.spawn(run.instrument(tracing::info_span!("job", job_id = %id)));
            running.interrupts.insert(task.id(), (id, interrupt));
        }
        Ok(has_more)
    }

    async fn run_job(self: Arc<Self>, mut leased: LeasedJob, interrupt: Interrupt, lease: Lease) {
        let id = leased.id.clone();
        let paused = |pause| interrupt.exclude_from_timeout(pause);
        let runner = async {
            let allowance = match &leased.job {
                Ok(job) => {
                    leased.cancellation.iter().for_each(|why| interrupt.cancel(why.clone()));
                    let reserve =
                        self.reserve_memory(job, leased.size, &mut leased.last_event, &interrupt);
                    lease.guard(reserve.boxed(), paused).await
                }
                Err(error) => {
                    tracing::error!(%error, "the job cannot be run");
                    return false;
                }
            };
            let Ok(allowance) = allowance else { return false };
            let job = runner::run(&self, leased, &allowance, interrupt.clone());
            let job = retry::INTERRUPT.scope(interrupt.clone(), job).boxed();
            // The guard is inside, so that it sees every step.
            run_sized(lease.guard(job, paused), || allowance.bundle_size()).await
        };
        let is_released = AssertUnwindSafe(runner).catch_unwind().await.unwrap_or(false);
        if !is_released && !self.shutdown.is_cancelled() {
            _ = self.retry_store(|| self.store.leased_jobs().requeue_after_a_minute(&id)).await;
        }
    }
}
