//! Looks for signs of health in a status of unknown shape: in conditions, phases, flags and replica counts.

mod words;

use serde_json::Value;

pub(super) use words::Sign;

use super::generation::{is_current, observed_generation, unobserved_message};
use crate::condition::describe;
use crate::object::{Object, json};

pub(super) struct Clue {
    pub sign: Sign,
    pub text: String,
}

const MAIN_FIELDS: [&str; 4] = ["phase", "state", "status", "health"];
const ERROR_FIELDS: [&str; 5] =
    ["error", "errorMessage", "failureMessage", "failureReason", "lastError"];
const EXPLAINING_FIELDS: [&str; 5] =
    ["message", "reason", "phaseReason", "description", "lastMessage"];

pub(super) fn of_status(object: &Value) -> Vec<Clue> {
    let status = object.at("status");
    let mut clues = of_conditions(object);
    clues.extend(of_fields(status, ""));
    if is_a_run(object) {
        for clue in clues.iter_mut().filter(|clue| clue.sign == Sign::Running) {
            clue.sign = Sign::MaybeBusy;
        }
    }
    clues.extend(of_replicas(object));
    // A nested status cannot make the object ready, and a problem in it counts only as a doubt.
    let is_part = |(key, _): &(&String, &Value)| !key.starts_with("last") && *key != "atProvider";
    let maps = status.as_object().into_iter().flatten().filter(is_part);
    let of_maps = maps.flat_map(|(key, part)| of_fields(part, &format!("{key}.")));
    let of_lists = parts(status).flat_map(|part| part.items("conditions"));
    let of_parts = of_maps.chain(of_lists.filter_map(|found| of_condition(found, object)));
    let troubles = of_parts.filter(|clue| clue.sign <= Sign::Doubt);
    clues.extend(troubles.map(|clue| Clue { sign: Sign::Doubt, ..clue }));
    clues
}

/// Whether the object looks like one that runs to completion, so that "running" does not mean
/// ready.
pub(super) fn is_a_run(object: &Value) -> bool {
    let kinds = ["Run", "Job", "Workflow", "Backup", "Restore", "Migration", "Experiment"];
    let starts = ["startedAt", "startTime", "startTimestamp"];
    kinds.iter().any(|kind| object.text("kind").ends_with(kind))
        || starts.iter().any(|field| object.at("status").has(field))
}

/// The items of a status's lists, such as a Gateway's listeners.
pub(super) fn parts(status: &Value) -> impl Iterator<Item = &Value> {
    let fields = status.as_object().into_iter().flat_map(|fields| fields.values());
    fields.filter_map(Value::as_array).flatten()
}

pub(super) fn pause_in_spec(object: &Value) -> Option<String> {
    const FIELDS: &str = "spec.paused spec.pause spec.suspend spec.suspended \
        spec.updateStrategy.paused spec.updateStrategy.rollingUpdate.paused";
    let field = FIELDS.split_whitespace().find(|field| object.flag(field));
    let mut annotations = object.at("metadata.annotations").as_object().into_iter().flatten();
    let annotation = annotations.find(|(key, value)| key.ends_with("/paused") && *value == "true");
    field.or(annotation.map(|(key, _)| key.as_str())).map(|by| format!("it is paused by {by}"))
}

/// Describes an object in its operator's words: by the worst clues, or else its phase or last
/// condition.
pub(super) fn own_words(object: &Value) -> Option<String> {
    let mut clues = of_status(object);
    clues.sort_by_key(|clue| clue.sign);
    let is_trouble = |clue: &&Clue| clue.sign < Sign::MaybeBusy;
    let others = clues.iter().skip(1).filter(is_trouble).take(1);
    let texts: Vec<&str> =
        clues.first().into_iter().chain(others).map(|clue| &*clue.text).collect();
    let phase = MAIN_FIELDS
        .iter()
        .find_map(|field| Some(format!("its {field} is {}", object.at("status")[field].as_str()?)));
    let words = (!texts.is_empty()).then(|| texts.join("; ")).or(phase);
    let words = words.or_else(|| object.items("status.conditions").last().map(describe));
    pause_in_spec(object).or(words.map(|words| with_explanation(words, object)))
}

/// Appends the status's own message or reason to `text`.
pub(super) fn with_explanation(text: String, object: &Value) -> String {
    let mut texts =
        EXPLAINING_FIELDS.iter().filter_map(|field| object.at("status")[field].as_str());
    match texts.find(|explanation| !explanation.is_empty()) {
        Some(explanation) if !text.contains(explanation) => format!("{text} ({explanation})"),
        _ => text,
    }
}

fn truth(condition: &Value) -> Option<bool> {
    let status = &condition["status"];
    status.as_bool().or_else(|| status.as_str()?.to_lowercase().parse().ok())
}

fn of_conditions(object: &Value) -> Vec<Clue> {
    let main = words::MAIN_CONDITIONS.into_iter().find_map(|name| object.condition(name));
    let others = object.items("status.conditions").iter().filter(|other| Some(*other) != main);
    let others = others.filter_map(|condition| of_condition(condition, object));
    main.map(|main| of_main_condition(main, object)).into_iter().chain(others).collect()
}

fn of_main_condition(condition: &Value, object: &Value) -> Clue {
    if !is_current(condition, object) {
        return Clue { sign: Sign::Unready, text: unobserved_message(object) };
    }
    let sign = match (condition.text("type"), truth(condition), condition.text("reason")) {
        (.., "ReconcilePaused") => Sign::Paused,
        // Crossplane's resources have a Ready condition too, which may come later.
        ("Synced", Some(true), "ReconcileSuccess") => Sign::Doubt,
        (_, Some(true), _) => Sign::Ready,
        // Knative's and Tekton's way to say that a run is over.
        ("Succeeded", Some(false), _) => Sign::Failed,
        _ => Sign::Unready,
    };
    Clue { sign, text: describe(condition) }
}

fn of_condition(condition: &Value, object: &Value) -> Option<Clue> {
    let name = condition.text("type");
    if !is_current(condition, object) {
        let text = format!("its condition {name} is of an earlier generation");
        return words::is_needed(name).then_some(Clue { sign: Sign::Doubt, text });
    }
    let sign = words::of_condition(name, truth(condition), condition.text("reason"))?;
    let only_informs = condition.text("severity") == "Info" && truth(condition) != Some(true);
    (!only_informs).then(|| Clue { sign, text: describe(condition) })
}

/// `prefix` is the path to the map, within the status.
fn of_fields(map: &Value, prefix: &str) -> Vec<Clue> {
    let clue = |(key, value): (&String, &Value)| {
        let is_like_main = || {
            let key = key.to_lowercase();
            MAIN_FIELDS.iter().any(|field| key.ends_with(field)) && !key.starts_with("last")
        };
        let sign = match (key.as_str(), value) {
            ("ready" | "readyToUse" | "healthy", Value::Bool(true)) => Sign::Ready,
            ("ready" | "readyToUse" | "healthy", Value::Bool(false)) => Sign::Unready,
            ("paused" | "suspended", Value::Bool(true)) => Sign::Paused,
            (_, Value::String(text)) if text.is_empty() => return None,
            (key, Value::String(_)) if ERROR_FIELDS.contains(&key) => Sign::Doubt,
            (key, Value::String(word)) if MAIN_FIELDS.contains(&key) => words::of_main_word(word)?,
            (_, Value::String(word)) if is_like_main() => {
                words::of_word(word).filter(|sign| *sign < Sign::Ready)?.max(Sign::Doubt)
            }
            _ => return None,
        };
        let value = json::unquoted(value);
        Some(Clue { sign, text: format!("its {prefix}{key} is {value}") })
    };
    map.as_object().into_iter().flatten().filter_map(clue).collect()
}

/// Compares the counts of ready and updated replicas with the count that is wanted.
fn of_replicas(object: &Value) -> Option<Clue> {
    const WANTED: &str = "spec.replicas spec.instances status.desiredReplicas \
        status.desiredNumberScheduled status.expectedNodes status.size status.replicas";
    const READY: &str = "readyReplicas availableReplicas readyInstances numberReady \
        numberAvailable availableNodes updatedReadyReplicas updatedAvailableReplicas ready";
    const UPDATED: &str = "updatedReplicas updatedNumberScheduled upToDateReplicas";
    let status = object.at("status");
    let wanted = WANTED.split_whitespace().find_map(|path| object.at(path).as_i64())?;
    let least = |fields: &'static str| {
        fields.split_whitespace().filter_map(|field| Some((status[field].as_i64()?, field))).min()
    };
    let unavailable = status.int("unavailableReplicas").max(status.int("numberUnavailable"));
    let existing = status.int("replicas");
    let clue = |sign, count: i64, field: &str| {
        Some(Clue { sign, text: format!("it has {count} {field} of {wanted}") })
    };
    match least(READY).into_iter().chain(least(UPDATED)).min() {
        Some((count, field)) if count < wanted => clue(Sign::Unready, count, field),
        _ if unavailable > 0 => clue(Sign::Unready, unavailable, "unavailable"),
        Some(_) if least(UPDATED).is_some_and(|(updated, _)| updated < existing) => {
            clue(Sign::MaybeBusy, existing, "replicas")
        }
        // Go's `omitempty` leaves out a count of zero.
        Some(_) if wanted > 0 && least(READY).is_none() => clue(Sign::Doubt, 0, "ready replicas"),
        _ if wanted > 0 && observed_generation(object).is_some() => {
            let (count, field) = least(READY)?;
            clue(Sign::Ready, count, field)
        }
        _ => None,
    }
}
