//! Releases: their revision numbers, and the record of what each has applied.

use std::collections::BTreeSet;

use sqlx::FromRow;

use super::writer::Tx;
use super::{ROWS_PER_STATEMENT, Result, Sql, Store, push_scope};
use crate::job::{Holding, InventoryChange, Job, Ledger, ReleaseId, Scope};
use crate::object::{Key, ObjectRef};

#[derive(Debug, FromRow)]
pub struct ReleaseRecord {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub server: String,
    pub revision: u32,
    /// The job of the current revision, as stored.
    pub latest_job: String,
}

impl ReleaseRecord {
    pub fn id(&self) -> ReleaseId {
        ReleaseId {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    pub fn latest_job(&self) -> Result<Job> {
        super::decode("job", &self.latest_job)
    }
}

#[derive(FromRow)]
struct HoldingRow {
    collection: String,
    name: String,
    api_version: String,
    uid: Option<String>,
    since_revision: u32,
    created: bool,
    rank: i64,
}

fn select(scope: &Scope) -> Sql {
    let mut sql = Sql::new(
        "SELECT r.*, j.document AS latest_job FROM releases r JOIN jobs j \
         ON (j.cluster, j.namespace, j.release_name, j.revision) = (r.cluster, r.namespace, r.name, r.revision) WHERE TRUE",
    );
    let holdings = "SELECT 1 FROM inventory o WHERE (o.cluster, o.release_namespace, o.release_name) = (r.cluster, r.namespace, r.name)";
    push_scope(&mut sql, scope, "r", holdings);
    sql
}

fn push_id<'a>(sql: &'a mut Sql, release: &ReleaseId) -> &'a mut Sql {
    sql.push("(")
        .push_bind(&release.cluster)
        .push(", ")
        .push_bind(&release.namespace)
        .push(", ")
        .push_bind(&release.name)
        .push(")")
}

impl Store {
    pub async fn release(&self, id: &ReleaseId, scope: &Scope) -> Result<Option<ReleaseRecord>> {
        let mut sql = select(scope);
        Ok(push_id(sql.push(" AND (r.cluster, r.namespace, r.name) = "), id)
            .build_query_as()
            .fetch_optional(&self.readers)
            .await?)
    }

    /// In order of their names, from after `after`.
    pub async fn releases(
        &self,
        cluster: Option<&str>,
        namespace: Option<&str>,
        scope: &Scope,
        after: Option<&ReleaseId>,
        limit: u32,
    ) -> Result<Vec<ReleaseRecord>> {
        let mut sql = select(scope);
        for (column, value) in [("cluster", cluster), ("namespace", namespace)] {
            if let Some(value) = value {
                sql.push(format_args!(" AND r.{column} = ")).push_bind(value);
            }
        }
        if let Some(after) = after {
            push_id(sql.push(" AND (r.cluster, r.namespace, r.name) > "), after);
        }
        Ok(sql
            .push(" ORDER BY r.cluster, r.namespace, r.name LIMIT ")
            .push_bind(limit)
            .build_query_as()
            .fetch_all(&self.readers)
            .await?)
    }

    /// The namespaces of a release's objects; the empty name is the cluster scope.
    pub async fn namespaces_of(&self, release: &ReleaseId) -> Result<Vec<String>> {
        let mut sql = Sql::new(
            "SELECT DISTINCT namespace FROM inventory WHERE (cluster, release_namespace, release_name) = ",
        );
        Ok(push_id(&mut sql, release).build_query_scalar().fetch_all(&self.readers).await?)
    }

    pub async fn holdings(&self, release: &ReleaseId) -> Result<Vec<Holding>> {
        let mut sql = Sql::new(
            "SELECT collection, name, api_version, uid, since_revision, created, rank FROM inventory WHERE (cluster, release_namespace, release_name) = ",
        );
        let rows: Vec<HoldingRow> = push_id(&mut sql, release)
            .push(" ORDER BY rank, collection, name")
            .build_query_as()
            .fetch_all(&self.readers)
            .await?;
        let holdings = rows.into_iter().map(
            |HoldingRow { collection, name, api_version, uid, since_revision, created, rank }| {
                let key = Key { collection, name };
                let namespace =
                    Some(key.namespace().to_owned()).filter(|namespace| !namespace.is_empty());
                Holding {
                    object: ObjectRef {
                        api_version,
                        kind: key.kind().to_owned(),
                        namespace,
                        name: key.name,
                    },
                    uid,
                    since_revision,
                    created,
                    rank,
                }
            },
        );
        Ok(holdings.collect())
    }

    /// What is on record about `keys`, the objects that `job` touches.
    pub async fn ledger(&self, job: &Job, keys: &[Key]) -> Result<Ledger> {
        let own = job.release_id();
        let mut ledger = Ledger::default();
        if let Some(own) = &own {
            ledger.own = self
                .holdings(own)
                .await?
                .into_iter()
                .map(|holding| (holding.object.key(), holding))
                .collect();
        }
        let of_others = |columns: &'static str| {
            let mut sql =
                Sql::new(format!("SELECT DISTINCT {columns} FROM inventory WHERE cluster = "));
            sql.push_bind(&job.cluster);
            if let Some(own) = &own {
                push_id(sql.push(" AND (cluster, release_namespace, release_name) <> "), own);
            }
            sql
        };
        let collections: Vec<&str> = keys
            .iter()
            .map(|key| key.collection.as_str())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        for collections in collections.chunks(ROWS_PER_STATEMENT) {
            let mut sql = of_others("collection, name, release_namespace, release_name");
            let mut list = sql.push(" AND collection IN (").separated(", ");
            collections.iter().for_each(|collection| _ = list.push_bind(*collection));
            let rows: Vec<(String, String, String, String)> =
                sql.push(")").build_query_as().fetch_all(&self.readers).await?;
            ledger.others.extend(rows.into_iter().map(|(collection, name, namespace, release)| {
                (
                    Key { collection, name },
                    ReleaseId { cluster: job.cluster.clone(), namespace, name: release },
                )
            }));
        }
        if job.may_remove() {
            ledger.occupied = of_others("collection")
                .build_query_scalar()
                .fetch_all(&self.readers)
                .await?
                .into_iter()
                .collect();
        }
        Ok(ledger)
    }

    /// Gives a job its release's next revision number, once, and ties the release to `server`.
    pub async fn begin_revision(
        &self,
        job: &Job,
        release: &ReleaseId,
        server: &str,
    ) -> Result<u32> {
        let (id, release, server) = (job.id.clone(), release.clone(), server.to_owned());
        let begin = self.writer.write(move |tx| {
            Box::pin(async move {
                if let Some(revision) = sqlx::query_scalar("SELECT revision FROM jobs WHERE id = $1").bind(id.as_str()).fetch_one(&mut tx.db).await? {
                    return Ok(revision);
                }
                let next = sqlx::query_scalar(
                    "INSERT INTO releases VALUES ($1, $2, $3, $4, 1) ON CONFLICT (cluster, namespace, name) \
                     DO UPDATE SET revision = releases.revision + 1, server = excluded.server RETURNING revision",
                );
                let revision: u32 = next.bind(release.cluster).bind(release.namespace).bind(release.name).bind(server).fetch_one(&mut tx.db).await?;
                sqlx::query("UPDATE jobs SET revision = $2 WHERE id = $1").bind(id.as_str()).bind(revision).execute(&mut tx.db).await?;
                Ok(revision)
            })
        });
        begin.await
    }
}

pub(super) async fn change_inventory(
    tx: &mut Tx,
    job: &Job,
    changes: &[InventoryChange],
) -> sqlx::Result<()> {
    let release = job.release.as_deref().unwrap_or_default();
    let is_record = |change: &InventoryChange| matches!(change, InventoryChange::Record { .. });
    for run in changes
        .chunk_by(|a, b| is_record(a) && is_record(b))
        .flat_map(|run| run.chunks(ROWS_PER_STATEMENT))
    {
        let (key, condition) = match &run[0] {
            InventoryChange::Record { .. } => {
                record(tx, job, run).await?;
                continue;
            }
            InventoryChange::Adopt(key) if key.is_namespace() => continue,
            InventoryChange::Adopt(key) => (key, "<>"),
            InventoryChange::Forget(key) | InventoryChange::Withdraw(key) => (key, "="),
        };
        let mut sql = Sql::new("DELETE FROM inventory WHERE cluster = ");
        sql.push_bind(&job.cluster)
            .push(" AND collection = ")
            .push_bind(&key.collection)
            .push(" AND name = ")
            .push_bind(&key.name);
        sql.push(format_args!(" AND (release_namespace, release_name) {condition} ("))
            .push_bind(&job.namespace)
            .push(", ")
            .push_bind(release)
            .push(")");
        if matches!(run[0], InventoryChange::Withdraw(_)) {
            sql.push(" AND uid IS NULL AND since_revision = ").push_bind(job.revision);
        }
        sql.build().execute(&mut tx.db).await?;
    }
    Ok(())
}

async fn record(tx: &mut Tx, job: &Job, changes: &[InventoryChange]) -> sqlx::Result<()> {
    let records = changes.iter().filter_map(|change| match change {
        InventoryChange::Record { object, uid, created, rank } => {
            Some((object, uid, created, rank))
        }
        _ => None,
    });
    let mut sql = Sql::new("INSERT INTO inventory ");
    sql.push_values(records, |mut row, (object, uid, created, rank)| {
        let key = object.key();
        row.push_bind(&job.cluster)
            .push_bind(&job.namespace)
            .push_bind(&job.release)
            .push_bind(&key.collection)
            .push_bind(&key.name);
        row.push_bind(&object.api_version)
            .push_bind(key.namespace())
            .push_bind(uid)
            .push_bind(job.revision)
            .push_bind(created)
            .push_bind(rank);
    });
    sql.push(
        " ON CONFLICT (cluster, release_namespace, release_name, collection, name) \
         DO UPDATE SET api_version = excluded.api_version, uid = excluded.uid, rank = excluded.rank",
    );
    sql.build().execute(&mut tx.db).await.map(drop)
}
