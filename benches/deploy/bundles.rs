//! What the benchmarks deploy.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    /// Each is a Deployment, a Service and a ServiceAccount.
    pub services: usize,
    pub config_maps: usize,
}

pub const APP: Shape = Shape { name: "App", services: 12, config_maps: 0 };
pub const WIDE: Shape = Shape { name: "Wide", services: 10, config_maps: 970 };

impl Shape {
    /// How often it is raced. A small one is quick, and its times vary more.
    pub fn rounds(self) -> usize {
        if self.config_maps > 100 { 3 } else { 7 }
    }

    /// Two versions differ in every image and in 1% of the ConfigMaps.
    pub fn objects(self, version: u32) -> Vec<Value> {
        let services = (0..self.services).flat_map(|index| {
            let name = format!("web-{index}");
            let mut deployment = deployment(&name, &format!("web:{version}"));
            deployment["spec"]["template"]["spec"]["serviceAccountName"] = json!(name);
            let mut service = object("v1", "Service", &name);
            service["spec"] = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
            [object("v1", "ServiceAccount", &name), service, deployment]
        });
        let config_maps = (0..self.config_maps).map(|index| {
            config_map(&format!("settings-{index}"), if index % 100 == 0 { version } else { 0 })
        });
        services.chain(config_maps).collect()
    }
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// With 500 bytes of data.
pub fn config_map(name: &str, version: u32) -> Value {
    let mut object = object("v1", "ConfigMap", name);
    object["data"] = json!({"text": format!("{:.<500}", format!("{name} at version {version}"))});
    object
}

pub fn deployment(name: &str, image: &str) -> Value {
    let labels = json!({"app": name});
    let image = format!("example.test/{image}");
    let probe = json!({"tcpSocket": {"port": 80}});
    let pod = json!({"containers": [{"name": "main", "image": image, "readinessProbe": probe}]});
    let mut object = object("apps/v1", "Deployment", name);
    object["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    object
}

/// Ten CRDs with large schemas, which are the bulk of a monitoring stack such as kube-prometheus.
pub fn definitions() -> Vec<Value> {
    let record = |members: usize, member: Value| {
        let members: Value =
            (0..members).map(|at| (format!("field{at}"), member.clone())).collect();
        json!({"type": "object", "properties": members})
    };
    let leaf = json!({"type": "string", "description": "What this field is for. ".repeat(7)});
    let schema = record(14, record(14, record(11, leaf)));
    let definition = |index: usize| {
        let name = format!("gauge{index}s.bench.example.test");
        let mut object = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name);
        object["spec"] = json!({
            "group": "bench.example.test",
            "scope": "Namespaced",
            "names": {"kind": format!("Gauge{index}"), "plural": format!("gauge{index}s")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        object
    };
    (0..10).map(definition).collect()
}

pub fn yaml(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap()))
        .collect()
}

/// The API path of an object's collection.
pub fn collection(namespace: &str, object: &Value) -> String {
    let root = if object["apiVersion"] == "v1" { "/api/v1" } else { "/apis/apps/v1" };
    format!("{root}/namespaces/{namespace}/{}s", object["kind"].as_str().unwrap().to_lowercase())
}
