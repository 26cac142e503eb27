//! Appends events to jobs' logs and to the feed. Those of a whole group of writes go in together.

use super::sql::{DbConnection, insert, sql, values};
use crate::job::{Event, EventKind, JobId, State};
use crate::object::json;

#[derive(Clone)]
pub(super) struct EventRow {
    pub seq: i64,
    /// The job's state, if the event tells of a change to it.
    pub state: Option<State>,
    kind: &'static str,
    data: String,
}

impl EventRow {
    pub fn new(Event { kind, mut body }: Event, seq: i64) -> Self {
        body.seq = seq;
        let state = match &body.job {
            Some(job) if kind != EventKind::Warning => Some(job.state()),
            _ => None,
        };
        Self { seq, state, kind: kind.into(), data: json::text(&body) }
    }
}

/// The events that a transaction has yet to insert.
#[derive(Default)]
pub(super) struct Log(Vec<(JobId, EventRow)>);

impl Log {
    pub fn append(&mut self, job: &JobId, events: &[EventRow]) {
        self.0.extend(events.iter().map(|event| (job.clone(), event.clone())));
    }

    pub async fn flush(&mut self, db: &mut DbConnection) -> sqlx::Result<()> {
        let events = std::mem::take(&mut self.0);
        let rows = events
            .iter()
            .map(|(job, event)| values![job, event.seq, event.kind, &event.data])
            .collect();
        insert(db, "events (job, seq, kind, data)", rows, "").await?;

        let changes: Vec<_> = events
            .into_iter()
            .filter_map(|(job, event)| Some((job, event.seq, event.state?)))
            .collect();
        if changes.is_empty() {
            return Ok(());
        }
        // A database sequence would leave gaps in the ids, and commit them out of order.
        let last = sql(format!("SELECT coalesce(max(id), 0), {} FROM state_changes", db.now_ms()));
        let (last, now): (i64, i64) = last.one(&mut *db).await?;
        let numbered = changes.into_iter().zip(last + 1..);
        let rows = numbered
            .map(|((job, seq, state), id)| values![id, &job, seq, <&str>::from(state), now])
            .collect();
        insert(db, "state_changes (id, job, seq, state, time)", rows, "").await
    }
}
