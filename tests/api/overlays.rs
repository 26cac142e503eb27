//! Someone else's chart or base, with your changes: `patch`, `helmCharts` and remote bases.

use reqwest::multipart::{Form, Part};

use crate::callers::as_caller;
use crate::chart::{documents, reader, secret_value, settings};
use crate::repository::Repository;
use crate::shell::exits;
use crate::sops::{Key, assert_hidden};
use crate::stub::Stub;
use crate::world::*;

const PATCHES: &str = "
- target: {kind: ConfigMap, name: 'a.*'}
  patch: |
    - {op: replace, path: /data/tide, value: patched}
- path: drop.yaml
";
const DROP: &str = "{$patch: delete, apiVersion: v1, kind: ConfigMap, metadata: {name: b}}";

async fn run_with_patch(client: &Client, query: &str, file: Option<String>, patch: &str) -> Job {
    let mut form = Form::new().part("patch", Part::text(patch.to_owned()).file_name("mine.yaml"));
    if let Some(file) = file {
        form = form.part("file", Part::text(file).file_name("app.yaml"));
    }
    client.job(Answer::of(client.submission(query).multipart(form)).await.is(202).json).end().await
}

#[tokio::test]
async fn a_patch_works_on_any_bundle_however_it_is_sent() {
    let repository = Repository::new();
    let maps =
        documents([&config_map("a", "low").to_string(), &config_map("b", "low").to_string()]);
    repository.commit_files(&[
        ("plain/maps.yaml", &maps),
        ("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"),
        ("chart/templates/maps.yaml", &maps),
        ("overlay/kustomization.yaml", "resources: [maps.yaml]"),
        ("overlay/maps.yaml", &maps),
        ("plain/patches/all.yaml", PATCHES),
        ("plain/patches/drop.yaml", DROP),
    ]);
    let w = World::configured(&repository.source("")).await;
    let top = repository.0.join("git").display().to_string();
    for (path, flag) in [("plain", "-f"), ("chart", "-f"), ("overlay", "-k")] {
        let job = w
            .deploy(
                &format!("release=app&source=shop&path={path}&patch=plain/patches/all.yaml"),
                "",
            )
            .await;
        assert!(text(&job.resource("a").await["source"]["file"]).starts_with(if path == "chart" {
            "app/"
        } else {
            path
        }));
        let live = w.live("cm/a").await;
        assert_eq!(
            (&live["data"]["tide"], &live["metadata"]["annotations"]),
            (&json!("patched"), &Value::Null)
        );
        assert_eq!(w.names("cm").await, ["a"]);
        for input in [
            format!("{flag} {top}/{path} --patch "),
            format!("--source shop --path {path} --patch @"),
        ] {
            if input.contains("--path plain") {
                continue;
            }
            exits(
                &w,
                0,
                &format!("landfall diff -n NS --release app {input}{top}/plain/patches/all.yaml"),
            )
            .await;
        }
    }
    w.deploy("release=app&from=current", "").await.counts(json!({"unchanged": 1}));
    w.run("source=shop&path=chart&patch=none.yaml", "")
        .await
        .failed("invalid_manifest", "`patch` names no file");
}

#[tokio::test]
async fn a_patch_that_matches_nothing_fails_before_any_write() {
    let w = World::new().await;
    let unnamed = job("", "good:1").with("metadata", json!({"generateName": "once-"}));
    let bundle = || {
        Some(documents([
            &config_map("a", "low").to_string(),
            &config_map("b", "low").to_string(),
            &unnamed.to_string(),
        ]))
    };
    let drop = |name: &str| json!({"target": {"name": name}, "patch": DROP}).to_string();
    for patch in [
        format!("[{}, {}]", drop("b"), drop("c")),
        json!([{"patch": config_map("a", "high").to_string()}, {"patch": config_map("c", "high").to_string()}]).to_string(),
    ] {
        let job = run_with_patch(&w, "", bundle(), &patch).await;
        job.failed("invalid_manifest", "matches no object for entry 2 of mine.yaml;");
    }
    assert!(w.names("cm").await.is_empty());
    let label = json!({"target": {"kind": "Job"}, "patch": "- {op: add, path: /metadata/labels, value: {a: b}}"});
    run_with_patch(&w, "", bundle(), &format!("patches: [{}, {label}]", drop("b")))
        .await
        .succeeded();
    let made = w.live(&format!("job/{}", w.names("job").await[0])).await;
    assert_eq!(
        (&made["metadata"]["labels"]["a"], w.names("cm").await),
        (&json!("b"), vec!["a".to_owned()])
    );

    let form = Form::new()
        .part("patch", Part::text(config_map("a", "low").to_string()).file_name("a.yaml"));
    let sent = w
        .submission("")
        .multipart(form.part("file", Part::text(bundle().unwrap()).file_name("b.yaml")));
    Answer::of(sent).await.is_problem(422, "invalid_manifest", "entry 1 needs `patch` or `path`");
}

#[tokio::test]
async fn a_patched_chart_keeps_its_password_and_its_pods() {
    let w = World::new().await;
    let checksum = r#"{{ include (print .Template.BasePath "/main.yaml") . | sha256sum }}"#;
    let patch = json!([{"patch": secret("db", "patched").to_string()}]);
    let chart = Chart::of(settings("Secret", "db", "key: {{ randAlpha 20 }}\nword: low"))
        .with("templates/web.yaml", reader("web", "db", checksum))
        .with("patches.yaml", patch);
    chart.deploy(&w, "patch=patches.yaml", "").await;
    assert_eq!(secret_value(&w.live("secret/db").await, "word"), "patched");
    assert_eq!(chart.deploy(&w, "patch=patches.yaml", "unused: 1").await["changed"], false);
}

#[tokio::test]
async fn an_overlays_charts_give_what_kustomize_gives() {
    let charts = Stub::start().await;
    let facts = "facts: {{ .Release.Name }} {{ .Release.Namespace }} {{ .Values.a }} {{ .Values.b }} {{ .Values.c }}";
    let hook = |name, kind| {
        config_map(&format!("{{{{ .Release.Name }}}}-{name}"), "low")
            .annotated("helm.sh/hook", kind)
    };
    let chart = Chart::of(documents([
        &settings("ConfigMap", "{{ .Release.Name }}", facts),
        &hook("test", "test").to_string(),
        &hook("hook", "pre-install").to_string(),
    ]))
    .with("values.yaml", "{a: default, b: default, c: default}");
    charts.serve_charts(&[("shop", "1.0.0", &chart)]);
    let w = World::configured(&format!("[sources.charts]\nhelm = '{}'", charts.url)).await;
    let remote = |more: Value| {
        let mut entry = json!({"name": "shop", "repo": charts.url, "version": "1.0.0", "valuesInline": {"a": "inline", "b": "inline"}});
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        entry
    };
    let entries = [
        remote(
            json!({"valuesFile": "file.yaml", "additionalValuesFiles": ["more.yaml"], "skipHooks": true}),
        ),
        remote(json!({"releaseName": "merged", "valuesMerge": "merge", "skipTests": true})),
        remote(
            json!({"releaseName": "replaced", "valuesMerge": "replace", "valuesFile": "file.yaml", "namespace": "other"}),
        ),
        json!({"name": "chart", "releaseName": "local", "valuesFile": "file.yaml"}),
        remote(
            json!({"releaseName": "unset", "valuesFile": "file.yaml", "valuesInline": {"a": null, "b": null}}),
        ),
    ];
    w.files.write("base/kustomization.yaml", json!({"helmCharts": entries}).to_string());
    w.files.write("base/file.yaml", "{a: file, c: file}");
    w.files.write("base/more.yaml", "b: more");
    w.files.write("chart.tgz", chart.packed());
    w.files.write(
        "prod/kustomization.yaml",
        format!("{{resources: [../linked], namespace: {}, namePrefix: prod-}}", w.ns),
    );
    exits(&w, 0, "mkdir base/charts && tar -xf chart.tgz -C base/charts && ln -s base linked")
        .await;

    let id = exits(&w, 0, "landfall diff -n NS -k prod --detach").await.0;
    let job = w.job(json!({"id": id.trim()})).end().await.succeeded();
    let sorted = |yaml: &str| {
        let mut reader = landfall_core::manifest::ManifestReader::new(Default::default());
        let mut objects = reader.values("output", yaml.as_bytes()).unwrap();
        objects.sort_by_key(|it| it["metadata"]["name"].to_string());
        objects
    };
    let by_kustomize = exits(&w, 0, "kustomize build --enable-helm prod").await.0;
    assert_eq!(sorted(&job.get("/manifests").await.text), sorted(&by_kustomize));

    for (entry, code, words) in [
        (remote(json!({"repo": "https://example.test/charts"})), "fetch_failed", "is in no source"),
        (remote(json!({"version": "1.x"})), "invalid_manifest", "needs an exact `version`"),
    ] {
        w.run("", tar(&[("kustomization.yaml", &json!({"helmCharts": [entry]}).to_string())]))
            .await
            .failed(code, words);
    }
}

#[tokio::test]
async fn the_client_sends_an_overlay_with_sops_files_and_its_charts_password_is_kept() {
    let key = Key::new();
    let w = key.world().await;
    let entries = "word: {{ randAlpha 20 }}\ngiven: {{ .Values.given }}";
    w.files.write("app/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}");
    w.files.write("app/charts/db/templates/a.yaml", settings("Secret", "db", entries));
    w.files.write("app/values.yaml", key.encrypt("values.yaml", "given", "given: swordfish-one"));
    w.files.write(
        "app/own.yaml",
        key.encrypt("own.json", "stringData|data", secret("own", "swordfish-two")),
    );
    let kustomization = "{resources: [own.yaml], namePrefix: my-, helmCharts: [{name: db, valuesFile: values.yaml}]}";
    w.files.write("app/kustomization.yaml", kustomization);
    let admin = as_caller(&w, "admin");
    let deploy = async || {
        let token = admin.token.as_ref().unwrap();
        let id = exits(
            &w,
            0,
            &format!("LANDFALL_TOKEN={token} landfall deploy -n NS --release app -k app --detach"),
        )
        .await
        .0;
        admin.job(json!({"id": id.trim()})).end().await.succeeded()
    };
    assert_hidden(&w, &deploy().await, &["swordfish-one", "swordfish-two"]).await;
    assert_eq!(secret_value(&w.live("secret/my-db").await, "given"), "swordfish-one");
    assert_eq!(secret_value(&w.live("secret/my-own").await, "word"), "swordfish-two");
    assert_eq!(deploy().await["changed"], false);
}

#[tokio::test]
async fn a_caller_who_may_only_diff_cannot_patch_what_it_may_not_read() {
    let key = Key::new();
    let w = key.world().await;
    let encrypted = key.encrypt("own.json", "stringData|data", secret("own", "swordfish"));
    as_caller(&w, "admin").deploy("release=app", secret("own", "swordfish")).await;
    let patch = json!({"target": {"kind": "Secret"}, "patch": "- {op: move, from: /data, path: /metadata/labels}"}).to_string();
    let reviewer = as_caller(&w, "reviewer");
    run_with_patch(&reviewer, "action=diff", Some(encrypted), &patch)
        .await
        .failed("forbidden", "patching what SOPS");
    run_with_patch(&reviewer, "action=diff&release=app&from=current", None, &patch)
        .await
        .failed("forbidden", "the patches");
}

#[tokio::test]
async fn a_remote_base_comes_from_its_source_and_stays_at_its_commit() {
    let (platform, unlisted) = (Repository::new(), Stub::start().await);
    let url = format!("file://{}", platform.0.join("git").display());
    let release = |tide: &str| {
        platform.commit_files(&[
            ("common/kustomization.yaml", "resources: [a.json]"),
            ("common/a.json", &config_map("a", tide).to_string()),
            ("web/kustomization.yaml", "resources: [../common]"),
        ])
    };
    let first = release("first");
    platform.git(&["branch", "unreviewed"]);
    let w = World::configured(&platform.source("refs = ['main']")).await;
    let overlay =
        |base: &str| tar(&[("kustomization.yaml", &json!({"resources": [base]}).to_string())]);
    let tide = async || w.live("cm/a").await["data"]["tide"].clone();

    w.deploy("release=app", overlay(&format!("{url}//web?ref=main"))).await;
    release("second");
    w.deploy("release=app&from=current", "").await;
    assert_eq!(tide().await, "first");
    for (base, expected) in [
        (format!("{url}.git/web"), "second"),
        (format!("{url}//web?timeout=9&ref={first}"), "first"),
    ] {
        w.deploy("release=app", overlay(&base)).await;
        assert_eq!(tide().await, expected);
    }
    w.run("", overlay(&format!("{url}//web?ref=unreviewed")))
        .await
        .failed("forbidden", "it allows main");
    w.run("", overlay(&format!("{}/a.git//web", unlisted.url)))
        .await
        .failed("render_failed", "configured Git source");
    assert_eq!(unlisted.logins(), []);
}
