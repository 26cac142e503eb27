//! The newest commit that each Git webhook has taken up.

use super::sql::sql;
use super::writer::TxMode;
use super::{Result, Store};
use crate::manifest::Commit;

impl Store {
    pub async fn webhook_head(&self, webhook: &str) -> Result<Option<Commit>> {
        let query =
            sql("SELECT commit_id, committed_at FROM hook_heads WHERE hook = $1").bind(webhook);
        Ok(query.optional(&self.readers).await?.map(|(id, time)| Commit { id, time }))
    }

    /// False if the head is no longer `from`: another job has moved it.
    pub async fn move_webhook_head(
        &self,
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
        self.writer.write(TxMode::ExclusiveLeased, |tx| Box::pin(upsert.gives_a_row(tx))).await
    }
}
