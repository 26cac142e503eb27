//! The configured sources and keys. A caller names one of these, and never a URL.

use std::collections::BTreeMap;

use landfall_core::options::{BadOption, unknown_choice};
use landfall_core::rights::{Forbidden, Grant};

use super::allowed_refs::{AllowedRefs, full_names, may_be_commit};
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
    /// Glob patterns for the callers that may use it. `None` allows every caller.
    pub callers: Option<Vec<String>>,
}

pub enum Location {
    Git(Repository),
    Helm(HelmRepository),
    Oci(Registry),
}

/// What a job's `source` names.
pub struct Named<'a> {
    pub name: &'a str,
    pub source: &'a Source,
    /// The `CHART` of `NAME/CHART`. It may be empty.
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
