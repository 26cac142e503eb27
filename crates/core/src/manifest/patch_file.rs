//! Reads a file of Kustomize `patches` entries.

use serde::Serialize;
use serde_json::Value;

use super::tree::{Files, join, split};
use super::{Limits, ManifestReader, Rejection, encoding, is_encrypted};
use crate::object::{Object, json};

/// One entry, with the content of its `path` in its `patch`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Patch {
    /// Such as `entry 2 of tolerations.yaml`.
    pub place: String,
    pub file: String,
    pub entry: Value,
}

/// `files` has what the entries name with `path`.
pub fn read(
    file: &str,
    bytes: &[u8],
    files: &Files,
    limits: Limits,
) -> Result<Vec<Patch>, Rejection> {
    let mut patches = Vec::new();
    for (index, mut entry) in entries(file, bytes, limits)?.into_iter().enumerate() {
        let refuse = |why: &str| Rejection::of_file(file, format!("entry {} {why}", index + 1));
        let known = ["patch", "path", "target", "options"];
        let is_entry = |map: &serde_json::Map<_, _>| {
            map.keys().all(|key: &String| known.contains(&key.as_str()))
                && map.contains_key("patch") != map.contains_key("path")
        };
        let map = entry.as_object_mut().filter(|map| is_entry(map)).ok_or_else(|| {
            refuse("needs `patch` or `path`, and may have `target` and `options`, as in a kustomization's `patches`")
        })?;
        if let Some(path) = map.remove("path") {
            let path = json::unquoted(&path);
            let bytes = join(split(file).0, &path).and_then(|path| files.get(&path));
            let bytes = bytes.ok_or_else(|| {
                refuse(&format!("names {path}, which was not sent or fetched; put it in `patch`"))
            })?;
            refuse_if_encrypted(&path, bytes)?;
            let text =
                encoding::decode(bytes).map_err(|why| Rejection::of_file(&path, why.message));
            map.insert("patch".into(), text?.into());
        }
        if !entry["patch"].is_string() {
            return Err(refuse("must have text in `patch`; write `patch: |` before it"));
        }
        let place = format!("entry {} of {file}", index + 1);
        patches.push(Patch { place, file: file.to_owned(), entry });
    }
    if patches.is_empty() {
        return Err(Rejection::of_file(file, "there are no patches in it"));
    }
    Ok(patches)
}

/// The files that its entries name. Its mistakes are left to [`read`].
pub fn paths_in(file: &str, bytes: &[u8]) -> Vec<String> {
    let entries = entries(file, bytes, Limits::default()).unwrap_or_default();
    entries.iter().filter_map(|entry| join(split(file).0, entry["path"].as_str()?)).collect()
}

/// A document is a list of entries, one entry, or a map with such a list under `patches`.
fn entries(file: &str, bytes: &[u8], limits: Limits) -> Result<Vec<Value>, Rejection> {
    refuse_if_encrypted(file, bytes)?;
    let of_document = |document: Value| match document {
        Value::Array(entries) => entries,
        Value::Object(ref map) if map.len() == 1 && document["patches"].is_array() => {
            document.items("patches").to_vec()
        }
        entry => vec![entry],
    };
    Ok(ManifestReader::new(limits).values(file, bytes)?.into_iter().flat_map(of_document).collect())
}

fn refuse_if_encrypted(file: &str, bytes: &[u8]) -> Result<(), Rejection> {
    if is_encrypted(bytes) {
        let why = "a patch is not decrypted; keep what is secret in a values file or a manifest";
        return Err(Rejection::of_file(file, why));
    }
    Ok(())
}
