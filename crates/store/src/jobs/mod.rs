//! Jobs with their resources, diffs and events: reading them within a caller's scope, and saving a
//! job's document.

mod children;
pub(crate) mod damage;
mod diffs;
mod events;
mod filter;
mod save;

use std::collections::BTreeSet;

use flate2::read::DeflateDecoder;
use landfall_core::job::{Delivery, Job, JobId, ReleaseId, Resource, Row};
use landfall_core::rights::Scope;
use sqlx::FromRow;
use tokio::task::block_in_place;

use crate::backend::bulk::batches;
use crate::backend::sql::{Sql, parts, sql};
use crate::bundles::{join_chunks, read_chunks};
use crate::db::Db;
use crate::error::{Error, Result, decode};
use damage::resource_or_stand_in;
use filter::push_job_scopes;

pub use children::ChildOutline;
pub use diffs::{DiffPage, StoredDiffs};
pub use events::{Events, StoredEvent};
pub use filter::Filter;
pub(crate) use save::{JobRow, save_job, save_jobs};

/// A job as stored. Its document is served without being parsed.
#[derive(Clone, Debug, FromRow)]
pub struct StoredJob {
    /// Rises with every submission.
    pub number: i64,
    pub document: String,
    /// The deliveries are stored apart from the document, since they change after the job has
    /// ended. Reading merges them into the document.
    callbacks: Option<String>,
    pub is_finished: bool,
    pub awaits_approval: bool,
    pub last_event: i64,
}

impl StoredJob {
    pub fn parse(&self) -> Result<Job> {
        decode("job", &self.document)
    }
}

fn select(scopes: &[Scope]) -> Sql {
    let mut query =
        sql("SELECT number, document, callbacks, finished_at IS NOT NULL AS is_finished, \
         state = 'awaiting_approval' AS awaits_approval, last_event FROM jobs j WHERE TRUE");
    push_job_scopes(&mut query, scopes);
    query
}

/// Reads jobs, and the resources and diffs of their plans.
#[derive(Clone, Copy)]
pub struct Jobs<'a> {
    pub(crate) db: &'a Db,
}

impl Jobs<'_> {
    async fn read_jobs(self, query: Sql) -> Result<Vec<StoredJob>> {
        let mut jobs: Vec<StoredJob> = query.all(self.db).await?;
        for job in &mut jobs {
            if let Some(callbacks) = job.callbacks.take()
                && decode::<Vec<Delivery>>("callbacks", &callbacks).is_ok()
                && let Some(fields) = job.document.strip_suffix('}')
            {
                job.document = format!(r#"{fields},"callbacks":{callbacks}}}"#);
            }
            damage::make_readable(self.db, job.number, &mut job.document).await?;
        }
        Ok(jobs)
    }

    pub async fn get(
        self,
        id: &JobId,
        scopes: &(impl AsRef<[Scope]> + Sync),
    ) -> Result<Option<StoredJob>> {
        let mut sql = select(scopes.as_ref());
        sql.push(" AND id = ").push_bind(id);
        Ok(self.read_jobs(sql).await?.pop())
    }

    pub async fn parsed(self, id: &JobId, scope: &Scope) -> Result<Option<Job>> {
        self.get(id, scope).await?.map(|stored| stored.parse()).transpose()
    }

    /// Ignores scopes. Use it for landfall's own decisions, never for what a caller sees.
    pub async fn unscoped(self, id: &JobId) -> Result<Option<Job>> {
        self.parsed(id, &Scope::default()).await
    }

    /// The jobs whose number is below `before`, newest first.
    pub async fn list(
        self,
        filter: &Filter,
        scopes: &(impl AsRef<[Scope]> + Sync),
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<StoredJob>> {
        let mut sql = select(scopes.as_ref());
        filter.push(&mut sql, "j");
        sql.push(" AND number < ").push_bind(before.unwrap_or(i64::MAX));
        sql.push(" ORDER BY number DESC LIMIT ").push_bind(limit);
        self.read_jobs(sql).await
    }

    /// The jobs that made a release's revisions, newest first.
    pub async fn of_revisions(
        self,
        release: &ReleaseId,
        scopes: &(impl AsRef<[Scope]> + Sync),
        limit: u32,
    ) -> Result<Vec<Job>> {
        let mut sql = select(scopes.as_ref());
        sql.push(" AND revision IS NOT NULL AND (cluster, namespace, release_name) = ");
        sql.push_list(parts(release)).push(" ORDER BY revision DESC LIMIT ").push_bind(limit);
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }

    /// The address of the API server that a job was submitted for.
    pub async fn server_of(self, job: &JobId) -> Result<Option<String>> {
        Ok(sql("SELECT server FROM jobs WHERE id = $1").bind(job).column(self.db).await?.pop())
    }

    pub async fn rows(self, job: &JobId) -> Result<Vec<Row>> {
        let query =
            sql("SELECT document, checkpoint FROM resources WHERE job = $1 ORDER BY position");
        let row = |(document, checkpoint): (String, Vec<u8>)| {
            Ok(Row {
                resource: decode("resource", document)?,
                checkpoint: decode(
                    "checkpoint",
                    self.db.keyring.unseal("checkpoint", checkpoint)?,
                )?,
            })
        };
        query.bind(job).all(self.db).await?.into_iter().map(row).collect()
    }

    pub async fn resources(self, job: &JobId, from: i64, limit: u32) -> Result<Vec<Resource>> {
        let query = sql(
            "SELECT document FROM resources WHERE job = $1 AND position >= $2 ORDER BY position LIMIT $3",
        );
        let documents: Vec<String> = query.bind(job).bind(from).bind(limit).column(self.db).await?;
        Ok(documents.iter().map(|document| resource_or_stand_in(document)).collect())
    }

    /// The first `limit` objects that have a diff.
    pub async fn resources_with_diffs(self, job: &JobId, limit: usize) -> Result<Vec<Resource>> {
        let query = sql(
            "SELECT r.document FROM diffs d JOIN resources r USING (job, position) WHERE d.job = $1 ORDER BY d.position LIMIT $2",
        );
        let documents: Vec<String> = query.bind(job).bind(limit).column(self.db).await?;
        Ok(documents.iter().map(|document| resource_or_stand_in(document)).collect())
    }

    /// Splits a job's diffs into pages of at most `most_bytes`. A larger diff gets a page of its
    /// own.
    pub async fn diff_pages(self, job: &JobId, most_bytes: usize) -> Result<Vec<DiffPage>> {
        let query = sql(
            "SELECT position, coalesce(bytes, CAST(octet_length(document) AS BIGINT)) FROM diffs \
             WHERE job = $1 ORDER BY position",
        );
        let diffs: Vec<(i64, i64)> = query.bind(job).all(self.db).await?;
        let length = |(_, bytes): &(i64, i64)| usize::try_from(*bytes).unwrap_or_default();
        let page = |diffs: &[(i64, i64)]| {
            let (first, last) = (diffs.first()?.0, diffs.last()?.0);
            Some(DiffPage { first, last, bytes: diffs.iter().map(length).sum() })
        };
        Ok(batches(&diffs, most_bytes, length).into_iter().filter_map(page).collect())
    }

    pub async fn diffs(self, job: &JobId, page: &DiffPage) -> Result<StoredDiffs> {
        let query = sql(
            "SELECT r.document, d.document, d.chunk_list FROM diffs d JOIN resources r USING (job, position) \
             WHERE d.job = $1 AND d.position BETWEEN $2 AND $3 ORDER BY d.position",
        );
        let query = query.bind(job).bind(page.first).bind(page.last);
        let rows: Vec<(String, String, Option<String>)> = query.all(self.db).await?;
        let lists = BTreeSet::from_iter(rows.iter().filter_map(|(.., list)| list.clone()));
        let chunks = read_chunks(self.db, &Vec::from_iter(lists)).await?;
        let whole = |(resource, diff, list): (String, String, Option<String>)| {
            let Some(list) = list else { return Ok((resource, diff)) };
            let deflated = join_chunks(
                &self.db.keyring,
                chunks.get(&list).cloned().ok_or(Error::Damaged("diff"))?,
            )?;
            let diff = std::io::read_to_string(DeflateDecoder::new(&deflated[..]));
            Ok((resource, diff.map_err(|_| Error::Damaged("diff"))?))
        };
        block_in_place(|| rows.into_iter().map(whole).collect::<Result<_>>()).map(StoredDiffs)
    }

    /// Whether the caller has made a job with this Idempotency-Key.
    pub async fn is_key_used(self, caller: &str, key: &str) -> Result<bool> {
        let query = sql("SELECT id FROM jobs WHERE caller = $1 AND idempotency_key = $2");
        query.bind(caller).bind(key).gives_a_row(self.db).await
    }
}
