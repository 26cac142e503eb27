//! Why there is no credential, or a service does not take it. No message has a secret in it.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The pod has not been set up, so trying again would give the same.
    #[error("landfall's pod has no {cloud} identity; {remedy}, and restart it")]
    NoIdentity { cloud: &'static str, remedy: &'static str },
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Prefixes the error with what was being tried.
    pub(super) fn about(self, what: &str) -> Self {
        match self {
            Self::NoIdentity { .. } => self,
            Self::Failed(why) => Self::Failed(format!("{what}: {why}")),
        }
    }

    pub(super) fn lacking(member: &str) -> Self {
        Self::Failed(format!("the answer has no usable `{member}`"))
    }
}

impl From<reqsign_core::Error> for Error {
    /// Its causes are left out, since a parser's may quote a credential.
    fn from(error: reqsign_core::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        Self::Failed(format!("cannot make the request: {error}"))
    }
}
