//! A GitHub App, against a stub of GitHub's API. Gitea plays its Git server.

use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::cloud::*;
use crate::harness::gitea::{Gitea, PASSWORD, USER};
use crate::repository::{Repository, jobs_of};
use crate::stub::Stub;
use crate::world::*;

/// The App 7, which is installed in the repository `shop`.
#[derive(Clone)]
struct Github {
    key: Arc<KeyPair>,
    gitea: Arc<Gitea>,
    to_fetch: Tokens,
    for_statuses: Tokens,
    states: Arc<Mutex<Vec<Value>>>,
}

impl Github {
    /// With the App's table.
    async fn start(w: &World) -> (Self, String) {
        let key = Arc::new(KeyPair::generate(KeySize::Rsa2048).unwrap());
        // GitHub gives PKCS #1, which is what follows the header of PKCS #8.
        let der = STANDARD.encode(&key.as_der().unwrap().as_ref()[26..]);
        let pem =
            format!("-----BEGIN RSA PRIVATE KEY-----\n{der}\n-----END RSA PRIVATE KEY-----\n");
        let (to_fetch, for_statuses, states) = Default::default();
        let github =
            Self { key, gitea: Arc::new(Gitea::start().await), to_fetch, for_statuses, states };
        let routes = Router::new()
            .route(&format!("/api/v3/repos/{USER}/shop/installation"), get(installation))
            .route("/api/v3/app/installations/42/access_tokens", post(access_token))
            .route(&format!("/api/v3/repos/{USER}/shop/statuses/{{commit}}"), post(status));
        let api = Stub::with(routes.with_state(github.clone())).await.url;
        let key = mounted(w, "app.pem", &pem);
        (
            github,
            format!(
                "[github_apps.bot]\napp_id = 7\nkey_file = '{key}'\napi_url = '{api}/api/v3'\n"
            ),
        )
    }

    fn is_app(&self, headers: &HeaderMap) -> bool {
        let (signed, signature) = bearer(headers).rsplit_once('.').unwrap();
        let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).unwrap();
        let claims: Value =
            serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, self.key.public_key());
        let now = jiff::Timestamp::now().as_second();
        key.verify(signed.as_bytes(), &decode(signature)).is_ok()
            && claims["iss"] == "7"
            && claims["iat"].as_i64().unwrap() <= now
            && (now..now + 600).contains(&claims["exp"].as_i64().unwrap())
    }
}

fn unauthorized() -> Reply {
    refusal(401, json!({"message": "Bad credentials"}))
}

async fn installation(State(github): State<Github>, headers: HeaderMap) -> Reply {
    if github.is_app(&headers) { Ok(Json(json!({"id": 42}))) } else { unauthorized() }
}

/// It gives only the two narrow tokens.
async fn access_token(
    State(github): State<Github>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Reply {
    if !github.is_app(&headers) || request["repositories"] != json!(["shop"]) {
        return unauthorized();
    }
    let token = if request["permissions"] == json!({"contents": "read"}) {
        let wanted = json!({"name": fastrand::u64(..).to_string(), "scopes": ["read:repository"]});
        let made = github.gitea.api(Method::POST, &format!("/users/{USER}/tokens"), wanted).await;
        github.to_fetch.note(text(&made["sha1"]), "shop", SHORT_LIFE);
        text(&made["sha1"]).to_owned()
    } else if request["permissions"] == json!({"contents": "read", "statuses": "write"}) {
        github.for_statuses.issue("shop", SHORT_LIFE)
    } else {
        return refusal(422, json!({"message": "The permissions are not granted"}));
    };
    Ok(Json(json!({"token": token, "expires_at": jiff::Timestamp::now() + SHORT_LIFE})))
}

async fn status(State(github): State<Github>, headers: HeaderMap, Json(new): Json<Value>) -> Reply {
    if !github.for_statuses.holds(bearer(&headers), "shop") {
        return unauthorized();
    }
    github.states.lock().unwrap().push(new["state"].clone());
    Ok(Json(new))
}

#[tokio::test]
async fn an_app_fetches_and_sets_statuses_with_narrow_tokens_that_are_renewed() {
    let (mut w, repository) = (World::new().await, Repository::new());
    let (github, app) = Github::start(&w).await;
    let place = format!("{}/{USER}", github.gitea.address);
    repository.commit(config_map("a", "low"));
    github.gitea.api(Method::POST, "/user/repos", json!({"name": "shop", "private": true})).await;
    repository.git(&["push", &format!("http://{USER}:{PASSWORD}@{place}/shop.git"), "main"]);
    let own = format!("'http://{place}/shop.git'\ngithub_app = 'bot'");
    let config = format!(
        "{app}[sources.shop]\ngit = {own}\n[sources.other]\ngit = {}\n\
         [callbacks.status]\nformat = 'github'\nsource = 'shop'\ngithub_app = 'bot'\n{}",
        own.replace("shop", "other"),
        repository
            .hook("hook", &format!("provider = 'github'\nbranch = 'main'\nrepository = {own}"))
    );
    run_in_pod(&mut w, &config, &[]).await;

    jobs_of(&w, "hook", 1).await.remove(0).succeeded();
    let query = "source=shop&path=k8s&release=hook";
    github.to_fetch.assert_renewed_in_time(&w, query, "").await;
    let job = w.deploy(&format!("{query}&callback=status"), "").await;
    until("the commit's status", async || {
        github.states.lock().unwrap().contains(&json!("success")).then_some(())
    })
    .await;
    github.to_fetch.assert_hidden(&w, &job).await;
    github.for_statuses.assert_hidden(&w, &job).await;
    w.run("source=other", "").await.failed("fetch_failed", &format!("installed in {USER}/other"));
}
