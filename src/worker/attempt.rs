//! Takes a claimed job as far as it can go: to its end, or to where it must wait for something.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::Worker;
use super::journal::Journal;
use crate::cluster::Cluster;
use crate::engine::{self, Control, Error, Interrupt, Report, Run};
use crate::job::{Action, Approval, ErrorCode, Failure, Grant, Job, Ledger, Scope, State, Stopped};
use crate::manifest::Bundle;
use crate::object::Key;
use crate::store::{Claim, Handback, SealedBundle, Turn};

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) struct Attempt<'a> {
    pub worker: &'a Worker,
    /// The job as it was claimed.
    pub job: Job,
    pub report: Report,
    pub server: String,
    pub interrupt: Interrupt,
    spent: Duration,
}

/// Says whether the job has been handed back.
pub(super) async fn run(worker: &Worker, claim: Claim, interrupt: Interrupt) -> bool {
    let Claim { id, job, server, last_event, spent, cancellation } = claim;
    let job = match job {
        Ok(job) => job,
        Err(error) => {
            tracing::error!(%error, "the job cannot be run");
            return false;
        }
    };
    cancellation.into_iter().for_each(|why| interrupt.cancel(why));
    let rows = if job.phase.is_some() {
        worker.persist(|| worker.store.rows(&id)).await
    } else {
        Ok(Vec::new())
    };
    let report = Report::new(job.clone(), rows.clone().unwrap_or_default());
    let attempt = Attempt { worker, job, report, server, interrupt, spent };

    let (handed_back, handback) = oneshot::channel();
    let work = async {
        let outcome = match rows {
            Ok(_) => AssertUnwindSafe(attempt.advance()).catch_unwind().await,
            Err(error) => Ok(Err(error)),
        };
        let outcome = outcome.unwrap_or_else(|_| {
            Err(Error::new(ErrorCode::Internal, "landfall has a bug, which its log describes"))
        });
        _ = handed_back.send(attempt.conclude(outcome).await);
        std::future::pending().await
    };
    // If the journal gives up, the job must do nothing more: none of it would be on record.
    tokio::select! {
        biased;
        () = work => false,
        kept = Journal::new(worker, &attempt.report, last_event).keep(handback) => kept.is_ok(),
    }
}

fn forbidden(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::Forbidden, why)
}

impl Attempt<'_> {
    async fn advance(&self) -> Result<Handback> {
        let job = &self.job;
        if job.rollback.is_some() {
            return self.finish_after_rollback().await;
        }
        // A job that has begun to write is stopped by the engine, which knows what it owes.
        if let Some(why) = self.interrupt.cancellation().filter(|_| !job.is_committed()) {
            return Err(Error::Cancelled(Box::new(why)));
        }
        if job.state == State::AwaitingApproval {
            return Err(Error::Cancelled(Box::new(Failure::new(
                ErrorCode::Cancelled,
                "cancelled: nobody approved the plan in time",
            ))));
        }
        if job.state == State::Running {
            self.report.announce("resumed, after the server that ran it stopped", |_| {});
        }
        let grant = self.worker.callers.grant(&job.created_by).ok_or_else(|| {
            forbidden(format!("the caller {} is not configured any more", job.created_by))
        })?;
        grant.check(job).map_err(forbidden)?;
        let cluster = self.cluster(&grant)?;
        let control = Control::new(self.interrupt.clone(), job.options.timeout(), self.spent);
        let run = || {
            Run::new(
                Arc::clone(&cluster),
                Arc::clone(&self.worker.rules),
                self.worker.settings.settle.duration(),
                Arc::clone(&grant),
                self.report.clone(),
                control.clone(),
            )
        };
        let overtakes = self.has_rivals(&grant).await?;
        let queues = job.action != Action::Diff && !overtakes;

        let mut bundle = self.load_bundle().await?;
        if !self.is_prepared(&bundle) {
            if queues
                && let Some(wait) = self.wait_for(
                    self.worker.persist(|| self.worker.store.release_turn(&job.id)).await?,
                )
            {
                return Ok(wait);
            }
            bundle = self.prepare(bundle, &run(), &grant).await?;
        }
        let run = run();
        let keys = Arc::new(self.footprint(&run, &bundle, &grant).await?);
        if job.action != Action::Diff {
            let turn = self
                .worker
                .persist(|| self.worker.store.take_turn(&job.id, Arc::clone(&keys)))
                .await?;
            if queues && let Some(wait) = self.wait_for(turn) {
                return Ok(wait);
            }
        }
        bundle.warnings.iter().for_each(|warning| self.report.warn(None, warning));
        if job.action == Action::Wait {
            return run.wait(&bundle.manifests).await.map(|()| Handback::Finished);
        }

        let plan = run.plan(bundle, self.ledger(&keys, &grant).await?).await?;
        if job.action == Action::Diff {
            return Ok(Handback::Finished);
        }
        if self.needs_approval(&grant) {
            return Ok(self.await_approval());
        }
        if overtakes {
            let why = Failure::new(
                ErrorCode::Superseded,
                format!("cancelled: superseded by job {}", job.id),
            );
            self.worker.persist(|| self.worker.store.cancel_rivals(&job.id, &why)).await?;
            // They may write once more as they stop, so the plan is made again after them.
            self.report
                .announce("superseding the release's older jobs", |job| job.state = State::Queued);
            return Ok(Handback::Again);
        }
        if let Some(release) = job.release_id() {
            let revision = self
                .worker
                .persist(|| self.worker.store.begin_revision(job, &release, &self.server))
                .await?;
            self.report.amend(|job| job.revision = Some(revision));
        }
        run.execute(&plan).await?;
        let ledger = if job.may_remove() {
            self.worker.persist(|| self.worker.store.ledger(job, &keys)).await?
        } else {
            Ledger::default()
        };
        run.finish(&ledger).await.map(|()| Handback::Finished)
    }

    /// Turns the outcome of [`Self::advance`] into the job's last words, if it has ended.
    async fn conclude(&self, outcome: Result<Handback>) -> Handback {
        let written = || self.report.rows(engine::written);
        let stopped = match outcome {
            Ok(Handback::Finished) if self.report.job().state.is_finished() => {
                return Handback::Finished;
            }
            Ok(Handback::Finished) => Ok(()),
            Ok(handback) => return handback,
            Err(Error::Shutdown) => return Handback::Again,
            Err(Error::Cancelled(why)) if self.job.action.writes() => {
                Err(Stopped::Cancelled(why.and(written())))
            }
            Err(Error::Cancelled(why)) => Err(Stopped::Cancelled(*why)),
            Err(error) => {
                let mut failure = self.report.clean(
                    &error
                        .failure()
                        .unwrap_or_else(|| Failure::new(ErrorCode::Internal, error.to_string())),
                );
                let of_rollout = matches!(
                    failure.code,
                    ErrorCode::RolloutFailed | ErrorCode::Timeout | ErrorCode::Superseded
                );
                if self.report.job().is_committed() && !of_rollout {
                    failure = failure.and(written());
                }
                match self.start_rollback(&failure).await {
                    Ok(Some(handback)) => return handback,
                    Err(Error::Shutdown) => return Handback::Again,
                    Ok(None) | Err(_) => Err(Stopped::Failed(failure)),
                }
            }
        };
        self.report.finish(stopped);
        Handback::Finished
    }

    fn cluster(&self, grant: &Grant) -> Result<Arc<Cluster>> {
        let (name, then) = (&self.job.cluster, &self.server);
        let changed = |now: &str| {
            Error::new(
                ErrorCode::ClusterChanged,
                format!(
                    "the cluster {name} was {then} when the job was submitted, and is now {now}"
                ),
            )
        };
        let cluster = self
            .worker
            .clusters
            .get(name, grant.impersonate.as_ref())
            .ok_or_else(|| changed("not configured"))?;
        if cluster.destination.server == *then {
            Ok(cluster)
        } else {
            Err(changed(&cluster.destination.server))
        }
    }

    /// Whether `supersede` has older jobs to cancel.
    async fn has_rivals(&self, grant: &Grant) -> Result<bool> {
        if !self.job.options.supersedes() || self.job.is_committed() {
            return Ok(false);
        }
        let rivals = self.worker.persist(|| self.worker.store.rivals(&self.job.id)).await?;
        for rival in &rivals {
            let visible =
                self.worker.persist(|| self.worker.store.job(rival, &grant.scope)).await?;
            visible.ok_or_else(|| {
                forbidden("supersede would cancel a job that is outside the caller's namespaces")
            })?;
        }
        Ok(!rivals.is_empty())
    }

    async fn load_bundle(&self) -> Result<Bundle> {
        Ok(self.bundle_of(&self.job).await?.unwrap_or_default())
    }

    pub async fn bundle_of(&self, job: &Job) -> Result<Option<Bundle>> {
        let store = &self.worker.store;
        let load = || async {
            let unseal = |sealed: SealedBundle| {
                if sealed.is_small() {
                    store.unseal(sealed)
                } else {
                    block_in_place(|| store.unseal(sealed))
                }
            };
            store.bundle(&job.id).await?.map(unseal).transpose()
        };
        self.worker.persist(load).await
    }

    /// Every object that the job may touch. From here on, only callers who may see them all see the job.
    async fn footprint(&self, run: &Run, bundle: &Bundle, grant: &Grant) -> Result<Vec<Key>> {
        let mut keys = run.footprint(&bundle.manifests).await?;
        let mut named = keys.clone();
        if let Some(release) = self.job.release_id().filter(|_| self.job.action != Action::Wait) {
            let holdings = self.worker.persist(|| self.worker.store.holdings(&release)).await?;
            if holdings.iter().any(|holding| {
                grant.scope.check_namespace(holding.object.namespace.as_deref()).is_err()
            }) {
                return Err(forbidden(format!(
                    "the release {release} has objects outside the caller's namespaces"
                )));
            }
            // Even a job that leaves them alone names them in a warning.
            named.extend(holdings.iter().map(|holding| holding.object.key()));
        }
        self.worker.persist(|| self.worker.store.note_namespaces(&self.job, &named)).await?;
        if self.job.may_remove() {
            keys = named;
        }
        Ok(keys)
    }

    async fn ledger(&self, keys: &[Key], grant: &Grant) -> Result<Ledger> {
        let (job, store, everything) = (&self.job, &self.worker.store, Scope::default());
        let release = match job.release_id() {
            Some(id) => self.worker.persist(|| store.release(&id, &everything)).await?,
            None => None,
        };
        if let Some(release) = release.as_ref().filter(|release| release.server != self.server) {
            let moved = format!(
                "the release {} is on {}, but the cluster {} is now {}",
                release.id(),
                release.server,
                job.cluster,
                self.server
            );
            if !job.options.adopts() {
                let message = format!("{moved}; if only its address has changed, pass adopt=true");
                return Err(Error::new(ErrorCode::ClusterChanged, message));
            }
            self.report.warn(None, &format!("{moved}; adopt=true moves it there"));
        }
        let revision = release.map_or(0, |release| release.revision);
        let ledger = Ledger { revision, ..self.worker.persist(|| store.ledger(job, keys)).await? };
        let touched: HashSet<&Key> = keys.iter().collect();
        let is_touched = |key: &Key| {
            touched.contains(key)
                || touched.contains(&Key { name: Key::ANY.to_owned(), ..key.clone() })
        };
        let adopted =
            ledger.others.iter().filter(|(key, _)| job.options.adopts() && is_touched(key));
        let owners: HashSet<_> = adopted.map(|(_, owner)| owner).collect();
        for owner in owners {
            let visible = self.worker.persist(|| store.release(owner, &grant.scope)).await?;
            visible.ok_or_else(|| forbidden("adopt would take from a release that has objects outside the caller's namespaces"))?;
        }
        Ok(ledger)
    }

    fn wait_for(&self, turn: Turn) -> Option<Handback> {
        let job = self.report.job();
        match turn {
            Turn::Go => None,
            Turn::Undecided(other) if job.state == State::Queued => Some(Handback::Behind(other)),
            Turn::Behind(other) | Turn::Undecided(other) => {
                if job.queued_behind.as_ref() != Some(&other) {
                    self.report.announce(&format!("queued behind job {other}"), |job| {
                        (job.state, job.queued_behind) = (State::Queued, Some(other.clone()))
                    });
                }
                Some(Handback::Behind(other))
            }
        }
    }

    fn needs_approval(&self, grant: &Grant) -> bool {
        let job = &self.job;
        // An automatic rollback was approved along with the deploy that asked for it.
        let required = grant.require_approval && job.rolls_back.is_none();
        (job.options.needs_approval() || required) && !job.is_approved() && !job.is_committed()
    }

    fn await_approval(&self) -> Handback {
        let expires_at = Timestamp::now()
            .checked_add(self.worker.settings.approval_expiry.duration())
            .unwrap_or(Timestamp::MAX);
        let message = format!(
            "awaiting approval until {expires_at:.0}: POST {}/approve",
            self.job.links.this
        );
        self.report.announce(&message, |job| {
            job.state = State::AwaitingApproval;
            job.approval = Some(Approval { expires_at, approved_by: None, approved_at: None });
        });
        Handback::ForApproval(expires_at)
    }
}
