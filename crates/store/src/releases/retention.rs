//! Deletes old jobs, apart from the revisions that a release still needs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use landfall_core::history::{Remains, Revision, still_needed};
use landfall_core::job::{JobId, ReleaseId};
use sqlx::FromRow;

use super::walk::{REVISION, RevisionRow};
use crate::backend::sql::{Sql, parts, sql};
use crate::commit::{Tx, TxMode};
use crate::db::Db;
use crate::error::Result;

/// How many jobs one transaction deletes. It is small, since the transaction holds up all other
/// writes.
const JOBS_AT_ONCE: usize = 32;
const RELEASES_AT_ONCE: u32 = 200;
/// How far back `/v1/events` can be resumed.
const LONGEST_FEED: Duration = Duration::from_hours(24);

#[derive(Clone, Copy)]
pub struct Retention<'a> {
    pub(crate) db: &'a Db,
}

#[derive(FromRow)]
struct ReleaseRow {
    cluster: String,
    namespace: String,
    name: String,
    has_anything: bool,
    has_own_objects: bool,
}

#[derive(FromRow)]
struct AgedRevision {
    cluster: String,
    namespace: String,
    name: String,
    is_old: bool,
    #[sqlx(flatten)]
    revision: RevisionRow,
}

impl Retention<'_> {
    /// Deletes the jobs that ended more than `retention` ago, and says how many.
    pub async fn sweep(self, retention: Duration) -> Result<usize> {
        self.shorten_feed(retention.min(LONGEST_FEED)).await?;
        let mut deleted = 0;
        while let count @ 1.. = self.delete(self.old_jobs(retention, "revision IS NULL")).await? {
            deleted += count;
        }
        let mut after = None;
        loop {
            let releases = self.releases_after(after.as_ref()).await?;
            let Some((last, _)) = releases.last() else { return Ok(deleted) };
            after = Some(last.clone());
            // A new revision only ever makes the earlier ones less needed, so no lock is held meanwhile.
            for ids in self.unneeded_revisions(&releases, retention).await?.chunks(JOBS_AT_ONCE) {
                let mut jobs = self.old_jobs(retention, "id IN ");
                jobs.push_padded_list(ids);
                deleted += self.delete(jobs).await?;
            }
        }
    }

    async fn shorten_feed(self, span: Duration) -> Result<()> {
        let since = self.time_ago(span);
        let delete = sql(format!(
            "DELETE FROM state_changes WHERE id < (SELECT coalesce(\
             (SELECT id FROM state_changes WHERE time >= {since} ORDER BY id LIMIT 1), max(id)) FROM state_changes)"
        ));
        self.db.run(TxMode::Exclusive, delete).await
    }

    async fn releases_after(self, after: Option<&ReleaseId>) -> Result<Vec<(ReleaseId, Remains)>> {
        const OBJECTS: &str = "SELECT 1 FROM inventory i \
            WHERE (i.cluster, i.release_namespace, i.release_name) = (r.cluster, r.namespace, r.name)";
        let mut query = sql(format!(
            "SELECT cluster, namespace, name, EXISTS ({OBJECTS} AND i.owned) AS has_own_objects, \
             (spared_at IS NOT NULL OR EXISTS ({OBJECTS})) AS has_anything FROM releases r"
        ));
        if let Some(after) = after {
            query.push(" WHERE (cluster, namespace, name) > ").push_list(parts(after));
        }
        query.push(" ORDER BY cluster, namespace, name LIMIT ").push_bind(RELEASES_AT_ONCE);
        let release = |ReleaseRow { cluster, namespace, name, has_anything, has_own_objects }| {
            (ReleaseId { cluster, namespace, name }, Remains { has_anything, has_own_objects })
        };
        Ok(query.all(self.db).await?.into_iter().map(release).collect())
    }

    /// `releases` must be one page of [`Self::releases_after`], since the query reads the range
    /// from the first to the last.
    async fn unneeded_revisions(
        self,
        releases: &[(ReleaseId, Remains)],
        retention: Duration,
    ) -> Result<Vec<JobId>> {
        let (Some((first, _)), Some((last, _))) = (releases.first(), releases.last()) else {
            return Ok(Vec::new());
        };
        let mut query = sql(format!(
            "SELECT cluster, namespace, release_name AS name, coalesce(finished_at < {}, FALSE) AS is_old, \
             {REVISION} FROM jobs WHERE revision IS NOT NULL AND (cluster, namespace, release_name) >= ",
            self.time_ago(retention)
        ));
        query.push_list(parts(first)).push(" AND (cluster, namespace, release_name) <= ");
        query.push_list(parts(last)).push(" ORDER BY revision DESC");

        let mut histories: HashMap<ReleaseId, Vec<Revision>> = HashMap::new();
        let mut old = HashSet::new();
        for AgedRevision { cluster, namespace, name, is_old, revision } in
            query.all(self.db).await?
        {
            let revision = Revision::from(revision);
            old.extend(is_old.then(|| revision.job.clone()));
            histories.entry(ReleaseId { cluster, namespace, name }).or_default().push(revision);
        }
        let mut unneeded = Vec::new();
        for (release, remains) in releases {
            let history = histories.remove(release).unwrap_or_default();
            let needed = still_needed(&history, *remains);
            // Oldest first, so that a release never lacks its last revision while it has others.
            let others =
                history.into_iter().rev().filter(|revision| !needed.contains(&revision.number));
            unneeded.extend(others.map(|revision| revision.job).filter(|job| old.contains(job)));
        }
        Ok(unneeded)
    }

    /// The beginning of a statement for [`Self::delete`]. It spares a job that still has a pending
    /// callback, a job queued behind it, or a parent.
    fn old_jobs(self, retention: Duration, condition: &str) -> Sql {
        let since = self.time_ago(retention);
        sql(format!(
            "DELETE FROM jobs WHERE number IN (SELECT number FROM jobs j WHERE finished_at < {since} \
             AND NOT EXISTS (SELECT 1 FROM deliveries WHERE job = j.id AND due_at >= {since}) \
             AND NOT EXISTS (SELECT 1 FROM queue WHERE behind = j.id) \
             AND NOT EXISTS (SELECT 1 FROM jobs p WHERE p.id = j.parent) AND {condition}"
        ))
    }

    async fn delete(self, mut jobs: Sql) -> Result<usize> {
        jobs.push(format_args!(
            " LIMIT {JOBS_AT_ONCE}) RETURNING id, cluster, namespace, release_name"
        ));
        self.db.write(TxMode::Exclusive, |tx| Box::pin(delete_jobs(tx, jobs))).await
    }

    fn time_ago(self, span: Duration) -> String {
        format!("{} - {}", self.db.now_ms(), i64::try_from(span.as_millis()).unwrap_or(i64::MAX))
    }
}

/// Also deletes each release that has no revision left.
async fn delete_jobs(tx: &mut Tx, statement: Sql) -> sqlx::Result<usize> {
    const FORGET_RELEASE: &str = "DELETE FROM releases WHERE (cluster, namespace, name) = ($1, $2, $3) \
        AND NOT EXISTS (SELECT 1 FROM jobs WHERE (cluster, namespace, release_name) = ($1, $2, $3) AND revision IS NOT NULL)";
    // Insert pending events first, since a job that has ended in this transaction may already be
    // old enough to delete.
    tx.log.flush(&mut tx.db).await?;
    let deleted: Vec<(String, String, String, Option<String>)> = statement.all(&mut *tx).await?;
    let releases = deleted
        .iter()
        .filter_map(|(_, cluster, namespace, name)| Some([cluster, namespace, name.as_ref()?]));
    for release in BTreeSet::from_iter(releases) {
        release.into_iter().fold(sql(FORGET_RELEASE), Sql::bind).run(&mut *tx).await?;
    }
    tx.notifications.jobs.extend(deleted.iter().map(|(id, ..)| JobId::from(id.clone())));
    Ok(deleted.len())
}
