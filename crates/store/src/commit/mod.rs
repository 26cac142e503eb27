//! Group commit: the writes that arrive during one commit share the next, and so its fsync.

mod committer;
mod log;
mod mode;
mod new_jobs;
mod queue_changes;
mod queue_state;
mod tx;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use crate::backend::database::Database;
use crate::backend::signals::Signals;
use crate::backend::sql::{DbConnection, Sql};
use crate::error::{Error, Result};
use committer::{Committer, Reply, Request, Step, Write};

pub(crate) use log::EventRow;
pub(crate) use mode::TxMode;
pub use new_jobs::{Idempotency, NewJob};
pub(crate) use queue_changes::{set_states, wake_followers};
pub(crate) use queue_state::QueueState;
pub(crate) use tx::Tx;

#[derive(Clone)]
pub(crate) struct Writer {
    writes: mpsc::UnboundedSender<Request>,
    /// Set whenever a write fails.
    pub has_failed: Arc<AtomicBool>,
}

impl Writer {
    pub fn spawn(
        database: Database,
        db: DbConnection,
        replica: Arc<str>,
        signals: Arc<Signals>,
    ) -> Self {
        let (sender, writes) = mpsc::unbounded_channel();
        tokio::spawn(Committer::new(database, db, replica, signals, writes).run());
        Self { writes: sender, has_failed: Arc::default() }
    }

    /// Runs a write in a transaction, and returns once that is on disk. The write is carried out
    /// even if the caller goes away.
    ///
    /// The `first` step may touch only the rows of a job that this replica has leased, and of its
    /// release. All of a group's first steps run before the group takes the commit-order lock, so
    /// they must lock no row that another replica's `second` step needs.
    pub fn write<A, T, F, S>(
        &self,
        tx_mode: TxMode,
        first: F,
        second: S,
    ) -> impl Future<Output = Result<T>>
    where
        A: Send + 'static,
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<A>> + Send + 'static,
        S: for<'a> FnOnce(&'a mut Tx, A) -> BoxFuture<'a, sqlx::Result<T>> + Send + 'static,
    {
        let (sender, outcome) = oneshot::channel();
        let write: Write = Box::new(move |tx| {
            Box::pin(async move {
                let found = first(tx).await?;
                let second: Step<Reply> = Box::new(move |tx| {
                    Box::pin(async move {
                        let value = second(tx, found).await?;
                        Ok(Box::new(move || _ = sender.send(value)) as Reply)
                    })
                });
                Ok(second)
            })
        });
        // Only the boxed write is kept, or every caller's future would hold copies of its values.
        async move {
            let (refuse, refusal) = oneshot::channel();
            self.writes.send((tx_mode, write, refuse)).map_err(|_| Error::Write)?;
            if let Ok(value) = outcome.await {
                return Ok(value);
            }
            if refusal.await.is_ok() {
                return Err(Error::Refused);
            }
            self.has_failed.store(true, Ordering::Relaxed);
            Err(Error::Write)
        }
    }

    /// Writes with one statement.
    pub async fn run(&self, tx_mode: TxMode, statement: Sql) -> Result<()> {
        self.write(tx_mode, |_| Box::pin(async { Ok(()) }), |tx, ()| Box::pin(statement.run(tx)))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::sql::sql;

    #[tokio::test]
    async fn a_write_that_panics_is_rolled_back_and_the_next_one_works() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::new(None, folder.path()).unwrap();
        let (_, _lock) = database.take_scratch().unwrap();
        let db = database.connect().await.unwrap();
        let writer = Writer::spawn(database, db, "test".into(), Arc::default());
        let create = || sql("CREATE TABLE made (id INTEGER)");

        let panicked: Result<()> = writer
            .write(
                TxMode::Exclusive,
                |_| Box::pin(async { Ok(()) }),
                move |tx, ()| {
                    Box::pin(async move {
                        create().run(tx).await?;
                        panic!("a bug")
                    })
                },
            )
            .await;
        assert!(matches!(panicked, Err(Error::Refused)));
        writer.run(TxMode::Exclusive, create()).await.unwrap();
    }
}
