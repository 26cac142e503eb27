//! The ways in which a kubeconfig reaches its cluster: token files, plugins, providers and proxies.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::cluster::kubeconfig;
use crate::harness::https::{self, IDENTITY};
use crate::harness::process::free_port;
use crate::world::*;

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

fn script(w: &World, name: &str, lines: &str) -> PathBuf {
    let path = w.files.write(name, format!("#!/bin/sh\n{lines}\n"));
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn credential(status: Value) -> Value {
    json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline() {
    let mut w = World::new().await;
    let file = w.files.write("token", format!("{}\r\n", w.cluster.token));
    w.use_credential(json!({"tokenFile": file})).await;
    w.deploy("timeout=20s", config_map("a", "low")).await;
}

#[tokio::test]
async fn a_credential_plugin_is_tried_again_and_its_output_is_not_repeated() {
    let mut w = World::new().await;
    let plugin = script(&w, "plugin", "echo canary; echo canary >&2; exit 1");
    w.use_credential(json!({"exec": {"apiVersion": EXEC_VERSION, "command": plugin}})).await;
    let job = w.submit("", config_map("a", "low")).await;
    job.says("credential plugin ended with").await;
    let working = script(
        &w,
        "plugin.new",
        &format!("echo '{}'", credential(json!({"token": w.cluster.token}))),
    );
    std::fs::rename(working, plugin).unwrap();
    assert!(!(job.end().await.succeeded().warnings() + &w.server.process.log()).contains("canary"));
}

#[tokio::test]
async fn a_credential_plugin_runs_once_until_its_token_expires() {
    let mut w = World::new().await;
    for (expiry, is_run_again) in [("2999-01-01T00:00:00Z", false), ("2001-01-01T00:00:00Z", true)]
    {
        let (runs, status) = (
            w.files.write("runs", ""),
            json!({"token": w.cluster.token, "expirationTimestamp": expiry}),
        );
        let plugin = script(
            &w,
            "plugin",
            &format!(
                r#"echo "$1 $WORD $KUBERNETES_EXEC_INFO" >>{runs:?}; echo '{}'"#,
                credential(status)
            ),
        );
        let exec = json!({"apiVersion": EXEC_VERSION, "command": plugin, "args": ["slack"], "env": [{"name": "WORD", "value": "water"}], "provideClusterInfo": true});
        w.use_credential(json!({"exec": exec})).await;
        let runs = until("as many runs as are due", async || {
            w.deploy("", config_map("a", "low")).await;
            Some(std::fs::read_to_string(&runs).unwrap())
                .filter(|runs| !is_run_again || runs.lines().count() > 1)
        })
        .await;
        assert_eq!(runs.lines().count() > 1, is_run_again, "{runs}");
        for words in ["slack water ", r#""interactive":false"#, &w.proxy.url] {
            assert_has(&runs, words);
        }
    }
}

#[tokio::test]
async fn a_missing_plugin_is_named_at_once() {
    let mut w = World::new().await;
    w.use_credential(json!({"exec": {"apiVersion": EXEC_VERSION, "command": "absent-login"}}))
        .await;
    let job = w
        .run("", config_map("a", "low"))
        .await
        .failed("cluster_auth", "`absent-login` is not installed");
    assert_eq!(job.warnings(), "");
    assert_has(&w.server.process.log(), "absent-login");
}

#[tokio::test]
async fn the_oidc_auth_provider_refreshes_an_expired_token() {
    let (mut w, port) = (World::new().await, free_port());
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "*"]}]);
    let (fresh, issuer) =
        (w.service_account("person", rules).await, format!("https://127.0.0.1:{port}"));
    let discovery = json!({"token_endpoint": format!("{issuer}/token")});
    let router = Router::new()
        .route("/.well-known/openid-configuration", get(async || Json(discovery)))
        .route("/token", post(async move || Json(json!({"id_token": fresh}))));
    https::serve(port, router).await;
    w.server.command.env("SSL_CERT_FILE", w.files.write("ca.pem", IDENTITY.cert.pem()));
    let expired = format!(
        "e30.{}.x",
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)
    );
    let config = json!({"idp-issuer-url": issuer, "client-id": "a", "client-secret": "b", "refresh-token": "c", "id-token": expired});
    w.use_credential(json!({"auth-provider": {"name": "oidc", "config": config}})).await;
    w.deploy("timeout=20s", config_map("a", "low")).await;
}

/// A proxy of either kind that connects every request to the cluster. Returns its address.
async fn tunnel(w: &World) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, upstream) =
        (listener.local_addr().unwrap().to_string(), w.cluster.url.replace("https://", ""));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&upstream).await.unwrap();
            tokio::spawn(async move {
                let mut head = vec![client.read_u8().await?];
                if head == [5] {
                    client.read_exact(&mut [0; 2]).await?;
                    client.write_all(&[5, 0]).await?;
                    client.read_exact(&mut [0; 10]).await?;
                    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
                } else {
                    while !head.ends_with(b"\r\n\r\n") {
                        head.push(client.read_u8().await?);
                    }
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                }
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    address
}

#[tokio::test]
async fn a_cluster_is_reached_through_the_proxy_that_its_kubeconfig_or_the_environment_names() {
    let mut w = World::new().await;
    let proxy = tunnel(&w).await;
    w.server.command.env("HTTPS_PROXY", &proxy).env("NO_PROXY", "127.0.0.1,");
    // Nothing listens at these addresses, so only the tunnel can get there.
    let closed = format!("https://127.0.0.1:{}", free_port());
    for (server, proxy_url) in [
        (&*closed, format!("http://{proxy}")),
        (&closed, format!("socks5://{proxy}")),
        ("https://cluster.invalid", String::new()),
    ] {
        let file: Value =
            serde_json::from_str(&kubeconfig(server, &json!({"token": w.cluster.token}))).unwrap();
        let file = file
            .with("clusters.0.cluster.proxy-url", &proxy_url)
            .with("clusters.0.cluster.tls-server-name", "127.0.0.1");
        w.files.write("kubeconfig", file.to_string());
        w.server.restart().await;
        w.deploy("timeout=20s", config_map("a", &proxy_url)).await;
    }
}

#[tokio::test]
async fn a_cluster_on_loopback_is_not_sent_to_the_environments_proxy() {
    let mut w = World::new().await;
    w.server.command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port()));
    w.server.restart().await;
    w.deploy("timeout=20s", config_map("a", "low")).await;
}
