//! Why a run stopped.

use crate::api_error::ApiError;
use crate::job::{ErrorCode, Failure, IllegalTransition};
use crate::memory::NoRoom;
use crate::object::ObjectRef;
use crate::rights::Forbidden;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An error from the API server, which the calling code may still handle.
    #[error("{}", .0.explain())]
    Api(Box<ApiError>),
    #[error("{}", .0.message)]
    Failed(Box<Failure>),
    #[error("{}", .0.message)]
    Cancelled(Box<Failure>),
    /// The job is to be carried on by the next process.
    #[error("the server is shutting down")]
    Shutdown,
    /// Another object of the job has failed, and that failure is the one to report.
    #[error("another object has failed")]
    Aborted,
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl From<Forbidden> for Error {
    fn from(forbidden: Forbidden) -> Self {
        Self::new(ErrorCode::Forbidden, forbidden.to_string())
    }
}

impl From<IllegalTransition> for Error {
    fn from(illegal: IllegalTransition) -> Self {
        Self::new(ErrorCode::Internal, illegal.to_string())
    }
}

impl Error {
    pub fn new(code: ErrorCode, message: impl AsRef<str>) -> Self {
        Failure::new(code, message).into()
    }

    pub fn cancelled(why: Failure) -> Self {
        Self::Cancelled(Box::new(why))
    }

    /// The job's own failure, as opposed to its being stopped.
    pub fn failure(&self) -> Option<Failure> {
        match self {
            Self::Api(api_error) => Some(Failure::new(api_error.error_code(), api_error.explain())),
            Self::Failed(failure) => Some((**failure).clone()),
            Self::Cancelled(_) | Self::Shutdown | Self::Aborted | Self::NoRoom(_) => None,
        }
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.failure().is_some_and(|failure| failure.code == code)
    }

    /// Whether the server has answered, and said no.
    pub fn is_api_error(&self) -> bool {
        matches!(self, Self::Api(_))
    }

    pub fn about(self, object: &ObjectRef) -> Self {
        self.failure().map_or(self, |failure| failure.about(object).into())
    }
}
