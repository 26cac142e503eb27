//! Readiness rules in CEL: those of the configuration, and the built-in catalog.

mod catalog;
mod cel;
mod rule;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

pub(super) use rule::Origin;

use super::status::{Assessment, Health};
use crate::duration::GoDuration;
use crate::object::GroupKind;
use cel::Parsed;
use rule::{KindPattern, Rule};

/// The configuration's rules.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Rules(Vec<ValidRule>);

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Rule<Parsed>")]
struct ValidRule(Arc<Rule>);

/// The rule for a kind, and the pattern by which it was found.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    rule: &'a Arc<Rule>,
    pattern: &'a KindPattern,
    pub origin: Origin,
}

impl Rules {
    pub(super) fn find(&self, kind: GroupKind<'_>) -> Option<Match<'_>> {
        closest(self.0.iter().map(|valid| &valid.0), kind, Origin::Configuration)
    }
}

pub(super) fn in_catalog(kind: GroupKind<'_>) -> Option<Match<'static>> {
    closest(catalog::rules(), kind, Origin::Catalog)
}

/// The rule whose pattern fits the kind most closely, or the first in a tie.
fn closest<'a>(
    rules: impl Iterator<Item = &'a Arc<Rule>>,
    kind: GroupKind<'_>,
    origin: Origin,
) -> Option<Match<'a>> {
    let all = rules.flat_map(|rule| rule.kind.iter().map(move |pattern| (rule, pattern)));
    let fitting = all.filter_map(|(rule, pattern)| Some((pattern.fit(kind)?, rule, pattern)));
    let (_, rule, pattern) = fitting.min_by_key(|(fit, ..)| std::cmp::Reverse(*fit))?;
    Some(Match { rule, pattern, origin })
}

impl From<Rule<Parsed>> for ValidRule {
    fn from(rule: Rule<Parsed>) -> Self {
        let inner = |Parsed(expression)| expression;
        Self(Arc::new(Rule {
            kind: rule.kind,
            ready: inner(rule.ready),
            failed: rule.failed.map(inner),
            failing: rule.failing.map(inner),
            held: rule.held.map(inner),
            message: rule.message.map(inner),
            ignore_observed_generation: rule.ignore_observed_generation,
            ignore_dependents: rule.ignore_dependents,
            settle: rule.settle,
        }))
    }
}

impl fmt::Display for Match<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Configuration => write!(f, "configuration: {}", self.pattern.0),
            Origin::Catalog => write!(f, "catalog: {}", self.pattern.0),
        }
    }
}

impl Match<'_> {
    /// Whether the rule is for a kind on which nothing reports.
    pub fn is_always_ready(self) -> bool {
        self.rule.ready.text.trim() == "true"
    }

    pub fn settle(self) -> Option<Duration> {
        self.rule.settle.map(GoDuration::duration)
    }

    /// The catalog's kinds on which nothing reports are settings, and run nothing.
    pub fn ignores_dependents(self) -> bool {
        self.rule.ignore_dependents || self.origin == Origin::Catalog && self.is_always_ready()
    }

    pub async fn assess(self, object: &Arc<Value>, is_hook: bool) -> Assessment {
        let rule = Arc::clone(self.rule);
        let object = Arc::clone(object);
        let origin = self.origin;
        let assessment = cel::on_large_stack(move || rule.assess(&object, is_hook, origin)).await;
        assessment.unwrap_or_else(|| {
            Assessment::new(Health::Progressing("its health rule could not be evaluated".into()))
        })
    }
}
