//! Answers for a server that waits to take its database over from an earlier version.
//!
//! It says that it is ready, or a rolling update would never stop the replicas that it waits for.
//! So it holds each request until it can answer that.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;
use tokio::time::timeout;
use tower::ServiceExt;

use super::problem::{Code, Problem};

const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// Passes every request on to `api`, once there is one.
pub fn standby(api: watch::Receiver<Option<Router>>) -> Router {
    Router::new().fallback(move |request| pass_on(api.clone(), request))
}

async fn pass_on(mut api: watch::Receiver<Option<Router>>, request: Request) -> Response {
    if api.borrow().is_none() && matches!(request.uri().path(), "/healthz" | "/readyz") {
        return "ok\n".into_response();
    }
    _ = timeout(LONGEST_HOLD, api.wait_for(Option::is_some)).await;
    let router = api.borrow().clone();
    match router {
        Some(router) => router.oneshot(request).await.into_response(),
        None => {
            let detail = "this replica waits for those of an earlier landfall to stop; try again";
            Problem::new(Code::Upgrading, detail).retry_soon().into_response()
        }
    }
}
