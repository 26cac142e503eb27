//! Chooses which of a release's objects a job prunes, since its bundle lacks them.

use std::collections::HashSet;

use landfall_core::job::{InventoryEntry, Job};
use landfall_core::object::{self, Key, Object, ObjectRef, uses};
use landfall_core::options::{Action, PlanSpec};
use landfall_core::text::{count, some_of};
use serde_json::Value;

use super::removals::{Candidate, RemovalPlanner};
use super::rows::PlannedRow;
use super::{Plan, Step};
use crate::{Resolver, Result};

pub(super) async fn plan_prune(
    resolver: &Resolver<'_>,
    removals: &RemovalPlanner<'_>,
    spec: &PlanSpec,
    Plan { steps, inventory, .. }: &Plan,
) -> Result<Vec<PlannedRow>> {
    let wanted: Vec<Key> = steps.iter().map(|step| step.path.key()).collect();
    let is_wanted: HashSet<&Key> = wanted.iter().collect();
    let dropped =
        inventory.own.iter().filter(|(key, _)| !is_wanted.contains(key)).map(|(_, entry)| entry);
    let (hooks, others): (Vec<&InventoryEntry>, Vec<&InventoryEntry>) =
        dropped.partition(|entry| entry.is_hook);
    let (mut pruned, mut left): (Vec<&InventoryEntry>, Vec<&InventoryEntry>) =
        others.into_iter().partition(|entry| is_pruned(resolver.job, spec, entry));
    // Hooks are never pruned. One that is already gone is only removed from the inventory.
    if spec.prune {
        let found =
            resolver.client.for_each(0..hooks.len(), |at| resolver.find(&hooks[at].object)).await;
        pruned.extend(
            hooks
                .iter()
                .zip(found)
                .filter(|(_, found)| matches!(found, Ok(None)))
                .map(|(entry, _)| *entry),
        );
    }
    if !left.is_empty() {
        left.sort_by_key(|entry| entry.object.key());
        let names = some_of(left.iter().map(|entry| &entry.object), 5);
        let warning = format!(
            "the release has {} that the bundle has not ({names}); a deploy with prune=true deletes {}",
            count(left.len(), "object"),
            if left.len() == 1 { "it" } else { "them" }
        );
        resolver.client.report.warn(None, &warning);
    }
    let workloads: Vec<&Step> = steps
        .iter()
        .filter(|step| step.skip.is_none() || step.cannot_go_back)
        .filter(|step| object::pod_spec_path(step.path.api.group_kind()).is_some())
        .collect();
    let candidate = |entry| {
        let candidate = Candidate::of_inventory(entry);
        let user = workloads.iter().find(|step| goes_on_using(step, &candidate.object));
        Candidate { user: user.map(|step| step.path.reference()), ..candidate }
    };
    removals.plan_removals(pruned.into_iter().map(candidate).collect(), wanted, inventory).await
}

/// Whether the job deletes one of its release's objects, should the bundle lack it.
///
/// A rollback removes what came after its revision, not what an earlier deploy left unpruned.
pub(super) fn is_pruned(job: &Job, spec: &PlanSpec, entry: &InventoryEntry) -> bool {
    match job.action {
        _ if entry.is_hook => false,
        Action::Rollback => {
            job.restores_revision.is_some_and(|restored| entry.since_revision > restored)
        }
        _ => spec.prune,
    }
}

/// Whether a workload will need an object, by its manifest or by a field that another manager keeps.
fn goes_on_using(workload: &Step, object: &ObjectRef) -> bool {
    let needs = |version: &Value| {
        let pod_spec = object::pod_spec_path(version.group_kind()).map(|path| version.at(path));
        pod_spec.is_some_and(|spec| uses::needs(spec, object.group_kind(), &object.name))
    };
    uses::is_usable(object.group_kind())
        && workload.path.namespace == object.namespace
        && needs(workload.result().unwrap_or(&workload.desired))
}
