//! Signing a person in with the company's OIDC provider. These routes take no credential.

use std::num::NonZeroU32;

use axum::Json;
use axum::body::Body;
use serde::Serialize;
use utoipa::ToSchema;

use super::body::read_small;
use super::params::Params;
use super::problem::{Code, Details, Problem};
use super::{AppState, Result};
use crate::audit;
use crate::auth::{AuthorizationCode, Denial, Proof, SignInProvider};

/// For all who are not signed in together, since each attempt is a request to the provider.
const ATTEMPTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();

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
    let provider = match &app.sign_in {
        Some(sign_in) => Some(sign_in.provider().await?),
        None => None,
    };
    Ok(Json(SignInMethods { provider }))
}

#[derive(Serialize, ToSchema)]
pub struct SignedIn {
    /// The provider's ID token, to send as the bearer token until it expires.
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
pub async fn sign_in(app: AppState, params: Params, body: Body) -> Result<Json<SignedIn>> {
    params.finish()?;
    let sign_in = app
        .sign_in
        .as_deref()
        .ok_or_else(|| Problem::no_such("identity provider on this server"))?;
    let code: AuthorizationCode =
        serde_json::from_slice(&read_small(&app, body).await?).map_err(|_| {
            Problem::bad_option(
                "the body must be JSON with `code`, `code_verifier`, `redirect_uri` and `nonce`",
            )
        })?;
    if !app.rates.admits("(sign-in)", ATTEMPTS_PER_SECOND) {
        return Err(Problem::overloaded(Code::RateLimited, "too many people are signing in"));
    }
    let token = sign_in.redeem(&code).await?;
    let proof = app.callers.authenticate(Some(&token)).await?;
    let grant = app.callers.grants_for(&proof).into_iter().next().ok_or_else(|| proof.denial())?;
    if !matches!(&proof, Proof::Oidc(claims) if claims["nonce"] == code.nonce) {
        return Err(Denial::Refused("it was issued for another sign-in").into());
    }
    audit::record_sign_in(&grant);
    Ok(Json(SignedIn { token }))
}
