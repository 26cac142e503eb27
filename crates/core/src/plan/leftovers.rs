//! Live fields that an apply leaves in place, and that may clash with the manifest's: `value` beside
//! `valueFrom`, a second probe handler, a port of the same name. The server tells which ones do.

use std::cmp::Reverse;

use serde_json::{Map, Value};

use super::fields::{Field, Owners};
use crate::object::{FieldPath, Segment};

struct Leftover {
    field: Field,
    /// With list indices, as the server's complaints have them.
    path: String,
    has_manager: bool,
}

/// The fields that `merged`, the result of an apply, has but `desired` does not. Those most likely
/// to have caused an error about the field `blamed` come first.
pub fn suspects(merged: &Value, desired: &Value, owners: &Owners, blamed: &str) -> Vec<Field> {
    let mut search = Search { path: Vec::new(), found: Vec::new() };
    search.visit(merged, desired, &Field::default(), [&owners.ours, &owners.theirs]);
    let mut found = search.found;
    found.retain(|leftover| {
        !leftover.path.starts_with("metadata") && !leftover.path.starts_with("status")
    });
    found.sort_by_key(|leftover| {
        Reverse((shared_segments(&leftover.path, blamed), leftover.has_manager))
    });
    found.into_iter().map(|leftover| leftover.field).collect()
}

fn shared_segments(one: &str, other: &str) -> usize {
    let pairs = one.split(['.', '[']).zip(other.split(['.', '[']));
    pairs.take_while(|(one, other)| one == other).count()
}

struct Search {
    path: Vec<Segment>,
    found: Vec<Leftover>,
}

impl Search {
    /// `sets` are what landfall and what the other managers own below `field`.
    fn visit(&mut self, merged: &Value, desired: &Value, field: &Field, sets: [&Value; 2]) {
        match (merged, desired) {
            (_, Value::Null) => {
                let path =
                    FieldPath(self.path.clone()).to_string().trim_start_matches('.').to_owned();
                self.found.push(Leftover {
                    field: field.clone(),
                    path,
                    has_manager: !sets[1].is_null(),
                });
            }
            (Value::Object(fields), Value::Object(_)) => {
                for (key, value) in fields {
                    let set_key = format!("f:{key}");
                    self.path.push(Segment::Key(key.clone()));
                    self.visit(
                        value,
                        &desired[key],
                        &field.child(key),
                        sets.map(|set| &set[&set_key]),
                    );
                    self.path.pop();
                }
            }
            (Value::Array(items), Value::Array(wanted)) => {
                let Some(names) = key_names(sets) else { return };
                for (index, item) in items.iter().enumerate() {
                    // A manifest may leave out a key that has a default, such as a port's protocol.
                    let is_same = |wanted: &&Value| {
                        names
                            .iter()
                            .all(|name| wanted[name].is_null() || wanted[name] == item[name])
                    };
                    let keys: Value =
                        names.iter().map(|name| (name.clone(), item[name].clone())).collect();
                    let set_key = format!("k:{keys}");
                    self.path.push(Segment::Index(index));
                    let wanted = wanted.iter().find(is_same).unwrap_or(&Value::Null);
                    self.visit(item, wanted, &field.item(&keys), sets.map(|set| &set[&set_key]));
                    self.path.pop();
                }
            }
            _ => {}
        }
    }
}

/// The fields that tell a list's items apart. A list without any is replaced whole.
fn key_names(sets: [&Value; 2]) -> Option<Vec<String>> {
    let mut set_keys = sets.into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let keys = set_keys.find_map(|set_key| {
        serde_json::from_str::<Map<String, Value>>(set_key.strip_prefix("k:")?).ok()
    })?;
    Some(keys.into_iter().map(|(name, _)| name).collect())
}
