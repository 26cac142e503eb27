//! `image`, `set`, `set_string`, `values_file` and `from`.

use crate::callers::{ALL, as_caller, caller};
use crate::chart::settings;
use crate::harness::tools;
use crate::shell::exits;
use crate::world::*;

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn shows_its_values() -> Chart {
    Chart::of(settings("ConfigMap", "values", "all: {{ toJson .Values | quote }}"))
}

async fn values(w: &World) -> Value {
    serde_json::from_str(text(&w.live("cm/values").await["data"]["all"])).unwrap()
}

#[tokio::test]
async fn one_line_sets_an_image_on_what_runs_and_a_typo_changes_nothing() {
    let w = World::new().await;
    let image = async || text(w.live("deploy/web").await.pointer(IMAGE).unwrap()).to_owned();
    w.run("release=shop&from=current", "").await.failed("not_found", "deploy its manifests first");
    let first =
        w.deploy("release=shop", [deployment("web", "shop/web:1"), config_map("a", "low")]).await;
    w.post("release=shop&image=example.test/shop/web:2", "").await.is_problem(
        422,
        "invalid_manifest",
        "`from`",
    );
    w.run("release=shop&from=current&image=web:2", "")
        .await
        .failed("invalid_manifest", "images are example.test/shop/web");

    let second =
        w.deploy("release=shop&from=current&image=example.test/shop/web:2&prune=true", "").await;
    assert_eq!(
        (&second["images"], &second["origin"]),
        (&json!(["example.test/shop/web:2"]), &json!({"from": first.id()}))
    );
    assert_eq!(
        (image().await.as_str(), w.inventory("shop").await),
        ("example.test/shop/web:2", vec!["a".to_owned(), "web".to_owned()])
    );
    assert_eq!(w.deploy("release=shop&from=current&action=diff", "").await["changed"], false);

    w.run(
        "release=shop&fail_fast=0",
        deployment("web", "shop/web:3").with("spec.replicas", "many"),
    )
    .await
    .failed("invalid_manifest", "");
    exits(
        &w,
        0,
        "landfall deploy -n NS --release shop --from current --image example.test/shop/web:4",
    )
    .await;
    w.deploy("release=shop&action=rollback", "").await;
    assert_eq!(w.deploy("release=shop&from=current", "").await["changed"], false);
    assert_eq!(image().await, "example.test/shop/web:2");
    w.deploy("release=shop&from=default/NS/shop@1", "").await;
    assert_eq!(image().await, "example.test/shop/web:1");
    w.run("release=shop&from=current&set=a=b", "")
        .await
        .failed("invalid_manifest", "only the objects");
}

#[tokio::test]
async fn values_are_merged_as_helm_merges_them_and_only_their_keys_are_shown() {
    let w = World::new().await;
    let files = [
        ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n".to_owned()),
        (
            "templates/main.yaml",
            settings("ConfigMap", "values", "all: {{ toJson .Values | quote }}"),
        ),
        (
            "values.yaml",
            "{kept: 1, gone: 2, list: [a, b], deep: {a: default, b: default, c: default}}"
                .to_owned(),
        ),
        ("prod.yaml", "{deep: {b: file, c: file}, items: [{name: x, port: 1}]}".to_owned()),
    ];
    files.iter().for_each(|(path, text)| _ = w.files.write(&format!("chart/{path}"), text));
    w.files.write("more.yaml", "{deep: {c: sent}, order: sent}");
    let flags = r"--values more.yaml --set-string order=1,flag=true --set 'order=2,gone=null,list={c,3},items[0].port=080,n=-5,a\.b=x\,y,password=hunter2hunter2'";
    exits(
        &w,
        0,
        &format!("landfall deploy -f chart -n NS --release app --values-file prod.yaml {flags}"),
    )
    .await;
    let (by_helm, _) = exits(
        &w,
        0,
        &format!(
            "{} template chart --values chart/prod.yaml {flags}",
            tools::folder().join("helm").display()
        ),
    )
    .await;
    let quoted = by_helm.split_once("all: ").unwrap().1.trim();
    assert_eq!(
        values(&w).await,
        serde_json::from_str::<Value>(&serde_json::from_str::<String>(quoted).unwrap()).unwrap()
    );
    let listed = w.get("/v1/jobs").await;
    assert!(
        listed.text.contains("password")
            && !listed.text.contains("hunter2")
            && !w.server.process.log().contains("hunter2")
    );

    let mut expected = values(&w).await;
    expected["deep"]["a"] = "later".into();
    w.deploy("release=app&from=current&set=deep.a=later", "").await;
    assert_eq!(values(&w).await, expected);
    w.run("release=app&from=current&values_file=staging.yaml", "")
        .await
        .failed("invalid_manifest", "prod.yaml");
    w.post("set=a=b", config_map("a", "low")).await.is_problem(
        400,
        "invalid_option",
        "for a Helm chart",
    );
}

#[tokio::test]
async fn an_image_is_set_after_a_chart_or_an_overlay_is_rendered() {
    let w = World::new().await;
    let chart = Chart::of(deployment("web", "web:{{ .Chart.Version }}"));
    assert_eq!(
        chart.deploy(&w, "image=example.test/web:2", "").await["images"],
        json!(["example.test/web:2"])
    );
    let renamed = w.deploy("release=app&from=current&image=example.test/web=mirror/web", "").await;
    assert_eq!(renamed["images"], json!(["mirror/web:2"]));
    let overlay = tar(&[
        (
            "kustomization.yaml",
            "resources: [a.json]\nimages: [{name: example.test/api, newName: shop/api}]",
        ),
        ("a.json", &deployment("api", "api:1").to_string()),
    ]);
    w.deploy("image=shop/api:2", overlay).await;
    assert_eq!(w.live("deploy/api").await.pointer(IMAGE).unwrap(), "shop/api:2");
}

#[tokio::test]
async fn an_input_is_reused_only_with_the_rights_of_whoever_asks() {
    let callers = [
        ("admin", ALL),
        ("ci", "allow = ['deploy']"),
        ("reviewer", "allow = ['read', 'diff']"),
        ("outsider", "allow = ['read', 'diff']\nnamespaces = ['default']"),
    ];
    let w =
        World::configured(&callers.map(|(name, settings)| caller(name, settings)).concat()).await;
    let admin = as_caller(&w, "admin");
    let first = shows_its_values().deploy(&admin, "", "password: hunter2hunter2").await;
    let run = async |name: &str, query: &str| {
        as_caller(&w, name).submit(query, "").await.seen_by(&admin).end().await
    };
    run("ci", "release=app&from=current").await.succeeded();
    run("ci", "release=copy&from=default/NS/app").await.failed("forbidden", "`read`");
    run("ci", &format!("release=copy&from={}", first.id())).await.failed("forbidden", "`read`");
    run("reviewer", "action=diff&release=app&from=current").await.succeeded();
    run("reviewer", "action=diff&release=app&from=current&set=a=b")
        .await
        .failed("forbidden", "sealed");
    run("outsider", &format!("namespace=default&action=diff&from={}", first.id()))
        .await
        .failed("not_found", "can see");
    run("outsider", "namespace=default&action=diff&from=default/NS/app")
        .await
        .failed("forbidden", "namespace");
}
