//! Reads jobs, within a caller's scope.

use jiff::Timestamp;
use landfall_core::job::{Delivery, Job, JobId, MANY_CLUSTERS, ReleaseId, State};
use landfall_core::rights::Scope;
use sqlx::FromRow;

use super::sql::{Sql, sql};
use super::{Result, Store, decode, push_is_in, push_namespace_scope};

/// A job as stored. Its document is served without being parsed.
#[derive(Clone, Debug, FromRow)]
pub struct StoredJob {
    /// Rises with every submission.
    pub number: i64,
    pub document: String,
    /// Stored apart, since they change after the job has ended. Reading moves them into the document.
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
    pub parent: Option<String>,
    pub caller: Option<String>,
    /// Submitted at this time or later.
    pub since: Option<Timestamp>,
    /// Submitted before this time.
    pub until: Option<Timestamp>,
}

impl Filter {
    /// Adds `AND` conditions on the job `j`, whose state is read from the table `states_of`.
    pub(super) fn push(&self, sql: &mut Sql, states_of: &'static str) {
        // SQLite takes any index that fits, so all but the most telling are hidden from it.
        const HIDDEN: &str = " || ''";
        let Filter {
            states,
            action,
            cluster,
            namespace,
            release,
            labels,
            parent,
            caller,
            since,
            until,
        } = self;
        let is_rare = !states.is_empty()
            && !states.iter().any(|state| state == <&str>::from(State::Succeeded));
        let mut has_index = !labels.is_empty() && !is_rare;
        let mut hidden_unless_first =
            || if std::mem::replace(&mut has_index, true) { HIDDEN } else { "" };
        if !states.is_empty() {
            let hidden = if is_rare && release.is_none() && parent.is_none() {
                hidden_unless_first()
            } else {
                HIDDEN
            };
            sql.push(format_args!(" AND {states_of}.state{hidden} IN ")).push_list(states);
        }
        for (column, value) in [
            ("parent", parent),
            ("release_name", release),
            ("namespace", namespace),
            ("action", action),
            ("cluster", cluster),
        ] {
            if let Some(value) = value {
                sql.push(format_args!(" AND {column}{} = ", hidden_unless_first()))
                    .push_bind(value);
            }
        }
        if let Some(caller) = caller {
            sql.push(" AND caller = ").push_bind(caller);
        }
        for (comparison, time) in [(">=", since), ("<", until)] {
            if let Some(time) = time {
                sql.push(format_args!(" AND created_at {comparison} "))
                    .push_bind(time.as_millisecond());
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
    if let Some(clusters) = &scope.clusters {
        push_is_in(sql.push(" AND ("), "j", clusters);
        // A parent is within the scope if all its children are.
        sql.push(format_args!(" OR j.cluster = '{MANY_CLUSTERS}' AND NOT EXISTS (SELECT 1 FROM jobs child WHERE child.parent = j.id AND NOT "));
        push_is_in(sql, "child", clusters);
        sql.push("))");
    }
    push_namespace_scope(sql, scope, "j", "SELECT 1 FROM job_namespaces o WHERE o.job = j.id");
}

fn select(scope: &Scope) -> Sql {
    let mut query =
        sql("SELECT number, document, callbacks, finished_at IS NOT NULL AS is_finished, \
         state = 'awaiting_approval' AS awaits_approval, last_event FROM jobs j WHERE TRUE");
    push_job_scope(&mut query, scope);
    query
}

impl Store {
    async fn read_jobs(&self, query: Sql) -> Result<Vec<StoredJob>> {
        let mut jobs: Vec<StoredJob> = query.all(&self.readers).await?;
        for job in &mut jobs {
            if let Some(callbacks) = job.callbacks.take()
                && decode::<Vec<Delivery>>("callbacks", &callbacks).is_ok()
                && let Some(members) = job.document.strip_suffix('}')
            {
                job.document = format!(r#"{members},"callbacks":{callbacks}}}"#);
            }
            self.make_readable(job.number, &mut job.document).await?;
        }
        Ok(jobs)
    }

    pub async fn job(&self, id: &JobId, scope: &Scope) -> Result<Option<StoredJob>> {
        let mut sql = select(scope);
        sql.push(" AND id = ").push_bind(id);
        Ok(self.read_jobs(sql).await?.pop())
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
        self.read_jobs(sql).await
    }

    /// In the order of the rings. They are stored for as long as their parent.
    pub async fn children(&self, parent: &JobId) -> Result<Vec<Job>> {
        let mut sql = select(&Scope::default());
        sql.push(" AND parent = ").push_bind(parent).push(" ORDER BY number");
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }

    pub async fn job_and_children(&self, id: &JobId) -> Result<Vec<Job>> {
        let mut sql = select(&Scope::default());
        sql.push(" AND (id = ").push_bind(id).push(" OR parent = ").push_bind(id).push(")");
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }

    /// The last job that has deployed the release with success.
    pub async fn last_deploy(&self, release: &ReleaseId) -> Result<Option<Job>> {
        let mut sql = select(&Scope::default());
        push_release(&mut sql, release).push(
            " AND state || '' = 'succeeded' AND action <> 'delete' ORDER BY revision DESC LIMIT 1",
        );
        self.read_jobs(sql).await?.first().map(StoredJob::parse).transpose()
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
        self.read_jobs(sql).await?.iter().map(StoredJob::parse).collect()
    }
}

fn push_release<'a>(sql: &'a mut Sql, release: &ReleaseId) -> &'a mut Sql {
    sql.push(" AND revision IS NOT NULL AND cluster = ").push_bind(&release.cluster);
    sql.push(" AND namespace = ")
        .push_bind(&release.namespace)
        .push(" AND release_name = ")
        .push_bind(&release.name)
}
