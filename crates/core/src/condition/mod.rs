//! What `action=wait` waits for, in the dialect of `kubectl wait --for`. Pure.
//!
//! <https://github.com/kubernetes/kubectl/blob/master/pkg/cmd/wait/wait.go>

mod jsonpath;

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::object::{Object, json};
use jsonpath::JsonPath;

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Ready,
    Create,
    Delete,
    /// An entry of `status.conditions`.
    Status {
        name: String,
        value: String,
    },
    /// With no value, the field only has to exist.
    Field {
        path: JsonPath,
        value: Option<String>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Check {
    Met,
    /// Says what was seen instead.
    Unmet(String),
    /// The condition cannot be applied to this object.
    Misfit(String),
}

impl Condition {
    /// Checks a condition on the object's fields. `ready`, `create` and `delete` are about more
    /// than its fields and are checked by the caller, so they count as met here.
    pub fn check(&self, object: &Value) -> Check {
        match self {
            Self::Ready | Self::Create | Self::Delete => Check::Met,
            Self::Status { name, value } => check_status(object, name, value),
            Self::Field { path, value } => check_field(object, path, value.as_deref()),
        }
    }

    /// Whether this waits for the given status condition to be true.
    pub fn asks_for(&self, condition: &str) -> bool {
        matches!(self, Self::Status { name, value }
            if name.eq_ignore_ascii_case(condition) && value.eq_ignore_ascii_case("true"))
    }
}

/// A message, if the status describes an earlier generation.
fn lag(object: &Value, observed: &Value) -> Option<String> {
    let observed = observed.as_i64()?;
    let generation = object.generation();
    (observed < generation)
        .then(|| format!("the status describes generation {observed}, not {generation}"))
}

fn check_status(object: &Value, name: &str, value: &str) -> Check {
    let conditions = object.items("status.conditions");
    let Some(found) = conditions.iter().find(|c| c.text("type").eq_ignore_ascii_case(name)) else {
        let present = crate::text::some_of(conditions.iter().map(|c| c.text("type")), 8);
        let present = if present.is_empty() { "none" } else { &present };
        return Check::Unmet(format!("there is no condition {name} (it has: {present})"));
    };
    let observed = Some(found.at("observedGeneration")).filter(|own| own.is_i64());
    if let Some(lag) = lag(object, observed.unwrap_or(object.at("status.observedGeneration"))) {
        return Check::Unmet(lag);
    }
    if found.text("status").eq_ignore_ascii_case(value) {
        return Check::Met;
    }
    Check::Unmet(describe(found))
}

/// `Ready is False (Reason: message)`.
pub fn describe(condition: &Value) -> String {
    let state = format!("{} is {}", condition.text("type"), condition.text("status"));
    match explanation(condition) {
        why if why.is_empty() => state,
        why => format!("{state} ({why})"),
    }
}

/// `Reason: message` of a condition or status. Either part may be absent.
pub fn explanation(state: &Value) -> String {
    let parts = [state.text("reason"), state.text("message")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn check_field(object: &Value, path: &JsonPath, expected: Option<&str>) -> Check {
    if path.starts_with("status")
        && let Some(lag) = lag(object, object.at("status.observedGeneration"))
    {
        return Check::Unmet(lag);
    }
    match (path.select(object).as_slice(), expected) {
        ([], _) => Check::Unmet(format!("{path} is absent")),
        (_, None) => Check::Met,
        ([Value::Object(_) | Value::Array(_)], _) => {
            Check::Misfit(format!("{path} is an object or a list; name a field inside it"))
        }
        ([found], Some(expected)) => {
            let found = json::unquoted(found);
            if found.trim() == expected.trim() {
                Check::Met
            } else {
                Check::Unmet(format!("{path} is {}", Value::from(found)))
            }
        }
        (several, _) => Check::Misfit(format!(
            "{path} matches {} values; narrow it to one with an index or a filter",
            several.len()
        )),
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(rest) = text.strip_prefix("condition=") {
            let (name, value) = rest.split_once('=').unwrap_or((rest, "True"));
            if name.is_empty() || value.is_empty() {
                return Err("expected condition=Type or condition=Type=value".into());
            }
            return Ok(Self::Status { name: name.to_owned(), value: value.to_owned() });
        }
        if let Some(rest) = text.strip_prefix("jsonpath=") {
            let (path, rest) = JsonPath::parse(rest)?;
            let value = match rest.strip_prefix('=') {
                None if rest.is_empty() => None,
                Some(value) if !value.is_empty() && !value.starts_with('=') => {
                    Some(value.trim_matches(['"', '\'']).to_owned())
                }
                _ => return Err("expected jsonpath={.path} or jsonpath={.path}=value".into()),
            };
            return Ok(Self::Field { path, value });
        }
        match text.to_ascii_lowercase().as_str() {
            "ready" => Ok(Self::Ready),
            "create" => Ok(Self::Create),
            "delete" => Ok(Self::Delete),
            _ => Err("expected ready, create, delete, condition=Type[=value] or jsonpath={.path}[=value]".into()),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Create => f.write_str("create"),
            Self::Delete => f.write_str("delete"),
            Self::Status { name, value } => write!(f, "condition={name}={value}"),
            Self::Field { path, value: None } => write!(f, "jsonpath={path}"),
            Self::Field { path, value: Some(value) } => write!(f, "jsonpath={path}={value}"),
        }
    }
}
