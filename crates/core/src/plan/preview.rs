//! Works out locally what an apply would do to an object, for when a dry run is impossible: before
//! `managedFields` has been edited, before the bundle has changed a CRD, or for an object that must
//! be replaced.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::fields::Owners;

/// `live` once `manager` has applied `desired`, given these `managedFields`. Defaults are missing.
pub fn applied(live: &Value, desired: &Value, managed_fields: &[Value], manager: &str) -> Value {
    let Owners { ours, theirs } = Owners::of(managed_fields, manager);
    merge(live, desired, &ours, &theirs)
}

/// `desired` is null where the manifest has nothing.
fn merge(live: &Value, desired: &Value, ours: &Value, theirs: &Value) -> Value {
    // A set has no children for a value that is only ever replaced whole, such as a selector.
    let atomic =
        [ours, theirs].iter().any(|set| set.is_object()) && set_keys(ours, theirs).next().is_none();
    match (live, desired) {
        (Value::Object(fields), Value::Object(_) | Value::Null)
            if !atomic || desired.as_object().is_some_and(Map::is_empty) =>
        {
            let mut merged = Map::new();
            let keys: BTreeSet<&String> =
                fields.keys().chain(desired.as_object().into_iter().flat_map(Map::keys)).collect();
            for key in keys {
                let set_key = format!("f:{key}");
                let value =
                    surviving(&live[key], &desired[key], &ours[&set_key], &theirs[&set_key]);
                // Before 1.34 the server writes `creationTimestamp: null` into every pod template.
                let value = value.or_else(|| fields.get(key).filter(|v| v.is_null()).cloned());
                merged.extend(value.map(|value| (key.clone(), value)));
            }
            merged.into()
        }
        (Value::Array(items), Value::Array(_) | Value::Null)
            if set_keys(ours, theirs).next().is_some() =>
        {
            merge_items(items, desired.as_array().map_or(&[], Vec::as_slice), ours, theirs)
        }
        (_, Value::Null) => live.clone(),
        _ => desired.clone(),
    }
}

fn surviving(live: &Value, desired: &Value, ours: &Value, theirs: &Value) -> Option<Value> {
    let dropped = desired.is_null() && !ours.is_null() && theirs.is_null();
    Some(merge(live, desired, ours, theirs)).filter(|value| !dropped && !value.is_null())
}

fn set_keys<'a>(ours: &'a Value, theirs: &'a Value) -> impl Iterator<Item = &'a String> {
    [ours, theirs]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys)
        .filter(|key| *key != ".")
}

fn merge_items(live: &[Value], desired: &[Value], ours: &Value, theirs: &Value) -> Value {
    let parsed = |set_key: &str| serde_json::from_str::<Value>(set_key.get(2..)?).ok();
    let set_keys: Vec<(&String, Value)> =
        set_keys(ours, theirs).filter_map(|set_key| Some((set_key, parsed(set_key)?))).collect();
    let key_names: Vec<&String> =
        set_keys.iter().filter_map(|(_, keys)| keys.as_object()).flat_map(Map::keys).collect();
    // A manifest may leave out a key that has a default, such as a port's protocol.
    let same = |item: &Value, wanted: &Value| match wanted {
        Value::Object(_) => {
            key_names.iter().all(|name| wanted[name].is_null() || wanted[name] == item[name])
        }
        _ => item == wanted,
    };
    let sets = |item: &Value| match set_keys.iter().find(|(_, keys)| same(item, keys)) {
        Some((set_key, _)) => (&ours[set_key], &theirs[set_key]),
        None => (&Value::Null, &Value::Null),
    };

    let mut unmatched: Vec<(usize, &Value)> = live.iter().enumerate().collect();
    let mut merged = Vec::new();
    for wanted in desired {
        let found = unmatched
            .iter()
            .position(|(_, item)| same(item, wanted))
            .map(|at| unmatched.remove(at).1);
        merged.push(found.map_or_else(
            || wanted.clone(),
            |item| merge(item, wanted, sets(item).0, sets(item).1),
        ));
    }
    for (index, item) in unmatched {
        let (ours, theirs) = sets(item);
        let kept = if theirs.get(".").is_some() {
            Some(item.clone())
        } else {
            surviving(item, &Value::Null, ours, theirs)
        };
        if let Some(mut kept) = kept {
            // A list item that stays because another manager owns part of it keeps its merge keys
            // too.
            for name in key_names.iter().filter(|name| item.get(name).is_some()) {
                crate::object::set(&mut kept, "", name, item[name].clone());
            }
            merged.insert(index.min(merged.len()), kept);
        }
    }
    merged.into()
}

/// The JSON merge patch that turns `from` into `to`.
pub fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return to.clone();
    };
    let removed =
        from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter(|(key, value)| from.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (key.clone(), merge_patch(from.get(key).unwrap_or(&Value::Null), value))
    });
    removed.chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_fields_that_nobody_else_owns_go_with_the_manifest() {
        let live = yaml(
            "{mine: 1, shared: 1, unowned: 1, selector: {a: b}, env: [{name: A, value: a}, {name: T, value: t}, {name: B, value: b}]}",
        );
        let entry =
            |manager, fields| json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
        let item = json!({".": {}, "f:name": {}, "f:value": {}});
        let managed = [
            entry(
                "us",
                json!({"f:mine": {}, "f:shared": {}, "f:selector": {}, "f:env": {r#"k:{"name":"A"}"#: item, r#"k:{"name":"B"}"#: item}}),
            ),
            entry("them", json!({"f:shared": {}, "f:env": {r#"k:{"name":"T"}"#: item}})),
        ];
        let desired = yaml("{selector: {c: d}, env: [{name: A, valueFrom: {x: 1}}]}");
        let expected = yaml(
            "{shared: 1, unowned: 1, selector: {c: d}, env: [{name: A, valueFrom: {x: 1}}, {name: T, value: t}]}",
        );
        assert_eq!(applied(&live, &desired, &managed, "us"), expected);
    }
}
