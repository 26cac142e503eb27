//! Pruning and deleting: only what was asked for, and nothing that holds data.

use crate::world::*;

pub const PRUNE: &str = "release=shop&prune=true";

fn maps<const N: usize>(names: [&str; N]) -> [Value; N] {
    names.map(|name| config_map(name, "low"))
}

#[tokio::test]
async fn prune_shows_in_the_diff_and_runs_in_reverse_after_a_good_wait() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [config_map("old-map", "low"), service("old-svc"), deployment("old-web", "web:1")],
    )
    .await;
    assert_has(
        &w.deploy("release=shop", maps(["new"])).await.warnings(),
        "the release has 3 objects that the bundle has not",
    );
    let diff =
        w.deploy(&format!("{PRUNE}&action=diff"), maps(["new"])).await.counts(json!({"delete": 3}));
    assert_eq!(diff["exit_code"], 1);
    assert_has(&diff.diff().await, "/ConfigMap/old-map\n+++ /dev/null");

    w.run(PRUNE, job("broken", "broken-fail:1")).await.failed("rollout_failed", "broken");
    assert!(w.proxy.take_writes().iter().all(|write| !write.starts_with("DELETE")));
    w.deploy(PRUNE, [config_map("new", "low")]).await.counts(json!({"delete": 4}));
    let deleted: Vec<String> = w
        .proxy
        .take_writes()
        .iter()
        .map(|write| write.rsplit('/').next().unwrap().replace('?', ""))
        .collect();
    assert_eq!(
        (deleted.len(), &deleted[2..]),
        (4, &["old-svc".to_owned(), "old-map".to_owned()][..])
    );
    assert_eq!((w.inventory("shop").await, w.names("pod").await), (vec!["new".to_owned()], vec![]));
}

#[tokio::test]
async fn prune_spares_what_is_marked_holds_data_or_is_someone_elses() {
    let w = World::new().await;
    let greedy = workload("StatefulSet", "greedy", "db:1")
        .with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete");
    let marked = config_map("marked", "low").annotated("helm.sh/resource-policy", "keep");
    let bundle = [
        marked,
        config_map("marked-later", "low"),
        config_map("remade", "low"),
        config_map("gone", "low"),
        pvc("hold"),
        greedy,
        widget_crd(),
        widget("owner"),
    ];
    w.deploy("release=shop&action=apply", bundle).await;
    w.patch("cm/marked-later", json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}}})).await;
    w.kubectl("replace --force -f -", &config_map("remade", "theirs").to_string()).await;
    w.delete("cm/gone").await;
    let owner = json!({"apiVersion": "NS.example.test/v1", "kind": "Widget", "name": "owner", "uid": w.uid("widget/owner").await});
    w.kubectl(
        "create -f -",
        &pvc("operators").with("metadata.ownerReferences", [owner]).to_string(),
    )
    .await;

    w.proxy.take_requests();
    let job =
        w.deploy(PRUNE, maps(["new"])).await.counts(json!({"keep": 7, "delete": 0, "skip": 1}));
    for (name, why) in [
        ("marked", "helm.sh/resource-policy"),
        ("remade", "someone else"),
        ("hold", "allow_data_loss"),
        ("greedy", "its claims"),
        ("owner", "the claim operators"),
    ] {
        assert_has(text(&job.resource(name).await["message"]), why);
    }
    assert_eq!(w.proxy.take_writes().len(), 1);
    w.deploy(&format!("{PRUNE}&allow_data_loss=true"), maps(["new"]))
        .await
        .counts(json!({"keep": 2, "delete": 4}));
    assert_eq!(w.inventory("shop").await, ["marked", "marked-later", "new"]);
    assert_eq!(w.live("cm/remade").await["data"]["tide"], "theirs");
}

#[tokio::test]
async fn a_mark_added_during_the_wait_still_spares_the_object() {
    let w = World::new().await;
    w.deploy("release=shop", maps(["saved"])).await;
    let job = w.submit(PRUNE, deployment("web", "web-stuck:1")).await;
    let pod = w.pod_with("stuck").await;
    w.patch(
        "cm/saved",
        json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}}),
    )
    .await;
    w.decide(&pod, "healthy").await;
    job.end().await.succeeded().counts(json!({"keep": 1, "delete": 0}));
    assert_eq!(w.names("cm").await, ["saved"]);
}

#[tokio::test]
async fn releases_share_a_namespace_and_nothing_else() {
    let w = World::new().await;
    let labelled =
        |key: &str| namespace("NS-shared").with(&format!("metadata.labels.{key}"), "yes");
    w.deploy("release=a", [labelled("a"), config_map("held", "a")]).await;
    w.deploy("release=b", labelled("b")).await;
    w.deploy("release=c", namespace("NS-shared")).await;
    let labels = w.live("/api/v1/namespaces/NS-shared").await["metadata"]["labels"].clone();
    assert_eq!([&labels["a"], &labels["b"]], ["yes", "yes"]);
    assert_has(
        &w.deploy("release=b&action=delete&all=true&allow_data_loss=true", "").await.warnings(),
        "another release still uses it",
    );

    for query in ["release=b", "", "action=diff", "action=delete"] {
        w.run(query, config_map("held", "b"))
            .await
            .failed("owned_elsewhere", &format!("release {}/a", w.ns));
    }
    w.run("action=delete&resource=cm&all=true", "").await.failed("owned_elsewhere", "adopt=true");
    w.deploy("release=b&adopt=true", config_map("held", "a")).await.counts(json!({"unchanged": 1}));
    w.deploy("release=a&prune=true", labelled("a")).await.counts(json!({"delete": 0}));
    assert!(
        w.inventory("b").await.contains(&"held".to_owned()) && w.find("cm/held").await.is_some()
    );
}

#[tokio::test]
async fn the_inventory_has_what_may_have_been_written_and_nothing_else() {
    let w = World::new().await;
    w.deploy("", service("foreign")).await;
    let mut unanswered = w.proxy.trap(Fault::HoldAnswer, write_of("configmaps/landed"));
    let job = w
        .submit(
            "release=shop",
            [
                config_map("landed", "low"),
                service("foreign").with("spec.ports.0.port", 81),
                service("never"),
            ],
        )
        .await;
    unanswered.sprung().await;
    assert_eq!(
        w.inventory("shop").await,
        ["foreign", "landed", "never"],
        "it is on record before it is written"
    );
    job.cancel().await;
    assert_eq!(w.inventory("shop").await, ["landed"]);
    w.deploy(PRUNE, maps(["new"])).await.counts(json!({"delete": 1}));
    assert_eq!(
        (w.names("cm").await, w.names("svc").await),
        (vec!["new".to_owned()], vec!["foreign".to_owned()])
    );
}

#[tokio::test]
async fn a_delete_that_is_held_names_the_finalizer_and_stays_in_the_inventory() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [
            config_map("held", "low").with("metadata.finalizers", ["example.test/hold"]),
            config_map("free", "low"),
        ],
    )
    .await;
    let job = w
        .run("release=shop&action=delete&all=true&timeout=2s", "")
        .await
        .failed("timeout", "held by the finalizer example.test/hold");
    assert_eq!(
        (w.inventory("shop").await, &job["phase"]),
        (vec!["held".to_owned()], &json!("delete"))
    );
    let retry = w.submit("release=shop&action=delete&all=true", "").await;
    retry.says("finalizer").await;
    w.patch("cm/held", json!({"metadata": {"finalizers": null}})).await;
    retry.end().await.succeeded();
    assert_eq!(w.inventory("shop").await, [""; 0]);
}

#[tokio::test]
async fn delete_takes_a_bundle_names_or_a_selector_and_absence_is_success() {
    let w = World::new().await;
    w.deploy(
        "action=apply",
        [
            config_map("a", "low"),
            config_map("b", "low"),
            config_map("c", "low").with("metadata.labels.old", "yes"),
            config_map("d", "low"),
            pvc("hold"),
        ],
    )
    .await;
    w.deploy("action=delete", [config_map("a", "low"), widget("of-no-kind"), pvc("hold")])
        .await
        .counts(json!({"delete": 1, "skip": 1, "keep": 1}));
    w.deploy("action=delete&resource=cm/b&resource=cm/absent", "")
        .await
        .counts(json!({"delete": 1, "skip": 1}));
    w.deploy("action=delete&resource=configmaps&selector=old", "")
        .await
        .counts(json!({"delete": 1}));
    w.run("action=delete", object("v1", "ConfigMpa", "d"))
        .await
        .failed("unknown_kind", "did you mean ConfigMap?");
    assert_eq!(
        (w.names("cm").await, w.names("pvc").await),
        (vec!["d".to_owned()], vec!["hold".to_owned()])
    );
}

#[tokio::test]
async fn a_namespace_that_another_release_enters_during_the_wait_is_kept() {
    let w = World::new().await;
    w.deploy(PRUNE, namespace("NS-old")).await;
    let job =
        w.submit(&format!("{PRUNE}&allow_data_loss=true"), deployment("web", "web-stuck:1")).await;
    let pod = w.pod_with("stuck").await;
    w.deploy("namespace=NS-old&release=newcomer", config_map("a", "low")).await;
    w.decide(&pod, "healthy").await;
    assert_has(
        &job.end().await.succeeded().counts(json!({"keep": 1})).warnings(),
        "another release still uses it",
    );
}

#[tokio::test]
async fn an_object_is_pruned_although_its_recorded_version_has_stopped_being_served() {
    let w = World::new().await;
    let v1 = widget_crd()["spec"]["versions"][0].clone();
    let crd = |served: bool| {
        widget_crd().with(
            "spec.versions",
            [
                v1.clone().with("served", served),
                v1.clone().with("name", "v2").with("storage", false),
            ],
        )
    };
    w.deploy("release=shop&no_wait=Widget", [crd(true), widget("old")]).await;
    let job = w.submit(PRUNE, [crd(false), deployment("web", "web-stuck:1")]).await;
    w.disappears("widget").await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    job.end().await.succeeded().counts(json!({"delete": 1}));
    assert_eq!(w.live("/apis/NS.example.test/v2/namespaces/NS/widgets").await["items"], json!([]));
}

#[tokio::test]
async fn a_custom_resource_is_kept_when_its_pvcs_cannot_be_listed() {
    let mut w = World::new().await;
    w.deploy("action=apply", [widget_crd(), widget("database")]).await;
    let token = w.service_account("narrow", json!([{"apiGroups": [format!("{}.example.test", w.ns)], "resources": ["widgets"], "verbs": ["*"]}])).await;
    w.use_credential(json!({"token": token})).await;
    assert_has(
        &w.deploy("action=delete", widget("database")).await.counts(json!({"keep": 1})).warnings(),
        "may not list",
    );
}
