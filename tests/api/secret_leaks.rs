//! A Secret's value is in no answer, log or stored file.
//!
//! Each test sends marked values, called canaries, along one path and then looks for them everywhere.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::multipart::{Form, Part};

use crate::world::*;

#[derive(Clone, Copy, Debug)]
enum Canaries {
    Short,
    /// Longer than any message, with the mark all along, so that a cut piece is found too.
    Long,
}

impl Canaries {
    fn named(self, name: &str) -> String {
        match self {
            Self::Short => format!("canary-{name}"),
            Self::Long => (0..250).map(|n| format!("canary-{name}{n}")).collect(),
        }
    }
}

/// Runs a scenario with canaries of each length, on a server that logs all it can.
async fn assert_no_leak(scenario: impl AsyncFn(&World, Canaries)) {
    for canaries in [Canaries::Short, Canaries::Long] {
        println!("{canaries:?} canaries");
        let mut w = World::new().await;
        w.server.command.env("LANDFALL_LOG", "trace");
        w.server.restart().await;
        scenario(&w, canaries).await;

        assert_no_canary(all_answers(&w).await.as_bytes());
        let files = files_under(&w.server.folder.join(""));
        assert!(files.len() >= 4, "the database, its journal, its key and the log");
        for bytes in files {
            assert_no_canary(&bytes);
        }
    }
}

/// All that the API says of its jobs and releases. Jobs are cancelled first, to end their streams.
async fn all_answers(w: &World) -> String {
    let jobs = w.get("/v1/jobs").await.is(200);
    assert!(!items(&jobs.json["items"]).is_empty());
    let mut answers = jobs.text;
    for job in items(&jobs.json["items"]) {
        let job = w.job(job.clone());
        job.post("/cancel").await;
        for suffix in [
            "",
            "/result",
            "/resources",
            "/events",
            "/log",
            "/diff",
            "/diff?format=json",
            "/diff?format=markdown",
        ] {
            answers += &job.get(suffix).await.text;
        }
    }
    for release in items(&w.get("/v1/releases").await.is(200).json["items"]) {
        answers += &w.release(text(&release["name"])).await.to_string();
    }
    answers + &w.get("/metrics").await.text
}

pub fn files_under(folder: &Path) -> Vec<Vec<u8>> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { files_under(&path) } else { vec![std::fs::read(path).unwrap()] }
        })
        .collect()
}

/// Looks for the mark `canary`, plain and in base64 at any offset, and for the one numeric value.
#[track_caller]
pub fn assert_no_canary(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let shifted = ["canary-", "xcanary-", "xxcanary-"].map(|padded| STANDARD.encode(padded));
    for needle in ["canary", "48151623", &shifted[0][..8], &shifted[1][2..10], &shifted[2][3..12]] {
        if let Some(at) = text.find(needle) {
            let around = &text.as_bytes()[at.saturating_sub(300)..(at + 60).min(text.len())];
            panic!("{needle} is in: {}", String::from_utf8_lossy(around));
        }
    }
}

#[tokio::test]
async fn a_malformed_secret_is_refused_without_quoting_its_values() {
    assert_no_leak(async |w, canaries| {
        let manifest = |file: u8| {
            let mut manifest = case(&format!("secret-in-error/{file}"));
            for name in ["sibling", "in-list", "star"] {
                manifest = manifest.replace(&Canaries::Short.named(name), &canaries.named(name));
            }
            manifest
        };
        w.deploy("", manifest(1)).await;
        for (file, place) in [(2, "stringData.pin"), (3, "`stringData`"), (4, "body:6")] {
            for action in ["action=diff", "action=deploy"] {
                let answer = w.post(action, manifest(file)).await;
                assert_no_canary(answer.is_problem(422, "invalid_manifest", place).text.as_bytes());
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_diff_masks_a_value_and_its_copies_in_annotations_and_other_objects() {
    assert_no_leak(async |w, canaries| {
        let applied = canaries.named("applied");
        let live = secret("key", &applied).annotated("copy", &format!("was {applied}"));
        w.kubectl("apply -f -", &live.to_string()).await;
        let bundle = |name: &str| {
            let value = canaries.named(name);
            [secret("key", &value), config_map("echo", &format!("it is {value}"))]
        };
        let changed = w.deploy("release=shop", bundle("changed")).await;
        let rotated = w.deploy("release=shop", bundle("rotated")).await;
        assert_has(&rotated.diff().await, "it is *** (before)");
        w.deploy("release=shop&action=delete&all=true", "").await;
        assert_has(&changed.diff().await, "-  word: \"*** (before)\"\n+  word: \"*** (after)\"");
        assert_no_canary(w.release("shop").await.to_string().as_bytes());
    })
    .await;
}

#[tokio::test]
async fn a_plan_that_is_never_approved_keeps_its_values_sealed() {
    assert_no_leak(async |w, canaries| {
        let bundle = secret("key", &canaries.named("unapproved"));
        let plan = w.run("release=shop&approval=true", bundle).await;
        assert_eq!(plan["state"], "awaiting_approval");
    })
    .await;
}

#[tokio::test]
async fn a_value_that_the_api_server_quotes_in_an_error_is_masked() {
    assert_no_leak(async |w, canaries| {
        let value = canaries.named("echoed");
        let invalid = deployment("bad", "web:1").with("metadata.labels.a", format!("! {value}"));
        let job = w.run("release=shop", [secret("key", &value), invalid]).await;
        job.failed("invalid_manifest", "***");
    })
    .await;
}

#[tokio::test]
async fn a_wait_cannot_read_a_secret_even_as_another_kind() {
    assert_no_leak(async |w, canaries| {
        w.kubectl("create -f -", &secret("key", &canaries.named("awaited")).to_string()).await;
        w.run("action=wait&resource=secret/key&for=jsonpath={.data.word}=x", "")
            .await
            .failed("forbidden", "Secret");
        let alias = widget_crd()
            .with("spec.group", "")
            .with("spec.names.plural", "secrets")
            .annotated("config.kubernetes.io/local-config", "true");
        let bundle = [alias, object("v1", "Widget", "key")];
        w.run("action=wait&timeout=0&for=jsonpath={.data.word}=x", bundle)
            .await
            .failed("unknown_kind", "Widget");
    })
    .await;
}

#[tokio::test]
async fn a_value_that_a_pod_logs_is_masked() {
    assert_no_leak(async |w, canaries| {
        let env = json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "key", "key": "word"}}}]);
        let bundle = [
            secret("key", &canaries.named("logged")),
            job("echo", "echo-fail:1").with("spec.template.spec.containers.0.env", env),
        ];
        let failed = w.run("release=shop", bundle).await.failed("rollout_failed", "exit code 1");
        assert_has(text(&failed.resources().await[1]["diagnosis"][0]["logs"]), "WORD=*** (***");
        w.deploy("release=shop&action=delete&all=true", "").await;
    })
    .await;
}

#[tokio::test]
async fn an_error_from_helm_quotes_no_chart_value() {
    assert_no_leak(async |w, canaries| {
        for template in [
            "{{ fail (print .Values.given .Values.password (b64enc .Values.given)) }}",
            "kind: Secret\nmetadata: {{ .Values.given }}\ndata: {}",
            "a: *{{ .Values.given }}",
        ] {
            let chart = tar(&[
                ("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0"),
                ("values.yaml", &format!("password: {}", canaries.named("default1"))),
                ("templates/a.yaml", template),
            ]);
            let values = format!("given: {}", canaries.named("given"));
            let form = Form::new()
                .part("chart", Part::bytes(chart).file_name("a.tar"))
                .part("values", Part::text(values).file_name("v"));
            let job = w.job(Answer::of(w.submission("").multipart(form)).await.is(202).json);
            job.end().await.failed("render_failed", "helm failed");
        }
    })
    .await;
}

#[tokio::test]
async fn an_error_from_kustomize_quotes_no_value_of_a_secret() {
    assert_no_leak(async |w, canaries| {
        let [literal, env, keyless, nameless] =
            ["literal", "env", "keyless", "nameless"].map(|name| canaries.named(name));
        for upload in [
            tar(&[
                (
                    "kustomization.yaml",
                    &format!("secretGenerator: [{{name: a, literals: [{literal}]}}]"),
                ),
                ("unused", ""),
            ]),
            tar(&[
                ("kustomization.yaml", "secretGenerator: [{name: a, envs: [a.env, a.env]}]"),
                ("a.env", &format!("A={env}\n={keyless}")),
            ]),
            tar(&[
                ("kustomization.yaml", "resources: [a.yaml]"),
                ("a.yaml", &format!("kind: Secret\napiVersion: v1\nstringData: {{a: {nameless}}}")),
            ]),
        ] {
            w.run("", upload).await.failed("render_failed", "kustomize failed");
        }
    })
    .await;
}
