//! The last commit that each target of a Git webhook has seen, and the newest commit that each
//! webhook has fetched.

use landfall_core::job::Job;
use landfall_core::manifest::Commit;

use crate::backend::sql::sql;
use crate::commit::TxMode;
use crate::db::Db;
use crate::error::{Result, decode};

#[derive(Clone, PartialEq, sqlx::FromRow)]
pub struct SeenCommit {
    pub commit_id: String,
    /// 0 if the commit has not been read.
    pub committed_at: i64,
    /// A digest of the files in the target's paths, if it has any and the commit has been read.
    pub content: Option<String>,
    /// The last job that was made for the target.
    pub job: Option<String>,
    /// Whether landfall found the commit by itself, in which case its webhook may still arrive.
    pub is_caught_up: bool,
}

/// Reads and updates the commits of webhooks and their targets.
#[derive(Clone, Copy)]
pub struct Webhooks<'a> {
    pub(crate) db: &'a Db,
}

impl Webhooks<'_> {
    pub async fn seen_commit(self, target: &str) -> Result<Option<SeenCommit>> {
        let query = sql(
            "SELECT commit_id, committed_at, content, job, is_caught_up FROM hook_targets WHERE target = $1",
        );
        query.bind(target).optional(self.db).await
    }

    pub async fn note_seen_commit(self, target: &str, seen: &SeenCommit) -> Result<()> {
        let upsert = sql(
            "INSERT INTO hook_targets (target, commit_id, committed_at, content, job, is_caught_up) \
            VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (target) DO UPDATE SET commit_id = excluded.commit_id, \
            committed_at = excluded.committed_at, content = excluded.content, job = excluded.job, \
            is_caught_up = excluded.is_caught_up",
        );
        let upsert = upsert.bind(target).bind(&seen.commit_id).bind(seen.committed_at);
        let upsert =
            upsert.bind(seen.content.as_deref()).bind(seen.job.as_deref()).bind(seen.is_caught_up);
        self.db.run(TxMode::Exclusive, upsert).await
    }

    /// The targets whose last job has failed, each with that job.
    pub async fn targets_with_failed_jobs(self) -> Result<Vec<(String, Job)>> {
        let query = sql(
            "SELECT target, document FROM hook_targets t CROSS JOIN jobs j WHERE j.id = t.job AND state || '' = 'failed'",
        );
        let rows: Vec<(String, String)> = query.all(self.db).await?;
        Ok(rows
            .into_iter()
            .filter_map(|(target, document)| Some((target, decode("job", document).ok()?)))
            .collect())
    }

    pub async fn head(self, webhook: &str) -> Result<Option<Commit>> {
        let query =
            sql("SELECT commit_id, committed_at FROM hook_heads WHERE hook = $1").bind(webhook);
        Ok(query.optional(self.db).await?.map(|(id, time)| Commit { id, time }))
    }

    /// False if the head is no longer `from`: another job has moved it.
    pub async fn move_head(
        self,
        webhook: &str,
        from: Option<&Commit>,
        to: &Commit,
    ) -> Result<bool> {
        let upsert = sql(
            "INSERT INTO hook_heads (hook, commit_id, committed_at) VALUES ($1, $2, $3) ON CONFLICT (hook) \
             DO UPDATE SET commit_id = excluded.commit_id, committed_at = excluded.committed_at \
             WHERE hook_heads.commit_id = $4 RETURNING hook",
        );
        let upsert =
            upsert.bind(webhook).bind(&to.id).bind(to.time).bind(from.map(|from| from.id.as_str()));
        self.db.write(TxMode::ExclusiveLeased, |tx| Box::pin(upsert.gives_a_row(tx))).await
    }
}
