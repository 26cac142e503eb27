//! Reads a release's revisions, newest first.

use std::collections::VecDeque;

use landfall_core::history::Revision;
use landfall_core::job::ReleaseId;
use sqlx::FromRow;

use crate::backend::sql::{parts, sql};
use crate::db::Db;
use crate::error::Result;

/// The columns of a [`RevisionRow`] in the table `jobs`.
pub(super) const REVISION: &str = "id, revision, state = 'succeeded' AS has_succeeded, \
    action = 'delete' AS is_delete, action <> 'apply' AS has_waited, content";

#[derive(FromRow)]
pub(super) struct RevisionRow {
    id: String,
    #[sqlx(try_from = "i64")]
    revision: u32,
    has_succeeded: bool,
    is_delete: bool,
    has_waited: bool,
    content: Option<String>,
}

impl From<RevisionRow> for Revision {
    fn from(row: RevisionRow) -> Self {
        let RevisionRow { id, revision, has_succeeded, is_delete, has_waited, content } = row;
        Self { job: id.into(), number: revision, has_succeeded, is_delete, has_waited, content }
    }
}

pub struct Walk<'a> {
    db: &'a Db,
    release: &'a ReleaseId,
    /// Where the next page begins.
    newest: u32,
    page: VecDeque<Revision>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(db: &'a Db, release: &'a ReleaseId, newest: u32) -> Self {
        Self { db, release, newest, page: VecDeque::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Revision>> {
        if self.page.is_empty() && self.newest > 0 {
            let mut query = sql(format!(
                "SELECT {REVISION} FROM jobs \
                 WHERE revision IS NOT NULL AND (cluster, namespace, release_name) = "
            ));
            query.push_list(parts(self.release)).push(" AND revision <= ").push_bind(self.newest);
            query.push(" ORDER BY revision DESC LIMIT 32");
            let rows: Vec<RevisionRow> = query.all(self.db).await?;
            self.page = rows.into_iter().map(Revision::from).collect();
            self.newest = self.page.back().map_or(0, |last| last.number.saturating_sub(1));
        }
        Ok(self.page.pop_front())
    }

    /// Like [`Self::next`], but `None` at a delete, since a rollback goes past a delete only if it
    /// names its revision.
    pub async fn next_since_delete(&mut self) -> Result<Option<Revision>> {
        Ok(self.next().await?.filter(|revision| !revision.is_delete))
    }
}
