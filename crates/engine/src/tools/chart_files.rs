//! Checks and edits a chart's files, those of its packaged subcharts included.

use std::io::Read;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use landfall_core::manifest::{Files, Limits, Rejection, gzip};
use landfall_core::object::{json, size};
use serde_json::Value;

use super::error::Error;

/// Given a file's path within its own chart and its content, returns other content or `None`.
type Edit<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<Option<Vec<u8>>, Error>;

/// `path` is within the file's own chart.
pub(super) fn is_template(path: &str) -> bool {
    path.starts_with("templates/")
}

/// A file's path within the chart or subchart that it belongs to. A package's files are in a folder
/// under its own path.
pub(super) fn within_own_chart(path: &str) -> &str {
    let mut path = path;
    while let Some((name, inner)) =
        path.strip_prefix("charts/").and_then(|rest| rest.split_once('/'))
    {
        path = inner.split_once('/').filter(|_| name.ends_with(".tgz")).map_or(inner, |it| it.1);
    }
    path
}

/// The packages must have passed [`landfall_core::manifest::unpack_nested`], which bounds their size.
pub(super) fn edited(files: &Files, edit: Edit) -> Result<Files, Error> {
    let each = files.iter().map(|(path, bytes)| {
        Ok((path.clone(), edit_file(path, bytes, edit)?.unwrap_or_else(|| bytes.clone())))
    });
    each.collect()
}

fn edit_file(path: &str, bytes: &[u8], edit: Edit) -> Result<Option<Vec<u8>>, Error> {
    match within_own_chart(path) {
        package if package.starts_with("charts/") && package.ends_with(".tgz") => {
            edit_package(bytes, edit)
        }
        path => edit(path, bytes),
    }
}

fn edit_package(package: &[u8], edit: Edit) -> Result<Option<Vec<u8>>, Error> {
    let mut repacked = tar::Builder::new(Vec::new());
    let mut is_changed = false;
    for entry in tar::Archive::new(MultiGzDecoder::new(package)).entries()? {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let Some((_, inner)) =
            path.split_once('/').filter(|_| entry.header().entry_type().is_file())
        else {
            continue;
        };
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        let changed = edit_file(inner, &bytes, edit)?;
        is_changed |= changed.is_some();
        let bytes = changed.unwrap_or(bytes);
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        repacked.append_data(&mut header, path, &bytes[..])?;
    }
    if !is_changed {
        return Ok(None);
    }
    Ok(Some(gzip(&repacked.into_inner()?, Compression::fast())))
}

/// Refuses a values schema with a reference that Helm would load from a URL or a file.
pub(super) fn check_schema(path: &str, bytes: &[u8], limits: &Limits) -> Result<(), Error> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(());
    }
    if size::of_json(text) > limits.unpacked_bytes {
        return Err(Rejection::TooLarge(format!(
            "{path} is too large to check; raise `limits.unpacked_bytes`"
        ))
        .into());
    }
    let schema = json::parse(text.as_bytes())
        .map_err(|_| Rejection::of_file(path, "the schema is not valid JSON"))?;
    match outside_reference(&schema) {
        Some(reference) => Err(Error::Outside(format!(
            "{path} refers to the schema {}",
            landfall_core::text::shorten(reference, 200)
        ))),
        None => Ok(()),
    }
}

fn outside_reference(schema: &Value) -> Option<&str> {
    let is_standard = |uri: &str| {
        let draft = uri
            .trim_end_matches('#')
            .split_once("://json-schema.org/")
            .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        draft.is_some_and(|(_, draft)| draft.ends_with("schema"))
    };
    match schema {
        Value::Array(items) => items.iter().find_map(outside_reference),
        Value::Object(map) => {
            map.iter().find_map(|(key, value)| match (key.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Some(uri)) => {
                    (!uri.starts_with('#')).then_some(uri)
                }
                ("$schema", Some(uri)) => (!is_standard(uri)).then_some(uri),
                _ => outside_reference(value),
            })
        }
        _ => None,
    }
}
