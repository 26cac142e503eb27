//! A release's revisions: their numbers, and what a rollback needs of each.

use landfall_core::job::{Job, JobId, ReleaseId};
use landfall_core::keyring::SealedBundle;
use sqlx::FromRow;

use super::releases::parts;
use super::sql::{Sql, sql};
use super::writer::TxMode;
use super::{Result, Store, expiry};

/// One writing job of a release.
#[derive(Clone, Debug, FromRow)]
pub struct Revision {
    #[sqlx(try_from = "String")]
    pub job: JobId,
    #[sqlx(try_from = "i64")]
    pub number: u32,
    pub has_succeeded: bool,
    pub is_delete: bool,
    /// False for `action=apply`.
    pub has_waited: bool,
    /// [`Snapshot::content`], unless an earlier version of landfall made the revision.
    pub content: Option<String>,
}

impl Revision {
    /// Whether its bundle and its leftovers together are all that the release had.
    pub fn is_complete(&self) -> bool {
        self.has_succeeded && self.content.is_some()
    }
}

/// What is stored with a revision, so that the whole release can be restored as it stood.
#[derive(Clone)]
pub struct Snapshot {
    /// A keyed digest, equal for revisions whose releases consist of the same manifests.
    pub content: String,
    /// The manifests of the objects in the inventory that the revision's own bundle lacks.
    pub leftovers: Option<SealedBundle>,
    pub leftovers_size: usize,
    /// Whether its `create_namespace` finds no Namespace.
    pub creates_namespace: bool,
}

impl Store {
    /// The next few revisions from `newest` down.
    pub async fn revisions_from(&self, release: &ReleaseId, newest: u32) -> Result<Vec<Revision>> {
        let mut query =
            sql("SELECT id AS job, revision AS number, state = 'succeeded' AS has_succeeded, \
             action = 'delete' AS is_delete, action <> 'apply' AS has_waited, content \
             FROM jobs WHERE revision IS NOT NULL AND (cluster, namespace, release_name) = ");
        query.push_list(parts(release)).push(" AND revision <= ").push_bind(newest);
        query.push(" ORDER BY revision DESC LIMIT 32");
        Ok(query.all(&self.readers).await?)
    }

    pub async fn leftovers(&self, job: &JobId) -> Result<Option<SealedBundle>> {
        self.sealed_bundle("leftovers", job).await
    }

    /// Gives a job its release's next revision number, once, and ties the release to `server`.
    pub async fn begin_revision(
        &self,
        job: &Job,
        release: &ReleaseId,
        server: &str,
        snapshot: &Snapshot,
    ) -> Result<u32> {
        let next = sql("INSERT INTO releases (cluster, namespace, name, server, revision) \
             VALUES ($1, $2, $3, $4, 1) ON CONFLICT (cluster, namespace, name) \
             DO UPDATE SET revision = releases.revision + 1, server = excluded.server RETURNING revision");
        let next = parts(release).into_iter().fold(next, Sql::bind).bind(server);
        let (id, Snapshot { content, leftovers, leftovers_size, creates_namespace }) =
            (job.id.clone(), snapshot.clone());
        let set_expiry = expiry::begin(job, release, creates_namespace, self.now_ms());
        let update = sql("UPDATE jobs SET revision = $2, content = $3, \
             bundle_size = bundle_size + $4 WHERE id = $1");
        // The job holds its release, so no other writes to that.
        let begin = self.writer.write_first(TxMode::SharedLeased, move |tx| {
            Box::pin(async move {
                let query = sql("SELECT revision FROM jobs WHERE id = $1").bind(&id);
                if let (Some(revision),) = query.one(&mut *tx).await? {
                    return Ok(revision);
                }
                let (revision,): (i64,) = next.one(&mut *tx).await?;
                let update = update.bind(&id).bind(revision).bind(&content).bind(leftovers_size);
                update.run(&mut *tx).await?;
                if let Some(set_expiry) = set_expiry {
                    set_expiry.run(&mut *tx).await?;
                }
                if let Some(SealedBundle(sealed)) = leftovers {
                    let insert = sql("INSERT INTO leftovers (job, sealed) VALUES ($1, $2)");
                    insert.bind(&id).bind(&sealed[..]).run(tx).await?;
                }
                Ok(revision)
            })
        });
        begin.await?.try_into().map_err(|_| super::Error::Damaged("revision"))
    }

    /// Lets lists be filtered by the labels that a rollback has taken from its revision.
    pub async fn index_labels(&self, job: &Job) -> Result<()> {
        for (key, value) in &job.labels {
            let insert = sql("INSERT INTO job_labels (label, number) \
                 SELECT $1, number FROM jobs WHERE id = $2 ON CONFLICT DO NOTHING");
            let insert = insert.bind(&format!("{key}={value}")).bind(&job.id);
            self.writer.run(TxMode::SharedLeased, insert).await?;
        }
        Ok(())
    }
}
