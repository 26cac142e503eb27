//! The wait for one object: a loop over its states, and over looks at its pods in between.

mod assess;
mod grace;
mod images;
mod pair;
mod settle;

use std::sync::Arc;
use std::time::Duration;

use landfall_core::condition::Condition;
use landfall_core::health::diagnosis::{FaultTracker, Writes};
use landfall_core::health::settling::Stability;
use landfall_core::health::{self, Confirmation, Health, Stage};
use landfall_core::job::{ErrorCode, Failure, Status};
use landfall_core::object::{self, Object};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::diagnoser::{Diagnoser, Findings, WaitStage};
use super::related::Related;
use super::unblock::Unblocker;
use super::watch::Observed;
use super::{Awaited, ObjectWatch, Pending, Waiter};
use crate::client::timeout_cause;
use crate::{Client, Error, Result};
use grace::GraceTimer;

pub(crate) use pair::{note_last_run, partner_row};

/// How often a wait diagnoses its object from the informers' caches. The first diagnosis starts the
/// Event informer, which a quicker rollout never needs.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A change to a pod brings the next diagnosis forward, since some pod states last only a moment.
const BETWEEN_EARLY_LOOKS: Duration = Duration::from_millis(100);

pub(super) struct Wait<'a> {
    waiter: &'a Waiter<'a>,
    client: &'a Client,
    awaited: Awaited<'a>,
    watch: ObjectWatch,
    diagnoser: Diagnoser<'a>,
    writes: Writes,
    began: Instant,
    /// Held until the object has settled.
    pending: Option<Pending>,
    /// The last state of the object.
    seen: Option<Arc<Value>>,
    may_have_pods: bool,
    is_paired: bool,
    /// The row of the pair's other object, if the job has one.
    partner_row: Option<usize>,
    /// If the object is in a pair: the workload whose pods are checked.
    workload: Option<Arc<Value>>,
    /// [`health::delivery::canary::Evidence::has_seen_run`].
    has_seen_run: bool,
    grace_timer: GraceTimer,
    finished: Option<settle::Finished>,
    /// For a custom resource.
    confirmation: Option<Confirmation>,
    /// Whether the last verdict went by its dependents or the time, and not by its status alone.
    depends_on_more: bool,
    unblocker: Unblocker,
    architectures: images::Architectures,
    /// The last status and message that were reported, without [`Awaited::verb`].
    told: Option<(Status, String)>,
}

impl<'a> Wait<'a> {
    pub fn new(
        waiter: &'a Waiter<'a>,
        awaited: Awaited<'a>,
        watch: ObjectWatch,
        pending: Pending,
    ) -> Self {
        let (client, index) = (&waiter.client, awaited.index);
        let from = client.report.rows(|rows| rows[index].checkpoint.writes_from);
        let writes = Writes { from, include_workload: awaited.was_written };
        let fault_tracker = FaultTracker::new(waiter.readiness.fail_fast, writes);
        let object = watch.path().reference();
        let kind = object.group_kind();
        let follows_dependents = waiter.rules.follow_dependents(kind);
        let related = Related::new(&client.cluster, follows_dependents);
        Self {
            may_have_pods: follows_dependents || object::is_workload(kind),
            waiter,
            client,
            diagnoser: Diagnoser::new(client, index, awaited.in_flight, related, fault_tracker),
            confirmation: health::takes_confirmation(kind)
                .then(|| Confirmation::new(waiter.settle, awaited.written(&client.report), from)),
            is_paired: pair::is_paired(&client.report, waiter.rules, &awaited, &object),
            awaited,
            watch,
            writes,
            began: Instant::now(),
            pending: Some(pending),
            seen: None,
            has_seen_run: false,
            partner_row: partner_row(&client.report, index),
            workload: None,
            grace_timer: GraceTimer::new(),
            finished: None,
            depends_on_more: false,
            unblocker: Unblocker::new(waiter.replace),
            architectures: images::Architectures::default(),
            told: None,
        }
    }

    /// Waits to the end, and records the outcome in the object's row.
    pub async fn run(&mut self) -> Result<()> {
        let (index, object) = (self.awaited.index, self.watch.path().reference());
        if self.awaited.conditions.contains(&Condition::Ready) {
            let rule = self.waiter.rules.name_for(object.group_kind());
            self.client.report.update_row(index, |row| row.resource.rule = Some(rule));
        }
        // A failure is recorded before `pending` is dropped, or the other waits would take the job
        // for finished.
        let outcome = self.until_the_job_ends().await.map_err(|error| match error.failure() {
            Some(failure) if self.awaited.is_test && failure.code == ErrorCode::RolloutFailed => {
                Failure { code: ErrorCode::TestFailed, ..failure }.into()
            }
            _ => error,
        });
        self.client.fail_object(index, &object, outcome)
    }

    /// Waits for the object, and once more whenever its pods break while the job waits for others.
    async fn until_the_job_ends(&mut self) -> Result<()> {
        loop {
            let (status, message) = self.until_final().await?;
            if matches!(self.told, Some((Status::Progressing, _))) {
                self.awaited.in_flight.note_slow(self.awaited.index);
            }
            let is_hook_run = self.awaited.must_complete && self.awaited.was_written;
            if let Some(hook) = self.seen.as_ref().filter(|it| is_hook_run && health::has_ended(it))
            {
                self.awaited.in_flight.note_hook_run(hook, self.client.cluster.now());
            }
            self.report_final(status, &message);
            self.pending = None;
            let is_running = status == Status::Ready && self.finished.is_some();
            if !is_running {
                return Ok(());
            }
            let Some(object) = self.subject() else { return Ok(()) };
            let Some(relapse) = Box::pin(self.relapse(&object)).await else { return Ok(()) };
            self.tell(Status::Progressing, &relapse);
            self.pending = Some(self.awaited.in_flight.pending(object.group_kind()));
            self.diagnoser.start_over();
            self.watch.read_again();
        }
    }

    /// Returns the status in which the object ends, unless that is a failure.
    async fn until_final(&mut self) -> Result<(Status, String)> {
        let mut observed = self.watch.known();
        let last_news = self.told.as_ref().map_or("it has not been seen yet", |(_, news)| news);
        let mut health = Health::Progressing(last_news.to_owned());
        let mut next_look = Instant::now() + BETWEEN_LOOKS;
        let mut last_look: Option<Instant> = None;
        loop {
            if let Some(observed) = observed.take() {
                let is_first_observation = self.seen.is_none();
                (self.seen, health) = self.assess(observed).await?;
                health = self.time_health(health);
                if let Some(end) = self.conclude(&health).await? {
                    return Ok(end);
                }
                self.tell(Status::Progressing, health.message());
                if is_first_observation
                    && self.finished.is_none()
                    && self.has_old_unready_pods().await
                {
                    next_look = Instant::now();
                }
            }
            let is_idle = !self.watch.is_reading();
            let settles_at = self.settles_at();
            tokio::select! {
                biased;
                next = self.watch.next(self.client) => match next {
                    Ok(next) => {
                        observed = Some(next);
                        continue;
                    }
                    Err(stop) => return self.stopped(stop, &health).await,
                },
                () = sleep_until(next_look), if is_idle => {
                    match Box::pin(self.look_around(&health)).await {
                        Ok(Some(end)) => return Ok(end),
                        Ok(None) => {}
                        Err(stop) => return self.stopped(stop, &health).await,
                    }
                    last_look = Some(Instant::now());
                    next_look = Instant::now() + BETWEEN_LOOKS;
                }
                () = self.diagnoser.related.changed(), if is_idle => {
                    next_look = last_look.map_or(next_look, |last| last + BETWEEN_EARLY_LOOKS);
                }
                () = sleep_until(settles_at.unwrap_or(next_look)),
                    if is_idle && settles_at.is_some() => {}
            }
            // The health of these can change while the object does not.
            if self.finished.is_some() || self.is_paired || self.depends_on_more {
                observed = self.seen.clone().map(Observed::Present);
            }
        }
    }

    fn stage(&self) -> Stage {
        self.confirmation.as_ref().map_or(Stage::Other, |confirmation| confirmation.stage)
    }

    /// The object whose pods and events explain this one.
    fn subject(&self) -> Option<Arc<Value>> {
        if self.is_paired { self.workload.clone() } else { self.seen.clone() }
    }

    /// The status that a verdict ends the wait with, if it does.
    async fn conclude(&mut self, health: &Health) -> Result<Option<(Status, String)>> {
        if matches!(health, Health::Ready(_))
            && self.may_have_pods
            && let Some(why) = Box::pin(self.record_digests()).await?
        {
            return Ok(Some((Status::Unverified, why)));
        }
        // "created" says all that there is to say about a ConfigMap.
        if health.is_ready_once_applied()
            && let Some(verb) = self.awaited.verb.take()
        {
            return Ok(Some((Status::Ready, verb.to_owned())));
        }
        if matches!(health, Health::Ready(_))
            && let Some(why) =
                self.client.report.rows(|rows| rows[self.awaited.index].checkpoint.held.clone())
        {
            return Ok(Some((Status::Held, why)));
        }
        let status = match health {
            Health::Ready(_) => Status::Ready,
            Health::Held(_) => Status::Held,
            Health::Unverified(_) => Status::Unverified,
            _ if self.is_past_grace(health) => Status::Unverified,
            Health::Failed(why) => return Err(self.explain(ErrorCode::RolloutFailed, why).await),
            _ => return Ok(None),
        };
        Ok(Some((status, health.message().to_owned())))
    }

    /// Whether it has unready pods from before this job's writes. They are diagnosed at once, so
    /// that their next failure is known to be new.
    async fn has_old_unready_pods(&mut self) -> bool {
        let Some(object) = &self.subject() else { return false };
        if self.writes.from.is_none() {
            return false;
        }
        let related = self.diagnoser.related.pods(object).await;
        let pods = related.current_pods(object);
        pods.into_iter().any(|pod| self.writes.came_after(pod) && !health::is_ready(pod))
    }

    /// Checks on what the object's own state does not show: its pods, and the passing of time.
    async fn look_around(&mut self, health: &Health) -> Result<Option<(Status, String)>> {
        // While the watch is broken, what is in memory may be long out of date.
        if !self.watch.is_current() {
            return Ok(None);
        }
        if matches!(health, Health::Unreported(_) | Health::Expected(_) | Health::Failing(_)) {
            return self.check_grace(health).await;
        }
        let Some(object) = self.subject() else { return Ok(None) };
        self.check_new_pods(&object).await?;
        let diagnosed =
            self.client.control.guard(self.diagnoser.diagnose(&object, WaitStage::Ongoing)).await?;
        if diagnosed.lacks_volume_source {
            self.note_stalled()
        } else {
            self.note_active()
        }
        // Unless the wait is for readiness, broken pods do not end it.
        if !self.awaited.conditions.contains(&Condition::Ready) {
            return Ok(None);
        }
        if let Some(pod) = &diagnosed.blocking_pod
            && self
                .unblocker
                .unblock(self.client, self.awaited.index, self.watch.path(), pod)
                .await?
        {
            return Ok(None);
        }
        if let Some(fault) = diagnosed.fatal {
            // By now the pod may be between two crashes, so the final diagnosis may not find the
            // fault again.
            let diagnosed = self.diagnoser.diagnose(&object, WaitStage::Ended).await;
            let parts = [diagnosed.fatal.or(Some(fault)), diagnosed.still_serving];
            return Err(joined(ErrorCode::RolloutFailed, parts));
        }
        let is_idle_claim = object.group_kind() == object::PVC
            && self.awaited.conditions == [Condition::Ready]
            && self.awaited.in_flight.is_over();
        if is_idle_claim && self.diagnoser.awaits_consumer(&object).await? {
            return Ok(Some((
                Status::Held,
                "it binds once a pod uses it, and waits for its first consumer".to_owned(),
            )));
        }
        Ok(None)
    }

    fn note_stalled(&mut self) {
        if let Some(pending) = &mut self.pending {
            pending.note_stalled();
        }
    }

    fn note_active(&mut self) {
        if let Some(pending) = &mut self.pending {
            self.awaited.in_flight.note_active(pending);
        }
    }

    async fn stopped(&mut self, stop: Error, health: &Health) -> Result<(Status, String)> {
        if !stop.is(ErrorCode::Timeout) {
            return Err(stop);
        }
        if let Some(last_error) = self.watch.last_error() {
            return Err(timeout_cause(stop, Some(last_error)));
        }
        let message = format!("{stop}: {}", health.message());
        // With further conditions, one of those may be what is lacking.
        let is_only_ready = self.awaited.conditions == [Condition::Ready];
        let stability = self.finished.as_ref().map(|finished| &finished.stability);
        let is_troubled =
            matches!(stability, Some(Stability::Troubled(_))) || self.stage() == Stage::Troubled;
        match health {
            Health::Unreported(message) | Health::Expected(message) => {
                Ok((Status::Unverified, message.clone()))
            }
            _ if is_only_ready && matches!(self.stage(), Stage::Steady(_)) => {
                Ok((Status::Unverified, message))
            }
            _ if is_only_ready && is_troubled => {
                Err(self.explain(ErrorCode::RolloutFailed, &message).await)
            }
            _ => Err(self.explain(ErrorCode::Timeout, &message).await),
        }
    }

    /// A failure with its root cause, which is kept as the object's diagnosis too.
    async fn explain(&mut self, code: ErrorCode, headline: &str) -> Error {
        let diagnosed = match &self.subject() {
            Some(object) => Box::pin(self.diagnoser.diagnose(object, WaitStage::Ended)).await,
            None => Findings::default(),
        };
        let cause = diagnosed.cause.filter(|cause| !headline.contains(cause));
        joined(code, [Some(headline.to_owned()), cause, diagnosed.still_serving])
    }

    fn tell(&mut self, status: Status, message: &str) {
        let news = Some((status, message.to_owned()));
        if self.told == news {
            return;
        }
        self.told = news;
        let message = match self.awaited.verb.take() {
            Some(verb) => format!("{verb}; {message}"),
            None => message.to_owned(),
        };
        self.client.report.status(self.awaited.index, status, &message);
    }

    fn report_final(&mut self, status: Status, message: &str) {
        self.tell(status, message);
        if status == Status::Held {
            self.client
                .report
                .warn(Some(&self.watch.path().reference()), &format!("{status}: {message}"));
        }
    }
}

fn joined<const N: usize>(code: ErrorCode, parts: [Option<String>; N]) -> Error {
    Error::new(code, parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
