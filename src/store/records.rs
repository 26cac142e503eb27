//! Reads what belongs to one job: its bundle, resources, diffs and events.

use sqlx::FromRow;

use super::sql::sql;
use super::{Result, Store, decode};
use crate::job::{Diff, EventBody, EventKind, JobId, Resource, Row};
use crate::keyring::{Keyring, SealedBundle};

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

    pub async fn rows(&self, job: &JobId, keyring: &Keyring) -> Result<Vec<Row>> {
        let query =
            sql("SELECT document, checkpoint FROM resources WHERE job = $1 ORDER BY position");
        let row = |(document, checkpoint): (String, Vec<u8>)| {
            Ok(Row {
                resource: decode("resource", document)?,
                checkpoint: decode("checkpoint", keyring.unseal("checkpoint", checkpoint)?)?,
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

    /// The first few objects that have a diff.
    pub async fn resources_with_diffs(&self, job: &JobId, limit: usize) -> Result<Vec<Resource>> {
        let query = sql(
            "SELECT r.document FROM diffs d JOIN resources r USING (job, position) WHERE d.job = $1 ORDER BY d.position LIMIT $2",
        );
        let documents: Vec<String> = query.bind(job).bind(limit).column(&self.readers).await?;
        documents.iter().map(|document| decode("resource", document)).collect()
    }

    /// The memory that a job's bundle takes once it is opened.
    pub async fn bundle_size(&self, job: &JobId) -> Result<usize> {
        let query = sql("SELECT coalesce(bundle_size, 0) FROM jobs WHERE id = $1").bind(job);
        let size: Option<i64> = query.column(&self.readers).await?.pop();
        Ok(size.and_then(|size| size.try_into().ok()).unwrap_or_default())
    }

    /// The length of a job's stored diffs.
    pub async fn diff_bytes(&self, job: &JobId) -> Result<usize> {
        let query =
            sql("SELECT coalesce(sum(octet_length(document)), 0) FROM diffs WHERE job = $1");
        let (bytes,): (i64,) = query.bind(job).one(&self.readers).await?;
        Ok(bytes.try_into().unwrap_or_default())
    }

    /// Each is parsed as it is asked for, which is slow.
    pub async fn diffs(
        &self,
        job: &JobId,
    ) -> Result<impl Iterator<Item = Result<(Resource, Diff)>> + use<>> {
        const PAGE: usize = 64;
        let mut stored: Vec<(i64, String, String)> = Vec::new();
        // In pages, since the driver has its own copy of what it reads.
        while stored.len().is_multiple_of(PAGE) {
            let query = sql(format!(
                "SELECT d.position, r.document, d.document FROM diffs d JOIN resources r USING (job, position) \
                 WHERE d.job = $1 AND d.position > $2 ORDER BY d.position LIMIT {PAGE}"
            ));
            let page = query
                .bind(job)
                .bind(stored.last().map_or(-1, |(position, ..)| *position))
                .all(&self.readers)
                .await?;
            if page.is_empty() {
                break;
            }
            stored.extend(page);
        }
        Ok(stored
            .into_iter()
            .map(|(_, resource, diff)| Ok((decode("resource", resource)?, decode("diff", diff)?))))
    }

    pub async fn events(&self, job: &JobId, after: i64, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sql(
            "SELECT seq, kind, data FROM events WHERE job = $1 AND seq > $2 ORDER BY seq LIMIT $3",
        );
        Ok(query.bind(job).bind(after).bind(limit).all(&self.readers).await?)
    }
}
