//! The open transaction, with the writes that it gathers from its whole group.

use super::log::Log;
use super::new_jobs::PendingInserts;
use super::queue_changes::QueueChanges;
use crate::backend::signals::Notifications;
use crate::backend::sql::{DbConnection, Rows, Sql, Target};

pub(crate) struct Tx {
    pub db: DbConnection,
    pub pending_inserts: PendingInserts,
    pub queue_changes: QueueChanges,
    pub log: Log,
    /// Whom to wake once the transaction is committed.
    pub notifications: Notifications,
}

impl Tx {
    pub fn new(db: DbConnection) -> Self {
        Self {
            db,
            pending_inserts: PendingInserts::default(),
            queue_changes: QueueChanges::default(),
            log: Log::default(),
            notifications: Notifications::default(),
        }
    }

    pub async fn insert_new_jobs(&mut self) -> sqlx::Result<()> {
        std::mem::take(&mut self.pending_inserts)
            .insert(&mut self.db, &mut self.log, &mut self.notifications)
            .await
    }
}

impl Target for &mut Tx {
    type Error = sqlx::Error;

    async fn fetch(self, statement: Sql) -> sqlx::Result<Rows> {
        self.db.fetch(statement).await
    }
}
