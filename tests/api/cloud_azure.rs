//! AKS, ACR and Key Vault, against a stub that is written from their specifications.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::cloud::*;
use crate::real_hosts::{pairs, push};
use crate::sops::assert_hidden;
use crate::stub::Stub;
use crate::world::*;

const TENANT: &str = "00000000-0000-4000-8000-00000000000a";
const POD: &str = "00000000-0000-4000-8000-00000000000b";
const TEAM: &str = "00000000-0000-4000-8000-00000000000c";
const REFRESH_TOKEN: &str = "the-registrys-refresh-token";

/// The audience of a token is its client and its scope.
#[derive(Clone)]
struct Azure {
    tokens: Tokens,
    vault: Vault,
    life: Duration,
    assertions: Arc<Mutex<Vec<String>>>,
}

impl Azure {
    async fn start(life: Duration) -> (Self, Stub) {
        let (tokens, vault, assertions) = Default::default();
        let azure = Self { tokens, vault, life, assertions };
        let routes = Router::new()
            .route(&format!("/{TENANT}/oauth2/v2.0/token"), post(entra))
            .route("/oauth2/exchange", post(exchange))
            .route("/oauth2/token", get(registry_token))
            .route("/keys/{name}/{version}/decrypt", post(decryption));
        (azure.clone(), Stub::with(routes.with_state(azure)).await)
    }
}

async fn run_on_aks(w: &mut World, stub: &Stub, config: &str) {
    let variables = [
        ("AZURE_AUTHORITY_HOST", &*format!("{}/", stub.url)),
        ("AZURE_TENANT_ID", TENANT),
        ("AZURE_CLIENT_ID", POD),
        ("AZURE_FEDERATED_TOKEN_FILE", &mounted(w, "token", "first-of-the-pod")),
    ];
    run_in_pod(w, config, &variables).await;
}

async fn entra(State(azure): State<Azure>, form: String) -> Reply {
    let form = pairs(&form);
    let (client, assertion) = (&form["client_id"], &form["client_assertion"]);
    azure.assertions.lock().unwrap().push(assertion.clone());
    if form["grant_type"] != "client_credentials"
        || form["client_assertion_type"] != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        || ![POD, TEAM].contains(&client.as_str())
    {
        let why = format!("AADSTS70021: nothing is federated with {assertion}");
        return refusal(400, json!({"error": "invalid_request", "error_description": why}));
    }
    let token = azure.tokens.issue(&format!("{client} {}", form["scope"]), azure.life);
    Ok(Json(
        json!({"token_type": "Bearer", "access_token": token, "expires_in": azure.life.as_secs()}),
    ))
}

async fn exchange(State(azure): State<Azure>, headers: HeaderMap, form: String) -> Reply {
    let (form, audience) =
        (pairs(&form), format!("{POD} https://containerregistry.azure.net/.default"));
    if form["grant_type"] == "access_token"
        && headers["host"] == form["service"]
        && azure.tokens.holds(&form["access_token"], &audience)
    {
        return Ok(Json(json!({"refresh_token": REFRESH_TOKEN})));
    }
    refusal(401, json!({"errors": [{"code": "UNAUTHORIZED", "message": "no such token"}]}))
}

async fn registry_token(headers: HeaderMap) -> Reply {
    if authorization(&headers) == basic("00000000-0000-0000-0000-000000000000", REFRESH_TOKEN) {
        return Ok(Json(json!({"access_token": "to-pull"})));
    }
    refusal(401, json!({"errors": [{"code": "UNAUTHORIZED"}]}))
}

async fn decryption(
    State(azure): State<Azure>,
    Path((name, version)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    let is_right =
        azure.tokens.holds(bearer(&headers), &format!("{TEAM} https://vault.azure.net/.default"))
            && pairs(uri.query().unwrap()).contains_key("api-version")
            && request["alg"] == "RSA-OAEP-256";
    match azure.vault.unwrap(&format!("{name}/{version}"), &request["value"], URL_SAFE_NO_PAD) {
        Some(value) if is_right => Ok(Json(json!({"value": value}))),
        _ => refusal(400, json!({"error": {"code": "BadParameter", "message": "it is not valid"}})),
    }
}

#[tokio::test]
async fn aks_gets_a_token_that_is_renewed_with_the_pods_newest() {
    let (mut w, (azure, stub)) = (World::new().await, Azure::start(SHORT_LIFE).await);
    azure.tokens.open_cluster(&w, &format!("{POD} 6dae42f8-4368-4678-94ff-3960e28e3630/.default"));
    let config = cluster_table(&w, "identity = 'azure'");
    run_on_aks(&mut w, &stub, &config).await;
    w.deploy("", config_map("a", "low")).await;
    mounted(&w, "token", "second-of-the-pod");
    azure.tokens.assert_renewed_in_time(&w, "", &config_map("a", "low").to_string()).await;
    assert_eq!(azure.assertions.lock().unwrap()[..2], ["first-of-the-pod", "second-of-the-pod"]);
}

#[tokio::test]
async fn acr_exchanges_the_token_and_a_refusal_is_quoted_without_it() {
    let (mut w, (azure, stub)) = (World::new().await, Azure::start(HOUR).await);
    let challenge = format!(r#"Bearer realm="{}/oauth2/token",service="acr""#, stub.url);
    stub.answer("/v2/", 401, &[("www-authenticate", &challenge)], "");
    push(&stub, "1.0.0", "1.0.0");
    let source = format!("oci = '{}/charts'\nidentity = 'azure'", stub.url);
    let config = format!("[sources.acr]\n{source}\n[sources.other]\n{source}\nrole = '{TENANT}'");
    run_on_aks(&mut w, &stub, &config).await;

    let job = w.deploy("source=acr/web&ref=1.0.0", "").await;
    assert_eq!(stub.logins().last().unwrap().as_deref(), Some("Bearer to-pull"));
    azure.tokens.assert_hidden(&w, &job).await;
    let job = w.run("source=other/web&ref=1.0.0", "").await.failed("fetch_failed", "AADSTS70021");
    assert_hidden(&w, &job, &["first-of-the-pod", REFRESH_TOKEN]).await;
}

#[tokio::test]
async fn key_vault_is_asked_only_at_the_configured_address_and_for_the_bound_key() {
    let (mut w, (azure, stub)) = (World::new().await, Azure::start(HOUR).await);
    let elsewhere = Stub::start().await;
    let encrypt = |stored: &str, vault: &Stub, name: &str, version: &str| {
        let entry = json!({"vault_url": vault.url, "name": name, "version": version});
        azure.vault.encrypt(stored, "azure_kv", entry).to_string()
    };
    let config = format!(
        "[sops.shop]\nidentity = 'azure'\nrole = '{TEAM}'\nkms_keys = ['{}/keys/shop']\nnamespaces = ['NS']",
        stub.url
    );
    run_on_aks(&mut w, &stub, &config).await;

    let job = assert_decrypted_only_here(&w, &encrypt("shop/0a1b", &stub, "shop", "0a1b")).await;
    azure.tokens.assert_hidden(&w, &job).await;
    for file in [
        encrypt("other/0a1b", &stub, "other", "0a1b"),
        encrypt("other/0a1b", &stub, "shop", "../other/0a1b"),
        encrypt("shop/0a1b", &elsewhere, "shop", "0a1b"),
    ] {
        w.run("", verbatim(&file))
            .await
            .failed("invalid_manifest", "has no key for it that serves");
    }
    assert_eq!(elsewhere.logins(), []);
}
