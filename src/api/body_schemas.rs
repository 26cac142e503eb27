//! The forms of a submission's body, for the specification.

#![expect(dead_code, reason = "they only describe the body, which is parsed with its line numbers")]

use landfall_core::options::Options;
use serde_json::Value;
use utoipa::ToSchema;

/// The typed form of a submission, for generated clients.
#[derive(ToSchema, serde::Serialize)]
pub struct JobRequest {
    #[serde(flatten)]
    options: Options,
    /// YAML or JSON text, or an array of objects.
    #[schema(value_type = Option<Manifests>)]
    manifests: Option<Value>,
    /// A tar, tar.gz or zip of a folder, an overlay or a chart, in base64.
    #[schema(format = Byte)]
    archive: Option<String>,
    /// Helm values, as YAML text or as an object.
    #[schema(value_type = Option<Values>)]
    values: Option<Value>,
}

/// YAML or JSON text, or an array of objects.
#[derive(ToSchema, serde::Serialize)]
#[serde(untagged)]
enum Manifests {
    #[schema(example = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: tides\n")]
    Text(String),
    Objects(Vec<serde_json::Map<String, Value>>),
}

/// YAML text, or an object.
#[derive(ToSchema, serde::Serialize)]
#[serde(untagged)]
enum Values {
    Text(String),
    Object(serde_json::Map<String, Value>),
}

/// A file's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(Vec<u8>);

#[derive(ToSchema)]
pub struct Form {
    /// Manifests or archives. The field may have any other name.
    file: Vec<File>,
    /// Helm values; later files win.
    values: Option<Vec<File>>,
    /// Files of Kustomize `patches` entries, which are applied after rendering.
    patch: Option<Vec<File>>,
}
