//! One `[[health]]` rule: which kinds it covers, and how it judges an object.

use serde::Deserialize;
use serde_json::Value;
use serde_with::{OneOrMany, serde_as};

use super::cel::{self, Expression};
use crate::duration::GoDuration;
use crate::health::clues;
use crate::health::status::Health::{Failed, Failing, Held, Progressing, Ready};
use crate::health::status::{Assessment, Health, Readiness};
use crate::object::{self, GroupKind};

#[serde_as]
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule<E = Expression> {
    #[serde_as(as = "OneOrMany<_>")]
    pub kind: Vec<KindPattern>,
    pub ready: E,
    /// A failure that is final.
    pub failed: Option<E>,
    /// A failure that the operator retries.
    pub failing: Option<E>,
    pub held: Option<E>,
    pub message: Option<E>,
    /// For an operator whose `status.observedGeneration` does not follow the object's generation.
    #[serde(default)]
    pub ignore_observed_generation: bool,
    /// For a kind that is ready whatever becomes of the workloads that it owns.
    #[serde(default)]
    pub ignore_dependents: bool,
    /// How long it must stay ready after its spec has changed, for an operator that is slow to tell.
    pub settle: Option<GoDuration>,
}

/// `Kind.group`, or just `Kind` in the core group. The kind may be `*`, and the group `*.suffix`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct KindPattern(pub String);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::health) enum Origin {
    Configuration,
    Catalog,
}

impl KindPattern {
    pub fn parts(&self) -> GroupKind<'_> {
        let (kind, group) = self.0.split_once('.').unwrap_or((&self.0, ""));
        (group, kind)
    }

    /// How closely the pattern matches a kind, if it does. A named kind beats `*`, and then the
    /// longer group wins.
    pub fn fit(&self, (group, kind): GroupKind<'_>) -> Option<(bool, usize)> {
        let (own_group, own_kind) = self.parts();
        let (fits_group, named) = match own_group.strip_prefix('*') {
            Some(suffix) => (suffix.starts_with('.') && group.ends_with(suffix), suffix),
            None => (own_group == group, own_group),
        };
        let fits = fits_group && (own_kind == kind || own_kind == "*");
        fits.then_some((own_kind == kind, named.len()))
    }
}

/// These need a large stack: see [`cel::on_large_stack`].
impl Rule {
    pub fn assess(&self, object: &Value, is_hook: bool, origin: Origin) -> Assessment {
        let mut spec_only = object.clone();
        object::remove(&mut spec_only, "", "status");
        // A configured rule such as `!has(status.error)` must not hold just because there is no
        // status.
        let needs_status = origin == Origin::Configuration && self.ready.reads_status();
        let without_status = match self.evaluate(&spec_only, is_hook, origin) {
            Ready(_) if needs_status => None,
            health @ (Ready(_) | Held(_)) => Some(health),
            _ => None,
        };
        Assessment {
            health: self.evaluate(object, is_hook, origin),
            without_status,
            ignores_observed_generation: self.ignore_observed_generation,
        }
    }

    fn evaluate(&self, object: &Value, is_hook: bool, origin: Origin) -> Health {
        let context = cel::context(object, is_hook);
        let rule_message = self.message.as_ref().and_then(|message| message.string(&context));
        let words = rule_message.clone().or_else(|| clues::own_words(object));
        // The message of a configured rule quotes the rule, to help its author. That of a catalog
        // rule has only the operator's own words.
        let configured_message = |quoting_rule: String| match &words {
            Some(words) if rule_message.is_some() => words.clone(),
            Some(words) => format!("{quoting_rule}; {words}"),
            None => quoting_rule,
        };
        let message = |plain: &str, quoting_rule: String| match origin {
            Origin::Catalog => words.clone().unwrap_or_else(|| plain.to_owned()),
            Origin::Configuration => configured_message(quoting_rule),
        };
        let troubles = [
            (&self.failed, "has failed", Failed as fn(String) -> Health),
            (&self.held, "is held", Held),
            (&self.failing, "is failing", Failing),
        ];
        for (test, state, health) in troubles {
            if let Some(test) = test
                && test.holds(&context) == Ok(true)
            {
                let quoting_rule = format!("its health rule says it {state}: {}", test.text);
                return health(message(&format!("it {state}"), quoting_rule));
            }
        }
        let why = match self.ready.holds(&context) {
            Ok(true) if origin == Origin::Catalog => {
                return Ready(words.map_or(Readiness::OnceApplied, Readiness::Described));
            }
            Ok(true) => return Ready(configured_message("its health rule holds".into()).into()),
            Ok(false) => String::new(),
            Err(why) => format!(" ({why})"),
        };
        let quoting_rule = format!("waiting for its health rule{why}: {}", self.ready.text);
        Progressing(message("waiting for its controller to report it ready", quoting_rule))
    }
}
