//! The apply and delete phases: carries out a plan, and runs its hooks.

mod baseline;
mod hooks;
mod inventory;
mod memos;
mod once;
mod pass;
mod prerequisites;
mod test_logs;
mod write;

use std::collections::HashSet;

use landfall_core::job::{Failure, HookPhase, InventoryChange, Job, Transition, WritePhase};
use landfall_core::options::RolloutSpec;
use landfall_core::plan::order::Batch;
use landfall_core::rights::Grant;
use serde_json::Value;

use super::container::{Fence, FinalCheck};
use super::outcome::warn_of_unverified;
use super::{Client, Error, Plan, Result, Waiter};
use baseline::BaselineRecorder;
use inventory::InventoryRecorder;
use pass::ApplyPass;

/// Carries out a plan, except for its deletes, which are left to [`crate::Pruner`].
pub struct Applier<'a> {
    pub client: &'a Client,
    pub waiter: &'a Waiter<'a>,
    pub job: &'a Job,
    pub grant: &'a Grant,
    pub spec: &'a RolloutSpec,
    pub fence: &'a dyn Fence,
    pub plan: &'a Plan,
}

/// Which of a plan's batches are applied.
#[derive(Clone, Copy, PartialEq)]
enum Batches {
    Ordinary,
    OnFailure,
    BeforeDeletes,
    AfterDeletes,
}

impl Batches {
    fn includes(self, batch: &Batch) -> bool {
        match self {
            Self::Ordinary => batch.hook_phase != HookPhase::OnFailure,
            Self::OnFailure => batch.hook_phase == HookPhase::OnFailure,
            Self::BeforeDeletes => batch.hook_phase == HookPhase::Before,
            Self::AfterDeletes => batch.hook_phase == HookPhase::After,
        }
    }
}

impl Applier<'_> {
    pub async fn apply(&self) -> Result<()> {
        let report = &self.client.report;
        if !self.job.has_started_writing() {
            report.enter(Transition::Write(WritePhase::Apply), "applying")?;
            self.inventory().record_intents();
            memos::before_writes(report, &self.plan.steps);
            if report.job().summary.has_changes() {
                report.stored().await;
            }
        }
        let outcome = self.first_pass(Batches::Ordinary).await;
        if !matches!(outcome, Err(Error::Shutdown)) {
            self.after_hooks(&outcome).await?;
            self.inventory().withdraw_intents();
            warn_of_unverified(report);
        }
        outcome
    }

    /// The delete phase: runs a release's delete hooks, with `deletes` between them.
    pub async fn delete(&self, deletes: impl Future<Output = Result<()>>) -> Result<()> {
        let report = &self.client.report;
        if !self.job.has_started_writing() {
            report.enter(Transition::Write(WritePhase::Delete), "deleting")?;
            self.inventory().record_intents();
            memos::before_writes(report, &self.plan.steps);
            report.stored().await;
        }
        let outcome = self.run_hooks_around(deletes).await;
        if matches!(outcome, Err(Error::Shutdown)) {
            return outcome;
        }
        self.after_hooks(&outcome).await?;
        self.inventory().withdraw_intents();
        outcome?;

        // As under Helm, a delete hook stays unless its policy says otherwise. No release owns it.
        for step in self.plan.steps.iter().filter(|step| step.skip.is_none()) {
            report.record(InventoryChange::Forget(step.path.key()));
        }

        Ok(())
    }

    async fn run_hooks_around(&self, deletes: impl Future<Output = Result<()>>) -> Result<()> {
        self.first_pass(Batches::BeforeDeletes).await?;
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

    fn inventory(&self) -> InventoryRecorder<'_> {
        InventoryRecorder {
            report: &self.client.report,
            plan: self.plan,
            has_release: self.job.release.is_some(),
        }
    }

    fn baselines(&self) -> BaselineRecorder<'_> {
        BaselineRecorder {
            client: self.client,
            plan: self.plan,
            has_release: self.job.release.is_some(),
        }
    }

    /// Why a Namespace or a CRD must not be replaced, or deleted as a hook.
    async fn objection_to_contents(&self, client: &Client, live: &Value) -> Result<Option<String>> {
        let check = FinalCheck {
            fence: self.fence,
            leaving: &HashSet::new(),
            staying: &[],
            is_named: false,
        };
        Box::pin(check.objection(client, live)).await
    }

    /// If an earlier process saw a failure, this only completes the replaces that are half done.
    async fn first_pass(&self, batches: Batches) -> Result<()> {
        let earlier = self.stored_failure().inspect_err(|_| self.client.control.abort());
        self.client.primary_error([earlier, self.roll_out(batches).await])
    }

    fn stored_failure(&self) -> Result<()> {
        let failures: Vec<Failure> = self
            .client
            .report
            .rows(|rows| rows.iter().filter_map(|row| row.checkpoint.failure.clone()).collect());
        self.client.primary_error(failures.into_iter().map(|failure| Err(failure.into())))
    }

    async fn roll_out(&self, batches: Batches) -> Result<()> {
        ApplyPass::new(self).run(batches).await
    }
}
