//! Diffs all the steps of a plan, in three rounds.

use std::collections::HashSet;

use landfall_core::job::{Change, Failure, Row};
use landfall_core::object;
use landfall_core::options::PlanSpec;
use landfall_core::plan::BundleDependencies;

use super::differ::{Differ, Known};
use super::prune::is_pruned;
use super::restart::mark_restarts;
use super::{Plan, Step};
use crate::drivers::Drivers;
use crate::{Report, Resolver, Result};

enum Round {
    /// Objects such as Namespaces and CRDs, on which the other dry runs depend.
    Prerequisites,
    Rest,
    /// Which workloads the `restart` option rolls is known last, and they are then diffed again.
    Restarts,
}

/// Decides each step, and returns those that the cluster refuses. `earlier` are the rows of the
/// plan that a resumed job is carrying out.
pub(super) async fn diff_all(
    resolver: &Resolver<'_>,
    spec: &PlanSpec,
    plan: &mut Plan,
    earlier: &[Row],
) -> Result<Vec<(usize, Failure)>> {
    let Resolver { client, job, .. } = resolver;
    let Plan { steps, dependencies, inventory, .. } = plan;
    let is_open = |index: &usize| {
        let done = earlier
            .get(*index)
            .is_some_and(|row| row.checkpoint.applied.is_some() || row.resource.status.is_final());
        steps[*index].skip.is_none() && !done
    };
    let is_prerequisite =
        |index: &usize| BundleDependencies::is_prerequisite(steps[*index].path.api.group_kind());
    let (prerequisites, rest): (Vec<usize>, Vec<usize>) =
        (0..steps.len()).filter(is_open).partition(is_prerequisite);
    let mut failures = Vec::new();
    let mut fresh = HashSet::new();
    let mut redefined = false;
    // The server may still be catching up with what an earlier process wrote a moment ago.
    let written = earlier.iter().filter(|row| {
        row.checkpoint.written
            && BundleDependencies::is_prerequisite(row.resource.object.group_kind())
    });
    written.for_each(|row| dependencies.will_change(row.resource.object.key()));
    let drivers = Drivers::new(
        steps.iter().filter(|step| step.skip.is_none()).map(|step| &step.desired),
        inventory
            .own
            .values()
            .filter(|entry| is_pruned(job, spec, entry))
            .map(|entry| &entry.object),
    );
    for round in [Round::Prerequisites, Round::Rest, Round::Restarts] {
        let round = match round {
            Round::Prerequisites => prerequisites.clone(),
            Round::Rest => rest.clone(),
            Round::Restarts => {
                mark_restarts(resolver, spec.restart, steps, earlier, &failures).await?
            }
        };
        if round.is_empty() {
            continue;
        }
        let discovery = client.discovery(|_| !redefined).await?;
        let known = Known {
            dependencies,
            inventory,
            fresh: &fresh,
            discovery: &discovery,
            drivers: &drivers,
        };
        let mut differ = Differ::new(resolver, spec, steps, known);
        differ.read_ahead(round.iter().map(|&index| &steps[index]).collect()).await;
        let decisions = client
            .for_each(round.clone(), |index| differ.diff_object(&steps[index], earlier.get(index)))
            .await;
        for (index, decision) in round.into_iter().zip(decisions) {
            let step = &mut steps[index];
            match decision.map_err(|error| error.about(&step.path.reference())) {
                Ok(decision) => {
                    step.decide(decision);
                    resolve_in_doubt(&client.report, index, step, earlier);
                }
                Err(error) => {
                    let error = client.report.without_pieces_of(&step.desired, error);
                    failures.push((index, error.failure().ok_or(error)?));
                }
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

/// When a job resumes, decides whether an earlier process's write took effect: it did if the
/// planned change is no longer needed.
fn resolve_in_doubt(report: &Report, index: usize, step: &Step, earlier: &[Row]) {
    let Some(row) = earlier.get(index).filter(|row| row.checkpoint.in_doubt) else { return };
    let is_still_due = match row.resource.change {
        // An on-failure hook's row says `Skip` until it runs.
        Some(Change::Skip) => step.decision.change.writes(),
        planned => planned == Some(step.decision.change),
    };
    report.update_row(index, |row| {
        row.checkpoint.in_doubt = false;
        row.checkpoint.written |= !is_still_due;
    });
}
