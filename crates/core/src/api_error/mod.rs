//! Classifies and explains the API server's error responses.
//!
//! The status code alone does not tell: many mistakes in a manifest arrive as HTTP 500.

pub mod quota;

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::job::ErrorCode;
use crate::object::Object;
use crate::text::some_of;

#[derive(Clone, Debug, Default)]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
    causes: Vec<StatusCause>,
    pub retry_after: Option<Duration>,
}

/// The parts of a `Status` that say what is wrong.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    reason: String,
    details: Option<StatusDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusDetails {
    causes: Vec<StatusCause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct StatusCause {
    field: String,
    message: String,
}

/// An error that may go away if the request is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transient {
    /// The server or its storage is overloaded or restarting.
    Overloaded,
    WebhookDown,
    /// The server behind an APIService is not answering.
    GroupDown,
    /// A controller has yet to catch up with something just made.
    NotYetReconciled,
}

const GROUP_DOWN: &str = "GroupDown";

const MANIFEST_MISTAKES: [&str; 7] = [
    "failed to create typed patch object",
    "failed to convert new object",
    "field not declared in schema",
    "error decoding",
    "unable to decode",
    "request is too large",
    "larger than max",
];

impl ApiError {
    /// From a reply's code and body, which need not be a `Status`, or JSON at all.
    pub fn new(code: u16, body: &[u8]) -> Self {
        let Status { mut message, reason, details } =
            serde_json::from_slice(body).unwrap_or_default();
        if message.is_empty() {
            message = String::from_utf8_lossy(body).trim().to_owned();
        }
        let causes = details.map(|details| details.causes).unwrap_or_default();
        Self { code, reason, message, causes, retry_after: None }
    }

    /// Uses the request's path to tell a 503 for one aggregated API group from a 503 of the whole
    /// API server.
    pub fn for_path(self, path: &str) -> Self {
        let mut segments = path.strip_prefix("/apis/").unwrap_or_default().split('/');
        let from_aggregator = self.code == 503
            && (self.message == "service unavailable"
                || self.says("error trying to reach service"));
        match (segments.next(), segments.next()) {
            (Some(group), Some(version))
                if from_aggregator && !crate::object::is_built_in(group) =>
            {
                let message = crate::kinds::unavailable(&format!("{group}/{version}"));
                Self { reason: GROUP_DOWN.to_owned(), message, ..self }
            }
            _ => self,
        }
    }

    fn says(&self, phrase: &str) -> bool {
        self.message.contains(phrase)
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// The object has changed since it was read.
    pub fn is_outdated(&self) -> bool {
        self.code == 409 && self.says("the object has been modified")
    }

    /// A field is missing from the schema of the manifest's API version, or of a version that
    /// `managedFields` names.
    pub fn is_about_undeclared_field(&self) -> bool {
        self.says("field not declared in schema") && !self.is_denial()
    }

    /// Whether a webhook or an admission policy has refused.
    pub fn is_denial(&self) -> bool {
        self.says("denied the request") || self.says("denied request")
    }

    pub fn error_code(&self) -> ErrorCode {
        let lacks_right = self.says(" cannot ") && self.says(" resource ")
            || self.says("attempting to grant RBAC");
        match self.code {
            _ if self.is_denial() => ErrorCode::Denied,
            401 => ErrorCode::ClusterAuth,
            403 if lacks_right
                || self.message.trim_end().ends_with("forbidden:")
                || self.says("cannot get path") =>
            {
                ErrorCode::Forbidden
            }
            403 => ErrorCode::Denied,
            404 => ErrorCode::NotFound,
            409 => ErrorCode::Conflict,
            422 if !self.immutable_fields().is_empty() => ErrorCode::Immutable,
            429 => ErrorCode::ClusterUnavailable,
            400..500 => ErrorCode::InvalidManifest,
            _ if self.failed_webhook().is_none()
                && MANIFEST_MISTAKES.iter().any(|phrase| self.says(phrase)) =>
            {
                ErrorCode::InvalidManifest
            }
            _ => ErrorCode::ClusterUnavailable,
        }
    }

    /// A 500 is retried only if its message is known to be temporary. Retrying any other would only
    /// delay the error.
    pub fn transient(&self) -> Option<Transient> {
        const BUSY: [&str; 6] = [
            "etcdserver:",
            "rpc error",
            "deadline exceeded",
            "connection refused",
            "timed out",
            "Timeout",
        ];
        const SETTLING: [&str; 3] = [
            "serviceaccount \"default\" not found",
            "status unknown for quota",
            "not yet ready to handle request",
        ];
        match self.code {
            _ if self.is_denial() || self.error_code() == ErrorCode::InvalidManifest => None,
            _ if self.failed_webhook().is_some() || self.says("conversion webhook for") => {
                Some(Transient::WebhookDown)
            }
            503 if self.reason == GROUP_DOWN => Some(Transient::GroupDown),
            429 | 502..=504 => Some(Transient::Overloaded),
            500 if self.reason == "ServerTimeout"
                || BUSY.iter().any(|phrase| self.says(phrase)) =>
            {
                Some(Transient::Overloaded)
            }
            409 if self.says("resourcequotas") => Some(Transient::NotYetReconciled),
            _ => SETTLING
                .iter()
                .any(|phrase| self.says(phrase))
                .then_some(Transient::NotYetReconciled),
        }
    }

    /// The name of the admission webhook that could not be called.
    pub fn failed_webhook(&self) -> Option<&str> {
        self.quoted_after("failed calling webhook ")
            .or_else(|| self.quoted_after("failed calling admission webhook "))
    }

    pub(super) fn quoted_after(&self, prefix: &str) -> Option<&str> {
        let (_, rest) = self.message.split_once(prefix)?;
        Some(rest.strip_prefix('"')?.split_once('"')?.0)
    }

    fn validation_errors(&self) -> &[StatusCause] {
        if self.code == 422 && !self.is_denial() { &self.causes } else { &[] }
    }

    /// The fields that the server finds invalid, one for each complaint.
    pub fn invalid_fields(&self) -> Vec<&str> {
        let causes = self.validation_errors().iter();
        causes.map(|cause| cause.field.as_str()).collect()
    }

    /// The fields that cannot change on the live object. Fields that are merely invalid are left
    /// out.
    pub fn immutable_fields(&self) -> Vec<&str> {
        const PHRASES: [&str; 8] = [
            "immutable",
            "may not change",
            "may not be changed",
            "cannot change",
            "cannot be changed",
            "updates to ",
            "self == oldSelf",
            "can not be less than",
        ];
        let immutable = |cause: &&StatusCause| {
            let complaint = without_dump(&cause.message);
            !cause.field.starts_with("metadata")
                && PHRASES.iter().any(|phrase| complaint.contains(phrase))
        };
        let causes = self.validation_errors().iter();
        causes.filter(immutable).map(|cause| cause.field.as_str()).collect()
    }

    /// Whether a dry-run create failed only because `live`, which it is to replace, still holds its
    /// name, quota, IP address or node ports.
    pub fn is_only_clash_with(&self, live: &Value) -> bool {
        let own_address = |cause: &StatusCause| {
            let holds =
                |value: &Value| !value.is_null() && cause.message.contains(&value.to_string());
            let mut ports = live.items("spec.ports").iter().map(|port| &port["nodePort"]);
            cause.message.contains("already allocated")
                && (holds(live.at("spec.clusterIP")) || ports.any(holds))
        };
        self.reason == "AlreadyExists"
            || quota::fits_without(&self.message, live)
            || !self.causes.is_empty() && self.causes.iter().all(own_address)
    }

    /// The refusal in a sentence, without the dumps of whole objects that the server adds.
    pub fn explain(&self) -> String {
        let has_fields =
            !self.causes.is_empty() && self.causes.iter().all(|cause| !cause.field.is_empty());
        if has_fields && matches!(self.code, 409 | 422) && !self.is_denial() {
            return some_of(
                self.causes
                    .iter()
                    .map(|cause| format!("{}: {}", cause.field, without_dump(&cause.message))),
                5,
            );
        }
        let message = match self.message.split_once("): ") {
            Some((start, rest))
                if start.starts_with("failed to create typed patch")
                    || start.starts_with("failed to convert new") =>
            {
                rest
            }
            _ => self.message.trim_start_matches("Internal error occurred: "),
        };
        let lines = message.lines().map(|line| match line.split_once(", got &") {
            Some((start, _)) if start.ends_with("expected string") => {
                format!("{start}; quote the value")
            }
            Some((start, _)) => start.to_owned(),
            None => line.to_owned(),
        });
        match lines.collect::<Vec<_>>().join(" ").trim_end() {
            "" => format!("the API server answered {}", self.code),
            // The API server gives no reason when it forbids an apply that would create the object.
            text if text.ends_with("forbidden:") => format!("{text} the account cannot create it"),
            text => text.to_owned(),
        }
    }
}

/// Drops the object that follows `Invalid value:`, and the diff that follows a Pod's refusal.
fn without_dump(message: &str) -> &str {
    let line = message.lines().next().unwrap_or_default();
    let dump_end = line.strip_prefix("Invalid value: ").and_then(|rest| {
        if rest.starts_with('"') {
            return None;
        }
        rest.rfind("}: ").map(|end| &rest[end + 3..])
    });
    dump_end.unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn api_error(code: u16, message: &str, cause: Option<(&str, &str)>) -> ApiError {
        let causes: Vec<_> = cause
            .iter()
            .map(|(field, message)| json!({"field": field, "message": message}))
            .collect();
        ApiError::new(
            code,
            json!({"message": message, "details": {"causes": causes}}).to_string().as_bytes(),
        )
    }

    #[test]
    fn only_what_heals_is_retried() {
        use ErrorCode::*;
        for (code, message, error_code, transient) in [
            (
                500,
                "failed to create typed patch object (a/b; v1, Kind=X): .spec.z: field not declared in schema",
                InvalidManifest,
                None,
            ),
            (500, "etcdserver: request is too large", InvalidManifest, None),
            (500, "etcdserver: leader changed", ClusterUnavailable, Some(Transient::Overloaded)),
            (500, "something never seen", ClusterUnavailable, None),
            (
                500,
                r#"failed calling webhook "a.b": connection refused"#,
                ClusterUnavailable,
                Some(Transient::WebhookDown),
            ),
            (500, r#"admission webhook "a.b" denied the request: timed out"#, Denied, None),
            (429, "Too many requests", ClusterUnavailable, Some(Transient::Overloaded)),
            (403, r#"User "r" cannot patch resource "pods""#, Forbidden, None),
            (403, "exceeded quota: q", Denied, None),
        ] {
            let api_error = api_error(code, message, None);
            assert_eq!(
                (api_error.error_code(), api_error.transient()),
                (error_code, transient),
                "{message}"
            );
        }
    }

    #[test]
    fn only_a_field_that_cannot_change_is_immutable() {
        for (field, message, immutable) in [
            ("spec.template", r#"Invalid value: {"env":"x"}: field is immutable"#, true),
            ("roleRef", r#"Invalid value: {"a":1}: cannot change roleRef"#, true),
            ("spec.template", r#"Invalid value: {"env":"immutable"}: labels do not match"#, false),
            ("metadata.uid", r#"Invalid value: "x": field is immutable"#, false),
            (
                "spec.strategy.rollingUpdate",
                "Forbidden: may not be specified when strategy `type` is 'Recreate'",
                false,
            ),
        ] {
            let api_error = api_error(422, "invalid", Some((field, message)));
            assert_eq!(api_error.error_code() == ErrorCode::Immutable, immutable, "{message}");
            assert!(!api_error.explain().contains("env"));
        }
    }
}
