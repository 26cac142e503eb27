//! Revisions, and going back to one.

use super::world::*;

const GUARDED: &str = "release=shop&rollback_on_failure=true&fail_fast=0";

async fn image(w: &World) -> Value {
    w.live("deploy/web").await["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

#[tokio::test]
async fn a_failed_deploy_is_rolled_back_and_stays_failed() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("left-unpruned", "low")).await;
    let hook = job("hook", "hook:1").annotated("argocd.argoproj.io/hook", "PreSync");
    w.deploy(
        "release=shop&label=commit=good",
        [
            deployment("web", "web:1"),
            job("migrate", "migrate:1").with("spec.ttlSecondsAfterFinished", 0),
            hook,
        ],
    )
    .await;
    w.disappears("job/migrate").await;
    w.proxy.take_requests();

    let failed = w
        .run(
            &format!("{GUARDED}&label=commit=bad"),
            [deployment("web", "web-missing:2"), config_map("added", "low")],
        )
        .await
        .failed("rollout_failed", "cannot pull");
    assert_eq!(
        json!([failed["phase"], failed["rollback"]["state"], failed["rollback"]["revision"]]),
        json!(["rollback", "succeeded", 2])
    );
    let events = failed.events().await;
    assert_whole(&events);
    assert_has(events.last().unwrap().message(), "; rolled back to revision 2");
    assert_eq!(
        (image(&w).await, w.names("cm").await),
        (json!("example.test/web:1"), vec!["left-unpruned".to_owned()])
    );
    assert!(w.proxy.take_writes().iter().all(|write| !write.contains("/jobs/")));

    let release = w.release("shop").await;
    let history: Vec<Value> = items(&release["revisions"])
        .iter()
        .map(|r| {
            json!([
                r["revision"],
                r["action"],
                r["state"],
                r["restores_revision"],
                r["labels"]["commit"]
            ])
        })
        .collect();
    let expected = json!([
        [4, "rollback", "succeeded", 2, "good"],
        [3, "deploy", "failed", null, "bad"],
        [2, "deploy", "succeeded", null, "good"],
        [1, "deploy", "succeeded", null, null]
    ]);
    assert_eq!((json!(history), &release["verified"]), (expected, &json!(true)));
}

#[tokio::test]
async fn with_no_verified_revision_all_is_left_in_place() {
    let w = World::new().await;
    w.deploy("release=shop&action=apply", deployment("web", "web:1")).await;
    let failed = w
        .run(GUARDED, deployment("web", "web-missing:2"))
        .await
        .failed("rollout_failed", "cannot pull");
    assert_has(text(&failed["rollback"]["message"]), "no verified revision");
    w.run("release=shop&action=rollback", "").await.failed("not_found", "no verified revision");
    assert_eq!(image(&w).await, "example.test/web-missing:2");
    assert_has(
        &w.deploy("release=shop&action=rollback&revision=1", "").await.warnings(),
        "never verified",
    );
}

#[tokio::test]
async fn a_rollback_by_request_goes_to_the_last_verified_revision_or_the_one_named() {
    let w = World::new().await;
    for tag in 1..=3 {
        w.deploy("release=shop", deployment("web", &format!("web:{tag}"))).await;
    }
    w.run("release=shop", deployment("web", "web:4").with("spec.replicas", -1))
        .await
        .failed("invalid_manifest", "replicas");
    assert_eq!(w.deploy("release=shop&action=rollback", "").await["restores_revision"], 2);
    assert_eq!(image(&w).await, "example.test/web:2");
    w.deploy("release=shop&action=delete&all=true", "").await;
    w.run("release=shop&action=rollback&revision=5", "").await.failed("not_found", "is a delete");
    w.run("release=shop&action=rollback&revision=9", "").await.failed("not_found", "no revision 9");
    w.deploy("release=shop&action=rollback&revision=1", "").await.counts(json!({"create": 1}));
    assert_eq!(image(&w).await, "example.test/web:1");
}

#[tokio::test]
async fn a_rollback_has_a_fresh_timeout_keeps_its_place_and_survives_a_restart() {
    let mut w = World::new().await;
    w.deploy("release=shop", deployment("web", "web:1")).await;
    let failed = w
        .submit(
            "release=shop&rollback_on_failure=true&timeout=4s",
            deployment("web", "web-stuck:2"),
        )
        .await;
    w.pod_with("stuck").await;
    let mut undoing = w.proxy.trap(Fault::HoldAnswer, write_of("deployments/web"));
    let next = w.submit("release=shop", deployment("web", "web:3")).await;
    undoing.sprung().await;
    w.server.restart().await;
    assert_eq!(failed.end().await.failed("timeout", "4s")["rollback"]["state"], "succeeded");
    assert_eq!(
        (next.end().await.succeeded()["revision"].clone(), image(&w).await),
        (json!(4), json!("example.test/web:3"))
    );
}

#[tokio::test]
async fn cancelling_a_job_that_is_rolling_back_cancels_the_rollback() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("a", "good")).await;
    let failed = w.submit(GUARDED, [config_map("a", "bad"), job("check", "check-stuck:1")]).await;
    let pod = w.pod_with("stuck").await;
    let mut planning = w.proxy.trap(Fault::Hold, |request| request.contains("dryRun"));
    w.decide(&pod, "fail").await;
    planning.sprung().await;
    let cancelled = failed.cancel().await;
    assert_eq!(
        json!([cancelled["state"], cancelled["error"]["code"], cancelled["rollback"]["state"]]),
        json!(["cancelled", "rollout_failed", "cancelled"])
    );
}

#[tokio::test]
async fn an_automatic_rollback_deletes_only_what_the_failed_deploy_created() {
    let w = World::new().await;
    w.kubectl("create configmap older-than-the-release", "").await;
    w.deploy("release=shop", config_map("good", "low")).await;
    w.deploy("release=shop&action=apply", config_map("applied-since", "low")).await;
    let bad = [
        config_map("older-than-the-release", "low"),
        config_map("added", "low"),
        job("check", "check-fail:1"),
    ];
    assert_eq!(
        w.run(GUARDED, bad).await.failed("rollout_failed", "check")["rollback"]["state"],
        "succeeded"
    );
    assert_eq!(w.names("cm").await, ["applied-since", "good", "older-than-the-release"]);
}
