//! What every request passes through: its id, its log line, and the checks against other web pages.

use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tower_http::cors::CorsLayer;
use tracing::Instrument;

use super::problem::{self, Problem};
use super::{AppState, Code, Result};
use crate::config::Origin;
use crate::matching::is_loopback_host;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub(super) async fn observe(request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| ulid::Ulid::generate().to_string(), str::to_owned);
    let span = tracing::info_span!("request", request_id = id);
    let (method, uri, began) = (request.method().clone(), request.uri().clone(), Instant::now());

    let mut response = as_problem(next.run(request).instrument(span.clone()).await);
    let headers = response.headers_mut();
    headers.extend(HeaderValue::from_str(&id).ok().map(|id| (REQUEST_ID, id)));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));

    // Never the query, which may hold a token.
    let (path, status, ms) =
        (uri.path(), response.status().as_u16(), began.elapsed().as_millis() as u64);
    if matches!(path, "/healthz" | "/readyz" | "/metrics") {
        tracing::debug!(parent: &span, %method, path, status, ms, "answered");
    } else {
        tracing::info!(parent: &span, %method, path, status, ms, "answered");
    }
    response
}

/// Turns the framework's own plain errors into problems.
fn as_problem(response: Response) -> Response {
    let is_problem = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|media_type| media_type == problem::MEDIA_TYPE);
    if is_problem || response.status().as_u16() < 400 {
        return response;
    }
    let mut problem = Problem::of_status(response.status()).into_response();
    problem
        .headers_mut()
        .extend(response.headers().get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    problem
}

/// With no callers there is no token for a foreign page to lack. It could post a form to this
/// server, or have its own name resolve to it, so both its origin and that name are refused.
pub(super) async fn refuse_foreign_pages(
    app: AppState,
    request: Request,
    next: Next,
) -> Result<Response> {
    // A hook has its signature, and may come through a tunnel under any name.
    if app.callers.is_open() && !request.uri().path().starts_with("/v1/hooks/") {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let (host, origin) = (text("host"), text("origin"));
        let is_local = |host: &str| {
            host.parse::<axum::http::uri::Authority>()
                .is_ok_and(|authority| is_loopback_host(authority.host()))
        };
        let is_allowed = match origin {
            Some(origin) => {
                origin.split_once("://").map(|(_, rest)| rest) == host
                    || app.origins.iter().any(|allowed| allowed.0 == origin)
            }
            None => {
                !(matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"))
                    && request.uri().path().starts_with("/v1/"))
            }
        };
        if !host.is_none_or(is_local) {
            let detail = "with no callers configured, the server answers only as localhost or a loopback address";
            return Err(Problem::new(Code::ForeignHost, detail));
        }
        if !is_allowed {
            return Err(Problem::new(
                Code::ForeignOrigin,
                "a page of another origin sent this; list that origin under [cors] to allow it",
            ));
        }
    }
    Ok(next.run(request).await)
}

pub(super) fn cors(origins: &[Origin]) -> CorsLayer {
    let named = HeaderName::from_static;
    CorsLayer::new()
        .allow_origin(origins.iter().map(|origin| origin.0.clone()).collect::<Vec<_>>())
        .allow_methods([Method::GET, Method::POST])
        .allow_headers([
            header::AUTHORIZATION,
            header::CONTENT_TYPE,
            header::CONTENT_ENCODING,
            header::IF_NONE_MATCH,
            named("idempotency-key"),
            named("last-event-id"),
        ])
        .expose_headers([header::LOCATION, header::ETAG, header::RETRY_AFTER, REQUEST_ID])
        .max_age(Duration::from_mins(10))
}
