//! Deploys what a freeze has held back, once it has ended.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use landfall_core::convergence::Trigger;
use landfall_core::job::JobId;

use super::offer::{Offer, Read};
use crate::config::{GitWebhook, Target};
use crate::submission::Submitter;
use crate::submission::error::Result;
use crate::webhook::Push;

const INTERVAL: Duration = Duration::from_secs(2);

/// The freeze that each job has met, or `None` once its commit has been offered again. Its release
/// can stay as the job has left it, as when someone has deployed it since.
type Held = HashMap<JobId, Option<String>>;

/// It never returns.
pub async fn follow_freezes(submitter: &Submitter) {
    let mut held = Held::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = offer_frozen_commits(submitter, &mut held).await {
            tracing::warn!("cannot deploy what a freeze has held back: {error}");
            tokio::time::sleep(INTERVAL * 15).await;
        }
    }
}

async fn offer_frozen_commits(submitter: &Submitter, held: &mut Held) -> Result<()> {
    let (webhooks, store) = (submitter.webhooks(), &submitter.store);
    if webhooks.git.is_empty() {
        return Ok(());
    }
    let frozen = store.standings().frozen().await?;
    let ids = HashSet::<_>::from_iter(frozen.iter().map(|(_, id)| id));
    held.retain(|id, _| ids.contains(id));
    let new = Vec::from_iter(ids.into_iter().filter(|id| !held.contains_key(id)).cloned());
    held.extend(store.jobs().several(&new).await?.into_iter().map(|job| (job.id, job.frozen_by)));
    let freezes = store.freezes().in_force().await?;
    let mut freed: HashMap<&str, Vec<&JobId>> = HashMap::new();
    for (follower, id) in &frozen {
        if let Some(Some(freeze)) = held.get(id)
            && freezes.iter().all(|it| it.id != *freeze)
        {
            freed.entry(follower).or_default().push(id);
        }
    }
    let mut outcomes = Vec::new();
    for (name, webhook) in &webhooks.git {
        for target in &webhook.targets {
            let Some(jobs) = freed.get(&*target.key) else { continue };
            let outcome = offer_again(submitter, name, webhook, target, jobs[0]).await;
            if outcome.is_ok() {
                held.extend(jobs.iter().map(|&id| (id.clone(), None)));
            }
            outcomes.push(outcome);
        }
    }
    outcomes.into_iter().collect()
}

async fn offer_again(
    submitter: &Submitter,
    name: &str,
    webhook: &GitWebhook,
    target: &Target,
    frozen: &JobId,
) -> Result<()> {
    let Some(frozen) = submitter.store.jobs().unscoped(frozen).await? else { return Ok(()) };
    let (Some(reference), Some(commit)) = (frozen.labels.get("ref"), frozen.labels.get("commit"))
    else {
        return Ok(());
    };
    // A later commit may have needed no job for this release.
    let head = submitter.store.webhooks().head(&target.key).await?;
    let head = head.filter(|_| webhook.followed_branch().is_some());
    let commit = head.map_or_else(|| commit.clone(), |head| head.id);
    let (actor, subject) = (frozen.actor.clone(), frozen.subject.clone());
    let push = &Push { reference: reference.clone(), commit, actor, subject };
    let read = Read::of(submitter, name, webhook, push).await.ok();
    let (read, trigger) = (read.as_ref(), Trigger::Push);
    Offer { submitter, name, webhook, push, read, trigger, delivery: None }
        .to(target)
        .await
        .map(drop)
}
