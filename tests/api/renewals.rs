//! What a session makes of answers that the real provider of `sessions.rs` never gives.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::routing::any;

use crate::oidc::Issuer;
use crate::sessions::{callers_of, is_refused};
use crate::world::*;

/// A status and a body.
type Reply = Arc<Mutex<(u16, Value)>>;

struct Scripted {
    w: World,
    issuer: Issuer,
    tokens: Reply,
    user_info: Reply,
}

impl Scripted {
    /// `admin` goes by a group, and `staff` by the address.
    async fn start(scopes: &str) -> Self {
        let (tokens, user_info) = (Reply::default(), Reply::default());
        let route = |reply: &Reply| {
            let reply = Arc::clone(reply);
            any(async move || {
                let (status, body) = reply.lock().unwrap().clone();
                (StatusCode::from_u16(status).unwrap(), Json(body))
            })
        };
        let routes =
            axum::Router::new().route("/token", route(&tokens)).route("/user", route(&user_info));
        let issuer = Issuer::with_routes(routes).await;
        let oidc = format!("issuer = '{}', audience = 'landfall'", issuer.url);
        let config = format!(
            "[sign_in]\nissuer = '{}'\nclient_id = 'landfall'\nscopes = [{scopes}]\n\
             [callers.admin]\nallow = []\noidc = {{ {oidc}, claims = {{ groups = 'admin' }} }}\n\
             [callers.ops]\nallow = []\noidc = {{ {oidc}, claims = {{ roles = 'ops' }} }}\n\
             [callers.staff]\nallow = []\noidc = {{ {oidc}, claims = {{ email = '*@example.test' }} }}",
            issuer.url
        );
        Self { w: World::configured(&config).await, issuer, tokens, user_info }
    }

    /// With an ID token that is about to expire.
    fn tokens_with(&self, claims: Value) -> Value {
        let expiry = jiff::Timestamp::now().as_second() - 27;
        let id_token =
            self.issuer.token(claims.with("sub", "ann").with("nonce", "n").with("exp", expiry));
        json!({"id_token": id_token, "access_token": "a", "refresh_token": "r"})
    }

    fn answer(&self, tokens: (u16, Value), user_info: (u16, Value)) {
        (*self.tokens.lock().unwrap(), *self.user_info.lock().unwrap()) = (tokens, user_info);
    }

    async fn try_sign_in(&self) -> Answer {
        let code = json!({"code": "c", "code_verifier": "v", "redirect_uri": "u", "nonce": "n"});
        Answer::of(self.w.request(Method::POST, "/v1/sign-in").json(&code)).await
    }

    async fn sign_in_as_admin(&self, change: impl Fn(Value) -> Value) -> Client {
        let tokens = self.tokens_with(json!({"email": "ann@example.test", "groups": ["admin"]}));
        self.answer((200, change(tokens)), (200, json!({"sub": "ann"})));
        self.w.with_token(text(&self.try_sign_in().await.is(200).json["token"]))
    }
}

async fn becomes_staff(person: &Client) {
    until("the new groups", async || (callers_of(person).await == ["staff"]).then_some(())).await;
}

#[tokio::test]
async fn a_lost_group_is_noticed_by_whichever_answer_has_it() {
    let provider = Scripted::start("").await;
    for user_info in
        [(503, json!({})), (403, json!({"error": "insufficient_scope"})), (401, json!(null))]
    {
        let ann = provider.sign_in_as_admin(|tokens| tokens).await;
        let claims = json!({"email": "ann@example.test", "groups": [], "sub": "ann"});
        provider.answer(
            (200, json!({"id_token": provider.issuer.token(claims), "access_token": "a"})),
            user_info,
        );
        becomes_staff(&ann).await;
    }
    let ann = provider.sign_in_as_admin(|tokens| tokens).await;
    provider
        .answer((200, json!({"access_token": "a"})), (200, json!({"sub": "ann", "groups": []})));
    becomes_staff(&ann).await;
}

#[tokio::test]
async fn a_fault_that_is_not_the_persons_ends_no_session() {
    let provider = Scripted::start("").await;
    let ann = provider.sign_in_as_admin(|tokens| tokens).await;
    provider.answer((401, json!({"error": "invalid_client"})), (503, json!({})));
    until("a renewal to fail", async || {
        assert_eq!(callers_of(&ann).await, ["admin", "staff"]);
        provider.w.server.process.log().contains("check `client_id`").then_some(())
    })
    .await;
    assert_eq!(callers_of(&ann).await, ["admin", "staff"]);

    provider.answer((200, provider.tokens_with(json!({}))), (503, json!({})));
    provider.try_sign_in().await.is_problem(503, "issuer_unavailable", "cannot be reached");
}

#[tokio::test]
async fn leaving_out_offline_access_escapes_no_check() {
    let provider = Scripted::start("'offline_access'").await;
    let ann = provider.sign_in_as_admin(|tokens| tokens.with("refresh_token", ())).await;
    is_refused(&ann, "the session has ended").await;
    assert_has(&provider.w.server.process.log(), "has given no refresh token");
}
