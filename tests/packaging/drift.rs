//! The chart and the Kustomize bases install the same server.

use serde_json::{Value, json};

use crate::render::{chart, overlay, pod};

const OPENSHIFT: &str = "--api-versions=security.openshift.io/v1";

#[test]
fn each_base_is_the_chart_with_some_values() {
    for (base, mut values) in [
        ("base", json!({})),
        ("namespaced", json!({"rbac": {"scope": "namespaces"}})),
        ("replicated", json!({"replicas": 3, "database": {"secretName": "landfall"}})),
    ] {
        values["secretName"] = "landfall".into();
        for (flags, components) in [("", json!([])), (OPENSHIFT, json!(["deploy/openshift"]))] {
            let resources = [format!("deploy/{base}")];
            let kustomization =
                json!({"namespace": "landfall", "resources": resources, "components": components});
            let (left, right) = (shared(overlay(&kustomization)), shared(chart(flags, &values)));
            assert!(left == right, "deploy/{base} {flags}:\n{left:#}\nThe chart:\n{right:#}");
        }
    }
}

#[test]
fn the_user_and_the_group_are_left_to_openshift_only() {
    for (flags, setting, expected) in [
        ("", json!("auto"), json!(10001)),
        (OPENSHIFT, json!("auto"), Value::Null),
        ("", json!(true), Value::Null),
        (OPENSHIFT, json!(false), json!(10001)),
    ] {
        let objects = chart(flags, &json!({"openshift": setting}));
        let context = &pod(&objects)["spec"]["securityContext"];
        for field in ["runAsUser", "runAsGroup", "fsGroup"] {
            assert_eq!(context[field], expected, "{field} with {flags} and {setting}");
        }
        assert_eq!(context["runAsNonRoot"], true);
    }
}

/// The objects, less what the two are meant to differ in.
fn shared(mut objects: Vec<Value>) -> Value {
    // Helm makes the namespace itself, and the bases have the configuration in the user's Secret.
    objects.retain(|object| object["kind"] != "Namespace" && object["kind"] != "ConfigMap");
    objects.sort_by_key(|object| object["kind"].to_string());
    for object in &mut objects {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| key == "name" || key == "namespace");
        if let Some(template) = object.pointer_mut("/spec/template") {
            trim_pod(template);
        }
        drop_instance_label(object);
    }
    // The chart's roles and bindings have their namespace in their names.
    serde_json::from_str(&json!(objects).to_string().replace("landfall-landfall", "landfall"))
        .unwrap()
}

fn trim_pod(template: &mut Value) {
    template["metadata"].as_object_mut().unwrap().remove("annotations");
    let container = template["spec"]["containers"][0].as_object_mut().unwrap();
    container.entry("imagePullPolicy").or_insert("IfNotPresent".into());
    let volumes = template["spec"]["volumes"].as_array_mut().unwrap();
    let config = volumes.iter_mut().find(|volume| volume["name"] == "config").unwrap();
    *config = json!({"name": "config"});
}

fn drop_instance_label(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.remove("app.kubernetes.io/instance");
            members.values_mut().for_each(drop_instance_label);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_instance_label),
        _ => {}
    }
}
