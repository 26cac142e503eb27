//! Running landfall: backups, TLS, and the files in `deploy/`.

use crate::harness::https::IDENTITY;
use crate::shell::exits;
use crate::world::*;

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
    assert_has(&landfall(&command).1, "name a new file");
    let (key, bytes) = (
        std::fs::read_to_string(data.join("landfall.key")).unwrap(),
        std::fs::read(&backup).unwrap(),
    );
    for needle in [key.trim().as_bytes(), &hex::decode(key.trim()).unwrap()] {
        assert!(!bytes.windows(needle.len()).any(|window| window == needle));
    }

    w.server.process.kill();
    w.server.command.env("LANDFALL_DATABASE_URL", format!("sqlite://{}", backup.display()));
    assert_has(&w.server.failed_start().await, "its key is not at");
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

/// Restricts its pods, and makes a volume for landfall's claim.
async fn prepare_namespace(w: &World) {
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"}}});
    w.patch("/api/v1/namespaces/NS", restricted).await;
    let disk = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/simulated"}, "claimRef": {"namespace": "NS", "name": "landfall"}});
    w.deploy("", object("v1", "PersistentVolume", "NS").with("spec", disk)).await;
}

#[tokio::test]
async fn landfall_installs_itself_and_works_under_its_own_service_account() {
    for (folder, is_cluster_wide) in [("base", true), ("namespaced", false)] {
        let mut w = World::new().await;
        prepare_namespace(&w).await;
        let installed = w.deploy("path=test", installation(folder, &w.ns, "", "")).await;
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
            let container = json!({"name": "main", "image": image, "readinessProbe": {"tcpSocket": {"port": 80}}, "securityContext": pod_spec["containers"][0]["securityContext"]});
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

#[tokio::test]
async fn the_replicated_overlay_runs_three_pods_with_no_disk() {
    let w = World::new().await;
    let restricted = json!({"pod-security.kubernetes.io/warn": "restricted"});
    w.patch("ns/NS", json!({"metadata": {"labels": restricted}})).await;
    // Its cluster-wide objects have the same names as the base's.
    let renamed = installation("replicated", &w.ns, "", &format!("nameSuffix: -{}", w.ns));
    let installed = w.deploy("path=test", renamed).await;
    assert_eq!((&installed["verified"], installed.warnings().as_str()), (&json!(true), ""));
    assert_eq!((w.names("pod").await.len(), w.names("pvc").await.len()), (3, 0));
    let pod = w.pod_with("landfall").await;
    assert_has(&pod["spec"]["containers"][0]["env"].to_string(), "LANDFALL_DATABASE_URL");
}

#[tokio::test]
async fn the_chart_deploys_through_landfall_and_moves_to_replicas_without_losing_its_disk() {
    let w = World::new().await;
    prepare_namespace(&w).await;
    w.deploy("", secret("keys", "unused").with("stringData.database-url", "unused")).await;
    let values = json!({
        "image": {"repository": "example.test/landfall"},
        "config": "[callers.admin]\nallow = ['read']",
        "ingress": {"enabled": true, "host": "landfall.example.test"},
    });
    w.files.write("values.yaml", values.to_string());
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    let flags = format!("-f '{chart}' --values values.yaml -n NS --release landfall --prune");
    // No controller gives the Ingress an address.
    let deploy = async |more: &str| {
        let line = format!("landfall deploy {flags} --no-wait Ingress -o json {more}");
        let job = w.job(serde_json::from_str(&exits(&w, 0, &line).await.0).unwrap());
        job.warnings()
    };

    assert_eq!(deploy("").await, "");
    w.await_access("landfall", json!({"verb": "create", "resource": "namespaces"})).await;
    exits(&w, 0, &format!("landfall diff {flags}")).await;

    let disk = w.uid("pvc/landfall").await;
    deploy("--allow-data-loss --set replicas=3,secretName=keys,database.secretName=keys").await;
    assert_eq!(w.live("deploy/landfall").await["status"]["readyReplicas"], 3);
    let kept = w.live("pvc/landfall").await["metadata"].clone();
    assert_eq!((&kept["uid"], &kept["deletionTimestamp"]), (&disk, &Value::Null));
}
