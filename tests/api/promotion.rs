//! Deploying what another cluster or release has verified.

use crate::chart::settings;
use crate::world::*;

const CLUSTERS: &str = "[clusters.default]\nkubeconfig = 'ADMIN_KUBECONFIG'\n\
    [clusters.staging]\nkubeconfig = 'ADMIN_KUBECONFIG'\n\
    [clusters.prod]\nkubeconfig = 'ADMIN_KUBECONFIG'\nrequire_from = 'staging'\n";
const STAGING: &str = "cluster=staging&release=shop&path={cluster}";
const PROMOTE: &str = "cluster=prod&release=shop&from=staging/NS/shop";

/// The clusters share a server, so each has its own folder.
fn overlays(image: &str) -> Vec<u8> {
    let [staging, prod, other] = [("staging", image), ("prod", image), ("prod", "other:1")]
        .map(|(name, image)| deployment(name, image).to_string());
    tar(&[("staging/app.json", &staging), ("prod/app.json", &prod), ("other/app.json", &other)])
}

#[tokio::test]
async fn only_a_verified_revision_is_promoted() {
    let w = World::new().await;
    let promote = |from: &str| format!("release=prod&path=prod&from=default/NS/{from}");
    w.deploy("release=staging&path=staging", overlays("web:1")).await;
    let unverified = w.deploy("release=staging&path=staging&action=apply", overlays("web:2")).await;
    w.run(&promote("staging"), "").await.failed("not_verified", "revision 2 of default/");
    w.run(&format!("release=prod&path=prod&from={}", unverified.id()), "")
        .await
        .failed("not_verified", "not all of it was seen ready");
    assert_has(
        &w.deploy(&(promote("staging") + "&action=diff"), "").await.warnings(),
        "cannot be promoted",
    );

    w.run("release=staging&path=staging&fail_fast=0", overlays("crash"))
        .await
        .failed("rollout_failed", "");
    w.run(&promote("staging"), "").await.failed("not_verified", "has failed");
    assert_eq!(w.names("deploy").await, ["staging"]);

    let promoted = w.deploy(&promote("staging@1"), "").await;
    assert_eq!(promoted["images"], json!(["example.test/web:1"]));
    assert_has(
        &promoted.warnings(),
        "a tag can move, so these may not be the images that were verified: example.test/web:1",
    );

    let pinned = format!("web@sha256:{}", "a".repeat(64));
    w.deploy("release=staging&path=staging", overlays(&pinned)).await;
    assert_eq!(w.deploy(&promote("staging"), "").await.warnings(), "");
}

#[tokio::test]
async fn a_promotion_takes_the_values_of_its_cluster_or_warns_that_it_does_not() {
    let w = World::configured(CLUSTERS).await;
    let chart = Chart::of(settings("ConfigMap", "{{ .Values.name }}", "a: b"))
        .with("values-staging.yaml", "name: staging")
        .with("values-prod.yaml", "name: prod");
    chart.deploy(&w, "cluster=staging&release=shop&values_file=values-{cluster}.yaml", "").await;
    assert_eq!(w.deploy(PROMOTE, "").await.warnings(), "");
    assert_eq!(w.names("cm").await, ["prod", "staging"]);

    chart
        .deploy(&w, "cluster=staging&release=blog&values_file=values-staging.yaml&adopt=true", "")
        .await;
    let diff = w.deploy("action=diff&cluster=prod&release=blog&from=staging/NS/blog", "").await;
    assert_has(&diff.warnings(), "it has the values of revision 1 of staging/");
}

#[tokio::test]
async fn no_option_gets_round_require_from_but_a_rollback_is_exempt() {
    let w = World::configured(CLUSTERS).await;
    let rule = "the cluster prod takes only what staging has verified";
    w.deploy(STAGING, overlays("web:1")).await;
    let elsewhere = w.deploy("release=shop&path=staging", overlays("web:1")).await;
    let waited =
        w.deploy("cluster=staging&action=wait&for=create&path=staging", overlays("web:9")).await;
    let diffed = w.deploy(&format!("{PROMOTE}&action=diff&image=example.test/web:9"), "").await;
    w.proxy.take_writes();

    let upload = w
        .run("cluster=prod&release=shop&path=prod", overlays("web:1"))
        .await
        .failed("not_verified", rule);
    w.job(upload.post("/retry").await.json).end().await.failed("not_verified", rule);
    w.run("cluster=prod&action=apply", config_map("a", "low")).await.failed("not_verified", rule);
    w.run("ring=prod&path=prod", overlays("web:1")).await.failed("not_verified", rule);
    for job in [&elsewhere, &waited, &diffed] {
        w.run(&format!("cluster=prod&release=shop&path=prod&from={}", job.id()), "")
            .await
            .failed("not_verified", rule);
    }
    w.run(&format!("{PROMOTE}&image=example.test/web:9"), "")
        .await
        .failed("not_verified", "has not run these images: example.test/web:9");
    w.run(&format!("{PROMOTE}&path=other"), "")
        .await
        .failed("not_verified", "has not run these images: example.test/other:1");
    assert_eq!(w.proxy.take_writes(), [""; 0]);

    assert_eq!(w.deploy(PROMOTE, "").await["verified_in"], "staging");
    w.deploy(STAGING, overlays("web:2")).await;
    w.deploy(PROMOTE, "").await;
    assert_eq!(
        w.deploy("cluster=prod&release=shop&action=rollback", "").await["images"],
        json!(["example.test/web:1"])
    );
    w.deploy("cluster=prod&release=shop&from=current&restart=all", "").await;
    w.run("cluster=prod&release=shop&from=current&image=example.test/web:9", "")
        .await
        .failed("not_verified", "web:9");
}

#[tokio::test]
async fn an_earlier_ring_meets_require_from() {
    let w = World::configured(CLUSTERS).await;
    let query = "release=shop&path={cluster}";
    w.run(&format!("{query}&ring=prod&ring=staging"), overlays("web:1"))
        .await
        .failed("not_verified", "cluster prod: ");
    assert_eq!(w.names("deploy").await, [""; 0]);
    w.deploy(&format!("{query}&ring=staging&ring=prod"), overlays("web:1")).await;
    assert_eq!(w.names("deploy").await, ["prod", "staging"]);
    w.deploy("release=shop&ring=staging&ring=prod&from=current&image=example.test/web:2", "").await;

    let unverified =
        w.deploy(&format!("{query}&ring=staging&no_wait=Deployment"), overlays("web:3")).await;
    w.run(&format!("release=shop&ring=default&from={}", unverified.id()), "")
        .await
        .failed("not_verified", "cannot be promoted");
    w.deploy(&format!("{STAGING}&hooks=false"), overlays("web:3")).await;
    w.run(PROMOTE, "").await.failed("not_verified", "has skipped its hooks");
}
