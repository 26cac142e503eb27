//! Releases, with their revisions and their objects.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::Path;
use jiff::{SignedDuration, Timestamp};
use landfall_core::job::{
    self, InventoryEntry, JobId, Origin, ReleaseHealth, ReleaseId, StatusSummary,
};
use landfall_core::matching::glob_matches;
use landfall_core::options::{Action, Image};
use landfall_store::{ReleaseFilter, ReleaseRecord};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Requester;
use super::params::{Params, cut_page};
use super::revision::Revision;
use super::{App, AppState, Problem, Result};

/// How long a status that no periodic check renews is taken to tell what runs.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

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
    /// Whether a delete has left it nothing.
    deleted: bool,
    /// When its `ttl` deletes it, unless it is deployed again.
    expires_at: Option<Timestamp>,
    /// Those that `status` has found running. Without that, those of the revision, and unless it is a
    /// deploy that has succeeded, also those of the last one that is.
    #[schema(example = json!(["shop/web:1.9"]))]
    images: BTreeSet<String>,
    origin: Option<Origin>,
    labels: BTreeMap<String, String>,
    created_by: String,
    actor: Option<String>,
    /// What the last check of this revision found, whether periodic or asked for.
    status: Option<StatusSummary>,
}

impl Release {
    async fn of(record: &ReleaseRecord, status: Option<StatusSummary>, app: &App) -> Result<Self> {
        let store = &app.store;
        let latest = record.latest_job()?;
        let state = latest.state();
        let status = status.filter(|status| status.revision == record.revision);
        let mut images = BTreeSet::from_iter(status.iter().flat_map(|it| &it.images).cloned());
        if !status.as_ref().is_some_and(|status| still_holds(status, app)) {
            images.extend(latest.images);
            let has_replaced_all =
                state == job::State::Succeeded && latest.action != Action::Delete;
            if !has_replaced_all
                && !record.is_deleted
                && let Some(deploy) = store.history(&record.id()).last_deploy().await?
            {
                let job = store.jobs().unscoped(&deploy.job).await?;
                images.extend(job.into_iter().flat_map(|job| job.images));
            }
        }
        Ok(Self {
            id: record.id(),
            revision: record.revision,
            job: latest.id,
            action: latest.action,
            state,
            verified: latest.verified,
            updated_at: latest.finished_at.unwrap_or(latest.created_at),
            deleted: record.is_deleted,
            expires_at: record.expires_at(),
            images,
            origin: latest.origin,
            labels: latest.labels,
            created_by: latest.created_by,
            actor: latest.actor,
            status,
        })
    }

    /// `pattern` is a whole image or only its name, in which `*` stands for any text.
    fn has_image(&self, pattern: &str) -> bool {
        let fits = |image: &String| {
            glob_matches(pattern, image) || glob_matches(pattern, Image::of(image).name)
        };
        self.images.iter().any(fits)
    }
}

/// Whether a status tells what runs now. A rollout that was under way has gone on since.
fn still_holds(status: &StatusSummary, app: &App) -> bool {
    let is_recent = Timestamp::now().duration_since(status.checked_at) < RECENT;
    matches!(status.health, ReleaseHealth::Healthy | ReleaseHealth::Degraded)
        && (is_recent || app.checker.settings.interval().is_some())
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
    /// That of `status`. Without one, the last that has succeeded, unless a delete came after it.
    #[schema(example = 6)]
    serving_revision: Option<u32>,
    /// Newest first.
    revisions: Vec<Revision>,
    /// The objects in its inventory, in the order of applying.
    resources: Vec<InventoryEntry>,
}

/// List releases, by name
#[utoipa::path(
    get, path = "/v1/releases", tag = "releases",
    params(
        ("cluster" = Option<String>, Query),
        ("namespace" = Option<String>, Query),
        ("name" = Option<String>, Query),
        ("label" = Option<Vec<String>>, Query, description = "`key=value` on the current revision; all must match."),
        ("image" = Option<String>, Query, description = "An image, or only its name. `*` stands for any text, as in `shop/web:1.*`."),
        ("deleted" = Option<bool>, Query, description = "Only deleted releases, or only the others. Both by default."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default."),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before."),
    ),
    responses((status = 200, description = "One page of releases.", body = ReleaseList)),
)]
pub async fn list_releases(
    app: AppState,
    requester: Requester,
    mut params: Params,
) -> Result<Json<ReleaseList>> {
    let scopes = requester.grants.allowed(|grant| grant.check_read("listing releases"))?.scopes();
    let filter = ReleaseFilter {
        cluster: params.one("cluster")?,
        namespace: params.one("namespace")?,
        name: params.one("name")?,
        labels: params.labels()?,
        is_deleted: params.parsed("deleted", "true or false", |_| true)?,
    };
    let image = params.one("image")?;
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
    let mut after = after.transpose()?;
    let mut items = Vec::new();
    // The store cannot filter by image, so one page may take several reads.
    let at_once = if image.is_some() { 1000 } else { limit + 1 };
    while items.len() <= limit as usize {
        let records = app.store.releases().list(&filter, &scopes, after.as_ref(), at_once).await?;
        let ids = Vec::from_iter(records.iter().map(ReleaseRecord::id));
        let mut statuses = app.store.statuses().of_releases(&ids).await?;
        for (record, id) in records.iter().zip(&ids) {
            let release = Release::of(record, statuses.remove(id), &app).await?;
            if image.as_ref().is_none_or(|pattern| release.has_image(pattern)) {
                items.push(release);
            }
        }
        if records.len() < at_once as usize {
            break;
        }
        after = records.last().map(ReleaseRecord::id);
    }
    let next = cut_page(&mut items, limit, |last| format!("{}/{}", last.id.cluster, last.id));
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
    requester: Requester,
    Path(id): Path<ReleaseId>,
    mut params: Params,
) -> Result<Json<ReleaseDetail>> {
    let scopes = requester.grants.allowed(|grant| grant.check_read("reading a release"))?.scopes();
    let limit = params.limit(100)?;
    params.finish()?;
    let resources = app.store.inventories().entries(&id).await?;
    let record =
        app.store.releases().get(&id, &scopes).await?.ok_or_else(|| Problem::no_such("release"))?;
    let mut revisions = Vec::new();
    for job in app.store.jobs().of_revisions(&id, &scopes, limit).await? {
        revisions.extend(Revision::of(job, &app.store).await?);
    }
    let status = app.store.statuses().of_releases(std::slice::from_ref(&id)).await?.remove(&id);
    let release = Release::of(&record, status, &app).await?;
    let serving_revision = match &release.status {
        Some(status) if still_holds(status, &app) => status.serving_revision,
        _ => app.store.history(&id).serving().await?.map(|serving| serving.number),
    };
    Ok(Json(ReleaseDetail { release, serving_revision, revisions, resources }))
}
