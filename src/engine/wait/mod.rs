//! The wait phase: follows one object until it is ready, or cannot become so.

mod action;
mod activity;
mod detective;
mod follower;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

pub(super) use activity::{Activity, Busy};
pub(super) use follower::Follower;

use super::retry::blame;
use super::{Error, Result, Run};
use crate::cluster::Address;
use crate::condition::Condition;
use crate::health::{self, Verdict};
use crate::job::{Applied, ErrorCode, Status};
use crate::object::{self, Object};
use detective::Detective;
use follower::Sight;

/// How long an operator gets to report on a custom resource, once the bundle's workloads are ready.
const GRACE: Duration = Duration::from_secs(10);

/// A look is at the shared watches' memory. The first opens them, which a quick rollout is spared.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub(super) struct Awaited<'a> {
    pub index: usize,
    pub conditions: &'a [Condition],
    /// The version to hold out for, and the manifest that made it.
    pub applied: Option<(&'a Applied, &'a Value)>,
    pub must_complete: bool,
    /// Whether this job has written it.
    pub is_new: bool,
    /// What was done to it, to be said along with the first news of it.
    pub verb: Option<&'static str>,
    pub activity: &'a Activity,
}

struct Wait<'a> {
    run: &'a Run,
    awaited: Awaited<'a>,
    follower: Follower,
    detective: Detective<'a>,
    began: Instant,
    /// The last news, without the verb that may have gone in front of it.
    told: Option<(Status, String)>,
}

impl Run {
    pub(super) async fn wait_for(&self, awaited: Awaited<'_>, follower: Follower) -> Result<()> {
        let (index, object) = (awaited.index, follower.address().reference());
        let detective = Detective::new(self, index, awaited.conditions.contains(&Condition::Ready));
        let outcome =
            Wait { run: self, awaited, follower, detective, began: Instant::now(), told: None }
                .until_settled()
                .await;
        self.blame(index, &object, outcome)
    }

    /// Waits until the object with this uid is gone, saying what holds it.
    pub(super) async fn wait_until_gone(
        &self,
        index: usize,
        address: &Address,
        uid: &str,
    ) -> Result<()> {
        self.follow_until_gone(index, Follower::new(address.clone(), None, None), uid).await
    }

    async fn follow_until_gone(
        &self,
        index: usize,
        mut follower: Follower,
        uid: &str,
    ) -> Result<()> {
        let (mut state, mut sight) = ("not yet seen to go".to_owned(), follower.known());
        loop {
            match sight {
                Some(Sight::Present(object)) if object.uid() == uid => {
                    state = if object.is_terminating() {
                        health::held_deletion(&object)
                    } else {
                        "it still exists".to_owned()
                    };
                    self.report.status(index, Status::Progressing, &state);
                }
                Some(_) => return Ok(()),
                None => {}
            }
            sight = match follower.next(self).await {
                Ok(sight) => Some(sight),
                Err(stop) if stop.is(ErrorCode::Timeout) => {
                    return Err(blame(
                        Error::new(ErrorCode::Timeout, format!("{stop}: {state}")),
                        follower.trouble(),
                    ));
                }
                Err(stop) => return Err(stop),
            };
        }
    }
}

impl Wait<'_> {
    async fn until_settled(mut self) -> Result<()> {
        let mut sight = self.follower.known();
        let mut seen: Option<Arc<Value>> = None;
        let mut verdict = Verdict::Progressing("it has not been seen yet".to_owned());
        let mut next_look = self.began + BETWEEN_LOOKS;
        loop {
            if let Some(sight) = sight.take() {
                (seen, verdict) = self.assess(sight).await?;
                match (&verdict, &seen) {
                    (Verdict::Ready(message), _) => return self.settle(Status::Ready, message),
                    (Verdict::Held(message), _) => return self.settle(Status::Held, message),
                    (Verdict::Failed(message), _) => {
                        return Err(self
                            .explain(ErrorCode::RolloutFailed, message, seen.as_ref())
                            .await);
                    }
                    (Verdict::Unreported(message), Some(object))
                        if self.has_had_its_chance(object) =>
                    {
                        return self.settle(Status::Unverified, message);
                    }
                    _ => self.tell(Status::Progressing, verdict.message()),
                }
            }
            let stop = tokio::select! {
                biased;
                next = self.follower.next(self.run) => match next {
                    Ok(next) => {
                        sight = Some(next);
                        continue;
                    }
                    Err(stop) => stop,
                },
                () = sleep_until(next_look), if !self.follower.is_reading() => match self.look_around(seen.as_ref(), &verdict).await {
                    Ok(Some((status, message))) => return self.settle(status, &message),
                    Ok(None) => {
                        next_look = Instant::now() + BETWEEN_LOOKS;
                        continue;
                    }
                    Err(stop) => stop,
                },
            };
            return self.stopped(stop, seen.as_ref(), &verdict).await;
        }
    }

    /// Checks on what the object's own state does not show: its pods, and the passing of time.
    async fn look_around(
        &mut self,
        seen: Option<&Arc<Value>>,
        verdict: &Verdict,
    ) -> Result<Option<(Status, String)>> {
        // While the watch is broken, what is in memory may be long out of date.
        let Some(object) = seen.filter(|_| self.follower.is_current()) else { return Ok(None) };
        let activity = self.awaited.activity;
        if let Verdict::Unreported(message) = verdict {
            let over = activity.quiet_for() >= Some(GRACE) && self.began.elapsed() >= GRACE;
            return Ok(over.then(|| (Status::Unverified, message.clone())));
        }
        let case = self.run.control.guard(self.detective.investigate(object, false)).await?;
        if let Some(fault) = case.fatal {
            return Err(self.explain(ErrorCode::RolloutFailed, &fault, seen).await);
        }
        let is_idle_claim = object.group_kind() == object::CLAIM
            && self.awaited.conditions == [Condition::Ready]
            && activity.is_over();
        if is_idle_claim && self.detective.awaits_consumer(object).await? {
            return Ok(Some((
                Status::Held,
                "it binds once a pod uses it, and waits for its first consumer".to_owned(),
            )));
        }
        Ok(None)
    }

    /// An object that is old, and that this job left alone, has had all the grace it could use.
    fn has_had_its_chance(&self, object: &Value) -> bool {
        let age = object
            .time("metadata.creationTimestamp")
            .map(|created| jiff::Timestamp::now().duration_since(created));
        self.follower.was_scaled_to_zero(self.awaited.applied)
            || !self.awaited.is_new
                && age.is_some_and(|age| age.is_positive() && age.unsigned_abs() > GRACE)
    }

    async fn stopped(
        mut self,
        stop: Error,
        seen: Option<&Arc<Value>>,
        verdict: &Verdict,
    ) -> Result<()> {
        if !stop.is(ErrorCode::Timeout) {
            return Err(stop);
        }
        if let Some(trouble) = self.follower.trouble() {
            return Err(blame(stop, Some(trouble)));
        }
        match verdict {
            Verdict::Unreported(message) => self.settle(Status::Unverified, message),
            _ => Err(self
                .explain(ErrorCode::Timeout, &format!("{stop}: {}", verdict.message()), seen)
                .await),
        }
    }

    /// A failure with its root cause, which is kept as the object's diagnosis too.
    async fn explain(
        &mut self,
        code: ErrorCode,
        headline: &str,
        seen: Option<&Arc<Value>>,
    ) -> Error {
        let case = match seen {
            Some(object) => self.detective.investigate(object, true).await,
            None => detective::Case::default(),
        };
        let headline =
            Some(headline.to_owned()).filter(|headline| case.cause.as_ref() != Some(headline));
        Error::new(
            code,
            [headline, case.cause, case.still_serving]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("; "),
        )
    }

    fn tell(&mut self, status: Status, message: &str) {
        let news = Some((status, message.to_owned()));
        if self.told == news {
            return;
        }
        self.told = news;
        let message = match self.awaited.verb.take() {
            Some(verb) if message == health::NOTHING_TO_WAIT_FOR => verb.to_owned(),
            Some(verb) => format!("{verb}; {message}"),
            None => message.to_owned(),
        };
        self.run.report.status(self.awaited.index, status, &message);
    }

    fn settle(&mut self, status: Status, message: &str) -> Result<()> {
        self.tell(status, message);
        if status != Status::Ready {
            self.run
                .report
                .warn(Some(&self.follower.address().reference()), &format!("{status}: {message}"));
        }
        Ok(())
    }
}
