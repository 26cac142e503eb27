//! The only user of sqlx: jobs, their queue, their bundles and releases, in SQLite or PostgreSQL.
//!
//! A [`Store`] hands out small repositories, as in `store.jobs().get(…)`. Each takes the locks that
//! it needs. Reads go to a pool. Writes go to one connection, which commits all that are waiting
//! together.

mod backend;
mod bundles;
mod commit;
mod db;
mod error;
mod freezes;
mod jobs;
mod open;
mod outbox;
mod queue;
mod releases;
mod replica;
mod scope;
mod sessions;
mod webhooks;

use std::path::PathBuf;

use landfall_core::job::{JobId, ReleaseId};
use landfall_core::keyring::{Keyring, SealingKey};
use landfall_core::run::Interrupt;
use tokio::sync::watch;

use db::Db;

pub use backend::database::Database;
pub use backend::open_error::OpenError;
pub use backend::postgres::Postgres;
pub use backend::signals::Changes;
pub use backend::sqlite::Sqlite;
pub use bundles::{Bundles, Compaction};
pub use commit::{Idempotency, NewJob};
pub use error::{Error, if_readable};
pub use freezes::{Freezes, Frozen, MOST_FREEZES};
pub use jobs::{ChildOutline, DiffPage, Events, Filter, Jobs, StoredDiffs, StoredEvent, StoredJob};
pub use outbox::{News, Outbox, PendingDelivery};
pub use queue::{
    Admission, Approved, Journal, LeasedJob, LeasedJobs, Locks, Next, Queue, Submitted,
};
pub use releases::{
    Activity, Baselines, Checked, Expired, Expiries, History, ImportedRevision, Inventories,
    ReleaseFilter, ReleaseRecord, Releases, Retention, SealedBaseline, Snapshot, Standings,
    StatusChange, Statuses, StoredMemos, Walk,
};
pub use replica::{Lease, Replica};
pub use sessions::{MOST_SESSIONS_OF_A_PERSON, Sessions, StoredSession};
pub use webhooks::Webhooks;

#[derive(Clone)]
pub struct Store {
    db: Db,
}

pub struct Opened {
    pub store: Store,
    pub keyring: Keyring,
    /// A folder for scratch files that no other process uses.
    pub scratch: PathBuf,
}

impl Store {
    /// With no `key`, SQLite uses the key file beside the database, and creates that file if the
    /// database is new. PostgreSQL needs a `key`.
    pub async fn open(
        database: Database,
        key: Option<&SealingKey>,
        previous_key: Option<&SealingKey>,
    ) -> Result<Opened, OpenError> {
        let (db, scratch) = open::open(database, key, previous_key).await?;
        Ok(Opened { keyring: db.keyring.clone(), store: Self { db }, scratch })
    }

    /// The same store, but it waits out an outage or a full disk instead of failing. It gives up
    /// when `interrupt` signals a shutdown, or a cancellation while the database is otherwise
    /// working.
    pub fn retrying(&self, interrupt: Interrupt) -> Self {
        Self { db: Db { retries_until: Some(interrupt), ..self.db.clone() } }
    }

    /// Whether other replicas may use the same database.
    pub fn is_shared(&self) -> bool {
        self.db.database.is_shared()
    }

    pub fn changes(&self, id: &JobId) -> Changes {
        self.db.signals.subscribe(id)
    }

    pub fn changes_of_any_job(&self) -> watch::Receiver<()> {
        self.db.signals.any_job.subscribe()
    }

    /// Waits until a job has become due, or has been cancelled.
    pub async fn work(&self) {
        self.db.signals.work.notified().await;
    }

    pub fn queue(&self) -> Queue<'_> {
        Queue { db: &self.db }
    }

    pub fn leased_jobs(&self) -> LeasedJobs<'_> {
        LeasedJobs { db: &self.db }
    }

    pub fn locks(&self) -> Locks<'_> {
        Locks { db: &self.db }
    }

    pub fn journal(&self) -> Journal<'_> {
        Journal { db: &self.db }
    }

    pub fn jobs(&self) -> Jobs<'_> {
        Jobs { db: &self.db }
    }

    pub fn events(&self) -> Events<'_> {
        Events { db: &self.db }
    }

    pub fn bundles(&self) -> Bundles<'_> {
        Bundles { db: &self.db }
    }

    pub fn compaction(&self) -> Compaction<'_> {
        Compaction { db: &self.db }
    }

    pub fn releases(&self) -> Releases<'_> {
        Releases { db: &self.db }
    }

    pub fn history<'a>(&'a self, release: &'a ReleaseId) -> History<'a> {
        History { db: &self.db, release }
    }

    pub fn standings(&self) -> Standings<'_> {
        Standings { db: &self.db }
    }

    pub fn inventories(&self) -> Inventories<'_> {
        Inventories { db: &self.db }
    }

    pub fn baselines(&self) -> Baselines<'_> {
        Baselines { db: &self.db }
    }

    pub fn memos(&self) -> StoredMemos<'_> {
        StoredMemos { db: &self.db }
    }

    pub fn expiries(&self) -> Expiries<'_> {
        Expiries { db: &self.db }
    }

    pub fn statuses(&self) -> Statuses<'_> {
        Statuses { db: &self.db }
    }

    pub fn retention(&self) -> Retention<'_> {
        Retention { db: &self.db }
    }

    pub fn outbox(&self) -> Outbox<'_> {
        Outbox { db: &self.db }
    }

    pub fn freezes(&self) -> Freezes<'_> {
        Freezes { db: &self.db }
    }

    pub fn webhooks(&self) -> Webhooks<'_> {
        Webhooks { db: &self.db }
    }

    pub fn sessions(&self) -> Sessions<'_> {
        Sessions { db: &self.db }
    }

    pub fn replica(&self) -> Replica<'_> {
        Replica { db: &self.db }
    }
}
