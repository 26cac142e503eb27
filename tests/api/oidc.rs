//! OIDC tokens, from an issuer on loopback.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use axum::Json;
use axum::routing::get;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::harness::process::free_port;
use crate::world::*;

struct Key(&'static str, KeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(id, KeyPair::generate(KeySize::Rsa2048).unwrap())
    }

    fn published(&self) -> Value {
        let PublicKeyComponents::<Vec<u8>> { n, e } = self.1.public_key().into();
        json!({"kty": "RSA", "use": "sig", "alg": "RS256", "kid": self.0, "n": BASE64.encode(n), "e": BASE64.encode(e)})
    }

    fn sign(&self, claims: &Value) -> String {
        let message = unsigned("RS256", self.0, claims);
        let mut signature = vec![0; self.1.public_modulus_len()];
        self.1
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature)
            .unwrap();
        format!("{message}.{}", BASE64.encode(signature))
    }
}

/// One that publishes one key.
pub struct Issuer {
    pub url: String,
    key: Key,
}

impl Issuer {
    pub async fn start() -> Self {
        Self::with_routes(axum::Router::new()).await
    }

    /// They may have `/token` and `/user`.
    pub async fn with_routes(routes: axum::Router) -> Self {
        let (listener, key) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Key::new("only"));
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (discovery, keys) = (
            json!({
                "issuer": url,
                "jwks_uri": format!("{url}/keys"),
                "authorization_endpoint": url,
                "token_endpoint": format!("{url}/token"),
                "userinfo_endpoint": format!("{url}/user"),
            }),
            json!({"keys": [key.published()]}),
        );
        let router = routes
            .route("/.well-known/openid-configuration", get(async move || Json(discovery)))
            .route("/keys", get(async move || Json(keys)));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, key }
    }

    /// For the audience `landfall`. It lasts an hour, unless the claims say otherwise.
    pub fn token(&self, claims: Value) -> String {
        let expiry =
            claims["exp"].as_i64().unwrap_or_else(|| jiff::Timestamp::now().as_second() + 3600);
        self.key.sign(
            &claims.with("iss", self.url.as_str()).with("aud", "landfall").with("exp", expiry),
        )
    }
}

fn unsigned(algorithm: &str, key: &str, claims: &Value) -> String {
    format!(
        "{}.{}",
        BASE64.encode(json!({"alg": algorithm, "kid": key, "typ": "JWT"}).to_string()),
        BASE64.encode(claims.to_string())
    )
}

#[tokio::test]
async fn a_token_is_accepted_only_with_the_right_signature_issuer_audience_time_and_claims() {
    let port = free_port();
    let issuer = format!("http://127.0.0.1:{port}/realm");
    let config = format!(
        "[callers.main]\nallow = ['read', 'diff']\noidc = {{ issuer = '{issuer}', audience = 'landfall', claims = {{ repository_id = '42', ref = ['refs/heads/main', 'refs/tags/v*'] }} }}\n\
         [callers.any-branch]\nallow = ['diff']\noidc = {{ issuer = '{issuer}', audience = 'landfall', claims = {{ repository_id = 42 }} }}\n\
         [callers.people]\nallow = ['diff']\noidc = {{ issuer = '{issuer}', audience = 'portal', claims = {{ groups = 'platform' }} }}"
    );
    let w = World::configured(&config).await;
    let (first, second) = (Key::new("first"), Key::new("second"));
    let now = jiff::Timestamp::now().as_second();
    let claims = || json!({"iss": issuer, "aud": "landfall", "exp": now + 600, "repository_id": "42", "ref": "refs/heads/main"});
    let submit =
        async |token: &str| w.with_token(token).post("action=diff", config_map("a", "low")).await;
    submit(&first.sign(&claims())).await.is_problem(503, "issuer_unavailable", "keys");

    let keys = Arc::new(Mutex::new(json!({"keys": [{"kty": "unheard-of"}, first.published()]})));
    let (discovery, published) =
        (json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}), Arc::clone(&keys));
    let router = axum::Router::new()
        .route("/realm/.well-known/openid-configuration", get(async move || Json(discovery)))
        .route("/realm/keys", get(async move || Json(published.lock().unwrap().clone())));
    tokio::spawn(
        axum::serve(tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap(), router)
            .into_future(),
    );
    until("the issuer to be tried again", async || {
        (submit(&first.sign(&claims())).await.status == 202).then_some(())
    })
    .await;

    for (claims, caller) in [
        (claims(), "main"),
        (claims().with("ref", "refs/tags/v1.2").with("aud", ["other", "landfall"]), "main"),
        (claims().with("ref", "refs/heads/feature").with("repository_id", 42), "any-branch"),
        (claims().with("aud", "portal").with("groups", ["all", "platform"]), "people"),
    ] {
        assert_eq!(submit(&first.sign(&claims)).await.is(202).json["created_by"], caller);
    }
    let public_key_as_secret =
        aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, first.1.public_key().as_ref());
    let confused = unsigned("HS256", "first", &claims());
    for (token, why) in [
        (first.sign(&claims().with("repository_id", "421")), "fit no caller"),
        (first.sign(&claims().with("aud", "other")), "fit no caller"),
        (first.sign(&claims().with("aud", ())), "fit no caller"),
        (first.sign(&claims().with("exp", now - 600)), "expired"),
        (first.sign(&claims().with("exp", ())), "no expiry"),
        (first.sign(&claims().with("nbf", now + 600)), "not valid yet"),
        (first.sign(&claims().with("iss", format!("{issuer}-other"))), "no caller trusts"),
        (Key::new("first").sign(&claims()), "signature"),
        (second.sign(&claims()), "no such key"),
        (
            format!(
                "{confused}.{}",
                BASE64.encode(aws_lc_rs::hmac::sign(&public_key_as_secret, confused.as_bytes()))
            ),
            "signature",
        ),
        (unsigned("none", "first", &claims()) + ".", "not accepted"),
    ] {
        submit(&token).await.is_problem(401, "unauthenticated", why);
    }

    *keys.lock().unwrap() = json!({"keys": [second.published()]});
    until("the new key", async || {
        (submit(&second.sign(&claims())).await.status == 202).then_some(())
    })
    .await;
    submit(&first.sign(&claims())).await.is_problem(401, "unauthenticated", "no such key");
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires_and_the_client_follows_on() {
    let issuer = Issuer::start().await;
    let w = World::configured(&format!(
        "[callers.ci]\nallow = ['read', 'deploy', 'approve']\n\
         oidc = {{ issuer = '{}', audience = 'landfall', claims = {{ sub = 'ci' }} }}",
        issuer.url
    ))
    .await;
    let token = |seconds: i64| {
        let expiry = jiff::Timestamp::now().as_second() + seconds;
        issuer.token(json!({"sub": "ci", "exp": expiry}))
    };
    let job = w.with_token(&token(600)).run("approval=true", config_map("a", "low")).await;

    // This uses up most of the leeway for clock skew.
    let brief = w.with_token(&token(-20));
    let mut client = tokio::process::Command::new(PROGRAM);
    client
        .args(["logs", job.id()])
        .env("LANDFALL_URL", &w.url)
        .env("LANDFALL_TOKEN", brief.token.as_ref().unwrap());
    let mut client = client.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut all = Stream::of(brief.request(Method::GET, "/v1/events")).await;
    let held = tokio::spawn(Answer::of(brief.request(Method::GET, &job.path("/result?wait=2m"))));
    let events = job.seen_by(&brief).stream(None).await.rest().await;
    assert_has(events.last().unwrap().message(), "awaiting approval");
    assert_eq!(all.rest().await, []);
    until("the refusal", async || (brief.get("/v1/jobs").await.status == 401).then_some(())).await;

    job.post("/approve").await.is(200);
    held.await.unwrap().is(200);
    assert!(client.wait().await.unwrap().success());
}

#[tokio::test]
async fn an_email_address_that_is_not_verified_fits_no_caller() {
    let issuer = Issuer::start().await;
    let w = World::configured(&format!(
        "[callers.staff]\nallow = ['read']\n\
         oidc = {{ issuer = '{}', audience = 'landfall', claims = {{ email = '*@example.com' }} }}",
        issuer.url
    ))
    .await;
    for (is_verified, status) in [
        (json!(true), 200),
        (json!("true"), 200),
        (json!(null), 200),
        (json!(false), 401),
        (json!("false"), 401),
        (json!("False"), 401),
        (json!(0), 401),
    ] {
        let claims = json!({"sub": "7", "email": "ann@example.com", "email_verified": is_verified});
        w.with_token(&issuer.token(claims)).get("/v1/me").await.is(status);
    }
}
