//! The requests that a deploy skips, and that skipping them hides no change.

use crate::world::*;

fn maps(count: usize) -> Value {
    (0..count).map(|index| config_map(&format!("map-{index}"), "low")).collect()
}

fn count(requests: &[String], words: &str) -> usize {
    requests.iter().filter(|request| request.contains(words)).count()
}

#[tokio::test]
async fn an_unchanged_deploy_takes_one_list_and_a_diff_still_asks_about_each_object() {
    let mut w = World::new().await;
    let requests = async |w: &World, query: &str| {
        w.proxy.take_requests();
        w.deploy(query, maps(10)).await.counts(json!({"unchanged": 10}));
        let requests = w.proxy.take_requests();
        (
            count(&requests, "/configmaps?"),
            count(&requests, "/configmaps/"),
            count(&requests, "dryRun"),
        )
    };
    w.deploy("", maps(10)).await;
    assert_eq!(requests(&w, "").await, (1, 0, 0));
    assert_eq!(requests(&w, "action=diff").await, (1, 10, 10));
    w.server.restart().await;
    assert_eq!(requests(&w, "").await, (1, 10, 10));
    assert_eq!(requests(&w, "").await, (1, 0, 0));
}

#[tokio::test]
async fn drift_is_caught_although_the_manifest_is_the_one_last_applied() {
    let w = World::new().await;
    let bundle =
        || [config_map("a", "low").with("metadata.labels.tier", "web"), deployment("web", "web:1")];
    w.deploy("", bundle()).await;
    w.proxy.take_requests();
    w.deploy("", bundle()).await.counts(json!({"unchanged": 2}));
    assert_eq!(count(&w.proxy.take_requests(), "dryRun"), 0, "a controller's status is no drift");

    for (drift, change) in [
        (r#"patch cm a -p {"data":{"tide":"high"}}"#, "update"),
        // As landfall's own field manager, so that only the value shows the drift.
        (r#"patch cm a --field-manager=landfall -p {"data":{"tide":"high"}}"#, "update"),
        ("label cm a tier-", "update"),
        ("set image deploy/web main=example.test/web:2", "update"),
        ("delete cm a", "create"),
    ] {
        w.kubectl(drift, "").await;
        w.deploy("", bundle()).await.counts(json!({change: 1, "unchanged": 1}));
        w.deploy("action=diff", bundle()).await.counts(json!({"unchanged": 2}));
        w.deploy("", bundle()).await.counts(json!({"unchanged": 2}));
    }
}

#[tokio::test]
async fn an_object_that_was_found_unchanged_is_still_taken_over() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    w.kubectl("label cm a tier=web --field-manager=tool", "").await;
    for _ in 0..2 {
        w.deploy("", config_map("a", "low")).await.counts(json!({"unchanged": 1}));
    }
    w.deploy("take_over=tool", config_map("a", "low")).await.counts(json!({"update": 1}));
    assert_eq!(w.live("cm/a").await["metadata"]["labels"], Value::Null);
}

#[tokio::test]
async fn a_warning_from_the_server_is_repeated_on_an_unchanged_deploy() {
    let w = World::new().await;
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    w.patch("ns/NS", json!({"metadata": {"labels": labels}})).await;
    let warned =
        async || w.deploy("", deployment("web", "web:1")).await.warnings().contains("PodSecurity");
    until("the policy to hold", async || warned().await.then_some(())).await;
    assert!(warned().await && warned().await);
}

#[tokio::test]
async fn a_list_that_is_cut_short_or_refused_misses_no_object() {
    let mut w = World::new().await;
    // These come first by name, and fill the list.
    let crowd: Value = (0..14).map(|index| config_map(&format!("crowd-{index}"), "low")).collect();
    w.deploy("", crowd).await;
    w.deploy("", maps(8)).await.counts(json!({"create": 8}));
    w.proxy.take_requests();
    w.deploy("", maps(8)).await.counts(json!({"unchanged": 8}));
    assert_eq!(count(&w.proxy.take_requests(), "/configmaps/"), 7);

    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch", "create"]}]);
    let token = w.service_account("blind", rules).await;
    w.use_credential(json!({"token": token})).await;
    w.deploy("", maps(9)).await.counts(json!({"create": 1, "unchanged": 8}));
}

#[tokio::test]
async fn a_wide_bundle_has_its_drift_caught_and_its_secrets_read_by_name() {
    let w = World::new().await;
    let secrets = (0..200).map(|index| secret(&format!("key-{index}"), "word"));
    let bundle: Value = items(&maps(200)).iter().cloned().chain(secrets).collect();
    w.deploy("", bundle.clone()).await.counts(json!({"create": 400}));
    w.patch("cm/map-7", json!({"data": {"tide": "high"}})).await;
    w.kubectl("delete cm map-9", "").await;
    w.deploy("", bundle.clone()).await.counts(json!({"create": 1, "update": 1, "unchanged": 398}));
    w.proxy.take_requests();
    w.deploy("", bundle).await.counts(json!({"unchanged": 400}));
    let requests = w.proxy.take_requests();
    assert_eq!((count(&requests, "/secrets?"), count(&requests, "/configmaps/")), (0, 0));
}

#[tokio::test]
async fn secrets_are_never_listed() {
    let w = World::new().await;
    w.deploy("", (0..10).map(|index| secret(&format!("key-{index}"), "word")).collect::<Value>())
        .await;
    assert_eq!(count(&w.proxy.take_requests(), "/secrets?"), 0);
}

#[tokio::test]
async fn a_dry_run_goes_out_beside_the_read_and_counts_only_for_the_version_that_was_read() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    let mut read = w.proxy.trap(Fault::Hold, |request| {
        request.starts_with("GET") && request.contains("/configmaps/a")
    });
    let mut dry_run = w.proxy.trap(Fault::HoldAnswer, |request| request.contains("dryRun"));
    let job = w.submit("action=diff", config_map("a", "high")).await;
    read.sprung().await;
    dry_run.sprung().await;
    w.patch("cm/a", json!({"data": {"wind": "west"}})).await;
    drop((read, dry_run));
    let diff = job.end().await.succeeded().get("/diff").await.text;
    assert!(diff.contains("+  tide: high") && !diff.contains("-  wind"), "{diff}");
}
