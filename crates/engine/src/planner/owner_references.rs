//! Refuses `ownerReferences` that would have the garbage collector delete an object of the bundle.

use std::collections::HashSet;

use landfall_core::job::{Change, ErrorCode, Failure};
use landfall_core::object::{self, Object, ObjectRef};
use serde_json::Value;

use super::Step;
use super::rows::PlannedRow;
use crate::{Error, Resolver, Result};

const REFERENCES: &str = "metadata.ownerReferences";

/// The steps whose objects would be left with no owner that stays.
pub(super) async fn refuse_lost_owners(
    resolver: &Resolver<'_>,
    steps: &[Step],
    removals: &[PlannedRow],
) -> Result<Vec<(usize, Failure)>> {
    let is_owned = |index: &usize| {
        steps[*index].skip.is_none() && !steps[*index].desired.items(REFERENCES).is_empty()
    };
    let owned: Vec<usize> = (0..steps.len()).filter(is_owned).collect();
    let replaced = steps.iter().filter(|step| step.decision.change == Change::Replace);
    let replaced = replaced.filter_map(|step| step.decision.live.as_deref()).map(Object::uid);
    let pruned = removals.iter().filter_map(|(row, _)| row.checkpoint.planned_uid.as_deref());
    let deleted: HashSet<&str> = replaced.chain(pruned).collect();

    let results = resolver
        .client
        .for_each(owned.clone(), |index| check_owners(resolver, &steps[index], &deleted))
        .await;
    let refused =
        owned.into_iter().zip(results).filter_map(|(index, outcome)| Some((index, outcome.err()?)));
    refused
        .map(|(index, error)| {
            Ok((index, error.failure().ok_or(error)?.about(&steps[index].path.reference())))
        })
        .collect()
}

/// An object is garbage-collected only once all its owners are gone, so one remaining owner is
/// enough.
async fn check_owners(resolver: &Resolver<'_>, step: &Step, deleted: &HashSet<&str>) -> Result<()> {
    let live = step.decision.live.as_deref().map_or(&[][..], |live| live.items(REFERENCES));
    let mut faults = Vec::new();
    for reference in step.result().unwrap_or(&step.desired).items(REFERENCES) {
        let fault = if deleted.contains(reference.text("uid")) {
            "is deleted by this job".to_owned()
        } else if live.iter().any(|known| known["uid"] == reference["uid"]) {
            return Ok(());
        } else if let Some(fault) = fault_of_owner(resolver, step, reference).await? {
            fault
        } else {
            return Ok(());
        };
        faults.push(format!("{} {} {fault}", reference.text("kind"), reference.text("name")));
    }
    if faults.is_empty() {
        return Ok(());
    }
    let message = format!(
        "its owner {}, so the garbage collector may delete it; remove `ownerReferences` from the manifest",
        faults.join(", and ")
    );
    Err(Error::new(ErrorCode::InvalidManifest, message))
}

async fn fault_of_owner(
    resolver: &Resolver<'_>,
    step: &Step,
    reference: &Value,
) -> Result<Option<String>> {
    let owner = ObjectRef {
        api_version: reference.text("apiVersion").to_owned(),
        kind: reference.text("kind").to_owned(),
        namespace: step.path.namespace.clone(),
        name: reference.text("name").to_owned(),
    };
    let found =
        if object::is_addressable(&owner.name) { resolver.find(&owner).await } else { Ok(None) };
    let fault = match found {
        Ok(Some((_, live))) if live.uid() != reference.text("uid") => "has another uid",
        Ok(Some((_, live))) if live.is_terminating() => "is being deleted",
        Ok(Some(_)) => return Ok(None),
        Ok(None) => "does not exist",
        Err(error) if error.is_api_error() || error.is(ErrorCode::Forbidden) => {
            return Ok(Some(format!("cannot be read ({error})")));
        }
        Err(stop) => return Err(stop),
    };
    Ok(Some(fault.to_owned()))
}
