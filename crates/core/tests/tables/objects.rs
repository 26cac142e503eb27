//! Objects and options for the tables, read as the server reads them.

use landfall_core::manifest::{Limits, Objects, Rejection, Upload};
use landfall_core::options::{BadOption, Manifests, Options, RawOptions};
use serde_json::{Value, json};

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// `object`, with the field at a dotted path set.
pub fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut object, |value, key| &mut value[key]) = value.into();
    object
}

pub fn config_map(name: &str, value: &str) -> Value {
    with(object("v1", "ConfigMap", name), "data.tide", value)
}

pub fn deployment(name: &str, image: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": format!("example.test/{image}"),
        "readinessProbe": {"tcpSocket": {"port": 80}},
    });
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    with(object("apps/v1", "Deployment", name), "spec", spec)
}

pub fn upload(body: impl Into<Vec<u8>>) -> Result<Upload, Rejection> {
    Upload::of_body(body.into().into(), &Limits::default())
}

/// The objects in a request's body.
pub fn read(body: impl Into<Vec<u8>>) -> Objects {
    let (bundle, _) =
        upload(body).unwrap().bundle(&Default::default(), "shop", Limits::default()).unwrap();
    bundle.into_objects().unwrap()
}

/// The options in a request's query and body.
pub fn options(query: &str, body: &str) -> Result<Options, BadOption> {
    let upload = upload(body).unwrap();
    let pairs = Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
    let mut given = RawOptions::from_query(&pairs, &["wait"])?;
    given.add_members(&upload.members)?;
    given.finish(if upload.has_files() { Manifests::Given } else { Manifests::Absent })
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in: {text}");
}
