//! A time during which jobs may not write to some clusters, namespaces or releases.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::matching::glob_matches;
use crate::rights::Scope;

/// It covers a write that fits all three lists. A null list fits everything.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    #[schema(example = "01JFX3Q8ZK4V7N2M5T9B6C1D0E")]
    pub id: String,
    pub clusters: Option<Vec<String>>,
    /// Names in which `*` stands for any text.
    pub namespaces: Option<Vec<String>>,
    /// Likewise.
    pub releases: Option<Vec<String>>,
    pub from: Timestamp,
    /// Null if it lasts until it is lifted.
    pub until: Option<Timestamp>,
    #[schema(example = "the sale")]
    pub reason: String,
    pub created_by: String,
    /// Who that was, by a verified OIDC token.
    pub actor: Option<String>,
    pub created_at: Timestamp,
}

/// Where one write lands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    pub cluster: &'a str,
    /// `None` is the cluster scope.
    pub namespace: Option<&'a str>,
    pub release: Option<&'a str>,
}

fn fits(patterns: Option<&[String]>, name: Option<&str>) -> bool {
    patterns.is_none_or(|patterns| {
        name.is_some_and(|name| patterns.iter().any(|pattern| glob_matches(pattern, name)))
    })
}

/// Whether some name fits both patterns.
fn overlap(a: &str, b: &str) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    match (ends(a), ends(b)) {
        (Some((a_start, a_end)), Some((b_start, b_end))) => {
            (a_start.starts_with(b_start) || b_start.starts_with(a_start))
                && (a_end.ends_with(b_end) || b_end.ends_with(a_end))
        }
        _ => glob_matches(a, b) || glob_matches(b, a),
    }
}

impl Freeze {
    pub fn covers(&self, place: Place<'_>) -> bool {
        fits(self.clusters.as_deref(), Some(place.cluster))
            && fits(self.namespaces.as_deref(), place.namespace)
            && fits(self.releases.as_deref(), place.release)
    }

    /// This freeze, lasting as long as `later` too, if that only repeats or prolongs it.
    pub fn prolonged_by(&self, later: &Self) -> Option<Self> {
        let is_same = (&self.clusters, &self.namespaces, &self.releases)
            == (&later.clusters, &later.namespaces, &later.releases)
            && (&self.reason, &self.created_by) == (&later.reason, &later.created_by);
        let has_begun = self.from <= later.from || !self.is_scheduled();
        let overlaps = has_begun && self.until.is_none_or(|until| later.from <= until);
        let until = self.until.zip(later.until).map(|(own, later)| own.max(later));
        (is_same && overlaps).then(|| Self { until, ..self.clone() })
    }

    pub fn is_scheduled(&self) -> bool {
        self.from > self.created_at
    }

    pub fn scope(&self) -> Scope {
        Scope { clusters: self.clusters.clone(), namespaces: self.namespaces.clone() }
    }

    /// With only the names that concern `scopes`. `None` if it cannot stop a job in any of them.
    pub fn seen_from(mut self, scopes: impl AsRef<[Scope]>) -> Option<Self> {
        type Names = Option<Vec<String>>;
        let concerns = |allowed: &Names, name: &str| {
            allowed.as_ref().is_none_or(|all| all.iter().any(|allowed| overlap(allowed, name)))
        };
        let meet = |allowed: &Names, names: &Names| {
            names.as_ref().is_none_or(|names| names.iter().any(|name| concerns(allowed, name)))
        };
        let is_stopped = |scope: &&Scope| {
            meet(&scope.clusters, &self.clusters) && meet(&scope.namespaces, &self.namespaces)
        };
        let stopped = Vec::from_iter(scopes.as_ref().iter().filter(is_stopped));
        if let Some(names) = &mut self.clusters {
            names.retain(|name| stopped.iter().any(|scope| concerns(&scope.clusters, name)));
        }
        if let Some(names) = &mut self.namespaces {
            names.retain(|name| stopped.iter().any(|scope| concerns(&scope.namespaces, name)));
        }
        (!stopped.is_empty()).then_some(self)
    }
}

/// Who, until when, and why.
impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let actor = self.actor.as_ref().map(|actor| format!(" ({actor})")).unwrap_or_default();
        let end = self.until.map_or("it is lifted".to_owned(), |until| format!("{until:.0}"));
        write!(
            f,
            "frozen by {}{actor} until {end}: {} (freeze {})",
            self.created_by, self.reason, self.id
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_patterns_overlap_if_some_name_fits_both() {
        for (a, b, expected) in [
            ("shop", "shop", true),
            ("shop", "blog", false),
            ("shop-*", "shop-eu", true),
            ("shop-*", "*-prod", true),
            ("shop-*", "shop-eu-*", true),
            ("shop-*", "blog-*", false),
            ("*-prod", "*-test", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} {b}");
        }
    }
}
