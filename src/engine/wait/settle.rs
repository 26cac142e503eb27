//! Holds a finished rollout back until its containers have settled, and then keeps an eye on them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{BETWEEN_LOOKS, Wait};
use crate::health::settling::{self, Settling, Stability};
use crate::health::{self, Surroundings, Verdict};
use crate::job::{Settle, Span};
use crate::object::{self, Object};
use crate::text::count;

/// How far the watch of the pods may lag behind that of their workload.
const LAG: Duration = Duration::from_secs(5);

/// A rollout that its controller has called finished.
pub(super) struct Finished {
    /// What the workload is, once it has settled.
    verdict: Verdict,
    pods: usize,
    settling: Settling,
    pub stability: Stability,
    /// Since when its controller has counted pods that the watch does not show.
    unexplained_since: Option<Instant>,
}

impl Wait<'_> {
    /// The verdict on a workload, given the one that its status alone would get.
    pub(super) async fn with_settling(
        &mut self,
        object: &Arc<Value>,
        by_status: Verdict,
    ) -> Verdict {
        let counted = health::rolled_out_pods(object, &by_status);
        let was_paused = object.group_kind() == object::ROLLOUT
            && self
                .finished
                .as_ref()
                .is_some_and(|finished| matches!(finished.verdict, Verdict::Held(_)));
        let is_still_finished =
            matches!(by_status, Verdict::Progressing(_)) && !object.is_terminating() && !was_paused;
        let mut finished = match (self.finished.take(), counted) {
            // Scaling and eviction change its counts, but do not undo its rollout.
            (Some(finished), None) if is_still_finished => finished,
            (_, None) => return by_status,
            (Some(finished), Some(_)) => Finished { verdict: by_status, ..finished },
            (None, Some(pods)) => Finished {
                verdict: by_status,
                pods,
                settling: Settling::new(self.run.settle(), self.writes.from),
                stability: Stability::Incomplete,
                unexplained_since: None,
            },
        };
        let verdict = self.assess_pods(object, &mut finished, counted.is_some()).await;
        self.finished = Some(finished);
        verdict
    }

    /// `is_counted` says whether its controller counts all its pods as available just now.
    async fn assess_pods(
        &mut self,
        object: &Arc<Value>,
        finished: &mut Finished,
        is_counted: bool,
    ) -> Verdict {
        let around = self.detective.related.pods(object).await;
        let state = finished.verdict.message().to_owned();
        match self.detective.related.has_current_pods() {
            Err(error) => return self.without_pods(object, finished, &error.to_string()),
            Ok(true) if self.follower.is_current() => {}
            Ok(_) => {
                finished.stability = Stability::Incomplete;
                return Verdict::Progressing(format!("{state}; waiting to see its pods"));
            }
        }
        let needed = finished.pods.min(health::wanted_pods(object));
        let now = self.run.cluster.now();
        finished.stability = finished.settling.assess(&around.current_pods(object), needed, now);
        let is_unexplained = is_counted && finished.stability == Stability::Incomplete;
        let since = finished.unexplained_since.unwrap_or_else(Instant::now);
        finished.unexplained_since = is_unexplained.then_some(since);
        if is_unexplained && since.elapsed() > LAG {
            // By its controller's word they are all of this revision, whatever their labels say.
            let all: Vec<&Value> = around.live_pods().collect();
            finished.stability = finished.settling.assess(&all, needed, now);
            if object.group_kind() == object::ROLLOUT && around.replica_sets.is_empty() {
                return finished.verdict.clone();
            }
            if finished.stability == Stability::Incomplete {
                return self.without_pods(object, finished, "this cluster does not show them");
            }
        }
        match &finished.stability {
            Stability::Settled => with_stopping_pods(finished.verdict.clone(), object, &around),
            Stability::Incomplete if is_counted => Verdict::Progressing(state),
            Stability::Incomplete => {
                Verdict::Progressing("a pod has gone, and its replacement is not ready".to_owned())
            }
            Stability::Settling { message, .. } => {
                self.advise_probe(object);
                Verdict::Progressing(format!("{state}; settling: {message}"))
            }
            Stability::Troubled(message) => Verdict::Progressing(format!("not settled: {message}")),
        }
    }

    fn without_pods(&self, object: &Value, finished: &Finished, why: &str) -> Verdict {
        if !settling::takes_time(self.run.settle(), object) {
            return finished.verdict.clone();
        }
        let state = finished.verdict.message();
        Verdict::Unverified(format!("{state}, but its pods were not seen to keep running: {why}"))
    }

    fn advise_probe(&self, object: &Value) {
        let settle = self.run.settle();
        if let Settle::Default(time) = settle
            && settling::takes_time(settle, object)
        {
            let advice = format!(
                "a container with no readiness probe must run for {} to count as ready; a readinessProbe would make that quicker",
                Span::from(time)
            );
            self.run.report.warn(None, &advice);
        }
    }

    /// When its settling will be over, if nothing happens.
    pub(super) fn settles_at(&self) -> Option<Instant> {
        match self.finished.as_ref()?.stability {
            Stability::Settling { left, .. } => Some(Instant::now() + left),
            _ => None,
        }
    }

    /// Watches a ready workload's pods until the job has no other wait left. Says how they have
    /// broken, if they do.
    pub(super) async fn relapse(&mut self, object: &Arc<Value>) -> Option<String> {
        loop {
            let is_last_look = tokio::select! {
                biased;
                () = self.awaited.activity.all_settled() => true,
                _ = self.run.control.halted() => true,
                () = sleep(BETWEEN_LOOKS) => false,
            };
            let related = &mut self.detective.related;
            let object = match object.group_kind() {
                object::POD => related.latest(object).await,
                _ => Arc::clone(object),
            };
            let around = related.pods(&object).await;
            if health::has_failed(&object) {
                return Some("it has failed since it was ready".to_owned());
            }
            if matches!(related.has_current_pods(), Ok(true)) {
                let (finished, pods) = (self.finished.as_mut()?, around.current_pods(&object));
                finished.stability = finished.settling.assess(&pods, 0, self.run.cluster.now());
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

/// A pod that is slow to obey SIGTERM is in no count, and runs on for its grace period.
fn with_stopping_pods(verdict: Verdict, object: &Value, around: &Surroundings) -> Verdict {
    let stopping =
        around.old_pods(object).filter(|pod| pod.is_terminating() && !health::has_ended(pod));
    match (verdict, stopping.count()) {
        (Verdict::Ready(state), stopping @ 1..) => {
            Verdict::Ready(format!("{state}; {} still stopping", count(stopping, "old pod")))
        }
        (verdict, _) => verdict,
    }
}
