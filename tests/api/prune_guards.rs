//! Prune spares a CRD or a Namespace that holds what others have made.

use crate::chart::{reader, settings};
use crate::prune::PRUNE;
use crate::world::*;

#[tokio::test]
async fn a_crd_is_pruned_only_with_allow_data_loss() {
    let w = World::new().await;
    w.deploy(PRUNE, case("prune-crd/1")).await;
    w.kubectl("create -f -", &case("prune-crd/2")).await;
    let diff = w
        .deploy(&format!("{PRUNE}&action=diff"), case("prune-crd/3"))
        .await
        .counts(json!({"keep": 1}));
    assert_has(
        &diff.diff().await,
        "# keep CustomResourceDefinition moorings.prune.example.test\n# deleting it would delete every object of its kind",
    );
    w.deploy(PRUNE, case("prune-crd/3")).await.counts(json!({"keep": 1}));
    w.live("/apis/prune.example.test/v1/namespaces/NS/moorings/someone-elses").await;
    let with_data_loss = format!("{PRUNE}&allow_data_loss=true");
    let kept = w.deploy(&with_data_loss, case("prune-crd/3")).await.counts(json!({"keep": 1}));
    assert_has(&kept.warnings(), "/someone-elses would go with it");
    w.delete("/apis/prune.example.test/v1/namespaces/NS/moorings/someone-elses").await;
    w.deploy(&with_data_loss, case("prune-crd/3")).await.counts(json!({"delete": 1}));
}

#[tokio::test]
async fn a_namespace_is_not_pruned_while_an_object_in_it_stays() {
    let w = World::new().await;
    w.deploy(PRUNE, case("prune-namespace/1")).await;
    w.api
        .send(
            Method::POST,
            "/api/v1/namespaces/boatyard/persistentvolumeclaims",
            &pvc("neighbour-data"),
        )
        .await;
    for (options, why) in
        [("", "everything in it"), ("&allow_data_loss=true", "ConfigMap yard-plan stays")]
    {
        let job = w
            .deploy(&format!("{PRUNE}{options}"), case("prune-namespace/2"))
            .await
            .counts(json!({"keep": 1}));
        assert_has(&job.warnings(), why);
    }
    assert_eq!(w.live("ns/boatyard").await["status"]["phase"], "Active");
}

#[tokio::test]
async fn a_prune_spares_a_secret_that_a_workload_of_the_bundle_reads() {
    let w = World::new().await;
    let once = format!(
        "{{{{- if not (lookup \"v1\" \"Secret\" .Release.Namespace \"database\") }}}}\n{}{{{{- end }}}}",
        settings("Secret", "database", "password: {{ randAlphaNum 20 | quote }}")
    );
    let chart = Chart::of(reader("web", "database", "none")).with("templates/secret.yaml", once);
    chart.deploy(&w, "prune=true", "").await;
    let first = w.live("secret/database").await;
    let again = chart.deploy(&w, "prune=true", "").await.counts(json!({"keep": 1}));
    assert_has(&again.warnings(), "/web still uses it");
    assert_eq!(w.live("secret/database").await, first);

    w.deploy("release=app&prune=true", deployment("web", "web:2"))
        .await
        .counts(json!({"delete": 1}));
}
