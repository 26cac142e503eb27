//! The health of each kind, and the ways in which a rollout's status can mislead.

use crate::world::*;

async fn assert_ends_as(job: Job, name: &str, status: &str, words: &str) {
    let resource = job.resource(name).await;
    assert_eq!(resource["status"], status, "{resource:#}");
    assert_has(text(&resource["message"]), words);
    if status != "ready" {
        assert_has(&job.warnings(), words);
    }
}

#[tokio::test]
async fn every_workload_kind_is_waited_for() {
    let w = World::new().await;
    let bundle = |image| {
        let controller = workload("ReplicationController", "rc", "rc:1")
            .with("apiVersion", "v1")
            .with("spec.selector", json!({"app": "rc"}));
        [
            workload("StatefulSet", "sts", image).with("spec.replicas", 2),
            workload("DaemonSet", "ds", image),
            controller,
            pod("pod", image),
        ]
    };
    for image in ["app:1", "app:2"] {
        assert_eq!(w.deploy("", bundle(image)).await.counts(json!({"ready": 4}))["verified"], true);
        let pods = w.live("pod").await;
        let running = items(&pods["items"]).iter().filter(|pod| {
            text_or_empty(&pod["status"]["containerStatuses"][0]["image"]).ends_with(image)
        });
        assert_eq!(running.count(), 4);
    }
    for kind in ["StatefulSet", "DaemonSet", "ReplicaSet"] {
        w.run(
            "fail_fast=0",
            workload(kind, &format!("bad-{}", kind.to_lowercase()), "app-crash:1"),
        )
        .await
        .failed("rollout_failed", "keeps crashing");
    }
}

#[tokio::test]
async fn a_replica_set_with_a_new_image_is_held_since_its_pods_stay() {
    let w = World::new().await;
    w.deploy("", workload("ReplicaSet", "set", "app:1")).await.counts(json!({"ready": 1}));
    assert_ends_as(
        w.deploy("", workload("ReplicaSet", "set", "app:12")).await,
        "set",
        "held",
        "old image still runs in 1 pod",
    )
    .await;
}

#[tokio::test]
async fn the_previous_revisions_status_does_not_make_an_update_ready() {
    let w = World::new().await;
    w.deploy("", case("wait-stale-status/1")).await;
    let job = w
        .run("timeout=4s", case("wait-stale-status/2"))
        .await
        .failed("timeout", "container main is not ready");
    assert_has(job.error(), text(&w.pod_with("unready").await["metadata"]["name"]));
}

#[tokio::test]
async fn an_exceeded_progress_deadline_fails_its_own_revision_and_not_the_fix() {
    let w = World::new().await;
    w.deploy("", case("wait-old-deadline/1")).await;
    w.run("", case("wait-old-deadline/2"))
        .await
        .failed("rollout_failed", "ProgressDeadlineExceeded");
    w.run("", case("wait-old-deadline/2"))
        .await
        .failed("rollout_failed", "ProgressDeadlineExceeded")
        .counts(json!({"unchanged": 1}));
    w.deploy("", case("wait-old-deadline/1")).await.counts(json!({"ready": 1}));
}

#[tokio::test]
async fn an_on_delete_stateful_set_is_held_until_its_pods_are_deleted() {
    let w = World::new().await;
    w.deploy("", case("wait-on-delete/1")).await.counts(json!({"ready": 1}));
    let held = w.deploy("", case("wait-on-delete/2")).await;
    assert_eq!(held["verified"], false);
    assert_ends_as(held, "ledger", "held", "0 of 2 pods run the new version").await;
    w.kubectl("delete pod ledger-0 ledger-1 --wait=false", "").await;
    w.deploy("action=wait&resource=sts/ledger&for=jsonpath={.status.updatedReplicas}=2", "").await;
    assert_ends_as(w.deploy("", case("wait-on-delete/2")).await, "ledger", "ready", "2 of 2").await;
}

#[tokio::test]
async fn a_partitioned_stateful_set_is_held_and_says_how_many_pods_stay() {
    let w = World::new().await;
    w.deploy("", case("wait-partition/1")).await.counts(json!({"ready": 1}));
    assert_ends_as(
        w.deploy("", case("wait-partition/2")).await,
        "quay",
        "held",
        "1 of 3 updated; partition 2 holds back 2 pods",
    )
    .await;
    assert_ends_as(
        w.deploy("", case("wait-partition/3")).await,
        "quay",
        "held",
        "holds back 3 pods",
    )
    .await;
}

#[tokio::test]
async fn a_paused_deployment_and_a_suspended_job_are_held() {
    let w = World::new().await;
    w.deploy("", case("wait-paused/1")).await;
    assert_ends_as(
        w.deploy("", case("wait-paused/2")).await,
        "barge",
        "held",
        "paused, 0 of 2 updated",
    )
    .await;
    assert_ends_as(
        w.deploy("", case("wait-suspended-job/1")).await,
        "salvage",
        "held",
        "suspended",
    )
    .await;
}

#[tokio::test]
async fn an_unbound_pvc_is_held_only_if_it_waits_for_its_first_consumer() {
    let w = World::new().await;
    assert_ends_as(
        w.deploy("", case("wait-first-consumer/1")).await,
        "spare-hold",
        "held",
        "first consumer",
    )
    .await;
    w.run("timeout=2s", pvc("unprovisioned"))
        .await
        .failed("timeout", "no persistent volumes available");
}

#[tokio::test]
async fn a_rollout_that_someone_else_undoes_or_deletes_is_superseded() {
    let w = World::new().await;
    w.deploy("", case("wait-superseded/1")).await;
    let job = w.submit("", case("wait-superseded/2")).await;
    w.pod_with("unready").await;
    w.kubectl("rollout undo deployment/tug", "").await;
    job.end().await.failed("superseded", "overwritten by \"kubectl\"");

    let job = w.submit("", case("wait-superseded/2")).await;
    job.says("waiting until").await;
    w.delete("deploy/tug").await;
    job.end().await.failed("superseded", "deleted by someone else");
}

#[tokio::test]
async fn scaling_and_restarting_do_not_supersede_but_zero_pods_verify_nothing() {
    let w = World::new().await;
    let job = w.submit("", deployment("web", "web-stuck:1").with("spec.replicas", 2)).await;
    job.says("0 of 2 available").await;
    w.kubectl("scale deployment/web --replicas=1", "").await;
    job.says("0 of 1 available").await;
    w.kubectl("rollout restart deployment/web", "").await;
    w.kubectl("scale deployment/web --replicas=0", "").await;
    assert_ends_as(job.end().await.succeeded(), "web", "unverified", "scaled it to zero").await;
}

#[tokio::test]
async fn a_passing_pull_error_is_shown_and_does_not_fail_the_job() {
    let w = World::new().await;
    let job = w.submit("fail_fast=0", case("wait-transient-pull/1")).await;
    let pod = w.pod_with("stuck").await;
    w.set_container_state(&pod, json!({"state": {"waiting": {"reason": "ErrImagePull", "message": "503 Service Unavailable"}}})).await;
    let shown = job.says("503 Service Unavailable").await;
    assert_eq!(shown.data["resource"]["status"], "progressing");
    w.decide(&pod, "healthy").await;
    assert_eq!(job.end().await.succeeded().resource("pilot").await["diagnosis"], json!([]));
}

#[tokio::test]
async fn a_load_balancer_is_awaited_unless_left_out() {
    let w = World::new().await;
    let balanced = || service("front").with("spec.type", "LoadBalancer");
    let left_out = w
        .deploy("no_wait=service/front&no_wait=Ingres", balanced())
        .await
        .counts(json!({"unverified": 1}));
    assert_has(&left_out.warnings(), "no_wait=Ingres matches no object");
    let job = w.submit("", balanced()).await;
    job.says("waiting for a load balancer").await;
    w.patch(
        "svc/front/status",
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.test"}]}}}),
    )
    .await;
    assert_ends_as(job.end().await.succeeded(), "front", "ready", "lb.example.test").await;
}

#[tokio::test]
async fn a_volume_attachment_explains_its_wait_and_its_stuck_deletion() {
    let w = World::new().await;
    let spec = json!({"attacher": "disk.example.test", "nodeName": "harbour", "source": {"persistentVolumeName": "NS"}});
    let attachment = || {
        object("storage.k8s.io/v1", "VolumeAttachment", "NS")
            .with("spec", &spec)
            .with("metadata.finalizers", ["example.test/attacher"])
    };
    let (path, error) = (
        format!("attachment/{}/status", w.ns),
        |message| json!({"message": message, "time": "2031-04-05T06:07:08Z"}),
    );
    let job = w.submit("", attachment()).await;
    job.says("to attach it").await;
    w.patch(
        &path,
        json!({"status": {"attached": false, "attachError": error("the disk is busy")}}),
    )
    .await;
    job.says("attachError at 2031-04-05T06:07:08Z: the disk is busy").await;
    w.patch(&path, json!({"status": {"attached": true, "detachError": error("the node is gone")}}))
        .await;
    job.end().await.succeeded().counts(json!({"ready": 1}));

    let stuck = "held by the finalizer example.test/attacher; detachError at 2031-04-05T06:07:08Z: the node is gone";
    w.run("action=delete&timeout=2s", attachment()).await.failed("timeout", stuck);
    w.run("action=wait&timeout=0", attachment()).await.failed("timeout", stuck);
}

#[tokio::test]
async fn a_custom_resource_is_judged_by_its_conditions_at_this_generation() {
    let w = World::new().await;
    let report = async |generation: i64, name: &str| {
        w.patch("widget/gear/status", json!({"status": {"observedGeneration": generation, "conditions": [{"type": name, "status": "True", "message": "said so"}]}})).await;
    };
    let first = w.submit("", [widget_crd(), widget("gear")]).await;
    w.appears("widget/gear").await;
    report(1, "Ready").await;
    first.end().await.succeeded().counts(json!({"ready": 2}));

    let second = w.submit("", widget("gear").with("spec.size", 2)).await;
    second.says("to see generation 2").await;
    report(2, "Stalled").await;
    second.end().await.failed("rollout_failed", "Stalled is True (said so)");
}

#[tokio::test]
async fn a_silent_custom_resource_gets_its_grace_after_the_workloads_and_only_once() {
    let w = World::new().await;
    let bundle = || {
        [
            widget_crd(),
            widget("early"),
            widget("silent"),
            deployment("operator", "operator-stuck:1"),
        ]
    };
    let job = w.submit("", bundle()).await;
    w.appears("widget/silent").await;
    // This one has no workload to wait for, so its end shows that a whole grace period has passed.
    assert_ends_as(
        w.deploy("", widget("clock")).await,
        "clock",
        "unverified",
        "no controller has reported",
    )
    .await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    job.says("1 of 1 updated and available").await;
    w.patch(
        "widget/early/status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    )
    .await;
    assert_eq!(
        job.end().await.succeeded().counts(json!({"ready": 3, "unverified": 1}))["verified"],
        false
    );

    let again = w.deploy("", bundle()).await.counts(json!({"unverified": 1}));
    assert!(
        again.events().await.iter().all(|event| event.data["resource"]["status"] != "progressing")
    );
}
