//! A job's plan, in its four formats.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use landfall_core::effect::Effect;
use landfall_core::job::{Change, Job, JobId, Summary};
use landfall_core::memory::Reservation;
use landfall_core::options::Action;
use landfall_core::plan::render::ObjectChange;
use landfall_store::DiffPage;
use utoipa::ToSchema;

use super::body::counted;
use super::diff_pages::{PIECE_BYTES, with_changes};
use super::diff_writer::DiffWriter;
use super::job_reader::JobReader;
use super::jobs::poll;
use super::middleware::LongDocument;
use super::params::Params;
use super::plan_groups::{self, PlanGroup};
use super::problem::{Code, Details, Problem};
use super::{App, AppState, Result};

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `DiffWriter` writes")]
pub(super) struct PlanDiff {
    changed: bool,
    summary: Summary,
    /// What the plan will do, the gravest first.
    effects: Vec<Effect>,
    /// The objects that change, and those that a prune or delete keeps. Unchanged ones are left out.
    items: Vec<ObjectChange>,
    /// For `action=diff`: the hooks that a deploy would run, and that are as in the last revision.
    hooks: Vec<ObjectChange>,
    /// For a parent: the clusters in which a release has the same plan. The objects of each group are
    /// among `items` once.
    groups: Option<Vec<PlanGroup>>,
}

fn has_outcome(job: &Job) -> bool {
    job.changed.is_some() || job.state().is_finished() || job.action == Action::Wait
}

/// Get a job's diff
///
/// It begins with the effects. Secret values are masked. An empty 200 means that there are no differences, and nothing else.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/diff", tag = "jobs", security(("bearer" = []), ("share" = []), ()),
    params(
        ("id" = JobId, Path),
        ("format" = Option<String>, Query, pattern = "^(unified|json|markdown|summary)$", description = "`unified` (the default), `json` for changed paths, `markdown` for a pull-request comment, or `summary` for the effects and a line for each changed object."),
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
    let format = params.choice("format", &["unified", "json", "markdown", "summary"])?;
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
    if reader.may_be_stranger_to(&job) {
        check_may_see_plans(&app, &reader, &job).await?;
    }
    let groups = if job.is_parent() { plan_groups::of(&app, &job).await? } else { Vec::new() };
    let jobs = if groups.is_empty() {
        vec![(id, None)]
    } else {
        Vec::from_iter(groups.iter().map(|group| (group.job.clone(), Some(group.clone()))))
    };
    let (mut parts, mut largest) = (VecDeque::new(), 0);
    for (id, group) in jobs {
        parts.extend(group.map(|group| Part::Group(Box::new(group))));
        for page in app.store.jobs().diff_pages(&id, PIECE_BYTES).await? {
            largest = largest.max(page.bytes);
            parts.push_back(Part::Page(id.clone(), page));
        }
    }
    let reservation = app.reserve(&app.memory.transfers, 2 * largest).await?;
    let writer = DiffWriter::new(&job, format.as_deref(), groups);
    let media_type = [(header::CONTENT_TYPE, writer.media_type())];
    let unsent = Unsent { app: Arc::clone(&app), parts, writer, reservation };
    Ok((media_type, Extension(LongDocument), unsent.into_body().await?).into_response())
}

async fn check_may_see_plans(app: &App, reader: &JobReader, job: &Job) -> Result<()> {
    let check = async |planned: &Job| {
        let mut resources =
            app.store.jobs().resources_with_diffs(&planned.id, i32::MAX as usize).await?;
        // The Namespace of `create_namespace` shows only its name.
        resources.retain(|shown| shown.source.is_some() || shown.change != Some(Change::Create));
        let objects = Vec::from_iter(resources.into_iter().map(|shown| shown.object));
        reader.check_may_see(app, job, planned, &objects).await
    };
    let jobs =
        if job.is_parent() { app.store.jobs().children(&job.id).await? } else { vec![job.clone()] };
    try_join_all(Vec::from_iter(jobs.iter().map(check))).await.map(drop)
}

enum Part {
    Group(Box<PlanGroup>),
    Page(JobId, DiffPage),
}

/// What remains of a diff that is on its way to a client.
struct Unsent {
    app: Arc<App>,
    parts: VecDeque<Part>,
    writer: DiffWriter,
    reservation: Reservation,
}

impl Unsent {
    /// A failure after the first piece cuts the answer short, so that no client takes it as whole.
    async fn into_body(self) -> Result<Body> {
        let (first, rest) = self.next_piece().await?;
        if rest.is_none() {
            return Ok(first.into());
        }
        let rest = stream::try_unfold(rest, async |rest: Option<Self>| match rest {
            Some(rest) => rest.next_piece().await.map(Some).map_err(|_| "the diff cannot be read"),
            None => Ok(None),
        });
        Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
    }

    async fn next_piece(mut self) -> Result<(Bytes, Option<Self>)> {
        while self.writer.text.len() < PIECE_BYTES
            && let Some(part) = self.parts.pop_front()
        {
            match part {
                Part::Group(group) => self.writer.begin_group(&group),
                Part::Page(id, page) => {
                    self.writer =
                        with_changes(&self.app, &id, &page, self.writer, DiffWriter::add).await?
                }
            }
        }
        if self.parts.is_empty() {
            let text = self.writer.finish();
            self.reservation.resize(text.len());
            return Ok((counted(text.into(), self.reservation), None));
        }
        let text = std::mem::take(&mut self.writer.text);
        // The next piece is written while this one is being sent.
        self.reservation.resize(2 * text.len());
        Ok((text.into(), Some(self)))
    }
}
