//! Why a database cannot be opened, with the remedy.

use std::path::PathBuf;

use landfall_core::keyring::KeyError;
use sqlx::migrate::MigrateError;

/// What a PostgreSQL URL may have in its query.
pub(super) const PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "options",
];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the database URL must be sqlite://PATH or postgres://USER:PASSWORD@HOST/NAME, with any special character percent-encoded"
    )]
    Unsupported,
    /// The message does not name the parameter, which may be part of a password that was not
    /// encoded.
    #[error(
        "a parameter of the database URL is unknown, or has a wrong value; it takes {}",
        PARAMETERS.join(", ")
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
    #[error(
        "replicas of an earlier landfall are using the database; stop them, and this version takes over"
    )]
    OlderReplicas,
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

/// The error's message, without the preamble and the line of PostgreSQL's source that sqlx adds.
fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}

/// Not `#[from]`, which would also make the error a source: sqlx's message already includes its
/// cause.
impl From<sqlx::Error> for OpenError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}
