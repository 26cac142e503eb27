//! Sets of fields in the server's `FieldsV1` form, which says who manages what.
//!
//! A set is a tree of JSON maps: `f:name` is a field, `k:{…}` a list item by its keys, `v:…` a list
//! item by its value, and `.` the node itself.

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

/// The set that holds only the field at these keys.
pub(super) fn only(keys: &[&str]) -> Value {
    keys.iter().rev().fold(json!({}), |below, key| json!({ format!("f:{key}"): below }))
}

pub(super) fn contains(set: &Value, keys: &[&str]) -> bool {
    keys.iter().try_fold(set, |set, key| set.get(format!("f:{key}"))).is_some()
}

/// Takes a field out of a set, and says whether it was there.
pub(super) fn take(set: &mut Value, keys: &[&str]) -> bool {
    let (Some((first, rest)), Some(map)) = (keys.split_first(), set.as_object_mut()) else {
        return false;
    };
    let key = format!("f:{first}");
    let Some(below) = map.get_mut(&key) else { return false };
    let taken = rest.is_empty() || take(below, rest);
    // A parent left empty would read as owning the parent whole.
    let emptied = below.as_object().is_some_and(|below| below.keys().all(|key| key == "."));
    if taken && (rest.is_empty() || emptied) {
        map.remove(&key);
    }
    taken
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
