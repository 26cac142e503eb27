//! The diff phase: decides what to do about every object, and writes nothing.

mod differ;
mod entry;
mod owner_references;
mod ownership;
mod pairs;
mod prefetch;
mod removals;
mod replace;
mod restart;
mod rollback;
mod secrets;
mod steps;
mod update;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::drivers::Drivers;
use super::{Result, Run, for_each, wait};
use crate::cluster::Informer;
use crate::job::{
    Action, Change, ErrorCode, Failure, Inventory, Phase, Preparation, Row, Status, Transition,
};
use crate::manifest::{Bundle, Objects};
use crate::object::{self, Object, uses};
use crate::plan::BundleDependencies;
use crate::plan::order::Batch;
use crate::text::{count, some_of};
use differ::Differ;
use entry::{Entry, refused, still_as_approved};

pub(super) use differ::Decision;
pub(super) use prefetch::Prefetch;
pub(super) use steps::Step;

/// What a job will do. Its steps are the report's first rows; any further rows are deletes.
pub struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) batches: Vec<Batch>,
    pub(super) dependencies: BundleDependencies,
    pub(super) inventory: Inventory,
    pub(super) made: Instant,
    /// Keeps open the watches that the waits will need.
    _informers: Vec<Arc<Informer>>,
}

impl Run {
    /// Makes the plan and reports it; or, after a restart, picks up the one being carried out.
    pub async fn plan(&self, bundle: Objects, inventory: Inventory) -> Result<Plan> {
        let earlier = self.report.rows(<[Row]>::to_vec);
        let resumed = self.job.has_started_writing();
        let run = self.for_reads();
        if !resumed {
            self.report
                .enter(Transition::Prepare(Preparation::Diff), "comparing with the cluster")?;
        }
        self.report.mask_bundle(&bundle.manifests);
        let mut plan = Plan {
            steps: Vec::new(),
            batches: Vec::new(),
            dependencies: BundleDependencies::default(),
            inventory,
            made: Instant::now(),
            _informers: Vec::new(),
        };

        if self.job.action == Action::Delete {
            if !resumed {
                let entries = run.plan_delete(&bundle.manifests, &plan.inventory).await?;
                run.mask_live_secrets(&plan, &entries).await?;
                self.present(entries, &earlier)?;
            }
            return Ok(plan);
        }
        let upgrade;
        (plan.steps, upgrade) = run.steps(bundle.manifests, &earlier).await?;
        plan.batches = steps::schedule(&mut plan.steps)?;
        for (step, row) in plan.steps.iter_mut().zip(&earlier) {
            if resumed && row.checkpoint.cannot_go_back {
                step.skip = Some(row.resource.message.clone());
            }
        }
        plan.dependencies = BundleDependencies::of(
            plan.steps.iter().filter(|step| step.skip.is_none()).map(|step| &step.desired),
        );
        if matches!(self.job.action, Action::Deploy | Action::Rollback) {
            let workloads =
                plan.steps.iter().filter(|step| step.is_workload()).map(|step| {
                    (step.path.api.group_kind(), step.desired.text("metadata.namespace"))
                });
            plan._informers = wait::open_ahead(&self.cluster, workloads);
        }
        let mut failures = run.diff_all(&mut plan, if resumed { &earlier } else { &[] }).await?;
        if resumed {
            run.mask_live_secrets(&plan, &[]).await?;
            failures.iter().for_each(|(index, failure)| self.report.fail(*index, failure));
            return Ok(plan);
        }

        let removals = run.plan_prune(&plan.steps, &plan.inventory).await?;
        let mut ownerless = run.refuse_lost_owners(&plan.steps, &removals).await?;
        ownerless.retain(|(index, _)| failures.iter().all(|(failed, _)| failed != index));
        failures.extend(ownerless);
        let failures = self.skip_what_cannot_go_back(&mut plan.steps, &removals, failures);
        if failures.is_empty() {
            run.warn_of_unread_settings(&plan.steps).await?;
        }
        let writes_from = self.writes_from(&plan.steps);
        let pairs = pairs::pairs(&plan.steps);
        let mut entries: Vec<Entry> = plan
            .steps
            .iter_mut()
            .map(|step| self.entry(step, &plan.inventory, upgrade, writes_from))
            .collect();
        for (row, _) in entries.iter_mut().filter(|_| !pairs.is_empty()) {
            row.checkpoint.pair = pairs.get(&row.resource.object.key()).cloned().map(Box::new);
        }
        for (index, failure) in failures {
            entries[index] = refused(entries[index].0.resource.clone(), failure);
        }
        entries.extend(removals);
        run.mask_live_secrets(&plan, &entries).await?;
        self.warn_of_what_stays(&plan.steps);
        self.present(entries, &earlier).map(|()| plan)
    }

    /// Examines the steps, first those that decide what the server will accept of the others.
    async fn diff_all(&self, plan: &mut Plan, earlier: &[Row]) -> Result<Vec<(usize, Failure)>> {
        let Plan { steps, dependencies, inventory, .. } = plan;
        let is_open = |index: &usize| {
            let done = earlier.get(*index).is_some_and(|row| {
                row.checkpoint.applied.is_some() || row.resource.status.is_settled()
            });
            steps[*index].skip.is_none() && !done
        };
        let is_prerequisite = |index: &usize| {
            BundleDependencies::is_prerequisite(steps[*index].path.api.group_kind())
        };
        let rounds: (Vec<usize>, Vec<usize>) =
            (0..steps.len()).filter(is_open).partition(is_prerequisite);
        let (mut failures, mut fresh, mut redefined) = (Vec::new(), HashSet::new(), false);
        // What an earlier process wrote a moment ago, the server may still be catching up with.
        let written = earlier.iter().filter(|row| {
            row.checkpoint.written
                && BundleDependencies::is_prerequisite(row.resource.object.group_kind())
        });
        written.for_each(|row| dependencies.will_change(row.resource.object.key()));
        let drivers = Drivers::new(
            steps.iter().filter(|step| step.skip.is_none()).map(|step| &step.desired),
            inventory.own.values().filter(|entry| self.is_pruned(entry)).map(|entry| &entry.object),
        );
        for round in [Some(rounds.0), Some(rounds.1), None] {
            // Which workloads to restart is known last, and they are then examined again.
            let round = round.unwrap_or_else(|| self.mark_restarts(steps, earlier, &failures));
            if round.is_empty() {
                continue;
            }
            let discovery = self.discovery(|_| !redefined).await?;
            let mut differ =
                Differ::new(self, steps, dependencies, inventory, &fresh, &discovery, &drivers);
            differ.read_ahead(round.iter().map(|&index| &steps[index]).collect()).await;
            let decisions = for_each(round.clone(), |index| {
                differ.diff_object(&steps[index], earlier.get(index))
            })
            .await;
            for (index, decision) in round.into_iter().zip(decisions) {
                let step = &mut steps[index];
                match decision.map_err(|error| error.about(&step.path.reference())) {
                    Ok(decision) => {
                        step.decide(decision);
                        self.settle_doubt(index, step, earlier);
                    }
                    Err(error) => failures.push((index, error.failure().ok_or(error)?)),
                }
                let kind = step.path.api.group_kind();
                if BundleDependencies::is_prerequisite(kind) && step.decision.change.writes() {
                    dependencies.will_change(step.path.key());
                    redefined |= kind == object::CRD && step.decision.change == Change::Update;
                    fresh.extend((step.decision.change != Change::Update).then(|| step.path.key()));
                }
            }
        }
        Ok(failures)
    }

    /// On resuming: a write has landed if it is no longer what has to be done.
    fn settle_doubt(&self, index: usize, step: &Step, earlier: &[Row]) {
        let Some(row) = earlier.get(index).filter(|row| row.checkpoint.in_doubt) else { return };
        let is_still_due = match row.resource.change {
            // A hook for failures is planned as skipped.
            Some(Change::Skip) => step.decision.change.writes(),
            planned => planned == Some(step.decision.change),
        };
        self.report.update_row(index, |row| {
            row.checkpoint.in_doubt = false;
            row.checkpoint.written |= !is_still_due;
        });
    }

    /// [`Checkpoint::writes_from`]. If this job writes nothing, an earlier one may have left a fix
    /// that the kubelet has yet to try.
    fn writes_from(&self, steps: &[Step]) -> Option<Timestamp> {
        if steps.iter().any(|step| step.decision.change.writes()) {
            return Some(self.cluster.now());
        }
        let settings =
            steps.iter().filter(|step| uses::ConfigKind::of(step.path.api.group_kind()).is_some());
        let live = settings.filter_map(|step| step.decision.live.as_ref());
        live.flat_map(|live| live.items("metadata.managedFields"))
            .filter_map(|write| write.time("time"))
            .max()
    }

    /// Reports a plan, unless an object was refused or an approved plan has gone stale.
    fn present(&self, entries: Vec<Entry>, earlier: &[Row]) -> Result<()> {
        let failures: Vec<Failure> =
            entries.iter().filter_map(|(row, _)| row.checkpoint.failure.clone()).collect();
        if let [first, others @ ..] = &failures[..] {
            // An outage or a timeout is not any object's fault.
            if !matches!(first.code, ErrorCode::Timeout | ErrorCode::ClusterAuth) {
                // An earlier plan's diff goes with its rows.
                self.report.update_job(|job| job.changed = None);
                self.report.publish(entries, |row| row.resource.status == Status::Failed);
            }
            let names = some_of(others.iter().filter_map(|failure| failure.resource.as_ref()), 3);
            let failure = match others.len() {
                0 => first.clone(),
                more => first
                    .clone()
                    .and(format!("{} failed too ({names})", count(more, "other object"))),
            };
            return Err(failure.and("nothing was written").into());
        }
        if self.job.is_approved() {
            still_as_approved(&entries, earlier)?;
        }
        let for_review = !self.job.is_approved()
            && (self.job.action == Action::Diff || self.options().needs_approval());
        self.report.publish(entries, |row| match row.resource.change {
            Some(Change::Unchanged) if row.resource.adopted_from.is_none() => {
                row.resource.status.is_settled()
            }
            Some(Change::Keep | Change::Skip) => true,
            _ => for_review,
        });
        let summary = self.report.job().summary;
        self.report.update_job(|job| job.changed = Some(summary.has_changes()));
        self.report.announce(&format!("planned: {}", summary.planned()));
        Ok(())
    }
}
