//! The changes of state of all jobs, in one order.

use std::ops::RangeInclusive;

use landfall_core::rights::Scope;

use super::jobs::push_job_scope;
use super::sql::sql;
use super::{Filter, Result, Store, StoredEvent};

impl Store {
    /// The positions from which the feed can be resumed with nothing missed. The last is now.
    pub async fn feed_positions(&self) -> Result<RangeInclusive<i64>> {
        let query = sql(
            "SELECT coalesce((SELECT min(id) FROM state_changes), 1) - 1, coalesce((SELECT max(id) FROM state_changes), 0)",
        );
        let (first, last) = query.one(&self.readers).await?;
        Ok(first..=last)
    }

    /// The matching events at these positions, each with its position as its `seq`.
    pub async fn feed(
        &self,
        positions: RangeInclusive<i64>,
        filter: &Filter,
        scope: &Scope,
    ) -> Result<Vec<StoredEvent>> {
        let mut query = sql(
            "SELECT c.id AS seq, e.kind, e.data FROM state_changes c CROSS JOIN jobs j CROSS JOIN events e \
             WHERE j.id = c.job AND (e.job, e.seq) = (c.job, c.seq) AND c.id BETWEEN ",
        );
        query.push_bind(*positions.start()).push(" AND ").push_bind(*positions.end());
        filter.push(&mut query, "c");
        push_job_scope(&mut query, scope);
        query.push(" ORDER BY c.id");
        self.read_events(query).await
    }
}
