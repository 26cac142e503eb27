//! The OpenAPI document.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::routing::get;
use landfall_core::job::EventBody;
use landfall_core::object;
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::problem::{self, Details};
use super::{App, jobs};

#[derive(OpenApi)]
#[openapi(
    info(title = "landfall", description = "Deploys to Kubernetes: post a bundle of manifests, and a durable job diffs it, applies it and waits until it runs."),
    components(schemas(Details, EventBody)),
    tags(
        (name = "jobs", description = "Submit a job, follow it, and read its result."),
        (name = "releases", description = "What has been deployed under a release's name."),
        (name = "freezes", description = "Times during which jobs may not write."),
        (name = "clusters", description = "Where jobs can run."),
        (name = "operations", description = "Probes and metrics."),
    ),
)]
struct Base;

pub(super) fn base() -> utoipa::openapi::OpenApi {
    let mut base = Base::openapi();
    base.info.license = None;
    base
}

/// The document as it is served and committed.
pub fn specification() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let mut document = json!(super::routes().into_openapi());
        document["security"] = json!([{"bearer": []}, {}]);
        document["components"]["securitySchemes"] = json!({
            "bearer": {"type": "http", "scheme": "bearer", "description": "A caller's token, a session's token, or an OIDC token. A server with no callers needs none."},
            "share": {"type": "apiKey", "in": "query", "name": "token", "description": "A share token, which reads one job."},
        });
        for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
            for operation in
                operations.as_object_mut().into_iter().flat_map(serde_json::Map::values_mut)
            {
                add_problems(path, &mut operation["responses"]);
            }
        }
        // Generated clients read every answer as its first media type, and a diff is text by
        // default. Keys are sorted, so JSON is written under one that comes last.
        let diff =
            &mut document["paths"]["/v1/jobs/{id}/diff"]["get"]["responses"]["200"]["content"];
        diff["~application/json"] = object::remove(diff, "", "application/json").into();
        format!("{document:#}\n").replace("~application/json", "application/json")
    });
    &TEXT
}

/// Adds the errors that any route can give, and gives every error its media type.
fn add_problems(path: &str, responses: &mut Value) {
    let is_api = path.starts_with("/v1/");
    let shared = [
        ("400", is_api, "An option or header is unknown or malformed."),
        ("401", is_api, "The token is missing or not accepted."),
        ("403", true, "The caller may not do this, or another origin's page sent the request."),
        ("404", path.contains('{'), "It does not exist, or is outside the caller's scope."),
        ("429", is_api, "The server or the caller is over a limit; see Retry-After."),
        ("503", true, "The server is shutting down, or cannot use its database; see Retry-After."),
    ];
    for (status, _, description) in shared.into_iter().filter(|(_, applies, _)| *applies) {
        if responses.get(status).is_none() {
            responses[status] = json!({"description": description});
        }
    }
    for (_, response) in responses
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(status, _)| status.as_str() >= "400")
    {
        response["content"] =
            json!({problem::MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}});
    }
}

pub(super) fn routes() -> Router<Arc<App>> {
    let document = async || jobs::document(specification().trim_end().to_owned());
    Router::new().route("/openapi.json", get(document))
}
