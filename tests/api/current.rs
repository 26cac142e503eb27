//! `from=current` after a deploy that has failed.

use crate::world::*;

fn app(image: &str, tide: &str) -> [Value; 2] {
    [config_map("settings", tide), deployment("web", image)]
}

const FIX: &str = "release=shop&image=example.test/web:3";

#[tokio::test]
async fn it_does_not_quietly_undo_what_the_failed_deploy_has_written() {
    let w = World::new().await;
    w.deploy("release=shop", app("web:1", "low")).await;
    w.run("release=shop&timeout=1s", app("web:unready", "high")).await.failed("timeout", "");

    let named = |revision| format!("from=default/{}/shop@{revision}", w.ns);
    let refused = w.run(&format!("{FIX}&from=current"), "").await.failed("not_verified", &named(2));
    assert_has(refused.error(), &named(1));
    let diff = w.deploy(&format!("{FIX}&from=current&action=diff"), "").await;
    assert_has(&diff.warnings(), &named(2));

    w.deploy(&format!("{FIX}&{}", named(2)), "").await;
    assert_eq!(w.live("cm/settings").await["data"]["tide"], "high");
}

#[tokio::test]
async fn it_may_correct_the_image_with_which_a_deploy_has_failed() {
    let w = World::new().await;
    w.deploy("release=shop", app("web:1", "low")).await;
    w.run("release=shop&timeout=1s", app("web:unready", "low")).await.failed("timeout", "");
    w.deploy(&format!("{FIX}&from=current"), "").await;

    let bad =
        "release=shop&from=current&image=example.test/web=example.test/missing:4&fail_fast=1s";
    w.run(bad, "").await.failed("rollout_failed", "");
    w.deploy("release=shop&from=current&image=example.test/web=example.test/web:5", "").await;
}
