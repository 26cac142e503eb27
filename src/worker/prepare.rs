//! Gets a job its objects: from the store, Git, a renderer or a revision.

use tokio::task::block_in_place;

use super::Result;
use super::runner::JobRunner;
use crate::engine::{Error, Past, Renderer, Resolver};
use crate::job::ErrorCode;
use crate::manifest::{Bundle, Checkout, Tool};
use crate::options::Action;

impl JobRunner<'_> {
    /// A missing bundle must not read as an empty one, from which a prune would delete everything.
    pub(super) async fn load_bundle(&self) -> Result<Bundle> {
        match self.worker.bundle_of(&self.job.id).await? {
            Some(bundle) => Ok(bundle),
            None if !self.job.needs_bundle() => Ok(Vec::new().into()),
            None => Err(Error::new(
                ErrorCode::Internal,
                "the stored bundle is missing; post the manifests again",
            )),
        }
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
        resolver: &Resolver<'_>,
    ) -> Result<Option<Bundle>> {
        let renderer = Renderer {
            client: &resolver.client,
            resolver,
            sources: &self.worker.sources,
            job: &self.job,
        };
        if self.job.action == Action::Rollback {
            bundle = self.bundle_to_restore(resolver).await?;
        }
        if let Bundle::Checkout(checkout) = &bundle {
            bundle = self.fetch(checkout, &renderer).await?;
        }
        if let Bundle::Template { template, mut beside } = bundle {
            let past = if template.tool == Tool::Helm {
                self.past(resolver).await?
            } else {
                Past::default()
            };
            beside.append(renderer.render(&template, &past).await?);
            bundle = Bundle::Objects(beside);
        }
        let sealed = self.worker.seal(&bundle);
        let size = block_in_place(|| bundle.size());
        let admitted = self.allowance.try_grow(size).then_some(bundle);
        self.worker
            .retry_store(|| self.worker.store.replace_bundle(&self.job, &sealed, size))
            .await?;
        Ok(admitted)
    }

    async fn fetch(&self, checkout: &Checkout, renderer: &Renderer<'_>) -> Result<Bundle> {
        let name = &checkout.repository;
        let store = &self.worker.store;
        // The queue orders a webhook's jobs, but not those that supersede, so another may get in between.
        loop {
            let last = self.worker.retry_store(|| store.webhook_head(name)).await?;
            let (bundle, commit) = renderer.fetch(checkout, last.as_ref()).await?;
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
