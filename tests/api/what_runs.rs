//! What runs where: revisions, the filters of lists, and a job's manifests.

use crate::callers::{ALL, as_caller, caller};
use crate::chart::settings;
use crate::world::*;

async fn listed(client: &Client, path: &str, member: &str) -> String {
    let list = client.get(path).await.is(200).json;
    items(&list["items"]).iter().map(|item| text(&item[member])).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_revision_says_what_it_runs_and_what_it_changed() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [config_map("a", "low"), config_map("b", "low"), deployment("web", "web:1")],
    )
    .await;
    w.deploy("release=shop&prune=true", [config_map("a", "low"), deployment("web", "web:2")]).await;
    let reuse = w.deploy("release=shop&from=current", "").await;
    let revisions = &w.release("shop").await["revisions"];
    assert_eq!(
        (&revisions[0]["changed"], &revisions[0]["changes"], &revisions[0]["origin"]),
        (&json!(false), &json!([]), &reuse["origin"])
    );
    let changes = items(&revisions[1]["changes"])
        .iter()
        .map(|change| format!("{} {}", text(&change["change"]), text(&change["name"])));
    assert_eq!(Vec::from_iter(changes), ["update web", "delete b"]);
    assert_eq!(
        [&revisions[1]["images"], &revisions[2]["images"]],
        [&json!(["example.test/web:2"]), &json!(["example.test/web:1"])]
    );
}

#[tokio::test]
async fn releases_are_found_by_name_label_image_and_whether_they_are_deleted() {
    let w = World::new().await;
    w.deploy("release=api&label=team=a", deployment("api", "shop/api:1.4")).await;
    w.deploy("release=old&label=team=a", deployment("old", "shop/web:1.0")).await;
    w.deploy("release=old&action=delete&all=true", "").await;
    w.deploy("release=web", deployment("web", "shop/web:1.3")).await;
    w.run("release=web&fail_fast=0", deployment("web", "crash:2"))
        .await
        .failed("rollout_failed", "");
    for (filter, expected) in [
        ("", "api old web"),
        ("name=web", "web"),
        ("label=team=a", "api"),
        ("deleted=true", "old"),
        ("deleted=false", "api web"),
        ("image=example.test/shop/web", "web"),
        ("image=example.test/crash:2", "web"),
        ("image=example.test/shop/*:1.*", "api web"),
        ("image=example.test/shop/web:1.4", ""),
        ("image=example.test/shop/*&limit=1", "api"),
        ("image=example.test/shop/*&limit=1&cursor=default/NS/api", "web"),
    ] {
        assert_eq!(
            listed(&w, &format!("/v1/releases?{}", filter.in_namespace(&w.ns)), "name").await,
            expected,
            "{filter}"
        );
    }
    w.get("/v1/releases?deleted=yes").await.is_problem(400, "invalid_option", "true or false");
}

#[tokio::test]
async fn jobs_are_found_by_caller_and_time() {
    let w = World::configured(&(caller("ci", ALL) + &caller("portal", ALL))).await;
    let ci = as_caller(&w, "ci");
    let first = ci.deploy("release=first", config_map("a", "low")).await;
    as_caller(&w, "portal").deploy("release=second", config_map("b", "low")).await;
    let between = text(&first["finished_at"]);
    for (filter, expected) in [
        ("caller=ci".to_owned(), "first"),
        (format!("since={between}"), "second"),
        (format!("until={}", between.replace('Z', "+00:00")), "first"),
        ("since=1h".to_owned(), "second first"),
        ("until=1h".to_owned(), ""),
    ] {
        assert_eq!(
            listed(&ci, &format!("/v1/jobs?{filter}"), "release").await,
            expected,
            "{filter}"
        );
    }
    ci.get("/v1/jobs?since=yesterday").await.is_problem(400, "invalid_option", "such as 24h");
}

#[tokio::test]
async fn the_manifests_are_the_rendered_objects_with_secrets_masked() {
    const WORD: &str = "Zq7xW9kP2mVt5RbN";
    let w = World::new().await;
    let tricky = json!({"on": "no", "octal": "0777", "float": "1e3", "time": "12:30", "lines": " a\n---\nb\n\n", "none": "~"});
    let plain = w
        .deploy(
            "image=example.test/web:2",
            [config_map("a", "").with("data", tricky), deployment("web", "web:1")],
        )
        .await;
    let manifests = plain.get("/manifests").await.is(200);
    assert_eq!(manifests.headers["content-type"], "application/yaml");
    assert_eq!(
        w.deploy("action=diff", manifests.text).await.counts(json!({"unchanged": 2}))["exit_code"],
        0
    );

    w.deploy("", secret("theirs", &WORD.to_lowercase())).await;
    let looked_up = r#"{{ (lookup "v1" "Secret" .Release.Namespace "theirs").data.word | b64dec | splitList "" | reverse | join "" }}"#;
    let chart = Chart::of(settings(
        "ConfigMap",
        "out",
        &format!("url: db://{WORD}@host\nreversed: {looked_up}"),
    ))
    .with("templates/secret.yaml", secret("own", WORD));
    let shown = chart.deploy(&w, "", "").await.get("/manifests").await.is(200).text;
    assert_has(&shown, "db://***@host");
    assert!(!["Zq7x", "WnE3", "nbr5"].iter().any(|piece| shown.contains(piece)), "{shown}");

    let malformed = object("v1", "Secret", "a").with("stringdata.word", WORD);
    let shown = w.run("action=diff", malformed).await.get("/manifests").await.is(200).text;
    assert!(shown.contains("***") && !shown.contains("Zq7x") && !shown.contains("WnE3"), "{shown}");

    Chart::of("{{ fail \"no\" }}").run(&w, "", "").await.get("/manifests").await.is_problem(
        422,
        "render_failed",
        "no",
    );
}
