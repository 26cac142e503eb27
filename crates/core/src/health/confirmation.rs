//! Decides when a custom resource that calls itself ready is believed.
//!
//! An operator writes its status and its workloads one after the other, from caches that lag. So a
//! status of the new generation can count the old pods, and one with no generation can be half
//! rewritten. Nothing tells when the operator has finished, except that all then stays as it is.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::diagnosis::Writes;
use super::related_objects::RelatedObjects;
use super::settling::{Settling, Stability};
use super::status::Health;
use super::{Evaluator, Rules, clues, custom, dependents, rules, version, workloads};
use crate::duration::GoDuration;
use crate::object::Object;
use crate::options::Settle;

/// How long a changed object must stay ready, unless the job gives a `settle`.
const STEADY_TIME: Duration = Duration::from_secs(5);
/// The same if it has dependents, which is also how long their containers must run. With a second
/// to notice and a second of rounding, a deploy ends within ten seconds of its operator.
const WITH_DEPENDENTS: Duration = Duration::from_secs(8);

/// Follows one custom resource. Times are by the API server's clock.
pub struct Confirmation {
    settle: Settle,
    /// Whether its operator may not have acted on the last write yet.
    is_changed: bool,
    /// A workload that the operator makes anew is gone for a moment.
    has_had_dependents: bool,
    /// Since when all has looked ready, and the versions of the workloads and pods since then.
    steady: Option<(Timestamp, Vec<(String, i64)>)>,
    settling: Settling,
    pub stage: Stage,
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
    pub fn new(settle: Settle, writes: Writes) -> Self {
        let settle = match settle {
            Settle::Explicit(_) => settle,
            Settle::Default(time) => Settle::Default(time.min(WITH_DEPENDENTS)),
        };
        Self {
            settle,
            is_changed: writes.include_workload,
            has_had_dependents: false,
            steady: None,
            settling: Settling::new(settle, writes.from),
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
        let steady_time = self.steady_time();
        // Someone else may have written it just before this wait.
        self.is_changed |=
            version::last_spec_write(owner).is_some_and(|at| steady_time > has_lasted(at));
        self.stage = Stage::Other;
        let steady = self.steady.take();
        if !by_status.finds_no_fault() {
            return by_status;
        }
        let must_be_steady = self.is_changed && self.is_doubtful(&by_status, owner, related, rules);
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
            Stability::Settled if must_be_steady && !left.is_zero() => {
                self.stage = Stage::Steady(left);
                let time = GoDuration::from(steady_time);
                Some(format!("{state}; this must last {time}, as its operator may not be done"))
            }
            Stability::Settled => None,
        };
        self.steady = Some((since, versions));
        waiting.map_or(health, Health::Progressing)
    }

    fn steady_time(&self) -> Duration {
        match self.settle {
            Settle::Default(time) if !self.has_had_dependents => time.min(STEADY_TIME),
            Settle::Default(time) | Settle::Explicit(time) => time,
        }
    }

    /// Whether this verdict can come before the operator has acted on a write.
    fn is_doubtful(
        &self,
        by_status: &Health,
        owner: &Value,
        related: &RelatedObjects,
        rules: &Rules,
    ) -> bool {
        // An object on which nothing reports has a longer time of its own.
        if !matches!(by_status, Health::Ready(_)) {
            return false;
        }
        if self.has_had_dependents {
            return true;
        }
        let (is_known, reads_status) = match Evaluator::of(owner.group_kind(), rules) {
            Evaluator::Rule(rule) => {
                (rule.origin == rules::Origin::Catalog, !rule.is_always_ready())
            }
            _ => (false, !by_status.is_ready_once_applied()),
        };
        let is_new = owner.generation() <= 1;
        // The result of a run cannot be that of an earlier version.
        if is_new && clues::is_a_run(owner) && (is_known || super::has_ended(owner)) {
            return false;
        }
        let may_make_workloads =
            !is_known && (is_new && reads_status || dependents::seems_to_run_pods(owner, related));
        may_make_workloads || reads_status && !custom::names_its_generation(owner)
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

fn versions(related: &RelatedObjects) -> Vec<(String, i64)> {
    let mut versions = Vec::new();
    for dependent in dependents::serving(related) {
        versions.push((dependent.uid().to_owned(), dependent.generation()));
        versions.extend(related.around(dependent).live_pods().map(|pod| (pod.uid().to_owned(), 0)));
    }
    versions
}
