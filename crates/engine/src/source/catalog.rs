//! The configured sources and keys. A caller names one of these, and never a URL.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_core::matching::{glob_matches, http_url};
use landfall_core::options::{BadOption, unknown_choice};
use landfall_core::rights::{Forbidden, Grant};
use reqwest::Url;
use tokio::sync::Semaphore;

use super::allowed_refs::{AllowedRefs, full_names, may_be_commit};
use super::git::{Repository, address};
use super::helm_repository::HelmRepository;
use super::registry::Registry;
use crate::identity::KmsKey;

const DOWNLOADS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Catalog {
    pub sources: BTreeMap<String, Source>,
    /// The repository of each Git webhook, under the webhook's name.
    pub webhook_repositories: BTreeMap<String, Repository>,
    pub sops_keys: Vec<SopsKey>,
}

pub struct Source {
    pub location: Location,
    pub refs: AllowedRefs,
    /// Glob patterns for the callers that may use it. `None` allows every caller.
    pub callers: Option<Vec<String>>,
    /// Each source has its own, so that a silent one holds up no other.
    pub(super) downloads: Semaphore,
}

/// A `[sops.NAME]` table.
#[derive(Clone)]
pub struct SopsKey {
    pub name: String,
    pub kind: KeyKind,
    /// Glob patterns for the namespaces that may receive what this key decrypts.
    pub namespaces: Vec<String>,
}

#[derive(Clone)]
pub enum KeyKind {
    /// Its identities, one on each line.
    Age(String),
    Kms(Arc<[KmsKey]>),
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
    pub chart: String,
}

impl Source {
    pub fn new(location: Location, refs: AllowedRefs, callers: Option<Vec<String>>) -> Self {
        Self { location, refs, callers, downloads: Semaphore::new(DOWNLOADS_AT_ONCE) }
    }
}

impl SopsKey {
    pub fn serves(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| glob_matches(pattern, namespace))
    }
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
            _ => Ok(Named { name, source, chart: chart.to_owned() }),
        }
    }

    /// The source that has a chart of a repository, as a `Chart.yaml` or `helmCharts` names them.
    pub(super) fn with_chart(
        &self,
        repository: &str,
        chart: &str,
        grant: &Grant,
    ) -> Option<Named<'_>> {
        let is_plain = chart.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let alias = repository.strip_prefix('@').or_else(|| repository.strip_prefix("alias:"));
        let repository = repository.trim_end_matches('/');
        let found = self.all_with(grant, |name, location| match location {
            _ if !is_plain => None,
            Location::Helm(_) | Location::Oci(_) if alias == Some(name) => Some(chart.to_owned()),
            Location::Helm(helm) => {
                (http_url(&format!("{repository}/"))? == helm.url).then(|| chart.to_owned())
            }
            Location::Oci(registry) if repository.starts_with("oci://") => {
                registry.path_of(&Registry::parse_url(&format!("{repository}/{chart}"))?)
            }
            Location::Oci(_) | Location::Git(_) => None,
        });
        found.into_iter().next()
    }

    /// The source that has a repository of a registry, if the caller may use it.
    pub(super) fn with_registry_path(&self, url: &Url, grant: &Grant) -> Option<Named<'_>> {
        let found = self.all_with(grant, |_, location| match location {
            Location::Oci(registry) => registry.path_of(url),
            Location::Git(_) | Location::Helm(_) => None,
        });
        found.into_iter().find(|named| named.check_use(grant, None).is_ok())
    }

    /// The Git sources that `url` is in. The rest of the URL takes the place of a chart's name.
    pub(super) fn with_git_url(&self, url: &str, grant: &Grant) -> Vec<Named<'_>> {
        let mut found = self.all_with(grant, |_, location| match location {
            Location::Git(repository) => address::rest_of(url, &repository.url),
            Location::Helm(_) | Location::Oci(_) => None,
        });
        // A repository can be in a group that has the name of another.
        let shortest = found.iter().map(|named| named.chart.len()).min();
        found.retain(|named| Some(named.chart.len()) == shortest);
        found
    }

    /// Several sources can have one address, for different callers. Those that this caller may use
    /// come first, and then the ones that leave the least of the address.
    fn all_with(
        &self,
        grant: &Grant,
        rest_in: impl Fn(&str, &Location) -> Option<String>,
    ) -> Vec<Named<'_>> {
        let mut found = Vec::from_iter(self.sources.iter().filter_map(|(name, source)| {
            Some(Named { name, source, chart: rest_in(name, &source.location)? })
        }));
        found.sort_by_key(|named| (named.check_use(grant, None).is_err(), named.chart.len()));
        found
    }
}

impl Named<'_> {
    /// Checks all that can be known without asking the source.
    pub fn check_use(&self, grant: &Grant, reference: Option<&str>) -> Result<(), Forbidden> {
        let Source { location, refs, callers, .. } = self.source;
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
