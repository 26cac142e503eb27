//! Manifests for tests to send.

use std::io::Write;

use serde_json::{Value, json};

/// A file of `tests/cases`, such as `wait-paused/1`.
pub fn case(name: &str) -> String {
    String::from_utf8(case_bytes(name)).unwrap()
}

pub fn case_bytes(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/cases/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub trait Manifest {
    /// The same, with the field at a dotted path set. A number in the path is a list's index.
    fn with(self, path: &str, value: impl serde::Serialize) -> Value;
    fn annotated(self, key: &str, value: &str) -> Value;
}

impl Manifest for Value {
    fn with(mut self, path: &str, value: impl serde::Serialize) -> Value {
        *path.split('.').fold(&mut self, |value, key| match key.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[key],
        }) = json!(value);
        self
    }

    fn annotated(mut self, key: &str, value: &str) -> Value {
        self["metadata"]["annotations"][key] = value.into();
        self
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name).with("data.tide", value)
}

pub fn secret(name: &str, value: &str) -> Value {
    object("v1", "Secret", name).with("stringData.word", value)
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name)
        .with("spec", json!({"selector": {"app": name}, "ports": [{"port": 80}]}))
}

pub fn pvc(name: &str) -> Value {
    let spec = json!({"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).with("spec", spec)
}

fn pod_spec(image: &str) -> Value {
    let image = format!("example.test/{image}");
    // Without a probe, each deploy would wait for the container to settle.
    let probe = json!({"tcpSocket": {"port": 80}});
    json!({"containers": [{"name": "main", "image": image, "readinessProbe": probe}]})
}

pub fn pod(name: &str, image: &str) -> Value {
    object("v1", "Pod", name).with("spec", pod_spec(image))
}

/// A Deployment, StatefulSet, DaemonSet or ReplicaSet.
pub fn workload(kind: &str, name: &str, image: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(image)});
    object("apps/v1", kind, name)
        .with("spec", json!({"selector": {"matchLabels": {"app": name}}, "template": template}))
}

pub fn deployment(name: &str, image: &str) -> Value {
    workload("Deployment", name, image)
}

/// The same pod or workload with no readiness probe.
pub fn unprobed(mut object: Value) -> Value {
    let spec = if object["kind"] == "Pod" { "/spec" } else { "/spec/template/spec" };
    let container = object.pointer_mut(&format!("{spec}/containers/0")).unwrap();
    container.as_object_mut().unwrap().remove("readinessProbe");
    object
}

pub fn job(name: &str, image: &str) -> Value {
    object("batch/v1", "Job", name)
        .with("spec.backoffLimit", 0)
        .with("spec.template.spec", pod_spec(image).with("restartPolicy", "Never"))
}

/// A CRD in a group of the test's own, with a status, that takes any fields.
pub fn widget_crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": "NS.example.test", "scope": "Namespaced", "names": names, "versions": [version]});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.NS.example.test")
        .with("spec", spec)
}

pub fn widget(name: &str) -> Value {
    object("NS.example.test/v1", "Widget", name).with("spec.size", 1)
}

pub fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    archive(files).into_inner().unwrap()
}

fn archive(files: &[(&str, &str)]) -> tar::Builder<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    archive
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `deploy/`, with an overlay `test` that moves one of its folders to another namespace.
/// `config` is the server's configuration, and `more` is added to the overlay.
pub fn installation(folder: &str, namespace: &str, config: &str, more: &str) -> Vec<u8> {
    let overlay = format!(
        "{more}\nnamespace: {namespace}\nresources: [../deploy/{folder}]\nsecretGenerator: [{{name: landfall, files: [landfall.toml], literals: [database-url=unused], options: {{disableNameSuffixHash: true}}}}]"
    );
    let mut archive =
        archive(&[("test/kustomization.yaml", &overlay), ("test/landfall.toml", config)]);
    archive.append_dir_all("deploy", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy")).unwrap();
    archive.into_inner().unwrap()
}
