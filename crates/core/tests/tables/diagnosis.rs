//! What is said of a container's fault, and when that ends the wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use landfall_core::health::RelatedObjects;
use landfall_core::health::diagnosis::{FaultTracker, Finding, Severity, Writes};
use serde_json::{Value, json};

use crate::objects::{assert_has, deployment, object, with};

/// A Deployment that a job has just created, with one pod and no events.
struct Rollout(FaultTracker);

impl Rollout {
    fn new(fail_fast: Duration) -> Self {
        let writes = Writes { from: Some(Timestamp::UNIX_EPOCH), include_workload: true };
        Self(FaultTracker::new(Some(fail_fast), writes))
    }

    /// The worst finding, if the container is in this state so long after the write.
    fn at(&mut self, time: Duration, state: &Value) -> Finding {
        let web = deployment("web", "web:1");
        let template = &web["spec"]["template"];
        let set = with(object("apps/v1", "ReplicaSet", "web-a"), "metadata.uid", "set");
        let set = with(set, "spec.template", template.clone());
        let mut container = json!({"name": "main", "ready": false, "restartCount": 0});
        container.as_object_mut().unwrap().extend(state.as_object().unwrap().clone());
        let mut pod = object("v1", "Pod", "web-a-1");
        pod["metadata"]["creationTimestamp"] = json!(Timestamp::UNIX_EPOCH);
        pod["metadata"]["ownerReferences"] = json!([{"uid": "set"}]);
        pod["spec"] = template["spec"].clone();
        pod["status"] = json!({"phase": "Pending", "containerStatuses": [container]});
        let related = RelatedObjects {
            replica_sets: vec![Arc::new(set)],
            pods: vec![Arc::new(pod)],
            events: Some(HashMap::new()),
            ..RelatedObjects::default()
        };
        self.0.examine(&web, &related, Timestamp::UNIX_EPOCH + time).remove(0)
    }
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"state": {"waiting": {"reason": reason, "message": message}}})
}

/// After three runs, of which the last has ended with code 0.
fn stopped(reason: &str, message: &str) -> Value {
    let exit = json!({"reason": "Completed", "exitCode": 0});
    with(with(waiting(reason, message), "restartCount", 3), "lastState.terminated", exit)
}

#[track_caller]
fn assert_fatal(finding: &Finding, words: &str) {
    assert_eq!(finding.severity, Severity::Fatal, "{finding:?}");
    assert_has(&finding.diagnosis.message, words);
}

#[test]
fn each_fault_of_a_container_is_named_and_is_fatal_once_it_has_lasted() {
    let killed = json!({"reason": "OOMKilled", "exitCode": 137});
    for (state, words) in [
        (
            waiting("CreateContainerConfigError", "configmap \"settings\" not found"),
            "configmap \"settings\" not found",
        ),
        (waiting("ErrImagePull", "pull access denied"), "pull access denied"),
        (
            with(waiting("CrashLoopBackOff", ""), "lastState.terminated", killed),
            "OOMKilled: out of memory, exit code 137",
        ),
    ] {
        let mut rollout = Rollout::new(Duration::from_millis(500));
        assert_eq!(rollout.at(Duration::ZERO, &state).severity, Severity::Definite, "{words}");
        assert_fatal(&rollout.at(Duration::from_secs(1), &state), words);
    }
}

#[test]
fn a_kill_by_a_hook_is_not_taken_for_an_exit_once_the_kubelet_backs_off() {
    let mut rollout = Rollout::new(Duration::from_secs(2));
    let first = rollout.at(Duration::ZERO, &stopped("PostStartHookError", "no licence"));
    assert_has(&first.diagnosis.message, "no licence");
    assert_fatal(
        &rollout.at(Duration::from_secs(2), &stopped("CrashLoopBackOff", "")),
        "the postStart hook of container main fails (no licence)",
    );
}

#[test]
fn a_container_that_keeps_exiting_with_code_0_is_told_to_stay_running() {
    assert_fatal(
        &Rollout::new(Duration::ZERO).at(Duration::ZERO, &stopped("CrashLoopBackOff", "")),
        "keeps exiting with code 0 in container main, which must stay running",
    );
}
