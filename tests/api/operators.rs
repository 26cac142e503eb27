//! Custom resources, whose status the test writes as their operator would.

use crate::world::*;

const RULE: &str = r#"
[[health]]
kind = "*.NS.example.test"
ready = "status.state == 'lit'"
held = "spec.size == 0"
failing = "status.state == 'flickering'"
failed = "status.state == 'broken'"
message = "status.note"
"#;

fn state(state: &str, note: &str) -> Value {
    json!({"status": {"state": state, "note": note}})
}

#[tokio::test]
async fn a_rule_for_a_group_holds_and_speaks_for_the_operator() {
    let w = World::configured(RULE).await;
    let job =
        w.submit("", [widget_crd(), widget("lamp"), widget("spare").with("spec.size", 0)]).await;
    w.appears("widget/lamp").await;
    w.patch("widget/lamp/status", state("lit", "burning steadily")).await;
    let job = job.end().await.succeeded().counts(json!({"ready": 2, "held": 1}));
    let lamp = job.resource("lamp").await;
    assert_eq!(lamp["rule"], format!("configuration: *.{}.example.test", w.ns));
    assert_eq!(lamp["message"], "burning steadily");
    assert_eq!(job.resource("widgets.NS.example.test").await["rule"], "built-in");
}

#[tokio::test]
async fn a_retried_failure_must_last_and_a_final_one_need_not() {
    let w = World::configured(RULE).await;
    let job = w.submit("fail_fast=1h", [widget_crd(), widget("lamp")]).await;
    w.appears("widget/lamp").await;
    w.patch("widget/lamp/status", state("flickering", "low on oil")).await;
    job.says("low on oil").await;
    w.patch("widget/lamp/status", state("broken", "the glass has cracked")).await;
    job.end().await.failed("rollout_failed", "the glass has cracked");
    w.run("action=wait&resource=widgets.NS.example.test/lamp", "")
        .await
        .failed("rollout_failed", "the glass has cracked");

    w.patch("widget/lamp/status", state("flickering", "low on oil")).await;
    w.run("fail_fast=1s", widget("lamp")).await.failed("rollout_failed", "low on oil");
}

#[tokio::test]
async fn a_failure_from_before_the_write_does_not_count() {
    let w = World::configured(RULE).await;
    w.deploy("action=apply", [widget_crd(), widget("lamp")]).await;
    let changed = [widget("lamp").with("spec.size", 2), config_map("oil", "low")];
    let beside_a_fix = [widget("lamp").with("spec.size", 2), config_map("oil", "full")];
    for (failure, bundle) in [("broken", changed), ("flickering", beside_a_fix)] {
        w.patch("widget/lamp/status", state(failure, "no oil")).await;
        let job = w.run("fail_fast=1s&timeout=4s", bundle).await;
        job.failed("timeout", "before this job's changes, no oil");
    }
    let job = w
        .submit("fail_fast=1s", [widget("lamp").with("spec.size", 2), config_map("oil", "")])
        .await;
    job.says("before this job's changes").await;
    w.patch("widget/lamp/status", state("flickering", "still no oil")).await;
    job.end().await.failed("rollout_failed", "still no oil");
}

#[tokio::test]
async fn one_warning_sums_up_the_unverified() {
    let w = World::new().await;
    let job = w
        .submit("timeout=4s&settle=0", [widget_crd(), widget("a"), widget("b"), widget("c")])
        .await;
    w.appears("widget/c").await;
    w.patch("widget/c/status", json!({"status": {"phase": "Ready"}})).await;
    let job = job.end().await.succeeded();
    assert_eq!(
        job["warnings"],
        json!(["2 objects unverified: 2 Widget (a, b: no controller has reported on it)"])
    );
    assert_eq!(job.resource("c").await["rule"], "convention");
}

#[tokio::test]
async fn a_workflow_hook_is_done_only_when_it_has_ended_and_runs_on_every_deploy() {
    const HOOK: &str = "/apis/argoproj.io/v1alpha1/namespaces/NS/workflows/migrate";
    let w = World::new().await;
    w.serve("argoproj.io/v1alpha1", "Workflow", "workflows").await;
    let bundle = |tide| {
        let hook = object("argoproj.io/v1alpha1", "Workflow", "migrate")
            .annotated("argocd.argoproj.io/hook", "PreSync")
            .annotated("argocd.argoproj.io/hook-delete-policy", "HookSucceeded");
        [hook, config_map("after", tide)]
    };
    let report = async |phase: &str| {
        let status = json!({"status": {"phase": phase, "message": "the column is in use"}});
        w.patch(&format!("{HOOK}/status"), status).await;
    };
    let job = w.submit("", bundle("low")).await;
    w.appears(HOOK).await;
    report("Running").await;
    job.says("Running").await;
    assert!(w.find("cm/after").await.is_none());
    report("Failed").await;
    let failed = job.end().await.failed("rollout_failed", "the column is in use");
    assert_eq!(failed.resource("migrate").await["rule"], "catalog: Workflow.argoproj.io");

    let job = w.submit("", bundle("low")).await;
    job.says("replaced").await;
    report("Succeeded").await;
    assert_eq!(job.end().await.succeeded()["verified"], true);
    w.disappears(HOOK).await;
}
