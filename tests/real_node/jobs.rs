//! Jobs, whose controller may delete a pod as it fails.

use crate::apps::*;
use crate::disk::SCRATCH;
use crate::scene::*;

scenarios! {
    essential: [a_job_that_restarts_its_container_fails_with_its_log],
    others: [
        a_job_that_makes_new_pods_fails_with_its_log, a_job_passes_after_restarts,
        a_job_passes_in_a_later_pod, a_job_passes_its_deadline,
        a_job_passes_its_deadline_and_stops_at_once,
    ],
}

fn job(restart_policy: &str, script: &str) -> Value {
    object("batch/v1", "Job", "web")
        .set_in_pod("containers", [container("app", script)])
        .set_in_pod("restartPolicy", restart_policy)
}

async fn fails_with_its_log(s: &Scene, restart_policy: &str, backoff_limit: u32) {
    let failing = job(restart_policy, "echo 'relation users exists'; exit 4");
    let job =
        s.fails("", failing.with("spec.backoffLimit", backoff_limit), "BackoffLimitExceeded").await;
    assert_has(job.error(), "in container app (exit code 4)");
    assert_has(&logs(&job).await, "relation users exists");
}

async fn a_job_that_restarts_its_container_fails_with_its_log(s: &Scene) {
    fails_with_its_log(s, "OnFailure", 2).await;
}

async fn a_job_that_makes_new_pods_fails_with_its_log(s: &Scene) {
    fails_with_its_log(s, "Never", 1).await;
}

async fn a_job_passes_after_restarts(s: &Scene) {
    let retrying = job("OnFailure", &failing_at_first(3, "true"));
    s.verifies("", retrying.mounting(json!({"emptyDir": {}}))).await;
}

async fn a_job_passes_in_a_later_pod(s: &Scene) {
    let volume =
        json!({"hostPath": {"path": format!("{SCRATCH}/NS"), "type": "DirectoryOrCreate"}});
    s.verifies("", job("Never", &failing_at_first(2, "true")).mounting(volume)).await;
}

async fn is_stopped_at_its_deadline(s: &Scene, wait: &str) {
    let stuck = job("Never", &format!("echo 'waiting for a lock'; {wait}"))
        .set_in_pod("terminationGracePeriodSeconds", 5)
        .with("spec.activeDeadlineSeconds", 30);
    let job = s.fails("", stuck, "is still running in container app at the Job's deadline").await;
    assert_has(&logs(&job).await, "waiting for a lock");
}

async fn a_job_passes_its_deadline(s: &Scene) {
    is_stopped_at_its_deadline(s, "exec sleep 9999").await;
}

async fn a_job_passes_its_deadline_and_stops_at_once(s: &Scene) {
    is_stopped_at_its_deadline(s, "trap 'exit 143' TERM; sleep 9999 & wait").await;
}
