//! When a release with a `ttl` is deleted, and when a Namespace or a CRD that the delete had to
//! spare is checked again.

use landfall_core::job::{Job, ReleaseId, State};
use landfall_core::options::Action;
use sqlx::FromRow;

use crate::backend::sql::{Sql, parts, sql};
use crate::commit::QueueState::Parked;
use crate::commit::{Tx, TxMode};
use crate::db::Db;
use crate::error::Result;

/// A release whose delete is due.
#[derive(FromRow)]
pub struct Expired {
    cluster: String,
    namespace: String,
    name: String,
    pub expires_at: i64,
    /// When this attempt was due, which tells it apart from the next attempt.
    pub due_at: i64,
    pub caller: String,
    pub allows_data_loss: bool,
}

impl Expired {
    pub fn id(&self) -> ReleaseId {
        ReleaseId {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }
}

/// When the release expired, or, once it is deleted, when its Namespace or CRD was spared.
const EXPIRY: &str = "coalesce(expires_at, spared_at)";

/// An `UPDATE` of one release, with `$1` to `$3` already bound.
fn update(release: &ReleaseId, assignments: &str, condition: &str) -> Sql {
    let update = sql(format!(
        "UPDATE releases SET {assignments} WHERE (cluster, namespace, name) = ($1, $2, $3) AND {condition}"
    ));
    parts(release).into_iter().fold(update, Sql::bind)
}

/// The change to a release's expiry when a job begins a revision. A deploy without `ttl` keeps the
/// release's `ttl`, unless the release has been deleted. In that case it starts again as a
/// permanent release.
pub(super) fn begin(
    job: &Job,
    release: &ReleaseId,
    creates_namespace: bool,
    now: &str,
) -> Option<Sql> {
    let Some(ttl) = job.options.ttl else {
        let keep_or_end = "ttl_ms = CASE WHEN expires_at IS NOT NULL THEN ttl_ms END, \
             expiry_due_at = CASE WHEN expires_at IS NOT NULL THEN expiry_due_at END, spared_at = NULL, \
             owns_namespace = (expires_at IS NOT NULL AND (owns_namespace OR $4))";
        return (job.action != Action::Delete)
            .then(|| update(release, keep_or_end, "ttl_ms IS NOT NULL").bind(creates_namespace));
    };
    let assignments = format!(
        "owns_namespace = (owns_namespace OR $4), ttl_ms = $5, expires_at = {now} + $5, expiry_due_at = {now} + $5, \
         spared_at = NULL, expiry_caller = $6, expiry_allows_data_loss = $7"
    );
    let ttl = i64::try_from(ttl.duration().as_millis()).unwrap_or(i64::MAX);
    let update = update(release, &assignments, "TRUE").bind(creates_namespace).bind(ttl);
    Some(update.bind(&job.created_by).bind(job.options.allow_data_loss == Some(true)))
}

/// Stores whether a spared Namespace or CRD is to be checked again. It affects only a release whose
/// expiry is allowed to delete those.
pub(super) async fn look_again(tx: &mut Tx, job: &Job, is_wanted: bool) -> sqlx::Result<()> {
    let Some(release) = job.release_id() else { return Ok(()) };
    let since =
        format!("spared_at = CASE WHEN $4 THEN coalesce(spared_at, {}) END", tx.db.now_ms());
    update(&release, &since, "ttl_ms IS NOT NULL AND expiry_allows_data_loss")
        .bind(is_wanted)
        .run(tx)
        .await
}

/// The end of a deploy restarts the `ttl`, and a delete of the whole release stops it. If that
/// delete has spared something, the next check waits ten times as long as has passed since it was
/// first spared, but from ten seconds to a day.
pub(crate) async fn after_job(tx: &mut Tx, job: &Job) -> sqlx::Result<()> {
    let Some(release) = job.release_id().filter(|_| job.revision.is_some()) else { return Ok(()) };
    let now = tx.db.now_ms();
    let statement = match job.action {
        Action::Delete
            if job.state() == State::Succeeded && job.options.selects_whole_release() =>
        {
            let pause = clamp(&format!("10 * ({now} - spared_at)"), 10_000, 86_400_000);
            let end = format!("expires_at = NULL, expiry_due_at = {now} + {pause}");
            update(&release, &end, "ttl_ms IS NOT NULL")
        }
        Action::Delete => return Ok(()),
        _ => {
            let restart = format!("expires_at = {now} + ttl_ms, expiry_due_at = {now} + ttl_ms");
            update(&release, &restart, "expires_at IS NOT NULL")
        }
    };
    statement.run(tx).await
}

/// An SQL expression that limits `ms` to a range. It is NULL if `ms` is NULL.
fn clamp(ms: &str, least: u32, most: u32) -> String {
    format!("CASE WHEN {ms} < {least} THEN {least} WHEN {ms} > {most} THEN {most} ELSE {ms} END")
}

/// The releases whose `ttl` has run out.
#[derive(Clone, Copy)]
pub struct Expiries<'a> {
    pub(crate) db: &'a Db,
}

impl Expiries<'_> {
    /// The releases whose delete is due, except those that a job is about to write to. What a
    /// delete has spared is not due while any release of that namespace still owns objects.
    pub async fn due(self) -> Result<Vec<Expired>> {
        let now = self.db.now_ms();
        let query = sql(format!(
            "SELECT cluster, namespace, name, {EXPIRY} AS expires_at, expiry_due_at AS due_at, expiry_caller AS caller, \
             expiry_allows_data_loss AS allows_data_loss FROM releases r WHERE expiry_due_at <= {now} \
             AND (expires_at IS NOT NULL OR NOT EXISTS (SELECT 1 FROM inventory i WHERE i.owned \
             AND (i.cluster, i.release_namespace) = (r.cluster, r.namespace))) \
             AND NOT EXISTS (SELECT 1 FROM queue q WHERE q.writes AND q.standing <> {Parked} \
             AND (q.cluster, q.namespace, q.release_name) = (r.cluster, r.namespace, r.name))"
        ));
        query.all(self.db).await
    }

    /// Schedules the next attempt, in case this attempt fails. The pause is as long as the release
    /// is overdue, but from ten seconds to an hour.
    pub async fn postpone(self, expired: &Expired) -> Result<()> {
        let now = self.db.now_ms();
        let pause = clamp(&format!("{now} - {EXPIRY}"), 10_000, 3_600_000);
        let due = format!("expiry_due_at = {now} + {pause}");
        let postpone = update(&expired.id(), &due, "expiry_due_at = $4").bind(expired.due_at);
        self.db.run(TxMode::Exclusive, postpone).await
    }

    pub async fn has_expired(self, release: &ReleaseId) -> Result<bool> {
        let mut query = sql(format!(
            "SELECT 1 FROM releases WHERE {EXPIRY} <= {} AND (cluster, namespace, name) = ",
            self.db.now_ms()
        ));
        query.push_list(parts(release));
        query.gives_a_row(self.db).await
    }
}
