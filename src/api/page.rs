//! The web page: static files that use only the public API, so they need no credential.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};
use include_dir::{Dir, include_dir};

use super::App;

/// Nothing inline and nothing from elsewhere. Trusted Types with no policy makes the browser refuse
/// every way of turning a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/api/page");

pub(super) fn routes() -> Router<Arc<App>> {
    let mut router = Router::new();
    for embedded in FILES.files() {
        let name = embedded.path().to_string_lossy();
        let path = match name.rsplit('.').next() {
            Some("js" | "css" | "svg") => format!("/assets/{name}"),
            _ if name == "index.html" => "/".to_owned(),
            _ => continue,
        };
        router = router.route(&path, file(&name, embedded.contents()));
    }
    router
}

fn file(name: &str, content: &'static [u8]) -> MethodRouter<Arc<App>> {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)];
    get(move || std::future::ready((headers.clone(), content)))
}
