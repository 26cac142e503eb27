//! For Kubernetes and Prometheus. They take no credential, and a cluster being down fails none.

use axum::http::header;
use axum::response::IntoResponse;

use super::{AppState, Problem, Result};
use crate::metrics;

/// Check that the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It is.", body = String, example = "ok")))]
pub async fn check_health() -> &'static str {
    "ok\n"
}

/// Check that the server can take requests
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, description = "It can.", body = String, example = "ok")))]
pub async fn check_readiness(app: AppState) -> Result<&'static str> {
    if app.shutdown.is_cancelled() {
        return Err(Problem::shutting_down());
    }
    app.store.probe().await?;
    Ok("ok\n")
}

/// Get Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", tag = "operations", security(()),
    responses((status = 200, description = "The metrics.", content_type = "application/openmetrics-text", body = String)),
)]
pub async fn get_metrics(app: AppState) -> Result<impl IntoResponse> {
    let (unfinished, oldest) = app.store.backlog().await?;
    if app.checker.settings.interval().is_some() {
        let counts = app.store.count_statuses().await?;
        app.clusters.destinations().for_each(|to| metrics::set_releases(&to.cluster, &counts));
    }
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        metrics::encode(&unfinished, oldest),
    ))
}
