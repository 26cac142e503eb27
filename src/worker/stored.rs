//! Reads jobs and bundles from the store, for as long as that takes.

use landfall_core::job::Job;
use landfall_core::keyring::SealedBundle;
use landfall_core::manifest::{Bundle, Input, Manifest};
use landfall_core::rights::Scope;
use landfall_store as store;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::block_in_place;

use super::{JobId, Result, Worker};

impl Worker {
    pub(super) async fn stored_job(&self, id: &JobId, scope: &Scope) -> Result<Option<Job>> {
        self.retry_store(|| async {
            self.store.jobs().get(id, scope).await?.map(|stored| stored.parse()).transpose()
        })
        .await
    }

    pub(super) async fn bundle_of(&self, job: &JobId) -> Result<Option<Bundle>> {
        self.unsealed(|| self.store.bundles().bundle(job)).await
    }

    pub(super) async fn input_of(&self, job: &JobId) -> Result<Option<Input>> {
        self.unsealed(|| self.store.bundles().input(job)).await
    }

    pub(super) async fn manifests_of(&self, job: &JobId) -> Result<Option<Vec<Manifest>>> {
        Ok(self
            .bundle_of(job)
            .await?
            .and_then(Bundle::into_objects)
            .map(|objects| objects.manifests))
    }

    pub(super) async fn unsealed<T: DeserializeOwned, F>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<Option<SealedBundle>, store::Error>>,
    {
        let keyring = &self.keyring;
        let unseal = |sealed: SealedBundle| {
            if sealed.is_small() {
                keyring.unseal_bundle(sealed)
            } else {
                block_in_place(|| keyring.unseal_bundle(sealed))
            }
        };
        self.retry_store(|| async { Ok(read().await?.map(unseal).transpose()?) }).await
    }

    pub(super) fn seal(&self, bundle: &impl Serialize) -> SealedBundle {
        block_in_place(|| self.keyring.seal_bundle(bundle))
    }
}
