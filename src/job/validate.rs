//! Turns what a caller typed into [`Options`]. Nothing is ever ignored: a slip must not deploy.

use serde_json::{Map, Value};
use strum::VariantNames;

use super::Action::{Apply, Delete, Deploy, Diff, Rollback, Wait};
use super::{Action, Options, Replace, Restart};
use crate::condition::Condition;
use crate::duration::GoDuration;
use crate::text::{nearest, shorten};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadOption(pub String);

type Check = fn(&str) -> Result<(), String>;

#[derive(Clone, Copy)]
enum Shape {
    Flag,
    Number,
    Choice(&'static [&'static str]),
    Text(Check),
    List(Check),
}

const ANY: &[Action] = &[Deploy, Diff, Apply, Wait, Delete, Rollback];
const APPLYING: &[Action] = &[Deploy, Diff, Apply];
const PLANNING: &[Action] = &[Deploy, Diff, Apply, Rollback];
const CHANGING: &[Action] = &[Deploy, Diff, Apply, Delete, Rollback];
const WRITING: &[Action] = &[Deploy, Apply, Delete, Rollback];
const WAITING: &[Action] = &[Deploy, Apply, Wait, Rollback];
const SELECTING: &[Action] = &[Wait, Delete];

const OPTIONS: &[(&str, Shape, &[Action])] = &[
    ("action", Shape::Choice(Action::VARIANTS), ANY),
    ("cluster", Shape::Text(anything), ANY),
    ("namespace", Shape::Text(namespace), ANY),
    ("create_namespace", Shape::Flag, APPLYING),
    ("release", Shape::Text(release), ANY),
    ("timeout", Shape::Text(duration), ANY),
    ("fail_fast", Shape::Text(duration_or_off), WAITING),
    ("settle", Shape::Text(length_of_time), WAITING),
    ("no_wait", Shape::List(kind_or_object), WAITING),
    ("force_conflicts", Shape::Flag, PLANNING),
    ("replace", Shape::Choice(Replace::VARIANTS), PLANNING),
    ("rerun", Shape::Flag, APPLYING),
    ("restart", Shape::Choice(Restart::VARIANTS), PLANNING),
    ("prune", Shape::Flag, &[Deploy, Diff]),
    ("all", Shape::Flag, SELECTING),
    ("adopt", Shape::Flag, CHANGING),
    ("allow_data_loss", Shape::Flag, CHANGING),
    ("approval", Shape::Flag, WRITING),
    ("rollback_on_failure", Shape::Flag, &[Deploy]),
    ("supersede", Shape::Flag, WRITING),
    ("revision", Shape::Number, &[Rollback]),
    ("resource", Shape::List(kind_or_object), SELECTING),
    ("selector", Shape::Text(anything), SELECTING),
    ("for", Shape::List(condition), &[Wait]),
    ("path", Shape::Text(anything), &[Deploy, Diff, Apply, Wait, Delete]),
    ("label", Shape::List(label), ANY),
    ("callback", Shape::List(anything), ANY),
];

const LONGEST_VALUE: usize = 2048;
const LONGEST_LIST: usize = 200;

/// Options as given so far, each checked by itself.
#[derive(Clone, Debug, Default)]
pub struct RawOptions(Map<String, Value>);

impl RawOptions {
    /// Reads a query string's pairs. `others` are the route's own parameters, for suggestions.
    pub fn from_query(
        pairs: &[(String, String)],
        others: &[&'static str],
    ) -> Result<Self, BadOption> {
        let mut given = Self::default();
        for (name, text) in pairs {
            let value = checked(name, &Value::from(text.as_str()), others)?;
            match (given.0.get_mut(name), value) {
                (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
                (_, value) => given.insert(name, value, "twice")?,
            }
        }
        Ok(given)
    }

    /// Adds the members of the JSON form. A null member counts as absent.
    pub fn add_members(&mut self, members: &[(String, Value)]) -> Result<(), BadOption> {
        let in_query = self.0.clone();
        for (name, value) in members {
            if name == "wait" {
                return Err(BadOption(
                    "`wait` belongs in the query string, not in the body".into(),
                ));
            }
            if !value.is_null() || shape(name).is_none() {
                let value = checked(name, value, &["manifests", "archive", "values"])?;
                let how = if in_query.contains_key(name) {
                    "in both the query and the body"
                } else {
                    "twice"
                };
                self.insert(name, value, how)?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, name: &str, value: Value, how: &str) -> Result<(), BadOption> {
        if let Some(earlier) = self.0.get(name).filter(|earlier| **earlier != value) {
            return Err(BadOption(format!(
                "`{name}` is given {how}, as {earlier} and as {value}; give it once"
            )));
        }
        self.0.insert(name.to_owned(), value);
        Ok(())
    }

    /// Checks the options against each other.
    pub fn finish(mut self, has_bundle: bool) -> Result<Options, BadOption> {
        // Generated clients send empty lists for what is unset, but this one would widen a delete.
        if self.0.get("resource").is_some_and(|list| *list == Value::Array(Vec::new()))
            && self.0.get("all") == Some(&true.into())
        {
            return Err(BadOption("`resource` is an empty list; leave it out if all=true is meant for a whole release".into()));
        }
        self.0.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        let options: Options = serde_json::from_value(Value::Object(self.0.clone()))
            .map_err(|error| BadOption(error.to_string()))?;
        let action = options.action();
        for (name, _, actions) in OPTIONS {
            let Some(value) = self.0.get(*name) else { continue };
            if !actions.contains(&action) {
                let fitting = crate::text::some_of(actions.iter(), 6);
                return Err(BadOption(format!(
                    "`{name}` does not fit action={action}; it is for {fitting}"
                )));
            }
            if value.as_array().is_some_and(|items| items.len() > LONGEST_LIST) {
                return Err(BadOption(format!(
                    "`{name}` may be given {LONGEST_LIST} times at most"
                )));
            }
        }
        match conflict(&options, has_bundle) {
            Some(problem) => Err(BadOption(problem)),
            None => Ok(options),
        }
    }
}

fn shape(name: &str) -> Option<Shape> {
    OPTIONS.iter().find(|option| option.0 == name).map(|option| option.1)
}

fn checked(name: &str, value: &Value, others: &[&'static str]) -> Result<Value, BadOption> {
    let known = OPTIONS.iter().map(|option| option.0).chain(others.iter().copied());
    let shape = shape(name).ok_or_else(|| unknown_option(name, &known.collect::<Vec<_>>()))?;
    let scalar = |value: &Value| -> Result<Value, BadOption> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => return Err(BadOption(format!("`{name}` must be a string, number or boolean"))),
        };
        let bad = |why: &str| BadOption(format!("`{name}={}`: {why}", shorten(&text, 80)));
        if text.trim().is_empty() {
            return Err(bad("the value is empty; is a shell variable unset?"));
        }
        if text.len() > LONGEST_VALUE || text.contains(char::is_control) {
            return Err(bad(&format!("expected one line of at most {LONGEST_VALUE} bytes")));
        }
        match shape {
            Shape::Flag => {
                text.parse::<bool>().map(Value::from).map_err(|_| bad("expected true or false"))
            }
            Shape::Number => {
                let number = text.parse::<u32>().ok().filter(|number| *number > 0);
                number.map(Value::from).ok_or_else(|| bad("expected a whole number from 1"))
            }
            Shape::Choice(choices) if choices.contains(&text.as_str()) => Ok(text.into()),
            Shape::Choice(choices) => Err(unknown_choice(name, &text, choices)),
            Shape::Text(check) | Shape::List(check) => match check(&text) {
                Ok(()) => Ok(text.into()),
                Err(why) => Err(bad(&why)),
            },
        }
    };
    match (shape, value) {
        (Shape::List(_), Value::Array(items)) => items.iter().map(scalar).collect(),
        (Shape::List(_), one) => Ok(Value::Array(vec![scalar(one)?])),
        (_, one) => scalar(one),
    }
}

pub fn unknown_option(name: &str, known: &[&str]) -> BadOption {
    let name = shorten(name, 64);
    BadOption(match nearest(&name, known.iter().copied()) {
        Some(meant) => format!("unknown option `{name}`; did you mean `{meant}`?"),
        None if known.is_empty() => format!("unknown option `{name}`; this route takes none"),
        None => format!("unknown option `{name}`; the options are {}", known.join(", ")),
    })
}

pub fn unknown_choice(name: &str, value: &str, choices: &[&str]) -> BadOption {
    let meant = nearest(value, choices.iter().copied());
    let hint = meant.map(|meant| format!("did you mean `{meant}`? ")).unwrap_or_default();
    let (value, choices) = (
        shorten(value, 64),
        if choices.is_empty() { "none".to_owned() } else { choices.join(", ") },
    );
    BadOption(format!("`{name}={value}` is not known; {hint}The choices are {choices}"))
}

/// The first way in which the options contradict each other or the body.
fn conflict(options: &Options, has_bundle: bool) -> Option<String> {
    let action = options.action();
    let needs_release = [
        (options.prunes(), "`prune`"),
        (options.rolls_back_on_failure(), "`rollback_on_failure`"),
        (options.supersedes(), "`supersede`"),
        (action == Rollback, "action=rollback"),
    ];
    if let Some((_, what)) =
        needs_release.iter().find(|(used, _)| *used && options.release.is_none())
    {
        return Some(format!("{what} needs `release`"));
    }
    let resources = options.resources();
    let named = resources.iter().filter(|resource| resource.contains('/')).count();
    let selects = options.selector.is_some() || options.selects_all();
    let conditions = options.conditions.as_deref().unwrap_or_default();
    let deletion = |condition: &String| condition.eq_ignore_ascii_case("delete");
    let rules = [
        (
            options.reruns() && options.replace() == Replace::Never,
            "`rerun=true` replaces Jobs and Pods, which `replace=never` forbids",
        ),
        (
            action == Rollback && has_bundle,
            "action=rollback deploys a stored revision, so it takes no manifests",
        ),
        (
            has_bundle && (selects || !resources.is_empty()),
            "give either manifests or `resource`, `selector` and `all`, not both",
        ),
        (
            options.selector.is_some() && options.selects_all(),
            "give either `selector` or `all=true`, not both",
        ),
        (
            options.selector.is_some() && resources.is_empty(),
            "`selector` needs a kind to select from, such as `resource=pods`",
        ),
        (
            named > 0 && selects,
            "`selector` and `all` go with a kind (`resource=pods`), not with a name",
        ),
        (
            named < resources.len() && !selects,
            "a `resource` with no name needs `selector`, or `all=true` for every object of the kind",
        ),
        (
            options.selects_all()
                && resources.is_empty()
                && (action == Wait || options.release.is_none()),
            "`all=true` needs a kind (`resource=pods`), or action=delete with `release`",
        ),
        (
            conditions.iter().any(deletion) && !conditions.iter().all(deletion),
            "`for=delete` cannot hold together with another condition",
        ),
        (
            options.labels().len() < options.label.iter().flatten().count(),
            "a `label` key is given twice",
        ),
    ];
    rules.iter().find(|(broken, _)| *broken).map(|(_, problem)| (*problem).to_owned())
}

fn ensure(holds: bool, expected: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("expected {expected}")) }
}

fn anything(_: &str) -> Result<(), String> {
    Ok(())
}

fn is_name(text: &str, punctuation: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.chars().all(|c| alphanumeric(c) || punctuation.contains(c))
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
}

fn namespace(text: &str) -> Result<(), String> {
    ensure(is_name(text, "-"), "up to 63 lower-case letters, digits and inner hyphens")
}

fn release(text: &str) -> Result<(), String> {
    ensure(
        is_name(&text.to_ascii_lowercase(), "-._"),
        "up to 63 letters, digits and inner hyphens, dots or underscores",
    )
}

fn duration(text: &str) -> Result<(), String> {
    text.parse::<GoDuration>().map(drop).map_err(str::to_owned)
}

fn length_of_time(text: &str) -> Result<(), String> {
    ensure(
        text.parse::<GoDuration>().is_ok_and(|span| !span.is_negative()),
        "a duration such as 30s, or 0",
    )
}

fn duration_or_off(text: &str) -> Result<(), String> {
    ensure(text == "off" || length_of_time(text).is_ok(), "a duration such as 20s, or off")
}

fn kind_or_object(text: &str) -> Result<(), String> {
    let (kind, name) = text.split_once('/').unwrap_or((text, "any"));
    let plain = kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let valid = plain && !kind.is_empty() && crate::object::is_addressable(name);
    ensure(valid, "a kind or kind/name; repeat the option to give several")
}

fn condition(text: &str) -> Result<(), String> {
    text.parse::<Condition>().map(drop)
}

fn label(text: &str) -> Result<(), String> {
    match text.split_once('=') {
        Some((key, "")) if !key.is_empty() => {
            Err("the value is empty; is a shell variable unset?".into())
        }
        Some((key, _)) if !key.is_empty() => Ok(()),
        _ => Err("expected key=value".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use utoipa::IntoParams;

    use super::*;

    fn options(query: &str, has_bundle: bool) -> Result<Options, BadOption> {
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        RawOptions::from_query(&pairs, &["wait"])?.finish(has_bundle)
    }

    #[test]
    fn every_documented_option_is_validated() {
        let documented: Vec<_> =
            Options::into_params(|| None).into_iter().map(|p| p.name).collect();
        let validated: Vec<_> = OPTIONS.iter().map(|option| option.0).collect();
        assert_eq!(documented, validated);
    }

    #[test]
    fn slips_are_refused_with_their_remedy() {
        for (query, has_bundle, remedy) in [
            ("action=dif", true, "did you mean `diff`?"),
            ("acton=diff", true, "did you mean `action`?"),
            ("wiat=1m", true, "did you mean `wait`?"),
            ("dry_run=true", true, "the options are action, cluster"),
            ("namespace=", true, "shell variable"),
            ("label=commit=", true, "shell variable"),
            ("namespace=Shop", true, "lower-case"),
            ("namespace=a&namespace=b", true, "give it once"),
            ("prune=yes&release=a", true, "true or false"),
            ("prune=true", true, "needs `release`"),
            ("prune=true&release=a&action=apply", true, "it is for deploy, diff"),
            ("timeout=soon", true, "90s"),
            ("settle=-1s", true, "such as 30s, or 0"),
            ("settle=1m&action=diff", true, "does not fit action=diff"),
            ("restart=true", true, "never, changed, all"),
            ("for=ready", true, "does not fit action=deploy"),
            ("rerun=true&replace=never", true, "forbids"),
            ("action=wait&resource=pods", false, "needs `selector`"),
            ("action=wait&resource=pods/a", true, "not both"),
            ("action=wait&resource=pods/..", false, "kind/name"),
            ("action=wait&resource=po/a&for=delete&for=ready", false, "cannot hold together"),
            ("action=delete&all=true", false, "with `release`"),
            ("action=rollback&release=a&revision=0", false, "from 1"),
            ("label=a=1&label=a=2", true, "twice"),
        ] {
            let error = options(query, has_bundle).unwrap_err().0;
            assert!(error.contains(remedy), "{query}: {error}");
        }
    }

    #[test]
    fn the_timeout_depends_on_the_action() {
        for (query, seconds) in [
            ("", 300),
            ("timeout=0", 300),
            ("timeout=-1s", 300),
            ("timeout=90", 90),
            ("settle=5m", 600),
            ("settle=5m&timeout=90", 90),
            ("action=wait", 30),
            ("action=wait&settle=1m", 90),
            ("action=wait&timeout=0", 0),
            ("action=wait&timeout=-1s", 7 * 24 * 3600),
        ] {
            assert_eq!(
                options(query, true).unwrap().timeout(),
                Duration::from_secs(seconds),
                "{query}"
            );
        }
    }
}
