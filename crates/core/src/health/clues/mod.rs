//! Looks for signs of health in a status of unknown shape: in conditions, phases, flags and replica counts.

mod conditions;
mod fields;
mod progress;
mod replicas;
mod words;

use serde_json::Value;

pub(super) use words::Sign;

use crate::condition::describe;
use crate::object::{self, Object};
use fields::MAIN_FIELDS;
use words::Words;

pub(super) struct Clue {
    pub sign: Sign,
    pub text: String,
    /// A guess counts only for a kind with no rule. It is left out of a rule's messages.
    is_guess: bool,
}

impl Clue {
    fn new(sign: Sign, text: String) -> Self {
        Self { sign, text, is_guess: sign >= Sign::PartReady }
    }

    fn guess(sign: Sign, text: String) -> Self {
        Self { sign, text, is_guess: true }
    }
}

const EXPLAINING_FIELDS: [&str; 5] =
    ["message", "reason", "phaseReason", "description", "lastMessage"];

pub(super) fn of_status(object: &Value) -> Vec<Clue> {
    let mut clues = conditions::of_object(object);
    clues.extend(replicas::of_replicas(object));
    clues.extend(fields::of_status(object));
    clues.extend(progress::of_status(object));
    clues.extend(like_a_pause(object));
    let is_a_run = is_a_run(object) || restarts_as_a_job(object);
    for clue in clues.iter_mut().filter(|clue| is_a_run && clue.sign == Sign::Running) {
        clue.sign = Sign::MaybeBusy;
    }
    // Parts speak for the whole only if all are understood. A run's steps succeed before it does.
    let parts_count = !is_a_run && clues.iter().all(|clue| clue.sign != Sign::Unclear);
    clues.retain(|clue| parts_count || clue.sign < Sign::PartReady);
    clues
}

/// Whether the object looks like one that runs to completion, so that "running" does not mean
/// ready.
pub(super) fn is_a_run(object: &Value) -> bool {
    let starts = ["startedAt", "startTime", "startTimestamp"];
    object::is_named_as_a_run(object.group_kind())
        || starts.iter().any(|field| object.at("status").has(field))
}

fn restarts_as_a_job(object: &Value) -> bool {
    let policies = ["spec.restartPolicy", "spec.restartPolicy.type"];
    policies.iter().any(|path| matches!(object.text(path), "Never" | "OnFailure"))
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
    let annotation = true_annotations(object).find(|key| key.ends_with("/paused"));
    field.or(annotation).map(|by| format!("it is paused by {by}"))
}

/// An annotation such as `pause-reconciliation` may pause the object, or only a part of its work.
fn like_a_pause(object: &Value) -> Option<Clue> {
    let key = true_annotations(object).find(|key| Words::of(key).asks_to_pause())?;
    Some(Clue::guess(Sign::Doubt, format!("it has the annotation {key}")))
}

fn true_annotations(object: &Value) -> impl Iterator<Item = &str> {
    let annotations = object.at("metadata.annotations").as_object().into_iter().flatten();
    annotations.filter(|(_, value)| *value == "true").map(|(key, _)| key.as_str())
}

/// Describes an object in its operator's words: by the worst clues, or else its phase or last
/// condition.
pub(super) fn own_words(object: &Value) -> Option<String> {
    let mut clues = of_status(object);
    clues.retain(|clue| !clue.is_guess);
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
