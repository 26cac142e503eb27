//! A job's plan, in its three formats.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::access::JobReader;
use super::body::counted;
use super::jobs::poll;
use super::params::Params;
use super::problem::Details;
use super::{App, AppState, Code, Problem, Result};
use crate::job::{Job, JobId};
use crate::object::json;
use crate::options::Action;
use crate::plan::render;
use crate::plan::writer::{Changes, DiffWriter, Group, PlanDiff};

const MOST_BYTES_OF_GROUPS: usize = 64 << 20;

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
        (status = 413, description = "The job has `ring`, and its different plans are too large together.", body = Details),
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
    let mut writer = DiffWriter::new(format.as_deref(), &job);
    let groups = if job.is_parent() {
        group_equal_plans(&app, &id).await?
    } else {
        vec![Group { job, clusters: Vec::new() }]
    };
    let mut stored_bytes = 0;
    for group in &groups {
        stored_bytes += app.store.diff_bytes(&group.job.id).await?;
    }
    if groups.len() > 1 && stored_bytes > MOST_BYTES_OF_GROUPS {
        let detail = format!(
            "the clusters' different plans are over {MOST_BYTES_OF_GROUPS} bytes together; read the diffs of the job's `children`"
        );
        return Err(Problem::new(Code::TooLarge, detail));
    }
    let mut reservation = app.reserve(&app.memory.transfers, 2 * stored_bytes).await?;
    for group in groups {
        let id = group.job.id.clone();
        writer = with_changes(&app, &id, move |changes| {
            writer.add(&group, changes);
            writer
        })
        .await?;
    }
    let (media_type, text) = app.run_blocking(move || writer.finish()).await?;
    reservation.resize(text.len());
    Ok(([(header::CONTENT_TYPE, media_type)], counted(text.into(), reservation)).into_response())
}

/// Runs `work` over a job's stored diffs, of which only one is parsed at a time.
async fn with_changes<T: Send + 'static>(
    app: &App,
    id: &JobId,
    work: impl FnOnce(Changes<'_>) -> T + Send + 'static,
) -> Result<T> {
    const SMALL_BYTES: usize = 1 << 20;
    let turn = if app.store.diff_bytes(id).await? > SMALL_BYTES {
        Some(app.memory.turn_for_large_work().await)
    } else {
        None
    };
    let stored = app.store.diffs(id).await?;
    let outcome = app.run_blocking(move || {
        let _turn = turn;
        let mut damage = Ok(());
        let outcome =
            work(&mut stored.map_while(|change| change.map_err(|error| damage = Err(error)).ok()));
        damage.map(|()| outcome)
    });
    Ok(outcome.await??)
}

/// In the order of the rings. Clusters with no plan are together if they have the same error.
async fn group_equal_plans(app: &App, parent: &JobId) -> Result<Vec<Group>> {
    let mut groups: Vec<(String, Group)> = Vec::new();
    for job in app.store.children(parent).await? {
        let key = match job.changed {
            Some(_) => {
                with_changes(app, &job.id, |changes| {
                    json::fingerprint(&Vec::from_iter(
                        changes.map(|change| render::digest(&change)),
                    ))
                })
                .await?
            }
            None => json::text(&job.error),
        };
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.clusters.push(job.cluster),
            None => groups.push((key, Group { clusters: vec![job.cluster.clone()], job })),
        }
    }
    Ok(groups.into_iter().map(|(_, group)| group).collect())
}
