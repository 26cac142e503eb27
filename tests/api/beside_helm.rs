//! The same charts through their whole life under Helm and under landfall, with the clusters compared.

use std::collections::BTreeMap;

use crate::shell::exits;
use crate::world::*;

const KINDS: &str = "deployments,statefulsets,services,configmaps,secrets,serviceaccounts,jobs,poddisruptionbudgets";

/// Each step, as Helm's command and as landfall's.
const STEPS: [(&str, &str); 5] = [
    ("upgrade --install --wait app CHART", "deploy -f CHART --prune"),
    ("upgrade --install --wait app CHART", "deploy -f CHART --prune"),
    (
        "upgrade --wait app CHART -f CHART/../values-2.yaml",
        "deploy -f CHART --prune --values CHART/../values-2.yaml",
    ),
    ("rollback --wait app", "rollback"),
    ("uninstall --wait app", "delete --all"),
];

/// The namespace's objects by name, less what the cluster or the tool adds. A generated password is
/// replaced by the number of passwords seen before it.
async fn contents(w: &World, passwords: &mut Vec<Value>) -> BTreeMap<String, Value> {
    let listed = w
        .kubectl(
            &format!("get {KINDS} --field-selector=metadata.name!=kube-root-ca.crt -o json"),
            "",
        )
        .await;
    let mut listed: Value = serde_json::from_str(&listed.replace(&w.ns, "NS")).unwrap();
    let mut contents = BTreeMap::new();
    for object in listed["items"].as_array_mut().unwrap() {
        let name = format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
        if object["type"] == "helm.sh/release.v1" || name == "ServiceAccount/default" {
            continue;
        }
        let has_run = object["status"]["succeeded"].clone();
        for pointer in ["/metadata", "/status", "/spec/clusterIP", "/spec/clusterIPs"] {
            object.pointer_mut(pointer).map(Value::take);
        }
        if object["kind"] == "Job" {
            *object = json!([object["spec"]["template"]["spec"], has_run]);
        } else if let Some(password) = object.pointer_mut("/data/password") {
            if !passwords.contains(password) {
                passwords.push(password.clone());
            }
            *password = json!(passwords.iter().position(|seen| seen == password));
        }
        contents.insert(name, object.take());
    }
    contents
}

async fn compare(case: &str) {
    let (helm, landfall) = tokio::join!(World::new(), World::new());
    let mut passwords = [Vec::new(), Vec::new()];
    for (theirs, ours) in STEPS {
        let command = |text: String| text.replace("CHART", &format!("$CASES/{case}/chart"));
        let (theirs, ours) = (
            command(format!("helm {theirs} -n NS")),
            command(format!("landfall {ours} -n NS --release app")),
        );
        tokio::join!(exits(&helm, 0, &theirs), exits(&landfall, 0, &ours));
        let expected = contents(&helm, &mut passwords[0]).await;
        assert_eq!(contents(&landfall, &mut passwords[1]).await, expected, "after {ours}");
        assert!(!expected.is_empty(), "even a delete leaves something to compare");
    }
}

#[tokio::test]
async fn a_database_chart_leaves_the_cluster_as_helm_does() {
    compare("beside-helm-database").await;
}

#[tokio::test]
async fn a_chart_with_every_hook_leaves_the_cluster_as_helm_does() {
    compare("beside-helm-hooks").await;
}
