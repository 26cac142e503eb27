//! `from=current` after a failed deploy, when the release is no longer all of one revision.

use std::collections::BTreeSet;

use landfall_core::history::Content;
use landfall_core::job::{Job, JobId};
use landfall_core::manifest::{ImageOverrides, Input, Lineage, Objects};
use landfall_core::object::json;
use landfall_store::{Store, if_readable};

use super::earlier_job;
use crate::worker::Result;
use crate::worker::context::Context;

/// Says so if building `own` on the job `current` would quietly undo what a later deploy has written.
pub(super) async fn later_deploy_undone(
    context: &Context<'_>,
    own: &Input,
    current: &Job,
) -> Result<Option<String>> {
    let (Some(release), Some(number)) = (current.release_id(), current.revision) else {
        return Ok(None);
    };
    let Some(later) = context.store.history(&release).last_to_write_after(number).await? else {
        return Ok(None);
    };
    let jobs = [&current.id, &later.job];
    if gives_same_input(&context.store, own, jobs).await?
        || gives_same_objects(context, own, jobs).await?
    {
        return Ok(None);
    }
    let (from, failed) = (format!("from={}/{release}", release.cluster), later.number);
    Ok(Some(format!(
        "revision {failed} did not succeed, and building on revision {number} undoes what it has written; \
         pass {from}@{failed} to keep that, or {from}@{number} to undo it"
    )))
}

/// As when `own` corrects the very value or image with which the later job has failed.
async fn gives_same_input(store: &Store, own: &Input, jobs: [&JobId; 2]) -> Result<bool> {
    let mut digests = Vec::new();
    for job in jobs {
        let earlier = if_readable(earlier_job::input_of(store, job).await)?;
        let input = own.clone().on_top_of(earlier, Lineage::SameRelease);
        digests.push(json::digest(&Input {
            origin: None,
            sources: BTreeSet::new(),
            is_strict: true,
            ..input
        }));
    }
    Ok(digests[0] == digests[1])
}

/// As when the later job had other files, but they differ only in an image that `own` sets.
async fn gives_same_objects(context: &Context<'_>, own: &Input, jobs: [&JobId; 2]) -> Result<bool> {
    if own.reshapes_files() {
        return Ok(false);
    }
    let mut digests = Vec::new();
    for job in jobs {
        let manifests = context.store.bundles().readable_manifests(job).await?;
        let mut objects = Objects { manifests, ..Objects::default() };
        ImageOverrides::new(&own.images).apply(&mut objects);
        digests.push(Content::of(&objects.manifests).digest(&context.worker.keyring));
    }
    Ok(digests[0] == digests[1])
}
