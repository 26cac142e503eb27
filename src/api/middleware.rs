//! What every request passes through: its id, its log line, compression, and the checks against
//! other web pages.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, Method, Uri, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use landfall_core::matching::is_loopback_host;
use landfall_core::metrics;
use landfall_core::rights::Grant;
use tower::ServiceBuilder;
use tower_http::CompressionLevel;
use tower_http::compression::{CompressionLayer, Predicate};
use tower_http::cors::CorsLayer;
use tower_http::request_id::{
    MakeRequestId, PropagateRequestIdLayer, RequestId, SetRequestIdLayer,
};
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::trace::TraceLayer;
use tracing::Span;

use super::problem::{self, Problem, Refusal};
use super::{AppState, Code, Result};
use crate::audit;
use crate::auth::CHOSEN_CALLER;
use crate::config::Origin;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Below this, gzip saves no packet.
const WORTH_COMPRESSING: u64 = 1400;

/// The layers around all others, outermost first.
pub(super) fn wrap<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    let trace = TraceLayer::new_for_http()
        .make_span_with(span)
        .on_request(())
        .on_response(log)
        .on_eos(())
        .on_failure(());
    let value = HeaderValue::from_static;
    router.layer(
        ServiceBuilder::new()
            .map_request(drop_unsafe_id)
            .layer(SetRequestIdLayer::new(REQUEST_ID, MakeUlid))
            .layer(trace)
            .layer(PropagateRequestIdLayer::new(REQUEST_ID))
            .layer(SetResponseHeaderLayer::overriding(
                header::X_CONTENT_TYPE_OPTIONS,
                value("nosniff"),
            ))
            .layer(SetResponseHeaderLayer::overriding(
                header::REFERRER_POLICY,
                value("no-referrer"),
            ))
            .layer(SetResponseHeaderLayer::if_not_present(
                header::CACHE_CONTROL,
                value("private, no-cache"),
            ))
            .layer(
                CompressionLayer::new()
                    .quality(CompressionLevel::Fastest)
                    .compress_when(LargeAndComplete),
            )
            .layer(from_fn(finish_response)),
    )
}

/// A caller's own id goes into the log, so it must be short and plain.
fn drop_unsafe_id(mut request: Request) -> Request {
    let is_plain = |id: &HeaderValue| {
        (1..=64).contains(&id.len())
            && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
    };
    if !request.headers().get(REQUEST_ID).is_none_or(is_plain) {
        request.headers_mut().remove(REQUEST_ID);
    }
    request
}

#[derive(Clone)]
struct MakeUlid;

impl MakeRequestId for MakeUlid {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        ulid::Ulid::generate().to_string().parse().ok().map(RequestId::new)
    }
}

/// Marks an answer that is sent in pieces but is no live stream, and so may be compressed.
#[derive(Clone)]
pub(super) struct LongDocument;

/// A stream has no known size. Compressing it would hold its events back.
#[derive(Clone)]
struct LargeAndComplete;

impl Predicate for LargeAndComplete {
    fn should_compress<B: HttpBody>(&self, response: &Response<B>) -> bool {
        match response.body().size_hint().exact() {
            Some(size) => size >= WORTH_COMPRESSING,
            None => response.extensions().get::<LongDocument>().is_some(),
        }
    }
}

fn span(request: &Request) -> Span {
    let request_id = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    tracing::info_span!("request", request_id)
}

/// What a response answers, for its log line.
#[derive(Clone)]
struct Asked {
    method: Method,
    uri: Uri,
    asker: Asker,
}

/// Filled in once a request's credential is accepted.
#[derive(Clone, Default)]
pub(super) struct Asker(pub Arc<OnceLock<Arc<Grant>>>);

fn log<B>(response: &Response<B>, latency: Duration, _: &Span) {
    let Some(Asked { method, uri, asker }) = response.extensions().get() else { return };
    // Never the query, which may hold a token.
    let path = uri.path();
    let status = response.status().as_u16();
    let ms = latency.as_millis() as u64;
    metrics::count_answer(status);
    let grant = asker.0.get();
    let caller = grant.map(|grant| &grant.caller);
    let refusal = response.extensions().get::<Refusal>();
    let (code, reason) =
        (refusal.map(|refusal| &refusal.code), refusal.and_then(|refusal| refusal.reason.as_ref()));
    if let (401 | 403, Some(reason)) = (status, reason) {
        audit::record_refusal(grant.map(Arc::as_ref), method.as_str(), path, status, reason);
    } else if matches!(path, "/healthz" | "/readyz" | "/metrics") {
        tracing::debug!(%method, path, status, ms, "answered");
    } else {
        tracing::info!(%method, path, status, ms, caller, code, reason, "answered");
    }
}

async fn finish_response(method: Method, uri: Uri, mut request: Request, next: Next) -> Response {
    let asker = Asker::default();
    request.extensions_mut().insert(asker.clone());
    let mut response = as_problem(next.run(request).await);
    response.extensions_mut().insert(Asked { method, uri, asker });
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

/// With no callers configured, no token is needed. Another site's page could then post a form to this
/// server, or have its own name resolve to it, so both its origin and that name are refused.
pub(super) async fn refuse_foreign_pages(
    app: AppState,
    request: Request,
    next: Next,
) -> Result<Response> {
    // A Git webhook has its signature, and may come through a tunnel under any name.
    if app.callers.is_open() && !request.uri().path().starts_with("/v1/hooks/") {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = text("host");
        let origin = text("origin");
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
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers([
            header::AUTHORIZATION,
            header::CONTENT_TYPE,
            header::CONTENT_ENCODING,
            header::IF_NONE_MATCH,
            named("idempotency-key"),
            named("last-event-id"),
            CHOSEN_CALLER,
        ])
        .expose_headers([header::LOCATION, header::ETAG, header::RETRY_AFTER, REQUEST_ID])
        .max_age(Duration::from_mins(10))
}
