//! Finds what each object is compared with: its stored baseline, or else its manifest.

use std::collections::{HashMap, HashSet};

use landfall_core::job::{JobId, ReleaseId};
use landfall_core::keyring::SealedBundle;
use landfall_core::manifest::{Bundle, Manifest};
use landfall_core::object::{Key, Object};
use landfall_core::plan::drift::Baseline;
use landfall_core::plan::managed_fields::field_manager;
use landfall_store::{self as store, Revision, SealedBaseline};
use serde_json::Value;
use tokio::task::block_in_place;

use super::{Checker, Subject};

type Result<T> = std::result::Result<T, store::Error>;

impl Checker {
    /// Opens those of `stored` that are needed. An object that is as it was written gets none.
    pub(super) async fn add_baselines(
        &self,
        release: &ReleaseId,
        mut stored: HashMap<Key, SealedBaseline>,
        subjects: &mut [Subject],
    ) -> Result<()> {
        let mut lacking = HashSet::new();
        for subject in subjects.iter_mut() {
            let (key, live) = (subject.entry.object.key(), subject.live.object());
            let version = live.map(|live: &Value| live.text("metadata.resourceVersion"));
            let sealed = stored.remove(&key);
            if version.is_some()
                && sealed.as_ref().and_then(|sealed| sealed.version.as_deref()) == version
            {
                continue;
            }
            subject.baseline = sealed.and_then(|sealed| sealed.open(&self.keyring));
            let holds = |baseline: &Baseline| !live.is_some_and(|live| baseline.is_outdated(live));
            if !subject.baseline.as_ref().is_some_and(holds) {
                subject.outdated = subject.baseline.take();
                lacking.insert(key);
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let mut manifests = self.last_applied(release, lacking).await?;
        for Subject { entry, baseline, .. } in subjects {
            if let Some(manifest) = manifests.remove(&entry.object.key()) {
                let manager = field_manager(entry.object.group_kind(), Some(release));
                *baseline = Some(Baseline::of_manifest(manifest, manager, entry.created));
            }
        }
        Ok(())
    }

    /// The manifests that were last applied for these objects, as far as the newest revisions have them.
    async fn last_applied(
        &self,
        release: &ReleaseId,
        mut wanted: HashSet<Key>,
    ) -> Result<HashMap<Key, Manifest>> {
        let mut found = HashMap::new();
        for revision in self.store.releases().revisions_from(release, u32::MAX).await? {
            let applied = self.applied_by(&revision, release).await?;
            for manifest in applied
                .into_iter()
                .chain(self.manifests(self.store.bundles().leftovers(&revision.job).await?))
            {
                let mut keys = manifest.possible_keys(&release.namespace).into_iter();
                found.extend(keys.find(|key| wanted.remove(key)).map(|key| (key, manifest)));
            }
            if wanted.is_empty() || revision.is_complete() {
                break;
            }
        }
        Ok(found)
    }

    /// The manifests of a revision's bundle that have reached the cluster.
    async fn applied_by(&self, revision: &Revision, release: &ReleaseId) -> Result<Vec<Manifest>> {
        if revision.is_delete {
            return Ok(Vec::new());
        }
        let mut manifests = self.manifests(self.store.bundles().bundle(&revision.job).await?);
        if !revision.has_succeeded {
            let rows = match self.store.jobs().rows(&revision.job).await {
                Err(store::Error::Damaged(_)) => Vec::new(),
                rows => rows?,
            };
            let reached = rows.iter().filter(|row| row.has_reached_cluster());
            let reached: HashSet<Key> = reached.map(|row| row.resource.object.key()).collect();
            manifests.retain(|manifest| {
                manifest.possible_keys(&release.namespace).iter().any(|key| reached.contains(key))
            });
        }
        Ok(manifests)
    }

    /// The objects that the release has, but that this revision's bundle has not.
    pub(super) async fn leftovers(&self, job: &JobId, release: &ReleaseId) -> Result<HashSet<Key>> {
        let manifests = self.manifests(self.store.bundles().leftovers(job).await?);
        Ok(manifests
            .iter()
            .flat_map(|manifest| manifest.possible_keys(&release.namespace))
            .collect())
    }

    /// None if the bundle is gone or damaged.
    fn manifests(&self, sealed: Option<SealedBundle>) -> Vec<Manifest> {
        let bundle =
            sealed.and_then(|sealed| block_in_place(|| self.keyring.unseal_bundle(sealed).ok()));
        bundle.and_then(Bundle::into_objects).unwrap_or_default().manifests
    }
}
