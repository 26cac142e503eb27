//! Decides when a custom resource that calls itself ready is believed.
//!
//! An operator writes its status and its workloads one after the other, from caches that lag. So a
//! status of the new generation can count the old pods, and one with no generation can be half
//! rewritten. Nothing tells when the operator has finished, except that all then stays as it is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::related_objects::RelatedObjects;
use super::settling::{Settling, Stability};
use super::status::Health;
use super::{Evaluator, Rules, clues, custom, dependents, rules, version, workloads};
use crate::duration::GoDuration;
use crate::object::{self, Object};
use crate::options::Settle;

/// How long a changed object must stay ready, unless the job gives a `settle`.
const STEADY_TIME: Duration = Duration::from_secs(5);
/// The same if it has dependents, which is also how long their containers must run. With a second
/// to notice and a second of rounding, a deploy ends within ten seconds of its operator.
const WITH_DEPENDENTS: Duration = Duration::from_secs(8);

/// Follows one custom resource. Times are by the API server's clock.
pub struct Confirmation {
    settle: Settle,
    written: Written,
    /// A workload that the operator makes anew is gone for a moment.
    has_had_dependents: bool,
    /// Since when all has looked ready, and the versions of the workloads and pods since then.
    steady: Option<(Timestamp, Vec<(String, i64)>)>,
    /// By uid: the last state in which each DaemonSet was rolled out.
    daemon_sets: HashMap<String, Arc<Value>>,
    settling: Settling,
    pub stage: Stage,
}

/// What has just been written to the object, which its operator may not have acted on yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    Nothing,
    /// Operators pass labels and annotations on to their pods.
    Metadata,
    Spec,
}

/// What the last verdict waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Something must change, or nothing is waited for.
    Other,
    /// Its containers have crashed since they were ready.
    Troubled,
    /// Its containers must run for this much longer.
    Settling(Duration),
    /// All must stay as it is for this much longer.
    Steady(Duration),
}

impl Confirmation {
    pub fn new(settle: Settle, written: Written, writes_from: Option<Timestamp>) -> Self {
        let settle = match settle {
            Settle::Explicit(_) => settle,
            Settle::Default(time) => Settle::Default(time.min(WITH_DEPENDENTS)),
        };
        Self {
            settle,
            written,
            has_had_dependents: false,
            steady: None,
            daemon_sets: HashMap::new(),
            settling: Settling::new(settle, writes_from),
            stage: Stage::Other,
        }
    }

    /// The verdict, given the one that its status alone gets.
    pub fn assess(
        &mut self,
        by_status: Health,
        owner: &Value,
        related: &RelatedObjects,
        rules: &Rules,
        now: Timestamp,
    ) -> Health {
        let has_lasted =
            |since: Timestamp| now.duration_since(since).try_into().unwrap_or_default();
        self.has_had_dependents |= dependents::serving(related).next().is_some();
        // Someone else may have written it just before this wait.
        let is_recent = |at: Timestamp| has_lasted(at) < STEADY_TIME;
        if self.written == Written::Nothing
            && version::last_spec_write(owner).is_some_and(is_recent)
        {
            self.written = Written::Spec;
        }
        self.stage = Stage::Other;
        let steady = self.steady.take();
        if !by_status.finds_no_fault() {
            return by_status;
        }
        let related = &self.without_new_nodes(related.clone());
        let steady_time = self.steady_time(&by_status, owner, related, rules);
        let health = dependents::limit(by_status, owner, related);
        if matches!(health, Health::Progressing(_) | Health::Unverified(_)) {
            return health;
        }
        let versions = versions(related);
        let unchanged = steady.filter(|(_, earlier)| *earlier == versions);
        let since = unchanged.map_or(now, |(since, _)| since);
        let left = steady_time.saturating_sub(has_lasted(since));
        let state = health.message();
        let waiting = match self.stability(related, now) {
            Stability::Troubled(how) => {
                self.stage = Stage::Troubled;
                return Health::Progressing(format!("not settled: {how}"));
            }
            Stability::Incomplete => Some(format!("{state}; waiting to see its pods")),
            Stability::Settling { message, left } => {
                self.stage = Stage::Settling(left);
                Some(format!("{state}; settling: {message}"))
            }
            Stability::Settled if !left.is_zero() => {
                self.stage = Stage::Steady(left);
                let time = GoDuration::from(steady_time);
                Some(format!("{state}; this must last {time}, as its operator may not be done"))
            }
            Stability::Settled => None,
        };
        self.steady = Some((since, versions));
        waiting.map_or(health, Health::Progressing)
    }

    /// A node that joins does not undo a DaemonSet's rollout, and in a large cluster one always does.
    fn without_new_nodes(&mut self, mut related: RelatedObjects) -> RelatedObjects {
        for at in 0..related.dependents.len() {
            let current = Arc::clone(&related.dependents[at]);
            if current.group_kind() != object::DAEMON_SET {
                continue;
            }
            if matches!(dependents::health_of(&current, &related), Health::Ready(_)) {
                self.daemon_sets.insert(current.uid().to_owned(), current);
            } else if let Some(earlier) = self.daemon_sets.get(current.uid())
                && earlier.generation() == current.generation()
                && workloads::wanted_pods(earlier) <= workloads::wanted_pods(&current)
            {
                related.dependents[at] = Arc::clone(earlier);
            }
        }
        related
    }

    /// How long this verdict must last. Zero if it cannot come before the operator has acted.
    fn steady_time(
        &self,
        by_status: &Health,
        owner: &Value,
        related: &RelatedObjects,
        rules: &Rules,
    ) -> Duration {
        let usual = match self.written {
            // An object on which nothing reports has a longer time of its own.
            _ if !matches!(by_status, Health::Ready(_)) => None,
            Written::Nothing => None,
            Written::Metadata => self.has_had_dependents.then_some(WITH_DEPENDENTS),
            Written::Spec => {
                let evaluator = Evaluator::of(owner.group_kind(), rules);
                match evaluator {
                    Evaluator::Rule(rule) if rule.settle().is_some() => rule.settle(),
                    _ if self.has_had_dependents => Some(WITH_DEPENDENTS),
                    _ => {
                        may_come_early(evaluator, by_status, owner, related).then_some(STEADY_TIME)
                    }
                }
            }
        };
        match (usual, self.settle) {
            (None, _) => Duration::ZERO,
            // A server's shorter default shortens this too.
            (Some(usual), Settle::Default(time)) if time < WITH_DEPENDENTS => usual.min(time),
            (Some(usual), Settle::Default(_)) => usual,
            (Some(_), Settle::Explicit(time)) => time,
        }
    }

    /// That of the least stable dependent.
    fn stability(&mut self, related: &RelatedObjects, now: Timestamp) -> Stability {
        let each = dependents::serving(related).map(|dependent| {
            let around = related.around(dependent);
            let pods = Vec::from_iter(around.live_pods());
            self.settling.assess(&pods, workloads::wanted_pods(dependent), now)
        });
        each.fold(Stability::Settled, Stability::or_worse)
    }
}

/// Whether an object with no dependents yet can look ready before its operator has acted on its spec.
fn may_come_early(
    evaluator: Evaluator<'_>,
    by_status: &Health,
    owner: &Value,
    related: &RelatedObjects,
) -> bool {
    let (is_known, reads_status) = match evaluator {
        Evaluator::Rule(rule) => (rule.origin == rules::Origin::Catalog, !rule.is_always_ready()),
        _ => (false, !by_status.is_ready_once_applied()),
    };
    let is_new = owner.generation() <= 1;
    // The result of a run cannot be that of an earlier version.
    if is_new && clues::is_a_run(owner) && super::has_ended(owner) {
        return false;
    }
    let may_make_workloads =
        !is_known && (is_new && reads_status || dependents::seems_to_run_pods(owner, related));
    may_make_workloads || reads_status && !custom::names_its_generation(owner)
}

/// Some operators roll a StatefulSet by deleting its pods, so those count too.
fn versions(related: &RelatedObjects) -> Vec<(String, i64)> {
    let mut versions = Vec::new();
    for dependent in dependents::serving(related) {
        versions.push((dependent.uid().to_owned(), dependent.generation()));
        if dependent.group_kind() == object::STATEFUL_SET {
            let around = related.around(dependent);
            versions.extend(around.live_pods().map(|pod| (pod.uid().to_owned(), 0)));
        }
    }
    versions
}
