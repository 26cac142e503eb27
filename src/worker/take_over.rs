//! `take_over=helm`: makes Helm's record of a release the start of ours.

use jiff::Timestamp;
use landfall_core::job::{Inventory, InventoryEntry, ReleaseId};
use landfall_core::manifest::Bundle;
use landfall_engine::{HelmRecord, Past, Resolver};
use landfall_store::ImportedRevision;

use super::Result;
use super::history::Contents;
use super::runner::JobRunner;
use crate::submission;

impl JobRunner<'_> {
    /// A release that has revisions of its own gets only Helm's objects.
    pub(super) async fn add_helm_record(
        &self,
        past: &mut Past,
        resolver: &Resolver<'_>,
    ) -> Result<()> {
        // A job that has begun to write has stored all that it takes from the record.
        if !self.job.options.takes_over_from_helm() || self.job.has_started_writing() {
            return Ok(());
        }
        past.helm = HelmRecord::read(resolver, self.worker.sources.limits()).await?;
        if let Some(record) = &mut past.helm {
            if past.last_revision > 0 {
                record.deployed = None;
            } else if let Some(deployed) = &record.deployed {
                past.last_revision = record.revision;
                past.has_served = true;
                past.manifests.clone_from(deployed);
            }
        }
        Ok(())
    }

    /// Stores what Helm has deployed as the revision before this job's.
    pub(super) async fn import_helm_revision(
        &self,
        release: &ReleaseId,
        past: &Past,
    ) -> Result<()> {
        let Some(HelmRecord { revision, deployed: Some(manifests), .. }) = &past.helm else {
            return Ok(());
        };
        let content = self.history(release).digest(Contents::of(manifests));
        let bundle = Bundle::from(manifests.clone());
        let mut new = submission::imported_revision(&self.job, manifests, &self.server);
        new.bundle = Some(self.worker.seal(&bundle));
        new.bundle_size = bundle.size();
        let mut finished = new.job.clone();
        let done = finished.finish_as_imported(*revision, Timestamp::now())?;
        let imported = ImportedRevision { new, finished, done, content };
        self.worker
            .retry_store(|| self.worker.store.releases().import_revision(imported.clone()))
            .await
    }
}

/// Adds Helm's objects that are on no record to the release's inventory, and returns them.
pub(super) fn add_helm_objects(inventory: &mut Inventory, past: &Past) -> Vec<InventoryEntry> {
    let mut added = Vec::new();
    for entry in past.helm.iter().flat_map(|record| &record.objects) {
        let key = entry.object.key();
        if !inventory.own.contains_key(&key) && inventory.other_owner(&key).is_none() {
            inventory.own.insert(key, entry.clone());
            added.push(entry.clone());
        }
    }
    added
}
