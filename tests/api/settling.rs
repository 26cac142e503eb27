//! A workload is ready only once its containers have kept running.

use crate::world::*;

const ADVICE: &str = "a readinessProbe would make that quicker";

#[tokio::test]
async fn a_crash_with_no_probe_fails_is_rolled_back_and_prunes_nothing() {
    let w = World::new().await;
    w.deploy("release=shop", [config_map("old", "low"), deployment("web", "web:1")]).await;
    let query = "release=shop&prune=true&rollback_on_failure=true&fail_fast=2s";
    let job = w.run(query, unprobed(deployment("web", "web-crash:2"))).await;
    let job = job.failed("rollout_failed", "keeps crashing in container main (exit code 1)");
    job.says("1 of 1 updated and available; settling").await;
    assert_eq!(
        (&job["verified"], &job["rollback"]["message"]),
        (&json!(false), &json!("rolled back to revision 1"))
    );
    assert_eq!(w.names("cm").await, ["old"]);
}

#[tokio::test]
async fn every_kind_that_keeps_running_settles() {
    let w = World::new().await;
    let bare = unprobed(pod("bare", "app-crash:1"));
    let workloads = ["StatefulSet", "DaemonSet", "ReplicaSet"]
        .map(|kind| unprobed(workload(kind, &kind.to_lowercase(), "app-crash:1")));
    let jobs = workloads.into_iter().chain([bare]).map(|object| w.run("fail_fast=1s", object));
    for job in futures::future::join_all(jobs).await {
        job.failed("rollout_failed", "keeps crashing");
    }
}

#[tokio::test]
async fn only_young_containers_with_no_probe_wait_and_the_advice_comes_once() {
    let w = World::configured("[jobs]\nsettle = '2s'").await;
    let bundle = || ["a", "b"].map(|name| unprobed(deployment(name, "web:1")));
    let settles = async |job: &Job| {
        job.events().await.iter().any(|event| event.message().contains("settling"))
    };
    let first = w.deploy("", bundle()).await;
    assert!(first["verified"] == true && settles(&first).await);
    assert_eq!(items(&first["warnings"]).len(), 1);
    assert_has(&first.warnings(), &format!("must run for 2s to count as ready; {ADVICE}"));

    for (query, bundle) in [
        ("", json!(bundle())),
        ("", deployment("probed", "web:1")),
        ("settle=0", unprobed(deployment("hasty", "web:1"))),
    ] {
        let job = w.deploy(query, bundle).await;
        assert!(
            job["verified"] == true && !settles(&job).await && job.warnings().is_empty(),
            "{:#}",
            *job
        );
    }
}

#[tokio::test]
async fn a_timeout_in_a_bake_is_a_timeout_unless_a_container_restarted() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("old", "low")).await;
    let query = "release=shop&prune=true&settle=1h&timeout=4s";
    let baked = w.run(query, deployment("web", "web:1")).await;
    let baked = baked.failed("timeout", "its containers must run for 1h without a restart");
    assert!(!baked.warnings().contains(ADVICE));
    assert_eq!((w.names("cm").await, w.inventory("shop").await.len()), (vec!["old".to_owned()], 2));

    let job = w.submit("settle=1h&timeout=6s", deployment("other", "other-stuck:1")).await;
    let pod = w.pod_with("stuck").await;
    w.decide(&pod, "healthy").await;
    job.says("settling").await;
    w.crash(&pod, Moment::Running(1)).await;
    job.end().await.failed("rollout_failed", "has restarted, and must now run for 1h");
}

#[tokio::test]
async fn a_node_whose_clock_is_off_neither_skips_nor_prolongs_it() {
    let w = World::configured("[jobs]\nsettle = '2s'").await;
    for (name, started) in [("behind", "2001-01-01T00:00:00Z"), ("ahead", "2201-01-01T00:00:00Z")] {
        let job = w.submit("", unprobed(deployment(name, &format!("{name}-stuck:1")))).await;
        let pod = w.pod_with(&format!("{name}-stuck")).await;
        let status = crate::harness::node::status(&pod, Some("healthy")).unwrap();
        let now = text(&status["startTime"]).to_owned();
        let status: Value =
            serde_json::from_str(&status.to_string().replace(&now, started)).unwrap();
        w.patch(
            &format!("pod/{}/status", text(&pod["metadata"]["name"])),
            json!({"status": status}),
        )
        .await;
        job.says("settling").await;
        assert_eq!(job.end().await.succeeded()["verified"], true);
    }
}

#[tokio::test]
async fn scaling_and_eviction_are_no_faults_and_a_restart_of_landfall_changes_nothing() {
    let mut w = World::new().await;
    let job = w.submit("settle=8s&fail_fast=0", deployment("web", "web-stuck:1")).await;
    let first = w.pod_with("stuck").await;
    w.decide(&first, "healthy").await;
    job.says("settling").await;
    w.server.restart().await;
    let mut events = job.stream(None).await;
    events.until("resumed").await;
    events.until("1 of 1 updated and available").await;

    w.delete(&format!("pod/{}", text(&first["metadata"]["name"]))).await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    // The added pod never starts.
    w.kubectl("scale deployment/web --replicas=2", "").await;
    assert_eq!(job.end().await.succeeded()["verified"], true);
}

#[tokio::test]
async fn a_container_that_has_just_crashed_must_outlive_its_last_run_when_sent_again() {
    let w = World::new().await;
    let first = w.submit("", deployment("web", "web-stuck:1")).await;
    let pod = w.pod_with("stuck").await;
    w.decide(&pod, "healthy").await;
    first.end().await.succeeded();
    let last_run = json!({"exitCode": 1, "startedAt": "2031-01-01T00:00:00Z", "finishedAt": "2031-01-01T00:01:00Z"});
    let state = json!({"ready": true, "restartCount": 1, "state": {"running": {}}, "lastState": {"terminated": last_run}});
    w.set_container_state(&pod, state).await;
    until("landfall to see it", async || {
        let again = w.run("timeout=1s", deployment("web", "web-stuck:1")).await;
        again["error"]
            .to_string()
            .contains("has restarted, and must now run for 1m15s")
            .then_some(())
    })
    .await;

    let again = w.submit("fail_fast=0", deployment("web", "web-stuck:1")).await;
    again.says("has restarted").await;
    w.crash(&pod, Moment::BackingOff(2)).await;
    again.end().await.failed("rollout_failed", "keeps crashing");
}

#[tokio::test]
async fn a_service_account_that_may_not_see_pods_verifies_only_what_has_a_probe() {
    let mut w = World::new().await;
    let rules = json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "list", "watch", "patch", "create", "delete"]}]);
    let token = w.service_account("deployer", rules).await;
    w.use_credential(json!({"token": token})).await;
    assert_eq!(w.deploy("release=a", deployment("probed", "web:1")).await["verified"], true);
    let blind = w.deploy("release=a&prune=true", unprobed(deployment("web", "web:1"))).await;
    assert_has(&blind.warnings(), "/web was not seen; a later deploy can prune it");
    assert_eq!(w.names("deploy").await, ["probed", "web"]);
    assert_eq!(blind["verified"], false);
    assert_has(&blind.warnings(), "its pods were not seen to keep running");
}
