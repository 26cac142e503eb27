//! Deploys what has been pushed without landfall hearing of it.
//!
//! A commit is deployed once. So a rollback stands until the next push to the target's paths.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::job::JobId;
use landfall_core::options::{Action, BadOption, Options};
use landfall_core::rights::Grant;
use landfall_store::SeenCommit;
use tokio::time::{Instant, sleep_until};

use super::push::{self, Offer};
use crate::config::{GitWebhook, Target};
use crate::submission::Submitter;
use crate::submission::error::Result;
use crate::webhook::Push;

const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum CatchUp {
    /// A start, a reload or a poll.
    Automatic,
    Sync,
    /// The tip is deployed even if it has been before.
    ForcedSync,
}

/// Catches up at the start, after each reload, and at each hook's `poll`. It never returns.
pub async fn follow_branches(submitter: &Submitter) {
    let mut reloads = submitter.webhooks.clone();
    loop {
        let webhooks = std::sync::Arc::clone(&reloads.borrow_and_update());
        let followed =
            webhooks.git.iter().filter(|(_, webhook)| webhook.followed_branch().is_some());
        let mut due: HashMap<&str, Instant> =
            followed.map(|(name, _)| (name.as_str(), Instant::now())).collect();
        loop {
            let next = due.values().min().copied();
            tokio::select! {
                Ok(()) = reloads.changed() => break,
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
                else => return std::future::pending().await,
            }
            let now = Instant::now();
            let names = Vec::from_iter(due.extract_if(|_, at| *at <= now).map(|(name, _)| name));
            let pauses =
                join_all(names.iter().map(|name| poll(submitter, name, &webhooks.git[*name])))
                    .await;
            due.extend(
                names
                    .into_iter()
                    .zip(pauses)
                    .filter_map(|(name, pause)| Some((name, Instant::now().checked_add(pause?)?))),
            );
        }
        push::warn_of_webhooks_that_cannot_run(submitter);
    }
}

/// Says how long to wait before the next time, if there is one.
async fn poll(submitter: &Submitter, name: &str, webhook: &GitWebhook) -> Option<Duration> {
    let Err(error) = catch_up(submitter, name, webhook, CatchUp::Automatic, None).await else {
        return webhook.poll;
    };
    tracing::warn!(webhook = name, "cannot catch up with the branch: {error}");
    Some(webhook.poll.map_or(RETRY_AFTER, |poll| poll.min(RETRY_AFTER)))
}

/// The jobs run as the hook's caller. Whoever asks must be allowed to deploy where they do.
pub async fn sync(
    submitter: &Submitter,
    grant: &Grant,
    name: &str,
    webhook: &GitWebhook,
    kind: CatchUp,
) -> Result<Vec<JobId>> {
    for target in &webhook.targets {
        let Options { action, cluster, ring, namespace, .. } = target.options.clone();
        submitter
            .new_job(grant, Options { action, cluster, ring, namespace, ..Options::default() })?;
    }
    if kind == CatchUp::ForcedSync {
        grant.check_unapproved_write()?;
    }
    catch_up(submitter, name, webhook, kind, grant.actor.clone()).await
}

async fn catch_up(
    submitter: &Submitter,
    name: &str,
    webhook: &GitWebhook,
    kind: CatchUp,
    actor: Option<String>,
) -> Result<Vec<JobId>> {
    let branch = webhook.followed_branch().ok_or_else(|| {
        BadOption(
            "only a hook with one `branch` and no `workflow` has a tip to catch up with".into(),
        )
    })?;
    let mut before = Vec::new();
    for target in &webhook.targets {
        before.push(submitter.store.webhooks().seen_commit(&target.key).await?);
    }
    let repository = submitter.sources.followed_by(name)?;
    let Some(commit) = repository.tip_of(branch).await? else { return Ok(Vec::new()) };
    let push = Push { reference: branch.to_owned(), commit, actor };
    let is_read = |seen: &Option<SeenCommit>| {
        seen.as_ref().is_some_and(|seen| seen.commit_id == push.commit && seen.content.is_some())
    };
    let needs_tree = webhook
        .targets
        .iter()
        .zip(&before)
        .any(|(target, seen)| !target.paths.is_empty() && !is_read(seen));
    let tree =
        if needs_tree { Some(repository.tree_of(branch, &push.commit).await?) } else { None };

    let _lock = submitter.taking_commits.lock().await;
    let mut outcomes = Vec::new();
    for (target, seen) in webhook.targets.iter().zip(before) {
        outcomes.push(
            offer_tip(
                submitter,
                &Offer { name, webhook, target, push: &push, tree: tree.as_ref() },
                seen,
                kind,
            )
            .await,
        );
    }
    outcomes.into_iter().filter_map(Result::transpose).collect()
}

/// `seen` is what the target had been told of before the branch was read.
async fn offer_tip(
    submitter: &Submitter,
    offer: &Offer<'_>,
    seen: Option<SeenCommit>,
    kind: CatchUp,
) -> Result<Option<JobId>> {
    let (key, tip) = (&offer.target.key, &offer.push.commit);
    if submitter.store.webhooks().seen_commit(key).await? != seen {
        // A webhook has come in between, and knows better.
        return Ok(None);
    }
    let head = submitter.store.webhooks().head(key).await?;
    let is_known = match &seen {
        _ if head.as_ref().is_some_and(|head| head.id == *tip) => true,
        Some(seen) => {
            (seen.commit_id == *tip || offer.leaves_paths_as(seen))
                && !was_never_deployed(submitter, key, seen, kind).await?
        }
        None if head.is_some() || kind != CatchUp::Automatic => false,
        None => is_rolled_back(submitter, offer.target).await?,
    };
    let mut made = None;
    if !is_known || kind == CatchUp::ForcedSync {
        // Replicas that find the same commit make one job of it.
        let last_job = seen.as_ref().and_then(|seen| seen.job.as_deref()).unwrap_or_default();
        made = Some(
            push::submit_commit(submitter, offer, format!("{tip} after {last_job}").as_bytes())
                .await?,
        );
    }
    let mut now_seen =
        offer.as_seen(made.as_ref().map(JobId::to_string).or_else(|| seen.as_ref()?.job.clone()));
    if let Some(seen) = seen.as_ref().filter(|seen| seen.commit_id == *tip && offer.tree.is_none())
    {
        now_seen = SeenCommit { job: now_seen.job, ..seen.clone() };
    }
    now_seen.is_caught_up |= made.is_some();
    if Some(&now_seen) != seen.as_ref() {
        submitter.store.webhooks().note_seen_commit(key, &now_seen).await?;
    }
    if seen.is_none() && made.is_none() {
        tracing::info!(
            webhook = offer.name,
            "the branch is followed from commit {tip} on; a sync deploys that one too"
        );
    }
    Ok(made)
}

/// Whether a commit that was seen has never reached a deploy.
async fn was_never_deployed(
    submitter: &Submitter,
    target: &str,
    seen: &SeenCommit,
    kind: CatchUp,
) -> Result<bool> {
    if seen.job.is_none() {
        return Ok(kind == CatchUp::Sync);
    }
    // Without a `sync` it is tried again only once: the cause may be in the commit.
    let may_try_again = !seen.is_caught_up || kind == CatchUp::Sync;
    Ok(may_try_again
        && push::unfetched_job(submitter, target, seen)
            .await?
            .is_some_and(|job| job.state().is_finished()))
}

/// Whether the last revision of a target's release is a rollback.
async fn is_rolled_back(submitter: &Submitter, target: &Target) -> Result<bool> {
    let Some(release) =
        submitter.new_job(&Grant::local(), target.options.clone())?.job.release_id()
    else {
        return Ok(false);
    };
    let Some(last) = submitter.store.history(&release).latest().await? else { return Ok(false) };
    let job = submitter.store.jobs().unscoped(&last.job).await?;
    Ok(job.is_some_and(|job| job.action == Action::Rollback))
}
