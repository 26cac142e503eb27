//! A secret value stays masked for as long as a live object may have it, and in pieces too.

use crate::callers::as_caller;
use crate::chart::{documents, settings};
use crate::sops::{Key, assert_hidden};
use crate::world::*;

const VALUE: &str = "spec.template.spec.containers[0].env[0].value";

fn with_variable(workload: Value, value: &str) -> Value {
    workload.with("spec.template.spec.containers.0.env", json!([{"name": "WORD", "value": value}]))
}

#[tokio::test]
async fn a_decrypted_value_in_a_live_object_is_masked_by_every_job() {
    let key = Key::new();
    let w = key.world().await;
    let admin = as_caller(&w, "admin");
    let web = with_variable(deployment("web", "{{ .Values.image }}"), "{{ .Values.password }}");
    let extra =
        config_map("extra", "{{ .Values.password }}").with("data.short", "{{ .Values.pin }}");
    let (web, both) =
        (Chart::of(&web), Chart::of(documents([&web.to_string(), &extra.to_string()])));
    let run = async |chart: &Chart, version: u8, query: &str| {
        let plain = format!("{{password: canary-password-{version}, pin: q7z, image: 'web:1'}}");
        chart.run(&admin, query, &key.encrypt("values.yaml", "password|pin", plain)).await
    };
    let wait = async |query: &str| {
        let query = format!("action=wait&timeout=0&{query}=x");
        admin.run(&query, "").await.failed("timeout", "***")
    };

    let mut jobs = vec![run(&both, 1, "").await.succeeded()];
    jobs.push(
        run(&web, 2, "set=image=missing:1&fail_fast=0").await.failed("rollout_failed", "pull"),
    );
    jobs.push(run(&web, 3, "action=diff").await.succeeded());
    jobs.push(admin.deploy("release=app&action=rollback", "").await);
    jobs.push(run(&web, 4, "").await.succeeded());
    jobs.push(wait(&format!("resource=deploy/web&for=jsonpath={{.{VALUE}}}")).await);
    jobs.push(wait(&format!("resource=rs&all=true&for=jsonpath={{.{VALUE}}}")).await);
    jobs.push(wait("resource=cm/extra&for=jsonpath={.data.short}").await);
    let stranger = [deployment("web", "web:9"), config_map("extra", "low")];
    jobs.push(admin.deploy("release=other&action=diff&adopt=true", stranger).await);
    jobs.push(run(&web, 5, "prune=true").await.succeeded().counts(json!({"delete": 1})));

    w.kubectl("rollout undo deploy/web", "").await;
    let status = admin.get(&format!("/v1/releases/default/{}/app/status", w.ns)).await.is(200);
    assert!(status.json["drifted"] == true && !status.text.contains("canary"), "{}", status.text);
    jobs.push(admin.deploy("release=app&action=delete&resource=deploy/web", "").await);
    for job in &jobs {
        assert_hidden(&w, job, &["canary-password", "short: q7z", r#"\"q7z"#]).await;
    }
    assert_eq!(w.number_in_database("SELECT count(*) FROM memos").await, 0);
}

#[tokio::test]
async fn a_copy_of_a_secrets_value_is_masked_after_the_secret_has_changed() {
    let w = World::new().await;
    for release in ["", "release=app&"] {
        w.deploy(release, [secret("key", "canary-first"), config_map("copy", "canary-first")])
            .await;
        w.deploy(release, secret("key", "canary-second")).await;
        let diff = w.deploy(&format!("{release}action=diff"), config_map("copy", "low")).await;
        assert_hidden(&w, &diff, &["canary"]).await;
    }
    let prune = w.deploy("release=app&prune=true", secret("key", "canary-third")).await;
    let rollback = w.deploy("release=app&action=rollback", "").await;
    assert_eq!(w.live("cm/copy").await["data"]["tide"], "canary-first");
    for job in [prune, rollback] {
        assert_hidden(&w, &job, &["canary"]).await;
    }
}

#[tokio::test]
async fn an_error_quotes_no_piece_of_a_value_that_breaks_a_charts_yaml() {
    let w = World::new().await;
    w.kubectl("create secret generic vault --from-literal=word=*Zq7lookedK2mVx9", "").await;
    let given = Chart::of(settings("Secret", "login", "password: {{ .Values.password }}"));
    let looked_up = Chart::of(settings(
        "Secret",
        "login",
        r#"password: {{ (lookup "v1" "Secret" .Release.Namespace "vault").data.word | b64dec }}"#,
    ));
    for (chart, values, piece) in [
        (&given, "password: '*Zq7canaryK2mVx9pLw4'", "Zq7canaryK2mVx9pLw4"),
        (&given, "password: '*swordfish and chips'", "swordfish"),
        (&given, r#"password: "first\nZq7strayK2m: Zq7restK2m""#, "K2m"),
        (&given, r#"password: "first\n  Zq7 strayK2m: rest""#, "K2m"),
        (&looked_up, "", "Zq7lookedK2mVx9"),
    ] {
        let job = chart.run(&w, "", values).await;
        assert_eq!(job["state"], "failed", "{values}");
        assert_hidden(&w, &job, &[piece]).await;
    }
}

#[tokio::test]
async fn a_given_password_and_a_short_one_are_masked_outside_their_secrets() {
    let w = World::new().await;
    let chart = Chart::of(settings(
        "ConfigMap",
        "a",
        "url: db://{{ .Values.db.user }}:{{ .Values.db.password }}@db",
    ));
    let job = chart.deploy(&w, "set=db.user=shop-owner,db.password=canary-given", "").await;
    assert_has(&job.diff().await, "db://shop-owner:***@db");
    assert_hidden(&w, &job, &["canary-given"]).await;

    let job =
        w.deploy("", [secret("key", "hunter2"), config_map("b", "db://app:hunter2@db")]).await;
    assert_hidden(&w, &job, &["hunter2"]).await;
}

#[tokio::test]
async fn a_log_shows_no_secret_that_its_pod_reads() {
    let w = World::new().await;
    w.kubectl("create secret generic vault --from-literal=word=canary-from-elsewhere", "").await;
    let from_vault =
        json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "vault", "key": "word"}}}]);
    let web =
        deployment("web", "web-crash:1").with("spec.template.spec.containers.0.env", from_vault);
    let deploy = w.run("release=app&fail_fast=0", web).await;
    let wait = w.run("action=wait&resource=deploy/web&fail_fast=0", "").await;
    for job in [deploy, wait] {
        assert_has(text(&job.resource("web").await["diagnosis"][0]["logs"]), "***");
        assert_hidden(&w, &job, &["canary"]).await;
    }
    let status = until("a log in the status", async || {
        let status = w.get(&format!("/v1/releases/default/{}/app/status", w.ns)).await;
        status.json["resources"][0]["diagnosis"][0]["logs"].as_str().map(str::to_owned)
    });
    assert_has(&status.await, "***");
}
