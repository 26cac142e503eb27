//! Delays calling a finished rollout ready until its containers have settled, and keeps watching
//! them afterwards.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::health::settling::{self, Settling, Stability};
use landfall_core::health::{self, Gap, Health, RelatedObjects, Stage};
use landfall_core::object::{self, Object};
use landfall_core::options::Settle;
use landfall_core::text::count;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{BETWEEN_LOOKS, Wait};

/// How far the watch of the pods may lag behind that of their workload.
const LAG: Duration = Duration::from_secs(5);

/// A rollout that its controller has called finished.
pub(super) struct Finished {
    /// The verdict to give once the workload has settled.
    health: Health,
    pods: usize,
    settling: Settling,
    pub stability: Stability,
    /// Since when its controller has counted pods that the watch does not show.
    unexplained_since: Option<Instant>,
}

impl Wait<'_> {
    /// The verdict on a workload, given the one that its status alone would get.
    pub(super) async fn with_settling(&mut self, object: &Arc<Value>, by_status: Health) -> Health {
        let counted = health::rolled_out_pods(object, &by_status);
        let was_paused = object.group_kind() == object::ROLLOUT
            && self
                .finished
                .as_ref()
                .is_some_and(|finished| matches!(finished.health, Health::Held(_)));
        let is_still_finished =
            matches!(by_status, Health::Progressing(_)) && !object.is_terminating() && !was_paused;
        let mut finished = match (self.finished.take(), counted) {
            // Scaling and eviction change its counts, but do not undo its rollout.
            (Some(finished), None) if is_still_finished => finished,
            (_, None) => return by_status,
            (Some(finished), Some(_)) => Finished { health: by_status, ..finished },
            (None, Some(pods)) => Finished {
                health: by_status,
                pods,
                settling: Settling::new(self.waiter.settle, self.writes.from),
                stability: Stability::Incomplete,
                unexplained_since: None,
            },
        };
        let health = self.assess_pods(object, &mut finished, counted.is_some()).await;
        self.finished = Some(finished);
        health
    }

    /// `is_counted` says whether its controller counts all its pods as available just now.
    async fn assess_pods(
        &mut self,
        object: &Arc<Value>,
        finished: &mut Finished,
        is_counted: bool,
    ) -> Health {
        let related = self.diagnoser.related.pods(object).await;
        let state = finished.health.message().to_owned();
        match &related.gap {
            Some(Gap::Refused(why)) => return self.without_pods(object, finished, why),
            None if self.watch.is_current() => {}
            _ => {
                finished.stability = Stability::Incomplete;
                return Health::Progressing(format!("{state}; waiting to see its pods"));
            }
        }
        let needed = finished.pods.min(health::wanted_pods(object));
        let now = self.client.cluster.now();
        finished.stability = finished.settling.assess(&related.current_pods(object), needed, now);
        let is_unexplained = is_counted && finished.stability == Stability::Incomplete;
        let since = finished.unexplained_since.unwrap_or_else(Instant::now);
        finished.unexplained_since = is_unexplained.then_some(since);
        if is_unexplained && since.elapsed() > LAG {
            // The controller says that all the pods are of this revision, so their labels are
            // ignored.
            let all: Vec<&Value> = related.live_pods().collect();
            finished.stability = finished.settling.assess(&all, needed, now);
            if object.group_kind() == object::ROLLOUT && related.replica_sets.is_empty() {
                return finished.health.clone();
            }
            if finished.stability == Stability::Incomplete {
                return self.without_pods(object, finished, "this cluster does not show them");
            }
        }
        match &finished.stability {
            Stability::Settled => with_stopping_pods(finished.health.clone(), object, &related),
            Stability::Incomplete if is_counted => Health::Progressing(state),
            Stability::Incomplete => {
                Health::Progressing("a pod has gone, and its replacement is not ready".to_owned())
            }
            Stability::Settling { message, .. } => {
                self.advise_probe(object);
                Health::Progressing(format!("{state}; settling: {message}"))
            }
            Stability::Troubled(message) => Health::Progressing(format!("not settled: {message}")),
        }
    }

    fn without_pods(&self, object: &Value, finished: &Finished, why: &str) -> Health {
        if !settling::takes_time(self.waiter.settle, object) {
            return finished.health.clone();
        }
        let state = finished.health.message();
        Health::Unverified(format!("{state}, but its pods were not seen to keep running: {why}"))
    }

    fn advise_probe(&self, object: &Value) {
        let settle = self.waiter.settle;
        if let Settle::Default(time) = settle
            && settling::takes_time(settle, object)
        {
            let advice = format!(
                "a container with no readiness probe must run for {} to count as ready; a readinessProbe would make that quicker",
                GoDuration::from(time)
            );
            self.client.report.warn(None, &advice);
        }
    }

    /// When its settling will be over, if nothing happens.
    pub(super) fn settles_at(&self) -> Option<Instant> {
        match (self.finished.as_ref().map(|finished| &finished.stability), self.stage()) {
            (Some(&Stability::Settling { left, .. }), _)
            | (_, Stage::Settling(left) | Stage::Steady(left)) => Some(Instant::now() + left),
            _ => None,
        }
    }

    /// Watches a ready workload's pods until the job has no other wait left. Says how they have
    /// broken, if they do.
    pub(super) async fn relapse(&mut self, object: &Arc<Value>) -> Option<String> {
        loop {
            let is_last_look = tokio::select! {
                biased;
                () = self.awaited.in_flight.all_final() => true,
                _ = self.client.control.halted() => true,
                () = sleep(BETWEEN_LOOKS) => false,
            };
            let informers = &mut self.diagnoser.related;
            let object = match object.group_kind() {
                object::POD => informers.latest(object).await,
                _ => Arc::clone(object),
            };
            let related = informers.pods(&object).await;
            if health::has_failed(&object) {
                return Some("it has failed since it was ready".to_owned());
            }
            if related.gap.is_none() {
                let finished = self.finished.as_mut()?;
                let pods = related.current_pods(&object);
                finished.stability = finished.settling.assess(&pods, 0, self.client.cluster.now());
                if let Stability::Troubled(how) | Stability::Settling { message: how, .. } =
                    &finished.stability
                {
                    return Some(format!("not settled: {how}"));
                }
            }
            if is_last_look {
                return None;
            }
        }
    }
}

/// Mentions old pods that are still stopping. One that is slow to obey SIGTERM runs on for its
/// grace period, though the workload's status does not count it.
fn with_stopping_pods(health: Health, object: &Value, related: &RelatedObjects) -> Health {
    let stopping =
        related.old_pods(object).filter(|pod| pod.is_terminating() && !health::has_ended(pod));
    match (health, stopping.count()) {
        (Health::Ready(state), stopping @ 1..) => {
            Health::Ready(format!("{state}; {} still stopping", count(stopping, "old pod")).into())
        }
        (health, _) => health,
    }
}
