//! The address of a field inside an object.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    Key(String),
    /// The list item with this `name`, wherever it stands.
    Named(String),
    Index(usize),
}

/// Shown as the API server shows fields: `.spec.containers[name="web"].image`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FieldPath(pub Vec<Segment>);

impl FieldPath {
    pub fn of_keys(keys: &[&str]) -> Self {
        Self(keys.iter().map(|key| Segment::Key((*key).to_owned())).collect())
    }

    /// Whether it is the field that these keys lead to, or one inside that.
    pub fn starts_with(&self, keys: &[&str]) -> bool {
        let is_key =
            |(segment, key): (&Segment, &&str)| matches!(segment, Segment::Key(own) if own == key);
        self.0.len() >= keys.len() && self.0.iter().zip(keys).all(is_key)
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, segment| match segment {
            Segment::Key(key) => value.get(key),
            Segment::Index(index) => value.get(index),
            Segment::Named(name) => value.as_array()?.iter().find(|item| item["name"] == **name),
        })
    }

    pub fn get_mut<'a>(&self, object: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(object, |value, segment| match segment {
            Segment::Key(key) => value.get_mut(key),
            Segment::Index(index) => value.get_mut(index),
            Segment::Named(name) => {
                let items = value.as_array_mut()?;
                items.iter_mut().find(|item| item["name"] == **name)
            }
        })
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |key: &str| {
            !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        self.0.iter().try_for_each(|segment| match segment {
            Segment::Key(key) if plain(key) => write!(f, ".{key}"),
            Segment::Key(key) => write!(f, "[{key:?}]"),
            Segment::Named(name) => write!(f, "[name={name:?}]"),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// The items' names, if each has one of its own.
pub fn item_names(items: &[Value]) -> Option<Vec<&str>> {
    let mut seen = HashSet::new();
    items.iter().map(|item| item["name"].as_str().filter(|name| seen.insert(*name))).collect()
}
