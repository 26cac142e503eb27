//! Brings a webhook's targets to the tip of its branch, whether or not landfall has heard of it.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::convergence::Trigger;
use landfall_core::options::{BadOption, Options};
use landfall_core::rights::{Forbidden, Grant};
use tokio::time::{Instant, sleep_until};

use super::offer::{Offer, Read, Taken};
use super::push;
use crate::config::GitWebhook;
use crate::submission::Submitter;
use crate::submission::error::Result;
use crate::webhook::Push;

const RETRY_AFTER: Duration = Duration::from_secs(30);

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
    let Err(error) = catch_up(submitter, name, webhook, Trigger::Poll, None).await else {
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
    is_forced: bool,
) -> Result<Taken> {
    for target in &webhook.targets {
        let Options { action, cluster, ring, namespace, stack, .. } = target.options.clone();
        if stack.is_some() {
            let caller = submitter.callers.grant(&webhook.caller);
            grant.check_has_scope_of(
                &*caller.ok_or_else(|| Forbidden::caller_is_gone(&webhook.caller))?,
            )?;
        }
        submitter.new_job(
            grant,
            Options { action, cluster, ring, namespace, stack, ..Options::default() },
        )?;
    }
    if is_forced {
        grant.check_unapproved_write()?;
    }
    let trigger = if is_forced { Trigger::Force } else { Trigger::Sync };
    catch_up(submitter, name, webhook, trigger, Some(grant)).await
}

async fn catch_up(
    submitter: &Submitter,
    name: &str,
    webhook: &GitWebhook,
    trigger: Trigger,
    asker: Option<&Grant>,
) -> Result<Taken> {
    let branch = webhook.followed_branch().ok_or_else(|| {
        BadOption(
            "only a hook with one `branch` and no `workflow` has a tip to catch up with".into(),
        )
    })?;
    let Some(commit) = submitter.sources.followed_by(name)?.tip_of(branch).await? else {
        return Ok(Taken {
            jobs: Vec::new(),
            behind: vec![format!("the repository has no {branch}")],
        });
    };
    let (actor, subject) =
        asker.map(|it| (it.actor.clone(), it.subject.clone())).unwrap_or_default();
    let push = &Push { reference: branch.to_owned(), commit, actor, subject };
    let needs_files =
        webhook.has_paths() || webhook.targets.iter().any(|it| it.options.stack.is_some());
    let read =
        if needs_files { Some(Read::of(submitter, name, webhook, push).await?) } else { None };
    Offer { submitter, name, webhook, push, read: read.as_ref(), trigger, delivery: None }
        .to_all()
        .await
}
