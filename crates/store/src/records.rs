//! Reads what belongs to one job: its bundle, resources, diffs and events.

use std::collections::BTreeSet;

use flate2::read::DeflateDecoder;
use landfall_core::job::{Diff, EventBody, EventKind, JobId, Resource, Row};
use landfall_core::keyring::{Keyring, SealedBundle};
use landfall_core::object::size;
use sqlx::FromRow;
use tokio::task::block_in_place;

use super::bulk::batches;
use super::damage::{make_event_readable, resource_or_stand_in};
use super::sql::{Sql, sql};
use super::{Error, Result, Store, chunker, decode};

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

/// The diffs of some objects that follow one another.
pub struct DiffPage {
    first: i64,
    last: i64,
    pub bytes: usize,
}

/// Resources with their diffs, as text.
pub struct StoredDiffs(Vec<(String, String)>);

impl StoredDiffs {
    /// As [`DiffPage::bytes`] counts them.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, diff)| diff.len()).sum()
    }

    /// The memory that the largest takes once it is parsed. Slow, as parsing is.
    pub fn largest_size(&self) -> usize {
        self.0.iter().map(|(_, diff)| size::of_json(diff)).max().unwrap_or_default()
    }

    /// Each is parsed as it is asked for.
    pub fn parse(self) -> impl Iterator<Item = Result<(Resource, Diff)>> {
        let parse = |(resource, diff)| Ok((decode("resource", resource)?, decode("diff", diff)?));
        self.0.into_iter().map(parse)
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
        self.sealed_bundle("bundles", job).await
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
        Ok(documents.iter().map(|document| resource_or_stand_in(document)).collect())
    }

    /// The first few objects that have a diff.
    pub async fn resources_with_diffs(&self, job: &JobId, limit: usize) -> Result<Vec<Resource>> {
        let query = sql(
            "SELECT r.document FROM diffs d JOIN resources r USING (job, position) WHERE d.job = $1 ORDER BY d.position LIMIT $2",
        );
        let documents: Vec<String> = query.bind(job).bind(limit).column(&self.readers).await?;
        Ok(documents.iter().map(|document| resource_or_stand_in(document)).collect())
    }

    /// The memory that a job's bundle takes once it is opened.
    pub async fn bundle_size(&self, job: &JobId) -> Result<usize> {
        let query = sql("SELECT coalesce(bundle_size, 0) FROM jobs WHERE id = $1").bind(job);
        let size: Option<i64> = query.column(&self.readers).await?.pop();
        Ok(size.and_then(|size| size.try_into().ok()).unwrap_or_default())
    }

    /// A job's diffs, in pages of at most this many bytes, or of one object.
    pub async fn diff_pages(&self, job: &JobId, most_bytes: usize) -> Result<Vec<DiffPage>> {
        let query = sql(
            "SELECT position, coalesce(bytes, CAST(octet_length(document) AS BIGINT)) FROM diffs \
             WHERE job = $1 ORDER BY position",
        );
        let diffs: Vec<(i64, i64)> = query.bind(job).all(&self.readers).await?;
        let length = |(_, bytes): &(i64, i64)| usize::try_from(*bytes).unwrap_or_default();
        let page = |diffs: &[(i64, i64)]| {
            let (first, last) = (diffs.first()?.0, diffs.last()?.0);
            Some(DiffPage { first, last, bytes: diffs.iter().map(length).sum() })
        };
        Ok(batches(&diffs, most_bytes, length).into_iter().filter_map(page).collect())
    }

    pub async fn diffs(&self, job: &JobId, page: &DiffPage) -> Result<StoredDiffs> {
        let query = sql(
            "SELECT r.document, d.document, d.chunk_list FROM diffs d JOIN resources r USING (job, position) \
             WHERE d.job = $1 AND d.position BETWEEN $2 AND $3 ORDER BY d.position",
        );
        let query = query.bind(job).bind(page.first).bind(page.last);
        let rows: Vec<(String, String, Option<String>)> = query.all(&self.readers).await?;
        let lists = BTreeSet::from_iter(rows.iter().filter_map(|(.., list)| list.clone()));
        let chunks = self.chunks(&Vec::from_iter(lists)).await?;
        let whole = |(resource, diff, list): (String, String, Option<String>)| {
            let Some(list) = list else { return Ok((resource, diff)) };
            let deflated = chunker::join(
                &self.keyring,
                chunks.get(&list).cloned().ok_or(Error::Damaged("diff"))?,
            )?;
            let diff = std::io::read_to_string(DeflateDecoder::new(&deflated[..]));
            Ok((resource, diff.map_err(|_| Error::Damaged("diff"))?))
        };
        block_in_place(|| rows.into_iter().map(whole).collect::<Result<_>>()).map(StoredDiffs)
    }

    pub async fn events(&self, job: &JobId, after: i64, limit: u32) -> Result<Vec<StoredEvent>> {
        let query = sql(
            "SELECT seq, kind, data FROM events WHERE job = $1 AND seq > $2 ORDER BY seq LIMIT $3",
        );
        self.read_events(query.bind(job).bind(after).bind(limit)).await
    }

    pub(super) async fn read_events(&self, query: Sql) -> Result<Vec<StoredEvent>> {
        let mut events: Vec<StoredEvent> = query.all(&self.readers).await?;
        events.iter_mut().for_each(|event| make_event_readable(event.seq, &mut event.data));
        Ok(events)
    }
}
