//! What hooks ask for once a rollout has ended: to run on failure, and to be deleted.

use std::time::Duration;

use crate::engine::planner::Plan;
use crate::engine::remove::usual_propagation;
use crate::engine::{Error, Result, Run, for_each};
use crate::job::{Change, InventoryChange, Right, Status};
use crate::object::Object;

const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(30);

impl Run {
    /// Trouble here is a warning, and the rollout's outcome stands. Only a shutdown is an error.
    pub(super) async fn after_hooks(&self, plan: &Plan, outcome: &Result<()>) -> Result<()> {
        let mut troubles = Vec::new();
        if outcome.as_ref().is_err_and(|error| error.failure().is_some())
            && plan.batches.iter().any(|batch| batch.on_failure)
        {
            let run = self.with_control(self.control.renewed(self.options().timeout()));
            troubles.push(run.roll_out(plan, true).await);
        }
        let run = self.with_control(self.control.renewed(TIME_TO_CLEAN_UP));
        let hooks: Vec<usize> =
            (0..plan.steps.len()).filter(|&index| plan.steps[index].is_hook()).collect();
        troubles.extend(for_each(hooks, |index| run.clean_up(plan, index, outcome.is_ok())).await);
        for last_error in troubles.into_iter().filter_map(Result::err) {
            if matches!(last_error, Error::Shutdown) {
                return Err(last_error);
            }
            last_error.failure().inspect(|failure| {
                self.report.warn(None, &format!("after the rollout: {}", failure.message))
            });
        }
        Ok(())
    }

    async fn clean_up(&self, plan: &Plan, index: usize, succeeded: bool) -> Result<()> {
        let step = &plan.steps[index];
        let (status, applied) = self
            .report
            .rows(|rows| (rows[index].resource.status, rows[index].checkpoint.applied.clone()));
        let (Some(hook), Some(applied)) = (&step.annotations.hook, applied) else { return Ok(()) };
        let is_due = match status {
            // After a failure, what the failed hook used is left for a look.
            Status::Ready => hook.delete_on_success && (succeeded || step.runs_once()),
            Status::Failed => hook.delete_on_failure,
            _ => false,
        };
        if !is_due {
            return Ok(());
        }
        let object = step.path.reference();
        if let Some(live) = self.get(&step.path).await?.filter(|live| live.uid() == applied.uid) {
            // Or any object could be deleted by applying it as a hook.
            let is_own = step.runs_once()
                || self.report.rows(|rows| rows[index].resource.change == Some(Change::Create));
            let unauthorized = (!is_own && !self.grant.has(Right::Delete))
                .then(|| "deleting it takes the right `delete`".to_owned());
            if let Some(why) = self.reason_to_keep(&live).await?.or(unauthorized) {
                self.report
                    .warn(Some(&object), &format!("kept despite its hook's delete policy: {why}"));
                return Ok(());
            }
            // Its outcome must be on disk before it is gone.
            self.report.stored().await;
            self.delete(index, &step.path, &live, usual_propagation(&live))
                .await
                .map_err(|error| error.about(&object))?;
            self.report.record(InventoryChange::Forget(object.key()));
            self.report.update_row(index, |row| {
                row.resource.message.push_str("; then deleted, as its hook policy asks")
            });
        }
        Ok(())
    }
}
