//! `/docs`: Swagger UI, with a first page of our own.

use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use utoipa_swagger_ui::Config;

use super::App;

pub(super) fn routes() -> Router<Arc<App>> {
    let start = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("viewer/start.js"));
    let index = get(async || Html(include_str!("viewer/index.html")));
    Router::new()
        // Relative, so that it keeps a proxy's prefix.
        .route("/docs", get(async || Redirect::to("docs/")))
        .route("/docs/", index.clone())
        .route("/docs/index.html", index)
        .route("/docs/swagger-initializer.js", get(move || std::future::ready(start.clone())))
        .route("/docs/{name}", get(bundled_file))
}

async fn bundled_file(Path(name): Path<String>) -> Response {
    match utoipa_swagger_ui::serve(&name, Arc::new(Config::default())) {
        Ok(Some(file)) => ([(header::CONTENT_TYPE, file.content_type)], file.bytes).into_response(),
        Ok(None) | Err(_) => StatusCode::NOT_FOUND.into_response(),
    }
}
