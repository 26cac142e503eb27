//! Opens the database: the lock, the migrations and the keys.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor};

use super::Store;
use super::vault::{SealingKey, Vault};
use super::writer::Writer;

/// Where the database file is. Its lock, its key and scratch space stand beside it.
#[derive(Clone, Debug)]
pub struct Location(PathBuf);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the database URL must be sqlite://PATH; no other database is supported")]
    Unsupported,
    #[error("cannot use {}", .0.display())]
    File(PathBuf, #[source] std::io::Error),
    #[error("another landfall server is using {}; stop it, or choose another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "the database was written by a newer landfall; run that version, or restore a backup made by this one"
    )]
    Newer,
    #[error("cannot migrate the database")]
    Migration(#[source] MigrateError),
    #[error("cannot open the database")]
    Database(#[from] sqlx::Error),
    #[error("a sealing key is 64 hex digits, such as `openssl rand -hex 32` prints")]
    MalformedKey,
    #[error("the database is sealed, and its key is not at {}; restore that file, or set LANDFALL_SEALING_KEY", .0.display())]
    MissingKey(PathBuf),
    #[error(
        "the sealing key is not the one that this database was sealed with. Nothing was changed: start with the right \
         key, or to rotate, give the old one as LANDFALL_PREVIOUS_SEALING_KEY"
    )]
    WrongKey,
}

impl Location {
    pub fn in_folder(folder: &Path) -> Self {
        Self(folder.join("landfall.db"))
    }

    pub fn from_url(url: &str) -> Result<Self, OpenError> {
        let options = url
            .strip_prefix("sqlite:")
            .filter(|_| !url.contains("memory"))
            .and_then(|_| url.parse::<SqliteConnectOptions>().ok());
        Ok(Self(options.ok_or(OpenError::Unsupported)?.get_filename().to_owned()))
    }

    pub fn database(&self) -> &Path {
        &self.0
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.with_extension("key")
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.with_extension("scratch")
    }

    pub(super) fn options(&self) -> SqliteConnectOptions {
        SqliteConnectOptions::new().filename(&self.0).disable_statement_logging()
    }

    fn lock(&self) -> Result<File, OpenError> {
        let folder = self.0.parent().unwrap_or(Path::new(""));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(|error| OpenError::File(folder.to_owned(), error))?;
        let private = |path: &Path| {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            file.map_err(|error| OpenError::File(path.to_owned(), error))
        };
        // SQLite gives its other files the mode of this one.
        private(&self.0)?;
        let path = self
            .0
            .canonicalize()
            .map_err(|error| OpenError::File(self.0.clone(), error))?
            .with_extension("lock");
        let lock = private(&path)?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse(self.0.clone())),
            Err(TryLockError::Error(error)) => Err(OpenError::File(path, error)),
        }
    }
}

impl Store {
    /// With no `key`, the one beside the database is used, and made if the database is new.
    pub async fn open(
        location: &Location,
        key: Option<SealingKey>,
        previous_key: Option<SealingKey>,
    ) -> Result<Self, OpenError> {
        let lock = location.lock()?;
        // FULL, because a 202 promises that the job survives a loss of power.
        let options = location
            .options()
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let mut connection =
            options.clone().pragma("journal_size_limit", "67108864").connect().await?;
        sqlx::migrate!().run(&mut connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => OpenError::Newer,
            other => OpenError::Migration(other),
        })?;
        let vault = Vault::open(&mut connection, &location.key_file(), key, previous_key).await?;
        // With the lock held, every lease is that of a process that has ended.
        connection.execute("UPDATE queue SET leased_at = NULL").await?;

        let signals = Arc::default();
        Ok(Self {
            readers: SqlitePoolOptions::new()
                .max_connections(4)
                .test_before_acquire(false)
                .connect_lazy_with(options.read_only(true)),
            writer: Writer::spawn(connection, Arc::clone(&signals)),
            vault: Arc::new(vault),
            signals,
            _lock: Arc::new(lock),
        })
    }
}
