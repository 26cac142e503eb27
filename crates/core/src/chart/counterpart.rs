//! Finds a manifest's field in the live object, where list items may be at other indices.

use serde_json::Value;

use super::pattern::common_length;
use crate::object::{FieldPath, Segment};

pub(super) struct Counterpart<'a> {
    pub value: &'a Value,
    /// Whether it is in an item that differs from the manifest's in more than what is generated.
    pub is_of_changed_item: bool,
}

pub(super) fn counterpart<'a>(
    path: &FieldPath,
    mut own: &Value,
    mut live: &'a Value,
    is_generated: &dyn Fn(&FieldPath) -> bool,
) -> Option<Counterpart<'a>> {
    let mut is_of_changed_item = false;
    for (depth, segment) in path.0.iter().enumerate() {
        let step = FieldPath(vec![segment.clone()]);
        live = match segment {
            Segment::Index(index) => same_item(own.as_array()?, *index, live.as_array()?)?,
            Segment::Key(_) | Segment::Named(_) => step.get(live)?,
        };
        own = step.get(own)?;
        if let (Segment::Index(_), Some(fields)) = (segment, own.as_object()) {
            let is_changed = |(key, value): (&String, &Value)| {
                let field = FieldPath([&path.0[..=depth], &[Segment::Key(key.clone())]].concat());
                value.is_string() && live.get(key) != Some(value) && !is_generated(&field)
            };
            is_of_changed_item |= fields.iter().any(is_changed);
        }
    }
    Some(Counterpart { value: live, is_of_changed_item })
}

/// The live item that is most like `items[index]`. Ties go to an item with the same predecessor,
/// which matches a flag's value by its flag.
fn same_item<'a>(items: &[Value], index: usize, live: &'a [Value]) -> Option<&'a Value> {
    let item = items.get(index)?;
    let follows_the_same = |at: usize| index > 0 && at > 0 && items[index - 1] == live[at - 1];
    let fit = |at: usize| (likeness(item, &live[at]), follows_the_same(at));
    let best = (0..live.len()).max_by_key(|&at| (fit(at), at == index))?;
    let has_same_length = item.as_str().map(str::len) == live[best].as_str().map(str::len);
    let is_in_same_place = best == index && items.len() == live.len() && has_same_length;
    let is_anothers = items.iter().any(|other| likeness(other, &live[best]) > fit(best).0);
    (!is_anothers && (fit(best) != (0, false) || is_in_same_place)).then(|| &live[best])
}

/// For two maps, how many fields are equal. For two strings, the length of a common prefix such as
/// `--token=`.
fn likeness(item: &Value, other: &Value) -> usize {
    match (item, other) {
        (Value::Object(fields), _) => {
            fields.iter().filter(|(key, value)| other.get(key) == Some(value)).count()
        }
        (Value::String(text), Value::String(other)) => {
            let shared =
                &text[..text.floor_char_boundary(common_length(text.bytes(), other.bytes()))];
            shared.rfind(['=', ':', ' ']).unwrap_or_default()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn an_item_is_found_by_its_neighbour_or_its_key_and_not_by_its_place() {
        for (items, index, live, expected) in [
            ("[--token, new]", 1, "[--port, '8080', --token, old]", Some("old")),
            ("[--token=new]", 0, "[--port=8080, --token=old]", Some("--token=old")),
            ("[--token, new]", 1, "[--port, '8080']", None),
            ("[--a=new, --a-b=new]", 0, "[--a-b=old]", None),
            ("[new, new]", 1, "[one, two]", Some("two")),
        ] {
            let live = yaml(live);
            let path = FieldPath(vec![Segment::Index(index)]);
            let found = counterpart(&path, &yaml(items), &live, &|_| false);
            assert_eq!(found.and_then(|found| found.value.as_str()), expected, "{items}");
        }
    }
}
