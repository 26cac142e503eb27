//! Waits outlast whatever happens to their connection.

use crate::proxy::Break;
use crate::world::*;

async fn waiting(w: &World, manifest: &str) -> (Job, Value) {
    let job = w.submit("", case(manifest)).await;
    job.says("0 of 1 available").await;
    let is_watch = |request: &String| request.contains("/deployments?watch");
    until("the watch", async || w.proxy.take_requests().iter().any(is_watch).then_some(())).await;
    (job, w.pod_with("stuck").await)
}

async fn survives(how: Break) -> Vec<String> {
    let w = World::new().await;
    let (job, pod) = waiting(&w, "watch-expired/1").await;
    let mut rewatch =
        w.proxy.trap(Fault::HoldAnswer, |request| request.contains("/deployments?watch"));
    w.proxy.take_requests();
    w.proxy.break_watches(how);
    rewatch.sprung().await;
    w.decide(&pod, "healthy").await;
    drop(rewatch);
    job.end().await.succeeded().counts(json!({"ready": 1}));
    w.proxy
        .take_requests()
        .into_iter()
        .filter(|request| request.contains("/deployments?limit"))
        .collect()
}

#[tokio::test]
async fn an_expired_watch_lists_again() {
    assert_eq!(survives(Break::Expire).await.len(), 1, "it lists again");
}

#[tokio::test]
async fn a_dropped_watch_resumes_where_it_was() {
    assert_eq!(survives(Break::Drop).await, [""; 0]);
}

#[tokio::test]
async fn a_silent_watch_is_given_up_and_resumed() {
    assert_eq!(survives(Break::Silence).await, [""; 0]);
}

#[tokio::test]
async fn an_object_replaced_while_the_watch_was_down_is_not_taken_for_ours() {
    let w = World::new().await;
    let (job, _) = waiting(&w, "watch-expired/1").await;
    let mut rewatch = w.proxy.trap(Fault::Hold, |request| request.contains("/deployments?watch"));
    w.proxy.break_watches(Break::Expire);
    rewatch.sprung().await;
    w.delete("deploy/lookout").await;
    w.kubectl("create -f -", &case("watch-expired/1")).await;
    drop(rewatch);
    job.end().await.failed("superseded", "made anew by \"kubectl-create\"");
}

#[tokio::test]
async fn a_wait_and_a_new_job_outlast_an_api_server_restart() {
    let w = World::with_own_cluster().await;
    let (job, pod) = waiting(&w, "watch-expired/1").await;
    w.cluster.kill_api_server();
    let during = w.submit("", config_map("during", "low")).await;
    during.says("retrying: the cluster cannot be reached").await;
    w.cluster.restart_api_server().await;
    during.end().await.succeeded();
    w.decide(&pod, "healthy").await;
    job.end().await.succeeded().counts(json!({"ready": 1}));
}

#[tokio::test]
async fn a_token_revoked_during_a_wait_fails_the_job_unless_its_file_is_renewed() {
    let mut w = World::new().await;
    w.service_account(
        "deployer",
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    )
    .await;
    for renewable in [false, true] {
        w.kubectl("create secret generic anchor", "").await;
        let token = w
            .token_of(
                "deployer",
                json!({"boundObjectRef": {"kind": "Secret", "apiVersion": "v1", "name": "anchor"}}),
            )
            .await;
        let file = w.files.write("token", &token);
        w.use_credential(if renewable {
            json!({"tokenFile": file})
        } else {
            json!({"token": token})
        })
        .await;
        let (job, pod) = waiting(&w, "token-expiry/1").await;
        w.delete("secret/anchor").await;
        job.says("does not accept landfall's credential").await;
        if renewable {
            // As `kubectl create token > token` leaves it for a moment.
            w.files.write("token", "");
            job.says("its token file is empty").await;
            w.files.write("token", w.token_of("deployer", json!({})).await);
            w.decide(&pod, "healthy").await;
            job.end().await.succeeded().counts(json!({"ready": 1}));
        } else {
            job.end()
                .await
                .failed("cluster_auth", &format!("already written: Deployment {}/longhaul", w.ns));
        }
    }
}

#[tokio::test]
async fn jobs_waiting_in_one_namespace_share_their_watches() {
    let w = World::new().await;
    let mut jobs = Vec::new();
    for index in 0..12 {
        jobs.push(w.submit("", deployment(&format!("web-{index}"), "web-missing:1")).await);
    }
    for job in &jobs {
        job.says("cannot pull").await;
    }
    let most = 4 + 2 * 4;
    let why = "one each for Deployments, ReplicaSets, Pods and Events, and four selectors of two";
    assert!(w.proxy.open_watches() <= most, "{why}");
}

#[tokio::test]
async fn a_rollout_reads_only_its_own_pods_and_replica_sets() {
    let w = World::new().await;
    let bundle = [deployment("web", "web:1"), deployment("api", "api:1"), job("check", "check:1")];
    w.deploy("", bundle).await.counts(json!({"ready": 3}));
    // More releases than there may be selectors, but one after the other.
    for index in 0..5 {
        w.deploy("", deployment(&format!("next-{index}"), "web:1")).await;
    }
    let mut requests = w.proxy.take_requests();
    requests.retain(|request| request.starts_with("GET"));
    requests.retain(|request| request.contains("/pods?") || request.contains("/replicasets?"));
    assert!(requests.iter().any(|request| request.contains("api%2Cweb")), "{requests:#?}");
    assert!(requests.iter().all(|request| request.contains("labelSelector=")), "{requests:#?}");
}

#[tokio::test]
async fn many_watches_share_a_few_connections_and_hold_up_no_request() {
    let w = World::new().await;
    // ConfigMaps are watched one by one.
    let maps: Value = (0..250).map(|index| config_map(&format!("map-{index}"), "low")).collect();
    w.deploy("", maps.clone()).await;
    let waiting = w.submit("action=wait&for=delete", maps.clone()).await;
    until("the watches", async || (w.proxy.open_watches() >= 250).then_some(())).await;

    // Watches that begin before their connection is up each dial one, so the next round is counted.
    _ = (w.proxy.take_connections(), w.proxy.take_requests());
    w.proxy.break_watches(Break::Drop);
    let mut again = 0;
    until("the next watches", async || {
        again += w.proxy.take_requests().iter().filter(|it| it.contains("watch=true")).count();
        (again >= 250).then_some(())
    })
    .await;
    let connections = w.proxy.take_connections();
    assert!(connections <= 4, "{connections} connections");

    w.deploy("action=delete", maps).await;
    waiting.end().await.succeeded();
}

#[tokio::test]
async fn a_plan_that_has_to_wait_opens_no_watch() {
    let w = World::new().await;
    for query in ["approval=true", "approval=true&ring=default"] {
        let job = w.run(query, deployment("web", "web:1")).await;
        assert_eq!(job["state"], "awaiting_approval", "{:#}", *job);
        let mut requests = w.proxy.take_requests();
        requests.retain(|request| request.starts_with("GET"));
        requests.retain(|request| request.contains("/pods?") || request.contains("watch=true"));
        assert_eq!(requests, [""; 0], "{query}");
    }
}
