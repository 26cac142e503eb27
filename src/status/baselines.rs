//! Finds what each object is compared with: its stored baseline, or else its manifest.

use std::collections::{HashMap, HashSet};

use landfall_core::job::{JobId, ReleaseId};
use landfall_core::manifest::Manifest;
use landfall_core::object::{Key, Object};
use landfall_core::plan::drift::Baseline;
use landfall_core::plan::managed_fields::field_manager;
use landfall_store as store;
use landfall_store::{Activity, SealedBaseline, if_readable};
use serde_json::Value;

use super::Checker;
use super::subject::Subject;

type Result<T> = std::result::Result<T, store::Error>;

impl Checker {
    /// Opens those of `stored` that are needed. An object that is as it was written gets none.
    pub(super) async fn add_baselines(
        &self,
        release: &ReleaseId,
        activity: &Activity,
        mut stored: HashMap<Key, SealedBaseline>,
        subjects: &mut [Subject],
    ) -> Result<()> {
        let unanswered = self.unanswered_writes(activity).await?;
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
            if let Some(baseline) = &mut subject.baseline {
                baseline.is_last_on_record =
                    activity.running_job.is_none() && !unanswered.contains(&key);
            }
            let holds = |baseline: &Baseline| {
                baseline.is_last_on_record || !live.is_some_and(|live| baseline.is_outdated(live))
            };
            if !subject.baseline.as_ref().is_some_and(holds) {
                subject.outdated = subject.baseline.take();
                // A hook's newest manifest may never have been applied, so it shows no drift.
                lacking.extend((!subject.entry.is_hook || live.is_none()).then_some(key));
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let applied = self.store.history(release).last_applied(u32::MAX, lacking).await?;
        let mut manifests: HashMap<Key, Manifest> = applied.into_iter().collect();
        for Subject { entry, baseline, .. } in subjects {
            if let Some(manifest) = manifests.remove(&entry.object.key()) {
                let manager = field_manager(entry.object.group_kind(), Some(release));
                *baseline = Some(Baseline::of_manifest(manifest, manager, entry.created));
            }
        }
        Ok(())
    }

    /// The objects that the last revision may have written as it stopped, without storing the answer.
    async fn unanswered_writes(&self, activity: &Activity) -> Result<HashSet<Key>> {
        if !activity.has_stopped {
            return Ok(HashSet::new());
        }
        let mut rows = if_readable(self.store.jobs().rows(&activity.job).await)?;
        rows.retain(|row| row.checkpoint.applied.is_none());
        Ok(rows.iter().map(|row| row.resource.object.key()).collect())
    }

    /// The objects that the release has, but that this revision's bundle has not.
    pub(super) async fn leftovers(&self, job: &JobId, release: &ReleaseId) -> Result<HashSet<Key>> {
        let manifests = if_readable(self.store.bundles().leftovers(job).await)?;
        Ok(manifests
            .iter()
            .flat_map(|manifest| manifest.possible_keys(&release.namespace))
            .collect())
    }
}
