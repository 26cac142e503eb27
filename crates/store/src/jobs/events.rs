//! Reads a job's events, and the feed of all jobs' changes of state.

use std::ops::RangeInclusive;

use landfall_core::job::{EventBody, EventKind, JobId};
use landfall_core::rights::Scope;
use sqlx::FromRow;

use super::damage::make_event_readable;
use super::filter::{Filter, push_job_scopes};
use crate::backend::sql::{Sql, sql};
use crate::db::Db;
use crate::error::{Result, decode};

#[derive(Debug, FromRow)]
pub struct StoredEvent {
    pub seq: i64,
    #[sqlx(try_from = "String")]
    pub kind: EventKind,
    pub data: String,
}

impl StoredEvent {
    pub fn parse(&self) -> Result<EventBody> {
        decode("event", &self.data)
    }
}

/// Reads events for the event streams.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    pub(crate) db: &'a Db,
}

impl Events<'_> {
    pub async fn of_job(self, job: &JobId, after: i64, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sql(
            "SELECT seq, kind, data FROM events WHERE job = $1 AND seq > $2 ORDER BY seq LIMIT $3",
        );
        self.read_events(query.bind(job).bind(after).bind(limit)).await
    }

    async fn read_events(self, query: Sql) -> Result<Vec<StoredEvent>> {
        let mut events: Vec<StoredEvent> = query.all(self.db).await?;
        events.iter_mut().for_each(|event| make_event_readable(event.seq, &mut event.data));
        Ok(events)
    }

    /// The positions from which the feed can be resumed with nothing missed. The range ends at the
    /// newest event.
    pub async fn feed_positions(self) -> Result<RangeInclusive<i64>> {
        let query = sql(
            "SELECT coalesce((SELECT min(id) FROM state_changes), 1) - 1, coalesce((SELECT max(id) FROM state_changes), 0)",
        );
        let (first, last) = query.one(self.db).await?;
        Ok(first..=last)
    }

    /// The matching events at these positions, each with its position as its `seq`.
    pub async fn feed(
        self,
        positions: RangeInclusive<i64>,
        filter: &Filter,
        scopes: &(impl AsRef<[Scope]> + Sync),
    ) -> Result<Vec<StoredEvent>> {
        let mut query = sql(
            "SELECT c.id AS seq, e.kind, e.data FROM state_changes c CROSS JOIN jobs j CROSS JOIN events e \
             WHERE j.id = c.job AND (e.job, e.seq) = (c.job, c.seq) AND c.id BETWEEN ",
        );
        query.push_bind(*positions.start()).push(" AND ").push_bind(*positions.end());
        filter.push(&mut query, "c");
        push_job_scopes(&mut query, scopes.as_ref());
        query.push(" ORDER BY c.id");
        self.read_events(query).await
    }
}
