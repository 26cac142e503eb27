//! Reads jobs, within a caller's scope.

use sqlx::FromRow;

use super::sql::{Sql, sql};
use super::{Result, Store, decode, push_scope};
use crate::job::{Job, JobId, ReleaseId, Scope, State};

/// A job as stored. Its document is served without being parsed.
#[derive(Clone, Debug, FromRow)]
pub struct StoredJob {
    /// Rises with every submission.
    pub number: i64,
    pub document: String,
    pub is_finished: bool,
    pub awaits_approval: bool,
    pub last_event: i64,
}

impl StoredJob {
    pub fn parse(&self) -> Result<Job> {
        decode("job", &self.document)
    }
}

/// Every filter that is given must hold.
#[derive(Debug, Default)]
pub struct Filter {
    /// Any of them.
    pub states: Vec<String>,
    pub action: Option<String>,
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub release: Option<String>,
    /// Each `key=value`.
    pub labels: Vec<String>,
}

impl Filter {
    /// Adds `AND` conditions on the job `j`, whose state is read from the table `states_of`.
    pub(super) fn push(&self, sql: &mut Sql, states_of: &'static str) {
        // SQLite takes any index that fits, so all but the most telling are hidden from it.
        let Filter { states, action, cluster, namespace, release, labels } = self;
        let is_rare = !states.is_empty()
            && !states.iter().any(|state| state == <&str>::from(State::Succeeded));
        let mut has_index = !labels.is_empty() && !is_rare;
        let mut unless_first = |may_lead: bool| {
            if may_lead && !std::mem::replace(&mut has_index, true) { "" } else { " || ''" }
        };
        if !states.is_empty() {
            let hidden = unless_first(is_rare && release.is_none());
            sql.push(format_args!(" AND {states_of}.state{hidden} IN ")).push_list(states);
        }
        for (column, value) in [
            ("release_name", release),
            ("namespace", namespace),
            ("action", action),
            ("cluster", cluster),
        ] {
            if let Some(value) = value {
                sql.push(format_args!(" AND {column}{} = ", unless_first(true))).push_bind(value);
            }
        }
        for label in labels {
            sql.push(" AND number IN (SELECT number FROM job_labels WHERE label = ")
                .push_bind(label)
                .push(")");
        }
    }
}

pub(super) fn push_job_scope(sql: &mut Sql, scope: &Scope) {
    push_scope(sql, scope, "j", "SELECT 1 FROM job_namespaces o WHERE o.job = j.id");
}

fn select(scope: &Scope) -> Sql {
    let mut query = sql("SELECT number, \
         coalesce(substr(document, 1, length(document) - 1) || ',\"callbacks\":' || callbacks || '}', document) AS document, \
         finished_at IS NOT NULL AS is_finished, state = 'awaiting_approval' AS awaits_approval, last_event \
         FROM jobs j WHERE TRUE");
    push_job_scope(&mut query, scope);
    query
}

impl Store {
    pub async fn job(&self, id: &JobId, scope: &Scope) -> Result<Option<StoredJob>> {
        let read = async {
            let mut sql = select(scope);
            sql.push(" AND id = ").push_bind(id);
            Ok(sql.optional(&self.readers).await?)
        };
        match &self.signals.cache {
            Some(cache) => cache.get(id, scope, read).await,
            None => read.await,
        }
    }

    /// Newest first, from below the number `before`.
    pub async fn jobs(
        &self,
        filter: &Filter,
        scope: &Scope,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<StoredJob>> {
        let mut sql = select(scope);
        filter.push(&mut sql, "j");
        sql.push(" AND number < ").push_bind(before.unwrap_or(i64::MAX));
        sql.push(" ORDER BY number DESC LIMIT ").push_bind(limit);
        Ok(sql.all(&self.readers).await?)
    }

    /// The jobs that made a release's revisions, newest first.
    pub async fn revisions(
        &self,
        release: &ReleaseId,
        scope: &Scope,
        limit: u32,
    ) -> Result<Vec<Job>> {
        let mut sql = select(scope);
        push_release(&mut sql, release).push(" ORDER BY revision DESC LIMIT ").push_bind(limit);
        sql.all(&self.readers).await?.iter().map(StoredJob::parse).collect()
    }

    /// The job of the given revision, or else of the last verified one before the current.
    pub async fn revision_to_restore(
        &self,
        release: &ReleaseId,
        revision: Option<u32>,
    ) -> Result<Option<Job>> {
        let mut sql = select(&Scope::default());
        push_release(&mut sql, release);
        match revision {
            Some(revision) => sql.push(" AND revision = ").push_bind(revision),
            None => sql.push(
                " AND verified AND revision < (SELECT revision FROM releases r \
                   WHERE (r.cluster, r.namespace, r.name) = (j.cluster, j.namespace, j.release_name))",
            ),
        };
        sql.push(" ORDER BY revision DESC LIMIT 1");
        let found: Option<StoredJob> = sql.optional(&self.readers).await?;
        found.map(|job| job.parse()).transpose()
    }
}

fn push_release<'a>(sql: &'a mut Sql, release: &ReleaseId) -> &'a mut Sql {
    sql.push(" AND revision IS NOT NULL AND cluster = ").push_bind(&release.cluster);
    sql.push(" AND namespace = ")
        .push_bind(&release.namespace)
        .push(" AND release_name = ")
        .push_bind(&release.name)
}
