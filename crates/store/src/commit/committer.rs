//! The task that commits each group of writes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::mode::TxMode;
use super::tx::Tx;
use crate::backend::database::Database;
use crate::backend::postgres::{self, TIMEOUT};
use crate::backend::signals::Signals;
use crate::backend::sql::{DbConnection, Locking, sql, within};
use crate::backend::transaction::SILENCE;
use crate::error::is_refusal;

const LARGEST_GROUP: usize = 256;
/// After the database refuses a group, each write gets its own transaction for this long. That is
/// enough for all the group's writes to be retried, so that only the faulty write is refused.
const UNGROUPED_FOR: Duration = Duration::from_secs(3);

pub(super) type Reply = Box<dyn FnOnce() + Send>;
pub(super) type Step<T> =
    Box<dyn for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<T>> + Send>;
/// A write has two steps. Running the first returns the second, which returns the reply to send.
pub(super) type Write = Step<Step<Reply>>;

/// A write, with a channel that tells its caller if the database has refused this write in
/// particular.
pub(super) type Request = (TxMode, Write, oneshot::Sender<()>);

pub(super) struct Committer {
    database: Database,
    /// The connection between transactions, and when it was last used. A connection that fails is
    /// dropped, which rolls its transaction back.
    idle: Option<(DbConnection, Instant)>,
    replica: Arc<str>,
    signals: Arc<Signals>,
    writes: mpsc::UnboundedReceiver<Request>,
    commits: i64,
}

impl Committer {
    pub fn new(
        database: Database,
        db: DbConnection,
        replica: Arc<str>,
        signals: Arc<Signals>,
        writes: mpsc::UnboundedReceiver<Request>,
    ) -> Self {
        Self { database, idle: Some((db, Instant::now())), replica, signals, writes, commits: 0 }
    }

    pub async fn run(mut self) {
        let mut requests = Vec::new();
        let mut ungrouped_until = Instant::now();
        loop {
            let most = if Instant::now() < ungrouped_until { 1 } else { LARGEST_GROUP };
            if self.writes.recv_many(&mut requests, most).await == 0 {
                return;
            }
            let (group, mut refusals): (Vec<_>, Vec<_>) = requests
                .drain(..)
                .map(|(tx_mode, write, refuse)| ((tx_mode, write), refuse))
                .unzip();
            // A panic drops the connection and the replies, so it fails this group alone.
            let is_refused = match AssertUnwindSafe(self.commit(group)).catch_unwind().await {
                Ok(Ok(replies)) => {
                    replies.into_iter().for_each(|reply| reply());
                    false
                }
                Ok(Err(error)) => {
                    tracing::error!(%error, "cannot write to the database");
                    is_refusal(&error)
                }
                Err(_) => {
                    tracing::error!("a write to the database has panicked");
                    true
                }
            };
            if is_refused && refusals.len() == 1 {
                _ = refusals.remove(0).send(());
            } else if is_refused {
                ungrouped_until = Instant::now() + UNGROUPED_FOR;
            }
        }
    }

    async fn begin(&mut self, locking: Locking) -> sqlx::Result<(DbConnection, bool)> {
        // Since its last use the database may have restarted, or a firewall forgotten the connection.
        if let Some((mut db, used)) = self.idle.take()
            && (used.elapsed().as_secs() == 0
                || within(TIMEOUT, sql("SELECT 1").run(&mut db)).await.is_ok())
            && let Ok(has_lease) = db.begin(locking).await
        {
            return Ok((db, has_lease));
        }
        let mut db = self.database.connect().await?;
        db.begin(locking).await.map(|has_lease| (db, has_lease))
    }

    async fn commit(&mut self, mut group: Vec<(TxMode, Write)>) -> sqlx::Result<Vec<Reply>> {
        let is_exclusive = group.iter().any(|(tx_mode, _)| tx_mode.is_exclusive());
        let locking = if is_exclusive { Locking::Exclusive } else { Locking::Shared };
        let (db, has_lease) = self.begin(locking).await?;
        let mut tx = Tx::new(db);
        group.retain(|(tx_mode, _)| has_lease || !tx_mode.needs_lease());
        let needs_commit_order =
            !is_exclusive && group.iter().any(|(tx_mode, _)| tx_mode.is_ordered());
        let mut second_steps = Vec::new();
        for (_, first) in group {
            second_steps.push(within(SILENCE, first(&mut tx)).await?);
        }
        within(SILENCE, tx.log.flush_events(&mut tx.db)).await?;
        if needs_commit_order && let DbConnection::Postgres(db) = &mut tx.db {
            within(SILENCE, postgres::lock_commit_order(db)).await?;
        }
        let moves = tx.queue_changes.apply_after_first_steps(&mut tx.db, &mut tx.notifications);
        within(SILENCE, moves).await?;
        let mut replies = Vec::new();
        for second in second_steps {
            replies.push(within(SILENCE, second(&mut tx)).await?);
        }
        within(SILENCE, tx.queue_changes.apply_after_second_steps(&mut tx.db)).await?;
        within(SILENCE, tx.insert_new_jobs()).await?;
        let Tx { mut db, mut log, notifications, .. } = tx;
        within(SILENCE, log.flush(&mut db)).await?;
        self.commits += 1;
        if let DbConnection::Postgres(db) = &mut db {
            within(
                SILENCE,
                postgres::record_commit(db, &self.replica, self.commits, &notifications),
            )
            .await?;
        }

        let outcome = match db.commit().await {
            Ok(()) => {
                self.idle = Some((db, Instant::now()));
                Ok(replies)
            }
            Err(error) => {
                drop(db);
                if self.was_committed().await { Ok(replies) } else { Err(error) }
            }
        };
        self.signals.send(&notifications);
        outcome
    }

    /// Over a network, a commit may succeed although its answer is lost. A wrong guess would store
    /// a job's events twice, or leave a leased job with nobody to run it.
    async fn was_committed(&mut self) -> bool {
        let Database::Postgres(database, _) = &self.database else { return false };
        loop {
            match postgres::was_committed(database, &self.replica, self.commits).await {
                Ok(answer) => return answer,
                // A newer version has the database, and this replica is about to exit.
                Err(error) if is_refusal(&error) => return false,
                Err(_) => {}
            }
            // Later writes fail meanwhile, so that their callers are not kept waiting.
            while self.writes.try_recv().is_ok() {}
            sleep(Duration::from_millis(200)).await;
        }
    }
}
