//! The web page: static files that use only the public API, so they need no credential.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

use super::App;

/// Nothing inline and nothing from elsewhere. Trusted Types with no policy makes the browser refuse
/// every way of turning a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = embed![
    "actions.js",
    "activity.js",
    "api.js",
    "base.css",
    "caller.js",
    "details.js",
    "diagnosis.js",
    "dialog.js",
    "diff.js",
    "dom.js",
    "editor.js",
    "format.js",
    "freezes.js",
    "icon.svg",
    "job-actions.js",
    "job-filters.js",
    "job-header.js",
    "job.js",
    "jobs.js",
    "live.js",
    "main.js",
    "objects.js",
    "outcome.js",
    "plans.js",
    "provider.js",
    "release-actions.js",
    "release.js",
    "releases.js",
    "revisions.js",
    "rings.js",
    "sign-in.js",
    "standing.js",
    "status.js",
    "submit.js",
    "tabs.js",
    "timeline.js",
    "views.css",
    "widgets.js",
];

pub(super) fn routes() -> Router<Arc<App>> {
    let page = Router::new().route("/", file("index.html", include_str!("page/index.html")));
    ASSETS.iter().fold(page, |router, (name, content)| {
        router.route(&format!("/assets/{name}"), file(name, content))
    })
}

fn file(name: &str, content: &'static str) -> MethodRouter<Arc<App>> {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)];
    get(move || std::future::ready((headers.clone(), content)))
}
