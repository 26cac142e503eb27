//! A job's release: the inventory that it plans against, and whether it makes a revision.

use std::collections::HashSet;

use futures::future::BoxFuture;
use landfall_core::job::Role;
use landfall_core::job::{ErrorCode, Failure, Inventory, ReleaseId};
use landfall_core::object::{CRD, Collection, Key, NAMESPACE};
use landfall_core::options::{Action, RemovalSpec};
use landfall_core::rights::{Forbidden, Grant, Scope};
use landfall_core::text::nearest;
use landfall_engine::{Error, Fence};

use super::Result;
use super::runner::JobRunner;

impl JobRunner<'_> {
    /// The release of which the job has yet to make a revision. Deleting from none makes none.
    pub(super) async fn release_to_revise(&self, grant: &Grant) -> Result<Option<ReleaseId>> {
        let job = &self.job;
        let store = &self.worker.store;
        let Some(id) = job.release_id() else { return Ok(None) };
        if !job.action.writes() || job.revision.is_some() {
            return Ok(None);
        }
        if job.action != Action::Delete {
            return Ok(Some(id));
        }
        let names = || store.releases().names(&id.cluster, &id.namespace, &grant.scope);
        let names = self.worker.retry_store(names).await?;
        if names.contains(&id.name) {
            return Ok(Some(id));
        }
        let meant = nearest(&id.name, names.iter().map(String::as_str));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        self.report
            .warn(None, &format!("there is no release {id} in the cluster {}{hint}", id.cluster));
        Ok(None)
    }

    /// It fails if the release is on another server, or if the caller may not see a release that
    /// the job would adopt from.
    pub(super) async fn checked_inventory(
        &self,
        keys: &[Key],
        spec: RemovalSpec,
        grant: &Grant,
    ) -> Result<Inventory> {
        let job = &self.job;
        let store = &self.worker.store;
        let everything = Scope::default();
        let release = match job.release_id() {
            Some(id) => self.worker.retry_store(|| store.releases().get(&id, &everything)).await?,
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
            if !spec.adopt {
                let message = format!("{moved}; if only its address has changed, pass adopt=true");
                return Err(Error::new(ErrorCode::ClusterChanged, message));
            }
            self.report.warn(None, &format!("{moved}; adopt=true moves it there"));
        }
        let mut inventory = self.read_inventory(keys).await?;
        if let Some(release) = &release {
            inventory.is_preview = release.has_ttl;
            inventory.owns_namespace = release.owns_namespace;
            let starts_anew = release.is_deleted && inventory.own.is_empty();
            if job.options.ttl.is_some() && !release.has_ttl && !starts_anew {
                let message = format!(
                    "the release {} did not begin with `ttl`, so it cannot be given one; use a new release",
                    release.id()
                );
                return Err(Error::new(ErrorCode::Forbidden, message));
            }
        }
        let touched: HashSet<&Key> = keys.iter().collect();
        let is_touched = |key: &Key| {
            touched.contains(key)
                || touched.contains(&Key { name: Key::ANY.to_owned(), ..key.clone() })
        };
        let adopted = inventory.others.iter().filter(|(key, _)| spec.adopt && is_touched(key));
        let owners: HashSet<_> = adopted.map(|(_, owner)| owner).collect();
        for owner in owners {
            let visible =
                self.worker.retry_store(|| store.releases().get(owner, &grant.scope)).await?;
            visible.ok_or_else(Forbidden::adopts_outside_scope)?;
        }
        Ok(inventory)
    }

    /// The delete that a `ttl` has caused gives way to a deploy that has got in ahead of it.
    pub(super) async fn check_still_expired(&self) -> Result<()> {
        let job = &self.job;
        if let Some(release) = job.release_id().filter(|_| matches!(job.role(), Role::Expiry(_)))
            && !self
                .worker
                .retry_store(|| self.worker.store.expiries().has_expired(&release))
                .await?
        {
            let why = "cancelled: the release has been deployed or deleted since it expired";
            return Err(Error::Cancelled(Box::new(Failure::new(ErrorCode::Superseded, why))));
        }
        Ok(())
    }

    async fn read_inventory(&self, keys: &[Key]) -> Result<Inventory> {
        let Self { worker, job, .. } = self;
        let read = || async {
            let mut inventory = worker.store.inventories().for_job(job, keys).await?;
            let holds_others = |key: &Key| matches!(key.group_kind(), NAMESPACE | CRD);
            // An expiry deletes a Namespace that is in no inventory.
            let may_delete_container = job.action == Action::Delete
                || keys.iter().chain(inventory.own.keys()).any(holds_others);
            if job.options.allow_data_loss == Some(true) && may_delete_container {
                worker.store.inventories().add_neighbours(job, &mut inventory).await?;
            }
            Ok(inventory)
        };
        worker.retry_store(read).await
    }
}

/// A fence in the queue.
pub(super) struct QueueFence<'a> {
    pub runner: &'a JobRunner<'a>,
    pub keys: &'a [Key],
}

impl Fence for QueueFence<'_> {
    fn put_up<'a>(&'a self, contents: &'a Collection) -> BoxFuture<'a, Result<Option<Inventory>>> {
        let JobRunner { worker, job, .. } = self.runner;
        Box::pin(async move {
            if worker.retry_store(|| worker.store.locks().fence(&job.id, contents)).await? {
                return Ok(None);
            }
            self.runner.read_inventory(self.keys).await.map(Some)
        })
    }
}
