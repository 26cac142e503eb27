//! Group commit: the writes that arrive during one commit share the next, and so its fsync.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::Executor;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::log::Log;
use super::pending_inserts::PendingInserts;
use super::postgres::{self, TIMEOUT};
use super::queue_changes::QueueChanges;
use super::signals::{Notifications, Signals};
use super::sql::{DbConnection, Locking, On, Sql, sql, within};
use super::{Database, Error, Result, is_refusal};

const LARGEST_GROUP: usize = 256;
/// After a group is refused, writes go singly for this long, which is until each has been tried again.
const SINGLY: Duration = Duration::from_secs(3);
/// Only a connection that has gone silent takes this long over one step.
const SILENCE: Duration = Duration::from_secs(30);

/// Which locks a write takes, and whether it needs this replica's lease. One that does is dropped
/// if the replica has lost that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TxMode {
    /// It runs alone among all replicas' writes.
    Exclusive,
    ExclusiveLeased,
    /// It touches the queue or the feed, which have one order. Its first step runs beside other
    /// replicas' writes, and its second takes turns with theirs.
    Ordered,
    OrderedLeased,
    /// It touches only what this replica holds or is leasing, and so runs beside other replicas' writes.
    SharedLeased,
}

impl TxMode {
    fn needs_lease(self) -> bool {
        !matches!(self, Self::Exclusive | Self::Ordered)
    }

    fn is_exclusive(self) -> bool {
        matches!(self, Self::Exclusive | Self::ExclusiveLeased)
    }

    fn is_ordered(self) -> bool {
        matches!(self, Self::Ordered | Self::OrderedLeased)
    }
}

/// The open transaction.
pub(super) struct Tx {
    pub db: DbConnection,
    pub pending_inserts: PendingInserts,
    pub queue_changes: QueueChanges,
    pub log: Log,
    /// Whom to wake once it is committed.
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

impl<'a> From<&'a mut Tx> for On<'a> {
    fn from(tx: &'a mut Tx) -> Self {
        Self::DbConnection(&mut tx.db)
    }
}

type Reply = Box<dyn FnOnce() + Send>;
type Step<T> = Box<dyn for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<T>> + Send>;
/// Its first step gives its second.
type Write = Step<Step<Reply>>;

/// A write, and where to say that the database has refused this very one.
type Request = (TxMode, Write, oneshot::Sender<()>);

#[derive(Clone)]
pub(super) struct Writer {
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
        tokio::spawn(
            Committer {
                database,
                idle: Some((db, Instant::now())),
                replica,
                signals,
                writes,
                commits: 0,
            }
            .run(),
        );
        Self { writes: sender, has_failed: Arc::default() }
    }

    /// Runs `write` in a transaction, and returns once that is on disk. It is carried out even if
    /// the caller goes away. An error fails the whole group, so a refusal must be a value.
    pub fn write<T, F>(&self, tx_mode: TxMode, write: F) -> impl Future<Output = Result<T>>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<T>> + Send + 'static,
    {
        self.write_in_steps(tx_mode, |_| Box::pin(async { Ok(()) }), |tx, ()| write(tx))
    }

    /// The same for a write whose `first` step touches only the rows of a job that this replica
    /// holds, and of its release. All of a group's first steps run before it waits for its turn
    /// among the replicas, so they must lock no row that another replica's second step needs.
    pub fn write_in_steps<A, T, F, S>(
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

    /// For a write that is only a first step.
    pub fn write_first<T, F>(&self, tx_mode: TxMode, first: F) -> impl Future<Output = Result<T>>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Tx) -> BoxFuture<'a, sqlx::Result<T>> + Send + 'static,
    {
        self.write_in_steps(tx_mode, first, |_, value| Box::pin(async { Ok(value) }))
    }

    /// Writes with one statement.
    pub async fn run(&self, tx_mode: TxMode, statement: Sql) -> Result<()> {
        self.write(tx_mode, |tx| Box::pin(statement.run(tx))).await
    }
}

impl DbConnection {
    /// Says whether this replica has its lease.
    pub async fn begin(&mut self, locking: Locking) -> sqlx::Result<bool> {
        match self {
            Self::Sqlite(db) => db.execute("BEGIN IMMEDIATE").await.map(|_| true),
            Self::Postgres(db) => within(SILENCE, postgres::begin(db, locking)).await,
        }
    }

    pub async fn commit(&mut self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(db) => db.execute("COMMIT").await.map(drop),
            Self::Postgres(db) => within(SILENCE, db.execute("COMMIT")).await.map(drop),
        }
    }
}

/// The task behind a [`Writer`].
struct Committer {
    database: Database,
    /// A connection that has failed is dropped, which rolls its transaction back.
    idle: Option<(DbConnection, Instant)>,
    replica: Arc<str>,
    signals: Arc<Signals>,
    writes: mpsc::UnboundedReceiver<Request>,
    commits: i64,
}

impl Committer {
    async fn run(mut self) {
        let mut requests = Vec::new();
        let mut singly_until = Instant::now();
        loop {
            let most = if Instant::now() < singly_until { 1 } else { LARGEST_GROUP };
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
                singly_until = Instant::now() + SINGLY;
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
        let takes_turn = !is_exclusive && group.iter().any(|(tx_mode, _)| tx_mode.is_ordered());
        let mut second_steps = Vec::new();
        for (_, first) in group {
            second_steps.push(within(SILENCE, first(&mut tx)).await?);
        }
        within(SILENCE, tx.log.flush_events(&mut tx.db)).await?;
        if takes_turn && let DbConnection::Postgres(db) = &mut tx.db {
            within(SILENCE, postgres::take_turn(db)).await?;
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

    /// Over a network, a commit can fail only in its answer. Guessing would store a job's events
    /// twice, or leave a leased job with nobody to run it.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_that_panics_is_rolled_back_and_the_next_one_works() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::new(None, folder.path()).unwrap();
        let (_, _lock) = database.take_scratch().unwrap();
        let db = database.connect().await.unwrap();
        let writer = Writer::spawn(database, db, "test".into(), Arc::default());
        let create = || sql("CREATE TABLE made (id INTEGER)");

        let panicked: Result<()> = writer
            .write(TxMode::Exclusive, move |tx| {
                Box::pin(async move {
                    create().run(tx).await?;
                    panic!("a bug")
                })
            })
            .await;
        assert!(matches!(panicked, Err(Error::Refused)));
        writer.run(TxMode::Exclusive, create()).await.unwrap();
    }
}
