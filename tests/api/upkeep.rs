//! Metrics and retention.

use std::time::Instant;

use crate::world::*;

/// The value of one series, such as `landfall_queue_depth{state="queued"}`.
pub async fn metric(w: &Client, series: &str) -> f64 {
    let metrics = w.get("/metrics").await.is(200).text;
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
}

#[tokio::test]
async fn metrics_count_outcomes_phases_the_queue_and_requests() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    w.run("", config_map("a", "low").with("typo", 1)).await;
    w.submit("release=a", deployment("web", "web-stuck:1")).await.says("waiting until").await;
    let before_queueing = Instant::now();
    let queued = w.submit("release=a", config_map("b", "low")).await;
    queued.says("queued behind").await;
    for (series, value) in [
        (
            r#"landfall_jobs_total{cluster="default",action="deploy",state="succeeded",code=""}"#,
            1.0,
        ),
        (
            r#"landfall_jobs_total{cluster="default",action="deploy",state="failed",code="invalid_manifest"}"#,
            1.0,
        ),
        (r#"landfall_phase_duration_seconds_count{phase="diff"}"#, 3.0),
        (r#"landfall_queue_depth{state="queued"}"#, 1.0),
        (r#"landfall_queue_depth{state="running"}"#, 1.0),
        (r#"landfall_queue_depth{state="awaiting_approval"}"#, 0.0),
        (r#"landfall_cluster_requests_total{cluster="default",method="PATCH",code="201"}"#, 4.0),
    ] {
        assert_eq!(metric(&w, series).await, value, "{series}");
    }

    let oldest_age = async || metric(&w, "landfall_queue_oldest_age_seconds").await;
    let age =
        until("the queued job to age", async || Some(oldest_age().await).filter(|age| *age >= 1.0))
            .await;
    assert!(age <= before_queueing.elapsed().as_secs_f64().ceil(), "{age}");
    queued.cancel().await;
    assert_eq!(oldest_age().await, 0.0, "the running job does not count");
}

#[tokio::test]
async fn retention_spares_unfinished_jobs_and_what_a_rollback_needs() {
    let mut w = World::new().await;
    for value in ["1", "2", "3", "4", "4"] {
        w.deploy("release=a&action=apply", config_map("a", value)).await;
    }
    for _ in 0..2 {
        w.run("release=a", job("check", "check-fail:1")).await.failed("rollout_failed", "check");
    }
    w.deploy("release=deleted", config_map("c", "low")).await;
    w.deploy("release=deleted&action=delete&all=true", "").await;
    w.deploy("action=diff", config_map("b", "low")).await;
    w.run("approval=true", config_map("b", "low")).await;
    w.server.folder.write("landfall.toml", "[jobs]\nretention = '1ms'");
    w.server.restart().await;
    let revisions = async || {
        items(&w.get("/v1/jobs").await.json["items"])
            .iter()
            .map(|job| job["revision"].clone())
            .collect::<Value>()
    };
    until("the sweep", async || (revisions().await == json!([null, 7, 5, 3])).then_some(())).await;
    assert_eq!(items(&w.get("/v1/releases").await.json["items"]).len(), 1);
    assert_eq!(w.deploy("release=deleted", config_map("c", "low")).await["revision"], 1);
    assert_eq!(w.deploy("release=a&action=rollback", "").await["restores_revision"], 5);
    w.deploy("release=a&action=rollback&revision=3", "").await;
    assert_eq!(w.live("cm/a").await["data"]["tide"], "3");
}

#[tokio::test]
async fn deleting_a_mistyped_release_names_the_nearest_and_makes_none() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("a", "low")).await;
    assert_has(
        &w.deploy("release=shopp&action=delete&all=true", "").await.warnings(),
        "did you mean shop?",
    );
    assert_eq!(items(&w.get("/v1/releases").await.json["items"]).len(), 1);
}
