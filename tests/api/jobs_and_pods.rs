//! Jobs and bare Pods, which run once.

use crate::world::*;

#[tokio::test]
async fn a_failed_job_fails_at_once_with_its_exit_code_and_log_and_is_run_again() {
    let w = World::new().await;
    let bundle = [job("migrate", "migrate-fail:1"), deployment("web", "web-stuck:1")];
    let first = w
        .run("fail_fast=off", bundle.clone())
        .await
        .failed("rollout_failed", "BackoffLimitExceeded");
    assert_has(first.error(), "exit code 1");
    let diagnosis = &first.resource("migrate").await["diagnosis"][0];
    assert_eq!(
        (&diagnosis["container"], &diagnosis["exit_code"], &diagnosis["logs"]),
        (&json!("main"), &json!(1), &json!("starting main (current run)\n"))
    );

    let uid = w.uid("job/migrate").await;
    w.run("replace=never", bundle.clone())
        .await
        .failed("rollout_failed", "BackoffLimitExceeded")
        .counts(json!({"unchanged": 2}));
    w.run("", bundle)
        .await
        .failed("rollout_failed", "BackoffLimitExceeded")
        .counts(json!({"replace": 1}));
    assert_ne!(w.uid("job/migrate").await, uid);
}

#[tokio::test]
async fn a_job_runs_again_only_when_changed_or_asked_to() {
    let w = World::new().await;
    w.deploy("", job("migrate", "migrate:1")).await;
    let first = w.uid("job/migrate").await;
    w.deploy("", job("migrate", "migrate:1")).await.counts(json!({"unchanged": 1, "ready": 1}));
    w.deploy("", job("migrate", "migrate:1").annotated("note", "mutable"))
        .await
        .counts(json!({"update": 1}));
    w.run("replace=never", job("migrate", "migrate:2"))
        .await
        .failed("immutable", "spec.template: field is immutable; pass replace=jobs");
    w.run("", job("migrate", "migrate:2").with("spec.template.spec.restartPolicy", "Always"))
        .await
        .failed("invalid_manifest", "restartPolicy");
    assert_eq!(w.uid("job/migrate").await, first);

    let changed =
        w.deploy("", job("migrate", "migrate:2")).await.counts(json!({"replace": 1, "ready": 1}));
    assert_eq!(
        changed.changed_paths().await,
        [".metadata.annotations.note", r#".spec.template.spec.containers[name="main"].image"#]
    );
    let second = w.uid("job/migrate").await;
    assert_ne!(second, first);
    assert_eq!(w.names("pod").await.len(), 1, "the old pod is gone before the new one runs");

    w.deploy("rerun=true", job("migrate", "migrate:2")).await.counts(json!({"replace": 1}));
    assert_ne!(w.uid("job/migrate").await, second);
}

#[tokio::test]
async fn a_pod_takes_a_new_image_in_place_and_is_judged_by_it() {
    let w = World::new().await;
    w.deploy("", pod("solo", "solo:1")).await;
    let uid = w.uid("pod/solo").await;
    w.deploy("", pod("solo", "solo:1")).await.counts(json!({"unchanged": 1}));
    w.run("fail_fast=0", pod("solo", "solo-missing:2"))
        .await
        .failed("rollout_failed", "cannot pull")
        .counts(json!({"update": 1}));
    assert_eq!(w.uid("pod/solo").await, uid);

    w.deploy("", pod("solo", "solo:3").with("spec.containers.0.args", ["new"]))
        .await
        .counts(json!({"replace": 1}));
    assert_ne!(w.uid("pod/solo").await, uid);
}

#[tokio::test]
async fn a_pod_that_has_ended_is_replaced_to_run_a_new_image() {
    let w = World::new().await;
    let once = |image| pod("once", image).with("spec.restartPolicy", "Never");
    assert_has(
        text(&w.deploy("", once("once:1")).await.resource("once").await["message"]),
        "succeeded",
    );
    w.run("fail_fast=off", once("once-fail:2"))
        .await
        .failed("rollout_failed", "exit code 1")
        .counts(json!({"replace": 1}));
}

#[tokio::test]
async fn a_job_that_is_deleted_as_it_ends_gives_its_outcome_only_to_its_own_deploy() {
    let w = World::new().await;
    w.deploy("", case("wait-job-ttl-zero/1")).await.counts(json!({"ready": 1}));
    w.run("", case("wait-job-ttl-zero/2")).await.failed("rollout_failed", "BackoffLimitExceeded");
    for (file, name) in [("1", "dredge"), ("2", "dredge-bad")] {
        w.disappears(&format!("job/{name}")).await;
        w.run("action=wait", case(&format!("wait-job-ttl-zero/{file}")))
            .await
            .failed("not_found", "gone, outcome unknown");
    }
}

#[tokio::test]
async fn a_job_whose_answer_is_lost_is_not_created_twice() {
    let w = World::new().await;
    let mut suspended = w.proxy.trap(Fault::LoseAnswer, write_of("jobs/brief"));
    let job = w.submit("", job("brief", "brief:1").with("spec.ttlSecondsAfterFinished", 0)).await;
    suspended.sprung().await;
    let mut again = w.proxy.trap(Fault::HoldAnswer, write_of("jobs/brief"));
    drop(suspended);
    again.sprung().await;
    assert_eq!(w.names("pod").await, [""; 0]);
    let mut started = w.proxy.trap(Fault::LoseAnswer, write_of("jobs/brief"));
    drop(again);
    started.sprung().await;
    w.disappears("job/brief").await;
    drop(started);
    job.end().await.succeeded().counts(json!({"ready": 1}));
    assert_eq!(w.proxy.take_writes().len(), 3);
}
