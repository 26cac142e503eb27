//! Turns a definite fault into a fatal one once it has lasted for `fail_fast`. A failed attempt
//! from before this job's writes never counts.
//!
//! A fixed ConfigMap or pull Secret does not end a back-off, so an old pod shows its old failure for
//! minutes after the fix. Attempts are told apart by counting them, since a node's clock may be off.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::events;
use super::finding::{Fault, Finding, Severity};
use crate::health::container::Container;
use crate::health::related_objects::RelatedObjects;
use crate::health::running::is_recent_crash;
use crate::object::Object;

/// On a slow node, the time from the kubelet reading a container's configuration until the status
/// shows the start.
const REPORT_LAG: Duration = Duration::from_secs(5);
pub(super) const RESTART_HINT: &str = " (restart=all would not wait for it)";

/// What the job has written that may have fixed a fault.
#[derive(Clone, Copy, Default)]
pub struct Writes {
    /// See [`crate::job::Checkpoint::writes_from`].
    pub from: Option<Timestamp>,
    /// Whether the job has written the workload itself, which makes its controller retry at once.
    pub include_workload: bool,
}

impl Writes {
    /// Whether the writes came after the object was created, so that its faults may predate them.
    pub fn came_after(self, object: &Value) -> bool {
        self.from.is_some() && !object.is_created_since(self.from)
    }
}

/// A fault of a pod or a controller, or of one part of it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClockKey {
    uid: String,
    site: FaultSite,
    fault: Fault,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum FaultSite {
    Whole,
    Container(String),
    /// The next pod of a controller that has created this many.
    NextPod(usize),
}

impl ClockKey {
    fn new(object: &Value, site: FaultSite, fault: Fault) -> Self {
        Self { uid: object.uid().to_owned(), site, fault }
    }

    fn of_container(container: Container<'_>, fault: Fault) -> Self {
        Self::new(container.pod, FaultSite::Container(container.name().to_owned()), fault)
    }
}

pub(super) struct Clocks {
    fail_fast: Option<Duration>,
    pub writes: Writes,
    /// Whether a recent crash counts, though it came before the first observation.
    pub looks_back: bool,
    first_observation: Option<Timestamp>,
    /// When each fault was first seen. A fault that the next observation does not find is dropped.
    since: HashMap<ClockKey, Timestamp>,
    /// For each fault, how many attempts do not count because they predate this job's writes.
    earlier_attempts: HashMap<ClockKey, i64>,
    /// How many runs of each container had ended at the last observation.
    runs_ended: HashMap<ClockKey, i64>,
}

/// One observation of an object's pods.
pub(super) struct Observation<'a> {
    pub related: &'a RelatedObjects,
    pub now: Timestamp,
    clocks: &'a mut Clocks,
    earlier: HashMap<ClockKey, Timestamp>,
}

impl Clocks {
    pub fn new(fail_fast: Option<Duration>, writes: Writes) -> Self {
        Self {
            fail_fast,
            writes,
            looks_back: false,
            first_observation: None,
            since: HashMap::new(),
            earlier_attempts: HashMap::new(),
            runs_ended: HashMap::new(),
        }
    }

    /// Forgets all faults and the job's writes. The object has been ready since those, so every
    /// later attempt counts.
    pub fn reset(&mut self) {
        *self = Self::new(self.fail_fast, Writes::default());
    }

    pub fn observe<'a>(
        &'a mut self,
        related: &'a RelatedObjects,
        now: Timestamp,
    ) -> Observation<'a> {
        self.first_observation.get_or_insert(now);
        let earlier = std::mem::take(&mut self.since);
        Observation { related, now, clocks: self, earlier }
    }
}

impl Observation<'_> {
    /// Whether a run of this container has ended, not counting those from before this job's writes.
    pub fn has_crashed(&mut self, container: Container<'_>) -> bool {
        let key = ClockKey::of_container(container, Fault::Crash);
        let earlier_runs = match self.clocks.writes {
            writes if writes.came_after(container.pod) => {
                self.earlier_attempts(key, container.runs_started())
            }
            Writes { from: Some(_), .. } => 0,
            // If the job has written nothing, the container's current or most recent run counts.
            Writes { from: None, .. } => {
                let finished_runs = container.runs_started().saturating_sub(1).max(0);
                *self.clocks.earlier_attempts.entry(key).or_insert(finished_runs)
            }
        };
        container.runs_ended() > earlier_runs
            || self.clocks.looks_back && is_recent_crash(container, self.now)
    }

    fn since_first_observation(&self) -> Duration {
        self.now.duration_since(self.clocks.first_observation.unwrap_or(self.now)).unsigned_abs()
    }

    /// How many of the `attempts` so far are taken to predate the job's writes. An attempt that
    /// appears just after the writes still used the old configuration.
    fn earlier_attempts(&mut self, key: ClockKey, attempts: i64) -> i64 {
        let lag =
            self.clocks.fail_fast.map_or(REPORT_LAG, |fail_fast| REPORT_LAG.min(fail_fast / 4));
        let is_just_after = self.since_first_observation() < lag;
        let earlier = self.clocks.earlier_attempts.entry(key).or_insert(attempts);
        if is_just_after {
            *earlier = attempts;
        }
        *earlier
    }

    /// Whether the container has restarted since the last observation. A container that a probe
    /// kills is never seen in a terminated state.
    pub fn has_just_crashed(&mut self, container: Container<'_>) -> bool {
        let key = ClockKey::of_container(container, Fault::Crash);
        let before = self.clocks.runs_ended.insert(key, container.runs_ended());
        before.is_some_and(|before| before < container.runs_ended())
    }

    pub fn time_container(&mut self, finding: Finding, container: Container<'_>) -> Finding {
        let Some(fault) = finding.fault else { return finding };
        let key = ClockKey::of_container(container, fault);
        let is_from_before = if fault == Fault::Crash {
            !self.has_crashed(container)
        } else {
            let starts = events::count(
                events::of_container(container, self.related),
                &["Pulling", "Pulled"],
            );
            self.clocks.writes.came_after(container.pod)
                && !self.was_tried_again(key.clone(), starts)
        };
        if is_from_before {
            return backing_off(finding, "the kubelet");
        }
        let mut limit = self.clocks.fail_fast;
        // The kubelet's third try comes about 17 seconds after the first crash, and often works.
        if fault == Fault::Crash && container.runs_ended() <= 2 {
            limit = limit.map(|limit| limit + limit / 2);
        }
        self.run_clock(finding, key, limit)
    }

    pub fn time_pod(&mut self, finding: Finding, pod: &Value) -> Finding {
        let Some(fault) = finding.fault else { return finding };
        self.run_clock(finding, ClockKey::new(pod, FaultSite::Whole, fault), self.clocks.fail_fast)
    }

    /// `controller` has made `pods` pods so far.
    pub fn time_failed_create(
        &mut self,
        finding: Finding,
        controller: &Value,
        pods: usize,
    ) -> Finding {
        let Some(fault) = finding.fault else { return finding };
        let writes = self.clocks.writes;
        let tries = events::count(events::about(controller, self.related), &["FailedCreate"]);
        if writes.came_after(controller)
            && !writes.include_workload
            && !self.was_tried_again(ClockKey::new(controller, FaultSite::Whole, fault), tries)
        {
            return backing_off(finding, "its controller");
        }
        // Progress restarts this clock: a rolling update may briefly hit a quota at every step.
        self.run_clock(
            finding,
            ClockKey::new(controller, FaultSite::NextPod(pods), fault),
            self.clocks.fail_fast,
        )
    }

    /// Whether there has been a new attempt since the job's writes. `attempts` is counted from
    /// events, which can be dropped or unreadable. So the answer is also yes once the longest
    /// back-off has passed.
    fn was_tried_again(&mut self, key: ClockKey, attempts: i64) -> bool {
        let longest_back_off = Duration::from_secs(match key.fault {
            Fault::Configuration => 20,
            Fault::FailedCreate => 1020,
            // `MaxImageBackOff` and a margin:
            // <https://github.com/kubernetes/kubernetes/blob/master/pkg/kubelet/kubelet.go>.
            _ => 320,
        });
        self.since_first_observation() > longest_back_off
            || self.related.events.is_some() && attempts > self.earlier_attempts(key, attempts)
    }

    /// Makes a definite finding fatal once its fault has lasted for `limit`. The clock keeps
    /// running while the finding is less severe, as between two crashes.
    fn run_clock(
        &mut self,
        mut finding: Finding,
        key: ClockKey,
        limit: Option<Duration>,
    ) -> Finding {
        let since = self.earlier.get(&key).copied().unwrap_or(self.now);
        self.clocks.since.insert(key, since);
        let has_lasted =
            limit.is_some_and(|limit| self.now.duration_since(since).unsigned_abs() >= limit);
        if finding.severity == Severity::Definite && has_lasted {
            finding.severity = Severity::Fatal;
        }
        finding
    }
}

fn backing_off(mut finding: Finding, who: &str) -> Finding {
    if finding.severity == Severity::Definite {
        finding.severity = Severity::Notable;
        finding.diagnosis.message += &format!(
            "; that attempt came before this job's changes, and {who} is backing off before the next{RESTART_HINT}"
        );
    }
    finding
}
