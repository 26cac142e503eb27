//! A YAML document whose aliases are still shared.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::scalar::Scalar;
use crate::manifest::LineMessage;
use crate::object::size;
use crate::text::shorten;

#[derive(Clone)]
pub(super) struct Node {
    pub content: Content,
    /// The node's size in memory once its aliases are expanded.
    pub cost: usize,
    /// How many collections deep it goes.
    pub height: usize,
    /// Keeps a node from warning once for every alias of it.
    expanded: Cell<bool>,
}

#[derive(Clone)]
pub(super) enum Content {
    Scalar(Scalar),
    List(Vec<Rc<Node>>),
    Map(Vec<MapEntry>),
}

#[derive(Clone)]
pub(super) enum MapEntry {
    Pair(String, Rc<Node>),
    Merge { maps: Vec<Rc<Node>>, line: usize },
}

impl Content {
    /// The cost without that of keys and children.
    pub fn own_cost(&self) -> usize {
        match self {
            Self::Scalar(Scalar::Text(text)) => size::of_text(text),
            Self::Map(_) => size::VALUE + size::MAP,
            _ => size::VALUE,
        }
    }
}

impl Node {
    pub fn new(content: Content) -> Self {
        let mut cost = content.own_cost();
        let mut below = 0;
        let mut add = |key_cost: usize, child: &Self| {
            cost = cost.saturating_add(key_cost).saturating_add(child.cost);
            below = below.max(child.height);
        };
        match &content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter().for_each(|item| add(0, item)),
            Content::Map(entries) => entries.iter().for_each(|entry| match entry {
                MapEntry::Pair(key, value) => add(size::of_text(key), value),
                MapEntry::Merge { maps, .. } => maps.iter().for_each(|map| add(0, map)),
            }),
        }
        let height = if matches!(content, Content::Scalar(_)) { 0 } else { below + 1 };
        Self { content, cost, height, expanded: Cell::new(false) }
    }

    /// The maps that `<<` merges when given this node.
    pub fn merge_sources(self: Rc<Self>) -> Option<Vec<Rc<Self>>> {
        let maps = match &self.content {
            Content::List(items) => items.clone(),
            _ => vec![Rc::clone(&self)],
        };
        maps.iter().all(|map| matches!(map.content, Content::Map(_))).then_some(maps)
    }

    /// Converts the node to JSON. A node that no other alias shares is moved, not copied, so that a
    /// document is not in memory twice.
    pub fn expand(self: Rc<Self>, warnings: &mut Vec<LineMessage>) -> Value {
        let first_time = !self.expanded.replace(true);
        let entries = match Rc::unwrap_or_clone(self).content {
            Content::Scalar(scalar) => return scalar.into_value(),
            Content::List(items) => {
                return items.into_iter().map(|item| item.expand(warnings)).collect();
            }
            Content::Map(entries) => entries,
        };
        let mut map = Map::new();
        let mut written = HashSet::new();
        let merges = entries.iter().any(|entry| matches!(entry, MapEntry::Merge { .. }));
        for entry in entries {
            match entry {
                MapEntry::Pair(key, value) => {
                    if merges {
                        written.insert(key.clone());
                    }
                    map.insert(key, value.expand(warnings));
                }
                // Backwards, so that the first map wins. Unlike in the YAML specification, a merge
                // overwrites the keys before it.
                MapEntry::Merge { maps, line } => {
                    for source in maps.into_iter().rev() {
                        let Value::Object(source) = source.expand(warnings) else { continue };
                        if first_time
                            && let Some(key) = source.keys().find(|key| written.contains(*key))
                        {
                            let key = shorten(key, 64);
                            let message = format!(
                                "`<<` overwrites the key `{key}` written before it, as in kubectl; put `<<` first"
                            );
                            warnings.push(LineMessage::new(line, message));
                        }
                        map.extend(source);
                    }
                }
            }
        }
        Value::Object(map)
    }
}
