//! Which branches, tags and versions of a source may be deployed.

use landfall_core::matching::{glob_matches, short_ref_name};
use landfall_core::rights::Forbidden;

/// Glob patterns. `None` allows every branch, tag and version, but no other ref, such as a pull
/// request's.
pub struct AllowedRefs(pub Option<Vec<String>>);

impl AllowedRefs {
    pub(super) fn has_version(&self, version: &str) -> bool {
        self.0
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| glob_matches(pattern, version)))
    }

    /// A pattern that starts with `refs/` is matched against the full name, and any other against
    /// the short name.
    pub fn has_git_ref(&self, full_name: &str) -> bool {
        let short_name = short_ref_name(full_name);
        let Some(patterns) = &self.0 else { return short_name.is_some() };
        patterns.iter().any(|pattern| {
            let name = if pattern.starts_with("refs/") { Some(full_name) } else { short_name };
            name.is_some_and(|name| glob_matches(pattern, name))
        })
    }

    pub(super) fn refuse(&self, reference: &str) -> Forbidden {
        Forbidden::reference(
            reference,
            &self
                .0
                .as_ref()
                .map_or_else(|| "branches and tags".to_owned(), |patterns| patterns.join(", ")),
        )
    }
}

/// The Git refs that a name can stand for.
pub(super) fn full_names(name: &str) -> Vec<String> {
    if name.starts_with("refs/") {
        vec![name.to_owned()]
    } else {
        vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")]
    }
}

pub(super) fn may_be_commit(name: &str) -> bool {
    (7..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_is_allowed_only_by_its_full_name() {
        let allows = |patterns: Option<&str>, name: &str| {
            AllowedRefs(patterns.map(|pattern| vec![pattern.to_owned()])).has_git_ref(name)
        };
        assert!(allows(None, "refs/tags/v1") && allows(Some("v*"), "refs/tags/v1"));
        assert!(!allows(Some("refs/tags/v*"), "refs/heads/v1"));
        assert!(!allows(None, "refs/pull/1/head") && !allows(Some("*"), "refs/pull/1/head"));
        assert!(allows(Some("refs/pull/*/head"), "refs/pull/1/head"));
    }
}
