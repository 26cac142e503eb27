//! The objects that the real Helm and kustomize make of `deploy/`.

use std::path::Path;

use landfall_core::manifest::plain_value;
use serde_json::{Value, json};

use crate::harness::process::Folder;
use crate::harness::tools::{self, run};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const CONFIG: &str = "[callers.admin]\nallow = ['read']\n";

pub fn read(file: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

pub fn yaml(text: &str) -> Value {
    plain_value(text.as_bytes()).unwrap()
}

fn objects(documents: &str) -> Vec<Value> {
    documents.split("\n---\n").map(yaml).collect()
}

/// Runs Helm on the chart, with `values` over the least that it needs.
pub fn helm(arguments: &str, values: &Value) -> Result<String, String> {
    let (folder, mut helm) = (Folder::new(), tools::command("helm"));
    helm.args(arguments.split_whitespace()).args(["deploy/chart", "--namespace=landfall"]);
    let least = json!({"image": {"repository": "landfall"}, "config": CONFIG});
    for (name, values) in [("least.json", &least), ("given.json", values)] {
        helm.arg("--values").arg(folder.write(name, values.to_string()));
    }
    run(helm.current_dir(ROOT))
}

pub fn chart(flags: &str, values: &Value) -> Vec<Value> {
    objects(&helm(&format!("template landfall {flags}"), values).unwrap())
}

/// An overlay, in which `deploy/` is that folder of the project.
pub fn overlay(kustomization: &Value) -> Vec<Value> {
    let folder = Folder::new();
    std::os::unix::fs::symlink(Path::new(ROOT).join("deploy"), folder.join("deploy")).unwrap();
    folder.write("kustomization.yaml", kustomization.to_string());
    objects(&run(tools::command("kustomize").arg("build").arg(folder.join(""))).unwrap())
}

pub fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    match all(objects, kind)[..] {
        [object] => object,
        ref others => panic!("there are {} of {kind}", others.len()),
    }
}

pub fn all<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

pub fn pod(objects: &[Value]) -> &Value {
    &only(objects, "Deployment")["spec"]["template"]
}
