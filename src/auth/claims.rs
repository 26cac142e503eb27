//! What a verified OIDC token says of who is behind a request.

use aws_lc_rs::digest::{SHA256, digest};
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

/// The ID token's claims, and those of the user info that it does not have.
pub(super) fn merged(id_token: &Value, user_info: Option<&Value>) -> Value {
    let claims = user_info.into_iter().chain([id_token]).filter_map(Value::as_object).flatten();
    claims.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Whether its actor is something that people would recognise.
pub(super) fn has_name(claims: &Value) -> bool {
    actor(claims) != first(claims, &["sub"])
}

/// For someone who has signed in. `missing` are the claims that callers require and `claims` lacks.
pub(super) fn why_no_caller(claims: &Value, missing: &[String]) -> String {
    let has_too_many_groups =
        !claims["_claim_names"]["groups"].is_null() || claims["hasgroups"] == true;
    let why = if has_too_many_groups {
        "they are in so many groups that the provider has sent none; have it send only the groups \
         that are assigned to this application, or use its roles"
            .to_owned()
    } else if missing.is_empty() {
        "ask to join a group that has one, or use another account".to_owned()
    } else {
        format!(
            "the provider has sent no claim called {}; ask to join a group that has a caller, or \
             check what the provider sends to this client, and `scopes` under [sign_in]",
            missing.join(" or ")
        )
    };
    format!("the claims of {} fit no caller: {why}", actor(claims).unwrap_or_default())
}

/// The claims of GitHub Actions and GitLab CI are tried first.
pub(super) fn actor(claims: &Value) -> Option<String> {
    first(claims, &["actor", "user_login", "email", "preferred_username", "sub"])
}

/// A digest, since a job shows it. A pipeline's `sub` is that of its branch, whoever has started it.
pub(super) fn subject(claims: &Value) -> Option<String> {
    let is_person = claims["sub"].is_string() && first(claims, &["actor", "user_login"]).is_none();
    let both = format!("{}{}", claims["iss"], claims["sub"]);
    is_person.then(|| hex::encode(&digest(&SHA256, both.as_bytes()).as_ref()[..16]))
}

pub(super) fn pipeline(claims: &Value) -> Option<Pipeline> {
    Some(Pipeline {
        repository: first(claims, &["repository", "project_path"])?,
        commit: first(claims, &["sha"]).filter(|commit| is_commit(commit))?,
        reference: first(claims, &["ref"]),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn someone_who_fits_no_caller_is_told_what_to_do() {
        let groups = &["groups".to_owned()][..];
        for (claims, missing, remedy) in [
            (json!({"_claim_names": {"groups": "src1"}}), groups, "so many groups"),
            (json!({"hasgroups": true}), groups, "so many groups"),
            (json!({}), groups, "no claim called groups"),
            (json!({"groups": ["all"]}), &[], "ask to join"),
        ] {
            assert!(why_no_caller(&claims, missing).contains(remedy), "{claims}");
        }
    }

    #[test]
    fn user_info_adds_claims_and_replaces_none() {
        let id_token = json!({"aud": "landfall", "email": "ann@example.test"});
        let user_info = json!({"aud": "other", "groups": ["shop"], "email_verified": false});
        assert_eq!(
            without_unverified_email(merged(&id_token, Some(&user_info))),
            json!({"aud": "landfall", "groups": ["shop"], "email_verified": false})
        );
    }
}
