//! Reads a parent's children. Retention keeps them for as long as their parent.

use landfall_core::job::{Job, JobId, Resource, State};
use landfall_core::rights::Scope;
use sqlx::FromRow;

use super::damage::{resource_or_stand_in, state_or_stand_in};
use super::{Jobs, StoredJob, select};
use crate::backend::sql::sql;
use crate::commit::QueueState::Parked;
use crate::error::Result;

const IDS_AT_ONCE: usize = 512;

/// Enough to tell whether a child has news, without reading its document.
#[derive(FromRow)]
pub struct ChildOutline {
    #[sqlx(try_from = "String")]
    pub id: JobId,
    state: String,
    /// If it is queued, it waits for its parent; if it is running, for its rollback.
    pub is_parked: bool,
}

impl ChildOutline {
    pub fn state(&self) -> State {
        state_or_stand_in(&self.state)
    }
}

impl Jobs<'_> {
    /// In the order of the rings.
    pub async fn children(self, parent: &JobId) -> Result<Vec<Job>> {
        let mut sql = select(&[Scope::default()]);
        sql.push(" AND parent = ").push_bind(parent).push(" ORDER BY number");
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }

    pub async fn with_children(self, id: &JobId) -> Result<Vec<Job>> {
        let mut sql = select(&[Scope::default()]);
        sql.push(" AND (id = ").push_bind(id).push(" OR parent = ").push_bind(id).push(")");
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }

    /// Ignores scopes, and leaves out those that are not stored.
    pub async fn several(self, ids: &[JobId]) -> Result<Vec<Job>> {
        let mut jobs = Vec::with_capacity(ids.len());
        for ids in ids.chunks(IDS_AT_ONCE) {
            let mut sql = select(&[Scope::default()]);
            sql.push(" AND id IN ").push_padded_list(ids);
            for stored in self.read_jobs(sql).await? {
                jobs.push(stored.parse()?);
            }
        }
        Ok(jobs)
    }

    /// Of the children that have not ended.
    pub async fn outlines(self, parent: &JobId) -> Result<Vec<ChildOutline>> {
        let query = sql(format!(
            "SELECT id, state, standing = {Parked} AS is_parked FROM jobs j JOIN queue q ON q.job = j.id WHERE parent = $1"
        ));
        query.bind(parent).all(self.db).await
    }

    /// The objects in the plans of these jobs.
    pub async fn resources_of(self, ids: &[JobId]) -> Result<Vec<(JobId, Resource)>> {
        let mut query = sql("SELECT job, document FROM resources WHERE job IN ");
        query.push_padded_list(ids);
        let rows: Vec<(String, String)> = query.all(self.db).await?;
        Ok(rows
            .into_iter()
            .map(|(job, document)| (job.into(), resource_or_stand_in(&document)))
            .collect())
    }
}
