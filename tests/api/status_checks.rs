//! The periodic check of releases.

use crate::callbacks::Receiver;
use crate::status::drift;
use crate::world::*;

pub fn every_second(receiver: &Receiver) -> String {
    format!("{}[status]\ninterval = '1s'\ncallbacks = ['portal']\n", receiver.config)
}

async fn listed(client: &Client) -> Value {
    client.get("/v1/releases").await.json["items"][0]["status"].clone()
}

/// Waits for a check that has begun after now.
pub async fn checked_anew(client: &Client) -> Value {
    let mut last = listed(client).await;
    for _ in 0..2 {
        last =
            until("a check", async || Some(listed(client).await).filter(|now| *now != last)).await;
    }
    last
}

#[tokio::test]
async fn the_list_the_gauges_and_a_callback_follow_each_change_once() {
    let receiver = Receiver::start(&[500]).await;
    let mut w = World::configured(&every_second(&receiver)).await;
    w.deploy("release=shop", [deployment("web", "web:1"), config_map("a", "low")]).await;
    w.proxy.take_requests();
    let first = checked_anew(&w).await;
    assert_eq!(
        json!([first["health"], first["drifted"], first["revision"], first["images"]]),
        json!(["healthy", false, 1, ["example.test/web:1"]])
    );
    assert!(w.proxy.take_requests().iter().all(|request| request.starts_with("GET ")));

    w.kubectl("label cm/a team=private-label", "").await;
    let (id, event) = receiver.verified().await;
    assert_eq!(json!([event["type"], event["data"]["name"]]), json!(["release.drifted", "shop"]));
    assert_eq!(drift(&event["data"]), ["a metadata.labels.team added kubectl-label keeps"]);
    assert!(!event.to_string().contains("private-label"));
    assert_eq!(receiver.verified().await.0, id, "a refused one is sent again");
    assert_eq!(w.release("shop").await["status"]["drifted"], true);
    let metrics = w.get("/metrics").await.text;
    assert_has(&metrics, "landfall_releases{cluster=\"default\",health=\"healthy\"} 1\n");
    assert_has(&metrics, "landfall_releases_drifted{cluster=\"default\"} 1\n");

    // Neither a restart nor a write of the object tells of the same drift again, or hides it.
    w.server.restart().await;
    w.deploy("release=shop", [deployment("web", "web:1"), config_map("a", "high")]).await;
    assert_eq!(checked_anew(&w).await["drifted"], true);
    w.kubectl("label cm/a team-", "").await;
    // The kill may have come before the delivery was noted.
    let next_news = async || {
        until("news", async || Some(receiver.verified().await).filter(|(other, _)| *other != id))
            .await
            .1
    };
    assert_eq!(next_news().await["type"], "release.healthy");

    w.run("release=shop&fail_fast=0", deployment("web", "web-crash:2"))
        .await
        .failed("rollout_failed", "crash");
    let event = next_news().await;
    assert_eq!(event["type"], "release.degraded");
    assert_has(text(&event["data"]["message"]), "crash");

    w.deploy("release=shop&action=delete&all=true", "").await;
    assert_eq!(listed(&w).await, Value::Null);
}

#[tokio::test]
async fn an_outage_is_listed_as_unknown_and_only_periodic_checks_have_gauges() {
    let mut w = World::configured("[status]\ninterval = '1s'").await;
    w.deploy("release=shop", config_map("a", "low")).await;
    w.proxy.begin(crate::proxy::Outage::Overload);
    assert_eq!(checked_anew(&w).await["health"], "unknown");
    assert_has(&w.get("/metrics").await.text, "health=\"unknown\"} 1\n");

    w.server.folder.write("landfall.toml", "");
    w.server.restart().await;
    assert_eq!(listed(&w).await["health"], "unknown");
    assert!(!w.get("/metrics").await.text.contains("health=\"unknown\""));
}

#[tokio::test]
async fn a_chat_message_names_the_field_and_its_manager() {
    let receiver = Receiver::start(&[]).await;
    let chat = format!("[callbacks.chat]\nurl = '{}'\nformat = 'slack'\n", receiver.url);
    let w = World::configured(
        &(chat
            + "[status]\ninterval = '1s'\ncallbacks = ['chat']\nmanual_managers = ['someone-*']"),
    )
    .await;
    w.deploy("release=shop", config_map("a", "low")).await;
    w.patch("cm/a", json!({"data": {"wind": "west"}})).await;
    let message: Value = serde_json::from_slice(&receiver.next().await.1).unwrap();
    assert_eq!(
        message["text"],
        format!(
            ":warning: shop in default/{0} is healthy, and has drifted: ConfigMap {0}/a data.wind added by someone-else",
            w.ns
        )
    );
}
