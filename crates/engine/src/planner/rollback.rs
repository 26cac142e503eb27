//! How a rollback's plan differs from a deploy's: what cannot go back stays, and no data is deleted.

use std::collections::HashMap;

use landfall_core::job::{ErrorCode, Failure, HookPhase, InventoryEntry};
use landfall_core::manifest::Manifest;
use landfall_core::object::{self, Key, Object, quantity};
use landfall_core::options::Action;
use serde_json::Value;

use super::Step;
use crate::{Report, Resolver, Result};

/// Why a rollback skips a step. A hook that stays in the cluster as configuration is restored.
pub(super) fn reason_not_to_restore(action: Action, step: &Step) -> Option<&'static str> {
    if action != Action::Rollback {
        return None;
    }
    let Some(hook) = &step.annotations.hook else {
        let runs = step.runs_once() && !object::keeps_running(&step.desired);
        return runs.then_some("a rollback runs no Job again");
    };
    let is_for_failure = hook.on_upgrade == [HookPhase::OnFailure];
    let runs = step.runs_once() || hook.delete_on_success || is_for_failure;
    (runs && hook.on_rollback.is_empty())
        .then_some("a rollback runs no hook again, other than rollback hooks")
}

/// The manifest of a claim with the size that it has grown to, since no claim can shrink.
pub(super) fn keep_grown_claim(
    report: &Report,
    action: Action,
    step: &Step,
    desired: &Value,
    live: &Value,
) -> Option<Value> {
    const SIZE: &str = "spec.resources.requests.storage";
    if action != Action::Rollback
        || live.group_kind() != object::PVC
        || quantity::of(live.at(SIZE))? <= quantity::of(desired.at(SIZE))?
    {
        return None;
    }
    let warning =
        format!("it has grown to {}, and stays so, since a claim cannot shrink", live.text(SIZE));
    report.warn(Some(&step.path.reference()), &warning);
    let mut grown = desired.clone();
    object::set(&mut grown, "spec.resources.requests", "storage", live.at(SIZE).clone());
    Some(grown)
}

/// Whether a refusal means that an object cannot go back, as opposed to a fault to be mended.
pub(super) fn cannot_go_back(action: Action, failure: &Failure) -> bool {
    use ErrorCode::{Immutable, InvalidManifest, OwnedElsewhere, UnknownKind};
    action == Action::Rollback
        && matches!(failure.code, Immutable | InvalidManifest | OwnedElsewhere | UnknownKind)
}

/// Skips the objects that cannot be restored, and returns the remaining failures. If nothing at all
/// could be restored, it returns every failure, so that the rollback fails.
pub(super) fn skip_what_cannot_go_back(
    action: Action,
    steps: &mut [Step],
    deletes_any: bool,
    failures: Vec<(usize, Failure)>,
) -> Vec<(usize, Failure)> {
    let restores = steps.iter().any(|step| step.decision.change.writes()) || deletes_any;
    if !restores || !failures.iter().all(|(_, failure)| cannot_go_back(action, failure)) {
        return failures;
    }
    for (index, failure) in failures {
        steps[index].skip =
            Some(format!("it cannot go back, and stays as it is: {}", failure.cause()));
        steps[index].cannot_go_back = true;
    }
    Vec::new()
}

pub(super) fn warn_of_what_stays(report: &Report, steps: &[Step]) {
    for step in steps.iter().filter(|step| step.cannot_go_back) {
        report.warn(Some(&step.path.reference()), step.skip.as_deref().unwrap_or_default());
    }
}

/// Of the objects that a revision left unpruned, drops those that are still in the inventory but
/// that someone else has deleted. No deploy has checked on them since, so they may already have
/// been gone at that revision.
pub async fn without_removed_by_others(
    resolver: &Resolver<'_>,
    leftovers: Vec<Manifest>,
    inventory_entries: &[InventoryEntry],
) -> Result<Vec<Manifest>> {
    let held: HashMap<Key, &InventoryEntry> =
        inventory_entries.iter().map(|entry| (entry.object.key(), entry)).collect();
    let held = &held;
    let manifests = &leftovers;
    let results = resolver.client.for_each(0..leftovers.len(), |index| async move {
        let keys = manifests[index].possible_keys(&resolver.job.namespace);
        let Some(InventoryEntry { object, uid, .. }) = keys.iter().find_map(|key| held.get(key))
        else {
            return Ok(true);
        };
        let found = resolver.find(object).await?;
        let is_there =
            found.is_some_and(|(_, live)| uid.as_ref().is_none_or(|uid| uid == live.uid()));
        if !is_there {
            let why = "it is not restored: the revision's bundle has not got it, and someone \
                       has deleted it";
            resolver.client.report.warn(Some(object), why);
        }
        Ok(is_there)
    });
    let results: Vec<bool> = results.await.into_iter().collect::<Result<_>>()?;
    Ok(leftovers
        .into_iter()
        .zip(results)
        .filter_map(|(manifest, keep)| keep.then_some(manifest))
        .collect())
}
