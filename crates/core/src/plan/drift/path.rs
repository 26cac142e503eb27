//! The address of a field, with list items named by the keys that the API server merges them by.

use std::fmt;

use serde_json::Value;

use crate::object::{FieldPath, Segment, json};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Field(String),
    /// A list's item by its keys, or a set's by its value.
    Item(Value),
}

/// Shown as `spec.containers[name=web].image`.
#[derive(Clone, Debug, Default)]
pub(super) struct Path(pub Vec<Step>);

/// Whether a list item has these keys. A manifest may leave out one that has a default.
pub(super) fn has_keys(item: &Value, keys: &Value) -> bool {
    let Value::Object(keys) = keys else { return item == keys };
    keys.iter().all(|(name, key)| match &item[name] {
        Value::Null => name != "protocol" || key == "TCP",
        own => own == key,
    })
}

impl Step {
    pub fn get<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => parent.get(name).filter(|value| !value.is_null()),
            Self::Item(keys) => parent.as_array()?.iter().find(|item| has_keys(item, keys)),
        }
    }

    fn get_mut<'a>(&self, parent: &'a mut Value) -> Option<&'a mut Value> {
        match self {
            Self::Field(name) => parent.get_mut(name),
            Self::Item(keys) => parent.as_array_mut()?.iter_mut().find(|item| has_keys(item, keys)),
        }
    }

    /// The subtree for this step in a `FieldsV1` set.
    pub fn in_set<'a>(&self, set: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => set.get(format!("f:{name}")),
            Self::Item(keys) => set_items(set).find(|(own, _)| own == keys).map(|(_, below)| below),
        }
    }

    fn may_be(&self, segment: &Segment) -> bool {
        match (self, segment) {
            (Self::Field(name), Segment::Key(key)) => name == key,
            (Self::Item(keys), Segment::Named(name)) => {
                keys.get("name").is_none_or(|own| own == name)
            }
            (Self::Item(_), Segment::Index(_)) => true,
            _ => false,
        }
    }
}

/// The list items in a `FieldsV1` set: each one's keys, and its subtree.
pub(super) fn set_items(set: &Value) -> impl Iterator<Item = (Value, &Value)> {
    set.as_object().into_iter().flatten().filter_map(|(set_key, below)| {
        let keys = set_key.strip_prefix("k:").or_else(|| set_key.strip_prefix("v:"))?;
        Some((serde_json::from_str(keys).ok()?, below))
    })
}

impl Path {
    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, step| step.get(value))
    }

    /// Replaces or removes a value that `object` has.
    pub fn replace(&self, object: &mut Value, value: Option<Value>) {
        let Some((last, steps)) = self.0.split_last() else { return };
        let Some(parent) = steps.iter().try_fold(object, |value, step| step.get_mut(value)) else {
            return;
        };
        match (value, last, parent) {
            (Some(value), _, parent) => _ = last.get_mut(parent).map(|old| *old = value),
            (None, Step::Field(name), Value::Object(fields)) => _ = fields.remove(name),
            (None, Step::Item(keys), Value::Array(items)) => {
                items.retain(|item| !has_keys(item, keys))
            }
            (None, ..) => {}
        }
    }

    pub fn is(&self, names: &[&str]) -> bool {
        self.0.len() == names.len()
            && self
                .0
                .iter()
                .zip(names)
                .all(|(step, name)| matches!(step, Step::Field(own) if own == name))
    }

    /// Whether this path may equal one of `fields`, or be a child or a parent of one.
    pub fn overlaps(&self, fields: &[FieldPath]) -> bool {
        fields
            .iter()
            .any(|field| self.0.iter().zip(&field.0).all(|(step, segment)| step.may_be(segment)))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Field(name) if !is_plain(name) => write!(f, "[{name:?}]"),
            Step::Field(name) if depth == 0 => f.write_str(name),
            Step::Field(name) => write!(f, ".{name}"),
            Step::Item(Value::Object(keys)) => {
                let keys = keys.iter().map(|(name, key)| format!("{name}={}", json::unquoted(key)));
                write!(f, "[{}]", Vec::from_iter(keys).join(","))
            }
            Step::Item(value) => write!(f, "[={}]", json::unquoted(value)),
        })
    }
}
