//! All that comes before a job's action: its caller's rights, its cluster, its objects, and its turn.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use landfall_core::job::{ErrorCode, Failure, State};
use landfall_core::manifest::Objects;
use landfall_core::object::Key;
use landfall_core::options::{Action, ActionSpec};
use landfall_core::rights::{Forbidden, Grant};
use landfall_engine::cluster::Cluster;
use landfall_engine::{Error, Resolver};
use landfall_store::Admission;

use super::Result;
use super::allowance::WAITING_FOR_MEMORY;
use super::end::End;
use super::runner::JobRunner;

/// A job whose turn it is.
pub(super) struct Admitted {
    pub bundle: Objects,
    /// Every object that it may touch.
    pub keys: Arc<Vec<Key>>,
    /// Whether it has gone past older jobs, which it cancels once it has a plan.
    pub supersedes: bool,
}

impl JobRunner<'_> {
    /// The caller's rights as they are now. If it has lost them, the job stops. But what a replace
    /// has deleted is first created, with the rights under which it was deleted.
    pub(super) fn grant(&self) -> Result<Arc<Grant>> {
        let job = &self.job;
        let forbidden = match self.worker.callers.grant(&job.created_by) {
            Some(grant) => match job.check_is_allowed(&grant) {
                Ok(()) => return Ok(grant),
                Err(forbidden) => forbidden,
            },
            None => Forbidden::caller_is_gone(&job.created_by),
        };
        let earlier = self
            .report
            .rows(|rows| rows.iter().find_map(|row| row.checkpoint.replaced_under.clone()));
        let Some(earlier) = earlier else { return Err(forbidden.into()) };
        self.interrupt.cancel(Failure::new(ErrorCode::Forbidden, forbidden.to_string()));
        Ok(Arc::new(*earlier))
    }

    pub(super) fn cluster(&self, grant: &Grant) -> Result<Arc<Cluster>> {
        let name = &self.job.cluster;
        let then = &self.server;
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

    /// Gets the job its objects and locks them, or says what it must wait for.
    pub(super) async fn admit(
        &self,
        spec: &ActionSpec,
        resolver: &Resolver<'_>,
    ) -> Result<ControlFlow<End, Admitted>> {
        let Self { worker, job, .. } = self;
        let supersedes = spec.start().supersede && self.has_older_jobs(resolver.grant).await?;
        let waits_its_turn = job.action != Action::Diff && !supersedes;
        let mut bundle = self.load_bundle().await?;
        if !self.is_prepared(&bundle) {
            // Its objects are not known yet, so it can only queue by release.
            if waits_its_turn {
                let admission = worker
                    .retry_store(|| worker.store.locks().check_release_is_free(&job.id))
                    .await?;
                if let Some(end) = self.end_unless_admitted(admission) {
                    return Ok(ControlFlow::Break(end));
                }
            }
            match self.prepare(bundle, resolver).await? {
                Some(prepared) => bundle = prepared,
                None => return Ok(ControlFlow::Break(End::Requeued(WAITING_FOR_MEMORY))),
            }
        }
        let bundle = bundle
            .into_objects()
            .ok_or_else(|| Error::new(ErrorCode::Internal, "the bundle is not rendered"))?;

        let mut named = resolver.object_keys(&bundle.manifests, spec.targets()).await?;
        named.extend(self.keys_from_the_past(spec, &bundle, resolver).await?);
        let keys = Arc::new(self.with_inventory_keys(named, resolver.grant).await?);
        if job.action != Action::Diff {
            let admission = worker
                .retry_store(|| worker.store.locks().try_lock_objects(&job.id, Arc::clone(&keys)))
                .await?;
            if waits_its_turn && let Some(end) = self.end_unless_admitted(admission) {
                return Ok(ControlFlow::Break(end));
            }
        }
        Ok(ControlFlow::Continue(Admitted { bundle, keys, supersedes }))
    }

    /// The objects that a job touches though it names none of them: delete hooks, and Helm's objects.
    async fn keys_from_the_past(
        &self,
        spec: &ActionSpec,
        bundle: &Objects,
        resolver: &Resolver<'_>,
    ) -> Result<Vec<Key>> {
        if self.job.action != Action::Delete && !self.job.options.takes_over_from_helm() {
            return Ok(Vec::new());
        }
        let past = self.past_if_needed(spec, &bundle.manifests, resolver).await?;
        match &past.helm {
            Some(record) => Ok(record.objects.iter().map(|entry| entry.object.key()).collect()),
            None if self.job.action == Action::Delete => {
                resolver.object_keys(&past.delete_hooks(), None).await
            }
            None => Ok(Vec::new()),
        }
    }

    fn end_unless_admitted(&self, admission: Admission) -> Option<End> {
        let job = self.report.job();
        Some(match admission {
            Admission::Admitted => return None,
            // The other job may turn out to share nothing with this one, so callers are not told.
            Admission::Undecided(other) if job.state() == State::Queued => End::Behind(other),
            Admission::Behind(other) | Admission::Undecided(other) => {
                if job.has_started_writing() || job.queued_behind.as_ref() == Some(&other) {
                    End::Behind(other)
                } else {
                    End::QueuedBehind(other)
                }
            }
        })
    }

    /// Whether `supersede` has anything to cancel.
    async fn has_older_jobs(&self, grant: &Grant) -> Result<bool> {
        let Self { worker, job, .. } = self;
        if job.has_started_writing() {
            return Ok(false);
        }
        let older_jobs = worker.retry_store(|| worker.store.queue().older_jobs(&job.id)).await?;
        for older_job in &older_jobs {
            let visible =
                worker.retry_store(|| worker.store.jobs().get(older_job, &grant.scope)).await?;
            visible.ok_or_else(Forbidden::supersedes_outside_scope)?;
        }
        Ok(!older_jobs.is_empty())
    }

    /// Adds the release's objects to those that the job names, if it may delete them. From here on,
    /// only callers who may see all of both see the job.
    async fn with_inventory_keys(&self, named: Vec<Key>, grant: &Grant) -> Result<Vec<Key>> {
        let Self { worker, job, .. } = self;
        let mut keys = named;
        let mut of_release = Vec::new();
        if job.action != Action::Wait
            && let Some(release) = job.release_id()
        {
            // Even a job that leaves the release's objects alone names them in a warning.
            of_release =
                worker.retry_store(|| worker.store.inventories().namespaces(&release)).await?;
            grant.check_release(&release.to_string(), of_release.iter().map(String::as_str))?;
            if job.may_remove() {
                let read = || worker.store.inventories().entries(&release);
                keys.extend(worker.retry_store(read).await?.iter().map(|entry| entry.object.key()));
            }
        }
        // A limited caller names a Namespace only to delete it, and must go on seeing its job.
        let is_limited = grant.scope.is_limited_to_namespaces();
        let namespaces: BTreeSet<&str> = keys
            .iter()
            .map(|key| if is_limited && key.is_namespace() { &key.name } else { key.namespace() })
            .chain(of_release.iter().map(String::as_str))
            .collect();
        worker.retry_store(|| worker.store.journal().note_namespaces(job, &namespaces)).await?;
        Ok(keys)
    }
}
