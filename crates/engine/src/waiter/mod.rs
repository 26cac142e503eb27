//! The wait phase: follows one object until it is ready, or cannot become so.

mod assess;
mod diagnoser;
mod gone;
mod grace;
mod in_flight;
mod pair;
mod recheck;
mod related;
mod settle;
mod unblock;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use landfall_core::condition::Condition;
use landfall_core::health::diagnosis::{FaultTracker, Writes};
use landfall_core::health::settling::Stability;
use landfall_core::health::{self, Health, HealthContext, Rules};
use landfall_core::job::{Applied, ErrorCode, Failure, Job, Status};
use landfall_core::object::{self, Object};
use landfall_core::options::{ReadinessSpec, Replace, Settle};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::client::timeout_cause;
use crate::cluster::ObjectPath;
use crate::{Client, Error, Plan, Result};
use diagnoser::{Diagnoser, WaitStage};
use grace::GraceTimer;
use unblock::Unblocker;
use watch::Observed;

pub(super) use gone::{follow_until_gone, wait_until_gone};
pub(super) use in_flight::{InFlight, Pending};
pub(super) use pair::{note_last_run, partner_row};
pub(super) use recheck::Checked;
pub(super) use watch::ObjectWatch;

/// How often a wait diagnoses its object from the informers' caches. The first diagnosis starts the
/// Event informer, which a quicker rollout never needs.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A change to a pod brings the next diagnosis forward, since some pod states last only a moment.
const BETWEEN_EARLY_LOOKS: Duration = Duration::from_millis(100);

/// Waits for objects to become ready, by the health rules and the job's options.
pub struct Waiter<'a> {
    client: Client,
    rules: &'a Rules,
    job: &'a Job,
    readiness: &'a ReadinessSpec,
    settle: Settle,
    /// Unless it is `never`, a broken pod that blocks a StatefulSet is deleted.
    replace: Replace,
}

pub(super) struct Awaited<'a> {
    pub index: usize,
    pub conditions: &'a [Condition],
    /// The version that must become ready, and the manifest that made it.
    pub applied: Option<(&'a Applied, &'a Value)>,
    pub must_complete: bool,
    /// Whether its failure is that of a chart's test.
    pub is_test: bool,
    /// Whether this job has written it.
    pub was_written: bool,
    /// Whether the other object of its [`landfall_core::job::Pair`] is written only after this wait
    /// ends.
    pub comes_before_partner: bool,
    /// What was done to it, such as `created`. It goes in front of the first status message.
    pub verb: Option<&'static str>,
    pub in_flight: &'a InFlight,
}

impl<'a> Awaited<'a> {
    /// An object that is only observed: this wait follows no write.
    pub fn observed(index: usize, conditions: &'a [Condition], in_flight: &'a InFlight) -> Self {
        Self {
            index,
            conditions,
            applied: None,
            must_complete: false,
            is_test: false,
            was_written: false,
            comes_before_partner: false,
            verb: None,
            in_flight,
        }
    }
}

struct Wait<'a> {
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
    is_paired: bool,
    /// The row of the pair's other object, if the job has one.
    partner_row: Option<usize>,
    /// If the object is in a pair: the workload whose pods are checked.
    workload: Option<Arc<Value>>,
    /// [`health::delivery::canary::Evidence::has_seen_run`].
    has_seen_run: bool,
    grace_timer: GraceTimer,
    finished: Option<settle::Finished>,
    unblocker: Unblocker,
    /// The last status and message that were reported, without [`Awaited::verb`].
    told: Option<(Status, String)>,
}

impl<'a> Waiter<'a> {
    pub fn new(
        client: &Client,
        rules: &'a Rules,
        job: &'a Job,
        readiness: &'a ReadinessSpec,
        default_settle: Duration,
        replace: Replace,
    ) -> Self {
        let settle = readiness.settle.map_or(Settle::Default(default_settle), Settle::Explicit);
        Self { client: client.clone(), rules, job, readiness, settle, replace }
    }

    pub(super) fn with_client(&self, client: Client) -> Self {
        Self { client, ..*self }
    }

    fn context<'c>(
        &'c self,
        path: &ObjectPath,
        applied: Option<(&'c Applied, &'c Value)>,
    ) -> HealthContext<'c> {
        HealthContext {
            rules: self.rules,
            stale: applied.map_or(&[], |(applied, _)| &applied.stale),
            has_status: path.api.has_status,
            must_complete: false,
            may_be_suspended: applied.is_none_or(|(_, desired)| desired.flag("spec.suspend")),
        }
    }

    pub fn warn_of_unmatched_no_wait(&self, plan: &Plan) {
        for entry in &self.readiness.no_wait {
            if !plan.steps.iter().any(|step| entry.matches(&step.path.reference())) {
                let warning =
                    format!("no_wait={entry} matches no object; it takes Kind or Kind/name");
                self.client.report.warn(None, &warning);
            }
        }
    }

    pub(super) async fn wait_for(
        &self,
        awaited: Awaited<'_>,
        watch: ObjectWatch,
        pending: Pending,
    ) -> Result<()> {
        let index = awaited.index;
        let object = watch.path().reference();
        let from = self.client.report.rows(|rows| rows[index].checkpoint.writes_from);
        let writes = Writes { from, include_workload: awaited.was_written };
        let is_paired = pair::is_paired(&self.client.report, self.rules, &awaited, &object);
        if awaited.conditions.contains(&Condition::Ready) {
            let rule = self.rules.name_for(object.group_kind());
            self.client.report.update_row(index, |row| row.resource.rule = Some(rule));
        }
        let mut wait = Wait {
            waiter: self,
            client: &self.client,
            diagnoser: Diagnoser::new(
                &self.client,
                index,
                awaited.in_flight,
                FaultTracker::new(self.readiness.fail_fast, writes),
            ),
            awaited,
            watch,
            writes,
            began: Instant::now(),
            pending: Some(pending),
            seen: None,
            is_paired,
            has_seen_run: false,
            partner_row: partner_row(&self.client.report, index),
            workload: None,
            grace_timer: GraceTimer::new(),
            finished: None,
            unblocker: Unblocker::new(self.replace),
            told: None,
        };
        // A failure is recorded before `pending` is dropped, or the other waits would take the job
        // for finished.
        let outcome = wait.until_the_job_ends().await.map_err(|error| match error.failure() {
            Some(failure) if wait.awaited.is_test && failure.code == ErrorCode::RolloutFailed => {
                Failure { code: ErrorCode::TestFailed, ..failure }.into()
            }
            _ => error,
        });
        self.client.fail_object(index, &object, outcome)
    }
}

impl Wait<'_> {
    /// Waits for the object, and once more whenever its pods break while the job waits for others.
    async fn until_the_job_ends(&mut self) -> Result<()> {
        loop {
            let (status, message) = self.until_final().await?;
            if matches!(self.told, Some((Status::Progressing, _))) {
                self.awaited.in_flight.note_slow(self.awaited.index);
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
            // A settling or paired object's health can change while the object does not.
            if self.finished.is_some() || self.is_paired {
                observed = self.seen.clone().map(Observed::Present);
            }
        }
    }

    /// The object whose pods and events explain this one.
    fn subject(&self) -> Option<Arc<Value>> {
        if self.is_paired { self.workload.clone() } else { self.seen.clone() }
    }

    /// The status that a verdict ends the wait with, if it does.
    async fn conclude(&mut self, health: &Health) -> Result<Option<(Status, String)>> {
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
        let finished = if self.awaited.conditions == [Condition::Ready] {
            self.finished.as_ref()
        } else {
            None
        };
        match (health, finished.map(|finished| &finished.stability)) {
            (Health::Unreported(message) | Health::Expected(message), _) => {
                Ok((Status::Unverified, message.clone()))
            }
            (_, Some(Stability::Troubled(_))) => {
                Err(self.explain(ErrorCode::RolloutFailed, &message).await)
            }
            _ => Err(self.explain(ErrorCode::Timeout, &message).await),
        }
    }

    /// A failure with its root cause, which is kept as the object's diagnosis too.
    async fn explain(&mut self, code: ErrorCode, headline: &str) -> Error {
        let diagnosed = match &self.subject() {
            Some(object) => Box::pin(self.diagnoser.diagnose(object, WaitStage::Ended)).await,
            None => diagnoser::Findings::default(),
        };
        let headline =
            Some(headline.to_owned()).filter(|headline| diagnosed.cause.as_ref() != Some(headline));
        joined(code, [headline, diagnosed.cause, diagnosed.still_serving])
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
