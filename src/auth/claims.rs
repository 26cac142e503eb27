//! What a verified OIDC token says of who is behind a request.

use serde_json::Value;

use crate::matching::is_commit;
use crate::rights::Pipeline;
use crate::text::{one_line, shorten};

fn first(claims: &Value, names: &[&str]) -> Option<String> {
    let found =
        names.iter().filter_map(|name| claims[name].as_str()).find(|text| !text.is_empty())?;
    Some(shorten(&one_line(found), 255))
}

/// GitHub Actions and GitLab CI come first. An email address counts unless it is known to be unverified.
pub(super) fn actor(claims: &Value) -> Option<String> {
    let email = first(claims, &["email"]).filter(|_| claims["email_verified"] != false);
    first(claims, &["actor", "user_login"])
        .or(email)
        .or_else(|| first(claims, &["preferred_username", "sub"]))
}

pub(super) fn pipeline(claims: &Value) -> Option<Pipeline> {
    Some(Pipeline {
        repository: first(claims, &["repository", "project_path"])?,
        commit: first(claims, &["sha"]).filter(|commit| is_commit(commit))?,
        reference: first(claims, &["ref"]),
    })
}
