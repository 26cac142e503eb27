//! Takes a claimed job as far as it can go: to its end, or to where it must wait for something.

use std::collections::{BTreeSet, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::Worker;
use super::allowance::{Allowance, WAITING_FOR_MEMORY};
use super::history::Contents;
use super::journal::Journal;
use crate::cluster::Cluster;
use crate::engine::{self, Control, Error, Interrupt, Report, Run};
use crate::job::{
    Action, ErrorCode, Failure, Grant, Inventory, Job, ReleaseId, Scope, State, Stopped, Transition,
};
use crate::manifest::{Bundle, Objects};
use crate::object::Key;
use crate::store::{Admission, LeasedJob, Next};
use crate::text::nearest;

const MOST_CRASHES: i64 = 6;

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) struct JobRunner<'a> {
    pub worker: &'a Worker,
    /// The job as it was claimed.
    pub job: Job,
    pub report: Report,
    pub server: String,
    pub interrupt: Interrupt,
    pub allowance: &'a Allowance,
    spent: Duration,
}

/// Says whether the job has been handed back.
pub(super) async fn run(
    worker: &Worker,
    leased: LeasedJob,
    allowance: &Allowance,
    interrupt: Interrupt,
) -> bool {
    let LeasedJob { id, job: Ok(job), is_damaged, server, last_event, spent, crashes, .. } = leased
    else {
        return false;
    };

    let rows = if job.phase().is_some() {
        worker.retry_store(|| worker.store.rows(&id, &worker.keyring)).await
    } else {
        Ok(Vec::new())
    };
    let (rows, loaded) = rows.map_or_else(|error| (Vec::new(), Err(error)), |rows| (rows, Ok(())));
    let report = Report::new(job.clone(), rows);
    let runner = JobRunner { worker, job, report, server, interrupt, allowance, spent };

    let (next_sender, next) = oneshot::channel();
    let work = async {
        let outcome = match loaded {
            Ok(()) if is_damaged => Ok(Ok(runner.end_as_damaged())),
            Ok(()) if crashes >= MOST_CRASHES && runner.job.rollback.is_none() => {
                let message = format!(
                    "the server has died {crashes} times in a row while running this job, so it is given up; if the server ran out of memory, split the bundle or give the server more"
                );
                Ok(Err(Error::new(ErrorCode::Internal, message)))
            }
            Ok(()) => AssertUnwindSafe(runner.advance()).catch_unwind().await,
            Err(error) => Ok(Err(error)),
        };
        let outcome = outcome.unwrap_or_else(|_| {
            Err(Error::new(ErrorCode::Internal, "landfall has a bug, which its log describes"))
        });
        let outcome = runner.blame_cluster_for_timeout(outcome).await;
        _ = next_sender.send(runner.conclude(outcome).await);
        std::future::pending().await
    };
    // If the journal gives up, the job must do nothing more: none of it would be on record.
    tokio::select! {
        biased;
        () = work => false,
        kept = Journal::new(worker, &runner.report, last_event, crashes).keep(next) => kept.is_ok(),
    }
}

fn forbidden(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::Forbidden, why)
}

impl JobRunner<'_> {
    async fn advance(&self) -> Result<Next> {
        let job = &self.job;
        if job.rollback.is_some() {
            return self.finish_after_rollback().await;
        }
        // A job that has begun to write is stopped by the engine, which knows what it owes.
        if let Some(why) = self.interrupt.cancellation().filter(|_| !job.has_started_writing()) {
            return Err(Error::Cancelled(Box::new(why)));
        }
        if job.state() == State::AwaitingApproval {
            return Err(Error::Cancelled(Box::new(Failure::new(
                ErrorCode::Cancelled,
                "cancelled: nobody approved the plan in time",
            ))));
        }
        if job.state() == State::Running {
            self.report.announce("resumed, after the server that ran it stopped");
        }
        let grant = self.grant()?;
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
        let supersedes = self.has_older_jobs(&grant).await?;
        let queues = job.action != Action::Diff && !supersedes;

        let mut bundle = self.load_bundle().await?;
        if !self.is_prepared(&bundle) {
            if queues
                && let Some(wait) = self.wait_for(
                    self.worker
                        .retry_store(|| self.worker.store.check_release_is_free(&job.id))
                        .await?,
                )
            {
                return Ok(wait);
            }
            let Some(prepared) = self.prepare(bundle, &run(), &grant).await? else {
                self.report.transition(WAITING_FOR_MEMORY, |job, now| {
                    job.transition(Transition::Queue, now)
                })?;
                return Ok(Next::Again);
            };
            bundle = prepared;
        }
        let run = run();
        let bundle = bundle
            .into_objects()
            .ok_or_else(|| Error::new(ErrorCode::Internal, "the bundle is not rendered"))?;
        let keys = Arc::new(self.object_keys(&run, &bundle, &grant).await?);
        if job.action != Action::Diff {
            let turn = self
                .worker
                .retry_store(|| self.worker.store.try_lock_objects(&job.id, Arc::clone(&keys)))
                .await?;
            if queues && let Some(wait) = self.wait_for(turn) {
                return Ok(wait);
            }
        }
        bundle.warnings.iter().for_each(|warning| self.report.warn(None, warning));
        if job.action == Action::Wait {
            let wait = run.find_awaited(bundle.manifests).await?;
            self.allowance.settle_for(wait.size);
            return run.wait(wait).await.map(|()| Next::Finished);
        }

        let release = self.release_to_revise(&grant).await?;
        let contents = release.as_ref().map(|_| Contents::of(&bundle.manifests));
        self.warn_if_no_target().await?;
        let plan = run.plan(bundle, self.inventory(&keys, &grant).await?).await?;
        if job.action == Action::Diff {
            return Ok(Next::Finished);
        }
        if self.needs_approval(&grant) {
            return Ok(self.await_approval());
        }
        if supersedes {
            let why = Failure::new(
                ErrorCode::Superseded,
                format!("cancelled: superseded by job {}", job.id),
            );
            self.worker.retry_store(|| self.worker.store.cancel_older_jobs(&job.id, &why)).await?;
            // They may write once more as they stop, so the plan is made again after them.
            self.report.transition("superseding the release's older jobs", |job, now| {
                job.transition(Transition::Queue, now)
            })?;
            return Ok(Next::Again);
        }
        if let Some((release, contents)) = release.zip(contents) {
            let snapshot = self.snapshot(&release, &run, &plan, contents).await?;
            let begin = || self.worker.store.begin_revision(job, &release, &self.server, &snapshot);
            let revision = self.worker.retry_store(begin).await?;
            self.report.update_job(|job| job.revision = Some(revision));
        }
        run.execute(&plan).await?;
        let inventory =
            if job.may_remove() { self.read_inventory(&keys).await? } else { Inventory::default() };
        run.finish(&inventory).await.map(|()| Next::Finished)
    }

    fn end_as_damaged(&self) -> Next {
        let damage =
            "the stored job is damaged; what it has written stays, and is on its release's record";
        _ = self.report.finish(Err(match self.interrupt.cancellation() {
            Some(why) => Stopped::Cancelled(why.and(damage)),
            None => Stopped::Failed(Failure::new(ErrorCode::Internal, damage)),
        }));
        Next::Finished
    }

    /// A request or a watch that is never answered brings no error, so the cluster is asked once more.
    async fn blame_cluster_for_timeout(&self, outcome: Result<Next>) -> Result<Next> {
        let timeout = match &outcome {
            Err(error) if error.is(ErrorCode::Timeout) => error,
            _ => return outcome,
        };
        let Some(cluster) = self.worker.clusters.get(&self.job.cluster, None) else {
            return outcome;
        };
        match self.worker.shutdown.run_until_cancelled(cluster.outage()).await.flatten() {
            Some(outage) => Err(outage.and(timeout.to_string()).into()),
            None => outcome,
        }
    }

    /// Turns the outcome of [`Self::advance`] into the job's last words, if it has ended.
    async fn conclude(&self, outcome: Result<Next>) -> Next {
        let written = || self.report.rows(engine::written);
        let stopped = match outcome {
            Ok(Next::Finished) if self.report.job().state().is_finished() => {
                return Next::Finished;
            }
            Ok(Next::Finished) => Ok(()),
            Ok(next) => return next,
            Err(Error::Shutdown) => return Next::Again,
            Err(Error::Cancelled(why)) if why.code == ErrorCode::Forbidden => {
                Err(Stopped::Failed(why.and(written())))
            }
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
                if self.report.job().has_started_writing() && !of_rollout {
                    failure = failure.and(written());
                }
                match self.start_rollback(&failure).await {
                    Ok(Some(next)) => return next,
                    Err(Error::Shutdown) => return Next::Again,
                    Ok(None) | Err(_) => Err(Stopped::Failed(failure)),
                }
            }
        };
        _ = self.report.finish(stopped);
        Next::Finished
    }

    /// The caller's rights as they are now. If it has lost them, the job stops. But what a replace
    /// has deleted is first created, with the rights under which it was deleted.
    fn grant(&self) -> Result<Arc<Grant>> {
        let caller = &self.job.created_by;
        let grant = self
            .worker
            .callers
            .grant(caller)
            .ok_or_else(|| format!("the caller {caller} is not configured any more"));
        grant.and_then(|grant| grant.check(&self.job).map(|()| grant)).or_else(|why| {
            let earlier = self
                .report
                .rows(|rows| rows.iter().find_map(|row| row.checkpoint.replaced_under.clone()));
            let earlier = earlier.ok_or_else(|| forbidden(&why))?;
            self.interrupt.cancel(Failure::new(ErrorCode::Forbidden, why));
            Ok(Arc::new(*earlier))
        })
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

    /// The release of which the job has yet to make a revision. Deleting from none makes none.
    async fn release_to_revise(&self, grant: &Grant) -> Result<Option<ReleaseId>> {
        let (job, store) = (&self.job, &self.worker.store);
        let release = job.release_id().filter(|_| job.action.writes() && job.revision.is_none());
        let Some(id) = release.as_ref().filter(|_| job.action == Action::Delete) else {
            return Ok(release);
        };
        let names = || store.release_names(&id.cluster, &id.namespace, &grant.scope);
        let names = self.worker.retry_store(names).await?;
        if names.contains(&id.name) {
            return Ok(release);
        }
        let meant = nearest(&id.name, names.iter().map(String::as_str));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        self.report
            .warn(None, &format!("there is no release {id} in the cluster {}{hint}", id.cluster));
        Ok(None)
    }

    /// Whether `supersede` has older jobs to cancel.
    async fn has_older_jobs(&self, grant: &Grant) -> Result<bool> {
        if !self.job.options.supersedes() || self.job.has_started_writing() {
            return Ok(false);
        }
        let older_jobs =
            self.worker.retry_store(|| self.worker.store.older_jobs(&self.job.id)).await?;
        for older_job in &older_jobs {
            let visible =
                self.worker.retry_store(|| self.worker.store.job(older_job, &grant.scope)).await?;
            visible.ok_or_else(|| {
                forbidden("supersede would cancel a job that is outside the caller's namespaces")
            })?;
        }
        Ok(!older_jobs.is_empty())
    }

    /// Every object that the job may touch. From here on, only callers who may see them all see the job.
    async fn object_keys(&self, run: &Run, bundle: &Objects, grant: &Grant) -> Result<Vec<Key>> {
        let mut keys = run.object_keys(&bundle.manifests).await?;
        let mut named = keys.clone();
        if let Some(release) = self.job.release_id().filter(|_| self.job.action != Action::Wait) {
            let inventory_entries =
                self.worker.retry_store(|| self.worker.store.inventory_entries(&release)).await?;
            if inventory_entries.iter().any(|entry| {
                grant.scope.check_namespace(entry.object.namespace.as_deref()).is_err()
            }) {
                return Err(forbidden(format!(
                    "the release {release} has objects outside the caller's namespaces"
                )));
            }
            // Even a job that leaves them alone names them in a warning.
            named.extend(inventory_entries.iter().map(|entry| entry.object.key()));
        }
        // A limited caller names a Namespace only to delete it, and must go on seeing its job.
        let is_limited = grant.scope.namespaces.is_some();
        let namespaces: BTreeSet<&str> = named
            .iter()
            .map(|key| if is_limited && key.is_namespace() { &key.name } else { key.namespace() })
            .collect();
        self.worker
            .retry_store(|| self.worker.store.note_namespaces(&self.job, &namespaces))
            .await?;
        if self.job.may_remove() {
            keys = named;
        }
        Ok(keys)
    }

    async fn inventory(&self, keys: &[Key], grant: &Grant) -> Result<Inventory> {
        let (job, store, everything) = (&self.job, &self.worker.store, Scope::default());
        let release = match job.release_id() {
            Some(id) => self.worker.retry_store(|| store.release(&id, &everything)).await?,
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
        let inventory = self.read_inventory(keys).await?;
        let touched: HashSet<&Key> = keys.iter().collect();
        let is_touched = |key: &Key| {
            touched.contains(key)
                || touched.contains(&Key { name: Key::ANY.to_owned(), ..key.clone() })
        };
        let adopted =
            inventory.others.iter().filter(|(key, _)| job.options.adopts() && is_touched(key));
        let owners: HashSet<_> = adopted.map(|(_, owner)| owner).collect();
        for owner in owners {
            let visible = self.worker.retry_store(|| store.release(owner, &grant.scope)).await?;
            visible.ok_or_else(|| forbidden("adopt would take from a release that has objects outside the caller's namespaces"))?;
        }
        Ok(inventory)
    }

    async fn read_inventory(&self, keys: &[Key]) -> Result<Inventory> {
        let store = &self.worker.store;
        let mut inventory = self.worker.retry_store(|| store.inventory(&self.job, keys)).await?;
        if self.job.may_remove() {
            let read = || store.collections_of_other_releases(&self.job);
            inventory.used_by_other_releases = self.worker.retry_store(read).await?;
        }
        Ok(inventory)
    }

    fn wait_for(&self, turn: Admission) -> Option<Next> {
        let job = self.report.job();
        match turn {
            Admission::Admitted => None,
            Admission::Undecided(other) if job.state() == State::Queued => {
                Some(Next::Behind(other))
            }
            Admission::Behind(other) | Admission::Undecided(other) => {
                if job.queued_behind.as_ref() != Some(&other) {
                    _ = self.report.transition(
                        &format!("queued behind job {other}"),
                        |job, now| {
                            job.queued_behind = Some(other.clone());
                            job.transition(Transition::Queue, now)
                        },
                    );
                }
                Some(Next::Behind(other))
            }
        }
    }

    fn needs_approval(&self, grant: &Grant) -> bool {
        let job = &self.job;
        // An automatic rollback was approved along with the deploy that asked for it.
        let required = grant.require_approval && job.rolls_back.is_none();
        (job.options.needs_approval() || required)
            && !job.is_approved()
            && !job.has_started_writing()
    }

    fn await_approval(&self) -> Next {
        let expires_at = Timestamp::now()
            .checked_add(self.worker.settings.approval_expiry.duration())
            .unwrap_or(Timestamp::MAX);
        let message = format!(
            "awaiting approval until {expires_at:.0}: POST {}/approve",
            self.job.links.this
        );
        _ = self.report.transition(&message, |job, now| job.await_approval(expires_at, now));
        Next::ForApproval(expires_at)
    }
}
