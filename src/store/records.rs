//! Reads what belongs to one job: its bundle, resources, diffs and events.

use sqlx::FromRow;

use super::sql::sql;
use super::{Result, SealedBundle, Store, decode};
use crate::job::{Diff, EventBody, EventKind, JobId, Resource, Row};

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

impl Store {
    /// The address of the API server that a job was submitted for.
    pub async fn server_of(&self, job: &JobId) -> Result<Option<String>> {
        Ok(sql("SELECT server FROM jobs WHERE id = $1")
            .bind(job)
            .column(&self.readers)
            .await?
            .pop())
    }

    pub async fn bundle(&self, job: &JobId) -> Result<Option<SealedBundle>> {
        let query = sql("SELECT sealed FROM bundles WHERE job = $1").bind(job);
        Ok(query.column(&self.readers).await?.pop().map(SealedBundle))
    }

    pub async fn rows(&self, job: &JobId) -> Result<Vec<Row>> {
        let query =
            sql("SELECT document, checkpoint FROM resources WHERE job = $1 ORDER BY position");
        let row = |(document, checkpoint): (String, Vec<u8>)| {
            Ok(Row {
                resource: decode("resource", document)?,
                checkpoint: decode("checkpoint", self.vault.unseal("checkpoint", checkpoint)?)?,
            })
        };
        query.bind(job).all(&self.readers).await?.into_iter().map(row).collect()
    }

    pub async fn resources(&self, job: &JobId, from: i64, limit: u32) -> Result<Vec<Resource>> {
        let query = sql(
            "SELECT document FROM resources WHERE job = $1 AND position >= $2 ORDER BY position LIMIT $3",
        );
        let documents: Vec<String> =
            query.bind(job).bind(from).bind(limit).column(&self.readers).await?;
        documents.iter().map(|document| decode("resource", document)).collect()
    }

    pub async fn diffs(&self, job: &JobId) -> Result<Vec<(Resource, Diff)>> {
        let query = sql(
            "SELECT r.document, d.document FROM diffs d JOIN resources r USING (job, position) WHERE d.job = $1 ORDER BY d.position",
        );
        let pairs: Vec<(String, String)> = query.bind(job).all(&self.readers).await?;
        tokio::task::block_in_place(|| {
            pairs
                .iter()
                .map(|(resource, diff)| Ok((decode("resource", resource)?, decode("diff", diff)?)))
                .collect()
        })
    }

    pub async fn events(&self, job: &JobId, after: i64, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sql(
            "SELECT seq, kind, data FROM events WHERE job = $1 AND seq > $2 ORDER BY seq LIMIT $3",
        );
        Ok(query.bind(job).bind(after).bind(limit).all(&self.readers).await?)
    }
}
