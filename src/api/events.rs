//! A job's stored log, streamed as server-sent events or as plain lines.
//!
//! A stream reads the next page only when the last has been sent, so a slow client costs one page
//! of memory, and no job ever waits for it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use landfall_core::job::{EventKind, JobId};
use landfall_core::object::json;
use landfall_store::{Changes, StoredEvent, StoredJob};
use tokio::time::sleep;

use super::access::Validity;
use super::job_reader::JobReader;
use super::params::Params;
use super::{App, AppState, Code, Problem, Result};

const PAGE: u32 = 100;
/// Within the idle timeout of any usual proxy.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);
/// Tells nginx not to hold the stream back.
pub(super) const UNBUFFERED: [(&str, &str); 1] = [("x-accel-buffering", "no")];

enum Item {
    Event(StoredEvent),
    Idle,
    /// The stream ends before the job has, after this event.
    Interrupted(i64),
}

struct Tail {
    app: Arc<App>,
    reader: JobReader,
    validity: Validity,
    id: JobId,
    changes: Changes,
    after: i64,
    page: VecDeque<StoredEvent>,
    is_over: bool,
    _permit: crate::auth::StreamPermit,
}

impl Tail {
    fn stream(
        app: &Arc<App>,
        reader: JobReader,
        id: JobId,
        after: i64,
    ) -> Result<impl Stream<Item = Item> + use<>> {
        let changes = app.store.changes(&id);
        let page = VecDeque::new();
        let permit = reader.requester.acquire_stream(app)?;
        let tail = Self {
            app: Arc::clone(app),
            validity: reader.requester.validity(app),
            reader,
            id,
            changes,
            after,
            page,
            is_over: false,
            _permit: permit,
        };
        Ok(stream::unfold(tail, |mut tail| async move { Some((tail.next().await?, tail)) }))
    }

    async fn next(&mut self) -> Option<Item> {
        loop {
            if let Some(event) = self.page.pop_front() {
                self.after = event.seq;
                self.is_over = event.kind == EventKind::Done;
                return Some(Item::Event(event));
            }
            if self.is_over {
                return None;
            }
            let may_go_on = !self.app.shutdown.is_cancelled() && !self.validity.has_expired();
            if !(may_go_on && self.read_page().await.is_ok()) {
                self.is_over = true;
                return Some(Item::Interrupted(self.after));
            }
            if self.page.is_empty() && !self.is_over {
                tokio::select! {
                    () = self.changes.next() => {}
                    () = self.validity.may_have_ended() => {}
                    () = self.app.shutdown.cancelled() => {}
                    () = sleep(HEARTBEAT) => return Some(Item::Idle),
                }
            }
        }
    }

    async fn read_page(&mut self) -> Result<()> {
        let mut events = self.app.store.events().of_job(&self.id, self.after, PAGE).await?;
        // Checked second: a job's scope is stored before any event about its objects.
        let job = self.reader.job(&self.app, &self.id).await?;
        self.is_over = job.is_finished && job.last_event <= self.after;
        if !self.reader.may_see_all_logs() {
            for event in &mut events {
                self.drop_forbidden_logs(&job, event).await?;
            }
        }
        self.page = events.into();
        Ok(())
    }

    async fn drop_forbidden_logs(&self, job: &StoredJob, event: &mut StoredEvent) -> Result<()> {
        // Only these are about a resource, so the others need not be parsed.
        if !matches!(event.kind, EventKind::Resource | EventKind::Warning) {
            return Ok(());
        }
        let mut body = event.parse()?;
        if let Some(resource) = body.resource.as_mut().filter(|resource| resource.has_logs()) {
            self.reader.drop_forbidden_logs(&self.app, job, resource).await?;
            event.data = json::text(&body);
        }
        Ok(())
    }
}

/// A browser that reconnects sends this along with the URL that it began with, so it wins over `after`.
pub(super) fn last_event_id(headers: &HeaderMap) -> Option<&str> {
    headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| id.to_str().unwrap_or("?"))
}

/// From where to resume, or `None` if the client has had the last event there will be.
async fn resume_point(
    app: &App,
    reader: &mut JobReader,
    id: &JobId,
    mut params: Params,
    headers: &HeaderMap,
) -> Result<Option<i64>> {
    let after = params.parsed("after", "an event's id", |after| *after >= 0)?;
    params.finish()?;
    let after = match last_event_id(headers) {
        Some(id) => {
            let id = id.parse().ok().filter(|id| *id >= 0);
            id.ok_or_else(|| Problem::bad_request("Last-Event-ID must be an event's id"))?
        }
        None => after.unwrap_or(0),
    };
    let job = reader.job(app, id).await?;
    Ok((!job.is_finished || after < job.last_event).then_some(after))
}

pub(super) fn server_sent(StoredEvent { seq, kind, data }: StoredEvent) -> sse::Event {
    sse::Event::default().id(seq.to_string()).event(<&str>::from(kind)).data(data)
}

/// EventSource gives up for good on an error status, but comes back after an empty stream.
pub(super) fn come_back_later(problem: Problem) -> Result<Response> {
    let passing = [Code::RateLimited, Code::TooManyStreams, Code::StorageUnavailable];
    if !passing.into_iter().any(|code| problem.is(code)) {
        return Err(problem);
    }
    let retry = sse::Event::default().retry(Duration::from_secs(5));
    Ok(Sse::new(stream::iter([Ok::<_, Infallible>(retry)])).into_response())
}

/// Stream a job's events
///
/// Server-sent events from the first on, then live, ending after `done`. `id` counts from 1 with no
/// gaps; `event` is `state`, `resource`, `warning` or `done`; `data` is an `Event`.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/events", tag = "jobs", security(("bearer" = []), ("share" = []), ()),
    params(
        ("id" = JobId, Path),
        ("after" = Option<u64>, Query, description = "Resume after this event."),
        ("Last-Event-ID" = Option<String>, Header, description = "Resume after this event. It wins over `after`."),
    ),
    responses(
        (status = 200, description = "The stream. Each `data` is an `Event`.", body = serde_json::Value, content_type = "text/event-stream",
            example = "id: 4\nevent: resource\ndata: {\"seq\":4,\"message\":\"Deployment shop/web: 1 of 2 updated\"}\n\n"),
        (status = 204, description = "The job is finished, and no event follows the one given."),
    ),
)]
pub async fn stream_events(
    app: AppState,
    reader: Result<JobReader>,
    Path(id): Path<JobId>,
    params: Params,
    headers: HeaderMap,
) -> Result<Response> {
    let answer = async { send_events(&app, reader?, id, params, &headers).await };
    answer.await.or_else(come_back_later)
}

async fn send_events(
    app: &Arc<App>,
    mut reader: JobReader,
    id: JobId,
    params: Params,
    headers: &HeaderMap,
) -> Result<Response> {
    let Some(after) = resume_point(app, &mut reader, &id, params, headers).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let events = Tail::stream(app, reader, id, after)?.map(|item| match item {
        Item::Event(event) => server_sent(event),
        Item::Idle => sse::Event::default().comment("idle"),
        Item::Interrupted(_) => sse::Event::default().retry(Duration::from_secs(1)),
    });
    Ok((UNBUFFERED, Sse::new(events.map(Ok::<_, Infallible>))).into_response())
}

/// Stream a job's log
///
/// The same events as plain lines, for a person reading a CI log.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/log", tag = "jobs", security(("bearer" = []), ("share" = []), ()),
    params(("id" = JobId, Path), ("after" = Option<u64>, Query, description = "Resume after this event.")),
    responses(
        (status = 200, description = "The stream.", content_type = "text/plain", body = String, example = "12:04:31 Deployment shop/web: 1 of 2 updated\n"),
        (status = 204, description = "The job is finished, and no event follows the one given."),
    ),
)]
pub async fn stream_log(
    app: AppState,
    mut reader: JobReader,
    Path(id): Path<JobId>,
    params: Params,
    headers: HeaderMap,
) -> Result<Response> {
    let Some(after) = resume_point(&app, &mut reader, &id, params, &headers).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let lines = Tail::stream(&app, reader, id, after)?.map(|item| match item {
        Item::Event(event) => event.parse().map(|body| body.log_lines(event.kind)),
        Item::Idle => Ok("         (still running)\n".to_owned()),
        Item::Interrupted(after) => Ok(format!(
            "the log was interrupted, but the job goes on; resume with ?after={after}\n"
        )),
    });
    Ok((
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8")],
        UNBUFFERED,
        Body::from_stream(lines),
    )
        .into_response())
}
