//! Finds where a live object differs from what is expected, and who owns each such field.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::path::{Path, Step, has_keys, set_items};
use crate::object::{Object, item_names};

pub(super) struct Difference<'a> {
    pub path: Path,
    pub expected: Option<&'a Value>,
    pub live: Option<&'a Value>,
    /// The entries of `managedFields` that have the field.
    pub owners: Vec<&'a Value>,
}

/// The same position in the expected object, the live object, the manifest and `managedFields`.
struct Place<'a> {
    expected: Option<&'a Value>,
    live: Option<&'a Value>,
    manifest: Option<&'a Value>,
    /// The entries of `managedFields` whose `fieldsV1` includes this position, each with its
    /// subtree there.
    sets: Vec<(&'a Value, &'a Value)>,
    /// The entries whose `fieldsV1` ends at a parent of this position, as it does at an atomic map.
    enclosing: Vec<&'a Value>,
}

/// Maps are compared field by field. A list item that someone has added or removed counts as one
/// difference, and so does a list that the API server does not merge.
pub(super) fn differences<'a>(
    expected: &'a Value,
    live: &'a Value,
    manifest: &'a Value,
    managed_fields: &'a [Value],
) -> Vec<Difference<'a>> {
    let entries = managed_fields.iter().filter(|entry| !is_of_status(entry));
    let root = Place {
        expected: Some(expected),
        live: Some(live),
        manifest: Some(manifest),
        sets: entries.map(|entry| (entry, &entry["fieldsV1"])).collect(),
        enclosing: Vec::new(),
    };
    let mut found = Vec::new();
    root.compare(&mut Path::default(), &mut found);
    found
}

/// Whether an entry of `managedFields` is for the `status` subresource.
pub(super) fn is_of_status(entry: &Value) -> bool {
    entry.text("subresource") == "status"
}

fn is_leaf(set: &Value) -> bool {
    set.as_object().is_some_and(Map::is_empty)
}

impl<'a> Place<'a> {
    fn compare(self, path: &mut Path, found: &mut Vec<Difference<'a>>) {
        let is_item = matches!(path.0.last(), Some(Step::Item(_)));
        let steps = if is_item && self.is_whole_item() { None } else { self.steps() };
        let Some(steps) = steps else {
            let Self { expected, live, .. } = self;
            found.push(Difference { path: path.clone(), expected, live, owners: self.owners() });
            return;
        };
        for step in steps {
            let [expected, live] = [self.expected, self.live].map(|side| step.get(side?));
            if expected != live {
                let child = self.child(&step, expected, live);
                path.0.push(step);
                child.compare(path, found);
                path.0.pop();
            }
        }
    }

    fn child(&self, step: &Step, expected: Option<&'a Value>, live: Option<&'a Value>) -> Self {
        let below = |(entry, set): &(&'a Value, &'a Value)| Some((*entry, step.in_set(set)?));
        let ended = self.sets.iter().filter(|(_, set)| is_leaf(set)).map(|(entry, _)| *entry);
        Self {
            expected,
            live,
            manifest: self.manifest.and_then(|manifest| step.get(manifest)),
            sets: self.sets.iter().filter_map(below).collect(),
            enclosing: if self.sets.is_empty() { self.enclosing.clone() } else { ended.collect() },
        }
    }

    fn owners(self) -> Vec<&'a Value> {
        if self.sets.is_empty() && self.live.is_some() {
            self.enclosing
        } else {
            self.sets.into_iter().map(|(entry, _)| entry).collect()
        }
    }

    /// Whether a list item counts as one difference: it was removed, or a manager added it. An item
    /// from the manifest or a webhook is compared field by field, since others may own parts of it.
    fn is_whole_item(&self) -> bool {
        let is_owned = self.sets.iter().any(|(_, set)| is_leaf(set) || set.get(".").is_some());
        self.live.is_none() || self.expected.is_none() && self.manifest.is_none() && is_owned
    }

    /// `None` if the two sides are compared whole.
    fn steps(&self) -> Option<Vec<Step>> {
        let sides = || [self.expected, self.live].into_iter().flatten();
        if sides().all(Value::is_object) {
            let names: BTreeSet<&String> =
                sides().filter_map(Value::as_object).flat_map(Map::keys).collect();
            return Some(names.into_iter().cloned().map(Step::Field).collect());
        }
        if !sides().all(Value::is_array) {
            return None;
        }
        let [expected, live] = [self.expected, self.live]
            .map(|side| side.and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
        let known = self.sets.iter().find_map(|(_, set)| set_items(set).next());
        let example = match known {
            Some((keys, _)) => keys,
            // Once a list is removed, `managedFields` no longer shows its merge keys. Assume
            // `name`.
            None if live.is_empty() && item_names(expected).is_some() => {
                serde_json::json!({"name": ""})
            }
            None => return None,
        };
        let keys_of = |item: &Value| match &example {
            Value::Object(keys) => {
                let own =
                    keys.keys().filter_map(|name| Some((name.clone(), item.get(name)?.clone())));
                own.collect()
            }
            _ => item.clone(),
        };
        let mut keys: Vec<Value> = Vec::new();
        for item in live.iter().chain(expected) {
            if !keys.iter().any(|keys| has_keys(item, keys)) {
                keys.push(keys_of(item));
            }
        }
        Some(keys.into_iter().map(Step::Item).collect())
    }
}
