//! JSON for objects that nest deeper than serde_json allows by default, and for the API server.

use std::fmt::Write;

use aws_lc_rs::digest::SHA256;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The deepest manifest that can be allowed.
pub const MAX_MANIFEST_DEPTH: usize = 400;

/// Leaves room for what wraps a manifest: lists, watch events and `managedFields`.
const MAX_DEPTH: usize = MAX_MANIFEST_DEPTH + 32;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes).or_else(|error| {
        if depth(bytes) > MAX_DEPTH {
            return Err(error);
        }
        let mut deserializer = serde_json::Deserializer::from_slice(bytes);
        deserializer.disable_recursion_limit();
        let value = T::deserialize(&mut deserializer)?;
        deserializer.end().map(|()| value)
    })
}

/// How deep the brackets of a JSON text nest.
pub fn depth(bytes: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    for byte in outside_strings(bytes) {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// The bytes of a JSON text that are no part of a string.
pub(super) fn outside_strings(bytes: &[u8]) -> impl Iterator<Item = u8> {
    let mut in_string = false;
    let mut is_escaped = false;
    bytes.iter().copied().filter(move |byte| {
        let was_in_string = in_string;
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = in_string && *byte == b'\\' && !is_escaped;
        !in_string && !was_in_string
    })
}

/// The JSON text of one of landfall's own types, all of which have string keys.
pub fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a type with string keys serialises")
}

/// A string without its quotes, and any other value as JSON.
pub fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A digest that is equal for equal values.
pub fn digest(value: &impl Serialize) -> [u8; 16] {
    let digest = aws_lc_rs::digest::digest(&SHA256, text(value).as_bytes());
    std::array::from_fn(|at| digest.as_ref()[at])
}

/// [`digest`] as text.
pub fn fingerprint(value: &impl Serialize) -> String {
    hex::encode(digest(value))
}

/// JSON that means the same when read as YAML, which is how the API server reads an apply.
///
/// YAML refuses or folds some raw characters. Emoji stay raw: it refuses escaped surrogates.
pub fn yaml_safe(value: &Value) -> String {
    let misread = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let json = text(value);
    if !json.contains(misread) {
        return json;
    }
    json.chars().fold(String::new(), |mut safe, c| {
        if misread(c) {
            _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
        safe
    })
}
