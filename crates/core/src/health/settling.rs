//! Whether the containers of a finished rollout have run long enough to count as stable.
//!
//! The kubelet calls a container with no readiness probe Ready whenever it is running, even if it
//! exits a moment later. Its controller then reports a finished rollout. See `UpdatePodStatus` in
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/kubelet/prober/prober_manager.go>.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::completion::has_ended;
use super::container::{self, Container, Role};
use super::related_objects::is_ready;
use crate::duration::GoDuration;
use crate::object::{self, Object};
use crate::options::Settle;

/// After a run this long the kubelet resets its back-off, so the next crash is not part of a loop.
const LONGEST_LOOP: Duration = Duration::from_mins(10);
/// The least time by which a run must outlast the previous one. Runs of a crashing container vary a
/// little in length, and their ends are reported late.
const LEAST_MARGIN: Duration = Duration::from_secs(3);
const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Stability {
    Settled,
    /// Fewer pods are ready than are needed, and none of them has crashed.
    Incomplete,
    /// Nothing has gone wrong, but the containers have not run long enough yet.
    Settling {
        message: String,
        left: Duration,
    },
    /// A container has stopped or restarted, or a pod is no longer ready.
    Troubled(String),
}

impl Stability {
    /// The less stable of the two, or this one in a tie.
    pub(super) fn or_worse(self, other: Self) -> Self {
        let rank = |stability: &Self| match stability {
            Self::Settled => (0, Duration::ZERO),
            Self::Settling { left, .. } => (1, *left),
            Self::Incomplete => (2, Duration::ZERO),
            Self::Troubled(_) => (3, Duration::ZERO),
        };
        if rank(&other) > rank(&self) { other } else { self }
    }
}

/// Follows the pods of one workload. Times are by the API server's clock.
pub struct Settling {
    settle: Settle,
    /// See [`crate::job::Checkpoint::writes_from`].
    writes_from: Option<Timestamp>,
    /// By the pod's uid and the container's name.
    runs: HashMap<(String, String), SeenRun>,
    /// The uids of the pods that have been seen ready.
    were_ready: HashSet<String>,
}

struct SeenRun {
    restarts: i64,
    started_by: Timestamp,
    /// Whether this run began with a restart during this job.
    follows_new_crash: bool,
}

/// How long a container or a pod must still run, out of how long in all.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Countdown {
    left: Duration,
    total: Duration,
}

/// Whether a workload's template has a container that must run for some time under `settle`.
pub fn takes_time(settle: Settle, workload: &Value) -> bool {
    let pod_spec = workload.at(object::pod_spec_path(workload.group_kind()).unwrap_or_default());
    let mut specs = container::specs(pod_spec).filter(|(_, role)| *role != Role::Init);
    specs.any(|(spec, _)| !settle.of(spec).is_zero())
}

impl Settling {
    pub fn new(settle: Settle, writes_from: Option<Timestamp>) -> Self {
        Self { settle, writes_from, runs: HashMap::new(), were_ready: HashSet::new() }
    }

    /// `needed` of the pods must have settled, and none may be crashing. So a pod that scaling adds
    /// delays nothing, and one that is evicted only has to be replaced.
    pub fn assess(&mut self, pods: &[&Value], needed: usize, now: Timestamp) -> Stability {
        let mut ready_pods = Vec::new();
        let mut worst = Stability::Settled;
        for pod in pods.iter().filter(|pod| !is_leaving(pod)) {
            let mut slowest = Countdown::default();
            for container in Container::all(pod).filter(|container| container.role != Role::Init) {
                let (left, stability) = self.assess_container(container, now);
                slowest = slowest.max(Countdown { left, total: self.settle.of(container.spec) });
                worst = worst.or_worse(stability);
            }
            if is_ready(pod) {
                self.were_ready.insert(pod.uid().to_owned());
                ready_pods.push(slowest);
            } else if self.were_ready.contains(pod.uid()) {
                let message = format!("pod {} is not ready any more", pod.name());
                worst = worst.or_worse(Stability::Troubled(message));
            }
        }
        worst.or_worse(stability_of_count(ready_pods, needed))
    }

    /// How much longer the container must run, and what its restarts mean for the whole workload.
    fn assess_container(
        &mut self,
        container: Container<'_>,
        now: Timestamp,
    ) -> (Duration, Stability) {
        let pod = container.pod.name();
        if !container.is_running() {
            let has_stopped = container.runs_ended() > 0 && !container.has_completed();
            let stopped = || Stability::Troubled(format!("{container} of pod {pod} has stopped"));
            return (Duration::ZERO, if has_stopped { stopped() } else { Stability::Settled });
        }
        let required = self.required(container);
        let run = self.note_run(container, now);
        let ran = Duration::try_from(now.duration_since(run.started_by)).unwrap_or_default();
        let left = required.saturating_sub(ran);
        if left.is_zero() || container.restarts() == 0 {
            return (left, Stability::Settled);
        }
        let message = format!(
            "{container} of pod {pod} has restarted, and must now run for {}",
            GoDuration::from(required)
        );
        if run.follows_new_crash {
            (left, Stability::Troubled(message))
        } else {
            (left, Stability::Settling { message, left })
        }
    }

    /// How long a container must run. After a restart, it must also outlive its last run.
    fn required(&self, container: Container<'_>) -> Duration {
        if self.settle.is_off() {
            return Duration::ZERO;
        }
        let usual = self.settle.of(container.spec);
        let Some(exit) = container.last_exit() else { return usual };
        let times = exit.finished_at.zip(exit.started_at);
        let last_run = times.map(|(end, start)| end.duration_since(start).unsigned_abs());
        let last_run = last_run.filter(|run| *run < LONGEST_LOOP).unwrap_or_default();
        usual.max(last_run + Duration::from_secs(last_run.as_secs() / 4).max(LEAST_MARGIN))
    }

    fn note_run(&mut self, container: Container<'_>, now: Timestamp) -> &SeenRun {
        let first_seen = SeenRun {
            restarts: container.restarts(),
            started_by: started_by(container).unwrap_or(now).min(now + SECOND),
            follows_new_crash: container.pod.is_created_since(self.writes_from),
        };
        let started_by = first_seen.started_by;
        let key = (container.pod.uid().to_owned(), container.name().to_owned());
        let run = self.runs.entry(key).or_insert(first_seen);
        if run.restarts != container.restarts() {
            *run = SeenRun { restarts: container.restarts(), started_by, follows_new_crash: true };
        }
        run
    }
}

/// Whether `needed` of the ready pods have run long enough.
fn stability_of_count(mut ready_pods: Vec<Countdown>, needed: usize) -> Stability {
    let Some(last_needed) = needed.checked_sub(1) else { return Stability::Settled };
    ready_pods.sort_unstable();
    match ready_pods.get(last_needed) {
        None => Stability::Incomplete,
        Some(Countdown { left: Duration::ZERO, .. }) => Stability::Settled,
        Some(&Countdown { left, total }) => Stability::Settling {
            message: format!(
                "its containers must run for {} without a restart",
                GoDuration::from(total)
            ),
            left,
        },
    }
}

/// The latest that a running container can have started.
///
/// `startedAt` comes from the node's clock, which may be far off. So this starts from the API
/// server's time for the kubelet's last status update, in `managedFields`. It then subtracts the
/// time from `startedAt` to the `ContainersReady` transition, which are both by the node's clock.
fn started_by(container: Container<'_>) -> Option<Timestamp> {
    let writers = container.pod.items("metadata.managedFields").iter();
    let reports = writers.filter(|writer| writer.text("subresource") == "status");
    let reported = reports.filter_map(|report| report.time("time")).max()?;
    let readiness = container.pod.condition("ContainersReady");
    let head_start = readiness
        .and_then(|condition| condition.time("lastTransitionTime"))
        .zip(container.status.state.running.and_then(|running| running.started_at))
        .map_or(SignedDuration::ZERO, |(changed, started)| changed.duration_since(started));
    // Each of these times is cut to whole seconds.
    reported.checked_add(SECOND - (head_start - SECOND).max(SignedDuration::ZERO)).ok()
}

/// Scaling down and eviction stop containers that have done nothing wrong.
fn is_leaving(pod: &Value) -> bool {
    pod.is_terminating() || has_ended(pod) || pod.true_condition("DisruptionTarget").is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: i64 = 1_000_000;
    const DEFAULT: Settle = Settle::Default(Duration::from_secs(10));

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A ready pod whose container started `age` seconds ago, on a node whose clock is `ahead`.
    fn pod(name: &str, age: i64, ahead: i64) -> Value {
        let started = time(NOW - age + ahead);
        let condition =
            |name| json!({"type": name, "status": "True", "lastTransitionTime": started});
        json!({
            "metadata": {"name": name, "uid": name, "managedFields": [{"subresource": "status", "time": time(NOW - age)}]},
            "spec": {"containers": [{"name": "app"}]},
            "status": {
                "conditions": [condition("Ready"), condition("ContainersReady")],
                "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": started}}}],
            },
        })
    }

    fn after_run_of(seconds: i64, mut pod: Value) -> Value {
        let status = &mut pod["status"]["containerStatuses"][0];
        status["restartCount"] = 1.into();
        status["lastState"] =
            json!({"terminated": {"startedAt": time(0), "finishedAt": time(seconds)}});
        pod
    }

    fn probed(mut pod: Value) -> Value {
        pod["spec"]["containers"][0]["readinessProbe"] = json!({});
        pod
    }

    fn seconds_left(settle: Settle, pods: &[&Value], needed: usize) -> u64 {
        match Settling::new(settle, None).assess(pods, needed, time(NOW)) {
            Stability::Settled => 0,
            Stability::Settling { left, .. } => left.as_secs(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn time_counts_from_the_containers_start_whatever_the_nodes_clock_says() {
        for ahead in [-3600, 0, 3600] {
            assert_eq!(seconds_left(DEFAULT, &[&pod("a", 4, ahead)], 1), 7);
            assert_eq!(seconds_left(DEFAULT, &[&pod("a", 11, ahead)], 1), 0);
        }
    }

    #[test]
    fn a_readiness_probe_waives_the_default_time_but_not_an_explicit_one() {
        let young = probed(pod("a", 1, 0));
        let explicit = Settle::Explicit(Duration::from_mins(5));
        assert_eq!([DEFAULT, explicit].map(|settle| seconds_left(settle, &[&young], 1)), [0, 300]);
    }

    #[test]
    fn the_time_before_a_slow_probe_passed_counts() {
        let mut slow = probed(pod("a", 0, 0));
        slow["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] =
            json!(time(NOW - 40));
        assert_eq!(seconds_left(Settle::Explicit(Duration::from_mins(1)), &[&slow], 1), 22);
    }

    #[test]
    fn a_container_must_outlive_its_last_run_unless_that_was_long() {
        let restarted = |last_run| after_run_of(last_run, probed(pod("a", 1, 0)));
        let left = [15, 60, 3600].map(|last_run| seconds_left(DEFAULT, &[&restarted(last_run)], 1));
        assert_eq!(left, [18, 75, 3]);
        assert_eq!(seconds_left(Settle::Explicit(Duration::ZERO), &[&restarted(60)], 1), 0);
    }

    #[test]
    fn an_added_or_evicted_pod_is_no_fault() {
        let old = pod("a", 60, 0);
        let added = pod("b", 1, 0);
        let mut evicted = pod("c", 60, 0);
        evicted["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
        evicted["status"]["containerStatuses"][0]["state"] =
            json!({"terminated": {"exitCode": 137}});
        assert_eq!(seconds_left(DEFAULT, &[&old, &added, &evicted], 1), 0);
        assert_eq!(seconds_left(DEFAULT, &[&old, &added, &evicted], 2), 10);
    }
}
