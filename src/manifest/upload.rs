//! Tells what a request's body is from its bytes, because curl labels everything as a form.

use base64::Engine;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use serde_with::{As, Same};

use super::{
    Bundle, Limits, ManifestReader, Rejection, Template, Tool, UnpackLimit, archive, encoding,
    folder,
};
use crate::object::size;

/// One file of an upload.
#[derive(Clone, Debug)]
pub struct Part {
    pub name: String,
    pub bytes: Bytes,
}

/// A request's body, taken apart but not yet parsed.
#[derive(Debug, Default)]
pub struct Upload {
    pub parts: Vec<Part>,
    /// Helm values.
    pub values: Vec<Part>,
    /// The options that the JSON form gives, repeats and all.
    pub members: Vec<(String, Value)>,
}

/// Undoes a gzip encoding, if there is one.
pub fn gunzip(name: &str, bytes: Bytes, limits: &Limits) -> Result<Bytes, Rejection> {
    inflated(name, bytes, &mut UnpackLimit::new(limits))
}

fn inflated(name: &str, bytes: Bytes, budget: &mut UnpackLimit) -> Result<Bytes, Rejection> {
    if archive::is_gzip(&bytes) {
        archive::inflate(name, &bytes, budget).map(Bytes::from)
    } else {
        Ok(bytes)
    }
}

impl Upload {
    /// A body that is not multipart: one file, or the JSON form.
    pub fn of_body(bytes: Bytes, limits: &Limits) -> Result<Self, Rejection> {
        Self::json_form(&bytes, limits).unwrap_or_else(|| {
            let part = (!bytes.is_empty()).then(|| Part { name: "body".to_owned(), bytes });
            Ok(Self { parts: Vec::from_iter(part), ..Self::default() })
        })
    }

    fn json_form(bytes: &[u8], limits: &Limits) -> Option<Result<Self, Rejection>> {
        #[derive(Deserialize)]
        struct Marks {
            #[serde(rename = "apiVersion")]
            api_version: Option<IgnoredAny>,
            kind: Option<IgnoredAny>,
        }

        let text =
            encoding::decode(bytes).ok().filter(|text| text.trim_start().starts_with('{'))?;
        let marks: Marks = serde_json::from_str(&text).ok()?;
        if marks.api_version.is_some() || marks.kind.is_some() {
            return None;
        }
        if let Err(too_large) = UnpackLimit::new(limits).spend(size::of_json(&text)) {
            return Some(Err(too_large));
        }
        let mut json = serde_json::Deserializer::from_str(&text);
        let members: Vec<(String, &RawValue)> =
            As::<serde_with::Map<Same, Same>>::deserialize(&mut json).ok()?;
        let mut upload = Self::default();
        for (name, raw) in members {
            let raw = raw.get();
            let files = match name.as_str() {
                "manifests" | "archive" => &mut upload.parts,
                "values" => &mut upload.values,
                _ => {
                    // No option is long, and what is not a scalar or a list of them is refused.
                    let value =
                        (raw.len() < 1 << 20).then(|| serde_json::from_str(raw).ok()).flatten();
                    upload.members.push((name, value.unwrap_or_else(|| Map::new().into())));
                    continue;
                }
            };
            if raw != "null" {
                let text = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned());
                let bytes = if name == "archive" { from_base64(&text) } else { Some(text.into()) };
                let Some(bytes) = bytes else {
                    return Some(Err(Rejection::of_file(
                        &name,
                        "expected a tar or zip archive in base64",
                    )));
                };
                files.push(Part { name, bytes: bytes.into() });
            }
        }
        Some(Ok(upload))
    }

    pub fn has_files(&self) -> bool {
        !self.parts.is_empty() || !self.values.is_empty()
    }

    /// Parses every part. `namespace` is that of objects naming none.
    pub fn into_bundle(
        self,
        path: Option<&str>,
        namespace: &str,
        limits: Limits,
    ) -> Result<Bundle, Rejection> {
        let mut reader = ManifestReader::new(limits);
        let values = read_values(&self.values, &mut reader)?;
        // Compressed bytes and what an archive holds each get the whole budget.
        let mut inflating = UnpackLimit::new(&limits);
        let mut unpacking = UnpackLimit::new(&limits);
        let mut template = None::<Template>;
        let mut saw_archive = false;
        let first = self.parts.first().map_or("body", |part| &part.name).to_owned();
        for Part { name, bytes } in self.parts {
            if bytes.is_empty() {
                return Err(Rejection::of_file(&name, "the file is empty"));
            }
            let bytes = inflated(&name, bytes, &mut inflating)?;
            if !archive::is_archive(&bytes) {
                reader.read(&name, &bytes)?;
                continue;
            }
            saw_archive = true;
            let files = archive::unpack(&name, &bytes, &mut unpacking)?;
            drop(bytes);
            if let Some(found) = folder::read(&name, files, path, &mut reader)?
                && template.replace(found).is_some()
            {
                return Err(Rejection::of_file(
                    &name,
                    "a job can render one chart or kustomization, and this is the second",
                ));
            }
        }
        if path.is_some() && !saw_archive {
            return Err(Rejection::of_file(
                &first,
                "`path` names a folder in a tar or zip archive, and none was sent",
            ));
        }
        match &mut template {
            Some(chart) if chart.tool == Tool::Helm => chart.values = values,
            _ if self.values.is_empty() => {}
            _ => {
                return Err(Rejection::of_file(
                    "values",
                    "values are for a Helm chart, and none was sent",
                ));
            }
        }
        let objects = reader.finish(namespace)?;
        if let Some(template) = template {
            return Ok(Bundle::Template { template, beside: objects });
        }
        if objects.manifests.is_empty() {
            return Err(Rejection::of_file(
                &first,
                "there are no objects in it; to remove a whole release, use action=delete with all=true",
            ));
        }
        Ok(Bundle::Objects(objects))
    }
}

/// `base64` breaks its output into lines.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD.decode(text.replace(['\n', '\r'], "")).ok()
}

fn read_values(parts: &[Part], reader: &mut ManifestReader) -> Result<Vec<Value>, Rejection> {
    let mut values = Vec::new();
    for part in parts {
        values.extend(reader.values(&part.name, &part.bytes)?);
        if !values.iter().all(Value::is_object) {
            return Err(Rejection::of_file(&part.name, "Helm values must be a map"));
        }
    }
    Ok(values)
}
