//! What differs between two versions of an object.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::object::{self, FieldPath, Object, Segment, item_names, quantity};

/// One changed field. An absent side is `None`.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    pub path: FieldPath,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

/// The object without its bookkeeping and its `status`.
pub fn visible(object: &Value) -> Value {
    visible_without(object, &["metadata", "status"])
}

/// For an object whose `status` is the user's to write.
pub fn visible_with_status(object: &Value) -> Value {
    visible_without(object, &["metadata"])
}

fn visible_without(object: &Value, top_level: &[&str]) -> Value {
    const BOOKKEEPING: [&str; 6] =
        ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
    let without = |value: &Value, hidden: &dyn Fn(&str) -> bool| -> Value {
        let fields = value.as_object().into_iter().flatten().filter(|(key, _)| !hidden(key));
        fields.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let mut shown = without(object, &|key| top_level.contains(&key));
    object::set(
        &mut shown,
        "",
        "metadata",
        without(&object["metadata"], &|key| BOOKKEEPING.contains(&key)),
    );
    for key in object::BOOKKEEPING_ANNOTATIONS {
        object::remove(&mut shown, "metadata.annotations", key);
    }
    shown
}

/// Removes the addresses and ports that a Service's dry run makes up. The real ones will differ.
pub fn drop_invented(result: &mut Value, live: &Value, desired: &Value) {
    if result.group_kind() != object::SERVICE {
        return;
    }
    let given = |field: &str| live["spec"].has(field) || desired["spec"].has(field);
    if !given("clusterIP") {
        object::remove(result, "spec", "clusterIP");
        object::remove(result, "spec", "clusterIPs");
    }
    if !given("healthCheckNodePort") {
        object::remove(result, "spec", "healthCheckNodePort");
    }
    for port in
        object::at_mut(result, "spec.ports").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let mut known = live.items("spec.ports").iter().chain(desired.items("spec.ports"));
        if !known.any(|known| known["nodePort"] == port["nodePort"]) {
            object::remove(port, "", "nodePort");
        }
    }
}

/// Whether `live` has every value that `desired` sets. `live` may have further fields, and may
/// spell a quantity differently.
pub fn is_within(desired: &Value, live: &Value) -> bool {
    match (desired, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => {
            fields.iter().all(|(key, field)| is_within(field, &live[key]))
        }
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(a, b)| is_within(a, b))
        }
        _ => {
            desired == live
                || quantity::of(desired).is_some_and(|size| quantity::of(live) == Some(size))
        }
    }
}

/// The changed fields, down to single values. Named list items are matched by name.
pub fn differences<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    compare(Some(old), Some(new), &mut Vec::new(), &mut found);
    found
}

fn compare<'a>(
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    path: &mut Vec<Segment>,
    found: &mut Vec<Difference<'a>>,
) {
    if old == new {
        return;
    }
    let Some(children) = children(old, new) else {
        found.push(Difference { path: FieldPath(path.clone()), old, new });
        return;
    };
    for (segment, old, new) in children {
        path.push(segment);
        compare(old, new, path, found);
        path.pop();
    }
}

type Pair<'a> = (Segment, Option<&'a Value>, Option<&'a Value>);

/// Pairs up what two values hold, or gives `None` if they are best shown whole.
fn children<'a>(old: Option<&'a Value>, new: Option<&'a Value>) -> Option<Vec<Pair<'a>>> {
    if let (Some(Value::Array(old)), Some(Value::Array(new))) = (old, new) {
        return by_name(old, new).or_else(|| {
            let pairs = old
                .iter()
                .zip(new)
                .enumerate()
                .map(|(index, (old, new))| (Segment::Index(index), Some(old), Some(new)));
            (old.len() == new.len()).then(|| pairs.collect())
        });
    }
    let sides = || [old, new].into_iter().flatten();
    let keys: BTreeSet<&String> =
        sides().filter_map(Value::as_object).flat_map(serde_json::Map::keys).collect();
    let field = |side: Option<&'a Value>, key: &str| side?.get(key);
    let pairs =
        keys.iter().map(|key| (Segment::Key((*key).clone()), field(old, key), field(new, key)));
    (sides().all(Value::is_object) && !keys.is_empty()).then(|| pairs.collect())
}

fn by_name<'a>(old: &'a [Value], new: &'a [Value]) -> Option<Vec<Pair<'a>>> {
    let old_names = item_names(old)?;
    let new_names = item_names(new)?;
    let index = |names: &[&'a str], items: &'a [Value]| {
        names.iter().copied().zip(items).collect::<HashMap<_, _>>()
    };
    let old_items = index(&old_names, old);
    let new_items = index(&new_names, new);
    // Matching by name would hide a change of order.
    let kept_in_old = old_names.iter().filter(|name| new_items.contains_key(*name));
    if !kept_in_old.eq(new_names.iter().filter(|name| old_items.contains_key(*name))) {
        return None;
    }
    let names =
        old_names.iter().chain(new_names.iter().filter(|name| !old_items.contains_key(*name)));
    Some(
        names
            .map(|name| {
                (
                    Segment::Named((*name).to_owned()),
                    old_items.get(name).copied(),
                    new_items.get(name).copied(),
                )
            })
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn differences_name_the_smallest_changed_field() {
        for (old, new, paths) in [
            ("{a: {b: 1, c: 2}}", "{a: {b: 1, c: 3}}", ".a.c"),
            ("{}", "{labels: {a.b/c: x}}", r#".labels["a.b/c"]"#),
            (
                "{l: [{name: a, v: 1}]}",
                "{l: [{name: b}, {name: a, v: 2}]}",
                r#".l[name="a"].v .l[name="b"].name"#,
            ),
            ("{l: [{name: a}, {name: b}]}", "{l: [{name: b}, {name: a}]}", ".l[0].name .l[1].name"),
            ("{l: [1, 2]}", "{l: [1, 2, 3]}", ".l"),
            ("{v: {}}", "{}", ".v"),
        ] {
            let (old, new) = (yaml(old), yaml(new));
            let found: Vec<String> =
                differences(&old, &new).iter().map(|found| found.path.to_string()).collect();
            assert_eq!(found.join(" "), paths);
        }
    }
}
