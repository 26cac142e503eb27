//! What an object takes in memory once it is parsed, which can be fifty times its text.

use serde_json::Value;

/// The overhead of each value and each key: its slot, and the allocator's rounding.
pub const VALUE: usize = 48;
/// A map allocates room for eleven entries along with its first.
pub const MAP: usize = 512;

pub fn of(value: &Value) -> usize {
    match value {
        Value::String(text) => of_text(text),
        Value::Array(items) => VALUE + items.iter().map(of).sum::<usize>(),
        Value::Object(map) => {
            VALUE + MAP + map.iter().map(|(key, item)| of_text(key) + of(item)).sum::<usize>()
        }
        _ => VALUE,
    }
}

/// Counts JSON escapes, since the text is stored and sent as JSON.
pub fn of_text(text: &str) -> usize {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..0x20 => 5,
        _ => 0,
    };
    VALUE + text.len() + text.bytes().map(escape).sum::<usize>()
}

/// Estimates the size that a JSON text would have once parsed.
pub fn of_json(text: &str) -> usize {
    let cost = |byte: u8| match byte {
        b'{' => MAP + VALUE,
        b'[' | b',' | b':' => VALUE,
        _ => 0,
    };
    VALUE + text.len() + super::json::outside_strings(text.as_bytes()).map(cost).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_known_from_the_text() {
        for text in [r#"{"a":[1,{"b":"{,:[\u0000"}],"c":null}"#, r#""\"\n""#, "[[0],[0]]"] {
            let parsed = of(&serde_json::from_str(text).unwrap());
            assert!((parsed..=parsed + text.len()).contains(&of_json(text)), "{text}");
        }
    }
}
