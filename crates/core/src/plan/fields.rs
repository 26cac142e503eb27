//! Sets of fields in the server's `FieldsV1` form, which says who manages what.
//!
//! A set is a tree of JSON maps: `f:name` is a field, `k:{…}` a list item by its keys, `v:…` a list
//! item by its value, and `.` the node itself.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::job::Takeover;
use crate::object::{FieldPath, Object, Segment};

pub(super) fn unite(set: &mut Value, other: &Value) {
    if !set.is_object() {
        *set = Map::new().into();
    }
    for (key, below) in other.as_object().into_iter().flatten() {
        unite(&mut set[key], below);
    }
}

/// One field or list item, as the keys that lead to it in a set.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Field(Vec<String>);

impl Field {
    /// `path` is dotted, such as `spec.replicas`.
    pub(super) fn at(path: &str) -> Self {
        path.split('.').fold(Self::default(), |field, key| field.child(key))
    }

    pub(super) fn child(&self, key: &str) -> Self {
        self.join(format!("f:{key}"))
    }

    /// The list item that has these keys.
    pub(super) fn item(&self, keys: &Value) -> Self {
        self.join(format!("k:{keys}"))
    }

    fn join(&self, set_key: String) -> Self {
        Self(self.0.iter().cloned().chain([set_key]).collect())
    }

    pub(super) fn is_in(&self, set: &Value) -> bool {
        self.0.iter().try_fold(set, |set, set_key| set.get(set_key)).is_some()
    }

    pub(super) fn add_to(&self, set: &mut Value) {
        unite(
            set,
            &self.0.iter().rev().fold(json!({}), |below, set_key| json!({ set_key: below })),
        );
    }

    /// Removes the field from `set`, and returns whether it was there.
    pub(super) fn take_from(&self, set: &mut Value) -> bool {
        take(set, &self.0)
    }
}

fn take(set: &mut Value, set_keys: &[String]) -> bool {
    let (Some((first, rest)), Some(map)) = (set_keys.split_first(), set.as_object_mut()) else {
        return false;
    };
    let Some(below) = map.get_mut(first) else { return false };
    let taken = rest.is_empty() || take(below, rest);
    // A parent left empty would read as owning the parent whole.
    let emptied = below.as_object().is_some_and(|below| below.keys().all(|key| key == "."));
    if taken && (rest.is_empty() || emptied) {
        map.remove(first);
    }
    taken
}

/// The fields of an object that are one manager's, and those that are any other's.
#[derive(Default)]
pub struct Owners {
    pub(super) ours: Value,
    pub(super) theirs: Value,
}

impl Owners {
    pub fn of(managed_fields: &[Value], manager: &str) -> Self {
        let mut owners = Self::default();
        for entry in managed_fields {
            let is_ours = is_apply_of(entry, manager);
            unite(if is_ours { &mut owners.ours } else { &mut owners.theirs }, &entry["fieldsV1"]);
        }
        owners
    }
}

/// Whether an entry of `managedFields` records the applies of `manager`.
pub(super) fn is_apply_of(entry: &Value, manager: &str) -> bool {
    entry.text("manager") == manager
        && entry.text("operation") == "Apply"
        && entry.text("subresource").is_empty()
}

/// The fields that other managers have in `before` and lose in `after`, both `managedFields`.
pub fn takeovers(before: &[Value], after: &[Value], manager: &str) -> Vec<Takeover> {
    let identity = |entry: &Value| {
        ["manager", "operation", "subresource", "apiVersion"].map(|field| entry[field].clone())
    };
    let mut taken = Vec::new();
    for entry in before.iter().filter(|entry| !is_apply_of(entry, manager)) {
        let now = after.iter().find(|other| identity(other) == identity(entry));
        let mut lost = Vec::new();
        subtract(
            &entry["fieldsV1"],
            now.map_or(&Value::Null, |now| &now["fieldsV1"]),
            &mut Vec::new(),
            &mut lost,
        );
        taken.extend(lost.into_iter().map(|path| Takeover {
            path: path.to_string(),
            manager: entry.text("manager").to_owned(),
        }));
    }
    taken
}

fn subtract(set: &Value, other: &Value, path: &mut Vec<Segment>, lost: &mut Vec<FieldPath>) {
    for (key, below) in set.as_object().into_iter().flatten() {
        let Some((kind, name)) = key.split_once(':') else { continue };
        let item_name = serde_json::from_str::<Value>(name)
            .ok()
            .and_then(|keys| Some(keys["name"].as_str()?.to_owned()));
        path.push(match item_name {
            Some(item_name) if kind == "k" => Segment::Named(item_name),
            _ => Segment::Key(name.to_owned()),
        });
        if below.as_object().is_some_and(Map::is_empty) && other.get(key).is_none() {
            lost.push(FieldPath(path.clone()));
        }
        subtract(below, &other[key], path, lost);
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_the_last_field_of_a_map_takes_the_map_too() {
        let mut set =
            json!({"f:spec": {".": {}, "f:replicas": {}}, "f:data": {"f:a": {}, "f:b": {}}});
        assert!(Field::at("spec.replicas").take_from(&mut set));
        assert!(Field::at("data.a").take_from(&mut set));
        assert!(!Field::at("data.a").take_from(&mut set));
        assert_eq!(set, json!({"f:data": {"f:b": {}}}));
    }

    #[test]
    fn only_what_another_manager_loses_is_a_takeover() {
        let entry = |manager, operation, data| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": data}});
        let before = [
            entry("kubectl-edit", "Update", json!({"f:a": {}, "f:b": {}})),
            entry("landfall", "Apply", json!({"f:c": {}})),
        ];
        let after = [
            entry("kubectl-edit", "Update", json!({"f:b": {}})),
            entry("landfall", "Apply", json!({"f:a": {}})),
        ];
        let taken = takeovers(&before, &after, "landfall");
        assert_eq!(taken, [Takeover { path: ".data.a".into(), manager: "kubectl-edit".into() }]);
    }
}
