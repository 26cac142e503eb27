//! Why a job failed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::object::ObjectRef;
use crate::text::one_line;

/// A stable name for a kind of failure. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    InvalidManifest,
    UnknownKind,
    NotFound,
    Forbidden,
    Denied,
    Conflict,
    Immutable,
    OwnedElsewhere,
    WillNotStart,
    RolloutFailed,
    TestFailed,
    Timeout,
    Superseded,
    StalePlan,
    NotVerified,
    Frozen,
    Halted,
    FetchFailed,
    RenderFailed,
    OutcomeUnknown,
    ClusterUnavailable,
    ClusterAuth,
    ClusterChanged,
    Cancelled,
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub code: ErrorCode,
    /// The root cause, in one line.
    #[schema(example = "Deployment shop/web: pod web-6d5f-x2k cannot pull web:1.9 \
        (ImagePullBackOff: not found); 2 old pods still serve")]
    pub message: String,
    /// The object at fault, if there is one.
    pub resource: Option<ObjectRef>,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl AsRef<str>) -> Self {
        Self { code, message: one_line(message.as_ref()), resource: None }
    }

    /// Blames an object, unless one is blamed already.
    pub fn about(self, object: &ObjectRef) -> Self {
        if self.resource.is_some() {
            return self;
        }
        Self {
            resource: Some(object.clone()),
            ..Self::new(self.code, format!("{object}: {}", self.message))
        }
    }

    /// The message without the object's name in front.
    pub fn cause(&self) -> &str {
        let prefix = self.resource.as_ref().map(|object| format!("{object}: "));
        prefix.and_then(|prefix| self.message.strip_prefix(&prefix)).unwrap_or(&self.message)
    }

    pub fn and(mut self, remark: impl AsRef<str>) -> Self {
        self.message = format!("{}; {}", self.message, one_line(remark.as_ref()));
        self
    }
}
