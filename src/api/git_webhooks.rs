//! Webhooks from Git hosts, whose signature is their only credential, and catching up without one.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use landfall_core::job::{Job, JobId};
use landfall_core::memory::SMALL_WEBHOOK_BYTES;
use landfall_core::metrics::{self, HookOutcome};
use landfall_core::rights::{Grant, Scope};
use serde::Serialize;
use tokio::task::block_in_place;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::access::Requester;
use super::params::Params;
use super::problem::Details;
use super::{AppState, Code, Problem, Result, body};
use crate::config::GitWebhook;
use crate::submission::hooks::{self, Taken};

const MOST_REASONS: usize = 100;

#[derive(Serialize, ToSchema)]
struct Ignored {
    /// Why no job was made.
    #[schema(example = "this hook acts on refs/heads/main, not on refs/heads/wip")]
    ignored: String,
    /// Each release that stays behind the commit, with the reason.
    behind: Vec<String>,
}

/// The first target's job.
#[derive(Serialize, ToSchema)]
struct Accepted {
    #[serde(flatten)]
    job: Job,
    /// The ids of all the jobs.
    jobs: Vec<JobId>,
    /// Each release that none of them brings to the commit, with the reason.
    behind: Vec<String>,
}

/// Receive a Git host's webhook
///
/// Makes a job for each of the hook's targets whose paths the push has changed. The job fetches the
/// commit from the configured repository and deploys it.
/// The same delivery again gives the same jobs.
#[utoipa::path(
    post,
    path = "/v1/hooks/{name}",
    operation_id = "receive_hook", tag = "jobs", security(()),
    params(("name" = String, Path, description = "A configured hook.")),
    request_body(content = std::collections::HashMap<String, serde_json::Value>, description = "The host's own payload, with its signature headers."),
    responses(
        (status = 202, description = "The first job, with the ids of all in `jobs`.", body = Job, headers(("Location" = String))),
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
    let webhooks = app.submitter.webhooks();
    let webhook = webhooks.git.get(&name).ok_or_else(|| Problem::no_such("hook"))?;
    let answer = take_delivery(&app, &name, webhook, &headers, body).await;
    metrics::count_hook(
        &name,
        match &answer {
            Ok(response) if response.status() == StatusCode::ACCEPTED => HookOutcome::Accepted,
            Ok(_) => HookOutcome::Ignored,
            Err(problem) if problem.is(Code::BadSignature) => HookOutcome::Refused,
            Err(_) => HookOutcome::Failed,
        },
    );
    answer
}

async fn take_delivery(
    app: &AppState,
    name: &str,
    webhook: &GitWebhook,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response> {
    // The sender is not authenticated yet, so it must not hold memory by sending slowly.
    let read = timeout(
        app.limits.read_timeout.duration(),
        body::read_bytes(app, &app.memory.webhooks, body),
    );
    let body = read
        .await
        .map_err(|_| Problem::new(Code::ReadTimeout, "the delivery took too long to arrive"))??;
    if !block_in_place(|| webhook.trigger.is_authentic(headers, &body, Timestamp::now())) {
        return Err(Problem::new(
            Code::BadSignature,
            "the signature is missing or wrong; check the hook's secret and provider",
        ));
    }
    let permit =
        if body.len() > SMALL_WEBHOOK_BYTES { Some(app.memory.large_work().await) } else { None };
    let read = block_in_place(|| webhook.trigger.read(headers, &body));
    drop(permit);
    let push = match read {
        Ok(push) => push,
        Err(why) => {
            return Ok(
                Json(Ignored { ignored: why.to_string(), behind: Vec::new() }).into_response()
            );
        }
    };
    let taken = hooks::submit_push(&app.submitter, name, webhook, &push, &body).await?;
    answer(app, taken, "the push has changed none of the targets' paths").await
}

/// Catch up with a hook's branch
///
/// Deploys the tip of the branch to each release that is behind, and tries failures again. The jobs run as the hook's caller.
#[utoipa::path(
    post, path = "/v1/hooks/{name}/sync", operation_id = "sync_hook", tag = "jobs",
    params(
        ("name" = String, Path, description = "A configured hook."),
        ("force" = Option<bool>, Query, description = "Deploy the tip even where it has been deployed before, which undoes a rollback."),
    ),
    responses(
        (status = 202, description = "The jobs are accepted.", body = Accepted, headers(("Location" = String))),
        (status = 200, description = "No target needs a job.", body = Ignored),
        (status = 502, description = "The repository cannot be read.", body = Details),
    ),
)]
pub async fn sync_git_webhook(
    app: AppState,
    requester: Requester,
    Path(name): Path<String>,
    mut params: Params,
) -> Result<Response> {
    let submitters = requester.grants.allowed(Grant::check_submit)?;
    let is_forced =
        params.choice("force", &["true", "false"])?.is_some_and(|given| given == "true");
    params.finish()?;
    let webhooks = app.submitter.webhooks();
    let webhook = webhooks.git.get(&name).ok_or_else(|| Problem::no_such("hook"))?;
    let (submitter, name) = (&app.submitter, &name);
    let sync = |grant: Arc<Grant>| async move {
        Ok(hooks::sync(submitter, &grant, name, webhook, is_forced).await?)
    };
    let taken = submitters.as_any(sync).await?;
    let why_none = match taken.behind.is_empty() {
        true => "every release runs the tip of the branch; `force` deploys it again",
        false => "what is behind stays so, unless `force` is given",
    };
    answer(&app, taken, why_none).await
}

async fn answer(
    app: &AppState,
    Taken { jobs, mut behind }: Taken,
    why_none: &str,
) -> Result<Response> {
    behind.truncate(MOST_REASONS);
    let Some(id) = jobs.first() else {
        return Ok(Json(Ignored { ignored: why_none.to_owned(), behind }).into_response());
    };
    let job = app
        .store
        .jobs()
        .get(id, &Scope::default())
        .await?
        .ok_or_else(|| Problem::no_such("job"))?
        .parse()?;
    Ok((
        StatusCode::ACCEPTED,
        [(header::LOCATION, format!("/v1/jobs/{id}"))],
        Json(Accepted { job, jobs, behind }),
    )
        .into_response())
}
