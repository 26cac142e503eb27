//! Gets a job its objects: from the store, Git, a renderer or a revision.

use tokio::task::block_in_place;

use super::runner::{JobRunner, Result};
use crate::engine::{Error, Run};
use crate::job::{Action, ErrorCode, Grant, JobId};
use crate::keyring::SealedBundle;
use crate::manifest::{Bundle, Checkout, Manifest};
use crate::store;

impl JobRunner<'_> {
    /// A missing bundle must not read as an empty one, from which a prune would delete everything.
    pub(super) async fn load_bundle(&self) -> Result<Bundle> {
        match self.bundle_of(&self.job.id).await? {
            Some(bundle) => Ok(bundle),
            None if !self.job.needs_bundle() => Ok(Vec::new().into()),
            None => Err(Error::new(
                ErrorCode::Internal,
                "the stored bundle is missing; post the manifests again",
            )),
        }
    }

    pub(super) async fn bundle_of(&self, job: &JobId) -> Result<Option<Bundle>> {
        self.unsealed(|| self.worker.store.bundle(job)).await
    }

    pub(super) async fn manifests_of(&self, job: &JobId) -> Result<Option<Vec<Manifest>>> {
        Ok(self
            .bundle_of(job)
            .await?
            .and_then(Bundle::into_objects)
            .map(|objects| objects.manifests))
    }

    pub(super) async fn unsealed<F>(&self, read: impl Fn() -> F) -> Result<Option<Bundle>>
    where
        F: Future<Output = std::result::Result<Option<SealedBundle>, store::Error>>,
    {
        let keyring = &self.worker.keyring;
        let unseal = |sealed: SealedBundle| {
            if sealed.is_small() {
                keyring.unseal_bundle(sealed)
            } else {
                block_in_place(|| keyring.unseal_bundle(sealed))
            }
        };
        self.worker.retry_store(|| async { Ok(read().await?.map(unseal).transpose()?) }).await
    }

    pub(super) fn seal(&self, bundle: &Bundle) -> SealedBundle {
        block_in_place(|| self.worker.keyring.seal_bundle(bundle))
    }

    pub(super) fn is_prepared(&self, bundle: &Bundle) -> bool {
        let is_unrestored = self.job.action == Action::Rollback
            && (bundle.known_manifests().is_empty() || self.job.restores_revision.is_none());
        matches!(bundle, Bundle::Objects(_)) && !is_unrestored
    }

    /// The result is stored, so that a restart, a retry or a rollback has the very same objects.
    /// `None` if the job must wait for the memory to plan with it.
    pub(super) async fn prepare(
        &self,
        mut bundle: Bundle,
        run: &Run,
        grant: &Grant,
    ) -> Result<Option<Bundle>> {
        if self.job.action == Action::Rollback {
            bundle = self.bundle_to_restore(run, grant).await?;
        }
        if let Bundle::Checkout(checkout) = &bundle {
            bundle = self.fetch(checkout, run).await?;
        }
        if let Bundle::Template { template, mut beside } = bundle {
            run.render(&self.worker.sources, &template, &mut beside).await?;
            bundle = Bundle::Objects(beside);
        }
        let (sealed, size) = (self.seal(&bundle), block_in_place(|| bundle.size()));
        let admitted = self.allowance.try_grow(size).then_some(bundle);
        self.worker
            .retry_store(|| self.worker.store.replace_bundle(&self.job, &sealed, size))
            .await?;
        Ok(admitted)
    }

    async fn fetch(&self, checkout: &Checkout, run: &Run) -> Result<Bundle> {
        let (name, store) = (&checkout.repository, &self.worker.store);
        // The queue orders a hook's jobs, but not those that supersede, so another may get in between.
        loop {
            let last = self.worker.retry_store(|| store.webhook_head(name)).await?;
            let (bundle, commit) = run.fetch(&self.worker.sources, checkout, last.as_ref()).await?;
            if self
                .worker
                .retry_store(|| store.move_webhook_head(name, last.as_ref(), &commit))
                .await?
            {
                return Ok(bundle);
            }
        }
    }
}
