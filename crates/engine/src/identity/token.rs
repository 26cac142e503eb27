//! What a Git host is given, by git or with a commit status.

use super::error::Error;
use super::github::Installation;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Token {
    /// A token, or `user:password`.
    Fixed(String),
    OfApp(Box<Installation>),
}

impl Token {
    pub async fn current(&self) -> Result<String, Error> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            Self::OfApp(installation) => installation.token().await,
        }
    }
}

impl From<Installation> for Token {
    fn from(installation: Installation) -> Self {
        Self::OfApp(Box::new(installation))
    }
}
