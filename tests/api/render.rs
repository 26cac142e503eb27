//! Kustomize overlays and Helm charts, rendered by the real programs.

use std::os::unix::fs::PermissionsExt;

use reqwest::multipart::{Form, Part};

use crate::harness::process::free_port;
use crate::world::*;

const CHART: (&str, &str) = ("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");

fn map_template(data: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{{{ .Release.Name }}}}-{{{{ .Chart.Name }}}}\ndata:\n{data}\n"
    )
}

async fn run_chart(w: &World, query: &str, chart: Vec<u8>, values: &[&'static str]) -> Job {
    let form = Form::new().part("chart", Part::bytes(gzip(&chart)).file_name("shop.tgz"));
    let form = values.iter().fold(form, |form, values| {
        form.part("values", Part::text(*values).file_name("values.yaml"))
    });
    w.job(Answer::of(w.submission(query).multipart(form)).await.is(202).json).end().await
}

#[tokio::test]
async fn an_overlay_is_rendered_once_and_its_objects_are_stored() {
    let mut w = World::new().await;
    let web = deployment("web", "web:1").to_string();
    let upload = tar(&[
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("base/web.yaml", &web),
        (
            "prod/kustomization.yaml",
            "resources: [../base]\nnamePrefix: prod-\nimages: [{name: example.test/web, newTag: '2'}]",
        ),
    ]);
    w.post("", upload.clone()).await.is_problem(
        422,
        "invalid_manifest",
        "choose one with `path`: base, prod",
    );
    let job = w.deploy("path=prod", upload.clone()).await;
    assert_eq!(
        w.live("deploy/prod-web").await["spec"]["template"]["spec"]["containers"][0]["image"],
        "example.test/web:2"
    );
    assert_eq!(job.says("rendering").await.data["job"]["phase"], "render");
    assert_eq!(std::fs::read_dir(w.server.data_dir().join("landfall.scratch")).unwrap().count(), 0);

    std::fs::create_dir(w.files.join("bin")).unwrap();
    w.server.command.env("PATH", w.files.join("bin"));
    w.server.restart().await;
    w.job(job.post("/retry").await.json).end().await.succeeded().counts(json!({"unchanged": 1}));
    w.run("path=prod", upload.clone())
        .await
        .failed("render_failed", "kustomize (or kubectl) is not installed");
    w.run("", tar(&[CHART])).await.failed("render_failed", "helm is not installed");
    std::os::unix::fs::symlink(
        crate::harness::tools::folder().join("kubectl"),
        w.files.join("bin/kubectl"),
    )
    .unwrap();
    w.deploy("path=prod", upload).await.counts(json!({"unchanged": 1}));
}

#[tokio::test]
async fn a_chart_gets_its_values_crds_dependencies_and_the_clusters_facts() {
    let w = World::new().await;
    let facts = map_template(
        "  facts: {{ .Values.tide }} {{ .Values.wind }} {{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Minor }} \
         {{ .Capabilities.APIVersions.Has \"apps/v1/Deployment\" }} {{ .Release.IsUpgrade }}",
    );
    let dependency = gzip(&tar(&[
        ("db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n"),
        ("db/templates/map.yaml", &map_template("  a: b")),
    ]));
    let crd = widget_crd().to_string().in_namespace(&w.ns);
    let test = pod("probe", "probe-fail:1").annotated("helm.sh/hook", "test").to_string();
    let files = [
        CHART,
        ("shop/values.yaml", "tide: low\nwind: calm"),
        ("shop/templates/map.yaml", &facts),
        ("shop/templates/test.yaml", &test),
        ("shop/crds/widget.yaml", &crd),
    ];
    let mut archive = tar::Builder::new(tar(&files).split_last_chunk::<1024>().unwrap().0.to_vec());
    let mut header = tar::Header::new_gnu();
    header.set_size(dependency.len() as u64);
    archive.append_data(&mut header, "shop/charts/db-1.0.0.tgz", &dependency[..]).unwrap();
    let chart = archive.into_inner().unwrap();

    let job =
        run_chart(&w, "release=pier", chart.clone(), &["tide: ebb\nwind: gale", "tide: high"])
            .await
            .succeeded()
            .counts(json!({"create": 3, "skip": 1}));
    assert_eq!(
        job.resource("pier-db").await["source"]["file"],
        "shop/charts/db/templates/map.yaml"
    );
    let minor = crate::harness::tools::kubernetes_minor();
    assert_eq!(
        w.live("cm/pier-shop").await["data"]["facts"],
        format!("high gale {} {minor} true false", w.ns)
    );
    run_chart(&w, "release=pier", chart, &[]).await.succeeded();
    assert_eq!(
        w.live("cm/pier-shop").await["data"]["facts"],
        format!("low calm {} {minor} true true", w.ns)
    );
}

#[tokio::test]
async fn a_generated_password_is_made_once_and_then_kept() {
    let w = World::new().await;
    let template = "{{ $old := lookup \"v1\" \"Secret\" .Release.Namespace \"db\" }}\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\n\
                    stringData:\n  password: p{{ randAlphaNum 20 }}\n  user: {{ .Values.user }}\n";
    let chart = || tar(&[CHART, ("shop/templates/secret.yaml", template)]);
    run_chart(&w, "release=a", chart(), &["user: first"]).await.succeeded();
    let password = w.live("secret/db").await["data"]["password"].clone();
    assert_eq!(
        run_chart(&w, "release=a&action=diff", chart(), &["user: first"]).await["exit_code"],
        0
    );
    let changed = run_chart(&w, "release=a", chart(), &["user: second"]).await.succeeded();
    assert_eq!(changed.warnings(), "");
    assert_eq!(
        (changed.changed_paths().await, &w.live("secret/db").await["data"]["password"]),
        (vec![".data.user".to_owned()], &password)
    );
}

#[tokio::test]
async fn an_upload_reaches_nothing_outside_itself() {
    let w = World::new().await;
    let listener = std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let url = format!("http://{}/a.yaml", listener.local_addr().unwrap());
    let outside = w.files.write("outside.json", "{}");
    let schema = |reference: &str| json!({"$ref": reference}).to_string();
    for upload in [
        tar(&[("kustomization.yaml", &format!("resources: ['{url}']"))]),
        tar(&[(
            "kustomization.yaml",
            &format!("configMapGenerator: [{{name: a, files: ['{}']}}]", outside.display()),
        )]),
        tar(&[CHART, ("shop/values.schema.json", &schema(&url))]),
        tar(&[
            CHART,
            (
                "shop/charts/db/values.schema.json",
                &schema(&format!("file://{}", outside.display())),
            ),
        ]),
    ] {
        w.run("", upload).await.failed("render_failed", "render this on the client");
    }
    // A plugin's configuration can itself be rendered, so a check of the uploaded files would miss it.
    if cfg!(target_os = "linux") {
        let indirect = tar(&[
            ("kustomization.yaml", "resources: [a.yaml]\ntransformers: [plugin]"),
            ("a.yaml", &config_map("a", "low").to_string()),
            ("plugin/kustomization.yaml", "resources: [patcher.yaml]"),
            (
                "plugin/patcher.yaml",
                &format!(
                    "{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: p}}, path: '{url}'}}"
                ),
            ),
        ]);
        w.run("", indirect).await.failed("render_failed", "socket: permission denied");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn a_renderer_gets_a_clean_environment_and_bounded_time_and_output() {
    let mut w = World::configured(
        "[render]\nhelm = 'fake-helm'\ntimeout = '2s'\n[limits]\nunpacked_bytes = 100000",
    )
    .await;
    w.server.command.env("OPERATORS_OWN", "value");
    w.server.restart().await;
    for (script, words) in [
        (
            "echo \"[$OPERATORS_OWN$KUBECONFIG] $(ls -ld . | cut -c1-10)\" >&2; exit 1",
            "helm failed: [] drwx------",
        ),
        ("exec sleep 600", "did not finish within 2s"),
        ("exec yes", "wrote more than 100000 bytes"),
        ("true", "renders no objects"),
    ] {
        let program = w.server.folder.write("fake-helm", format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
        w.run("", tar(&[CHART])).await.failed("render_failed", words);
    }
}
