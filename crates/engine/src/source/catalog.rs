//! The configured sources and keys. A caller names one of these, and never a URL.

use std::collections::BTreeMap;

use landfall_core::matching::{glob_matches, short_ref_name};
use landfall_core::options::{BadOption, unknown_choice};
use landfall_core::rights::{Forbidden, Grant};

use super::{AgeKey, HelmRepository, Registry, Repository};

#[derive(Default)]
pub struct Catalog {
    pub sources: BTreeMap<String, Source>,
    /// The repository of each Git webhook, under the webhook's name.
    pub webhook_repositories: BTreeMap<String, Repository>,
    pub age_keys: Vec<AgeKey>,
}

pub struct Source {
    pub location: Location,
    pub refs: AllowedRefs,
    /// Patterns. `None` is every caller.
    pub callers: Option<Vec<String>>,
}

pub enum Location {
    Git(Repository),
    Helm(HelmRepository),
    Oci(Registry),
}

/// Patterns. `None` is every branch, tag and version, but no other ref, such as a pull request's.
pub struct AllowedRefs(pub Option<Vec<String>>);

/// What a job's `source` names.
pub struct Named<'a> {
    pub name: &'a str,
    pub source: &'a Source,
    /// What follows the name and a slash. It may be empty.
    pub chart: &'a str,
}

impl Catalog {
    /// The names of the sources that a caller may use.
    pub fn usable_by(&self, grant: &Grant) -> impl Iterator<Item = &str> {
        let sources = self.sources.iter();
        sources
            .filter(|(name, source)| grant.check_source(name, source.callers.as_deref()).is_ok())
            .map(|(name, _)| name.as_str())
    }

    /// `text` is `NAME` or `NAME/CHART`.
    pub fn find<'a>(&'a self, text: &'a str, grant: &Grant) -> Result<Named<'a>, BadOption> {
        let (name, chart) = text.split_once('/').unwrap_or((text, ""));
        let Some(source) = self.sources.get(name) else {
            let why = unknown_choice("source", name, &Vec::from_iter(self.usable_by(grant)));
            return Err(BadOption(format!(
                "{why}. A source is a name in the server's configuration, never a URL"
            )));
        };
        match source.location {
            Location::Git(_) if !chart.is_empty() => Err(BadOption(format!(
                "the source {name} is a Git repository; name a folder in it with `path`"
            ))),
            Location::Helm(_) if chart.is_empty() => Err(BadOption(format!(
                "the source {name} is a Helm repository; name a chart in it, as in source={name}/CHART"
            ))),
            _ => Ok(Named { name, source, chart }),
        }
    }
}

impl Named<'_> {
    /// Checks all that can be known without asking the source.
    pub fn check_use(&self, grant: &Grant, reference: Option<&str>) -> Result<(), Forbidden> {
        let Source { location, refs, callers } = self.source;
        grant.check_source(self.name, callers.as_deref())?;
        match (location, reference) {
            (Location::Git(_), Some(name))
                if !may_be_commit(name)
                    && !full_names(name).iter().any(|full| refs.has_git_ref(full)) =>
            {
                Err(refs.refuse(name))
            }
            _ => Ok(()),
        }
    }
}

impl AllowedRefs {
    pub(super) fn has_version(&self, version: &str) -> bool {
        self.0
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| glob_matches(pattern, version)))
    }

    /// Only a pattern that starts with `refs/` is held against the full name.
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
