//! Releases, each with the job of its current revision.

use jiff::Timestamp;
use landfall_core::job::{Job, ReleaseId};
use landfall_core::rights::Scope;
use sqlx::FromRow;

use super::sql::{Sql, sql};
use super::{Result, Store, push_scope};

#[derive(Debug, FromRow)]
pub struct ReleaseRecord {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub server: String,
    #[sqlx(try_from = "i64")]
    pub revision: u32,
    /// The job of the current revision, as stored.
    pub latest_job: String,
    latest_number: i64,
    /// Whether a delete has left it nothing.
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

    pub fn expires_at(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.expires_at?).ok()
    }

    pub fn latest_job(&self) -> Result<Job> {
        super::decode("job", &self.latest_job)
    }
}

fn select(scope: &Scope) -> Sql {
    let mut query = sql(format!(
        "SELECT r.cluster, r.namespace, r.name, r.server, r.revision, {IS_DELETED} AS is_deleted, \
         r.ttl_ms IS NOT NULL AS has_ttl, r.owns_namespace, r.expires_at, \
         j.document AS latest_job, j.number AS latest_number FROM releases r JOIN jobs j \
         ON (j.cluster, j.namespace, j.release_name, j.revision) = (r.cluster, r.namespace, r.name, r.revision) WHERE TRUE"
    ));
    push_release_scope(&mut query, scope);
    query
}

fn push_release_scope(query: &mut Sql, scope: &Scope) {
    let inventory_entries = "SELECT 1 FROM inventory o WHERE (o.cluster, o.release_namespace, o.release_name) = (r.cluster, r.namespace, r.name)";
    push_scope(query, scope, "r", inventory_entries);
}

pub(super) fn parts(release: &ReleaseId) -> [&String; 3] {
    [&release.cluster, &release.namespace, &release.name]
}

impl Store {
    async fn read_releases(&self, query: Sql) -> Result<Vec<ReleaseRecord>> {
        let mut records: Vec<ReleaseRecord> = query.all(&self.readers).await?;
        for record in &mut records {
            self.make_readable(record.latest_number, &mut record.latest_job).await?;
        }
        Ok(records)
    }

    pub async fn release(&self, id: &ReleaseId, scope: &Scope) -> Result<Option<ReleaseRecord>> {
        let mut query = select(scope);
        query.push(" AND (r.cluster, r.namespace, r.name) = ").push_list(parts(id));
        Ok(self.read_releases(query).await?.pop())
    }

    /// In order of their names, from after `after`.
    pub async fn releases(
        &self,
        ReleaseFilter { cluster, namespace, name, labels, is_deleted }: &ReleaseFilter,
        scope: &Scope,
        after: Option<&ReleaseId>,
        limit: u32,
    ) -> Result<Vec<ReleaseRecord>> {
        let mut query = select(scope);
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
    pub async fn release_names(
        &self,
        cluster: &str,
        namespace: &str,
        scope: &Scope,
    ) -> Result<Vec<String>> {
        let mut query = sql("SELECT name FROM releases r WHERE (cluster, namespace) = ");
        push_release_scope(query.push_list([cluster, namespace]), scope);
        Ok(query.column(&self.readers).await?)
    }
}
