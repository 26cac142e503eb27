//! Releases, with their revisions and their objects.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Caller;
use super::params::{Params, cut_page};
use super::{App, AppState, Problem, Result};
use crate::job::{self, Failure, InventoryEntry, Job, JobId, ReleaseId, StatusSummary};
use crate::options::Action;
use crate::store::ReleaseRecord;

/// A release, as its current revision left it.
#[derive(Serialize, ToSchema)]
pub struct Release {
    #[serde(flatten)]
    id: ReleaseId,
    #[schema(example = 7)]
    revision: u32,
    /// The job of that revision.
    job: JobId,
    action: Action,
    state: job::State,
    verified: bool,
    updated_at: Timestamp,
    /// What the last periodic check found. Null without `[status] interval`, or before the first.
    status: Option<StatusSummary>,
}

impl TryFrom<&ReleaseRecord> for Release {
    type Error = Problem;

    fn try_from(record: &ReleaseRecord) -> Result<Self> {
        let latest = record.latest_job()?;
        let state = latest.state();
        let Job { id: job, action, verified, created_at, finished_at, .. } = latest;
        Ok(Self {
            id: record.id(),
            revision: record.revision,
            job,
            action,
            state,
            verified,
            updated_at: finished_at.unwrap_or(created_at),
            status: None,
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReleaseList {
    items: Vec<Release>,
    /// The `cursor` of the next page, or null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ReleaseDetail {
    #[serde(flatten)]
    release: Release,
    /// Newest first.
    revisions: Vec<Revision>,
    /// The objects on record, in the order of applying.
    resources: Vec<InventoryEntry>,
}

/// One writing job of a release.
#[derive(Serialize, ToSchema)]
pub struct Revision {
    #[schema(example = 7)]
    revision: u32,
    job: JobId,
    action: Action,
    /// The earlier revision that a rollback deployed.
    restores_revision: Option<u32>,
    state: job::State,
    verified: bool,
    error: Option<Failure>,
    labels: BTreeMap<String, String>,
    created_by: String,
    created_at: Timestamp,
    finished_at: Option<Timestamp>,
}

impl Revision {
    fn of(job: Job) -> Option<Self> {
        let state = job.state();
        let Job {
            id,
            revision,
            action,
            restores_revision,
            verified,
            error,
            labels,
            created_by,
            created_at,
            finished_at,
            ..
        } = job;
        Some(Self {
            revision: revision?,
            job: id,
            action,
            restores_revision,
            state,
            verified,
            error,
            labels,
            created_by,
            created_at,
            finished_at,
        })
    }
}

/// List releases, by name
#[utoipa::path(
    get, path = "/v1/releases", tag = "releases",
    params(
        ("cluster" = Option<String>, Query),
        ("namespace" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default."),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before."),
    ),
    responses((status = 200, description = "One page of releases.", body = ReleaseList)),
)]
pub async fn list_releases(
    app: AppState,
    caller: Caller,
    mut params: Params,
) -> Result<Json<ReleaseList>> {
    caller.0.check_read("listing releases")?;
    let cluster = params.one("cluster")?;
    let namespace = params.one("namespace")?;
    let limit = params.limit(100)?;
    let after =
        params.one("cursor")?.map(|cursor| match cursor.split('/').collect::<Vec<_>>()[..] {
            [cluster, namespace, name] => Ok(ReleaseId {
                cluster: cluster.into(),
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err(Problem::bad_option("`cursor`: expected the `next` of the page before")),
        });
    params.finish()?;
    let mut records = app
        .store
        .releases(
            cluster.as_deref(),
            namespace.as_deref(),
            &caller.0.scope,
            after.transpose()?.as_ref(),
            limit + 1,
        )
        .await?;
    let next = cut_page(&mut records, limit, |last| format!("{}/{}", last.cluster, last.id()));
    let mut items: Vec<Release> = records.iter().map(Release::try_from).collect::<Result<_>>()?;
    add_statuses(&app, &mut items).await?;
    Ok(Json(ReleaseList { items, next }))
}

/// Get a release
#[utoipa::path(
    get, path = "/v1/releases/{cluster}/{namespace}/{name}", tag = "releases",
    params(
        ("cluster" = String, Path, example = "default"),
        ("namespace" = String, Path, example = "shop"),
        ("name" = String, Path, example = "shop"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "How many revisions to give; 100 by default."),
    ),
    responses((status = 200, description = "The release.", body = ReleaseDetail)),
)]
pub async fn get_release(
    app: AppState,
    caller: Caller,
    Path(id): Path<ReleaseId>,
    mut params: Params,
) -> Result<Json<ReleaseDetail>> {
    caller.0.check_read("reading a release")?;
    let limit = params.limit(100)?;
    params.finish()?;
    let resources = app.store.inventory_entries(&id).await?;
    let record = app
        .store
        .release(&id, &caller.0.scope)
        .await?
        .ok_or_else(|| Problem::no_such("release"))?;
    let revisions = app
        .store
        .revisions(&id, &caller.0.scope, limit)
        .await?
        .into_iter()
        .filter_map(Revision::of)
        .collect();
    let mut release = Release::try_from(&record)?;
    add_statuses(&app, std::slice::from_mut(&mut release)).await?;
    Ok(Json(ReleaseDetail { release, revisions, resources }))
}

async fn add_statuses(app: &App, releases: &mut [Release]) -> Result<()> {
    if app.checker.settings.interval().is_some() {
        let ids = Vec::from_iter(releases.iter().map(|release| release.id.clone()));
        let mut statuses = app.store.statuses(&ids).await?;
        releases.iter_mut().for_each(|release| release.status = statuses.remove(&release.id));
    }
    Ok(())
}
