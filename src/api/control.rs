//! Acting on a job that exists: cancel, approve, reject and share.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use jiff::Timestamp;
use landfall_core::job::{self, Approver, ErrorCode, Failure, Job, JobId};
use landfall_core::object::json;
use landfall_core::rights::{Grant, Stop};
use landfall_store::Approved;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::{Caller, JobReader};
use super::jobs::{document, hold_until};
use super::params::Params;
use super::problem::Details;
use super::{App, AppState, Problem, Result};
use crate::audit;
use crate::auth::Share;

/// Cancel a job
///
/// Stops it in any state. What it has written stays, and its error says what that is. A replace
/// that has already deleted goes on until it has created, so that job may still be running in the
/// answer. To stop it only if it still awaits approval, see `/reject`.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(("id" = JobId, Path)),
    responses((status = 200, description = "The job.", body = Job), (status = 409, description = "The job has finished.", body = Details)),
)]
pub async fn cancel_job(
    app: AppState,
    caller: Caller,
    Path(id): Path<JobId>,
    params: Params,
) -> Result<Response> {
    params.finish()?;
    let job = caller.parsed_job(&app, &id).await;
    // The rights are checked first, so that a caller without them cannot tell which jobs exist.
    let stop = match &job {
        Ok(job) if job.created_by == caller.0.caller => Stop::Cancel,
        Ok(job) if job.state() == job::State::AwaitingApproval => {
            caller.0.check_stop_of_others_plan()?
        }
        _ => caller.0.check_cancel_of_other()?,
    };
    if stop == Stop::Reject {
        return reject(&app, &caller, job?).await;
    }
    let job = job?;
    let why = Failure::new(ErrorCode::Cancelled, format!("cancelled by {}", caller.0.caller));
    if !app.store.queue().cancel(&id, &why).await? {
        return Err(Problem::wrong_state(
            caller.parsed_job(&app, &id).await?,
            "it has already finished",
        ));
    }
    audit::record("cancel", &caller.0, &job);
    once_stopped(&app, &caller, &id).await
}

/// Reject a plan
///
/// Cancels a job that awaits approval, and no other: one that has just been approved goes on.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/reject", tag = "jobs", params(("id" = JobId, Path)),
    responses((status = 200, description = "The job.", body = Job), (status = 409, description = "The job does not await approval.", body = Details)),
)]
pub async fn reject_job(
    app: AppState,
    caller: Caller,
    Path(id): Path<JobId>,
    params: Params,
) -> Result<Response> {
    params.finish()?;
    let job = caller.parsed_job(&app, &id).await;
    let is_own = job.as_ref().is_ok_and(|job| job.created_by == caller.0.caller);
    if !is_own {
        caller.0.check_reject_of_other()?;
    }
    reject(&app, &caller, job?).await
}

async fn reject(app: &App, caller: &Caller, job: Job) -> Result<Response> {
    let message = format!("cancelled by {}, who rejected the plan", caller.0.caller);
    if !app.store.queue().reject(&job.id, &Failure::new(ErrorCode::Cancelled, message)).await? {
        let now = caller.parsed_job(app, &job.id).await?;
        return Err(Problem::wrong_state(now, "only a plan that awaits approval can be rejected"));
    }
    audit::record("reject", &caller.0, &job);
    once_stopped(app, caller, &job.id).await
}

/// The job once its worker has ended it, or as it is if that takes long.
async fn once_stopped(app: &App, caller: &Caller, id: &JobId) -> Result<Response> {
    let mut reader = JobReader::acting(caller);
    let timeout = Duration::from_secs(2);
    let job = hold_until(app, &mut reader, id, timeout, |job| Ok(job.is_finished)).await?;
    Ok(document(job.document))
}

/// Approve a plan
///
/// The job joins the back of the queue. It plans again before it writes, and fails as `stale_plan`
/// if what would change is not what was approved, or if its effects have grown. It takes the right
/// `approve`, except for the caller's own plan if that needs nobody else's approval.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/approve", tag = "jobs", params(("id" = JobId, Path)),
    responses((status = 200, description = "The job.", body = Job), (status = 409, description = "The job does not await approval.", body = Details)),
)]
pub async fn approve_job(
    app: AppState,
    caller: Caller,
    Path(id): Path<JobId>,
    params: Params,
) -> Result<Response> {
    params.finish()?;
    let job = caller.parsed_job(&app, &id).await;
    let is_own = job.as_ref().is_ok_and(|job| caller.0.may_run_own_plan(&job.created_by));
    if !is_own {
        caller.0.check_approve()?;
    }
    let job = job?;
    let approver = job.approver();
    let needs_another = approver == Approver::Another;
    if is_own && !needs_another {
        job.check_is_allowed(&caller.0)?;
    } else if let Some(creator) = app.callers.grant(&job.created_by) {
        let require_approval = creator.require_approval || needs_another;
        let creator = Grant { actor: job.actor, require_approval, ..Grant::clone(&creator) };
        caller.0.check_approve_job_of(&creator)?;
    }
    match app.store.queue().approve(&id, &caller.0, approver).await? {
        Approved::Now(job) => {
            audit::record("approve", &caller.0, &job);
            Ok(document(json::text(&job)))
        }
        Approved::TooLate => Err(Problem::wrong_state(
            caller.parsed_job(&app, &id).await?,
            "only a plan that awaits approval can be approved",
        )),
    }
}

#[derive(Serialize, ToSchema)]
pub struct ShareToken {
    /// Passed as `?token=` to this job's read routes.
    token: String,
    expires_at: Timestamp,
}

/// Share a job
///
/// Makes a token that reads this one job, without pod logs, for a browser's EventSource or a link.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/share", tag = "jobs",
    params(("id" = JobId, Path), ("ttl" = Option<String>, Query, description = "How long the token lasts: `24h` by default, `168h` at most.")),
    responses((status = 200, description = "The token.", body = ShareToken)),
)]
pub async fn share_job(
    app: AppState,
    caller: Caller,
    Path(id): Path<JobId>,
    mut params: Params,
) -> Result<Json<ShareToken>> {
    let lifetime = params.duration("ttl")?.unwrap_or(Duration::from_hours(24));
    params.finish()?;
    if lifetime.is_zero() || lifetime > Duration::from_hours(168) {
        return Err(Problem::bad_option("`ttl` must be above zero and at most 168h"));
    }
    caller.0.check_read("sharing a job")?;
    audit::record("share", &caller.0, &caller.parsed_job(&app, &id).await?);
    let share =
        Share { job: id, by: caller.0.caller.clone(), expires_at: Timestamp::now() + lifetime };
    Ok(Json(ShareToken {
        token: share.sign(&app.keyring.share_key()),
        expires_at: share.expires_at,
    }))
}
