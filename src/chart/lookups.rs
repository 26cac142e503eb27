//! Keeps the values of the Secrets that a chart has looked up out of what callers see.

use serde_json::Value;
use similar::{Algorithm, ChangeTag};

use super::generated::is_secret_value;
use super::pattern::segments;
use super::{Words, pairs};
use crate::manifest::{Manifest, Objects};
use crate::object::Object;
use crate::plan::diff::{Difference, differences};
use crate::redact::{self, MASK, SecretValues};

/// A shorter value is no use as a mask, and a longer one is no part of a message.
const MASKED_LENGTHS: std::ops::Range<usize> = 8..1024;

#[derive(Default)]
pub struct Lookups {
    /// The Secrets that the chart has found, as it got them.
    pub secrets: Vec<Value>,
    /// What the chart renders from stand-ins for those Secrets, and the stand-ins.
    pub from_stand_ins: Option<(Objects, Vec<Value>)>,
}

impl Lookups {
    /// Notes in each manifest what a diff must mask: the values themselves, and as a whole each
    /// field that has them in some other form.
    pub(super) fn hide_in(&self, objects: &mut Objects, words: &Words) {
        if self.secrets.is_empty() {
            return;
        }
        let real = words.values_of(&self.secrets);
        for Manifest { object, rendered, .. } in &mut objects.manifests {
            let is_secret = object.group_kind() == crate::object::SECRET;
            collect_found(
                if is_secret { &object["metadata"] } else { object },
                &real,
                &mut rendered.secrets,
            );
        }
        objects.notes = objects.notes.as_deref().map(|notes| real.scrub(notes));

        let Some((other, stand_ins)) = &self.from_stand_ins else { return };
        let made_up = words.values_of(stand_ins);
        if let Some(notes) = &mut objects.notes {
            *notes =
                mask_differences(notes, &made_up.scrub(other.notes.as_deref().unwrap_or_default()));
        }
        for (position, other) in pairs(&objects.manifests, &other.manifests) {
            let Manifest { object, rendered, .. } = &mut objects.manifests[position];
            for Difference { path, old, new } in differences(object, other) {
                let Some(old) = old else { continue };
                let texts = old.as_str().zip(new.and_then(Value::as_str));
                let is_masked =
                    texts.is_some_and(|(old, new)| real.as_in_diff(old) == made_up.as_in_diff(new));
                if !is_masked
                    && !is_secret_value(object, &path)
                    && !path.starts_with(&["metadata", "name"])
                {
                    let text = old.as_str().filter(|text| {
                        MASKED_LENGTHS.contains(&text.len()) && !text.contains(char::is_whitespace)
                    });
                    rendered.secrets.extend(text.map(str::to_owned));
                    rendered.hidden.push(path);
                }
            }
        }
    }
}

impl Words {
    /// The values of these Secrets that are not the chart's own words.
    pub fn values_of(&self, secrets: &[Value]) -> SecretValues {
        redact::values_of(&Vec::from_iter(secrets), &self.public)
    }
}

fn collect_found(value: &Value, values: &SecretValues, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.extend(values.found_in(text).map(str::to_owned)),
        Value::Array(items) => items.iter().for_each(|item| collect_found(item, values, found)),
        Value::Object(map) => {
            for (key, item) in map {
                found.extend(values.found_in(key).map(str::to_owned));
                collect_found(item, values, found);
            }
        }
        Value::Number(number) => {
            found.extend(values.found_in(&number.to_string()).map(str::to_owned))
        }
        Value::Bool(_) | Value::Null => {}
    }
}

/// `text`, with a mask for the words that `other` has not got in the same place.
pub fn mask_differences(text: &str, other: &str) -> String {
    /// Comparing takes time that grows with the square of this.
    const MOST_SEGMENTS: usize = 10_000;
    let [own, other] = [text, other].map(|text| Vec::from_iter(segments(text).take(MOST_SEGMENTS)));
    let mut masked = String::new();
    for operation in similar::capture_diff_slices(Algorithm::Myers, &own, &other) {
        for change in operation.iter_changes(&own, &other) {
            match change.tag() {
                ChangeTag::Equal => masked.push_str(change.value()),
                ChangeTag::Delete if !masked.ends_with(MASK) => masked.push_str(MASK),
                ChangeTag::Delete | ChangeTag::Insert => {}
            }
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_that_differ_are_masked() {
        assert_eq!(
            mask_differences("log in at db://app:2retnuh@db.", "log in at db://app:f00d@db."),
            "log in at db://app:***@db."
        );
    }
}
