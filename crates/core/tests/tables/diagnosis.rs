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

/// A pod of the Deployment, created so many seconds after the write.
fn pod(name: &str, second: i64, spec: &Value, status: Value) -> Value {
    let created = Timestamp::from_second(second).unwrap();
    let owners = json!([{"uid": "set"}]);
    let metadata =
        json!({"name": name, "uid": name, "creationTimestamp": created, "ownerReferences": owners});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

/// The worst finding, once these pods, and these events about the first, have lasted a minute.
fn lasting(pods: &[Value], events: &[Value]) -> Finding {
    let web = deployment("web", "web:1");
    let set = with(object("apps/v1", "ReplicaSet", "web-a"), "metadata.uid", "set");
    let shared = |objects: &[Value]| objects.iter().cloned().map(Arc::new).collect();
    let uid = pods[0]["metadata"]["uid"].as_str().unwrap();
    let related = RelatedObjects {
        replica_sets: shared(&[with(set, "spec.template", web["spec"]["template"].clone())]),
        pods: shared(pods),
        events: Some(HashMap::from([(uid.to_owned(), shared(events))])),
        ..RelatedObjects::default()
    };
    let Rollout(mut tracker) = Rollout::new(Duration::from_secs(10));
    tracker.examine(&web, &related, Timestamp::UNIX_EPOCH);
    tracker.examine(&web, &related, Timestamp::UNIX_EPOCH + Duration::from_mins(1)).remove(0)
}

fn exited(name: &str, code: i64) -> Value {
    json!({"name": name, "state": {"terminated": {"exitCode": code}}})
}

#[test]
fn a_failed_init_container_that_is_never_restarted_is_fatal_unless_a_later_pod_gets_past_it() {
    let init = json!({"name": "migrate", "restartPolicy": "Never"});
    let spec = json!({"initContainers": [init], "containers": [{"name": "main"}]});
    let status =
        |phase, code| json!({"phase": phase, "initContainerStatuses": [exited("migrate", code)]});
    let failed = pod("web-a-1", 5, &spec, status("Failed", 1));
    let passed = |second| pod("web-a-2", second, &spec, status("Pending", 0));
    assert_fatal(
        &lasting(&[failed.clone(), passed(1)], &[]),
        "failed in init container migrate (exit code 1), and its restartPolicy leaves it stopped",
    );
    assert_eq!(lasting(&[failed.clone(), passed(9)], &[]).severity, Severity::Notable);
    let evicted = with(failed, "status.reason", "Evicted");
    assert_eq!(lasting(&[evicted], &[]).severity, Severity::Notable);
}

#[test]
fn an_exit_is_judged_by_the_containers_own_restart_policy_and_rules() {
    use Severity::{Fatal, Notable};
    let stays = "its restartPolicy leaves it stopped";
    for (of_pod, own, rule, code, severity, words) in [
        ("Always", "Never", None, 1, Fatal, stays),
        ("Always", "OnFailure", None, 1, Notable, "failed in container main"),
        ("Always", "Never", Some("In"), 42, Notable, "failed in container main"),
        ("Always", "Never", Some("In"), 1, Fatal, stays),
        ("Always", "Never", Some("NotIn"), 42, Fatal, stays),
        ("Always", "Never", Some("NotIn"), 1, Notable, "failed in container main"),
        ("Always", "OnFailure", None, 0, Fatal, "is not restarted, so its pod cannot be ready"),
        ("Always", "Always", None, 0, Notable, "must stay running"),
        ("Never", "Always", None, 0, Notable, "is restarted, so its pod cannot end"),
        ("Never", "Never", Some("NotIn"), 0, Notable, "is restarted, so its pod cannot end"),
    ] {
        let rules = Vec::from_iter(rule.map(|operator| {
            json!({"action": "Restart", "exitCodes": {"operator": operator, "values": [42]}})
        }));
        let main = json!({"name": "main", "restartPolicy": own, "restartPolicyRules": rules});
        let spec = json!({"restartPolicy": of_pod, "containers": [main]});
        let status = json!({"phase": "Running", "containerStatuses": [exited("main", code)]});
        let finding = lasting(&[pod("web-a-1", 0, &spec, status)], &[]);
        assert_eq!(finding.severity, severity, "{spec}, code {code}");
        assert_has(&finding.diagnosis.message, words);
    }
}

#[test]
fn a_failed_pull_names_the_image_of_the_volume_or_of_the_container() {
    let main = json!({"name": "main", "image": "web:1", "volumeMounts": [{"name": "data"}]});
    let volumes = json!([
        {"name": "unused", "image": {"reference": "unused:1"}},
        {"name": "data", "image": {"reference": "web:1-data"}},
    ]);
    let spec = json!({"containers": [main], "volumes": volumes});
    let failure = |image: &str| {
        let message = format!("Failed to pull image {image:?}: manifest unknown");
        vec![json!({"reason": "Failed", "message": message})]
    };
    let of_volume = "cannot pull web:1-data for volume data (";
    let back_off = |image: &str| format!("Back-off pulling image {image:?}");
    for (reason, message, events, severity, words) in [
        (
            "ErrImagePull",
            "docker.io/library/web:1-data: not found",
            vec![],
            Severity::Fatal,
            of_volume,
        ),
        ("ErrImagePull", "manifest unknown", failure("web:1-data"), Severity::Fatal, of_volume),
        (
            "ImagePullBackOff",
            &back_off("web:1-data"),
            failure("web:1-data"),
            Severity::Fatal,
            of_volume,
        ),
        (
            "InvalidImageName",
            "cannot parse \"web:1-data\"",
            vec![],
            Severity::Fatal,
            "name for volume data, \"web:1-data\"",
        ),
        (
            "ErrImagePull",
            "docker.io/library/web:1: not found",
            vec![],
            Severity::Fatal,
            "cannot pull web:1 (",
        ),
        // Another image's failure is not its cause.
        (
            "ImagePullBackOff",
            &back_off("web:1"),
            failure("unused:1"),
            Severity::Notable,
            "cannot pull web:1 (ImagePullBackOff)",
        ),
    ] {
        let state = with(waiting(reason, message), "name", "main");
        let status = json!({"phase": "Pending", "containerStatuses": [state]});
        let finding = lasting(&[pod("web-a-1", 0, &spec, status)], &events);
        assert_eq!(finding.severity, severity, "{finding:?}");
        assert_has(&finding.diagnosis.message, words);
    }
}
