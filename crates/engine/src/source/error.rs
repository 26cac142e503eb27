//! Why something could not be fetched.

use std::io::ErrorKind;

use landfall_core::duration::GoDuration;
use landfall_core::manifest::Rejection;
use landfall_core::memory::NoRoom;
use landfall_core::rights::Forbidden;

use crate::{identity, program};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("git is not installed on the landfall server")]
    MissingGit,
    #[error("the hook {0} is not configured any more")]
    UnknownRepository(String),
    #[error(
        "the repository refuses the token; check that it has not expired or been revoked, and that it may read there"
    )]
    TokenRefused,
    #[error(
        "the repository asks for a login; give its source or hook a `token_env` or `token_file`"
    )]
    LoginNeeded,
    #[error(
        "fetching did not finish within {0}; if it is slow and not down, raise `render.timeout`"
    )]
    TooSlow(GoDuration),
    #[error(
        "the server's disk is full; give its data folder more space, or lower `limits.cache_bytes`"
    )]
    DiskFull,
    #[error("{0}")]
    Fetch(String),
    #[error(transparent)]
    Identity(#[from] identity::Error),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

impl Error {
    pub(super) fn of_refused_login(token: Option<&str>) -> Self {
        if token.is_some() { Self::TokenRefused } else { Self::LoginNeeded }
    }

    /// Prefixes the error with what was being fetched.
    pub fn about(self, what: &str) -> Self {
        match self {
            Self::Forbidden(_) | Self::Rejected(_) | Self::NoRoom(_) => self,
            other => Self::Fetch(format!("{what}: {other}")),
        }
    }

    pub(super) fn is_too_large(&self) -> bool {
        matches!(self, Self::Rejected(Rejection::TooLarge(_)))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Fetch(format!("cannot use the server's disk: {error}")),
        }
    }
}

impl From<program::Error> for Error {
    fn from(error: program::Error) -> Self {
        match error {
            program::Error::TooSlow { limit, .. } => Self::TooSlow(limit),
            program::Error::Disk(error) => error.into(),
            other => Self::Fetch(other.to_string()),
        }
    }
}

/// Bounds the time of a fetch.
pub(super) async fn within<T>(
    limit: std::time::Duration,
    fetch: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, fetch).await.map_err(|_| Error::TooSlow(limit.into()))?
}
