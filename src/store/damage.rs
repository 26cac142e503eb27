//! Stands in for a job whose document cannot be read, so that it can still be listed and ended.

use jiff::Timestamp;
use serde_json::json;
use sqlx::FromRow;

use super::sql::sql;
use super::{Error, Result, Store, decode};
use crate::job::{Destination, Job, JobId, State, VERSION};
use crate::object::json;
use crate::options::{Action, Options};

/// What the table holds of a job besides its document.
#[derive(FromRow)]
struct Columns {
    id: String,
    state: String,
    action: String,
    cluster: String,
    server: String,
    namespace: String,
    release_name: Option<String>,
    revision: Option<i64>,
    parent: Option<String>,
    caller: String,
    created_at: i64,
    finished_at: Option<i64>,
}

impl Store {
    /// Replaces a document that is damaged. One of a newer version is not for this one to judge.
    pub(super) async fn make_readable(&self, number: i64, document: &mut String) -> Result<()> {
        if decode::<Job>("job", &*document).is_err()
            && let Some(job) = self.stand_in(number).await?
        {
            *document = json::text(&job);
        }
        Ok(())
    }

    pub(super) async fn stand_in(&self, number: i64) -> Result<Option<Job>> {
        let query = sql(
            "SELECT id, state, action, cluster, server, namespace, release_name, revision, \
             parent, caller, created_at, finished_at FROM jobs WHERE number = $1 AND min_version <= $2",
        );
        let columns: Option<Columns> =
            query.bind(number).bind(VERSION).optional(&self.readers).await?;
        columns.map(|columns| columns.into_job().ok_or(Error::Damaged("job"))).transpose()
    }
}

impl Columns {
    fn into_job(self) -> Option<Job> {
        let time = |ms: i64| Timestamp::from_millisecond(ms).ok();
        let (state, action): (State, Action) =
            serde_json::from_value(json!([self.state, self.action])).ok()?;
        let options =
            Options { action: Some(action), release: self.release_name, ..Options::default() };
        let destination = Destination {
            cluster: self.cluster,
            server: self.server,
            default_namespace: self.namespace,
        };
        let mut job = Job::with_id(
            JobId::from(self.id),
            options,
            &destination,
            &self.caller,
            time(self.created_at)?,
        );
        job.parent = self.parent.map(JobId::from);
        job.revision = self.revision.and_then(|revision| revision.try_into().ok());

        job.warnings
            .push("the stored job is damaged, so only the outline of it is shown".to_owned());
        Some(job.with_stored_state(state, self.finished_at.and_then(time)))
    }
}
