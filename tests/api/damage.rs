//! Stored data that is missing, unreadable or half written fails its own job, and deletes nothing.

use crate::freezes::{freeze, lift};
use crate::world::*;

async fn alter(w: &World, statement: &'static str, job: &Job) {
    sqlx::query(statement).bind(job.id()).execute(&mut w.database().await).await.unwrap();
}

#[tokio::test]
async fn a_missing_bundle_is_not_an_empty_one() {
    let w = World::new().await;
    let first = w.deploy("release=shop&prune=true", config_map("a", "low")).await;
    let plan = w.run("release=shop&prune=true&approval=true", config_map("a", "high")).await;
    for job in [&first, &plan] {
        alter(&w, "DELETE FROM bundles WHERE job = $1", job).await;
    }
    first.post("/retry").await.is_problem(404, "not_found", "post the manifests again");
    plan.post("/approve").await.is(200);
    plan.end().await.failed("internal", "the stored bundle is missing");
    w.deploy("release=shop", config_map("b", "low")).await;
    w.run("release=shop&action=rollback", "").await.failed("not_found", "revision 1 is missing");
    assert_eq!(w.names("cm").await, ["a", "b"]);
}

#[tokio::test]
async fn an_unreadable_job_fails_or_is_cancelled_and_holds_nothing_up() {
    let mut w = World::new().await;
    let done = w.deploy("release=done", config_map("done", "low")).await;
    let plan = w.run("approval=true", config_map("b", "low")).await;
    let running = w.submit("release=shop", deployment("web", "web-stuck:1")).await;
    running.says("waiting until").await;
    let cancelled = w.submit("release=shop", config_map("c", "low")).await;
    let next = w.submit("release=shop", config_map("a", "low")).await;
    next.says("queued behind").await;
    w.server.process.kill();
    for job in [&done, &plan, &running] {
        alter(&w, "UPDATE jobs SET document = '{\"id\":' WHERE id = $1", job).await;
    }
    alter(&w, "UPDATE queue SET cancellation = 'x', due_at = 0 WHERE job = $1", &cancelled).await;
    w.server.restart().await;

    running.end().await.failed("internal", "the stored job is damaged");
    assert_eq!(cancelled.end().await["state"], "cancelled");
    next.end().await.succeeded();
    assert!(plan.cancel().await["finished_at"].is_string());
    assert_eq!(items(&w.get("/v1/jobs").await.is(200).json["items"]).len(), 5);
    assert_eq!(items(&w.get("/v1/releases").await.is(200).json["items"]).len(), 2);
    assert_eq!(w.release("done").await["revisions"][0]["state"], "succeeded");
    assert_has(&done.now().await.warnings(), "damaged");
    assert_eq!(w.inventory("shop").await, ["a", "web"]);
}

#[tokio::test]
async fn a_rollback_killed_as_it_gets_its_revision_still_removes_what_the_failure_added() {
    let mut w = World::new().await;
    w.deploy("release=shop", config_map("a", "good")).await;
    let failed = w
        .submit(
            "release=shop&rollback_on_failure=true&fail_fast=0",
            [config_map("a", "bad"), config_map("added", "low"), job("check", "check-stuck:1")],
        )
        .await;
    let pod = w.pod_with("stuck").await;
    let mut undoing = w.proxy.trap(Fault::Hold, write_of("configmaps/a"));
    w.decide(&pod, "fail").await;
    undoing.sprung().await;
    w.server.process.kill();
    // As if the kill had come before the plan was stored.
    let rewind = "UPDATE jobs SET document = json_set(document, '$.phase', 'diff', '$.revision', NULL) WHERE action = 'rollback'";
    sqlx::query(rewind).execute(&mut w.database().await).await.unwrap();
    w.server.restart().await;
    assert_eq!(failed.end().await["rollback"]["state"], "succeeded");
    assert_eq!(w.names("cm").await, ["a"]);
}

#[tokio::test]
async fn a_damaged_chunk_is_not_an_empty_bundle() {
    let w = World::new().await;
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(50_000).collect();
    let first = w.deploy("release=shop", config_map("a", &text)).await;
    let whole = "SELECT count(*) FROM diffs WHERE chunk_list IS NULL";
    until("compaction", async || (w.number_in_database(whole).await == 0).then_some(())).await;
    w.deploy("release=shop", config_map("a", "low")).await;
    let damage = sqlx::query("UPDATE chunks SET sealed = zeroblob(99)");
    damage.execute(&mut w.database().await).await.unwrap();

    assert_has(&first.get("/diff").await.text, "is damaged");
    w.run("release=shop&action=rollback&revision=1", "").await.failed("internal", "is damaged");
    assert_eq!(w.live("cm/a").await["data"]["tide"], "low");
}

#[tokio::test]
async fn a_damaged_freeze_is_listed_and_can_be_lifted() {
    let w = World::new().await;
    let sale = freeze(&w, json!({"namespaces": ["elsewhere"]})).await;
    let damage = sqlx::query("UPDATE freezes SET document = substr(document, 1, 20)");
    damage.execute(&mut w.database().await).await.unwrap();

    assert_eq!(w.get("/v1/freezes").await.is(200).json["items"][0]["id"], sale["id"]);
    let refused = w.run("", config_map("a", "low")).await.failed("frozen", "lift it");
    assert_has(refused.error(), text(&sale["id"]));
    lift(&w, &sale).await.is(200);
    w.deploy("", config_map("a", "low")).await;
}

#[tokio::test]
async fn one_damaged_row_fails_no_list() {
    let mut w = World::new().await;
    let job = w.deploy("release=shop", [config_map("a", "low"), config_map("b", "low")]).await;
    let other = w.deploy("", config_map("c", "low")).await;
    w.server.process.kill();
    alter(&w, "UPDATE resources SET document = '{' WHERE job = $1 AND position = 0", &job).await;
    alter(&w, "UPDATE events SET data = '{' WHERE job = $1 AND seq = 2", &job).await;
    alter(&w, "UPDATE jobs SET callbacks = '[{' WHERE id = $1", &job).await;
    alter(&w, "UPDATE jobs SET document = '', state = '?' WHERE id = $1", &other).await;
    w.server.restart().await;

    assert_eq!(job.resource("unknown").await["message"], "the stored resource is damaged");
    assert_eq!(job.resource("b").await["status"], "ready");
    assert_eq!(w.release("shop").await["revisions"][0]["changes"][0]["name"], "b");
    assert_whole(&job.events().await);
    assert_has(&job.get("/log").await.is(200).text, "the stored event is damaged");
    assert_eq!(w.get("/v1/jobs").await.is(200).json["items"][1], *job);
}

#[tokio::test]
async fn a_write_that_the_database_always_refuses_fails_its_own_job() {
    let w = World::new().await;
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON inventory WHEN NEW.name = 'refused' \
                  BEGIN SELECT RAISE(ABORT, 'not this one'); END";
    sqlx::query(refuse).execute(&mut w.database().await).await.unwrap();
    let refused = w.submit("release=shop", config_map("refused", "low")).await;
    let next = w.submit("release=shop", config_map("a", "low")).await;
    let refused = refused.end_within("20s").await.failed("internal", "the database refuses");
    assert_whole(&refused.events().await);
    next.end().await.succeeded();
    assert_eq!(w.names("cm").await, ["a"]);
}

#[tokio::test]
async fn a_cancel_ends_a_job_whose_write_keeps_failing() {
    let w = World::new().await;
    // An overflow is no error that landfall knows to be lasting.
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON inventory \
                BEGIN SELECT abs(-9223372036854775807 - 1); END";
    sqlx::query(fail).execute(&mut w.database().await).await.unwrap();
    let job = w.submit("release=shop", config_map("a", "low")).await;
    let is_waiting =
        async || w.server.process.log().contains("waiting for the database").then_some(());
    until("a failed write", is_waiting).await;
    until("the cancel", async || (job.post("/cancel").await.status == 200).then_some(())).await;
    assert_eq!(job.end_within("20s").await["state"], "cancelled");
    assert_eq!(w.names("cm").await, [""; 0]);
}
