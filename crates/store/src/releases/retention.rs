//! Deletes old jobs, apart from the revisions that a release still needs.

use std::collections::BTreeSet;
use std::time::Duration;

use landfall_core::job::JobId;

use crate::backend::sql::{Sql, sql};
use crate::commit::TxMode;
use crate::db::Db;
use crate::error::Result;

/// Deletes what is old.
#[derive(Clone, Copy)]
pub struct Retention<'a> {
    pub(crate) db: &'a Db,
}

impl Retention<'_> {
    /// Deletes some of the jobs that ended more than `retention` ago, and says how many.
    ///
    /// What a rollback may go to stays: the last succeeded revision, and the last that differs from
    /// it, unless a delete has followed. So does the current revision, unless it left nothing, and
    /// the revision whose delete hooks may yet run.
    pub async fn sweep(self, retention: Duration) -> Result<usize> {
        const LATER: &str = "FROM jobs later WHERE later.revision > j.revision \
            AND (later.cluster, later.namespace, later.release_name) = (j.cluster, j.namespace, j.release_name)";
        const OBJECTS: &str = "FROM inventory i \
            WHERE (i.cluster, i.release_namespace, i.release_name) = (j.cluster, j.namespace, j.release_name)";
        const FORGET_RELEASE: &str = "DELETE FROM releases WHERE (cluster, namespace, name) = ($1, $2, $3) \
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE (cluster, namespace, release_name) = ($1, $2, $3) AND revision IS NOT NULL)";
        let now = self.db.now_ms();
        let forget_changes = format!(
            "DELETE FROM state_changes WHERE id < (SELECT coalesce(\
            (SELECT id FROM state_changes WHERE time >= {now} - $1 ORDER BY id LIMIT 1), max(id)) FROM state_changes)"
        );

        let is_current = format!(
            "NOT EXISTS (SELECT 1 {LATER}) AND (action <> 'delete' OR EXISTS (SELECT 1 {OBJECTS}) \
             OR EXISTS (SELECT 1 FROM releases r WHERE r.spared_at IS NOT NULL \
             AND (r.cluster, r.namespace, r.name) = (j.cluster, j.namespace, j.release_name)))"
        );
        let is_target = format!(
            "state = 'succeeded' AND action <> 'delete' AND NOT EXISTS (SELECT 1 {LATER} \
             AND (later.action = 'delete' OR later.state = 'succeeded' AND later.content = j.content)) \
             AND (SELECT count(DISTINCT coalesce(later.content, later.id)) {LATER} AND later.state = 'succeeded') < 2"
        );
        let has_delete_hooks = format!(
            "action <> 'delete' AND NOT EXISTS (SELECT 1 {LATER} \
            AND later.action <> 'delete' AND (later.state = 'succeeded' OR j.state <> 'succeeded')) \
            AND (EXISTS (SELECT 1 {OBJECTS} AND i.owned) \
            OR NOT EXISTS (SELECT 1 {LATER} AND later.action = 'delete' AND later.state = 'succeeded'))"
        );
        let sweep = sql(format!(
            "DELETE FROM jobs WHERE number IN (SELECT number FROM jobs j WHERE finished_at < {now} - $1 \
             AND NOT EXISTS (SELECT 1 FROM deliveries WHERE job = j.id AND due_at >= {now} - $1) \
             AND NOT EXISTS (SELECT 1 FROM queue WHERE behind = j.id) \
             AND NOT EXISTS (SELECT 1 FROM jobs p WHERE p.id = j.parent) \
             AND (revision IS NULL OR NOT ({is_current}) AND NOT ({is_target}) AND NOT ({has_delete_hooks})) LIMIT 50) \
             RETURNING id, cluster, namespace, release_name"
        ));
        let ms = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        let kept = ms(retention);
        let resumable = ms(retention.min(Duration::from_hours(24)));
        let sweep = self.db.writer.write(TxMode::Exclusive, move |tx| {
            Box::pin(async move {
                // A job that has ended in this very group may be old enough.
                tx.log.flush(&mut tx.db).await?;
                sql(forget_changes).bind(resumable).run(&mut *tx).await?;
                let swept: Vec<(String, String, String, Option<String>)> =
                    sweep.bind(kept).all(&mut *tx).await?;
                let releases: BTreeSet<[&String; 3]> = (swept.iter())
                    .filter_map(|(_, cluster, namespace, name)| {
                        Some([cluster, namespace, name.as_ref()?])
                    })
                    .collect();
                for release in releases {
                    release.into_iter().fold(sql(FORGET_RELEASE), Sql::bind).run(&mut *tx).await?;
                }
                tx.notifications.jobs.extend(swept.iter().map(|(id, ..)| JobId::from(id.clone())));
                Ok(swept.len())
            })
        });
        sweep.await
    }
}
