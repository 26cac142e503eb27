//! Every form of body, and files as people save them.

use reqwest::multipart::{Form, Part};

use crate::world::*;

#[tokio::test]
async fn every_body_form_gives_the_same_objects() {
    let w = World::new().await;
    let (a, b) = (
        config_map("a", "low").to_string(),
        "# second\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n",
    );
    let (both, folder) = (
        format!("{a}\n---\n{b}"),
        tar(&[("k8s/a.json", &a), ("k8s/more/b.yml", b), ("notes.txt", "x")]),
    );
    let file = |name: &'static str, bytes: Vec<u8>| Part::bytes(bytes).file_name(name);
    let form = Form::new()
        .part("file", file("a.json", a.clone().into()))
        .part("file", file("b.tgz", gzip(&tar(&[("b.yaml", b)]))));

    let diff = || w.submission("action=diff");
    for (request, source) in [
        (diff().body(both.clone()), json!({"file": "body", "line": 4})),
        (
            diff().header("content-encoding", "gzip").body(gzip(both.as_bytes())),
            json!({"file": "body", "line": 4}),
        ),
        (
            w.submission("action=diff&path=k8s").body(gzip(&folder)),
            json!({"file": "k8s/more/b.yml", "line": 2}),
        ),
        (diff().multipart(form), json!({"file": "b.yaml", "line": 2})),
        (
            w.submission("").json(&json!({"action": "diff", "manifests": both, "timeout": 60})),
            json!({"file": "manifests", "line": 4}),
        ),
    ] {
        let job = w
            .job(Answer::of(request).await.is(202).json)
            .end()
            .await
            .succeeded()
            .counts(json!({"create": 2, "total": 2}));
        assert_eq!(
            (job.resource("b").await["source"].clone(), &job["action"]),
            (source, &json!("diff"))
        );
    }
    Answer::of(
        w.submission("")
            .multipart(Form::new().text("action", "diff").part("f", file("a", a.into()))),
    )
    .await
    .is_problem(400, "invalid_option", "not a file");
    Answer::of(diff().header("content-encoding", "br").body("x")).await.is_problem(
        415,
        "unsupported_encoding",
        "gzip",
    );
}

#[tokio::test]
async fn limits_are_configurable_and_refuse_with_their_name() {
    let w = World::configured(
        "[limits]\nbody_bytes = 5000\nunpacked_bytes = 20000\nobjects = 2\ndepth = 5",
    )
    .await;
    w.post("", "#".repeat(5001)).await.is_problem(413, "too_large", "limits.body_bytes");
    w.post("", gzip(&[b'#'; 20_001])).await.is_problem(413, "too_large", "limits.unpacked_bytes");
    w.post("", ["a", "b", "c"].map(|name| config_map(name, "low"))).await.is_problem(
        413,
        "too_large",
        "limits.objects",
    );
    w.post("", deployment("web", "web:1")).await.is_problem(
        422,
        "invalid_manifest",
        "limits.depth",
    );
}

#[tokio::test]
async fn the_deepest_object_allowed_goes_through_every_layer() {
    let w = World::new().await;
    let deep = |leaf: i32| {
        format!(
            "apiVersion: NS.example.test/v1\nkind: Widget\nmetadata: {{name: deep}}\nspec: {}{leaf}{}",
            "{a: ".repeat(255),
            "}".repeat(255)
        )
    };
    w.deploy("", widget_crd()).await;
    w.deploy("action=apply", deep(1)).await;
    let changed = w.deploy("action=apply", deep(2)).await;
    assert_eq!(changed.changed_paths().await, [format!(".spec{}", ".a".repeat(255))]);
    assert_has(&changed.diff().await, "# update Widget");
}

#[tokio::test]
async fn an_object_given_twice_is_refused_before_any_write() {
    let w = World::new().await;
    w.post("", case("bundle-duplicates/1")).await.is_problem(
        422,
        "invalid_manifest",
        "at body:1 and body:8",
    );
    let twice =
        ["a", "b"].map(|elsewhere| namespace("NS-twin").with("metadata.namespace", elsewhere));
    w.run("", twice).await.failed("invalid_manifest", "given twice");
    assert_eq!(w.proxy.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_kind_that_is_not_served_says_what_to_write() {
    let w = World::new().await;
    for (api_version, kind, remedy) in [
        ("apps/v1", "Deploymnet", "did you mean Deployment?"),
        ("extensions/v1beta1", "Ingress", "use apiVersion networking.k8s.io/v1"),
        ("batch/v1beta1", "CronJob", "use apiVersion batch/v1"),
        ("absent.example.test/v1", "Service", "install its CustomResourceDefinition"),
    ] {
        w.run("", [config_map("good", "low"), object(api_version, kind, "a")])
            .await
            .failed("unknown_kind", remedy);
    }
    w.run("", config_map("typo", "low").with("metadata.lables.a", "b"))
        .await
        .failed("invalid_manifest", ".metadata.lables");
    assert_eq!(w.proxy.take_writes(), [""; 0]);
}

#[tokio::test]
async fn what_kubectl_exports_can_be_sent_back() {
    let w = World::new().await;
    let bundle = json!([
        deployment("web", "web:1"),
        service("front"),
        job("once", "once:1"),
        secret("key", "word")
    ]);
    w.kubectl(
        "apply -f -",
        &json!({"apiVersion": "v1", "kind": "List", "items": bundle}).to_string(),
    )
    .await;
    w.deploy("action=wait", bundle).await;
    let export = w.kubectl("get deploy,svc,job,secret -o yaml --show-managed-fields", "").await;
    w.deploy("", export.clone()).await.counts(json!({"unchanged": 4, "ready": 4}));
    w.deploy("action=delete", export.clone()).await.counts(json!({"delete": 4}));
    w.deploy("", export).await.counts(json!({"create": 4, "ready": 4}));
}

#[tokio::test]
async fn a_file_is_read_as_kubectl_reads_it_and_a_key_that_is_a_boolean_draws_a_warning() {
    let w = World::new().await;
    w.run("", case("yaml-booleans/2"))
        .await
        .failed("invalid_manifest", ".data.lamp: expected string; quote the value");
    assert_has(
        &w.deploy("", case("yaml-booleans/3")).await.warnings(),
        "body:6: the key `on` is read as \"true\"",
    );
    assert_eq!(w.live("cm/switch-key").await["data"], json!({"true": "lit", "false": "north"}));

    let in_utf_16 = w.deploy("", case_bytes("yaml-encodings/3")).await.counts(json!({"total": 2}));
    let first = w.live(&format!("cm/{}", text(&in_utf_16.resources().await[0]["name"]))).await;
    assert_eq!(first["data"]["text"], "café\nquai\n");
}

#[tokio::test]
async fn empty_yaml_documents_are_skipped_and_a_bundle_of_only_those_is_refused() {
    let w = World::new().await;
    w.deploy("release=docs", case("yaml-documents/1")).await.counts(json!({"total": 2}));
    assert_eq!(
        w.live("cm/inner-dashes").await["data"],
        json!({"nested.yaml": "a: 1\n---\nb: 2\n", "banner": "-----BEGIN NOTE-----\n"})
    );
    w.post("release=docs&prune=true", case("yaml-documents/2")).await.is_problem(
        422,
        "invalid_manifest",
        "no objects",
    );
    assert_eq!(w.names("cm").await, ["after-blanks", "inner-dashes"]);
}
