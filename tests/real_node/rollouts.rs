//! Updates and fixes, which must succeed whatever came before them.

use crate::apps::*;
use crate::scene::*;

scenarios! {
    essential: [a_config_map_fixes_a_crash_loop, a_stuck_stateful_set_is_rolled_back],
    others: [
        a_healthy_app_is_installed_updated_and_sent_again, a_password_is_fixed_at_once,
        a_password_is_fixed_during_a_long_back_off, a_stuck_stateful_set_is_fixed,
        a_daemon_set_is_broken_and_fixed, an_old_pod_ignores_sigterm,
        new_pods_read_changed_settings,
    ],
}

const CRASHING: &str = "keeps crashing in container app (exit code 1)";

async fn a_healthy_app_is_installed_updated_and_sent_again(s: &Scene) {
    let installed = s.verifies("", app(SERVE)).await;
    assert_has(&installed.warnings(), "a readinessProbe would make that quicker");
    let updated = || app(SERVE).set("image", "registry.test/app:2");
    s.verifies("", updated()).await.counts(json!({"update": 1}));
    let again = s.verifies("", updated()).await.counts(json!({"unchanged": 1}));
    assert!(!again.get("/log").await.text.contains("settling"));
}

fn reading_settings(script: &str) -> Value {
    app(script).probed().set("envFrom", json!([{"configMapRef": {"name": "settings"}}]))
}

async fn a_config_map_fixes_a_crash_loop(s: &Scene) {
    let picky = format!("[ $tide = high ] || exit 1; {SERVE}");
    let bundle = |tide| [config_map("settings", tide), reading_settings(&picky)];
    s.fails("", bundle("low"), CRASHING).await;
    // From here the kubelet backs off for twice as long as `fail_fast`.
    s.restarts_reach(3).await;
    eventually("its exit", async || {
        let state = &s.pods().await[0]["status"]["containerStatuses"][0]["state"];
        state["running"].is_null().then_some(())
    })
    .await;
    s.verifies("restart=never", bundle("high")).await.says("the kubelet is backing off").await;
}

async fn new_pods_read_changed_settings(s: &Scene) {
    let bundle =
        |tide| [config_map("settings", tide), reading_settings(&format!("echo $tide; {SERVE}"))];
    let tide_in_use = async || {
        let pod = text(&s.pods().await[0]["metadata"]["name"]).to_owned();
        run(NODE.cluster.kubectl().args(["logs", "--namespace", &s.ns, &pod])).unwrap()
    };
    s.verifies("", bundle("low")).await;
    let held = s.deploy("restart=never", bundle("rising")).await.counts(json!({"held": 1}));
    assert_has(&held.warnings(), "only at start");
    assert_eq!(tide_in_use().await.trim(), "low");
    for tide in ["rising", "high"] {
        s.verifies("", bundle(tide)).await;
        eventually("the old pod's end", async || (s.pods().await.len() == 1).then_some(())).await;
        assert_eq!(tide_in_use().await.trim(), tide);
    }
}

fn with_password(password: &str) -> [Value; 2] {
    [pull_secret(password), with_pull_secret(private_app())]
}

async fn a_password_is_fixed_at_once(s: &Scene) {
    s.fails("", with_password("wrong-password"), "401 Unauthorized").await;
    s.verifies("", with_password("lab-password")).await;
}

async fn a_password_is_fixed_during_a_long_back_off(s: &Scene) {
    s.fails("", with_password("wrong-password"), "401 Unauthorized").await;
    let pulls = format!("/api/v1/namespaces/{}/events?fieldSelector=reason=Pulling", s.ns);
    eventually("a third pull", async || {
        (s.api.get(&pulls).await?["items"][0]["count"].as_u64()? >= 3).then_some(())
    })
    .await;
    s.verifies("", with_password("lab-password")).await;
}

fn stateful_set(script: &str) -> Value {
    workload("StatefulSet", script).probed().with("spec.replicas", 2)
}

async fn a_stuck_stateful_set_is_rolled_back(s: &Scene) {
    const QUERY: &str = "release=shop&rollback_on_failure=true";
    s.verifies(QUERY, stateful_set(SERVE)).await;
    let job = s.fails(QUERY, stateful_set(CRASH), &format!("pod web-1 {CRASHING}")).await;
    assert_eq!(job["rollback"]["message"], "rolled back to revision 1");
}

async fn a_stuck_stateful_set_is_fixed(s: &Scene) {
    s.verifies("", stateful_set(SERVE)).await;
    s.fails("", stateful_set(CRASH), CRASHING).await;
    let fix = || stateful_set(SERVE).set("image", "registry.test/app:3");
    s.fails("replace=never", fix(), "(action=delete&resource=pod/web-1)").await;
    assert_has(&s.verifies("", fix()).await.warnings(), "deleted pod web-1");
}

async fn a_daemon_set_is_broken_and_fixed(s: &Scene) {
    s.verifies("", workload("DaemonSet", SERVE)).await;
    s.fails("", workload("DaemonSet", CRASH).probed(), CRASHING).await;
    s.verifies("", workload("DaemonSet", SERVE)).await;
    s.fails("", workload("DaemonSet", &crash_after(2)), CRASHING).await;
}

async fn an_old_pod_ignores_sigterm(s: &Scene) {
    let deaf = || app("trap '' TERM; while :; do sleep 5; done");
    s.verifies("release=shop", deaf()).await;
    let updated = s.verifies("release=shop", deaf().set("image", "registry.test/app:2")).await;
    assert_has(text(&updated.resource("web").await["message"]), "1 old pod still stopping");
    s.deploy("action=delete&release=shop&all=true", "").await;
    assert_eq!(s.pods().await, [] as [Value; 0]);
}
