//! Group commit: the writes that arrive during one commit share the next, and so its fsync.

use std::sync::Arc;

use futures::future::BoxFuture;
use sqlx::{Executor, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use super::signals::Signals;
use super::{Error, Result};
use crate::job::JobId;

const LARGEST_GROUP: usize = 256;

/// The open transaction, and whom to wake once it is committed.
pub(super) struct Tx {
    pub db: SqliteConnection,
    pub changed: Vec<JobId>,
    /// Whether the worker has something new to look at.
    pub work: bool,
}

type Reply = Box<dyn FnOnce() + Send>;
type Write = Box<dyn for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<Reply>> + Send>;

#[derive(Clone)]
pub(super) struct Writer(mpsc::UnboundedSender<Write>);

impl Writer {
    pub fn spawn(db: SqliteConnection, signals: Arc<Signals>) -> Self {
        let (sender, mut writes) = mpsc::unbounded_channel::<Write>();
        tokio::spawn(async move {
            let (mut tx, mut group) = (Tx { db, changed: Vec::new(), work: false }, Vec::new());
            while writes.recv_many(&mut group, LARGEST_GROUP).await > 0 {
                let outcome = commit(&mut tx, std::mem::take(&mut group)).await;
                let (changed, work) =
                    (std::mem::take(&mut tx.changed), std::mem::take(&mut tx.work));
                match outcome {
                    Ok(replies) => {
                        signals.send(&changed, work);
                        replies.into_iter().for_each(|reply| reply());
                    }
                    Err(error) => {
                        tracing::error!(%error, "cannot write to the database");
                        // SQLite may have rolled back by itself already.
                        _ = tx.db.execute("ROLLBACK").await;
                    }
                }
            }
        });
        Self(sender)
    }

    /// Runs `write` in a transaction, and returns once that is on disk. It is carried out even if
    /// the caller goes away. An error fails the whole group, so a refusal must be a value.
    pub async fn write<T, F>(&self, write: F) -> Result<T>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<T>> + Send + 'static,
    {
        let (sender, outcome) = oneshot::channel();
        let write: Write = Box::new(move |tx| {
            Box::pin(async move {
                let value = write(tx).await?;
                Ok(Box::new(move || _ = sender.send(value)) as Reply)
            })
        });
        self.0.send(write).map_err(|_| Error::Write)?;
        outcome.await.map_err(|_| Error::Write)
    }
}

async fn commit(tx: &mut Tx, group: Vec<Write>) -> sqlx::Result<Vec<Reply>> {
    tx.db.execute("BEGIN IMMEDIATE").await?;
    let mut replies = Vec::new();
    for write in group {
        replies.push(write(tx).await?);
    }
    tx.db.execute("COMMIT").await?;
    Ok(replies)
}
