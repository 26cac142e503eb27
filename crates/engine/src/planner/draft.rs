//! How a draft becomes the plan that a job carries out: it is checked, and shown to callers.

use landfall_core::effect::{self, Effect};
use landfall_core::forecast::Forecast;
use landfall_core::job::{Change, ErrorCode, Failure, Status};
use landfall_core::options::{Action, StartSpec};
use landfall_core::redact;
use landfall_core::text::{count, some_of};

use super::rows::{PlannedRow, has_no_new_effect, quoting, still_as_approved};
use super::{Plan, Removals, findings};
use crate::{Report, Result};

/// A plan, and what it says of each object. It may hold refusals.
pub struct Draft {
    pub(super) plan: Plan,
    pub(super) planned: Vec<PlannedRow>,
    pub(super) forecast: Forecast,
}

impl Draft {
    /// Shows the plan to callers. It fails if an object was refused, if the job was approved with
    /// another plan, or if its pods will not start.
    pub fn publish(mut self, report: &Report, start: StartSpec) -> Result<Plan> {
        let effects = self.take_effects(report);
        self.mask(report);
        let Self { mut plan, planned, forecast } = self;
        if let Some(failure) = refusal(&planned) {
            // An outage or a timeout is not any object's fault.
            if !matches!(failure.code, ErrorCode::Timeout | ErrorCode::ClusterAuth) {
                // These rows replace any earlier plan's, so its `changed` no longer holds.
                report.update_job(|job| (job.changed, job.effects) = (None, None));
                report.publish(planned, |row| row.resource.status == Status::Failed);
            }
            return Err(failure.into());
        }
        let job = report.job();
        // A child job with no release can notice that a newer job has overtaken it only by
        // comparing with its first plan.
        let keeps_to_first_plan =
            job.parent().is_some() && job.release.is_none() && job.changed.is_some();
        if job.is_approved() || keeps_to_first_plan {
            report.rows(|approved| still_as_approved(&planned, approved))?;
        }
        // A plan that an earlier version has made has no effects to compare with.
        if job.is_approved() && job.effects.is_some() {
            report.rows(|approved| has_no_new_effect(&planned, approved))?;
        }
        let is_for_review = !job.is_approved() && (job.action == Action::Diff || start.approval);
        report.publish(planned, |row| match row.resource.change {
            Some(Change::Unchanged) if row.resource.adopted_from.is_none() => {
                row.resource.status.is_final()
                    || job.action == Action::Diff && row.resource.hook.is_some()
            }
            Some(Change::Keep | Change::Skip) => true,
            _ => is_for_review,
        });
        plan.removals = report.rows(Removals::of);
        let summary = report.job().summary;
        let message = format!("planned: {}{}", summary.planned(), effect::in_brief(&effects));
        report.update_job(|job| {
            (job.changed, job.effects) = (Some(summary.has_changes()), Some(effects))
        });
        report.announce(&message);
        findings::show(report, forecast).map(|()| plan)
    }

    /// Also notes each effect's kind in its object's row.
    fn take_effects(&mut self, report: &Report) -> Vec<Effect> {
        let mut effects = Vec::new();
        for (index, kind, message) in std::mem::take(&mut self.forecast.effects) {
            let message = quoting(report, &self.plan, &self.planned, index, &message);
            let (row, _) = &mut self.planned[index];
            row.checkpoint.effects.push(kind);
            effects.push(Effect::new(kind, &row.resource.object, message));
        }
        effect::ranked(effects)
    }

    /// Masks what a chart has computed from Secrets. The report masks all else.
    fn mask(&mut self, report: &Report) {
        let Self { plan, planned, forecast } = self;
        for finding in &mut forecast.findings {
            finding.message = quoting(report, plan, planned, finding.index, &finding.message);
        }
        for (step, (_, diff)) in plan.steps.iter().zip(planned) {
            diff.iter_mut().for_each(|diff| redact::hide(diff, &step.rendered.hidden));
        }
    }
}

/// The failure of the first object that was refused, with the names of the others.
fn refusal(planned: &[PlannedRow]) -> Option<Failure> {
    let mut failures = planned.iter().filter_map(|(row, _)| row.checkpoint.failure.as_ref());
    let mut failure = failures.next()?.clone();
    let others: Vec<&Failure> = failures.collect();
    if !others.is_empty() {
        let names = some_of(others.iter().filter_map(|other| other.resource.as_ref()), 3);
        failure =
            failure.and(format!("{} failed too ({names})", count(others.len(), "other object")));
    }
    Some(failure.and("nothing was written"))
}

#[cfg(test)]
mod tests {
    use landfall_core::job::Row;

    use super::*;
    use crate::testing::row;

    fn planned(name: &str, change: Change, digest: &str) -> Row {
        let mut row = row("v1", "ConfigMap", name);
        row.resource.change = Some(change);
        row.checkpoint.plan = digest.to_owned();
        row
    }

    #[test]
    fn a_resumed_plan_holds_only_the_deletes_that_remain() {
        let mut rows = [
            planned("applied", Change::Update, "1"),
            planned("done", Change::Delete, "2"),
            planned("due", Change::Delete, "3"),
            planned("kept", Change::Keep, ""),
        ];
        rows[1].resource.status = Status::Deleted;
        let Removals { deletes, kept, forgotten } = Removals::of(&rows);
        assert_eq!(deletes.iter().map(|delete| delete.row).collect::<Vec<_>>(), [2]);
        assert_eq!(kept, [rows[3].resource.object.key()]);
        assert!(forgotten.is_empty());
    }

    #[test]
    fn an_approval_covers_no_write_that_is_added_changed_or_dropped() {
        let approved = [planned("a", Change::Update, "1"), planned("b", Change::Unchanged, "")];
        let blamed = |rows: [Row; 2]| {
            let stale =
                still_as_approved(&rows.map(|row| (row, None)), &approved).err()?.failure()?;
            assert_eq!(stale.code, ErrorCode::StalePlan);
            Some(stale.resource?.name)
        };
        let [a, b] = approved.clone();
        assert_eq!(blamed([b.clone(), a.clone()]), None);
        assert_eq!(blamed([a, planned("b", Change::Update, "2")]).unwrap(), "b");
        assert_eq!(blamed([planned("a", Change::Update, "3"), b.clone()]).unwrap(), "a");
        assert_eq!(blamed([planned("a", Change::Unchanged, ""), b]).unwrap(), "a");
    }
}
