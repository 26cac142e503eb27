//! A job that repeats a finished one.

use jiff::Timestamp;
use landfall_core::job::{Child, Job, JobId, Role};
use landfall_core::options::{Action, Options};
use landfall_core::rights::Grant;
use landfall_store as store;
use landfall_store::{Idempotency, NewJob, Store};
use tokio::task::block_in_place;

use super::Submitter;
use super::attachments::describe;
use super::error::{Error, Result};

/// It has the earlier job's bundle and options, and the rights of whoever asks. A job for rings
/// leaves out the clusters that are done.
pub async fn retry_of(
    submitter: &Submitter,
    grant: &Grant,
    earlier: Job,
    approval: Option<bool>,
    idempotency_key: Option<String>,
) -> Result<NewJob> {
    if approval == Some(false) {
        grant.check_retry_without_approval(&earlier.created_by)?;
    }
    // The default namespace may have changed since.
    let mut options =
        Options { namespace: Some(earlier.namespace.clone()), ..earlier.options.clone() };
    // An override was for that job, and for the freezes of its time.
    options.override_freeze = None;
    if let Role::Child(id) = earlier.role() {
        let parent = submitter.store.jobs().unscoped(&id).await?;
        let was_started = match &parent {
            Some(parent) => parent.has_started_child(&earlier.id),
            None => earlier.has_ended_in_writing(),
        };
        if earlier.action.writes() && !was_started {
            return Err(Error::NeverStarted(Box::new(earlier), id));
        }
        // On its own, a child must ask and tell as its parent did.
        let was_approved = earlier.approval.is_some().then_some(true);
        (options.approval, options.callback) = parent.map_or((was_approved, None), |parent| {
            (parent.options.approval, parent.options.callback)
        });
    }
    options.approval = approval.or(options.approval);
    let is_unfinished = |child: &&Child| !earlier.action.writes() || !child.is_done(earlier.action);
    let again = |child: &Child| child.anew(Timestamp::now());
    let children = Vec::from_iter(earlier.children.iter().filter(is_unfinished).map(again));
    if earlier.is_parent() && children.is_empty() {
        return Err(Error::NothingToRetry(Box::new(earlier)));
    }
    let mut new = submitter.new_job_with(children, grant, options)?;
    if !earlier.state().is_finished() {
        return Err(Error::Unfinished(Box::new(earlier)));
    }
    if let Some(server) = submitter.store.jobs().server_of(&earlier.id).await? {
        new.server = server;
    }
    // A rollback reads its revision again.
    if earlier.action != Action::Rollback {
        copy_bundle(submitter, &earlier, &mut new).await?;
        new.input = submitter.store.bundles().sealed_input(&earlier.id).await?;
        if let (None, Some(parent)) = (&new.input, earlier.parent()) {
            new.input = submitter.store.bundles().sealed_input(parent).await?;
        }
        new.job.origin.clone_from(&earlier.origin);
        // Its manifests are those of the earlier pipeline, whatever commit this one runs for.
        new.job.pipeline.clone_from(&earlier.pipeline);
    }
    if let Some(key) = idempotency_key {
        let request: &[u8] = match approval {
            None => b"retry",
            Some(true) => b"retry with approval",
            Some(false) => b"retry without approval",
        };
        let digest = submitter.keyring.digest([request, earlier.id.as_str().as_bytes()]);
        new.idempotency = Some(Idempotency { key, digest });
    }
    new.job.restores_revision = earlier.restores_revision;
    if let role @ Role::Expiry(_) = earlier.role() {
        new.job.set_role(role);
    }
    new.job.undoes = earlier.undoes;
    new.job.retry_of = Some(earlier.id);
    Ok(new)
}

/// Each new child keeps to the server of the child that it repeats. A rollback keeps to its
/// revision too: chosen anew, that would be the very version which it was to undo.
pub(super) async fn continue_children(
    store: &Store,
    earlier: &JobId,
    children: &mut [NewJob],
) -> Result<()> {
    for earlier in store.jobs().children(earlier).await? {
        if let Some(new) = children.iter_mut().find(|new| new.job.cluster == earlier.cluster) {
            if let Some(server) = store.jobs().server_of(&earlier.id).await? {
                new.server = server;
            }
            new.job.restores_revision = earlier.restores_revision;
            new.job.retry_of = Some(earlier.id);
        }
    }
    Ok(())
}

async fn copy_bundle(submitter: &Submitter, earlier: &Job, new: &mut NewJob) -> Result<()> {
    let _permit =
        submitter.memory.large_work_for(submitter.store.bundles().size(&earlier.id).await?).await;
    let Some(sealed) = submitter.store.bundles().sealed_bundle(&earlier.id).await? else {
        return if earlier.needs_bundle() { Err(Error::BundleGone) } else { Ok(()) };
    };
    new.bundle = Some(sealed.clone());
    let described = block_in_place(|| {
        submitter.keyring.unseal_bundle(sealed).map(|bundle| describe(new, &bundle))
    });
    Ok(described.map_err(store::Error::from)?)
}
