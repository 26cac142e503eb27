//! Opens the database: the lock, the migrations and the keys.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlx::migrate::MigrateError;

use super::Store;
use super::data_keys;
use super::lease::{self, LeaseFilter};
use super::lock::Lock;
use super::postgres::{self, Postgres};
use super::signals::Signals;
use super::sql::{DbConnection, Pool};
use super::sqlite::Sqlite;
use super::writer::Writer;
use crate::job::VERSION;
use crate::keyring::{KeyError, Keyring, SealingKey};

#[derive(Clone)]
pub enum Database {
    Sqlite(Sqlite),
    /// With the folder for this machine's scratch space.
    Postgres(Postgres, PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the database URL must be sqlite://PATH or postgres://USER:PASSWORD@HOST/NAME, with any special character percent-encoded"
    )]
    Unsupported,
    /// It is not named, since it may be a piece of a password that was not encoded.
    #[error(
        "a parameter of the database URL is unknown, or has a wrong value; it takes {}",
        postgres::PARAMETERS.join(", ")
    )]
    Parameter,
    #[error(
        "cannot connect to PostgreSQL: {}. Check that it runs, and the URL's host, port, name, user and password; \
         `sslrootcert` must name the file of a private CA",
        cause(.0)
    )]
    Unreachable(sqlx::Error),
    #[error("{} exists, and a backup overwrites nothing; name a new file", .0.display())]
    Exists(PathBuf),
    #[error("cannot use {}", .0.display())]
    File(PathBuf, #[source] std::io::Error),
    #[error("another landfall server is using {}; stop it, or choose another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "the database was written by a newer landfall; run that version, or restore a backup made by this one"
    )]
    Newer,
    #[error("cannot migrate the database: {0}")]
    Migration(MigrateError),
    #[error("cannot use the database: {0}")]
    Database(sqlx::Error),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the database is sealed, and its key is not at {}; restore that file, or set LANDFALL_SEALING_KEY", .0.display())]
    MissingKey(PathBuf),
    #[error(
        "with PostgreSQL, give every replica the same LANDFALL_SEALING_KEY or --sealing-key-file; for a new database, \
         `openssl rand -hex 32` makes a key"
    )]
    UnsharedKey,
    #[error(
        "the sealing key is not the one that this database was sealed with. Nothing was changed: start with the right \
         key, or to rotate, give the old one as LANDFALL_PREVIOUS_SEALING_KEY"
    )]
    WrongKey,
    #[error(
        "replicas with the previous sealing key are running, and could not read what the new one seals. Nothing was \
         changed: stop them all, then start this one"
    )]
    KeyInUse,
    #[error("the database could not hold every text; create one with ENCODING 'UTF8'")]
    Encoding,
    #[error("a server has used that database already; copy into a new, empty one")]
    NotEmpty,
}

/// Without sqlx's preamble, and the line of PostgreSQL's source that it adds.
fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

/// sqlx's message has its cause in it, so it is not given as a source too.
impl From<sqlx::Error> for OpenError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(Sqlite(path)) => path.display().fmt(f),
            Self::Postgres(postgres, _) => postgres.fmt(f),
        }
    }
}

impl Database {
    /// With no `url`, it is a file in the data folder.
    pub fn new(url: Option<&str>, data_folder: &Path) -> Result<Self, OpenError> {
        Ok(match url {
            None => Self::Sqlite(Sqlite(data_folder.join("landfall.db"))),
            Some(url) if url.starts_with("sqlite:") => {
                Self::Sqlite(Sqlite::from_url(url).ok_or(OpenError::Unsupported)?)
            }
            Some(url) => Self::Postgres(Postgres::from_url(url)?, data_folder.to_owned()),
        })
    }

    /// Whether other processes may write to it.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(..))
    }

    pub(super) async fn connect(&self) -> sqlx::Result<DbConnection> {
        match self {
            Self::Sqlite(sqlite) => sqlite.connect().await.map(DbConnection::Sqlite),
            Self::Postgres(postgres, _) => postgres.connect().await.map(DbConnection::Postgres),
        }
    }

    /// A folder that is this process's alone, and the lock that makes it so.
    fn take_scratch(&self) -> Result<(PathBuf, Lock), OpenError> {
        let folder = match self {
            Self::Sqlite(sqlite) => {
                return Ok((sqlite.0.with_extension("scratch"), sqlite.lock()?));
            }
            Self::Postgres(_, folder) => folder,
        };
        // Replicas on one machine take the first that is free, and so clear up after a dead one.
        let mut number = 1;
        loop {
            match Lock::take(&folder.join(format!("replica-{number}.lock")))? {
                Some(lock) => return Ok((folder.join(format!("replica-{number}.scratch")), lock)),
                None => number += 1,
            }
        }
    }
}

pub(super) async fn migrate(db: &mut DbConnection) -> Result<(), OpenError> {
    let migrator = sqlx::migrate!();
    let outcome = match db {
        DbConnection::Sqlite(db) => migrator.run(db).await,
        DbConnection::Postgres(db) => {
            postgres::is_utf8(db).await?.then_some(()).ok_or(OpenError::Encoding)?;
            postgres::translate(&migrator).run(db).await
        }
    };
    outcome.map_err(|error| match error {
        MigrateError::VersionMissing(_) => OpenError::Newer,
        other => OpenError::Migration(other),
    })
}

pub struct Opened {
    pub store: Store,
    pub keyring: Keyring,
    /// A folder for scratch files, which is this process's alone.
    pub scratch: PathBuf,
}

impl Store {
    /// With no `key`, the one beside a SQLite file is used, and made if the database is new.
    pub async fn open(
        database: Database,
        key: Option<SealingKey>,
        previous_key: Option<SealingKey>,
    ) -> Result<Opened, OpenError> {
        let replica: Arc<str> = format!("landfall-v{VERSION}-{}", ulid::Ulid::generate()).into();
        let (scratch, lock) = database.take_scratch()?;
        let (database, readers) = match database {
            Database::Sqlite(sqlite) => {
                (Database::Sqlite(sqlite.clone()), Pool::Sqlite(sqlite.readers()))
            }
            Database::Postgres(postgres, folder) => {
                let postgres = postgres.named(&replica);
                (Database::Postgres(postgres.clone(), folder), Pool::Postgres(postgres.pool(8)))
            }
        };
        let mut db = database.connect().await.map_err(|error| match database {
            Database::Sqlite(_) => OpenError::Database(error),
            Database::Postgres(..) => OpenError::Unreachable(error),
        })?;
        migrate(&mut db).await?;
        let key = match (key, &database) {
            (Some(key), _) => key,
            (None, Database::Sqlite(sqlite)) => {
                data_keys::key_in_file(&mut db, &sqlite.key_file()).await?
            }
            (None, Database::Postgres(..)) => return Err(OpenError::UnsharedKey),
        };

        db.begin(true).await?;
        // Whoever had the lock before has ended, so its jobs need not wait for its lease to run out.
        let dead = if database.is_shared() {
            LeaseFilter::Predecessors(lock.predecessor())
        } else {
            LeaseFilter::Everyones
        };
        lease::end(&mut db, dead).await?;
        let keyring = data_keys::load(&mut db, &key, previous_key.as_ref()).await?;
        lease::begin(&mut db, &replica).await?;
        db.commit().await?;
        lock.write_owner(&replica);

        let signals = Arc::new(Signals::new(!database.is_shared()));
        if let Database::Postgres(postgres, _) = &database {
            tokio::spawn(
                postgres.clone().relay_notifications(Arc::clone(&replica), Arc::clone(&signals)),
            );
        }
        let writer =
            Writer::spawn(database.clone(), db, Arc::clone(&replica), Arc::clone(&signals));
        let database = Arc::new(database);
        let store = Self { database, replica, readers, writer, signals, _lock: Arc::new(lock) };
        Ok(Opened { store, keyring, scratch })
    }
}
