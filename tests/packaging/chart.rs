//! What the chart has beyond the bases. `tests/api/operations.rs` deploys it.

use serde_json::{Value, json};

use crate::render::{CONFIG, all, chart, helm, only, pod};

fn everything() -> Value {
    json!({
        "secretName": "keys",
        "replicas": 2,
        "database": {"secretName": "db-app", "secretKey": "uri"},
        "ingress": {"enabled": true, "host": "landfall.example.test"},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "serviceAccount": {"annotations": {"example.test/role": "deployer"}},
        "podLabels": {"example.test/identity": "true"},
        "extraEnv": [{"name": "LANDFALL_LOG", "value": "debug"}],
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "tolerations": [{"operator": "Exists"}],
    })
}

#[test]
fn helm_finds_nothing_to_warn_of() {
    for values in [json!({}), everything()] {
        helm("lint --strict", &values).unwrap();
    }
}

#[test]
fn values_that_cannot_work_are_refused_with_the_remedy() {
    for (values, words) in [
        (json!({"image": {"repository": ""}}), "where you have pushed the image"),
        (json!({"config": ""}), "--set-file config="),
        (json!({"config": "# [callers.admin]"}), "config has no caller"),
        (json!({"config": "[callers"}), "not valid TOML"),
        (json!({"replicas": 2}), "set database.secretName"),
        (json!({"database": {"secretName": "db"}}), "`sealing-key`"),
        (json!({"rbac": {"namespaces": ["shop"]}}), "set rbac.scope"),
        (json!({"serviceAccount": {"create": false}}), "set serviceAccount.name"),
        (json!({"ingress": {"enabled": true}}), "ingress.host is empty"),
        (json!({"replicaCount": 2}), "'replicaCount' not allowed"),
    ] {
        let said = helm("template landfall", &values).unwrap_err();
        assert!(said.contains(words), "{values}: {said}");
    }
}

#[test]
fn the_configuration_stays_text_and_makes_new_pods_only_if_it_cannot_be_reloaded() {
    let with = |more: &str| {
        let config = format!("{CONFIG}{more}");
        let objects = chart("", &json!({"config": config}));
        assert_eq!(only(&objects, "ConfigMap")["data"]["landfall.toml"], config);
        pod(&objects).clone()
    };
    assert_eq!(with(""), with("  # {{ .Release.Name }}: é\r\n[sources.shop]\ngit = 'shop.git'"));
    assert_ne!(with(""), with("[limits]\nobjects = 5"));
}

#[test]
fn probes_and_scrapes_use_tls_if_the_server_does() {
    let config = format!("{CONFIG}[tls]\ncert_file = 'tls.crt'\nkey_file = 'tls.key'");
    let objects = chart("", &json!({"config": config, "serviceMonitor": {"enabled": true}}));
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        assert_eq!(pod(&objects)["spec"]["containers"][0][probe]["httpGet"]["scheme"], "HTTPS");
    }
    assert_eq!(only(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["scheme"], "https");
}

#[test]
fn metrics_reach_prometheus_and_not_the_ingress_unless_asked() {
    let target = |objects: &[Value], name: &Value| {
        let ports = only(objects, "Service")["spec"]["ports"].as_array().unwrap();
        ports.iter().find(|port| port["name"] == *name).unwrap()["targetPort"].clone()
    };
    let reaches_the_server = |objects: &[Value], path: &str| {
        let routes = only(objects, "Ingress")["spec"]["rules"][0]["http"]["paths"].as_array();
        let fits = |route: &&Value| path.starts_with(route["path"].as_str().unwrap());
        let longest =
            routes.unwrap().iter().filter(fits).max_by_key(|it| it["path"].to_string().len());
        target(objects, &longest.unwrap()["backend"]["service"]["port"]["name"]) == "http"
    };
    let mut values = everything();
    let objects = chart("", &values);
    assert!(reaches_the_server(&objects, "/v1/jobs") && !reaches_the_server(&objects, "/metrics"));
    let monitor = only(&objects, "ServiceMonitor");
    assert_eq!(target(&objects, &monitor["spec"]["endpoints"][0]["port"]), "http");
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    for (label, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(only(&objects, "Service")["metadata"]["labels"][label], *value);
    }

    values["ingress"]["exposeMetrics"] = true.into();
    assert!(reaches_the_server(&chart("", &values), "/metrics"));
}

#[test]
fn what_a_workload_identity_needs_reaches_the_pod_and_its_account() {
    let (values, objects) = (everything(), chart("", &everything()));
    let account = only(&objects, "ServiceAccount");
    assert_eq!(account["metadata"]["annotations"], values["serviceAccount"]["annotations"]);
    assert_eq!(pod(&objects)["metadata"]["labels"]["example.test/identity"], "true");
    let spec = &pod(&objects)["spec"];
    for (list, name) in [
        (&spec["containers"][0]["env"], "extraEnv"),
        (&spec["containers"][0]["volumeMounts"], "extraVolumeMounts"),
        (&spec["volumes"], "extraVolumes"),
        (&spec["tolerations"], "tolerations"),
    ] {
        assert!(list.as_array().unwrap().contains(&values[name][0]), "{name}");
    }
}

#[test]
fn narrower_rights_have_nothing_cluster_wide() {
    for (rbac, expected) in [
        (json!({"scope": "namespaces", "namespaces": ["shop", "123"]}), json!(["shop", "123"])),
        (json!({"scope": "none"}), json!([])),
    ] {
        let objects = chart("", &json!({"rbac": rbac}));
        assert!(objects.iter().all(|object| object["metadata"]["namespace"].is_string()));
        let bindings = all(&objects, "RoleBinding").into_iter();
        assert_eq!(
            Value::from_iter(bindings.map(|it| it["metadata"]["namespace"].clone())),
            expected
        );
    }
}
