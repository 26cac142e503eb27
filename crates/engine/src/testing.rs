//! What the unit tests share.

use landfall_core::job::{Location, Resource, Row};
use landfall_core::manifest::{Manifest, plain_value};
use landfall_core::object::ObjectRef;
use serde_json::Value;

pub fn yaml(text: &str) -> Value {
    plain_value(text.as_bytes()).unwrap()
}

/// A job's row for an object in the namespace `shop`, with nothing planned.
pub fn row(api_version: &str, kind: &str, name: &str) -> Row {
    let object = ObjectRef {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: Some("shop".into()),
        name: name.into(),
    };
    Row { resource: Resource::new(object, None), checkpoint: Default::default() }
}

pub fn manifest(object: Value) -> Manifest {
    Manifest::new(object, Location { file: String::new(), line: 0 })
}
