//! Files that the real `sops` has encrypted with age.

use std::process::Command;

use crate::callers::{ALL, as_caller, caller};
use crate::chart::{documents, secret_value, settings};
use crate::harness::process::Folder;
use crate::harness::tools::{run, source_folder};
use crate::world::*;

const PASSWORD: &str = "swordfish-and-chips";

pub struct Key(Folder, String);

impl Key {
    pub fn new() -> Self {
        let folder = Folder::new();
        let keygen = || Command::new(source_folder().join("age-keygen"));
        run(keygen().arg("-o").arg(folder.join("key"))).unwrap();
        let recipient = run(keygen().arg("-y").arg(folder.join("key"))).unwrap();
        Self(folder, recipient.trim().to_owned())
    }

    pub fn config(&self, namespaces: &str) -> String {
        let sops = source_folder().join("sops");
        format!("[render]\nsops = '{}'\n{}", sops.display(), self.table("shop", namespaces))
    }

    pub fn table(&self, name: &str, namespaces: &str) -> String {
        let key = self.0.join("key");
        format!(
            "[sops.{name}]\nage_key_file = '{}'\nnamespaces = ['{namespaces}']\n",
            key.display()
        )
    }

    /// The data key in a file's entry for this key.
    pub fn unwrap(&self, wrapped: &str) -> Vec<u8> {
        let mut age = Command::new(source_folder().join("age"));
        age.args(["--decrypt", "--identity"]).arg(self.0.join("key"));
        age.arg(self.0.write("wrapped", wrapped)).output().unwrap().stdout
    }

    /// It serves the test's namespace.
    pub async fn world(&self) -> World {
        World::configured(
            &(self.config("NS")
                + &caller("admin", ALL)
                + &caller("reviewer", "allow = ['read', 'diff']")),
        )
        .await
    }

    /// Only the values under keys that match `only`.
    pub fn encrypt(&self, name: &str, only: &str, text: impl ToString) -> String {
        let mut sops = Command::new(source_folder().join("sops"));
        sops.args(["encrypt", "--age", &self.1, "--encrypted-regex", only])
            .env("SOPS_DISABLE_VERSION_CHECK", "1");
        run(sops.arg(self.0.write(name, text.to_string()))).unwrap()
    }
}

/// Asserts that no word is in what a caller can read of a job, in the log, or in the database's files.
pub async fn assert_hidden(w: &World, job: &Job, words: &[&str]) {
    let mut shown = w.server.process.log();
    for route in ["", "/resources", "/diff", "/diff?format=json", "/manifests", "/log"] {
        shown += &job.get(route).await.text;
    }
    for file in w.server.data_dir().read_dir().unwrap() {
        shown += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    for word in words {
        assert!(!shown.contains(word), "{word} is shown: {}", job.diff().await);
    }
}

#[tokio::test]
async fn manifests_are_decrypted_masked_and_kept_to_their_namespaces() {
    let key = Key::new();
    let w = key.world().await;
    let admin = as_caller(&w, "admin");
    let plain = documents([
        &settings("Secret", "db", &format!("password: {PASSWORD}")),
        &settings("ConfigMap", "a", "tide: q7z\nurl: db://app:another-long-value@db"),
    ]);
    for only in ["^(data|stringData)$", ".*"] {
        let encrypted = key.encrypt("app.yaml", only, &plain);
        let as_saved_on_windows = format!("\u{feff}{}", encrypted.replace('\n', "\r\n"));
        assert_hidden(
            &w,
            &admin.deploy("release=app", as_saved_on_windows.into_bytes()).await,
            &[PASSWORD, "tide: q7z", "another-long-value"],
        )
        .await;
        assert_eq!(secret_value(&w.live("secret/db").await, "password"), PASSWORD);
        assert_eq!(w.live("cm/a").await["data"]["tide"], "q7z");
    }
    assert_eq!(admin.deploy("release=app&from=current&action=diff", "").await["changed"], false);

    let encrypted = key.encrypt("app.yaml", "^(data|stringData)$", &plain);
    admin
        .run("namespace=default", encrypted.clone().into_bytes())
        .await
        .failed("invalid_manifest", "serves the namespace default");
    admin
        .run("namespace=default&from=default/NS/app", "")
        .await
        .failed("invalid_manifest", "serves the namespace default");
    admin
        .run("", encrypted.replace("name: db", "name: other").into_bytes())
        .await
        .failed("invalid_manifest", "has been changed");
    let elsewhere =
        key.encrypt("a.json", ".*", config_map("a", "low").with("metadata.namespace", "default"));
    admin
        .run("", elsewhere.into_bytes())
        .await
        .failed("forbidden", "does not serve the namespace default");
    let foreign = tar(&[("team/secret.enc.yaml", &Key::new().encrypt("app.yaml", ".*", &plain))]);
    admin.run("", foreign).await.failed(
        "invalid_manifest",
        "team/secret.enc.yaml: it is encrypted with SOPS, and the server has no key",
    );
}

#[tokio::test]
async fn a_chart_gets_decrypted_values_and_shows_them_in_no_form() {
    let key = Key::new();
    let w = key.world().await;
    let (admin, reviewer) = (as_caller(&w, "admin"), as_caller(&w, "reviewer"));
    let values = key.encrypt(
        "values.yaml",
        "^(greeting|pin)$",
        format!("greeting: {PASSWORD}\npin: 739\nlevel: readable"),
    );
    let entries = "whole: {{ .Values.greeting }}\npiece: x{{ substr 0 5 .Values.greeting | upper }}x\npin: p{{ .Values.pin }}p\nlevel: {{ .Values.level }}";
    let chart = Chart::of(settings("ConfigMap", "a", entries))
        .with("templates/NOTES.txt", "Use {{ .Values.greeting }}.");
    let words = [PASSWORD, "xSWORDx", "p739p"];
    assert_hidden(&w, &chart.deploy(&reviewer, "action=diff", &values).await, &words).await;
    let job = chart.deploy(&admin, "", &values).await;
    assert_hidden(&w, &job, &words).await;
    assert_has(&job.diff().await, "level: readable");
    assert_eq!(
        w.live("cm/a").await["data"],
        json!({"whole": PASSWORD, "piece": "xSWORDx", "pin": "p739p", "level": "readable"})
    );
    chart.is_stable(&admin, &values).await;

    let guessing = Chart::of(settings(
        "ConfigMap",
        "a",
        r#"{{ if hasPrefix "sword" .Values.greeting }}right{{ else }}wrong{{ end }}: guess"#,
    ));
    assert_has(&guessing.deploy(&reviewer, "action=diff", &values).await.diff().await, "wrong");
    for client in [&admin, &reviewer] {
        let failing = Chart::of("{{ fail (print .Values.greeting) }}")
            .run(client, "action=diff", &values)
            .await;
        assert!(!failing.failed("render_failed", "***").error().contains(PASSWORD));
    }
    let listed =
        key.encrypt("list.yaml", ".*", format!("list:\n  # a comment\n  - {PASSWORD}\n  - other"));
    let printing = Chart::of(settings(
        "ConfigMap",
        "a",
        "all: x{{ toJson .Values | upper | replace \"\\\"\" \"\" }}",
    ));
    assert_hidden(
        &w,
        &printing.deploy(&reviewer, "action=diff", &listed).await,
        &[&PASSWORD.to_uppercase()],
    )
    .await;
    let as_one_piece = key.encrypt("values.enc", ".*", format!("greeting: {PASSWORD}"));
    printing
        .run(&reviewer, "action=diff", &as_one_piece)
        .await
        .failed("invalid_manifest", "as binary");
    let without_it = Chart::of(settings("ConfigMap", "a", "level: readable"))
        .deploy(&admin, "action=diff", "")
        .await;
    assert_hidden(&w, &without_it, &[PASSWORD]).await;
    let leaking =
        Chart::of(config_map("b", "{{ .Values.greeting }}").with("metadata.namespace", "default"));
    leaking
        .run(&admin, "", &values)
        .await
        .failed("forbidden", "does not serve the namespace default");
}

#[tokio::test]
async fn an_overlay_gets_the_files_that_it_uses_decrypted() {
    let key = Key::new();
    let w = key.world().await;
    let files = tar(&[
        (
            "prod/kustomization.yaml",
            "resources: [../base]\nsecretGenerator: [{name: env, envs: [db.env], files: [pem=key.pem], options: {disableNameSuffixHash: true}}]",
        ),
        ("prod/db.env", &key.encrypt("db.env", ".*", format!("PASSWORD={PASSWORD}\n"))),
        ("prod/key.pem", &key.encrypt("key.pem", ".*", "a whole file\n")),
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", &key.encrypt("a.yaml", "^data$", config_map("a", "another-long-value"))),
        ("staging/a.yaml", &Key::new().encrypt("a.yaml", "^data$", config_map("a", "low"))),
    ]);
    let reviewer = as_caller(&w, "reviewer");
    let refused =
        reviewer.run("action=diff&path=prod", files.clone()).await.failed("forbidden", "`deploy`");
    reviewer
        .run(&format!("action=diff&from={}", refused.id()), "")
        .await
        .failed("forbidden", "`deploy`");
    assert_hidden(
        &w,
        &as_caller(&w, "admin").deploy("path=prod", files).await,
        &[PASSWORD, "another-long-value"],
    )
    .await;
    let secret = w.live("secret/env").await;
    assert_eq!(
        [secret_value(&secret, "PASSWORD"), secret_value(&secret, "pem")],
        [PASSWORD, "a whole file\n"]
    );
    assert_eq!(w.live("cm/a").await["data"]["tide"], "another-long-value");
}

#[tokio::test]
async fn with_no_key_ciphertext_is_refused_by_name_and_never_deployed() {
    let (key, w) = (Key::new(), World::new().await);
    let chart = Chart::of(settings("ConfigMap", "a", "tide: {{ .Values.greeting }}"));
    let values = key.encrypt("values.yaml", ".*", "greeting: hello");
    chart
        .run(&w, "", &values)
        .await
        .failed("invalid_manifest", "values.yaml: it is encrypted with SOPS");
    chart
        .clone()
        .with("values.yaml", &values)
        .run(&w, "", "")
        .await
        .failed("invalid_manifest", "values.yaml: it is encrypted with SOPS");
    Chart::of(key.encrypt("a.yaml", "^data$", config_map("a", "low")))
        .run(&w, "", "")
        .await
        .failed("render_failed", "encrypted with SOPS");
    assert_eq!(w.find("cm/a").await, None);
}

#[tokio::test]
async fn a_status_shows_no_decrypted_value() {
    let key = Key::new();
    let w = key.world().await;
    let admin = as_caller(&w, "admin");
    let plain = settings("ConfigMap", "a", &format!("tide: q7z\nword: {PASSWORD}"));
    admin.deploy("release=app", key.encrypt("app.yaml", "^data$", plain).into_bytes()).await;
    w.kubectl(
        &format!(
            "patch cm/a -p {}",
            json!({"data": {"tide": "k3x", "word": null, "moved": PASSWORD}})
        ),
        "",
    )
    .await;
    let status = crate::status::status(&admin, "app").await;
    let drift = items(&status["resources"][0]["drift"]).iter();
    assert_eq!(
        drift
            .map(|drift| json!([drift["path"], drift["expected"], drift["live"]]))
            .collect::<Value>(),
        json!([
            ["data.moved", null, "***"],
            ["data.tide", "***", "***"],
            ["data.word", "***", null]
        ])
    );
}

#[tokio::test]
async fn a_status_masks_a_value_that_only_a_hook_has_decrypted() {
    let key = Key::new();
    let w = key.world().await;
    let admin = as_caller(&w, "admin");
    let hook = |name: &str, word: &str| {
        config_map(name, word).annotated("argocd.argoproj.io/hook", "PreSync")
    };
    let encrypted = key.encrypt("c.json", "^data$", hook("encrypted", PASSWORD));
    let plain = json!([hook("first", "low"), config_map("a", &format!("db://u:{PASSWORD}@host"))])
        .to_string();
    admin.deploy("release=app", tar(&[("a.json", &plain), ("c.json", &encrypted)])).await;
    w.kubectl(r#"patch cm/a cm/encrypted -p {"data":{"tide":"low"}}"#, "").await;
    let status = crate::status::status(&admin, "app").await;
    let drift = items(&status["resources"]).iter().flat_map(|object| items(&object["drift"]));
    assert_eq!(Vec::from_iter(drift.map(|it| text(&it["expected"]))), ["***", "db://u:***@host"]);
}
