//! Releases: their revisions, inventories, expiries and statuses.

mod activity;
pub(crate) mod baselines;
mod begin;
pub(crate) mod expiry;
mod history;
pub(crate) mod inventory;
pub(crate) mod memos;
mod retention;
mod revisions;
pub(crate) mod standings;
mod statuses;
mod walk;

use jiff::Timestamp;
use landfall_core::job::{Checkpoint, Job, ReleaseId, Resource, Whereabouts};
use landfall_core::object::json;
use landfall_core::rights::Scope;
use sqlx::FromRow;

use crate::backend::bulk::insert;
use crate::backend::sql::{Sql, parts, sql, values};
use crate::commit::{EventRow, TxMode};
use crate::db::Db;
use crate::error::{Error, Result, decode};
use crate::jobs::{JobRow, damage, save_job};
use crate::scope::{push_any, push_scope};
use activity::RUNNING;
use begin::NewRevision;

pub use activity::Activity;
pub use baselines::{Baselines, SealedBaseline};
pub use expiry::{Expired, Expiries};
pub use history::History;
pub use inventory::Inventories;
pub use memos::StoredMemos;
pub use retention::Retention;
pub use revisions::{ImportedRevision, Snapshot};
pub use standings::Standings;
pub use statuses::{Checked, StatusChange, Statuses};
pub use walk::Walk;

#[derive(Debug, FromRow)]
pub struct ReleaseRecord {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub server: String,
    cluster_uid: Option<String>,
    /// Those before it were made in a cluster of the same name that has since been rebuilt.
    #[sqlx(try_from = "i64")]
    pub first_revision_here: u32,
    #[sqlx(try_from = "i64")]
    pub revision: u32,
    /// The job of the current revision, as stored.
    pub latest_job: String,
    latest_number: i64,
    /// Whether its last revision is a succeeded delete, and it owns no objects.
    pub is_deleted: bool,
    /// Whether it began with `ttl`, even if it has been deleted since.
    pub has_ttl: bool,
    /// Whether it has also created its Namespace.
    pub owns_namespace: bool,
    expires_at: Option<i64>,
}

/// Every filter that is given must hold.
#[derive(Default)]
pub struct ReleaseFilter {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Each `key=value`, on the current revision.
    pub labels: Vec<String>,
    pub is_deleted: Option<bool>,
}

const IS_DELETED: &str = "(j.action = 'delete' AND j.state = 'succeeded' AND NOT EXISTS (SELECT 1 FROM inventory i \
    WHERE i.owned AND (i.cluster, i.release_namespace, i.release_name) = (r.cluster, r.namespace, r.name)))";

impl ReleaseRecord {
    pub fn id(&self) -> ReleaseId {
        ReleaseId {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    pub fn whereabouts(&self) -> Whereabouts {
        Whereabouts { server: self.server.clone(), uid: self.cluster_uid.clone() }
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.expires_at?).ok()
    }

    pub fn latest_job(&self) -> Result<Job> {
        decode("job", &self.latest_job)
    }
}

fn select(scopes: &[Scope]) -> Sql {
    let mut query = sql(format!(
        "SELECT r.cluster, r.namespace, r.name, r.server, r.cluster_uid, r.first_revision_here, r.revision, {IS_DELETED} AS is_deleted, \
         r.ttl_ms IS NOT NULL AS has_ttl, r.owns_namespace, r.expires_at, \
         j.document AS latest_job, j.number AS latest_number FROM releases r JOIN jobs j \
         ON (j.cluster, j.namespace, j.release_name, j.revision) = (r.cluster, r.namespace, r.name, r.revision) WHERE TRUE"
    ));
    push_any(&mut query, scopes, push_release_scope);
    query
}

fn push_release_scope(query: &mut Sql, scope: &Scope) {
    let inventory_entries = "SELECT 1 FROM inventory o WHERE (o.cluster, o.release_namespace, o.release_name) = (r.cluster, r.namespace, r.name)";
    push_scope(query, scope, "r", inventory_entries);
}

/// Reads releases, and gives them revisions.
#[derive(Clone, Copy)]
pub struct Releases<'a> {
    pub(crate) db: &'a Db,
}

impl Releases<'_> {
    async fn read_releases(self, query: Sql) -> Result<Vec<ReleaseRecord>> {
        let mut records: Vec<ReleaseRecord> = query.all(self.db).await?;
        for record in &mut records {
            damage::make_readable(self.db, record.latest_number, &mut record.latest_job).await?;
        }
        Ok(records)
    }

    pub async fn get(
        self,
        id: &ReleaseId,
        scopes: &(impl AsRef<[Scope]> + Sync),
    ) -> Result<Option<ReleaseRecord>> {
        let mut query = select(scopes.as_ref());
        query.push(" AND (r.cluster, r.namespace, r.name) = ").push_list(parts(id));
        Ok(self.read_releases(query).await?.pop())
    }

    /// The releases that come after `after`, ordered by cluster, namespace and name.
    pub async fn list(
        self,
        ReleaseFilter { cluster, namespace, name, labels, is_deleted }: &ReleaseFilter,
        scopes: &(impl AsRef<[Scope]> + Sync),
        after: Option<&ReleaseId>,
        limit: u32,
    ) -> Result<Vec<ReleaseRecord>> {
        let mut query = select(scopes.as_ref());
        for (column, value) in [("cluster", cluster), ("namespace", namespace), ("name", name)] {
            if let Some(value) = value {
                query.push(format_args!(" AND r.{column} = ")).push_bind(value);
            }
        }
        for label in labels {
            query.push(" AND EXISTS (SELECT 1 FROM job_labels l WHERE l.number = j.number AND l.label = ").push_bind(label).push(")");
        }
        if let Some(is_deleted) = *is_deleted {
            query.push(format_args!(" AND {IS_DELETED} = ")).push_bind(is_deleted);
        }
        if let Some(after) = after {
            query.push(" AND (r.cluster, r.namespace, r.name) > ").push_list(parts(after));
        }
        query.push(" ORDER BY r.cluster, r.namespace, r.name LIMIT ").push_bind(limit);
        self.read_releases(query).await
    }

    /// The names of the releases in a namespace.
    pub async fn names(self, cluster: &str, namespace: &str, scope: &Scope) -> Result<Vec<String>> {
        let mut query = sql("SELECT name FROM releases r WHERE (cluster, namespace) = ");
        push_release_scope(query.push_list([cluster, namespace]), scope);
        query.column(self.db).await
    }

    /// Gives a job its release's next revision number, once, and ties the release to `server`.
    pub async fn begin_revision(
        self,
        job: &Job,
        release: &ReleaseId,
        server: &str,
        snapshot: Snapshot,
    ) -> Result<u32> {
        let begin = self.db.write_batched(NewRevision::new(job, release, server, snapshot));
        begin.await?.number.try_into().map_err(|_| Error::Damaged("revision"))
    }

    /// Stores another tool's deploy as the release's first revision. Does nothing if the release
    /// has a revision already.
    pub async fn import_revision(self, imported: ImportedRevision) -> Result<()> {
        let ImportedRevision { new, finished: job, resources, done, content } = imported;
        let checkpoint = json::text(&Checkpoint::default()).into_bytes();
        let checkpoint = self.db.keyring.seal("checkpoint", checkpoint);
        let row = |(position, resource): (i64, &Resource)| {
            values![&job.id, position, &json::text(resource), &checkpoint[..]]
        };
        let resources = (0..).zip(&resources).map(row).collect();
        let import = self.db.write(TxMode::ExclusiveLeased, move |tx| {
            Box::pin(async move {
                let release =
                    sql("INSERT INTO releases (cluster, namespace, name, server, revision) \
                    VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING revision");
                let release =
                    release.bind(&job.cluster).bind(&job.namespace).bind(job.release.as_deref());
                if !release.bind(&new.server).bind(job.revision).gives_a_row(&mut *tx).await? {
                    return Ok(());
                }
                tx.pending_inserts.jobs.push(new);
                tx.insert_new_jobs().await?;
                sql("DELETE FROM queue WHERE job = $1").bind(&job.id).run(&mut *tx).await?;
                let number = sql("UPDATE jobs SET revision = $2, content = $3 WHERE id = $1");
                number.bind(&job.id).bind(job.revision).bind(&content).run(&mut *tx).await?;
                insert(
                    &mut tx.db,
                    "resources (job, position, document, checkpoint)",
                    resources,
                    "",
                )
                .await?;
                save_job(tx, &JobRow::new(&job, 2), &[EventRow::new(done, 2)]).await
            })
        });
        import.await
    }

    pub async fn activity(self, release: &ReleaseId) -> Result<Option<Activity>> {
        let mut query = sql(format!(
            "SELECT r.server, r.cluster_uid, r.revision, j.id AS job, j.action = 'delete' AS is_delete, \
             j.state IN ('failed', 'cancelled') AS has_stopped, \
             coalesce(j.bundle_size, 0) AS size, (SELECT q.job {RUNNING} ORDER BY q.ticket LIMIT 1) AS running_job \
             FROM releases r JOIN jobs j \
             ON (j.cluster, j.namespace, j.release_name, j.revision) = (r.cluster, r.namespace, r.name, r.revision) \
             WHERE (r.cluster, r.namespace, r.name) = "
        ));
        query.push_list(parts(release));
        query.optional(self.db).await
    }
}
