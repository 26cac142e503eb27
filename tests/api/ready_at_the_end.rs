//! What was ready early in a job must still be so when the job ends.

use crate::world::*;

/// Deploys `early` beside a slow Deployment, and lets that finish only after `meddle`.
async fn while_waiting(w: &World, early: Value, meddle: impl AsyncFnOnce(&Job)) -> Job {
    let name = text(&early["metadata"]["name"]).to_owned();
    let slow = format!("slow-{name}");
    let job = w.submit("fail_fast=0", [early, deployment(&slow, &format!("{slow}-stuck:1"))]).await;
    until("it to be ready", async || {
        let resources = job.resources().await;
        resources
            .iter()
            .any(|found| found["name"] == *name && found["status"] == "ready")
            .then_some(())
    })
    .await;
    meddle(&job).await;
    w.decide(&w.pod_with(&format!("{slow}-stuck")).await, "healthy").await;
    job.end().await
}

#[tokio::test]
async fn a_workload_that_is_deleted_or_overwritten_fails_the_job() {
    let w = World::new().await;
    let deleted = while_waiting(&w, deployment("a", "web:1"), async |_| w.delete("deploy/a").await);
    deleted.await.failed("superseded", "/a: deleted by someone else");
    let overwritten = while_waiting(&w, deployment("b", "web:1"), async |_| {
        w.kubectl("set image deploy/b main=example.test/web:2", "").await;
    });
    overwritten.await.failed("superseded", "/b: overwritten by \"kubectl-set\"");
}

#[tokio::test]
async fn another_object_that_is_deleted_or_overwritten_is_not_verified() {
    let w = World::new().await;
    let deleted = while_waiting(&w, config_map("a", "low"), async |_| w.delete("cm/a").await).await;
    let overwrite = async |name: &str| _ = w.patch(name, json!({"data": {"tide": "high"}})).await;
    let created =
        while_waiting(&w, config_map("b", "low"), async |_| overwrite("cm/b").await).await;
    w.deploy("", config_map("c", "low")).await;
    let unchanged =
        while_waiting(&w, config_map("c", "low"), async |_| overwrite("cm/c").await).await;
    for (job, how) in
        [(deleted, "deleted by"), (created, "overwritten by"), (unchanged, "overwritten by")]
    {
        assert_has(&job.warnings(), how);
        assert_eq!(job.succeeded().counts(json!({"unverified": 1}))["verified"], false);
    }
}

#[tokio::test]
async fn what_others_add_or_fill_in_and_scaling_leave_it_verified() {
    let w = World::new().await;
    let filled = while_waiting(&w, config_map("a", ""), async |_| {
        w.patch("cm/a", json!({"data": {"tide": "high", "wind": "west"}})).await;
    });
    assert_eq!(filled.await.succeeded()["verified"], true);
    let scaled = while_waiting(&w, deployment("b", "web:1"), async |_| {
        w.kubectl("scale deploy/b --replicas=3", "").await;
    });
    assert_eq!(scaled.await.succeeded()["verified"], true);
}

#[tokio::test]
async fn a_workload_that_starts_crashing_fails_the_job_at_once_also_after_a_restart() {
    for restarts in [false, true] {
        let mut w = World::new().await;
        let job = w
            .submit("fail_fast=0", [deployment("web", "web:1"), deployment("slow", "stuck:1")])
            .await;
        until("it to be ready", async || (job.now().await["summary"]["ready"] == 1).then_some(()))
            .await;
        if restarts {
            w.server.process.kill();
        }
        w.crash(&w.pod_with("web:1").await, Moment::BackingOff(2)).await;
        if restarts {
            w.server.restart().await;
        }
        job.end().await.failed("rollout_failed", "keeps crashing");
    }
}

#[tokio::test]
async fn a_custom_resource_that_has_failed_meanwhile_fails_the_job() {
    let w = World::new().await;
    w.deploy("", widget_crd()).await;
    w.deploy("no_wait=Widget", widget("gear")).await;
    let report = async |condition: &str| {
        let conditions = json!([{"type": condition, "status": "True"}]);
        w.patch("widget/gear/status", json!({"status": {"conditions": conditions}})).await;
    };
    report("Ready").await;
    let job = while_waiting(&w, widget("gear"), async |_| report("Stalled").await).await;
    job.failed("rollout_failed", "Stalled is True");
}
