//! Why something could not be unpacked, decrypted or rendered.

use landfall_core::manifest::Rejection;

use crate::{identity, program};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not installed on the landfall server; install it there, or render on the client and send the result"
    )]
    Missing(&'static str),
    #[error(
        "{0}; the server reads nothing outside the upload and its sources, so render this on the client and send the result"
    )]
    Outside(String),
    #[error("{file}: the SOPS key {key} cannot decrypt it: {cause}")]
    Kms { file: String, key: String, cause: identity::Error },
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Program(error.into())
    }
}

impl Error {
    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::Program(program::Error::TooLarge { .. }) | Self::Rejected(Rejection::TooLarge(_))
        )
    }

    /// The same, with `scrub` applied to what the program has said.
    pub(super) fn scrubbed(self, scrub: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Program(program::Error::Failed { program, output }) => {
                program::Error::Failed { program, output: scrub(&output) }.into()
            }
            other => other,
        }
    }
}
