//! Offers a commit to a webhook's targets. Each gets a job if it has a release that is behind.

use std::collections::HashSet;

use landfall_core::convergence::{Place, Standing, Trigger, judge, settle};
use landfall_core::job::{
    Child, Declared, ErrorCode, InputId, Job, JobId, Origin, Phase, ReleaseId, State,
};
use landfall_core::manifest::{Bundle, Checkout};
use landfall_core::matching::short_ref_name;
use landfall_core::object::json;
use landfall_core::rights::{Forbidden, Grant};
use landfall_engine::source::Snapshot;
use landfall_store::{Idempotency, NewJob};

use crate::config::{GitWebhook, Target};
use crate::submission::Submitter;
use crate::submission::attachments::{attach, attach_input, take_input};
use crate::submission::error::Result;
use crate::submission::family::{LeftOut, declared};
use crate::submission::stack::{Repository, StackJob, digest_of};
use crate::webhook::Push;

pub(super) struct Offer<'a> {
    pub submitter: &'a Submitter,
    pub name: &'a str,
    pub webhook: &'a GitWebhook,
    pub push: &'a Push,
    pub read: Option<&'a Read>,
    pub trigger: Trigger,
    /// A webhook's body. No host signs its delivery id, so a replay under a new id is the same delivery.
    pub delivery: Option<&'a [u8]>,
}

/// A commit that has been fetched.
pub(super) struct Read {
    snapshot: Snapshot,
    is_tip: bool,
    /// Listed only if a target has `paths`.
    files: Vec<(String, String)>,
}

/// What has come of an offer.
#[derive(Default)]
pub struct Taken {
    /// Those that it has made, and those that were deploying the commit already.
    pub jobs: Vec<JobId>,
    /// Each release that none of them brings to the commit, with the reason.
    pub behind: Vec<String>,
}

impl Read {
    pub async fn of(
        submitter: &Submitter,
        name: &str,
        webhook: &GitWebhook,
        push: &Push,
    ) -> Result<Self> {
        let (snapshot, is_tip) =
            submitter.sources.followed_by(name)?.commit(&push.reference, &push.commit).await?;
        let files = if webhook.has_paths() { snapshot.files()? } else { Vec::new() };
        Ok(Self { snapshot, is_tip, files })
    }
}

fn is_fetching(job: &Job) -> bool {
    !job.state().is_finished() && matches!(job.phase(), None | Some(Phase::Fetch))
}

fn has_failed_to_fetch(job: &Job) -> bool {
    let is_of_fetch = |code| matches!(code, ErrorCode::FetchFailed | ErrorCode::Superseded);
    job.phase() == Some(Phase::Fetch)
        && job.error.as_ref().is_some_and(|error| is_of_fetch(error.code))
}

impl Offer<'_> {
    /// A target that cannot run keeps no other from it.
    pub async fn to_all(&self) -> Result<Taken> {
        let mut outcomes = Vec::new();
        for target in &self.webhook.targets {
            outcomes.push(Box::pin(self.to(target)).await);
        }
        let mut all = Taken::default();
        for taken in outcomes {
            let Taken { jobs, behind } = taken?;
            all.jobs.extend(jobs);
            all.behind.extend(behind);
        }
        Ok(all)
    }

    pub async fn to(&self, target: &Target) -> Result<Taken> {
        let Self { submitter, push, .. } = *self;
        let store = &submitter.store;
        let (last, head) = (
            store.webhooks().last_job(&target.key).await?,
            store.webhooks().head(&target.key).await?,
        );
        let own = last.as_ref().filter(|job| job.labels.get("commit") == Some(&push.commit));
        let stands_for_it = |job: &&Job| match self.trigger {
            Trigger::Poll => is_fetching(job),
            Trigger::Push => self.delivery.is_some() && !has_failed_to_fetch(job),
            Trigger::Sync | Trigger::Request | Trigger::Force => false,
        };
        if let Some(job) = own.filter(stands_for_it) {
            return Ok(Taken { jobs: vec![job.id.clone()], behind: Vec::new() });
        }
        let is_new_commit =
            own.is_none() && head.as_ref().is_some_and(|head| head.id != push.commit);
        let trigger = if self.trigger == Trigger::Poll && is_new_commit {
            Trigger::Push
        } else {
            self.trigger
        };

        let grant = self.grant()?;
        let mut new = self.new_job(&grant, target, trigger, last.as_ref())?;
        let (is_needed, left_out) = if !new.job.action.writes() {
            (!has_had(last.as_ref(), &new.job, trigger), LeftOut::default())
        } else if new.job.has_many_releases() {
            self.look_at_stack(&grant, target, &new.job, trigger, last.as_ref()).await?
        } else {
            self.keep_what_is_behind(&grant, target, &mut new, trigger).await?
        };
        let LeftOut { underway, behind, .. } = left_out;
        let key = new.idempotency.as_ref().map_or("", |it| &it.key);
        let is_redelivered =
            self.delivery.is_some() && store.jobs().is_key_used(&grant.caller, key).await?;
        if is_needed || is_redelivered {
            let id = Box::pin(submitter.enqueue(&grant, new)).await?.id().clone();
            store.webhooks().note_job(&target.key, &id).await?;
            return Ok(Taken { jobs: vec![id], behind });
        }
        // So that no older commit is deployed after it, though it needs no job itself.
        let tip = self.read.filter(|read| read.is_tip).map(|read| &read.snapshot.commit);
        if let Some(tip) = tip.filter(|tip| head.as_ref().is_none_or(|head| head.id != tip.id))
            && !store.webhooks().move_head(&target.key, head.as_ref(), tip, None).await?
        {
            return Box::pin(self.to(target)).await;
        }
        let underway = store.jobs().several(&underway).await?;
        let jobs =
            HashSet::<_>::from_iter(underway.iter().map(|job| job.parent().unwrap_or(&job.id)));
        Ok(Taken { jobs: jobs.into_iter().cloned().collect(), behind })
    }

    fn grant(&self) -> Result<Grant> {
        let caller = &self.webhook.caller;
        let grant = self
            .submitter
            .callers
            .grant(caller)
            .ok_or_else(|| Forbidden::caller_is_gone(caller))?;
        let Push { actor, subject, .. } = self.push.clone();
        Ok(Grant { actor, subject, ..Grant::clone(&grant) })
    }

    /// For all the target's clusters.
    fn new_job(
        &self,
        grant: &Grant,
        target: &Target,
        trigger: Trigger,
        last: Option<&Job>,
    ) -> Result<NewJob> {
        let Self { submitter, name, webhook, .. } = *self;
        let (keyring, Push { reference, commit, .. }) = (&submitter.keyring, self.push.clone());
        let mut options = target.options.clone();
        let labels =
            [format!("commit={commit}"), format!("ref={reference}"), format!("hook={name}")];
        options.label.get_or_insert_default().extend(labels);
        let mut new = submitter.new_job(grant, options)?;
        // Replicas that find the same commit make one job of it.
        let found = format!("{commit} after {}", last.map_or("", |job| job.id.as_str()));
        let digest =
            keyring.digest([target.key.as_bytes(), self.delivery.unwrap_or(found.as_bytes())]);
        new.idempotency = Some(Idempotency { key: format!("hook:{digest}"), digest });
        new.job.origin = Some(Origin {
            source: Some(webhook.source.clone()),
            reference: Some(short_ref_name(&reference).unwrap_or(&reference).to_owned()),
            // What is pushed for a tag may be the tag's own id.
            commit: reference.starts_with("refs/heads/").then(|| commit.clone()),
            ..Origin::default()
        });
        let input = take_input(&mut new.job);
        let input_id =
            InputId::new(&self.content(target), &commit, &digest_of(keyring, "", &input));
        new.job.declared =
            Some(Box::new(Declared { input: Some(input_id), ..Declared::default() }));
        let (repository, target) = (name.to_owned(), Some(target.key.clone()));
        attach(
            keyring,
            &mut new,
            &Bundle::Checkout(Checkout { repository, reference, commit, target, trigger }),
        );
        attach_input(keyring, &mut new, &input);
        Ok(new)
    }

    /// A digest of the files in a target's `paths`, since a push's own list of files can be cut short,
    /// and earlier pushes can be missed. It is empty if the whole commit counts.
    fn content(&self, target: &Target) -> String {
        let read = self.read.filter(|_| !target.paths.is_empty());
        let own = |read: &Read| {
            json::fingerprint(&Vec::from_iter(
                read.files.iter().filter(|(path, _)| target.has_file(path)),
            ))
        };
        read.map(own).unwrap_or_default()
    }

    /// Whether a stack needs a job. A new commit always gets one, which tells the Git host how it went.
    async fn look_at_stack(
        &self,
        grant: &Grant,
        target: &Target,
        parent: &Job,
        trigger: Trigger,
        last: Option<&Job>,
    ) -> Result<(bool, LeftOut)> {
        let is_new = !has_had(last, parent, Trigger::Push);
        let Some(read) = self.read.filter(|_| trigger != Trigger::Push || !is_new) else {
            return Ok((true, LeftOut::default()));
        };
        let (submitter, follower) = (self.submitter, &target.key);
        let memory = submitter.memory.nothing_for_job();
        let (fetch, repository) = (
            &submitter.sources.for_job(grant, &memory),
            &Repository::Commit(read.snapshot.clone()),
        );
        match (StackJob { submitter, parent, fetch, repository, trigger, follower }).look().await {
            // A job says what is wrong where it is seen.
            Err(_) if is_new || trigger.is_asked() => Ok((true, LeftOut::default())),
            outcome => outcome,
        }
    }

    /// Leaves a target's one release only in the clusters where it is due, and says whether there are any.
    async fn keep_what_is_behind(
        &self,
        grant: &Grant,
        target: &Target,
        new: &mut NewJob,
        trigger: Trigger,
    ) -> Result<(bool, LeftOut)> {
        let (submitter, job) = (self.submitter, &mut new.job);
        let (Some(release), Some(input)) = (job.release_id(), job.input_id().cloned()) else {
            return Ok((true, LeftOut::default()));
        };
        let clusters = job.clusters();
        let uids = submitter.cluster_uids(&clusters, trigger).await;
        let mut all =
            submitter.store.standings().read(&target.key, &clusters, Some(&release.name)).await?;
        let mut standing_in = |cluster: &String| {
            all.remove(&ReleaseId { cluster: cluster.clone(), ..release.clone() })
        };
        let standings = Vec::<Standing>::from_iter(
            clusters.iter().map(|it| standing_in(it).unwrap_or_default()),
        );
        let ring_of =
            |child: &Child| job.options.rings().iter().position(|ring| *ring == child.ring);
        let mut places = Vec::new();
        for (at, (cluster, standing)) in clusters.iter().zip(&standings).enumerate() {
            let verdict = judge(standing, &input, standing.trigger_in(uids.get(cluster), trigger));
            let ring = job.children.get(at).and_then(ring_of).unwrap_or_default();
            places.push(Place {
                ring,
                cluster,
                name: release.to_string(),
                entry: String::new(),
                needs: Vec::new(),
                is_pruned: false,
                verdict,
            });
        }
        settle(&mut places, trigger, job.options.max_failures.unwrap_or(0));
        let child_at = |place: &Place| {
            let ring = job.options.rings().get(place.ring).map_or("", String::as_str);
            Child::new(ring, place.cluster, &release.namespace, Some(&release.name))
        };
        let mut left_out = LeftOut::of(places.iter(), child_at);
        let is_due = |place: &Place| place.verdict.is_due();
        if !places.iter().any(is_due) {
            return Ok((false, left_out));
        }

        let due = places.iter().zip(&standings).filter(|(place, _)| is_due(place));
        let declare = |standing| {
            Some(Box::new(declared(Some(input.clone()), standing, trigger != Trigger::Poll)))
        };
        if job.is_parent() {
            let children = due.clone().map(|(place, _)| child_at(place)).collect();
            (job.children, job.unchanged) = (children, std::mem::take(&mut left_out.unchanged));
            job.left_behind = Some(left_out.behind.len()).filter(|behind| *behind > 0);
            job.warnings.extend(left_out.behind.iter().take(10).cloned());
            submitter.complete(grant, new).await?;
            new.children
                .iter_mut()
                .zip(due)
                .for_each(|(child, (_, standing))| child.job.declared = declare(standing));
        } else {
            job.declared = declare(&standings[0]);
        }
        Ok((true, left_out))
    }
}

/// Whether a target's last job had the same commit, or the same files in its `paths`. Whoever asks
/// gets one that has failed again.
fn has_had(last: Option<&Job>, job: &Job, trigger: Trigger) -> bool {
    let counts = |last: &&Job| match trigger {
        Trigger::Force => false,
        _ => !trigger.is_asked() || last.state() == State::Succeeded,
    };
    let inputs = last.filter(counts).and_then(Job::input_id).zip(job.input_id());
    inputs.is_some_and(|(last, own)| last.is_same(own))
}
