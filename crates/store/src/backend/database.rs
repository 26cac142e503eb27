//! Which database a server uses.

use std::fmt;
use std::path::{Path, PathBuf};

use super::lock::Lock;
use super::open_error::OpenError;
use super::postgres::Postgres;
use super::sql::DbConnection;
use super::sqlite::Sqlite;

#[derive(Clone)]
pub enum Database {
    Sqlite(Sqlite),
    /// With the folder for this machine's scratch space.
    Postgres(Postgres, PathBuf),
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
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(..))
    }

    pub(crate) async fn connect(&self) -> sqlx::Result<DbConnection> {
        match self {
            Self::Sqlite(sqlite) => sqlite.connect().await.map(DbConnection::Sqlite),
            Self::Postgres(postgres, _) => postgres.connect().await.map(DbConnection::Postgres),
        }
    }

    /// Returns a scratch folder, and the lock that keeps other processes out of it.
    pub(crate) fn take_scratch(&self) -> Result<(PathBuf, Lock), OpenError> {
        let folder = match self {
            Self::Sqlite(sqlite) => {
                return Ok((sqlite.0.with_extension("scratch"), sqlite.lock()?));
            }
            Self::Postgres(_, folder) => folder,
        };
        // Each replica on a machine takes the first free folder, and so reuses and clears the
        // folder of a dead replica.
        let mut number = 1;
        loop {
            match Lock::take(&folder.join(format!("replica-{number}.lock")))? {
                Some(lock) => return Ok((folder.join(format!("replica-{number}.scratch")), lock)),
                None => number += 1,
            }
        }
    }
}
