//! Readiness rules in CEL: those of the configuration, and the built-in catalog.

mod catalog;
mod cel;

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_with::{OneOrMany, serde_as};

use super::Health::{self, Failed, Failing, Held, Progressing, Ready};
use super::custom::{self, Assessment};
use crate::object::{self, GroupKind};
use cel::{Expression, Parsed};

/// The configuration's rules.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Rules(Vec<ValidRule>);

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Rule<Parsed>")]
struct ValidRule(Arc<Rule>);

/// One `[[health]]` entry.
#[serde_as]
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule<E = Expression> {
    #[serde_as(as = "OneOrMany<_>")]
    kind: Vec<Pattern>,
    ready: E,
    /// A failure that is final.
    failed: Option<E>,
    /// A failure that the operator retries.
    failing: Option<E>,
    held: Option<E>,
    message: Option<E>,
    /// For an operator whose `status.observedGeneration` does not follow the object's generation.
    #[serde(default)]
    ignore_observed_generation: bool,
}

/// `Kind.group`, or just `Kind` in the core group. The kind may be `*`, and the group `*.suffix`.
#[derive(Clone, Debug, Deserialize)]
struct Pattern(String);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Configuration,
    Catalog,
}

/// The rule for a kind.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    rule: &'a Arc<Rule>,
    pattern: &'a Pattern,
    pub origin: Origin,
}

impl Pattern {
    fn parts(&self) -> GroupKind<'_> {
        let (kind, group) = self.0.split_once('.').unwrap_or((&self.0, ""));
        (group, kind)
    }

    /// How closely it fits, if it does. A named kind beats `*`, and then the longer group wins.
    fn fit(&self, (group, kind): GroupKind<'_>) -> Option<(bool, usize)> {
        let (own_group, own_kind) = self.parts();
        let (fits_group, named) = match own_group.strip_prefix('*') {
            Some(suffix) => (suffix.starts_with('.') && group.ends_with(suffix), suffix),
            None => (own_group == group, own_group),
        };
        let fits = fits_group && (own_kind == kind || own_kind == "*");
        fits.then_some((own_kind == kind, named.len()))
    }
}

impl Rules {
    pub(super) fn find(&self, kind: GroupKind<'_>) -> Option<Match<'_>> {
        closest(self.0.iter().map(|valid| &valid.0), kind, Origin::Configuration)
    }
}

pub(super) fn in_catalog(kind: GroupKind<'_>) -> Option<Match<'static>> {
    closest(catalog::rules(), kind, Origin::Catalog)
}

/// Of equally close rules, the first.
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
        let [failed, failing, held, message] =
            [rule.failed, rule.failing, rule.held, rule.message].map(|parsed| Some(parsed?.0));
        let (kind, ready, ignore_observed_generation) =
            (rule.kind, rule.ready.0, rule.ignore_observed_generation);
        Self(Arc::new(Rule {
            kind,
            ready,
            failed,
            failing,
            held,
            message,
            ignore_observed_generation,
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
    pub async fn compute_status(self, object: &Arc<Value>, is_hook: bool) -> Assessment {
        let (rule, object, origin) = (Arc::clone(self.rule), Arc::clone(object), self.origin);
        let judged = cel::on_large_stack(move || {
            let mut spec_only = Value::clone(&object);
            object::remove(&mut spec_only, "", "status");
            let without_status = match rule.health(&spec_only, is_hook, origin) {
                // A user's `!has(status.error)` is not meant to hold for lack of a status.
                Ready(_) if origin == Origin::Configuration && rule.ready.reads_status() => None,
                health @ (Ready(_) | Held(_)) => Some(health),
                _ => None,
            };
            Assessment {
                health: rule.health(&object, is_hook, origin),
                without_status,
                ignores_observed_generation: rule.ignore_observed_generation,
            }
        });
        let unknown = || Progressing("its health rule could not be evaluated".into()).into();
        judged.await.unwrap_or_else(unknown)
    }
}

impl Rule {
    fn health(&self, object: &Value, is_hook: bool, origin: Origin) -> Health {
        let context = cel::context(object, is_hook);
        let own_message = self.message.as_ref().and_then(|message| message.text(&context));
        // The author of a rule is helped by seeing it. Others only want to hear the operator.
        let say = |state: &str, by_rule: String| {
            let words = own_message.clone().or_else(|| custom::own_words(object));
            match (origin, words) {
                (Origin::Catalog, words) => words.unwrap_or_else(|| state.to_owned()),
                (_, Some(words)) if own_message.is_some() => words,
                (_, Some(words)) => format!("{by_rule}; {words}"),
                (_, None) => by_rule,
            }
        };
        let troubles = [
            (&self.failed, "has failed", Failed as fn(String) -> Health),
            (&self.held, "is held", Held),
            (&self.failing, "is failing", Failing),
        ];
        for (test, state, health) in troubles {
            if let Some(test) = test.as_ref().filter(|test| test.holds(&context) == Ok(true)) {
                let by_rule = format!("its health rule says it {state}: {}", test.source);
                return health(say(&format!("it {state}"), by_rule));
            }
        }
        let why = match self.ready.holds(&context) {
            Ok(true) => {
                return Ready(say(super::NOTHING_TO_WAIT_FOR, "its health rule holds".into()));
            }
            Ok(false) => String::new(),
            Err(why) => format!(" ({why})"),
        };
        let by_rule = format!("waiting for its health rule{why}: {}", self.ready.source);
        Progressing(say("waiting for its controller to report it ready", by_rule))
    }
}
