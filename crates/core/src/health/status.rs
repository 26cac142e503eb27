//! The answers to "is it ready?".

use std::fmt;

/// The state of an object, with a message for people.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready(Readiness),
    Progressing(String),
    /// Held back on purpose, so waiting would not help.
    Held(String),
    /// A controller may yet report on the object, or there may be none that does.
    Unreported(String),
    /// A status is expected, since the kind's controller is known to write one, but none has come
    /// yet.
    Expected(String),
    /// Waiting would not show whether it is ready.
    Unverified(String),
    /// It has failed, and its controller tries again.
    Failing(String),
    Failed(String),
}

/// Why an object is ready.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// It exists, and there is nothing more to say, as with a ConfigMap.
    OnceApplied,
    Described(String),
}

impl Health {
    pub fn message(&self) -> &str {
        match self {
            Self::Ready(readiness) => readiness.message(),
            Self::Progressing(message)
            | Self::Held(message)
            | Self::Unreported(message)
            | Self::Expected(message)
            | Self::Unverified(message)
            | Self::Failing(message)
            | Self::Failed(message) => message,
        }
    }

    /// Whether the object is ready, or nothing is known against it.
    pub fn finds_no_fault(&self) -> bool {
        matches!(self, Self::Ready(_) | Self::Unreported(_) | Self::Expected(_))
    }

    /// Whether the object is ready just because it exists.
    pub fn is_ready_once_applied(&self) -> bool {
        matches!(self, Self::Ready(Readiness::OnceApplied))
    }
}

impl Readiness {
    fn message(&self) -> &str {
        match self {
            Self::OnceApplied => "nothing to wait for",
            Self::Described(message) => message,
        }
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl From<String> for Readiness {
    fn from(message: String) -> Self {
        Self::Described(message)
    }
}

impl From<&str> for Readiness {
    fn from(message: &str) -> Self {
        Self::Described(message.to_owned())
    }
}

/// How a rule or the convention judges an object, before checking whether its status is out of
/// date.
pub(super) struct Assessment {
    pub health: Health,
    /// What holds even if the status is out of date, as when the spec pauses the object.
    pub without_status: Option<Health>,
    pub ignores_observed_generation: bool,
}

impl Assessment {
    pub fn new(health: Health) -> Self {
        Self { health, without_status: None, ignores_observed_generation: false }
    }
}

/// For an object whose fields do not have the types of its [view](super::view).
pub(super) fn unreadable(error: serde_json::Error) -> Health {
    Health::Progressing(format!("its state cannot be read ({error})"))
}

/// The message for a failure that predates this job's changes, which may have fixed it.
pub fn from_before(failure: &str) -> String {
    format!("waiting for its controller to try again; before this job's changes, {failure}")
}
