//! The newest commit that each Git hook has taken up.

use super::{Result, Store};
use crate::job::Commit;

impl Store {
    pub async fn hook_head(&self, hook: &str) -> Result<Option<Commit>> {
        let query =
            sqlx::query_as("SELECT commit_id, committed_at FROM hook_heads WHERE hook = $1")
                .bind(hook);
        Ok(query.fetch_optional(&self.readers).await?.map(|(id, time)| Commit { id, time }))
    }

    pub async fn set_hook_head(&self, hook: &str, commit: &Commit) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO hook_heads VALUES ($1, $2, $3) ON CONFLICT (hook) \
             DO UPDATE SET commit_id = excluded.commit_id, committed_at = excluded.committed_at",
        );
        let upsert = upsert.bind(hook.to_owned()).bind(commit.id.clone()).bind(commit.time);
        self.writer
            .write(move |tx| Box::pin(async move { upsert.execute(&mut tx.db).await.map(drop) }))
            .await
    }
}
