//! Signs that a status has not caught up with what is wanted, in pairs of its fields.

use serde_json::Value;

use super::words::Words;
use super::{Clue, Sign};
use crate::object::Object;

/// How two fields about the same thing begin: what there is, and what there should be.
const PAIRS: [(&str, &str); 7] = [
    ("current", "desired"),
    ("current", "target"),
    ("current", "update"),
    ("ready", "desired"),
    ("ready", "total"),
    ("available", "desired"),
    ("healthy", "expected"),
];
/// Other names for `observedGeneration`.
const GENERATIONS: &str = "last-observed-generation reconciled-generation \
    last-reconciled-generation applied-generation last-applied-generation";

pub(super) fn of_status(object: &Value) -> Vec<Clue> {
    let status = object.at("status");
    let clue = |(key, value): (&String, &Value)| {
        let name = Words::of(key);
        let behind = PAIRS.iter().find_map(|(has, wants)| {
            let other = format!("{wants}{}", key.strip_prefix(has)?);
            let wanted = &status[&other];
            falls_short(value, wanted).then(|| format!(" and its {other} is {wanted}"))
        });
        let is_old = name.is(GENERATIONS) && falls_short(value, &object.generation().into());
        let is_few = name.has("ready available healthy") && is_fraction(value);
        let rest = behind.or((is_old || is_few).then(String::new))?;
        Some(Clue::guess(Sign::MaybeBusy, format!("its {key} is {value}{rest}")))
    };
    status.as_object().into_iter().flatten().filter_map(clue).chain(of_version(object)).collect()
}

/// One may be more exact than the other, as `v1.2.3` is than `1.2`.
fn of_version(object: &Value) -> Option<Clue> {
    let (wanted, found) = (object.text("spec.version"), object.text("status.version"));
    let differs = wanted.contains('.') && !found.contains(wanted) && !wanted.contains(found);
    differs.then(|| Clue::guess(Sign::MaybeBusy, format!("its version is {found}, not {wanted}")))
}

fn falls_short(value: &Value, wanted: &Value) -> bool {
    match (value, wanted) {
        (Value::String(value), Value::String(wanted)) => !wanted.is_empty() && value != wanted,
        _ => value.as_i64().zip(wanted.as_i64()).is_some_and(|(value, wanted)| value < wanted),
    }
}

/// Whether it is like `2/3`.
fn is_fraction(value: &Value) -> bool {
    let count = |text: &str| text.trim().parse::<u64>().ok();
    let counts = value.as_str().and_then(|text| text.split_once('/'));
    counts.and_then(|(some, all)| count(some).zip(count(all))).is_some_and(|(some, all)| some < all)
}
