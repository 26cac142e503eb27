//! The only user of sqlx: jobs and their leases, events, bundles, and releases.
//!
//! Reads go to a pool. Writes go to one connection, which commits all that are waiting together.
//! SQLite and PostgreSQL share most statements, with the differing words in `sql::Dialect`. Each
//! has its own migrations.

mod admission;
mod baselines;
mod bulk;
mod children;
mod chunker;
mod chunks;
mod compaction;
mod copy;
mod damage;
mod data_keys;
mod database;
mod expiry;
mod feed;
mod format;
mod freezes;
mod heads;
mod import;
mod inputs;
mod inventory;
mod jobs;
mod journal;
mod lease;
mod lock;
mod log;
mod maintenance;
mod memos;
mod open;
mod open_error;
mod outbox;
mod pending_inserts;
mod postgres;
mod queue;
mod queue_changes;
mod queue_rule;
mod records;
mod releases;
mod replicas;
mod revisions;
mod signals;
mod sql;
mod sqlite;
mod status;
mod submit;
mod upgrade;
mod writer;

use std::sync::Arc;

use jiff::Timestamp;
use landfall_core::keyring::{Damaged, Keyring};
use landfall_core::rights::Scope;
use serde::de::DeserializeOwned;

use sql::Sql;

pub use baselines::{NewBaseline, SealedBaseline};
pub use database::Database;
pub use expiry::Expired;
pub use freezes::{Frozen, MOST_FREEZES};
pub use heads::SeenCommit;
pub use import::ImportedRevision;
pub use jobs::{Filter, StoredJob};
pub use journal::Next;
pub use lease::Lease;
pub use open::Opened;
pub use open_error::OpenError;
pub use outbox::{News, PendingDelivery};
pub use pending_inserts::{Idempotency, NewJob};
pub use postgres::Postgres;
pub use queue::LeasedJob;
pub use queue_rule::Admission;
pub use records::{DiffPage, StoredEvent};
pub use releases::{ReleaseFilter, ReleaseRecord};
pub use revisions::{Revision, Snapshot};
pub use signals::Changes;
pub use sqlite::Sqlite;
pub use status::{Activity, Checked, StatusChange};
pub use submit::{Approved, Submitted};

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    /// This process's name among those that share the database.
    replica: Arc<str>,
    /// For chunks, which no caller sees.
    keyring: Keyring,
    readers: sql::Pool,
    writer: writer::Writer,
    signals: Arc<signals::Signals>,
    /// Held until the process ends, to keep a second server off its files.
    _lock: Arc<lock::Lock>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database cannot be read: {0}")]
    Read(sqlx::Error),
    /// The log has the cause.
    #[error("the database cannot be written; is it down, or its disk full?")]
    Write,
    #[error("the database refuses a statement; the server's log has the cause")]
    Refused,
    #[error("the stored {0} is damaged")]
    Damaged(&'static str),
}

impl Error {
    /// Whether trying again would give the same.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Refused | Self::Damaged(_))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if !is_refusal(&error) {
            return Self::Read(error);
        }
        tracing::error!(%error, "cannot read from the database");
        Self::Refused
    }
}

/// Whether the fault is in the statement or in its rows, as opposed to an outage or a full disk.
fn is_refusal(error: &sqlx::Error) -> bool {
    use sqlx::Error::{ColumnDecode, Database, Decode, Encode, RowNotFound};
    let Database(error) = error else {
        return matches!(error, ColumnDecode { .. } | Decode(_) | Encode(_) | RowNotFound);
    };
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // TOOBIG, CONSTRAINT and MISMATCH, whatever their extended codes.
        code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 18..=20))
    } else {
        // Bad data, a constraint, a limit, and a trigger's exception.
        ["22", "23", "54", "P0"].iter().any(|class| code.starts_with(class))
    }
}

impl From<Damaged> for Error {
    fn from(Damaged(what): Damaged) -> Self {
        Self::Damaged(what)
    }
}

impl Store {
    /// Whether other replicas may use it too.
    pub fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    /// See [`sql::Dialect::now_ms`].
    fn now_ms(&self) -> &'static str {
        self.readers.dialect().now_ms()
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// A deadline is stored as the database's time plus this, so that no other clock decides it.
fn ms_until(deadline: Timestamp) -> i64 {
    deadline.as_millisecond() - Timestamp::now().as_millisecond()
}

fn decode<T: DeserializeOwned>(what: &'static str, json: impl AsRef<[u8]>) -> Result<T> {
    landfall_core::object::json::parse(json.as_ref()).map_err(|_| Error::Damaged(what))
}

/// Adds `AND` conditions that keep only rows within `scope`. Their own columns are in `table`, and
/// `others` selects, as `o`, the rows that hold their further namespaces.
fn push_scope(sql: &mut Sql, scope: &Scope, table: &'static str, others: &'static str) {
    if let Some(clusters) = &scope.clusters {
        push_is_in(sql.push(" AND "), table, clusters);
    }
    push_namespace_scope(sql, scope, table, others);
}

fn push_is_in(sql: &mut Sql, table: &'static str, clusters: &[String]) {
    sql.push("(FALSE");
    for cluster in clusters {
        sql.push(format_args!(" OR {table}.cluster = ")).push_bind(cluster);
    }
    sql.push(")");
}

fn push_namespace_scope(sql: &mut Sql, scope: &Scope, table: &'static str, others: &'static str) {
    let Some(patterns) = &scope.namespaces else { return };
    let push_allowed = |sql: &mut Sql, table: &str| {
        sql.push(format_args!("({table}.namespace <> '' AND (FALSE"));
        // The configuration allows no `%` or `_` in a pattern.
        patterns.iter().for_each(|pattern| {
            _ = sql
                .push(format_args!(" OR {table}.namespace LIKE "))
                .push_bind(&pattern.replace('*', "%"))
        });
        sql.push("))");
    };
    push_allowed(sql.push(" AND "), table);
    push_allowed(sql.push(format_args!(" AND NOT EXISTS ({others} AND NOT ")), "o");
    sql.push(")");
}
