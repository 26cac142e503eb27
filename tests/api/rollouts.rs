//! Argo Rollouts. The test writes the status and the ReplicaSets, and the cluster makes the pods.

use crate::world::*;

const ROLLOUT: &str = "/apis/argoproj.io/v1alpha1/namespaces/NS/rollouts/web";

fn rollout(image: &str) -> Value {
    let steps = json!([{"setWeight": 50}, {"pause": {"duration": "30s"}}, {"pause": {}}]);
    deployment("web", image)
        .with("apiVersion", "argoproj.io/v1alpha1")
        .with("kind", "Rollout")
        .with("spec.strategy.canary.steps", steps)
}

/// Writes the status for the current generation, whose template has the hash `hash`.
async fn report(w: &World, hash: &str, phase: &str, more: Value) {
    let generation = w.appears(ROLLOUT).await["metadata"]["generation"].to_string();
    let mut status = json!({
        "observedGeneration": generation, "currentPodHash": hash, "phase": phase, "updatedReplicas": 1,
        "pauseConditions": null, "controllerPause": null, "message": null,
    });
    status.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    w.patch(&format!("{ROLLOUT}/status"), json!({"status": status})).await;
}

fn paused_at(step: usize) -> Value {
    json!({"currentStepIndex": step, "controllerPause": true, "pauseConditions": [{"reason": "CanaryPauseStep"}]})
}

/// Makes the Rollout's ReplicaSet for a workload's template.
async fn start_pods(w: &World, hash: &str, of: &Value) {
    let labels = json!({"app": "web", "rollouts-pod-template-hash": hash});
    let uid = &w.appears(ROLLOUT).await["metadata"]["uid"];
    let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web", "uid": uid, "controller": true});
    let set = object("apps/v1", "ReplicaSet", &format!("web-{hash}"))
        .with("metadata.labels", &labels)
        .with("metadata.ownerReferences", [owner])
        .with("spec.selector.matchLabels", &labels)
        .with("spec.template", of["spec"]["template"].clone().with("metadata.labels", &labels));
    w.api.send(Method::POST, &w.path("/apis/apps/v1/namespaces/NS/replicasets"), &set).await;
}

#[tokio::test]
async fn a_timed_pause_is_waited_through_and_an_open_one_is_held() {
    let w = World::with_drivers().await;
    let job = w.submit("", rollout("web:1")).await;
    start_pods(&w, "a", &rollout("web:1")).await;
    report(&w, "a", "Paused", paused_at(1)).await;
    job.says("step 2 of 3, 1 of 1 updated; pausing for 30s").await;
    report(&w, "a", "Paused", paused_at(2)).await;
    let held = job.end().await.succeeded().counts(json!({"held": 1}));
    assert_eq!(held["verified"], false);
    assert_has(&held.warnings(), "paused until someone promotes it");

    report(&w, "a", "Healthy", json!({"currentStepIndex": 3})).await;
    assert_eq!(w.deploy("", rollout("web:1")).await["verified"], true);
}

#[tokio::test]
async fn an_abort_fails_its_own_deploy_and_not_the_fix() {
    let w = World::with_drivers().await;
    let aborted = || json!({"message": "RolloutAborted: metric error-rate failed"});
    let job = w.submit("", rollout("web:1")).await;
    report(&w, "a", "Degraded", aborted()).await;
    job.end().await.failed("rollout_failed", "metric error-rate failed");

    let fix = w.submit("", rollout("web:2")).await;
    fix.says("to see generation 2").await;
    report(&w, "a", "Degraded", aborted()).await;
    fix.says("before this job's changes").await;
    start_pods(&w, "b", &rollout("web:2")).await;
    report(&w, "b", "Healthy", json!({})).await;
    assert_eq!(fix.end().await.succeeded()["verified"], true);
}

#[tokio::test]
async fn its_pods_are_diagnosed_and_must_settle() {
    let w = World::with_drivers().await;
    let job = w.submit("fail_fast=1s", rollout("web-missing:1")).await;
    start_pods(&w, "a", &rollout("web-missing:1")).await;
    report(&w, "a", "Progressing", json!({})).await;
    let failed = job.end().await.failed("rollout_failed", "web-missing:1");
    assert_has(text(&failed.resource("web").await["diagnosis"][0]["pod"]), "web-a-");

    let crashing = unprobed(rollout("web-crash:1"));
    let job = w.submit("fail_fast=1s", crashing.clone()).await;
    job.says("to see generation 2").await;
    start_pods(&w, "b", &crashing).await;
    w.pod_with("crash").await;
    report(&w, "b", "Healthy", json!({})).await;
    job.end().await.failed("rollout_failed", "pod web-b-");
}

#[tokio::test]
async fn a_deployment_named_by_workload_ref_is_judged_through_its_rollout() {
    let w = World::with_drivers().await;
    let target = |image| deployment("template", image).with("spec.replicas", 0);
    let driver = object("argoproj.io/v1alpha1", "Rollout", "web").with(
        "spec.workloadRef",
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "template"}),
    );
    let job = w.submit("", [target("web:1"), driver]).await;
    start_pods(&w, "a", &target("web:1")).await;
    report(&w, "a", "Healthy", json!({"workloadObservedGeneration": "1"})).await;
    job.end().await.succeeded().counts(json!({"ready": 2}));

    let job = w.submit("", target("web:2")).await;
    job.says("waiting for Argo Rollouts to see generation 2 of its Deployment").await;
    report(
        &w,
        "b",
        "Degraded",
        json!({"workloadObservedGeneration": "2", "message": "RolloutAborted"}),
    )
    .await;
    job.end().await.failed("rollout_failed", "RolloutAborted");
}
