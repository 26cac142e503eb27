//! One stream of state changes for every job that a caller may read.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use landfall_core::rights::Scope;
use landfall_store::Filter;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::access::{Requester, Validity};
use super::events::{HEARTBEAT, UNBUFFERED, come_back_later, last_event_id, server_sent};
use super::jobs::{FilterParams, filter};
use super::params::Params;
use super::problem::Details;
use super::{App, AppState, Code, Problem, Result};

const PAGE: i64 = 200;

struct Tail {
    app: Arc<App>,
    requester: Requester,
    validity: Validity,
    filter: Filter,
    changes: watch::Receiver<()>,
    position: i64,
    _permit: crate::auth::StreamPermit,
}

fn readable_scopes(requester: &Requester) -> Result<Vec<Scope>> {
    Ok(requester.grants.allowed(|grant| grant.check_read("following jobs"))?.scopes())
}

impl Tail {
    /// An id with no data moves the client's resume point, so that a quiet filter does not expire.
    fn bookmark(&self) -> sse::Event {
        sse::Event::default().comment("idle").id(self.position.to_string())
    }

    /// `None` ends the stream. The client learns why when it reconnects.
    async fn next(&mut self) -> Option<Vec<sse::Event>> {
        let heartbeat = Instant::now() + HEARTBEAT;
        loop {
            if self.app.shutdown.is_cancelled() || self.validity.has_expired() {
                return None;
            }
            self.requester.renew(&self.app).await.ok()?;
            let scopes = readable_scopes(&self.requester).ok()?;
            let positions = self
                .app
                .store
                .events()
                .feed_positions()
                .await
                .ok()
                .filter(|positions| positions.contains(&self.position))?;
            if self.position < *positions.end() {
                let page = self.position + 1..=(self.position + PAGE).min(*positions.end());
                self.position = *page.end();
                let events =
                    self.app.store.events().feed(page, &self.filter, &scopes).await.ok()?;
                if !events.is_empty() {
                    return Some(events.into_iter().map(server_sent).collect());
                }
                continue;
            }
            tokio::select! {
                _ = self.changes.changed() => {}
                () = self.validity.may_have_ended() => {}
                () = self.app.shutdown.cancelled() => {}
                () = sleep_until(heartbeat) => return Some(vec![self.bookmark()]),
            }
        }
    }
}

/// Stream all jobs' changes of state
///
/// The `state` and `done` events of every job that the caller may read, from now on or from an
/// earlier id. Ids are opaque, and can be resumed from for a day.
#[utoipa::path(
    get, path = "/v1/events", tag = "jobs",
    params(
        FilterParams,
        ("after" = Option<String>, Query, description = "Resume after this id."),
        ("Last-Event-ID" = Option<String>, Header, description = "Resume after this id. It wins over `after`."),
    ),
    responses(
        (status = 200, description = "The stream. Each `data` is an `Event`.", body = serde_json::Value, content_type = "text/event-stream"),
        (status = 410, description = "The id has expired.", body = Details),
    ),
)]
pub async fn stream_all_events(
    app: AppState,
    requester: Result<Requester>,
    params: Params,
    headers: HeaderMap,
) -> Result<Response> {
    let answer = async { send_feed(&app, requester?, params, &headers).await };
    answer.await.or_else(come_back_later)
}

async fn send_feed(
    app: &Arc<App>,
    requester: Requester,
    mut params: Params,
    headers: &HeaderMap,
) -> Result<Response> {
    readable_scopes(&requester)?;
    let filter = filter(&mut params)?;
    let after = params.one("after")?;
    params.finish()?;
    let changes = app.store.changes_of_any_job();
    let positions = app.store.events().feed_positions().await?;
    let position = match last_event_id(headers).or(after.as_deref()) {
        None => *positions.end(),
        Some(id) => {
            id.parse().ok().filter(|position| positions.contains(position)).ok_or_else(|| {
                Problem::new(
                    Code::Expired,
                    "the stream cannot be resumed from that id; open it with none, then list \
                     the jobs",
                )
            })?
        }
    };
    let permit = requester.acquire_stream(app)?;
    let tail = Tail {
        app: Arc::clone(app),
        validity: requester.validity(app),
        requester,
        filter,
        changes,
        position,
        _permit: permit,
    };
    let first = stream::iter([tail.bookmark()]);
    let rest =
        stream::unfold(
            tail,
            |mut tail| async move { Some((stream::iter(tail.next().await?), tail)) },
        )
        .flatten();
    Ok((UNBUFFERED, Sse::new(first.chain(rest).map(Ok::<_, Infallible>))).into_response())
}
