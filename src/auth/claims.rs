//! What a verified OIDC token says of who is behind a request.

use landfall_core::matching::is_commit;
use landfall_core::object;
use landfall_core::rights::Pipeline;
use landfall_core::text::{one_line, shorten};
use serde_json::Value;

fn first(claims: &Value, names: &[&str]) -> Option<String> {
    let found =
        names.iter().filter_map(|name| claims[name].as_str()).find(|text| !text.is_empty())?;
    Some(shorten(&one_line(found), 255))
}

/// Drops an unverified email address: where people register themselves, it can be anything they
/// like. Some providers send `email_verified` as a string.
pub(super) fn without_unverified_email(mut claims: Value) -> Value {
    let is_verified = &claims["email_verified"];
    if !(is_verified.is_null() || is_verified == true || is_verified == "true") {
        object::remove(&mut claims, "", "email");
    }
    claims
}

/// The claims of GitHub Actions and GitLab CI are tried first.
pub(super) fn actor(claims: &Value) -> Option<String> {
    first(claims, &["actor", "user_login", "email", "preferred_username", "sub"])
}

pub(super) fn pipeline(claims: &Value) -> Option<Pipeline> {
    Some(Pipeline {
        repository: first(claims, &["repository", "project_path"])?,
        commit: first(claims, &["sha"]).filter(|commit| is_commit(commit))?,
        reference: first(claims, &["ref"]),
    })
}
