//! A fix is never failed for an attempt that came before it.

use crate::world::*;

const BACKING_OFF: &str = "that attempt came before this job's changes";

/// Waits for the next second, since creation timestamps have no finer resolution.
async fn outlast_its_creation(object: &Value) {
    let created: jiff::Timestamp = text(&object["metadata"]["creationTimestamp"]).parse().unwrap();
    until("the next second", async || {
        (jiff::Timestamp::now().as_second() > created.as_second()).then_some(())
    })
    .await;
}

fn bundle(setting: &str) -> [Value; 2] {
    [config_map("settings", setting), deployment("web", "web-stuck:1")]
}

/// A pod that has failed a deploy by the state that `fail` gives it.
async fn broken_pod(w: &World, fail: impl AsyncFnOnce(&Value)) -> Value {
    let job = w.submit("fail_fast=0", bundle("wrong")).await;
    let pod = w.pod_with("stuck").await;
    fail(&pod).await;
    job.end().await.failed("rollout_failed", "web");
    outlast_its_creation(&pod).await;
    pod
}

#[tokio::test]
async fn a_crash_from_before_the_fix_does_not_count_and_the_next_one_does() {
    let mut w = World::new().await;
    let pod = broken_pod(&w, async |pod| w.crash(pod, Moment::BackingOff(4)).await).await;
    let still_wrong = w.submit("fail_fast=0", bundle("also wrong")).await;
    still_wrong.says("the kubelet is backing off").await;
    w.crash(&pod, Moment::BackingOff(5)).await;
    let failed = still_wrong.end().await.failed("rollout_failed", "keeps crashing");
    assert!(!failed.error().contains(BACKING_OFF));

    w.run("fail_fast=0&timeout=2s", bundle("right")).await.failed("timeout", BACKING_OFF);
    // This job writes nothing, but the last one's fix has yet to be tried.
    let again = w.submit("fail_fast=0", bundle("right")).await;
    again.says(BACKING_OFF).await;
    w.server.restart().await;
    let mut events = again.stream(None).await;
    events.until("resumed").await;
    events.until(BACKING_OFF).await;
    w.decide(&pod, "healthy").await;
    assert_eq!(again.end().await.succeeded()["verified"], true);
}

#[tokio::test]
async fn a_pull_counts_once_it_has_been_made_again_and_has_failed() {
    let w = World::new().await;
    let denied =
        |reason| json!({"state": {"waiting": {"reason": reason, "message": "401 Unauthorized"}}});
    let fail = async |pod: &Value| {
        w.event(pod, "Warning", "Failed", "Failed to pull image \"web\": 401 Unauthorized").await;
    };
    let pod = broken_pod(&w, async |pod| {
        fail(pod).await;
        w.set_container_state(pod, denied("ImagePullBackOff")).await;
    })
    .await;
    let job = w.submit("fail_fast=0", bundle("also wrong")).await;
    job.says(BACKING_OFF).await;
    let is_told = async |words: &str, expected: bool| {
        let diagnosis = async || job.resource("web").await["diagnosis"].to_string();
        until(words, async || (diagnosis().await.contains(words) == expected).then_some(())).await;
        assert_eq!(job.now().await["state"], "running");
    };
    // The kubelet reports an earlier pull late.
    w.set_container_state(&pod, denied("ErrImagePull")).await;
    is_told("(ErrImagePull", true).await;
    w.event(&pod, "Normal", "Pulling", "Pulling image").await;
    is_told(BACKING_OFF, false).await;
    fail(&pod).await;
    job.end().await.failed("rollout_failed", "401 Unauthorized); the pod has no imagePullSecrets");
}

#[tokio::test]
async fn a_progress_deadline_from_before_the_fix_does_not_count() {
    let w = World::new().await;
    let bundle = |setting| json!(bundle(setting)).with("1.spec.progressDeadlineSeconds", 1);
    w.run("", bundle("wrong")).await.failed("rollout_failed", "ProgressDeadlineExceeded");
    let fix = w.submit("", bundle("right")).await;
    fix.says("0 of 1 available").await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    fix.end().await.succeeded();
}

#[tokio::test]
async fn an_error_from_before_a_quota_was_raised_does_not_count() {
    let w = World::new().await;
    let quota = |pods: &str| object("v1", "ResourceQuota", "few").with("spec.hard.pods", pods);
    w.deploy("", quota("0")).await;
    w.deploy("action=wait&resource=quota/few&for=jsonpath={.status.used.pods}", "").await;
    let refused = w.run("fail_fast=3s&preflight=false", deployment("web", "web:1")).await;
    refused.failed("rollout_failed", "exceeded quota");
    w.deploy("fail_fast=1s", [quota("1"), deployment("web", "web:1")]).await;
}
