//! GKE, Artifact Registry and Cloud KMS, against a stub that is written from their specifications.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::cloud::*;
use crate::real_hosts::{pairs, push};
use crate::stub::Stub;
use crate::world::*;

const ACCOUNT: &str = "deployer@shop.iam.gserviceaccount.com";
const KEYS: &str = "projects/shop/locations/global/keyRings/sops/cryptoKeys";
const POOL: &str =
    "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pods/providers/own";
const SCOPES: [&str; 2] = [
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
];

/// The audience of a token is whom it stands for: `pod` or the account.
#[derive(Clone)]
struct Google {
    tokens: Tokens,
    vault: Vault,
    life: Duration,
}

impl Google {
    async fn start(life: Duration) -> (Self, Stub) {
        let google = Self { tokens: Tokens::default(), vault: Vault::default(), life };
        let routes = Router::new()
            .route("/computeMetadata/v1/instance/service-accounts/default/token", get(metadata))
            .route("/sts/v1/token", post(federation))
            .route("/iam/v1/projects/-/serviceAccounts/{method}", post(impersonation))
            .route("/kms/v1/{*method}", post(decryption))
            .route("/v2/token", get(registry_token));
        (google.clone(), Stub::with(routes.with_state(google)).await)
    }

    fn pods_token(&self) -> Reply {
        let token = self.tokens.issue("pod", self.life);
        Ok(Json(
            json!({"access_token": token, "expires_in": self.life.as_secs(), "token_type": "Bearer"}),
        ))
    }
}

async fn run_on_gke(w: &mut World, stub: &Stub, config: &str) {
    let variables = [
        ("GCE_METADATA_HOST", stub.url.trim_start_matches("http://")),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS", &format!("{}/iam/", stub.url)),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS", &format!("{}/kms/", stub.url)),
    ];
    run_in_pod(w, config, &variables).await;
}

fn error(status: u16, message: &str) -> Reply {
    refusal(status, json!({"error": {"code": status, "message": message}}))
}

async fn metadata(State(google): State<Google>, uri: Uri, headers: HeaderMap) -> Reply {
    let is_right = headers.get("metadata-flavor").is_some_and(|flavor| flavor == "Google")
        && pairs(uri.query().unwrap())["scopes"] == SCOPES.join(",");
    if is_right { google.pods_token() } else { error(403, "no such flavor or scopes") }
}

async fn federation(State(google): State<Google>, form: String) -> Reply {
    let form = pairs(&form);
    let is_right = form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
        && [&form["audience"], &form["subject_token"]] == [POOL, "of-the-pod"]
        && form["scope"] == SCOPES.join(" ");
    if is_right { google.pods_token() } else { refusal(400, json!({"error": "invalid_grant"})) }
}

async fn impersonation(
    State(google): State<Google>,
    Path(method): Path<String>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    if !google.tokens.holds(bearer(&headers), "pod")
        || method != format!("{ACCOUNT}:generateAccessToken")
        || request["scope"] != json!(SCOPES)
    {
        return error(403, &format!("{} may not get an access token", bearer(&headers)));
    }
    let end = jiff::Timestamp::now() + google.life;
    Ok(Json(json!({"accessToken": google.tokens.issue(ACCOUNT, google.life), "expireTime": end})))
}

async fn decryption(
    State(google): State<Google>,
    Path(method): Path<String>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    if !google.tokens.holds(bearer(&headers), ACCOUNT) {
        return error(403, "permission denied");
    }
    let key = method.strip_suffix(":decrypt").unwrap();
    match google.vault.unwrap(key, &request["ciphertext"], STANDARD) {
        Some(plaintext) => Ok(Json(json!({"plaintext": plaintext}))),
        None => error(400, "the ciphertext is invalid"),
    }
}

async fn registry_token(State(google): State<Google>, headers: HeaderMap) -> Reply {
    let login = STANDARD.decode(authorization(&headers).trim_start_matches("Basic ")).unwrap();
    match String::from_utf8(login).unwrap().strip_prefix("oauth2accesstoken:") {
        Some(token) if google.tokens.holds(token, "pod") => Ok(Json(json!({"token": "to-pull"}))),
        _ => error(401, "unauthorized"),
    }
}

#[tokio::test]
async fn gke_gets_the_pods_token_which_is_renewed_in_time() {
    let (mut w, (google, stub)) = (World::new().await, Google::start(SHORT_LIFE).await);
    google.tokens.open_cluster(&w, "pod");
    let config = cluster_table(&w, "identity = 'gcp'");
    run_on_gke(&mut w, &stub, &config).await;
    google.tokens.assert_renewed_in_time(&w, "", &config_map("a", "low").to_string()).await;
}

#[tokio::test]
async fn outside_gke_a_federation_file_gives_the_token_and_a_stored_key_does_not() {
    let (mut w, (google, stub)) = (World::new().await, Google::start(HOUR).await);
    google.tokens.open_cluster(&w, "pod");
    let federation = json!({
        "type": "external_account",
        "audience": POOL,
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/sts/v1/token", stub.url),
        "credential_source": {"file": mounted(&w, "token", "of-the-pod"), "format": {"type": "text"}},
    });
    let key = json!({"type": "service_account", "client_email": ACCOUNT, "private_key": "a-key"});
    let (config, file) =
        (cluster_table(&w, "identity = 'gcp'"), mounted(&w, "google.json", &key.to_string()));
    run_in_pod(&mut w, &config, &[("GOOGLE_APPLICATION_CREDENTIALS", &file)]).await;
    w.run("", config_map("a", "low")).await.failed("cluster_auth", "and not a key");
    mounted(&w, "google.json", &federation.to_string());
    w.deploy("timeout=20s", config_map("a", "low")).await;
}

#[tokio::test]
async fn artifact_registry_alone_is_given_the_token_which_all_sources_share() {
    let (mut w, (google, stub)) = (World::new().await, Google::start(HOUR).await);
    let (elsewhere, misleading) = (Stub::start().await, Stub::start().await);
    for (registry, service) in [(&stub, &stub), (&misleading, &elsewhere)] {
        let challenge = format!(r#"Bearer realm="{}/v2/token""#, service.url);
        registry.answer("/v2/", 401, &[("www-authenticate", &challenge)], "");
    }
    push(&stub, "1.0.0", "1.0.0");
    let source = |name: &str, registry: &Stub| {
        format!("[sources.{name}]\noci = '{}/charts'\nidentity = 'gcp'\n", registry.url)
    };
    let config = [source("a", &stub), source("b", &stub), source("c", &misleading)].concat()
        + &source("d", &stub)
        + "role = 'other@shop.iam.gserviceaccount.com'";
    run_on_gke(&mut w, &stub, &config).await;

    for name in ["a", "b"] {
        w.deploy(&format!("source={name}/web&ref=1.0.0&release=app"), "").await;
    }
    assert_eq!(stub.logins().last().unwrap().as_deref(), Some("Bearer to-pull"));
    w.run("source=c/web&ref=1.0.0", "").await.failed("fetch_failed", "goes to no other host");
    assert_eq!((elsewhere.logins(), google.tokens.count()), (Vec::new(), 1));
    let job = w.run("source=d/web&ref=1.0.0", "").await.failed("fetch_failed", "*** may not get");
    google.tokens.assert_hidden(&w, &job).await;
}

#[tokio::test]
async fn cloud_kms_decrypts_as_the_role_and_only_with_the_bound_key() {
    let (mut w, (google, stub)) = (World::new().await, Google::start(HOUR).await);
    let [own, foreign] = ["shop", "other"].map(|name| {
        let key = format!("{KEYS}/{name}");
        google.vault.encrypt(&key, "gcp_kms", json!({"resource_id": key})).to_string()
    });
    let config = format!(
        "[sops.shop]\nidentity = 'gcp'\nrole = '{ACCOUNT}'\nkms_keys = ['{KEYS}/shop']\nnamespaces = ['NS']"
    );
    run_on_gke(&mut w, &stub, &config).await;

    let job = assert_decrypted_only_here(&w, &own).await;
    google.tokens.assert_hidden(&w, &job).await;
    w.run("", verbatim(&foreign)).await.failed("invalid_manifest", "has no key for it that serves");
    let relabelled = foreign.replace("cryptoKeys/other", "cryptoKeys/shop");
    w.run("", verbatim(&relabelled)).await.failed("render_failed", "the ciphertext is invalid");
}
