//! Running landfall: metrics, retention, backups, TLS, and the files in `deploy/`.

use std::process::Command;

use crate::harness::https::IDENTITY;
use crate::world::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

fn landfall(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(PROGRAM).args(arguments).output().unwrap();
    (
        output.status.success(),
        String::from_utf8(if output.status.success() { output.stdout } else { output.stderr })
            .unwrap(),
    )
}

#[tokio::test]
async fn metrics_count_outcomes_phases_the_queue_and_requests() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    w.run("", config_map("a", "low").with("typo", 1)).await;
    w.submit("release=a", deployment("web", "web-stuck:1")).await.says("waiting until").await;
    w.submit("release=a", config_map("b", "low")).await.says("queued behind").await;
    let metrics = w.get("/metrics").await.is(200).text;
    for line in [
        r#"landfall_jobs_total{cluster="default",action="deploy",state="succeeded",code=""} 1"#,
        r#"landfall_jobs_total{cluster="default",action="deploy",state="failed",code="invalid_manifest"} 1"#,
        r#"landfall_phase_duration_seconds_count{phase="diff"} 3"#,
        r#"landfall_queue_depth{state="queued"} 1"#,
        r#"landfall_queue_depth{state="running"} 1"#,
        r#"landfall_cluster_requests_total{cluster="default",method="PATCH",code="201"} 4"#,
        "landfall_queue_oldest_age_seconds ",
    ] {
        assert_has(&metrics, line);
    }
}

#[tokio::test]
async fn retention_spares_unfinished_jobs_and_what_a_rollback_needs() {
    let mut w = World::new().await;
    for value in ["1", "2", "3"] {
        w.deploy("release=a", config_map("a", value)).await;
    }
    for value in ["4", "5"] {
        w.deploy("release=a&action=apply", config_map("a", value)).await;
    }
    w.deploy("action=diff", config_map("b", "low")).await;
    w.run("approval=true", config_map("b", "low")).await;
    w.server.folder.write("landfall.toml", "[jobs]\nretention = '1ms'");
    w.server.restart().await;
    let revisions = async || {
        items(&w.get("/v1/jobs").await.json["items"])
            .iter()
            .map(|job| job["revision"].clone())
            .collect::<Value>()
    };
    until("the sweep", async || (revisions().await == json!([null, 5, 3, 2])).then_some(())).await;
    w.deploy("release=a&action=rollback", "").await;
    assert_eq!(w.live("cm/a").await["data"]["tide"], "3");
}

#[tokio::test]
async fn a_backup_taken_while_running_restores_with_its_key_and_not_without() {
    let mut w = World::new().await;
    for value in ["first-word", "second-word"] {
        w.deploy("release=a", secret("key", value)).await;
    }
    let running = w.submit("", deployment("web", "web-stuck:1")).await;
    running.says("waiting until").await;
    std::fs::create_dir(w.files.join("restored")).unwrap();
    let (backup, data) = (w.files.join("restored/landfall.db"), w.server.data_dir());
    let command = ["backup", backup.to_str().unwrap(), "--data-dir", data.to_str().unwrap()];
    assert_has(&landfall(&command).1, "a restore needs that key");
    assert_has(&landfall(&command).1, "File exists");
    let (key, bytes) = (
        std::fs::read_to_string(data.join("landfall.key")).unwrap(),
        std::fs::read(&backup).unwrap(),
    );
    for needle in [key.trim().as_bytes(), &hex::decode(key.trim()).unwrap()] {
        assert!(!bytes.windows(needle.len()).any(|window| window == needle));
    }

    w.server.process.kill();
    w.server.command.env("LANDFALL_DATABASE_URL", format!("sqlite://{}", backup.display()));
    assert_has(&w.server.refusal().await, "its key is not at");
    w.server.command.env("LANDFALL_SEALING_KEY_FILE", data.join("landfall.key"));
    w.server.restart().await;
    w.deploy("release=a&action=rollback", "").await;
    assert_eq!(w.live("secret/key").await["data"]["word"], "Zmlyc3Qtd29yZA==");
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    running.end().await.succeeded();
}

#[tokio::test]
async fn a_new_token_works_over_tls() {
    let mut w = World::new().await;
    let printed = landfall(&["token"]).1;
    let (token, line) = printed.split_once('\n').unwrap();
    w.server.folder.write("tls.crt", IDENTITY.cert.pem());
    w.server.folder.write("tls.key", IDENTITY.signing_key.serialize_pem());
    w.server.folder.write("landfall.toml", format!("[tls]\ncert_file = 'tls.crt'\nkey_file = 'tls.key'\n[callers.ci]\nallow = ['read', 'deploy']\n{line}"));
    w.server.restart().await;
    let secure = Client { url: w.url.replace("http:", "https:"), ..w.with_token(token) };
    assert_eq!(secure.deploy("", config_map("a", "low")).await["created_by"], "ci");
    assert!(w.request(Method::GET, "/healthz").send().await.is_err());
}

/// `deploy/`, with an overlay of the test's own that moves one of its folders to another namespace.
fn installation(folder: &str, namespace: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("deploy", DEPLOY).unwrap();
    let overlay = format!(
        "namespace: {namespace}\nresources: [../deploy/{folder}]\nsecretGenerator: [{{name: landfall, literals: ['landfall.toml='], options: {{disableNameSuffixHash: true}}}}]"
    );
    let mut header = tar::Header::new_gnu();
    header.set_size(overlay.len() as u64);
    archive.append_data(&mut header, "test/kustomization.yaml", overlay.as_bytes()).unwrap();
    archive.into_inner().unwrap()
}

#[tokio::test]
async fn landfall_installs_itself_and_works_under_its_own_account() {
    for (folder, is_cluster_wide) in [("base", true), ("namespaced", false)] {
        let mut w = World::new().await;
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"}}});
        w.patch("/api/v1/namespaces/NS", restricted).await;
        let disk = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/simulated"}, "claimRef": {"namespace": "NS", "name": "landfall"}});
        w.deploy("", object("v1", "PersistentVolume", "NS").with("spec", disk)).await;
        let installed = w.deploy("path=test", installation(folder, &w.ns)).await;
        assert_eq!((&installed["verified"], installed.warnings().as_str()), (&json!(true), ""));

        w.await_access(
            "landfall",
            json!({"namespace": w.ns, "verb": "patch", "group": "apps", "resource": "deployments"}),
        )
        .await;
        let token = w.token_of("landfall", json!({})).await;
        w.use_credential(json!({"token": token})).await;
        let pod_spec = w.live("deploy/landfall").await["spec"]["template"]["spec"].clone();
        let app = |image: &str| {
            let container = json!({"name": "main", "image": image, "securityContext": pod_spec["containers"][0]["securityContext"]});
            deployment("web", "").with(
                "spec.template.spec",
                json!({"securityContext": pod_spec["securityContext"], "containers": [container]}),
            )
        };
        w.deploy("release=shop", [app("web:1"), service("front"), secret("key", "word")]).await;
        let crashed = w
            .run("release=shop&fail_fast=0", app("web-crash:2"))
            .await
            .failed("rollout_failed", "keeps crashing");
        assert_has(text(&crashed.resource("web").await["diagnosis"][0]["logs"]), "starting main");
        w.deploy("release=shop&action=delete&all=true", "").await.counts(json!({"delete": 3}));
        let elsewhere = w.run("action=diff&namespace=default", config_map("a", "low")).await;
        assert_eq!(elsewhere["state"] == "succeeded", is_cluster_wide, "{:#}", *elsewhere);
    }
}
