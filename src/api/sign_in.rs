//! Signing a person in with the company's OIDC provider, and out again.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::bearer_token;
use super::body::read_small;
use super::params::Params;
use super::problem::{Code, Details, Problem};
use super::{App, AppState, Result};
use crate::audit;
use crate::auth::{AuthorizationCode, Peer, Sessions, SignInProvider};

fn sessions(app: &App) -> Result<&Sessions> {
    app.sessions.as_deref().ok_or_else(|| Problem::no_such("identity provider on this server"))
}

#[derive(Serialize, ToSchema)]
pub struct SignInMethods {
    /// Null unless the server has `[sign_in]`.
    provider: Option<SignInProvider>,
}

/// Find the identity provider
#[utoipa::path(
    get, path = "/v1/sign-in", tag = "clusters", security(()),
    responses((status = 200, description = "Where to start an authorization code flow with PKCE.", body = SignInMethods)),
)]
pub async fn get_sign_in(app: AppState, params: Params) -> Result<Json<SignInMethods>> {
    params.finish()?;
    let provider = match &app.sessions {
        Some(sessions) => Some(sessions.provider.describe().await?),
        None => None,
    };
    Ok(Json(SignInMethods { provider }))
}

#[derive(Serialize, ToSchema)]
pub struct SignedIn {
    /// The session's token, to send as the bearer token until the session ends.
    token: String,
}

/// Sign in with an authorization code
#[utoipa::path(
    post, path = "/v1/sign-in", tag = "clusters", security(()), request_body = AuthorizationCode,
    responses(
        (status = 200, description = "The person's claims fit a caller.", body = SignedIn),
        (status = 404, description = "The server has no `[sign_in]`.", body = Details),
        (status = 413, description = "The body is too large.", body = Details),
    ),
)]
pub async fn sign_in(
    app: AppState,
    Extension(peer): Extension<Peer>,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<SignedIn>> {
    params.finish()?;
    let sessions = sessions(&app)?;
    let code: AuthorizationCode =
        serde_json::from_slice(&read_small(&app, body).await?).map_err(|_| {
            Problem::bad_option(
                "the body must be JSON with `code`, `code_verifier`, `redirect_uri` and `nonce`",
            )
        })?;
    // Each attempt is a request to the provider, which has limits of its own.
    if !app.sign_ins.admits(peer, &headers) {
        return Err(Problem::overloaded(
            Code::RateLimited,
            "too many sign-ins come from this address",
        ));
    }
    let (token, grant) = Box::pin(sessions.begin(&code)).await?;
    audit::record_sign_in(&grant);
    Ok(Json(SignedIn { token }))
}

/// Sign out
///
/// Ends the session whose token is sent, on every replica. The person stays signed in to the provider.
#[utoipa::path(
    delete, path = "/v1/sign-in", tag = "clusters",
    responses(
        (status = 204, description = "The session is over."),
        (status = 404, description = "The server has no `[sign_in]`.", body = Details),
    ),
)]
pub async fn sign_out(app: AppState, params: Params, headers: HeaderMap) -> Result<StatusCode> {
    params.finish()?;
    let sessions = sessions(&app)?;
    let token = bearer_token(&headers).filter(|token| Sessions::is_token(token));
    let token =
        token.ok_or_else(|| Problem::bad_request("send the token of the session to end"))?;
    if let Some(actor) = sessions.end(token).await? {
        audit::record_sign_out(&actor);
    }
    Ok(StatusCode::NO_CONTENT)
}
