use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::diagnosis::{FaultTracker, Severity, Writes};
use super::*;
use crate::object::json::fingerprint;
use crate::testing::yaml;

pub(super) fn object(kind: &str, fields: &str) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut object = yaml(&format!("{{{fields}}}"));
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["generation"] = 2.into();
    object
}

pub(super) fn context<'a>(rules: &'a Rules, stale: &'a [String]) -> HealthContext<'a> {
    HealthContext { rules, stale, has_status: true, must_complete: false, may_be_suspended: true }
}

pub(super) fn health(object: &Value, rules: &Rules, stale: &[String]) -> String {
    let context = context(rules, stale);
    format!(
        "{:?}",
        futures::executor::block_on(compute_status(&Arc::new(object.clone()), &context))
    )
}

/// A line of a table: `group/version Kind | fields | health | words in its message`. The object is at
/// generation 2, and `hook` after its kind makes it one.
pub(super) struct Row<'a> {
    line: &'a str,
    object: Value,
    is_hook: bool,
    pub health: &'a str,
    words: &'a str,
}

pub(super) fn rows(table: &str) -> Vec<Row<'_>> {
    let lines =
        table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let row = |line| {
        let [kind, fields, health, words] = str::split(line, " | ").collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let object = object(kind.trim_end_matches(" hook"), fields);
        Row { line, object, is_hook: kind.ends_with(" hook"), health, words }
    };
    lines.map(row).collect()
}

impl Row<'_> {
    pub fn kind(&self) -> GroupKind<'_> {
        self.object.group_kind()
    }

    pub fn mistake(&self) -> Option<String> {
        let rules = Rules::default();
        let context = HealthContext { must_complete: self.is_hook, ..context(&rules, &[]) };
        let object = Arc::new(self.object.clone());
        let found = futures::executor::block_on(compute_status(&object, &context));
        let is_right = format!("{found:?}").starts_with(&format!("{}(", self.health))
            && found.message().contains(self.words);
        (!is_right).then(|| format!("{}\n    gives {found:?}", self.line))
    }
}

#[track_caller]
pub(super) fn check(table: &str) {
    let mistakes: Vec<String> = rows(table).iter().filter_map(Row::mistake).collect();
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn every_built_in_kind_has_its_own_rule() {
    let table = "
        apps/v1 Deployment | spec: {replicas: 2}, status: {observedGeneration: 1, replicas: 2, updatedReplicas: 2, availableReplicas: 2} | Progressing | generation 2
        apps/v1 Deployment | spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 3, updatedReplicas: 2, availableReplicas: 2} | Progressing | 1 old pod left
        apps/v1 Deployment | spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 1} | Progressing | 1 of 2 available
        apps/v1 Deployment | spec: {replicas: 2, paused: true}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 2} | Ready | 2 of 2
        apps/v1 Deployment | spec: {replicas: 0}, status: {observedGeneration: 2} | Ready | zero
        apps/v1 StatefulSet | spec: {replicas: 2, minReadySeconds: 5}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2} | Progressing | 0 of 2 available
        apps/v1 StatefulSet | spec: {replicas: 1}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2} | Progressing | left to stop
        apps/v1 StatefulSet | spec: {replicas: 2, updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1} | Progressing | 1 of 2 updated
        apps/v1 DaemonSet | status: {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 1, numberAvailable: 2} | Progressing | 1 of 2 updated
        apps/v1 DaemonSet | spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, desiredNumberScheduled: 2, currentNumberScheduled: 2} | Held | 0 of 2
        apps/v1 DaemonSet | status: {observedGeneration: 2} | Ready | no node
        v1 ReplicationController | spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 2, availableReplicas: 1} | Progressing | 1 of 2
        batch/v1 Job | status: {active: 1} | Progressing | 1 active
        batch/v1 Job | status: {conditions: [{type: FailureTarget, status: 'True', reason: DeadlineExceeded}]} | Failed | DeadlineExceeded
        batch/v1 Job | metadata: {deletionTimestamp: x}, status: {conditions: [{type: Complete, status: 'True'}]} | Ready | complete
        v1 Pod | status: {phase: Running} | Progressing | not ready
        v1 Pod | status: {phase: Succeeded} | Ready | succeeded
        v1 Pod | status: {phase: Failed, reason: Evicted} | Failed | Evicted
        v1 PersistentVolumeClaim | status: {phase: Lost} | Failed | lost
        v1 PersistentVolume | status: {phase: Available} | Ready | available
        v1 PersistentVolume | status: {phase: Released} | Held | released
        v1 Service | spec: {type: LoadBalancer}, status: {loadBalancer: {}} | Progressing | address
        v1 Service | spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: lb}]}} | Ready | at lb
        v1 Namespace | metadata: {deletionTimestamp: x}, spec: {finalizers: [kubernetes]} | Progressing | finalizer kubernetes
        v1 Service | spec: {type: ClusterIP} | Ready | nothing
        v1 ConfigMap | metadata: {deletionTimestamp: x} | Progressing | being deleted
        v1 ConfigMap | data: {} | Ready | nothing
        apiextensions.k8s.io/v1 CustomResourceDefinition | status: {conditions: [{type: NamesAccepted, status: 'False', reason: KindConflict}]} | Failed | KindConflict
        apiregistration.k8s.io/v1 APIService | status: {conditions: [{type: Available, status: 'False', reason: MissingEndpoints}]} | Progressing | MissingEndpoints
        storage.k8s.io/v1 VolumeAttachment | status: {attached: false, attachError: {message: busy, time: noon}} | Progressing | attachError at noon: busy
        storage.k8s.io/v1 VolumeAttachment | status: {attached: true, attachError: {message: busy}} | Ready | attached
        storage.k8s.io/v1 VolumeAttachment | metadata: {deletionTimestamp: x}, status: {attached: true, detachError: {message: stuck, time: null}} | Progressing | detachError: stuck";
    check(table);
}

#[test]
fn a_status_that_does_not_fit_its_type_is_never_ready() {
    let table = "
        apps/v1 Deployment | spec: {replicas: 1}, status: {observedGeneration: 2, replicas: '2', updatedReplicas: 1, availableReplicas: 1} | Progressing | cannot be read
        apps/v1 Deployment | spec: {replicas: 0}, status: {observedGeneration: 2, replicas: -9223372036854775808, updatedReplicas: 1} | Progressing | cannot be read
        apps/v1 StatefulSet | spec: {replicas: 0}, status: {observedGeneration: 2, replicas: 1.5} | Progressing | cannot be read
        apps/v1 DaemonSet | status: {observedGeneration: 2, desiredNumberScheduled: '3'} | Progressing | cannot be read
        apps/v1 ReplicaSet | spec: {replicas: '3'}, status: {observedGeneration: 2, availableReplicas: 1} | Progressing | cannot be read
        batch/v1 Job | status: {active: [], conditions: [{type: Complete, status: 'True'}]} | Progressing | cannot be read
        v1 Pod | status: {phase: Running, containerStatuses: 1, conditions: [{type: Ready, status: 'True'}]} | Progressing | cannot be read
        apps/v1 DaemonSet | status: [2] | Progressing | cannot be read
        v1 Service | spec: {type: [LoadBalancer]} | Progressing | cannot be read
        v1 Service | spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [1]}} | Progressing | cannot be read
        v1 PersistentVolumeClaim | status: Bound | Progressing | cannot be read
        storage.k8s.io/v1 VolumeAttachment | status: {attached: 'true'} | Progressing | cannot be read
        argoproj.io/v1alpha1 Rollout | status: {observedGeneration: '2', phase: Healthy, updatedReplicas: one} | Progressing | cannot be read";
    check(table);
    let pod = "status: {containerStatuses: 1, conditions: [{type: Ready, status: 'True'}]}";
    assert!(!is_ready(&object("v1 Pod", pod)));
}

#[tokio::test]
async fn only_an_object_with_nothing_to_report_is_ready_once_applied() {
    let rules = Rules::default();
    for (kind, fields, expected) in [
        ("v1 ConfigMap", "", true),
        ("v1 ConfigMap", "metadata: {deletionTimestamp: x}", false),
        ("v1 Service", "spec: {type: ClusterIP}", true),
        ("v1 Namespace", "status: {phase: Active}", false),
        ("flagger.app/v1beta1 MetricTemplate", "", true),
    ] {
        let health = compute_status(&Arc::new(object(kind, fields)), &context(&rules, &[])).await;
        assert_eq!(health.is_ready_once_applied(), expected, "{kind}: {health:?}");
    }
}

#[test]
fn a_stateful_set_has_unready_replicas_until_its_status_counts_them_all() {
    for (status, expected) in [
        ("{readyReplicas: 2}", false),
        ("{readyReplicas: 1}", true),
        ("{}", true),
        ("{readyReplicas: '2'}", true),
    ] {
        let set =
            object("apps/v1 StatefulSet", &format!("spec: {{replicas: 2}}, status: {status}"));
        assert_eq!(has_unready_replicas(&set), expected, "{status}");
    }
}

#[test]
fn a_pod_with_a_new_image_is_not_ready_until_its_container_restarts() {
    let status = "phase: Running, conditions: [{type: Ready, status: 'True'}], \
        containerStatuses: [{name: c, image: old, restartCount: 0}]";
    let pod = |image: &str| {
        object(
            "v1 Pod",
            &format!("spec: {{containers: [{{name: c, image: {image}}}]}}, status: {{{status}}}"),
        )
    };
    let mut before = pod("old");
    before["metadata"]["generation"] = 1.into();
    let mut current = pod("new");
    let stale = version::applied(&current, Some(&before), &current).stale;
    // Stored jobs contain this exact fingerprint.
    assert_eq!(stale, [fingerprint(&json!(["c", "old", null, 0]))]);
    assert!(health(&current, &Rules::default(), &stale).contains("new image"));
    current["status"]["containerStatuses"][0]["restartCount"] = 1.into();
    assert!(health(&current, &Rules::default(), &stale).starts_with("Ready"));
}

#[test]
fn a_status_from_before_the_write_proves_nothing() {
    let current = object(
        "x.test/v1 Buoy",
        "spec: {size: 2}, status: {conditions: [{type: Ready, status: 'True'}]}",
    );
    let mut before = current.clone();
    before["metadata"]["generation"] = 1.into();
    let applied = version::applied(&current, Some(&before), &current);
    assert!(health(&current, &Rules::default(), &applied.stale).starts_with("Unreported"));
    assert!(health(&current, &Rules::default(), &[]).starts_with("Ready"));
}

#[test]
fn only_a_change_to_what_was_applied_supersedes_it() {
    let with = |generation: i64, replicas: i64, env: Value| json!({"metadata": {"generation": generation}, "spec": {"replicas": replicas, "containers": [{"name": "c", "image": "a", "env": env}]}});
    let kept = json!({"name": "A", "value": "1"});
    let dropped = json!({"name": "B", "value": "2"});
    let ours = with(2, 2, json!([kept]));
    let applied = version::applied(&ours, Some(&with(1, 2, json!([kept, dropped]))), &ours);
    for (later, superseded) in [
        (with(3, 9, json!([kept])), false),
        (with(3, 2, json!([{"name": "INJECTED"}, kept])), false),
        (with(3, 2, json!([{"name": "A", "value": "other"}])), true),
        (with(3, 2, json!([kept, dropped])), true),
    ] {
        assert_eq!(version::overwritten(&applied, &ours, &later).is_some(), superseded, "{later}");
    }
}

#[test]
fn a_rule_decides_for_its_kind() {
    let rules: Rules = serde_json::from_value(json!([{"kind": "Buoy.x.test", "ready": "status.lit - 1 >= self.spec.size", "failed": "status.lit < 0"}])).unwrap();
    for (status, expected) in [
        ("{lit: 3}", "Ready"),
        ("{lit: 2}", "Progressing"),
        ("{}", "Progressing"),
        ("{lit: -1}", "Failed"),
    ] {
        let health = health(
            &object("x.test/v1 Buoy", &format!("spec: {{size: 2}}, status: {status}")),
            &rules,
            &[],
        );
        assert!(health.starts_with(expected), "{status}: {health}");
    }
}

#[test]
fn the_closest_rule_of_the_configuration_wins_over_all_that_is_built_in() {
    let kinds = ["*.*.test", "*.x.test", "Buoy.*.test", "*.keda.sh", "Rollout.argoproj.io"];
    let rules: Value = kinds.iter().map(|kind| json!({"kind": kind, "ready": "true"})).collect();
    let rules: Rules = serde_json::from_value(rules).unwrap();
    for (kind, expected) in [
        (("x.test", "Buoy"), "configuration: Buoy.*.test"),
        (("x.test", "Lamp"), "configuration: *.x.test"),
        (("deep.x.test", "Lamp"), "configuration: *.*.test"),
        (("contest", "Lamp"), "built-in"),
        (("x.contest", "Lamp"), "convention"),
        (("keda.sh", "ScaledJob"), "configuration: *.keda.sh"),
        (("argoproj.io", "Rollout"), "configuration: Rollout.argoproj.io"),
        (("argoproj.io", "Workflow"), "catalog: Workflow.argoproj.io"),
        (("flagger.app", "Canary"), "built-in"),
    ] {
        assert_eq!(rules.name_for(kind), expected);
    }
}

#[test]
fn a_kind_with_no_rule_is_ready_only_if_nothing_says_otherwise() {
    check(include_str!("../../tests/cases/health/convention.txt"));
}

#[test]
fn rollouts_canaries_and_routes_have_rules_in_code() {
    check(include_str!("../../tests/cases/health/delivery.txt"));
}

#[test]
fn the_deepest_rules_that_fit_do_not_overflow_the_stack() {
    let rules =
        |ready: String| serde_json::from_value::<Rules>(json!([{"kind": "Pod", "ready": ready}]));
    let sum = rules(format!("1{} > 0", "+1".repeat(505))).unwrap();
    assert!(health(&object("v1 Pod", ""), &sum, &[]).starts_with("Ready"));
    assert!(rules(format!("{}true{}", "(".repeat(510), ")".repeat(510))).is_err());
    assert!(rules("1".repeat(1025)).unwrap_err().to_string().contains("1024 bytes"));
}

/// The worst severity that a bare pod has after showing each container state for 15 seconds.
fn severity_after(states: &[&str]) -> Severity {
    let mut fault_tracker = FaultTracker::new(Some(Duration::from_secs(20)), Writes::default());
    let severities = states.iter().zip(0..).map(|(state, step)| {
        let status = format!("{{name: c, {state}}}");
        let pod = object("v1 Pod", &format!("spec: {{containers: [{{name: c, image: 'r/denied:1'}}]}}, status: {{containerStatuses: [{status}]}}"));
        let related = RelatedObjects { pods: vec![Arc::new(pod.clone())], ..RelatedObjects::default() };
        fault_tracker.examine(&pod, &related, Timestamp::from_second(step * 15).unwrap())[0].severity
    });
    severities.collect::<Vec<_>>().pop().unwrap()
}

#[test]
fn only_a_definite_fault_that_lasts_is_fatal() {
    let waiting = |reason: &str, message: &str| {
        format!("state: {{waiting: {{reason: {reason}, message: '{message}'}}}}")
    };
    let not_found = waiting("ErrImagePull", "r/denied:1: not found");
    let hiccup = waiting(
        "ErrImagePull",
        "failed to resolve https://r/v2/denied/manifests/1: 503 Service Unavailable",
    );
    let back_off = waiting("ImagePullBackOff", "Back-off pulling image \"r/denied:1\"");
    let crash = format!("restartCount: 2, {}", waiting("CrashLoopBackOff", ""));
    let retrying = "restartCount: 3, state: {running: {}}".to_owned();
    let no_map = waiting("CreateContainerConfigError", "configmap \"a\" not found");
    let lagging = waiting("CreateContainerConfigError", "failed to sync configmap cache");
    let invalid = waiting("InvalidImageName", "");
    for (states, expected) in [
        (vec![&not_found, &back_off], Severity::Definite),
        (vec![&not_found, &back_off, &back_off], Severity::Fatal),
        (vec![&hiccup, &back_off, &back_off], Severity::Notable),
        (vec![&not_found, &hiccup, &not_found], Severity::Definite),
        (vec![&not_found, &not_found, &crash], Severity::Definite),
        (vec![&crash, &retrying, &crash], Severity::Fatal),
        (vec![&crash, &crash, &retrying], Severity::Notable),
        (vec![&no_map, &no_map, &no_map], Severity::Fatal),
        (vec![&lagging, &lagging, &lagging], Severity::Notable),
        (vec![&invalid], Severity::Fatal),
    ] {
        let states: Vec<&str> = states.into_iter().map(String::as_str).collect();
        assert_eq!(severity_after(&states), expected, "{states:?}");
    }
}

#[test]
fn a_crash_keeps_its_exit_code_after_the_pods_status_has_lost_it() {
    let mut fault_tracker = FaultTracker::new(None, Writes::default());
    let looping = "state: {waiting: {reason: CrashLoopBackOff}}";
    for (uid, last_state, expected) in [
        ("a", "{terminated: {exitCode: 4}}", Some(4)),
        ("a", "{}", Some(4)),
        ("b", "{}", None),
        ("a", "{terminated: {exitCode: 5}}", Some(5)),
    ] {
        let status = format!("{{name: c, restartCount: 2, lastState: {last_state}, {looping}}}");
        let mut pod = object(
            "v1 Pod",
            &format!(
                "spec: {{containers: [{{name: c}}]}}, status: {{containerStatuses: [{status}]}}"
            ),
        );
        pod["metadata"]["uid"] = json!(uid);
        let related =
            RelatedObjects { pods: vec![Arc::new(pod.clone())], ..RelatedObjects::default() };
        let findings = fault_tracker.examine(&pod, &related, Timestamp::UNIX_EPOCH);
        assert_eq!(findings[0].diagnosis.exit_code, expected, "{uid} {last_state}");
    }
}

#[test]
fn a_pull_error_is_classified_whole_in_either_runtimes_words() {
    let digest = format!("eu.r.test/shop/images/web@sha256:{}", "5".repeat(64));
    let by_digest = format!(
        "failed to pull and unpack image \"{digest}\": failed to resolve reference \"{digest}\": failed to authorize: \
         failed to fetch oauth token: unexpected status from GET request to https://eu.r.test/v2/token?scope={}: 403 Forbidden",
        "repository%3Ashop".repeat(30)
    );
    for (reason, message, severity, ending) in [
        (
            "ErrImagePull",
            &*by_digest,
            Severity::Definite,
            "403 Forbidden); the pod has no imagePullSecrets",
        ),
        (
            "ErrImagePull",
            "initializing source docker://r/web:1: reading manifest 1 in r/web: authentication required",
            Severity::Definite,
            "(ErrImagePull: reading manifest 1 in r/web: authentication required); the pod has no imagePullSecrets",
        ),
        (
            "ErrImagePull",
            "Requesting bearer token: invalid status code from registry 403 (Forbidden)",
            Severity::Definite,
            "no imagePullSecrets",
        ),
        (
            "ImageInspectError",
            "Failed to inspect image \"\": rpc error: code = Unknown desc = short name mode is enforcing, but image name web:1 returns ambiguous list",
            Severity::Definite,
            "(ImageInspectError: short name mode is enforcing, but image name web:1 returns ambiguous list)",
        ),
        (
            "ErrImagePull",
            "choosing image instance: no image found in manifest list for architecture arm64",
            Severity::Definite,
            "arm64)",
        ),
        ("ImageInspectError", "context deadline exceeded", Severity::Notable, "exceeded)"),
        (
            "CreateContainerError",
            "container create failed: executable file `serve` not found in $PATH",
            Severity::Definite,
            "(CreateContainerError)",
        ),
    ] {
        let mut pod = object("v1 Pod", "spec: {containers: [{name: c, image: 'r/web:1'}]}");
        let waiting = json!({"waiting": {"reason": reason, "message": message}});
        pod["status"] = json!({"containerStatuses": [{"name": "c", "state": waiting}]});
        let related =
            RelatedObjects { pods: vec![Arc::new(pod.clone())], ..RelatedObjects::default() };
        let findings = FaultTracker::new(None, Writes::default()).examine(
            &pod,
            &related,
            Timestamp::UNIX_EPOCH,
        );
        let said = &findings[0].diagnosis.message;
        assert!(findings[0].severity == severity && said.ends_with(ending), "{message}: {said}");
    }
}
