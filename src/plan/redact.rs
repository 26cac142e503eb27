//! Keeps the values of Secrets out of diffs, errors, events and logs.

use std::collections::{BTreeSet, HashSet};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

use crate::job::Diff;
use crate::manifest::decode_base64;
use crate::object::{self, Object, SECRET};

const MASK: &str = "***";

/// A value shorter than this is masked only as a whole word, and not in other objects' diffs.
const DISTINCTIVE: usize = 8;
/// A value shorter than this cannot be told from ordinary text at all.
const SHORTEST: usize = 4;

/// Finds the values of a bundle's Secrets in text, plain or in base64.
#[derive(Default)]
pub struct Redactor(Option<AhoCorasick>);

impl Redactor {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Value> + Clone) -> Self {
        // A user name of `postgres` beside a Deployment of that name is no secret, and masking it
        // would garble every message.
        let public =
            objects.clone().flat_map(|object| [object.name(), object.text("metadata.namespace")]);
        let secrets = objects.filter(|object| object.group_kind() == SECRET);
        let values = secrets
            .filter_map(|secret| secret["data"].as_object())
            .flat_map(serde_json::Map::values);
        Self::of_values(
            values.filter_map(|value| decode_base64(value.as_str()?)),
            &public.collect(),
        )
    }

    /// Finds each of `values` that is not one of the `public` words.
    pub fn of_values(values: impl Iterator<Item = Vec<u8>>, public: &HashSet<&str>) -> Self {
        let mut needles = BTreeSet::new();
        for bytes in values {
            let text = String::from_utf8_lossy(&bytes);
            if text.trim().len() < SHORTEST
                || public.contains(text.trim())
                || matches!(text.trim(), "true" | "false")
            {
                continue;
            }
            let lines = text.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE);
            let escaped = object::json::text(&text).trim_matches('"').to_owned();
            needles.extend(lines.map(str::to_owned).chain([
                text.trim().to_owned(),
                escaped,
                STANDARD_NO_PAD.encode(&bytes),
            ]));
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest);
        // Building fails only beyond 2^31 states, which no bundle within the limits reaches.
        Self(
            (!needles.is_empty())
                .then(|| builder.build(needles).expect("the needles fit an automaton")),
        )
    }

    /// Text from the cluster or from a program, safe to store and show.
    pub fn scrub(&self, text: &str) -> String {
        self.mask_matches(text, true)
    }

    fn mask_matches(&self, text: &str, short_words: bool) -> String {
        let Some(needles) = &self.0 else { return text.to_owned() };
        let mut scrubbed = String::new();
        needles.replace_all_with(text, &mut scrubbed, |found, matched, scrubbed| {
            let stands_alone = !text[..found.start()].ends_with(char::is_alphanumeric)
                && !text[found.end()..].starts_with(char::is_alphanumeric);
            scrubbed.push_str(if matched.len() >= DISTINCTIVE || short_words && stands_alone {
                MASK
            } else {
                matched
            });
            true
        });
        scrubbed
    }

    /// Masks both sides of a diff, so that a value that changed still differs.
    pub fn mask(&self, mut diff: Diff) -> Diff {
        let (before, after) = (diff.before.take(), diff.after.take());
        let sides = [&before, &after].into_iter().flatten();
        // The live Secret has values that the bundle has not, and tools copy them into annotations.
        let own = sides.clone().any(|side| side.group_kind() == SECRET).then(|| Self::new(sides));
        let side = |side: &Option<Value>, other: &Option<Value>, label: &str| {
            let (mut side, other) = (side.clone()?, other.as_ref().unwrap_or(&Value::Null));
            if let Some(own) = &own {
                mask_secret(&mut side, other, label);
                own.mask_values(&mut side, other, label);
            }
            self.mask_values(&mut side, other, label);
            Some(side)
        };
        Diff {
            before: side(&before, &after, "before"),
            after: side(&after, &before, "after"),
            ..diff
        }
    }

    fn mask_values(&self, value: &mut Value, other: &Value, label: &str) {
        match value {
            _ if self.0.is_none() => {}
            Value::String(text) => {
                let masked = self.mask_matches(text, false);
                if masked != *text {
                    *text =
                        labelled(&masked, other.as_str().is_some_and(|other| other != text), label);
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .for_each(|(index, item)| self.mask_values(item, &other[index], label)),
            Value::Object(map) => {
                map.iter_mut().for_each(|(key, item)| self.mask_values(item, &other[key], label))
            }
            _ => {}
        }
    }
}

fn labelled(masked: &str, changed: bool, label: &str) -> String {
    if changed { format!("{masked} ({label})") } else { masked.to_owned() }
}

fn mask_secret(secret: &mut Value, other: &Value, label: &str) {
    for path in ["data", "stringData", "metadata.annotations"] {
        for (key, value) in
            object::at_mut(secret, path).and_then(Value::as_object_mut).into_iter().flatten()
        {
            // An annotation with a manifest in it may hold values that the Secret has since lost.
            let embeds_data = |text: &str| {
                ["\"data\"", "stringData", "data:"].iter().any(|field| text.contains(field))
            };
            if path != "metadata.annotations" || value.as_str().is_some_and(embeds_data) {
                let changed = other.at(path).get(key).is_some_and(|other| other != value);
                *value = labelled(MASK, changed, label).into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(values: &[(&str, &str)]) -> Value {
        let encode = |text| base64::engine::general_purpose::STANDARD.encode(text);
        let data: Value = values.iter().map(|(key, value)| (*key, encode(value))).collect();
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "postgres"}, "data": data})
    }

    #[test]
    fn values_are_scrubbed_plain_encoded_and_by_line() {
        let secret = secret(&[
            ("a", "hunter2!x"),
            ("pin", "4711"),
            ("user", "postgres"),
            ("pem", "first-line\nsecond-line\n"),
        ]);
        let redactor = Redactor::new([&secret].into_iter());
        for (text, scrubbed) in [
            ("url=db://u:hunter2!x@h", "url=db://u:***@h"),
            ("aHVudGVyMiF4", "***"),
            ("pin 4711, port 47110", "pin ***, port 47110"),
            ("> second-line", "> ***"),
            ("pod postgres-0", "pod postgres-0"),
        ] {
            assert_eq!(redactor.scrub(text), scrubbed);
        }
    }

    #[test]
    fn a_masked_diff_still_tells_which_keys_changed() {
        let mut before = secret(&[("same", "1"), ("changed", "old-value"), ("gone", "3")]);
        before["metadata"]["annotations"] =
            json!({"copy": "it is old-value", "original": r#"{"data":{"x":"bG9zdA=="}}"#});
        let after = secret(&[("same", "1"), ("changed", "2"), ("new", "4")]);
        let masked = Redactor::default().mask(Diff {
            before: Some(before),
            after: Some(after),
            ..Diff::default()
        });
        let (before, after) = (masked.before.unwrap(), masked.after.unwrap());
        assert_eq!(
            before["data"],
            json!({"same": "***", "changed": "*** (before)", "gone": "***"})
        );
        assert_eq!(after["data"], json!({"same": "***", "changed": "*** (after)", "new": "***"}));
        assert_eq!(
            before["metadata"]["annotations"],
            json!({"copy": "it is ***", "original": "***"})
        );
    }
}
