//! A plan is carried out as it was approved, or not at all.

use super::world::*;

async fn approve(job: &Job) -> Job {
    job.post("/approve").await.is(200);
    job.end().await
}

#[tokio::test]
async fn a_plan_waits_out_of_line_across_a_restart_and_records_its_approver() {
    let mut w = World::new().await;
    let once = job("", "once:1").with("metadata", json!({"generateName": "once-"}));
    let job = w
        .run(
            "release=shop&approval=true",
            [config_map("a", "low"), service("front").with("spec.type", "NodePort"), once],
        )
        .await;
    assert_eq!((text(&job["state"]), &job["revision"]), ("awaiting_approval", &Value::Null));
    assert_has(&job.diff().await, "+  tide: low");
    let generated = job.resources().await[2]["name"].clone();
    job.get("/result").await.is_problem(408, "not_finished", "awaiting_approval");
    assert_eq!(w.proxy.take_writes(), [""; 0]);

    w.deploy("release=shop", config_map("other", "low")).await;
    w.server.restart().await;
    let done = approve(&job).await.succeeded().counts(json!({"create": 3}));
    assert_eq!((&done["approval"]["approved_by"], &done["revision"]), (&json!("local"), &json!(2)));
    assert_eq!(w.names("job").await, [text(&generated)]);
    assert_whole(&done.events().await);
    done.post("/approve").await.is_problem(409, "wrong_state", "succeeded");
}

#[tokio::test]
async fn a_plan_is_stale_only_if_what_would_change_differs() {
    let w = World::new().await;
    w.deploy("", [deployment("web", "web:1"), secret("key", "first"), config_map("same", "low")])
        .await;
    let bundle =
        || [deployment("web", "web:2"), secret("key", "second"), config_map("same", "low")];
    for (object, edit) in [
        ("secret/key", json!({"data": {"word": "b3RoZXI="}})),
        ("cm/same", json!({"data": {"tide": "drifted"}})),
    ] {
        let job = w.run("approval=true", bundle()).await;
        w.patch(object, edit).await;
        w.proxy.take_requests();
        approve(&job)
            .await
            .failed("stale_plan", &format!("/{}: ", object.split_once('/').unwrap().1));
        assert_eq!(w.proxy.take_writes(), [""; 0]);
    }
    let job = w.run("approval=true", bundle()).await;
    w.patch(
        "deploy/web",
        json!({"metadata": {"labels": {"unrelated": "yes"}}, "spec": {"replicas": 2}}),
    )
    .await;
    approve(&job).await.succeeded().counts(json!({"update": 3}));
}

#[tokio::test]
async fn a_plan_can_be_rejected_and_expires() {
    let w = World::configured("[jobs]\napproval_expiry = '3s'").await;
    let rejected = w.run("approval=true", config_map("a", "low")).await;
    rejected.cancel().await;
    let forgotten = w.run("approval=true", config_map("a", "low")).await;
    forgotten.get("/result?wait=2m").await.is_problem(422, "cancelled", "nobody approved");
    forgotten.post("/approve").await.is(409);
    assert_eq!(w.proxy.take_writes(), [""; 0]);
}

#[tokio::test]
async fn deletes_and_rollbacks_are_approved_too() {
    let w = World::new().await;
    for value in ["low", "high"] {
        w.deploy("release=shop", config_map("a", value)).await;
    }
    let rollback = w.run("release=shop&action=rollback&approval=true", "").await;
    assert_has(&rollback.diff().await, "-  tide: high\n+  tide: low");
    approve(&rollback).await.succeeded();

    let delete = || w.run("release=shop&action=delete&resource=cm/a&approval=true", "");
    let outdated = delete().await;
    assert_has(&outdated.diff().await, "# delete ConfigMap");
    w.kubectl("replace --force -f -", &config_map("a", "someone's").to_string()).await;
    approve(&outdated).await.failed("stale_plan", "/a: ");
    approve(&delete().await).await.succeeded().counts(json!({"delete": 1}));
}

#[tokio::test]
async fn a_plan_that_is_refused_when_made_again_leaves_no_diff() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    let job = w.run("approval=true", config_map("a", "high")).await;
    w.patch("cm/a", json!({"immutable": true})).await;
    approve(&job).await.failed("immutable", "nothing was written");
    job.get("/diff").await.is_problem(422, "immutable", "");
}
