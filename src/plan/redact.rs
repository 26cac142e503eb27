//! Keeps the values of Secrets out of diffs, errors, events and logs.

use std::collections::{BTreeSet, HashSet};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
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
pub struct Redactor {
    /// A user name of `postgres` beside a Deployment of that name is no secret, and masking it
    /// would garble every message.
    public: HashSet<String>,
    needles: BTreeSet<String>,
    finder: Option<AhoCorasick>,
}

impl Redactor {
    /// Finds each of `values` that is not one of the `public` words.
    pub fn of_values(values: impl Iterator<Item = Vec<u8>>, public: HashSet<String>) -> Self {
        let mut redactor = Self { public, ..Self::default() };
        redactor.add(values);
        redactor
    }

    /// Adds the values of the Secrets among `objects`.
    pub fn learn<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) {
        let mut values = Vec::new();
        for object in objects {
            self.public
                .extend([object.name(), object.text("metadata.namespace")].map(str::to_owned));
            let data = object["data"].as_object().filter(|_| object.group_kind() == SECRET);
            values.extend(
                data.into_iter().flatten().filter_map(|(_, value)| decode_base64(value.as_str()?)),
            );
        }
        self.add(values.into_iter());
    }

    fn add(&mut self, values: impl Iterator<Item = Vec<u8>>) {
        let known = self.needles.len();
        for bytes in values {
            let text = String::from_utf8_lossy(&bytes);
            let word = text.trim();
            if word.len() < SHORTEST
                || self.public.contains(word)
                || matches!(word, "true" | "false")
            {
                continue;
            }
            let lines = text.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE);
            let escaped = object::json::text(&text).trim_matches('"').to_owned();
            let whole = [word.to_owned(), escaped, STANDARD_NO_PAD.encode(&bytes)];
            self.needles.extend(
                lines.map(str::to_owned).chain(whole).filter(|needle| needle.len() >= SHORTEST),
            );
        }
        if self.needles.len() > known {
            // The default, a DFA, takes hundreds of bytes for each byte of a certificate bundle.
            let mut builder = AhoCorasick::builder();
            builder
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::NoncontiguousNFA));
            self.finder =
                Some(builder.build(&self.needles).expect("the limits keep it below 2^31 states"));
        }
    }

    /// Text from the cluster or from a program, safe to store and show.
    pub fn scrub(&self, text: &str) -> String {
        self.mask_matches(text, true)
    }

    fn mask_matches(&self, text: &str, short_words: bool) -> String {
        let Some(needles) = &self.finder else { return text.to_owned() };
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
        let own = sides.clone().any(|side| side.group_kind() == SECRET).then(|| {
            let mut own = Self::default();
            own.learn(sides);
            own
        });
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
            _ if self.finder.is_none() => {}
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
        let mut redactor = Redactor::default();
        redactor.learn([&secret]);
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
