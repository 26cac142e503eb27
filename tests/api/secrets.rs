//! A Secret's value never leaves.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use reqwest::multipart::{Form, Part};

use crate::world::*;

#[tokio::test]
async fn secret_string_data() {
    let w = World::new().await;
    w.deploy("", case("secret-string-data/1")).await;
    let job = w.deploy("", case("secret-string-data/2")).await;
    assert_eq!(
        job.get("/diff?format=json").await.json["items"][0]["changes"],
        json!([{"path": ".data.back", "old": "***", "new": null}])
    );
    assert_eq!(w.live("secret/keyring").await["data"], json!({"front": "b25l"}));
}

fn files_under(folder: &Path) -> Vec<Vec<u8>> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { files_under(&path) } else { vec![std::fs::read(path).unwrap()] }
        })
        .collect()
}

/// Every value starts with `canary`, so that is looked for: plain, and in base64 at any offset.
#[track_caller]
fn assert_no_canary(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let shifted = ["canary-", "xcanary-", "xxcanary-"]
        .map(|padded| base64::engine::general_purpose::STANDARD.encode(padded));
    for needle in ["canary", "48151623", &shifted[0][..8], &shifted[1][2..10], &shifted[2][3..12]] {
        if let Some(at) = text.find(needle) {
            panic!(
                "{needle} is in: {}",
                String::from_utf8_lossy(
                    &text.as_bytes()[at.saturating_sub(300)..(at + 60).min(text.len())]
                )
            );
        }
    }
}

#[tokio::test]
async fn no_path_gives_a_value_away() {
    let mut w = World::new().await;
    w.server.command.env("LANDFALL_LOG", "trace");
    w.server.restart().await;
    let mut said = String::new();

    // secret-in-error
    w.deploy("", case("secret-in-error/1")).await;
    for (file, place) in [(2, "stringData.pin"), (3, "`stringData`"), (4, "body:6")] {
        for action in ["action=diff", "action=deploy"] {
            said += &w
                .post(action, case(&format!("secret-in-error/{file}")))
                .await
                .is_problem(422, "invalid_manifest", place)
                .text;
        }
    }

    // Diffs, with copies in annotations and in another object.
    w.kubectl(
        "apply -f -",
        &secret("key", "canary-applied").annotated("copy", "was canary-applied").to_string(),
    )
    .await;
    let changed = w
        .deploy(
            "release=shop",
            [secret("key", "canary-changed"), config_map("echo", "it is canary-changed")],
        )
        .await;
    let rotated = [secret("key", "canary-rotated"), config_map("echo", "it is canary-rotated")];
    assert_has(&w.deploy("release=shop", rotated).await.diff().await, "it is *** (before)");
    w.deploy("release=shop&action=delete&all=true", "").await;
    assert_has(&changed.diff().await, "-  word: \"*** (before)\"\n+  word: \"*** (after)\"");
    w.run("release=shop&approval=true", secret("key", "canary-unapproved")).await;

    // The API server's errors, a wait, and a pod's log.
    let echoing = [
        secret("key", "canary-echoed"),
        deployment("bad", "web:1").with("metadata.labels.a", "! canary-echoed"),
    ];
    w.run("release=shop", echoing).await.failed("invalid_manifest", "***");
    w.run("action=wait&resource=secret/key&for=jsonpath={.data.word}=x", "")
        .await
        .failed("forbidden", "Secret");
    let alias = widget_crd()
        .with("spec.group", "")
        .with("spec.names.plural", "secrets")
        .annotated("config.kubernetes.io/local-config", "true");
    w.run(
        "action=wait&timeout=0&for=jsonpath={.data.word}=x",
        [alias, object("v1", "Widget", "key")],
    )
    .await
    .failed("unknown_kind", "Widget");
    let env =
        json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "key", "key": "word"}}}]);
    let logging = [
        secret("key", "canary-logged"),
        job("echo", "echo-fail:1").with("spec.template.spec.containers.0.env", env),
    ];
    let logged = w.run("release=shop", logging).await.failed("rollout_failed", "exit code 1");
    assert_has(text(&logged.resources().await[1]["diagnosis"][0]["logs"]), "WORD=*** (***");

    // Renderers' errors.
    let chart = |template| {
        tar(&[
            ("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0"),
            ("values.yaml", "own: canary-default"),
            ("templates/a.yaml", template),
        ])
    };
    for template in [
        "{{ fail (print .Values.given .Values.own (b64enc .Values.given)) }}",
        "kind: Secret\nmetadata: {{ .Values.given }}\ndata: {}",
        "a: *{{ .Values.given }}",
    ] {
        let form = Form::new()
            .part("chart", Part::bytes(chart(template)).file_name("a.tar"))
            .part("values", Part::text("given: canary-given").file_name("v"));
        w.job(Answer::of(w.submission("").multipart(form)).await.is(202).json)
            .end()
            .await
            .failed("render_failed", "helm failed");
    }
    for files in [
        [
            ("kustomization.yaml", "secretGenerator: [{name: a, literals: [canary-literal]}]"),
            ("unused", ""),
        ],
        [
            ("kustomization.yaml", "secretGenerator: [{name: a, envs: [a.env, a.env]}]"),
            ("a.env", "A=canary-env\n=canary-env2"),
        ],
        [
            ("kustomization.yaml", "resources: [a.yaml]"),
            ("a.yaml", "kind: Secret\napiVersion: v1\nstringData: {a: canary-nameless}"),
        ],
    ] {
        w.run("", tar(&files)).await.failed("render_failed", "kustomize failed");
    }
    w.deploy("release=shop&action=delete&all=true", "").await;

    let list = w.get("/v1/jobs").await;
    for job in items(&list.json["items"]).iter().map(|job| w.job(job.clone())) {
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
            said += &job.get(suffix).await.text;
        }
    }
    said += &(list.text + &w.release("shop").await.to_string() + &w.get("/metrics").await.text);
    assert_no_canary(said.as_bytes());
    let files = files_under(&w.server.folder.join(""));
    assert!(files.len() >= 4, "the database, its journal, its key and the log");
    files.iter().for_each(|bytes| assert_no_canary(bytes));
}

#[tokio::test]
async fn a_wrong_key_loses_nothing_and_the_key_can_be_rotated() {
    let mut w = World::new().await;
    let job = w.run("approval=true", secret("key", "word")).await;
    let key_file = w.server.data_dir().join("landfall.key");
    for private in [&key_file, &w.server.data_dir().join("landfall.db")] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let (old, new) = (std::fs::read_to_string(&key_file).unwrap(), "ab".repeat(32));
    w.server.process.kill();
    std::fs::remove_file(&key_file).unwrap();
    assert_has(&w.server.refusal().await, "its key is not at");
    w.server.command.env("LANDFALL_SEALING_KEY", "short");
    assert_has(&w.server.refusal().await, "64 hex digits");
    w.server.command.env("LANDFALL_SEALING_KEY", &new);
    assert_has(&w.server.refusal().await, "Nothing was changed");

    w.server.command.env("LANDFALL_PREVIOUS_SEALING_KEY", &old);
    w.server.restart().await;
    w.server.command.env_remove("LANDFALL_PREVIOUS_SEALING_KEY");
    w.server.restart().await;
    job.post("/approve").await.is(200);
    job.end().await.succeeded();
    w.server.process.kill();
    w.server.command.env("LANDFALL_SEALING_KEY", &old);
    assert_has(&w.server.refusal().await, "not the one");
}

#[tokio::test]
async fn a_long_value_is_masked_before_its_message_is_cut() {
    let w = World::new().await;
    for length in [500, 1500, 5000] {
        let value: String = (0..length / 10).map(|n| format!("canary{n:04}")).collect();
        let echo = config_map("echo", "low")
            .with("metadata.labels.a", format!("{}{value}", "x".repeat(length)));
        let job = w
            .run("", [secret("key", &value), echo])
            .await
            .failed("invalid_manifest", "must be no more than 63");
        assert!(job.error().chars().count() < 2200, "{}", job.error());
        for suffix in ["", "/resources", "/events"] {
            assert_no_canary(job.get(suffix).await.text.as_bytes());
        }
    }
    files_under(&w.server.data_dir()).iter().for_each(|bytes| assert_no_canary(bytes));
}

#[tokio::test]
async fn the_old_value_of_a_renamed_secret_is_masked() {
    let w = World::new().await;
    let overlay = |password: &str| {
        let url =
            json!([{"name": "DATABASE_URL", "value": format!("postgres://shop:{password}@db")}]);
        let web = deployment("web", "web:1").with("spec.template.spec.containers.0.env", url);
        let generator = format!(
            "resources: [web.json]\nsecretGenerator: [{{name: db, literals: [word={password}]}}]"
        );
        tar(&[("kustomization.yaml", &generator), ("web.json", &web.to_string())])
    };
    w.deploy("release=shop", overlay("canary-first")).await;
    for query in ["action=diff", "action=deploy"] {
        let diff =
            w.deploy(&format!("release=shop&{query}"), overlay("canary-second")).await.diff().await;
        assert_has(&diff, "postgres://shop:***@db (before)");
        assert_no_canary(diff.as_bytes());
    }
    for query in ["action=rollback", "action=delete&resource=deploy/web"] {
        assert_no_canary(
            w.deploy(&format!("release=shop&{query}"), "").await.diff().await.as_bytes(),
        );
    }
}

#[tokio::test]
async fn masking_does_not_tell_which_guess_is_a_live_value() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [secret("key", "password-417"), config_map("url", "u:password-417@h")],
    )
    .await;
    let answers = async |guess: &str| {
        let guesses = [
            secret("key", "wrong-value").annotated("a", guess),
            config_map("url", guess),
            config_map(guess, guess),
        ];
        let diff = w.deploy("release=shop&action=diff", guesses).await.diff().await;
        let invalid = [
            secret("key", "wrong-value"),
            config_map("a", "low").with("metadata.labels.a", format!("! {guess}")),
        ];
        let refused =
            w.run("release=shop&action=diff", invalid).await.failed("invalid_manifest", "labels");
        let wait = w
            .run(&format!("action=wait&resource=secret/key&for=condition={guess}&timeout=0"), "")
            .await;
        format!("{diff}{}{}", refused.error(), wait.error()).replace(guess, "GUESS")
    };
    let wrong = answers("password-418").await;
    assert!(!wrong.contains("password-417"), "{wrong}");
    assert_eq!(answers("password-417").await, wrong);
}
