//! Failing early, never wrongly, and saying why.

use crate::harness::node;
use crate::world::*;

#[tokio::test]
async fn a_crash_loop_gives_the_crashed_runs_log_once_for_all_its_pods() {
    let w = World::new().await;
    let job =
        w.run("fail_fast=2s", deployment("web", "web-crash:1").with("spec.replicas", 3)).await;
    let job =
        job.failed("rollout_failed", "(and 2 more) keeps crashing in container main (exit code 1)");
    let resource = job.resource("web").await;
    let [diagnosis] = items(&resource["diagnosis"]) else { panic!("{resource:#}") };
    assert_eq!(
        (text(&diagnosis["reason"]), items(&diagnosis["other_pods"]).len()),
        ("CrashLoopBackOff", 2)
    );
    assert_eq!(diagnosis["logs"], "starting main (previous run)\n");
    assert_eq!(
        job.says("keeps crashing").await.data["resource"]["status"],
        "progressing",
        "it is streamed before it is fatal"
    );
    assert_has(&job.get("/log").await.text, "| starting main (previous run)\n");
}

#[tokio::test]
async fn an_invalid_image_name_fails_even_with_fail_fast_off() {
    let w = World::new().await;
    let job = w.submit("fail_fast=off", deployment("name", "name-stuck:1")).await;
    let state = json!({"state": {"waiting": {"reason": "InvalidImageName", "message": ""}}});
    w.set_container_state(&w.pod_with("name-stuck").await, state).await;
    job.end().await.failed("rollout_failed", "invalid image name");
}

#[tokio::test]
async fn what_may_heal_is_reported_and_only_explains_the_timeout() {
    let w = World::new().await;
    let nowhere =
        deployment("nowhere", "web:1").with("spec.template.spec.nodeSelector.pier", "none");
    let (unscheduled, patient) = tokio::join!(
        w.run("fail_fast=0&timeout=4s&preflight=false", nowhere),
        w.run("fail_fast=off&timeout=4s", deployment("web", "web-missing:1"))
    );
    let unscheduled = unscheduled.failed("timeout", "cannot be scheduled: 0/1 nodes are available");
    assert_has(
        text(&unscheduled.resource("nowhere").await["diagnosis"][0]["events"][0]),
        "FailedScheduling",
    );
    patient.failed("timeout", "cannot pull");
}

#[tokio::test]
async fn the_old_revisions_broken_pods_do_not_fail_the_fix() {
    let w = World::new().await;
    w.run("fail_fast=0", deployment("web", "web-crash:1"))
        .await
        .failed("rollout_failed", "crashing");
    let fix = w.submit("fail_fast=0", deployment("web", "web-stuck:2")).await;
    let pod = w.pod_with("stuck").await;
    // This report shows that landfall has looked at the pods while the old one was crashing.
    w.set_container_state(
        &pod,
        json!({"state": {"waiting": {"reason": "ErrImagePull", "message": "i/o timeout"}}}),
    )
    .await;
    fix.says("i/o timeout").await;
    w.decide(&pod, "healthy").await;
    fix.end().await.succeeded();
}

#[tokio::test]
async fn pods_refused_by_quota_or_admission_fail_the_job() {
    let w = World::new().await;
    w.deploy("", object("v1", "ResourceQuota", "none").with("spec.hard.pods", "0")).await;
    w.deploy("action=wait&resource=quota/none&for=jsonpath={.status.used.pods}", "").await;
    for object in [
        deployment("web", "web:1"),
        workload("StatefulSet", "db", "db:1"),
        workload("DaemonSet", "agent", "agent:1"),
        job("once", "once:1"),
    ] {
        w.run("fail_fast=500ms&preflight=false", object)
            .await
            .failed("rollout_failed", "its pods are refused: exceeded quota: none");
    }
    let strict = namespace("NS-strict")
        .with("metadata.labels", json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let job = w
        .run("namespace=NS-strict&fail_fast=500ms", [strict, deployment("web", "web:1")])
        .await
        .failed("rollout_failed", "violates PodSecurity");
    assert_has(&job.warnings(), "would violate PodSecurity");
}

#[tokio::test]
async fn a_pod_stuck_on_storage_is_followed_to_the_attachments_error() {
    let w = World::new().await;
    let disk = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disk.example.test", "volumeHandle": "NS"}});
    let attachment = json!({"attacher": "disk.example.test", "nodeName": node::NAME, "source": {"persistentVolumeName": "NS"}});
    let volume = object("v1", "PersistentVolume", "NS")
        .with("spec", disk)
        .with("spec.claimRef", json!({"namespace": "NS", "name": "hold"}));
    w.deploy("", volume).await;
    w.deploy(
        "no_wait=VolumeAttachment",
        [
            pvc("hold").with("spec.volumeName", "NS"),
            object("storage.k8s.io/v1", "VolumeAttachment", "NS").with("spec", attachment),
        ],
    )
    .await;
    w.patch(&format!("attachment/{}/status", w.ns), json!({"status": {"attached": false, "attachError": {"message": "the disk is in another zone"}}})).await;

    let user = deployment("db", "db-stuck:1").with(
        "spec.template.spec.volumes",
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "hold"}}]),
    );
    let job = w
        .run("timeout=4s", user)
        .await
        .failed("timeout", "has attachError: the disk is in another zone");
    assert_has(job.error(), &format!("waits for claim hold: volume {}", w.ns));
}

#[tokio::test]
async fn lacking_the_right_to_events_and_logs_costs_only_those() {
    let mut w = World::new().await;
    let rules = json!([{"apiGroups": ["apps", ""], "resources": ["deployments", "replicasets", "pods"], "verbs": ["get", "list", "watch", "patch", "create"]}]);
    let token = w.service_account("deployer", rules).await;
    w.use_credential(json!({"token": token})).await;
    let job = w
        .run("fail_fast=0", deployment("web", "web-crash:1"))
        .await
        .failed("rollout_failed", "keeps crashing");
    assert_eq!(job.resource("web").await["diagnosis"][0]["logs"], Value::Null);
}

#[tokio::test]
async fn a_kill_by_a_probe_is_not_taken_for_an_exit() {
    let w = World::new().await;
    let stopped = json!({"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff", "message": ""}}})
        .with("lastState.terminated", json!({"reason": "Completed", "exitCode": 0}));
    let job = w.submit("fail_fast=0", deployment("probed", "probed-stuck:1")).await;
    let pod = w.pod_with("probed-stuck").await;
    w.event(&pod, "Warning", "Unhealthy", "Liveness probe failed: connection refused").await;
    w.event(&pod, "Normal", "Killing", "Container main failed liveness probe, will be restarted")
        .await;
    job.says("0 of 1 available").await;
    w.set_container_state(&pod, stopped).await;
    let cause =
        "container main fails its liveness probe (Liveness probe failed: connection refused)";
    job.end().await.failed("rollout_failed", cause);
}

#[tokio::test]
async fn a_termination_message_is_masked_and_takes_the_right_to_logs() {
    let w = World::new().await;
    let job = w
        .submit("fail_fast=0", [secret("key", "high-water"), deployment("web", "web-stuck:1")])
        .await;
    let exit = json!({"exitCode": 9, "message": "licence high-water has expired"});
    let state = json!({"restartCount": 2, "state": {"terminated": exit}});
    w.set_container_state(&w.pod_with("stuck").await, state).await;
    let job = job.end().await.failed("rollout_failed", "exit code 9");
    let logs = &job.resource("web").await["diagnosis"][0]["logs"];
    assert_has(text(logs), "\ntermination message: licence *** has expired\n");

    let token = job.post("/share").await.json["token"].clone();
    let shared = job.seen_by(&w.with_token(text(&token)));
    for suffix in ["", "/resources", "/events", "/log"] {
        assert!(!shared.get(suffix).await.is(200).text.contains("licence"), "{suffix}");
    }
}

#[tokio::test]
async fn a_volumes_missing_config_map_fails_early_unless_the_bundle_may_yet_make_it() {
    let w = World::new().await;
    let mounting = |name: &str| {
        let volumes = json!([{"name": "files", "configMap": {"name": name}}]);
        deployment(name, &format!("{name}-stuck:1")).with("spec.template.spec.volumes", volumes)
    };
    let fail_to_mount = async |name: &str| {
        let pod = w.pod_with(&format!("{name}-stuck")).await;
        let message = format!(
            "MountVolume.SetUp failed for volume \"files\" : configmap \"{name}\" not found"
        );
        w.event(&pod, "Warning", "FailedMount", &message).await;
        pod
    };
    let lacking = w.submit("fail_fast=0", mounting("absent")).await;
    fail_to_mount("absent").await;
    lacking.end().await.failed("rollout_failed", "configmap \"absent\" not found");

    let late = w.submit("fail_fast=0", [mounting("late"), job("maker", "maker-stuck:1")]).await;
    let pod = fail_to_mount("late").await;
    late.says("not found").await;
    w.api.send(Method::POST, &w.path("cm"), &config_map("late", "low")).await;
    w.decide(&w.pod_with("maker-stuck").await, "healthy").await;
    until("the back-off to be told", async || {
        late.resource("late").await["diagnosis"]
            .to_string()
            .contains("it is there now")
            .then_some(())
    })
    .await;
    w.decide(&pod, "healthy").await;
    late.end().await.succeeded();
}

#[tokio::test]
async fn a_job_that_deletes_its_pod_as_it_fails_is_still_explained() {
    let w = World::new().await;
    let late = job("late", "late-unready:1").with("spec.activeDeadlineSeconds", 4);
    let late = w.run("", late).await.failed("rollout_failed", "DeadlineExceeded");
    assert_has(late.error(), "is still running in container main at the Job's deadline");
    assert_eq!(
        late.resource("late").await["diagnosis"][0]["logs"],
        "starting main (current run)\n"
    );

    let retried = job("retried", "retried-stuck:1")
        .with("spec.template.spec.restartPolicy", "OnFailure")
        .with("spec.backoffLimit", 2);
    let retried = w.submit("", retried).await;
    let pod = w.pod_with("retried-stuck").await;
    w.crash(&pod, Moment::BackingOff(1)).await;
    retried.says("exit code 1").await;
    w.crash(&pod, Moment::Running(2)).await;
    let retried = retried.end().await.failed("rollout_failed", "BackoffLimitExceeded");
    let diagnosis = &retried.resource("retried").await["diagnosis"][0];
    assert_eq!((&diagnosis["pod"], &diagnosis["exit_code"]), (&pod["metadata"]["name"], &json!(1)));
    assert_has(text(&diagnosis["logs"]), "starting main");
}
