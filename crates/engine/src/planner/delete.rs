//! Plans `action=delete`: the release's delete hooks, and the deletes between them.

use landfall_core::job::{Inventory, Row};
use landfall_core::manifest::Manifest;
use landfall_core::options::TargetSpec;

use super::entry::refused;
use super::secrets::mask_live_secrets;
use super::{Draft, Plan, Planner, begin_diff};
use crate::Result;

impl Planner<'_> {
    /// `manifests` name objects to delete. The hooks are those of the release's stored revision, so a
    /// caller who may only delete cannot run anything of its own.
    pub async fn plan_delete(
        &self,
        manifests: &[Manifest],
        targets: &TargetSpec,
        inventory: Inventory,
    ) -> Result<Draft> {
        let report = &self.client.report;
        begin_diff(&self.client)?;
        report.mask_bundle(manifests.iter().chain(&self.past.manifests));
        let earlier = report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(self.past.delete_hooks(), inventory, &earlier).await?;
        if self.spec.hooks
            && plan.steps.is_empty()
            && manifests.iter().any(Manifest::is_delete_hook)
        {
            report.warn(None, "the bundle's delete hooks are not run: a delete runs only those of the stored revision of its `release`");
        }
        let failures = self.diff_all(&mut plan, &[]).await?;
        let mut entries = self.entries(&mut plan);
        for (index, failure) in failures {
            entries[index] = refused(
                entries[index].0.resource.clone(),
                failure.and("hooks=false deletes without running hooks"),
            );
        }
        entries.extend(self.removals.plan_delete(manifests, targets, &plan).await?);
        mask_live_secrets(&self.client, &plan, &entries).await?;
        Ok(Draft { plan, entries })
    }

    /// The plan that an earlier process was carrying out, with the hooks and deletes that remain.
    pub async fn resume_delete(
        &self,
        manifests: &[Manifest],
        inventory: Inventory,
    ) -> Result<Plan> {
        let report = &self.client.report;
        report.mask_bundle(manifests.iter().chain(&self.past.manifests));
        let has_hooks = report.rows(|rows| rows.iter().any(|row| row.resource.hook.is_some()));
        self.resume_steps(if has_hooks { self.past.delete_hooks() } else { Vec::new() }, inventory)
            .await
    }
}
