//! Signs of health in the fields of a status and of its parts: phases, flags and errors.

use serde_json::Value;

use super::words::Words;
use super::{Clue, Sign, conditions};
use crate::object::{Object, json};

pub(super) const MAIN_FIELDS: [&str; 4] = ["phase", "state", "status", "health"];
const READY_FLAGS: &str = "ready is-ready ready-to-use healthy";
const PAUSE_FLAGS: &str = "paused suspended";
/// Fields that tell of the past, or copy a spec or another system's record.
const NOT_NOW: &str = "history previous transitions transition-time last-state last-phase last-applied \
    last-success spec- config- configuration- template- params- parameters- at-provider";
/// How many maps deep a part may lie.
const MAX_DEPTH: usize = 3;

pub(super) fn of_status(object: &Value) -> Vec<Clue> {
    of_map(object.at("status"), &[], object)
}

/// `path` leads from the status to the map.
fn of_map(map: &Value, path: &[&str], object: &Value) -> Vec<Clue> {
    let mut clues = Vec::new();
    for (key, value) in map.as_object().into_iter().flatten() {
        let name = Words::of(key);
        let path = [path, &[key.as_str()]].concat();
        clues.extend(of_field(&name, value, &path, object));
        let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
        if key == "conditions" && path.len() > 1 {
            let found = parts.filter_map(|condition| conditions::of_other(condition, object));
            clues.extend(found.map(|clue| Clue {
                sign: clue.sign.max(Sign::Doubt),
                is_guess: clue.sign > Sign::Doubt
                    || !matches!(path[..], [list, _] if list.ends_with("[]")),
                ..clue
            }));
        } else if key != "conditions" && path.len() <= MAX_DEPTH && !name.has(NOT_NOW) {
            // An item of a list is never the whole, whatever the list is called.
            let label = if value.is_array() { format!("{key}[]") } else { key.clone() };
            let path = [&path[..path.len() - 1], &[label.as_str()]].concat();
            clues.extend(parts.flat_map(|part| of_map(part, &path, object)));
        }
    }
    clues
}

fn of_field(name: &Words, value: &Value, path: &[&str], object: &Value) -> Option<Clue> {
    let is_main = || path.iter().all(|key| is_main(key, object));
    let is_state = || name.ends_with("phase state status health result") && !name.has(NOT_NOW);
    let sign = match (conditions::truth(value), value.as_str()) {
        (Some(true), _) if name.is(READY_FLAGS) => Sign::Ready,
        (Some(false), _) if name.is(READY_FLAGS) => Sign::Unready,
        (Some(false), Some(_)) if is_state() => Sign::Doubt,
        // A flag is a condition without a reason, but too small a sign to vouch for anything.
        (Some(flag), _) => conditions::meaning(name, Some(flag), &Words::of(""))
            .filter(|sign| *sign < Sign::Ready)?,
        _ if is_empty(value) => return None,
        (_, Some(word)) if is_state() => {
            // An unknown word for the whole object may be a bad one.
            let unknown = || if is_main() { Sign::Doubt } else { Sign::Unclear };
            Words::of(word).as_phase().unwrap_or_else(unknown)
        }
        (_, Some(reason)) if name.is("reason") && Words::of(reason).is_error() => Sign::Doubt,
        _ if holds_errors(name) => Sign::Doubt,
        _ => return None,
    };
    let sign = match sign {
        _ if is_main() => sign,
        Sign::Ready if path.len() == 1 && !name.has("last") => Sign::PartReady,
        Sign::Ready => return None,
        // What runs may be a server or a task.
        Sign::Running => Sign::Unclear,
        _ => sign.max(Sign::Doubt),
    };
    let text = match value {
        Value::Array(_) | Value::Object(_) => format!("it lists {}", path.join(".")),
        _ => format!("its {} is {}", path.join("."), json::unquoted(value)),
    };
    Some(if is_plain(name, value, path) { Clue::new(sign, text) } else { Clue::guess(sign, text) })
}

/// Whether a field means the same for any kind: a main one, or a word of trouble near the top.
fn is_plain(name: &Words, value: &Value, path: &[&str]) -> bool {
    let is_trouble = |word| Words::of(word).as_phase().is_some_and(|sign| sign <= Sign::Doubt);
    match path {
        [key] if MAIN_FIELDS.contains(key) || name.is(READY_FLAGS) || name.is(PAUSE_FLAGS) => true,
        [top] | [top, _]
            if !top.ends_with("[]") && !top.starts_with("last") || *top == "lastError" =>
        {
            value.as_str().is_some_and(|text| holds_errors(name) || is_trouble(text))
        }
        _ => false,
    }
}

/// Whether a field describes the whole object: `phase`, `overallStatus`, or a Cluster's
/// `clusterState`.
fn is_main(key: &str, object: &Value) -> bool {
    let name = Words::of(key);
    match name.iter().collect::<Vec<_>>()[..] {
        _ if key.ends_with("[]") => false,
        [word] | ["current" | "overall" | "printable" | "health", word]
            if MAIN_FIELDS.contains(&word) =>
        {
            true
        }
        [of, word] if MAIN_FIELDS.contains(&word) => Words::of(object.text("kind")).ends_with(of),
        _ => name.is(READY_FLAGS) || name.is(PAUSE_FLAGS),
    }
}

fn holds_errors(name: &Words) -> bool {
    (name.has("err- error failed")
        || name.ends_with("failure failures failure-message failure-reason"))
        && !name.ends_with("time timestamp at limit threshold policy")
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(Value::is_null),
        _ => value.is_null() || *value == 0 || *value == "",
    }
}
