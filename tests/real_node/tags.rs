//! Promotions of a tag that moves, with the digests that containerd and a real registry give.

use std::path::Path;

use crate::apps::*;
use crate::harness::server::Setup;
use crate::scene::*;
use crate::tree::Tree;

scenarios! {
    essential: [],
    others: [a_moved_tag_shows_in_the_pods, a_moved_tag_is_refused_before_the_write],
}

/// Points a tag at a new image for two architectures, and returns its digest.
async fn move_tag(repository: &str, version: &str) -> String {
    let config = json!({"Env": ["PATH=/bin"], "Labels": {"version": version}});
    NODE.registries.push_index(repository, "stable", &Tree::with_busybox().tar(), config).await
}

/// A folder for each stage, whose Deployments have the same image.
fn stages(image: &str) -> Vec<u8> {
    let [staging, first, second] = ["staging", "first", "second"].map(|name| {
        let web = app(SERVE).probed().set("image", image).set("imagePullPolicy", "Always");
        let web = web.with("metadata.name", name).with("spec.selector.matchLabels.app", name);
        web.with("spec.template.metadata.labels.app", name).to_string()
    });
    let files =
        [("staging/a.json", &*staging), ("first/a.json", &first), ("second/a.json", &second)];
    crate::manifests::tar(&files)
}

fn promotion(stage: &str) -> String {
    format!("release={stage}&path={stage}&from=default/NS/staging")
}

async fn a_moved_tag_shows_in_the_pods(s: &Scene) {
    let old = move_tag("seen", "1").await;
    s.verifies("release=staging&path=staging", stages("registry.test/seen:stable")).await;
    s.verifies(&promotion("first"), "").await;

    let new = move_tag("seen", "2").await;
    let job = s.submit(&promotion("second"), "").await.end_within("10m").await;
    let job =
        job.failed("not_verified", &format!("its pods run registry.test/seen:stable as {new}"));
    assert_has(job.error(), &format!("ran {old}"));
}

/// The node reaches this address through a mirror.
async fn a_moved_tag_is_refused_before_the_write(s: &Scene) {
    let registry = format!("127.0.0.1:{}", NODE.registries.public_port);
    let config = format!("[sources.images]\noci = '{registry}'");
    let server = Setup::new(Path::new(PROGRAM), &NODE.cluster.kubeconfig, &config).start().await;
    let client = Client { url: server.url.clone(), ..Client::clone(s) };
    let run = async |query: &str, bundle: Vec<u8>| {
        client.submit(query, bundle).await.end_within("10m").await
    };

    move_tag("asked", "1").await;
    run("release=staging&path=staging", stages(&format!("{registry}/asked:stable")))
        .await
        .succeeded();
    let first = run(&promotion("first"), Vec::new()).await.succeeded();
    assert_eq!((&first["verified"], first.warnings().as_str()), (&json!(true), ""));

    let new = move_tag("asked", "2").await;
    run(&promotion("second"), Vec::new()).await.failed("not_verified", &format!("is now {new}"));
    assert_eq!(s.pods().await.len(), 2);
}
