//! A job's plan, in its three formats.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use utoipa::ToSchema;

use super::access::JobReader;
use super::body::counted;
use super::diff_writer::DiffWriter;
use super::jobs::poll;
use super::middleware::LongDocument;
use super::params::Params;
use super::problem::Details;
use super::{App, AppState, Code, Problem, Result};
use crate::job::{Job, JobId, Summary};
use crate::memory::Reservation;
use crate::options::Action;
use crate::plan::render::ObjectChange;
use crate::store::{self, DiffPage};

/// A diff is read and sent in pieces of about this size, since it can be twice that of a bundle.
const PIECE_BYTES: usize = 1 << 20;
/// An object's diff that is no larger once parsed need not wait for a turn.
const SMALL_BYTES: usize = 8 << 20;

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `DiffWriter` writes")]
pub(super) struct PlanDiff {
    changed: bool,
    summary: Summary,
    /// The objects that change, and those that are spared. Unchanged ones are left out.
    items: Vec<ObjectChange>,
    /// For `action=diff`: the hooks that a deploy would run, and that are as in the last revision.
    hooks: Vec<ObjectChange>,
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
    let pages = VecDeque::from(app.store.diff_pages(&id, PIECE_BYTES).await?);
    let largest = pages.iter().map(|page| page.bytes).max().unwrap_or_default();
    let reservation = app.reserve(&app.memory.transfers, 2 * largest).await?;
    let writer = DiffWriter::new(&job, format.as_deref());
    let media_type = [(header::CONTENT_TYPE, writer.media_type())];
    let unsent = Unsent { app: Arc::clone(&app), id, pages, writer, reservation };
    Ok((media_type, Extension(LongDocument), unsent.into_body().await?).into_response())
}

/// What remains of a diff that is on its way to a client.
struct Unsent {
    app: Arc<App>,
    id: JobId,
    pages: VecDeque<DiffPage>,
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
            && let Some(page) = self.pages.pop_front()
        {
            let changes = self.app.store.diffs(&self.id, &page).await?;
            let (size, changes) =
                self.app.run_blocking(move || (changes.largest_size(), changes)).await?;
            let mut writer = self.writer;
            let write = move || {
                for change in changes.parse() {
                    writer.add(&change?);
                }
                Ok::<_, store::Error>(writer)
            };
            self.writer = match size > SMALL_BYTES {
                true => self.app.run_blocking_large(write).await??,
                false => self.app.run_blocking(write).await??,
            };
        }
        if self.pages.is_empty() {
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
