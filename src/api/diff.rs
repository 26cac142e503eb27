//! A job's plan, in its three formats.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::access::JobReader;
use super::body::counted;
use super::jobs::poll;
use super::params::Params;
use super::problem::Details;
use super::{AppState, Code, Problem, Result};
use crate::job::{Diff, Job, JobId, Resource, Summary};
use crate::object::json;
use crate::options::Action;
use crate::plan::render::{self, ObjectChange};
use crate::store;

#[derive(Serialize, ToSchema)]
struct PlanDiff {
    changed: bool,
    summary: Summary,
    /// The objects that change, and those that are spared. Unchanged ones are left out.
    #[schema(value_type = Vec<ObjectChange>)]
    items: Vec<Box<RawValue>>,
    /// For `action=diff`: the hooks that a deploy would run, and that are as in the last revision.
    #[schema(value_type = Vec<ObjectChange>)]
    hooks: Vec<Box<RawValue>>,
}

fn has_outcome(job: &Job) -> bool {
    job.changed.is_some() || job.state().is_finished() || job.action == Action::Wait
}

/// Get a job's diff
///
/// Secret values are masked. An empty 200 means that there are no differences, and nothing else.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/diff", tag = "jobs", security(("bearer" = []), ("share" = []), ()),
    params(
        ("id" = JobId, Path),
        ("format" = Option<String>, Query, pattern = "^(unified|json|markdown)$", description = "`unified` (the default), `json` for changed paths, or `markdown` for a pull-request comment."),
        ("wait" = Option<String>, Query, description = "Hold the answer until the plan is made.", example = "30s"),
    ),
    responses(
        (status = 200, description = "The plan.", content((String = "text/plain"), (PlanDiff = "application/json"), (String = "text/markdown"))),
        (status = 408, description = "The plan is not made yet.", body = Details),
        (status = 409, description = "The job is a wait, which has no plan.", body = Details),
        (status = 422, description = "The job ended without a plan.", body = Details),
    ),
)]
pub async fn get_diff(
    app: AppState,
    mut reader: JobReader,
    Path(id): Path<JobId>,
    mut params: Params,
) -> Result<Response> {
    let format = params.choice("format", &["unified", "json", "markdown"])?;
    let wait = params.duration("wait")?;
    params.finish()?;
    let job =
        poll(&app, &mut reader, &id, wait, |job| Ok(has_outcome(&job.parse()?))).await?.parse()?;
    match job.changed {
        Some(_) => {}
        None if job.action == Action::Wait => {
            return Err(Problem::new(Code::NoDiff, "a wait changes nothing, so it has no diff")
                .with_job(job));
        }
        None if job.state().is_finished() => return Err(Problem::unsuccessful(job)),
        None => {
            return Err(Problem::new(Code::NotPlanned, "the plan is not made yet; add wait=30s")
                .with_job(job)
                .retry_soon());
        }
    }
    const SMALL_BYTES: usize = 1 << 20;
    let stored_bytes = app.store.diff_bytes(&id).await?;
    let mut reservation = app.reserve(&app.memory.transfers, 2 * stored_bytes).await?;
    let turn = if stored_bytes > SMALL_BYTES {
        Some(app.memory.turn_for_large_work().await)
    } else {
        None
    };
    let changes = app.store.diffs(&id).await?;
    let (media_type, text) =
        app.run_blocking(move || (write(&job, format.as_deref(), changes), turn).0).await??;
    reservation.resize(text.len());
    Ok(([(header::CONTENT_TYPE, media_type)], counted(text.into(), reservation)).into_response())
}

/// The media type and the text. Only one object is parsed at a time.
fn write(
    job: &Job,
    format: Option<&str>,
    changes: impl Iterator<Item = Result<(Resource, Diff), store::Error>>,
) -> Result<(&'static str, String), store::Error> {
    let mut damage = Ok(());
    let changes = changes.map_while(|change| change.map_err(|error| damage = Err(error)).ok());
    let written = match format {
        Some("json") => {
            let mut diff = PlanDiff {
                changed: job.changed == Some(true),
                summary: job.summary,
                items: Vec::new(),
                hooks: Vec::new(),
            };
            for change in changes {
                let list =
                    if change.1.is_unchanged_hook { &mut diff.hooks } else { &mut diff.items };
                list.push(json::raw(&render::paths(&change)));
            }
            ("application/json", json::text(&diff) + "\n")
        }
        Some("markdown") => ("text/markdown; charset=utf-8", render::markdown(job, changes)),
        _ => {
            let changes = changes.filter(|(_, diff)| !diff.is_unchanged_hook);
            ("text/plain; charset=utf-8", changes.map(|change| render::unified(&change)).collect())
        }
    };
    damage.map(|()| written)
}
