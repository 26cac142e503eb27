//! Recognises the files that SOPS has encrypted.

use serde_json::Value;

use super::encoding;
use crate::object::{FieldPath, Object, Segment};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";
/// An operator in the cluster decrypts these, so they are deployed as they are.
const FOR_OPERATOR: &str = "SopsSecret";

/// Whether a file has ciphertext and SOPS's own section, in YAML, JSON, dotenv or INI.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    let Ok(text) = encoding::decode(bytes) else { return false };
    let is_section =
        |line: &str| ["sops:", "sops_", "[sops]"].iter().any(|start| line.starts_with(start));
    let is_json = || text.trim_start().starts_with('{') && text.contains(r#""sops":"#);
    text.contains(CIPHERTEXT)
        && (text.lines().any(is_section) || is_json())
        && !text.contains(FOR_OPERATOR)
}

/// Like [`is_encrypted`], for a parsed document.
pub(super) fn is_encrypted_document(document: &Value) -> bool {
    (document.has("sops.mac") || document.has("sops.version"))
        && document.text("kind") != FOR_OPERATOR
        && document.to_string().contains(CIPHERTEXT)
}

/// SOPS turns each comment in a list into an item, which shifts the indices of the other items.
pub fn remove_encrypted_comments(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| {
                !item.as_str().is_some_and(|text| {
                    text.starts_with(CIPHERTEXT) && text.ends_with("type:comment]")
                })
            });
            items.iter_mut().for_each(remove_encrypted_comments);
        }
        Value::Object(map) => map.values_mut().for_each(remove_encrypted_comments),
        _ => {}
    }
}

/// The places where a document has ciphertext, outside SOPS's own section.
pub fn encrypted_paths(encrypted: &Value) -> Vec<FieldPath> {
    fn collect(value: &Value, path: &mut FieldPath, found: &mut Vec<FieldPath>) {
        let fields = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, field)| (Segment::Key(key.clone()), field));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(index, item)| (Segment::Index(index), item));
        for (segment, inner) in fields.chain(items) {
            path.0.push(segment);
            collect(inner, path, found);
            path.0.pop();
        }
        if value.as_str().is_some_and(|text| text.starts_with(CIPHERTEXT))
            && !path.starts_with(&["sops"])
        {
            found.push(path.clone());
        }
    }
    let mut found = Vec::new();
    collect(encrypted, &mut FieldPath::default(), &mut found);
    found
}

/// The strings and numbers at these places.
pub fn texts_at(document: &Value, paths: &[FieldPath]) -> Vec<String> {
    let text = |value: &Value| {
        value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
    };
    paths.iter().filter_map(|path| text(path.get(document)?)).collect()
}
