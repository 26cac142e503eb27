//! Webhooks from Git hosts. Their signature is their only credential.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Serialize;
use tokio::task::block_in_place;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::jobs::document;
use super::params::Params;
use super::problem::Details;
use super::{AppState, Code, Problem, Result, body};
use crate::job::Job;
use crate::rights::Scope;

const USUAL_BYTES: usize = 64 << 10;

#[derive(Serialize, ToSchema)]
struct Ignored {
    /// Why no job was made.
    #[schema(example = "this hook acts on refs/heads/main, not on refs/heads/wip")]
    ignored: String,
}

/// Receive a Git host's webhook
///
/// Makes a job that fetches the pushed commit from the hook's configured repository and deploys it.
/// The same delivery again gives the same job.
#[utoipa::path(
    post,
    path = "/v1/hooks/{name}",
    operation_id = "receive_hook", tag = "jobs", security(()),
    params(("name" = String, Path, description = "A configured hook.")),
    request_body(content = Object, description = "The host's own payload, with its signature headers."),
    responses(
        (status = 202, description = "The job is accepted.", body = Job, headers(("Location" = String))),
        (status = 200, description = "The delivery is authentic, and asks for nothing.", body = Ignored),
        (status = 408, description = "The body stopped arriving.", body = Details),
        (status = 413, description = "The body is over the limit.", body = Details),
    ),
)]
pub async fn receive_git_webhook(
    app: AppState,
    Path(name): Path<String>,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    params.finish()?;
    let webhook = app.webhooks.git.get(&name).ok_or_else(|| Problem::no_such("hook"))?;
    // Nobody is known yet, so nobody may hold memory by sending slowly.
    let read = timeout(
        app.limits.read_timeout.duration(),
        body::read_bytes(&app, &app.memory.webhooks, body),
    );
    let body = read
        .await
        .map_err(|_| Problem::new(Code::ReadTimeout, "the delivery took too long to arrive"))??;
    if !block_in_place(|| webhook.trigger.is_authentic(&headers, &body, Timestamp::now())) {
        return Err(Problem::new(
            Code::BadSignature,
            "the signature is missing or wrong; check the hook's secret and provider",
        ));
    }
    let turn =
        if body.len() > USUAL_BYTES { Some(app.memory.turn_for_large_work().await) } else { None };
    let read = block_in_place(|| webhook.trigger.read(&headers, &body));
    drop(turn);
    let push = match read {
        Ok(push) => push,
        Err(ignored) => return Ok(Json(Ignored { ignored }).into_response()),
    };
    let id = app.submitter.submit_push(&name, webhook, push, &body).await?;
    let job =
        app.store.job(&id, &Scope::default()).await?.ok_or_else(|| Problem::no_such("job"))?;
    Ok((
        StatusCode::ACCEPTED,
        [(header::LOCATION, format!("/v1/jobs/{id}"))],
        document(job.document),
    )
        .into_response())
}
