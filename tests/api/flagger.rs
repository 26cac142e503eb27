//! A Deployment that a Flagger Canary drives. The test plays Flagger.

use crate::world::*;

const CANARY: &str = "/apis/flagger.app/v1beta1/namespaces/NS/canaries/flight";

fn canary(interval: &str) -> Value {
    object("flagger.app/v1beta1", "Canary", "flight")
        .with(
            "spec.targetRef",
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}),
        )
        .with("spec.analysis.interval", interval)
}

fn web(image: &str) -> Value {
    deployment("web", image).with("spec.replicas", 1).with(
        "spec.template.spec.containers.0.envFrom",
        json!([{"configMapRef": {"name": "tides"}}]),
    )
}

async fn report(w: &World, phase: &str, applied: &str, promoted: &str) {
    let status = json!({"phase": phase, "lastAppliedSpec": applied, "lastPromotedSpec": promoted});
    w.patch(&format!("{CANARY}/status"), json!({"status": status})).await;
}

async fn track(w: &World, checksum: &str) {
    let status = json!({"trackedConfigs": {"configmap/tides": checksum}});
    w.patch(&format!("{CANARY}/status"), json!({"status": status})).await;
}

/// `web:1` is installed, its primary serves, and the target is at zero.
async fn initialized(interval: &str) -> World {
    let w = World::with_drivers().await;
    let job =
        w.submit("release=web", [config_map("tides", "low"), web("web:1"), canary(interval)]).await;
    job.says("Flagger has not reported").await;
    let primary = deployment("web-primary", "web:1").with(
        "spec.template.spec.containers.0.envFrom",
        json!([{"configMapRef": {"name": "tides-primary"}}]),
    );
    w.deploy("", [config_map("tides-primary", "low"), primary]).await;
    w.patch("deploy/web", json!({"spec": {"replicas": 0}})).await;
    track(&w, "1").await;
    report(&w, "Initialized", "one", "one").await;
    assert_eq!(job.end().await.succeeded()["verified"], true);
    w
}

#[tokio::test]
async fn a_target_is_judged_by_the_run_that_its_deploy_starts() {
    let w = initialized("1h").await;
    let job = w.submit("release=web", web("web:2")).await;
    job.says("waiting for Flagger to start a run").await;
    assert_eq!(w.live("deploy/web").await["spec"]["replicas"], 0);
    report(&w, "Progressing", "two", "one").await;
    job.says("Canary flight is Progressing").await;
    report(&w, "Failed", "two", "one").await;
    job.end().await.failed("rollout_failed", "Canary flight is Failed");
    w.run("release=web", web("web:2")).await.failed("rollout_failed", "starts no new run");
    w.run("action=wait&resource=deployment/web", "").await.failed("rollout_failed", "is Failed");

    let job = w.submit("release=web", [web("web:3"), canary("1h")]).await;
    job.says("waiting for Flagger to start a run").await;
    report(&w, "WaitingPromotion", "three", "one").await;
    job.end().await.succeeded().counts(json!({"held": 2}));
}

#[tokio::test]
async fn a_restart_of_landfall_does_not_take_the_last_run_for_this_one() {
    let mut w = initialized("1h").await;
    let job = w.submit("release=web", web("web:2")).await;
    job.says("waiting for Flagger to start a run").await;
    w.server.restart().await;
    report(&w, "Progressing", "two", "one").await;
    job.says("Canary flight is Progressing").await;
    report(&w, "Succeeded", "two", "two").await;
    assert_eq!(job.end().await.succeeded()["verified"], true);
}

#[tokio::test]
async fn a_tracked_config_map_starts_a_run_too() {
    let w = initialized("1s").await;
    let bundle = || [config_map("tides", "high"), web("web:1"), canary("1s")];
    let job = w.submit("release=web", bundle()).await;
    job.says("waiting for Flagger to start a run").await;
    report(&w, "Progressing", "one", "one").await;
    track(&w, "2").await;
    job.says("Canary flight is Progressing").await;
    report(&w, "Succeeded", "one", "one").await;
    let job = job.end().await.succeeded();
    assert_eq!(job["verified"], true);
    assert!(!job.warnings().contains("only at start"), "{}", job.warnings());

    let again = w.deploy("release=web", bundle()).await;
    let result = (&again["changed"], &again["verified"]);
    assert_eq!(result, (&json!(false), &json!(true)), "{}", again.warnings());
    assert_has(&again.warnings(), "Canary flight sets its replicas");
}

#[tokio::test]
async fn going_back_to_the_promoted_version_needs_no_run() {
    let w = initialized("1s").await;
    let job = w.submit("release=web&rollback_on_failure=true", [web("web:2"), canary("1s")]).await;
    job.says("waiting for Flagger to start a run").await;
    report(&w, "Failed", "two", "one").await;
    job.says("rolling back").await;
    report(&w, "Failed", "one", "one").await;
    job.end().await.failed("rollout_failed", "is Failed");
    let back = w.job(json!({"id": job.now().await["rollback"]["job"]})).now().await;
    assert_eq!(back["verified"], true);
    assert_has(
        text(&back.resource("web").await["message"]),
        "web-primary already runs this version",
    );
}

#[tokio::test]
async fn a_canary_in_an_earlier_wave_does_not_wait_for_its_target() {
    let w = World::with_drivers().await;
    let later = deployment("web", "web:1").annotated("argocd.argoproj.io/sync-wave", "1");
    let job = w.submit("", [canary("1s"), later]).await;
    job.says("Flagger has not reported").await;
    report(&w, "Initialized", "one", "one").await;
    job.end().await.succeeded().counts(json!({"ready": 2}));
}

#[tokio::test]
async fn a_failed_version_is_not_taken_for_the_promoted_one_by_its_images() {
    let w = initialized("1s").await;
    let moved = || web("web:1").with("spec.template.spec.nodeSelector.disk", "fast");
    let job = w.submit("release=web", moved()).await;
    job.says("waiting for Flagger to start a run").await;
    report(&w, "Failed", "two", "one").await;
    job.end().await.failed("rollout_failed", "is Failed");
    w.run("release=web", moved()).await.failed("rollout_failed", "starts no new run");
}
