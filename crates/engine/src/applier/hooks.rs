//! After a rollout: runs the on-failure hooks, and deletes hooks as their policies ask.

use std::time::Duration;

use landfall_core::job::{Change, InventoryChange, Status};
use landfall_core::object::Object;
use landfall_core::plan::guards::{Permissions, Purpose};

use super::Batches;
use crate::deletion::{reason_to_keep, usual_propagation};
use crate::{Applier, Client, Error, Result};

const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(30);

impl Applier<'_> {
    /// An error here is a warning, and the rollout's outcome stands. Only a shutdown is passed on.
    pub(super) async fn after_hooks(&self, rollout: &Result<()>) -> Result<()> {
        let control = &self.client.control;
        let mut outcomes = Vec::new();
        let has_failed = rollout.as_ref().is_err_and(|error| error.failure().is_some());
        if has_failed && self.plan.batches.iter().any(|batch| Batches::OnFailure.includes(batch)) {
            let client = self.client.with_control(control.renewed(control.timeout()));
            let waiter = self.waiter.with_client(client.clone());
            let applier = Applier { client: &client, waiter: &waiter, ..*self };
            outcomes.push(applier.roll_out(Batches::OnFailure).await);
        }

        let client = self.client.with_control(control.renewed(TIME_TO_CLEAN_UP));
        let hooks: Vec<usize> =
            (0..self.plan.steps.len()).filter(|&index| self.plan.steps[index].is_hook()).collect();
        outcomes
            .extend(client.for_each(hooks, |index| self.clean_up(&client, index, rollout)).await);
        for error in outcomes.into_iter().filter_map(Result::err) {
            if matches!(error, Error::Shutdown) {
                return Err(error);
            }
            if let Some(failure) = error.failure() {
                client.report.warn(None, &format!("after the rollout: {}", failure.message));
            }
        }
        Ok(())
    }

    /// Deletes a hook if its delete policy asks for that, given how the hook and the rollout ended.
    pub(super) async fn clean_up(
        &self,
        client: &Client,
        index: usize,
        rollout: &Result<()>,
    ) -> Result<()> {
        let step = &self.plan.steps[index];
        let (status, applied) = client
            .report
            .rows(|rows| (rows[index].resource.status, rows[index].checkpoint.applied.clone()));
        let (Some(hook), Some(applied)) = (&step.annotations.hook, applied) else { return Ok(()) };
        let is_due = match status {
            // After a failure, hooks such as ConfigMaps stay, so that what the failed hook used can
            // be inspected.
            Status::Ready => hook.delete_on_success && (rollout.is_ok() || step.runs_once()),
            Status::Failed => hook.delete_on_failure,
            _ => false,
        };
        if !is_due {
            return Ok(());
        }
        let object = step.path.reference();
        let found = client.get(&step.path).await?;
        if found.is_none() {
            client.report.record(InventoryChange::Forget(object.key()));
        }
        if let Some(live) = found.filter(|live| live.uid() == applied.uid && !live.is_terminating())
        {
            let is_new =
                client.report.rows(|rows| rows[index].resource.change == Some(Change::Create));
            let permissions = Permissions::new(self.job, self.spec.plan.removal, self.grant);
            let reason =
                match reason_to_keep(client, &live, Purpose::HookPolicy { is_new }, permissions)
                    .await?
                {
                    None => self.objection_to_contents(client, &live).await?,
                    reason => reason,
                };
            if let Some(why) = reason {
                client
                    .report
                    .warn(Some(&object), &format!("kept despite its hook's delete policy: {why}"));
                return Ok(());
            }
            // Its outcome must be on disk before it is gone.
            client.report.stored().await;
            client
                .delete(index, &step.path, &live, usual_propagation(&live))
                .await
                .map_err(|error| error.about(&object))?;
            client.report.record(InventoryChange::Forget(object.key()));
            client.report.forget_memo(object.key());
            client.report.update_row(index, |row| {
                row.resource.message.push_str("; then deleted, as its hook policy asks")
            });
        }
        Ok(())
    }
}
