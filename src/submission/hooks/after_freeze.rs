//! Deploys the pushes that a freeze has held back, once it has ended.

use std::time::Duration;

use landfall_core::job::{Job, ReleaseId};
use landfall_store::SeenCommit;

use super::push::{self, Offer};
use crate::config::{GitWebhook, Target};
use crate::submission::Submitter;
use crate::submission::error::Result;
use crate::webhook::Push;

const INTERVAL: Duration = Duration::from_secs(2);

/// It never returns.
pub async fn follow_freezes(submitter: &Submitter) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = resubmit_frozen_pushes(submitter).await {
            tracing::warn!("cannot deploy what a freeze has held back: {error}");
            tokio::time::sleep(INTERVAL * 15).await;
        }
    }
}

async fn resubmit_frozen_pushes(submitter: &Submitter) -> Result<()> {
    let webhooks = submitter.webhooks();
    if webhooks.git.is_empty() {
        return Ok(());
    }
    let failed = submitter.store.webhooks().targets_with_failed_jobs().await?;
    let freezes = submitter.store.freezes().in_force().await?;
    let has_ended = |id: &String| freezes.iter().all(|freeze| freeze.id != *id);
    let mut outcomes = Vec::new();
    for (key, job) in failed.iter().filter(|(_, job)| job.frozen_by.as_ref().is_some_and(has_ended))
    {
        for (name, webhook) in &webhooks.git {
            if let Some(target) = webhook.targets.iter().find(|target| target.key == *key) {
                outcomes.push(resubmit(submitter, name, webhook, target, job).await);
            }
        }
    }
    outcomes.into_iter().collect()
}

async fn resubmit(
    submitter: &Submitter,
    name: &str,
    webhook: &GitWebhook,
    target: &Target,
    frozen: &Job,
) -> Result<()> {
    let (Some(reference), Some(commit)) = (frozen.labels.get("ref"), frozen.labels.get("commit"))
    else {
        return Ok(());
    };
    if is_overtaken(submitter, frozen).await? {
        return Ok(());
    }
    let _lock = submitter.taking_commits.lock().await;
    // A newer push may have come meanwhile.
    let seen = submitter.store.webhooks().seen_commit(&target.key).await?;
    let Some(seen) = seen.filter(|seen| seen.job.as_deref() == Some(frozen.id.as_str())) else {
        return Ok(());
    };
    let push =
        Push { reference: reference.clone(), commit: commit.clone(), actor: frozen.actor.clone() };
    let offer = Offer { name, webhook, target, push: &push, tree: None };
    let id = push::submit_commit(
        submitter,
        &offer,
        format!("after the freeze of {}", frozen.id).as_bytes(),
    )
    .await?;
    Ok(submitter
        .store
        .webhooks()
        .note_seen_commit(&target.key, &SeenCommit { job: Some(id.to_string()), ..seen })
        .await?)
}

/// A rollback, a fix or a delete that came after the push stands until the next one.
async fn is_overtaken(submitter: &Submitter, job: &Job) -> Result<bool> {
    let Some(release) = job.release_id() else { return Ok(false) };
    for cluster in job.clusters() {
        let release = ReleaseId { cluster, ..release.clone() };
        if submitter.store.history(&release).overtaking(&job.id).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
