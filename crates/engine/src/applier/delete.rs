//! The delete phase: a release's delete hooks, with the deletes between them.

use landfall_core::job::{HookPhase, InventoryChange, Transition, WritePhase};

use super::{Applier, Batches};
use crate::{Error, Result};

impl Applier<'_> {
    pub async fn delete(&self, deletes: impl Future<Output = Result<()>>) -> Result<()> {
        let report = &self.client.report;
        if !self.job.has_started_writing() {
            report.enter(Transition::Write(WritePhase::Delete), "deleting")?;
            self.record_intents();
            self.record_memos();
            report.stored().await;
        }
        let outcome = self.run_hooks_around(deletes).await;
        if matches!(outcome, Err(Error::Shutdown)) {
            return outcome;
        }
        self.after_hooks(&outcome).await?;
        self.withdraw_intents();
        outcome?;

        // As under Helm, a delete hook stays unless its policy says otherwise. No release owns it.
        for step in self.plan.steps.iter().filter(|step| step.skip.is_none()) {
            report.record(InventoryChange::Forget(step.path.key()));
        }

        Ok(())
    }

    async fn run_hooks_around(&self, deletes: impl Future<Output = Result<()>>) -> Result<()> {
        let earlier = self.stored_failure().inspect_err(|_| self.client.control.abort());
        self.client.primary_error([earlier, self.roll_out(Batches::BeforeDeletes).await])?;
        // Even a pod that has ended keeps its claim from being deleted.
        for (index, step) in self.plan.steps.iter().enumerate() {
            if step.hook_phase == HookPhase::Before && step.runs_once() {
                self.clean_up(self.client, index, &Ok(())).await?;
            }
        }
        deletes.await?;
        if self.job.release.is_some() && self.plan.ends_release() {
            self.client.report.record(InventoryChange::DisownAll);
        }
        self.roll_out(Batches::AfterDeletes).await
    }
}
