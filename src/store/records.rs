//! Reads what belongs to one job: its bundle, resources, diffs and events.

use sqlx::FromRow;

use super::{Result, SealedBundle, Store, decode};
use crate::job::{Diff, EventBody, JobId, Resource, Row};

#[derive(Debug, FromRow)]
pub struct StoredEvent {
    pub seq: i64,
    pub kind: String,
    pub data: String,
}

impl StoredEvent {
    pub fn parse(&self) -> Result<EventBody> {
        decode("event", &self.data)
    }
}

impl Store {
    /// The address of the API server that a job was submitted for.
    pub async fn server_of(&self, job: &JobId) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT server FROM jobs WHERE id = $1")
            .bind(job.as_str())
            .fetch_optional(&self.readers)
            .await?)
    }

    pub async fn bundle(&self, job: &JobId) -> Result<Option<SealedBundle>> {
        let query =
            sqlx::query_scalar("SELECT sealed FROM bundles WHERE job = $1").bind(job.as_str());
        Ok(query.fetch_optional(&self.readers).await?.map(SealedBundle))
    }

    pub async fn rows(&self, job: &JobId) -> Result<Vec<Row>> {
        let query = sqlx::query_as(
            "SELECT document, checkpoint FROM resources WHERE job = $1 ORDER BY position",
        )
        .bind(job.as_str());
        let row = |(document, checkpoint): (String, Vec<u8>)| {
            Ok(Row {
                resource: decode("resource", document)?,
                checkpoint: decode("checkpoint", self.vault.unseal("checkpoint", checkpoint)?)?,
            })
        };
        query.fetch_all(&self.readers).await?.into_iter().map(row).collect()
    }

    pub async fn resources(&self, job: &JobId, from: i64, limit: u32) -> Result<Vec<Resource>> {
        let query = sqlx::query_scalar(
            "SELECT document FROM resources WHERE job = $1 AND position >= $2 ORDER BY position LIMIT $3",
        );
        let documents: Vec<String> =
            query.bind(job.as_str()).bind(from).bind(limit).fetch_all(&self.readers).await?;
        documents.iter().map(|document| decode("resource", document)).collect()
    }

    pub async fn diffs(&self, job: &JobId) -> Result<Vec<(Resource, Diff)>> {
        let query = sqlx::query_as(
            "SELECT r.document, d.document FROM diffs d JOIN resources r USING (job, position) WHERE d.job = $1 ORDER BY d.position",
        );
        let pairs: Vec<(String, String)> =
            query.bind(job.as_str()).fetch_all(&self.readers).await?;
        tokio::task::block_in_place(|| {
            pairs
                .iter()
                .map(|(resource, diff)| Ok((decode("resource", resource)?, decode("diff", diff)?)))
                .collect()
        })
    }

    pub async fn events(&self, job: &JobId, after: i64, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sqlx::query_as(
            "SELECT seq, kind, data FROM events WHERE job = $1 AND seq > $2 ORDER BY seq LIMIT $3",
        );
        Ok(query.bind(job.as_str()).bind(after).bind(limit).fetch_all(&self.readers).await?)
    }
}
