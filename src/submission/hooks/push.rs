//! The jobs that deploy a commit which a Git host has told of: one for each target that it concerns.

use std::time::Duration;

use landfall_core::job::{ErrorCode, Job, JobId, Origin, Phase};
use landfall_core::manifest::{Bundle, Checkout};
use landfall_core::matching::short_ref_name;
use landfall_core::object::json;
use landfall_core::rights::{Forbidden, Grant};
use landfall_engine::source::Tree;
use landfall_store::{Idempotency, SeenCommit};

use crate::config::{GitWebhook, Target};
use crate::submission::Submitter;
use crate::submission::attachments::{attach, attach_input, take_input};
use crate::submission::error::Result;
use crate::webhook::Push;

/// GitHub waits ten seconds for an answer, and Gitea five.
const TIME_TO_READ_PATHS: Duration = Duration::from_secs(4);

/// A commit, for one target of a webhook.
pub(super) struct Offer<'a> {
    pub name: &'a str,
    pub webhook: &'a GitWebhook,
    pub target: &'a Target,
    pub push: &'a Push,
    pub tree: Option<&'a Tree>,
}

impl Offer<'_> {
    /// What to store once the commit has been dealt with.
    pub fn as_seen(&self, job: Option<String>) -> SeenCommit {
        let tree = self.tree.filter(|_| !self.target.paths.is_empty());
        let content = tree.map(|tree| {
            json::fingerprint(&Vec::from_iter(
                tree.files.iter().filter(|(path, _)| self.target.has_file(path)),
            ))
        });
        SeenCommit {
            commit_id: self.push.commit.clone(),
            committed_at: tree.map_or(0, |tree| tree.committed_at),
            content,
            job,
            is_caught_up: false,
        }
    }

    /// By content, since a push's own list of files can be cut short, and earlier pushes can be missed.
    pub fn leaves_paths_as(&self, seen: &SeenCommit) -> bool {
        seen.content.is_some() && seen.content == self.as_seen(None).content
    }
}

/// The same `delivery` again gives the same jobs. A target that cannot run keeps no other from it.
pub async fn submit_push(
    submitter: &Submitter,
    name: &str,
    webhook: &GitWebhook,
    push: &Push,
    delivery: &[u8],
) -> Result<Vec<JobId>> {
    let mut tree = None;
    if webhook.targets.iter().any(|target| !target.paths.is_empty()) {
        let read = tokio::time::timeout(
            TIME_TO_READ_PATHS,
            submitter.sources.followed_by(name)?.tree_of(&push.reference, &push.commit),
        )
        .await;
        tree = read.ok().and_then(|read| read.ok());
        if tree.is_none() {
            tracing::warn!(
                webhook = name,
                "cannot tell in time which paths a push has touched, so every target gets a job"
            );
        }
    }
    let _lock = submitter.taking_commits.lock().await;
    let mut outcomes = Vec::new();
    for target in &webhook.targets {
        outcomes.push(
            offer_push(
                submitter,
                &Offer { name, webhook, target, push, tree: tree.as_ref() },
                delivery,
            )
            .await,
        );
    }
    outcomes.into_iter().filter_map(Result::transpose).collect()
}

async fn offer_push(
    submitter: &Submitter,
    offer: &Offer<'_>,
    delivery: &[u8],
) -> Result<Option<JobId>> {
    let key = &offer.target.key;
    if let Some(seen) = submitter.store.webhooks().seen_commit(key).await? {
        let own_job = last_job(submitter, &seen)
            .await?
            .filter(|job| job.commit() == Some(&offer.push.commit));
        let is_late = !offer.target.paths.is_empty()
            && offer.tree.is_some_and(|tree| !tree.is_tip && tree.committed_at < seen.committed_at);
        if own_job.is_some() && (seen.is_caught_up || offer.leaves_paths_as(&seen)) || is_late {
            return Ok(own_job.map(|job| job.id));
        }
        // A job that has yet to fetch finds its commit gone if this push was forced.
        if offer.leaves_paths_as(&seen) && unfetched_job(submitter, key, &seen).await?.is_none() {
            submitter.store.webhooks().note_seen_commit(key, &offer.as_seen(seen.job)).await?;
            return Ok(None);
        }
    }
    // By the body, since no host signs its delivery id: a replay under a new id is the same delivery.
    let id = submit_commit(submitter, offer, delivery).await?;
    // Unread, it could be an old commit, which must not take the place of a newer one.
    if offer.target.paths.is_empty() || offer.tree.is_some() {
        submitter
            .store
            .webhooks()
            .note_seen_commit(key, &offer.as_seen(Some(id.to_string())))
            .await?;
    }
    Ok(Some(id))
}

/// The target's last job, if it has not got its commit, and nobody has stopped it.
pub(super) async fn unfetched_job(
    submitter: &Submitter,
    target: &str,
    seen: &SeenCommit,
) -> Result<Option<Job>> {
    let head = submitter.store.webhooks().head(target).await?.map(|head| head.id);
    let has_lost_its_commit = |job: &Job| {
        job.phase() == Some(Phase::Fetch)
            && job.error.as_ref().is_some_and(|error| {
                matches!(error.code, ErrorCode::FetchFailed | ErrorCode::Superseded)
            })
    };
    let job = last_job(submitter, seen).await?.filter(|job| job.commit() != head.as_deref());
    Ok(job.filter(|job| !job.state().is_finished() || has_lost_its_commit(job)))
}

async fn last_job(submitter: &Submitter, seen: &SeenCommit) -> Result<Option<Job>> {
    let Some(id) = seen.job.clone() else { return Ok(None) };
    Ok(submitter.store.jobs().unscoped(&id.into()).await?)
}

/// The same `cause` again gives the same job.
pub(super) async fn submit_commit(
    submitter: &Submitter,
    Offer { name, webhook, target, push, .. }: &Offer<'_>,
    cause: &[u8],
) -> Result<JobId> {
    let Push { reference, commit, actor } = (*push).clone();
    let grant = submitter
        .callers
        .grant(&webhook.caller)
        .ok_or_else(|| Forbidden::caller_is_gone(&webhook.caller))?;
    let grant = Grant { actor, ..Grant::clone(&grant) };
    let mut options = target.options.clone();
    options.label.get_or_insert_default().extend([
        format!("commit={commit}"),
        format!("ref={reference}"),
        format!("hook={name}"),
    ]);
    let mut new = submitter.new_job(&grant, options)?;
    let digest = submitter.keyring.digest([target.key.as_bytes(), cause]);
    new.idempotency = Some(Idempotency { key: format!("hook:{digest}"), digest });
    new.job.origin = Some(Origin {
        source: Some(webhook.source.clone()),
        reference: Some(short_ref_name(&reference).unwrap_or(&reference).to_owned()),
        // What is pushed for a tag may be the tag's own id.
        commit: reference.starts_with("refs/heads/").then(|| commit.clone()),
        ..Origin::default()
    });
    let input = take_input(&mut new.job);
    attach(
        &submitter.keyring,
        &mut new,
        &Bundle::Checkout(Checkout {
            repository: (*name).to_owned(),
            reference,
            commit,
            target: Some(target.key.clone()),
        }),
    );
    attach_input(&submitter.keyring, &mut new, &input);
    Ok(Box::pin(submitter.enqueue(&grant, new)).await?.id().clone())
}

/// A webhook is set up long before its first push, so the operator is told at once.
pub fn warn_of_webhooks_that_cannot_run(submitter: &Submitter) {
    for (name, webhook) in &submitter.webhooks().git {
        let Some(grant) = submitter.callers.grant(&webhook.caller) else { continue };
        for error in webhook
            .targets
            .iter()
            .filter_map(|target| submitter.new_job(&grant, target.options.clone()).err())
        {
            tracing::warn!(webhook = name, "this hook will refuse every delivery: {error}");
        }
    }
}
