//! Why a read or a write has failed.

use landfall_core::job::ErrorCode;
use landfall_core::keyring::Damaged;
use landfall_core::run;
use serde::de::DeserializeOwned;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// Only from [`crate::Store::retrying`].
    #[error(transparent)]
    Interrupted(run::Error),
}

impl Error {
    /// Whether a retry would fail in the same way.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Refused | Self::Damaged(_))
    }
}

impl From<Error> for run::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Interrupted(stop) => stop,
            other => Self::new(ErrorCode::Internal, other.to_string()),
        }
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

impl From<Damaged> for Error {
    fn from(Damaged(what): Damaged) -> Self {
        Self::Damaged(what)
    }
}

/// Whether the fault is in the statement or in its rows, as opposed to an outage or a full disk.
pub(crate) fn is_refusal(error: &sqlx::Error) -> bool {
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

pub(crate) fn decode<T: DeserializeOwned>(what: &'static str, json: impl AsRef<[u8]>) -> Result<T> {
    landfall_core::object::json::parse(json.as_ref()).map_err(|_| Error::Damaged(what))
}

/// Treats damaged data and a refused read as absent data, so that one bad row does not fail every
/// later job.
pub fn if_readable<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(error) if error.is_lasting() => Ok(T::default()),
        other => other,
    }
}
