//! The ways of real chart repositories and registries, played by stubs.

use std::os::unix::fs::PermissionsExt;

use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};

use crate::chart_sources::{chart, sha256};
use crate::git_sources::tide;
use crate::stub::Stub;
use crate::world::*;

pub fn pairs(form: &str) -> std::collections::HashMap<String, String> {
    form_urlencoded::parse(form.as_bytes()).into_owned().collect()
}

/// Puts a chart into the repository `charts/web`.
pub fn push(registry: &Stub, tag: &str, version: &str) {
    let archive = chart(version).packed();
    let layer = json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": sha256(&archive), "size": archive.len()});
    registry.answer(
        &format!("/v2/charts/web/manifests/{tag}"),
        200,
        &[],
        json!({"layers": [layer]}).to_string(),
    );
    registry.answer(&format!("/v2/charts/web/blobs/{}", sha256(&archive)), 200, &[], archive);
}

#[tokio::test]
async fn tags_are_paged_by_their_link_and_only_versions_count() {
    let tags = async |uri: Uri| match pairs(uri.query().unwrap()).get("last").map(String::as_str) {
        None => {
            let link = [("link", r#"</v2/charts/web/tags/list?last=opaque%3D&n=2>; rel="next""#)];
            Ok((link, json!({"tags": ["1.0.0", "20221116"]}).to_string()))
        }
        Some("opaque=") => {
            Ok(([("x-last", "")], json!({"tags": ["1.4.0", "9", "2024.01.15"]}).to_string()))
        }
        Some(_) => Err(StatusCode::METHOD_NOT_ALLOWED),
    };
    let registry =
        Stub::with(axum::Router::new().route("/v2/charts/web/tags/list", get(tags))).await;
    push(&registry, "1.4.0", "1.4.0");
    push(&registry, "20221116", "0.0.1");
    let w = World::configured(&format!("[sources.images]\noci = '{}/charts'", registry.url)).await;
    for (reference, expected) in
        [("", "1.4.0"), ("&ref=%3E%3D1.0", "1.4.0"), ("&ref=20221116", "20221116")]
    {
        assert_eq!(
            w.deploy(&format!("source=images/web{reference}"), "").await["origin"]["version"],
            expected
        );
    }
}

#[tokio::test]
async fn a_refresh_token_is_exchanged_and_a_busy_token_service_is_not_blamed_on_the_login() {
    let exchange = async |form: String| {
        let form = pairs(&form);
        let sent =
            ["grant_type", "refresh_token", "service", "scope"].map(|key| form[key].as_str());
        match sent {
            ["refresh_token", "refresh-me", "Registry", "repository:charts/web:pull"] => {
                Ok(r#"{"access_token": "granted"}"#)
            }
            _ => Err(StatusCode::TOO_MANY_REQUESTS),
        }
    };
    let registry = Stub::with(axum::Router::new().route("/Token", post(exchange))).await;
    let challenge = format!(r#"Bearer realm="{}/Token",service="Registry""#, registry.url);
    registry.answer("/v2/", 401, &[("www-authenticate", &challenge)], "");
    push(&registry, "1.0.0", "1.0.0");
    let config =
        format!("[sources.images]\noci = '{}/charts'\ncredential_helper = 'test'", registry.url);
    let mut w = World::configured(&config).await;
    let script =
        format!("#!/bin/sh\necho '{}'\n", json!({"Username": "<token>", "Secret": "refresh-me"}));
    std::fs::set_permissions(
        w.files.write("bin/docker-credential-test", script),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let path = std::env::join_paths([&w.files.join("bin"), crate::harness::tools::folder()]);
    w.server.command.env("PATH", path.unwrap());
    w.server.restart().await;

    w.deploy("source=images/web&ref=1.0.0", "").await;
    assert_eq!(registry.logins().last().unwrap().as_deref(), Some("Bearer granted"));
    w.run("source=images/other&ref=1.0.0", "").await.failed("fetch_failed", "answers 429");
}

#[tokio::test]
async fn an_index_may_point_to_a_registry_have_builds_and_be_wrong_about_a_digest() {
    let (repository, registry) = (Stub::start().await, Stub::start().await);
    push(&registry, "4.0.0", "4.0.0");
    repository.answer("/a.tgz", 200, &[], chart("5.0.0+aaa").packed());
    let in_registry = format!("{}/charts/web:4.0.0", registry.url.replace("http", "oci"));
    let index = json!({"entries": {"web": [
        {"version": "4.0.0", "urls": [in_registry], "digest": &sha256(&chart("4.0.0").packed())[7..]},
        {"version": "5.0.0+aaa", "urls": ["a.tgz"], "digest": "0000"},
    ]}});
    repository.answer("/index.yaml", 200, &[], index.to_string());
    let (url, token) = (&repository.url, repository.files.write("token", "hunter2hunter2"));
    let config = format!(
        "[sources.strict]\nhelm = '{url}'\ntoken_file = '{}'\n[sources.lax]\nhelm = '{url}'\ncheck_digests = false",
        token.display()
    );
    let w = World::configured(&config).await;

    w.deploy("source=strict/web&ref=4.x", "").await;
    assert_eq!(tide(&w).await, "4.0.0-low");
    assert!(registry.logins().iter().all(Option::is_none));
    w.run("source=strict/web", "").await.failed("fetch_failed", "check_digests = false");
    w.deploy("source=lax/web&ref=5.0.0", "").await;
    w.run("source=lax/web&ref=5.0.0%2Bccc", "")
        .await
        .failed("fetch_failed", "no version fits 5.0.0+ccc");
}

#[tokio::test]
async fn a_token_file_that_is_replaced_is_read_again() {
    let repository = Stub::start().await;
    repository.serve_charts(&[("web", "1.0.0", &chart("1.0.0"))]);
    let token = repository.files.write("token", "first-token");
    let config = format!(
        "[sources.charts]\nhelm = '{}'\ntoken_file = '{}'",
        repository.url,
        token.display()
    );
    let w = World::configured(&config).await;
    repository.files.write("token", "second-token");
    until("the reload", async || w.server.process.log().contains("reloaded").then_some(())).await;
    w.deploy("source=charts/web", "").await;
    assert_eq!(repository.logins(), vec![Some("Bearer second-token".to_owned()); 2]);
}
