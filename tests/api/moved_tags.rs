//! A promotion or a later ring whose tag has moved since it was verified.

use aws_lc_rs::digest::{SHA256, digest};

use crate::stub::Stub;
use crate::world::*;

const CLUSTERS: &str = "[clusters.default]\nkubeconfig = 'ADMIN_KUBECONFIG'\n\
    [clusters.prod]\nkubeconfig = 'ADMIN_KUBECONFIG'\n";
const STAGING: &str = "release=shop&path={cluster}";
const PROMOTE: &str = "cluster=prod&release=shop&from=default/NS/shop";

fn sha256(text: &str) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, text.as_bytes())))
}

/// A folder for each cluster, in which `image` turns out to have the given digest.
fn overlays(image: &str, in_staging: &str, in_prod: &str) -> Vec<u8> {
    let [staging, prod] = [("default", in_staging), ("prod", in_prod)].map(|(name, digest)| {
        let id = json!({"example.test/image-id": format!("mirror-{name}.test/web@{digest}")});
        let web = deployment(name, "").with("spec.template.spec.containers.0.image", image);
        web.with("spec.template.metadata.annotations", id).to_string()
    });
    tar(&[("default/app.json", &staging), ("prod/app.json", &prod)])
}

#[tokio::test]
async fn the_pods_show_a_moved_tag_to_a_promotion_and_to_a_later_ring() {
    let w = World::configured(CLUSTERS).await;
    let (old, new) = (sha256("old"), sha256("new"));
    w.deploy(STAGING, overlays("web:1", &old, &old)).await;
    let same = w.deploy(PROMOTE, "").await;
    assert_eq!((&same["verified"], same.warnings().as_str()), (&json!(true), ""));

    w.deploy(STAGING, overlays("web:2", &old, &new)).await;
    let words =
        format!("its pods run web:2 as {new}, but revision 2 of default/{}/shop ran {old}", w.ns);
    let moved = w.run(&format!("{PROMOTE}&rollback_on_failure=true"), "").await;
    assert_eq!(moved.failed("not_verified", &words)["rollback"]["state"], "succeeded");

    let rings = format!("{STAGING}&ring=default&ring=prod");
    let parent = w.run(&rings, overlays("web:3", &old, &new)).await;
    let parent = parent.failed("not_verified", "its pods run web:3");
    // A retry has no child in the first ring, and its pods are there already.
    w.job(parent.post("/retry").await.json)
        .end()
        .await
        .failed("not_verified", "its pods run web:3");
    assert_eq!(w.deploy(&rings, overlays("web:4", &new, &new)).await["verified"], true);
}

#[tokio::test]
async fn a_registry_that_is_a_source_shows_it_before_the_write() {
    const INDEX: &str = "application/vnd.oci.image.index.v1+json";
    let registry = Stub::start().await;
    let host = registry.url.trim_start_matches("http://");
    let w =
        World::configured(&format!("{CLUSTERS}[sources.images]\noci = '{}/shop'", registry.url))
            .await;
    let push = |architectures: [&str; 2]| {
        let part = |text| json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": sha256(text), "size": 1});
        let index =
            json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": architectures.map(part)});
        registry.answer(
            "/v2/shop/web/manifests/1",
            200,
            &[("content-type", INDEX)],
            index.to_string(),
        );
        sha256(&index.to_string())
    };
    let (image, index) = (format!("{host}/shop/web:1"), push(["amd64", "arm64"]));
    w.deploy(STAGING, overlays(&image, &index, &sha256("arm64"))).await;

    let moved = format!("{image} is now {}", push(["amd64, patched", "arm64, patched"]));
    assert_has(&w.deploy(&format!("{PROMOTE}&action=diff"), "").await.warnings(), &moved);
    w.run(PROMOTE, "").await.failed("not_verified", &moved);
    assert_eq!(w.names("deploy").await, ["default"]);

    // This cluster's mirror has only one architecture of the image that was verified.
    push(["amd64", "arm64"]);
    assert_eq!(w.deploy(PROMOTE, "").await["verified"], true);

    registry.answer("/v2/shop/web/manifests/1", 500, &[], "");
    let unasked = w.run(&format!("{PROMOTE}&restart=all"), "").await;
    assert_has(&unasked.failed("not_verified", "its pods run").warnings(), "cannot be asked");

    // An image outside the source is never asked for.
    w.deploy(STAGING, overlays(&format!("{host}/other/web:1"), &index, &index)).await;
    registry.logins();
    assert_eq!(w.deploy(PROMOTE, "").await["verified"], true);
    assert_eq!(registry.logins(), []);
}

#[tokio::test]
async fn a_promotion_that_may_not_read_its_pods_is_not_verified() {
    let mut w = World::configured(CLUSTERS).await;
    w.deploy(STAGING, overlays("web:1", &sha256("old"), &sha256("new"))).await;
    let rules = json!([{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]}]);
    let token = w.service_account("narrow", rules).await;
    w.use_credential(json!({"token": token})).await;
    let job = w.deploy(PROMOTE, "").await.counts(json!({"unverified": 1}));
    assert_has(&job.warnings(), "its pods were not seen to run the verified images");
}
