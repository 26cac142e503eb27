//! Turns what a caller typed into [`Options`]. Nothing is ever ignored: a typo must not deploy.

use serde_json::{Map, Value};

use super::{DECLARATIONS, Declaration, Manifests, Options, Shape, conflicts};
use crate::text::{nearest, shorten};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadOption(pub String);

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
    pub fn finish(mut self, manifests: Manifests) -> Result<Options, BadOption> {
        // Generated clients send an empty list for an unset option, so that normally counts as
        // absent. With `all=true`, that would widen a delete to the whole release.
        if self.0.get("resource").is_some_and(|list| *list == Value::Array(Vec::new()))
            && self.0.get("all") == Some(&true.into())
        {
            return Err(BadOption("`resource` is an empty list; leave it out if all=true is meant for a whole release".into()));
        }
        self.0.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
        let options: Options = serde_json::from_value(Value::Object(self.0.clone()))
            .map_err(|error| BadOption(error.to_string()))?;
        let action = options.action();
        for Declaration { name, actions, .. } in DECLARATIONS {
            let Some(value) = self.0.get(*name) else { continue };
            if !actions.contains(&action) {
                let fitting = crate::text::some_of(actions.iter(), usize::MAX);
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
        match conflicts::first(&options, manifests) {
            Some(problem) => Err(BadOption(problem)),
            None => Ok(options),
        }
    }
}

fn shape(name: &str) -> Option<Shape> {
    DECLARATIONS.iter().find(|option| option.name == name).map(|option| option.shape)
}

fn checked(name: &str, value: &Value, others: &[&'static str]) -> Result<Value, BadOption> {
    let known = DECLARATIONS.iter().map(|option| option.name).chain(others.iter().copied());
    let shape = shape(name).ok_or_else(|| unknown_option(name, &known.collect::<Vec<_>>()))?;
    let scalar = |value: &Value| -> Result<Value, BadOption> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => return Err(BadOption(format!("`{name}` must be a string, number or boolean"))),
        };
        // A chart's value may be a secret.
        let shown = match text.split_once('=') {
            Some((key, _)) if name.starts_with("set") => format!("{key}=…"),
            _ => text.clone(),
        };
        let bad = |why: &str| BadOption(format!("`{name}={}`: {why}", shorten(&shown, 80)));
        if text.trim().is_empty() {
            return Err(bad("the value is empty; is a shell variable unset?"));
        }
        if text.len() > LONGEST_VALUE || text.contains(char::is_control) {
            return Err(bad(&format!("expected one line of at most {LONGEST_VALUE} bytes")));
        }
        match shape {
            Shape::Flag | Shape::FlagOnByDefault => {
                text.parse::<bool>().map(Value::from).map_err(|_| bad("expected true or false"))
            }
            Shape::Number { least } => {
                let number = text.parse::<u32>().ok().filter(|number| *number >= least);
                number
                    .map(Value::from)
                    .ok_or_else(|| bad(&format!("expected a whole number from {least}")))
            }
            Shape::Choice { choices, .. } if choices.contains(&text.as_str()) => Ok(text.into()),
            Shape::Choice { choices, .. } => Err(unknown_choice(name, &text, choices)),
            Shape::Text(_, check) | Shape::List(_, check) => match check(&text) {
                Ok(()) => Ok(text.into()),
                Err(why) => Err(bad(&why)),
            },
        }
    };
    match (shape, value) {
        (Shape::List(..), Value::Array(items)) => items.iter().map(scalar).collect(),
        (Shape::List(..), one) => Ok(Value::Array(vec![scalar(one)?])),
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
    let value = shorten(value, 64);
    let choices = if choices.is_empty() { "none".to_owned() } else { choices.join(", ") };
    BadOption(format!("`{name}={value}` is not known; {hint}The choices are {choices}"))
}
