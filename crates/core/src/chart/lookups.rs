//! Keeps the values of the Secrets that a chart has looked up out of what callers see.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{Algorithm, ChangeTag};

use super::generated::is_secret_value;
use super::pattern::segments;
use super::{Words, pairs};
use crate::manifest::{Manifest, Objects};
use crate::object::{FieldPath, Object, ObjectRef};
use crate::plan::diff::{Difference, differences};
use crate::redact::{self, MASK, SecretValues};

/// A shorter value would match ordinary text, and a longer one is not quoted in messages.
const MASKED_LENGTHS: std::ops::Range<usize> = 8..1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Lookups {
    /// The Secrets that the chart looked up, as they were returned to it.
    pub secrets: Vec<Value>,
    /// A digest of the data of each ConfigMap and Secret that the chart looked up.
    pub settings: Vec<(ObjectRef, String)>,
    /// What the chart renders when given made-up copies of those Secrets, and the copies.
    pub from_stand_ins: Option<(Objects, Vec<Value>)>,
}

impl Lookups {
    /// Records in each manifest what a diff must mask: the Secrets' values, and every field that is
    /// computed from them.
    pub(super) fn hide_in(&self, objects: &mut Objects, words: &Words) {
        if self.secrets.is_empty() {
            return;
        }
        let real = words.values_of(&self.secrets);
        for Manifest { object, rendered, .. } in &mut objects.manifests {
            let is_secret = object.group_kind() == crate::object::SECRET;
            real.collect_found(
                if is_secret { &object["metadata"] } else { object },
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
                // The secret may be part of a map's key, so the whole map is hidden.
                if new.is_none()
                    && let Some(map) = innermost_shared(&path, other)
                {
                    rendered.hidden.extend((!rendered.hidden.contains(&map)).then_some(map));
                    continue;
                }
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

/// The longest prefix of `path` that exists in `other`, not counting the empty one.
fn innermost_shared(path: &FieldPath, other: &Value) -> Option<FieldPath> {
    let mut starts = (1..path.0.len()).rev().map(|length| FieldPath(path.0[..length].to_vec()));
    starts.find(|start| start.get(other).is_some())
}

/// A substitute for the render with made-up Secrets, for a chart that fails on those. Returns the
/// same objects with every word blanked that is not in `texts`, so that each field with such a word
/// is hidden.
pub fn with_known_words_only<'a>(
    objects: &Objects,
    texts: impl Iterator<Item = &'a str>,
) -> Objects {
    let known: HashSet<&str> =
        texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric())).collect();
    let blank = |text: &str| -> String {
        let pieces = text.split_inclusive(|c: char| !c.is_alphanumeric());
        let is_known =
            |piece: &str| known.contains(piece.trim_end_matches(|c: char| !c.is_alphanumeric()));
        pieces.map(|piece| if is_known(piece) { piece } else { "? " }).collect()
    };
    let mut blanked = Objects { notes: objects.notes.as_deref().map(blank), ..objects.clone() };
    for manifest in &mut blanked.manifests {
        manifest.object = map_texts(&manifest.object, &blank);
    }
    blanked
}

fn map_texts(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| (change(key), map_texts(item, change))).collect()
        }
        other => other.clone(),
    }
}

/// `text`, with every word masked that `other` does not have in the same place.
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
