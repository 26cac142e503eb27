//! The same charts through their whole life under Helm and under landfall, with the clusters compared.

use std::collections::BTreeMap;

use crate::chart::settings;
use crate::harness::tools;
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

#[tokio::test]
async fn set_gives_every_type_of_value_as_helm_does_and_keeps_it_in_a_promotion() {
    const TYPES: &str = r#"{{- define "types" }}
{{- if kindIs "map" . }}{ {{- range $key, $item := . }}{{ $key }}={{ template "types" $item }};{{ end }}}
{{- else if kindIs "slice" . }}[{{ range . }}{{ template "types" . }};{{ end }}]
{{- else }}{{ printf "%T:%v" . . }}{{ end }}
{{- end }}"#;
    let shown =
        |name: &str| settings("ConfigMap", name, r#"all: {{ include "types" .Values | quote }}"#);
    let files = [
        ("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}".to_owned()),
        ("values.yaml", "{own: 10485760, dropped: 1, global: {own: 2}}".to_owned()),
        ("templates/_types.tpl", TYPES.to_owned()),
        ("templates/main.yaml", shown("top")),
        ("charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}".to_owned()),
        ("charts/sub/templates/main.yaml", shown("sub")),
        (
            "charts/sub/charts/deep/Chart.yaml",
            "{apiVersion: v2, name: deep, version: 1.0.0}".to_owned(),
        ),
        ("charts/sub/charts/deep/templates/main.yaml", shown("deep")),
    ];
    let sets = [
        "tag=40718352,zero=0,minus=-5,plus=+5,padded=007,minusPadded=-007,exact=9007199254740993",
        "huge=99999999999999999999,float=1.5,power=1e3,hex=0x10,yes=yes,flag=True,none=null,empty=",
        "dropped=null,twice=1,twice=x,again=x,again=2,list={1,a,true,null},blank={},brackets=[]",
        "holes[2]=3,deep[0][1]=4,maps[0].port=8080,file[1]=20000000,a\\.b=5,mixed.set=6",
        "global.size=30000000,global.list={7},sub.size=40000000,sub.global.near=8,sub.deep.size=9",
    ];
    let values = "{file: [1, 2, 3], mixed: {own: 50000000}}";

    let w = World::new().await;
    let mut chart = Chart::of("");
    for (path, text) in &files {
        w.files.write(&format!("chart/{path}"), text);
        chart = chart.with(path, text);
    }
    let mut helm = tools::command("helm");
    helm.arg("template")
        .arg(w.files.join("chart"))
        .arg("-f")
        .arg(w.files.write("values.yaml", values));
    helm.args(sets.iter().flat_map(|set| ["--set", set])).args(["--set-string", "text=12"]);
    let by_helm = tools::run(&mut helm).unwrap();
    assert_has(&by_helm, "tag=int64:40718352");

    let mut query = form_urlencoded::Serializer::new("set_string=text=12".to_owned());
    let query = query.extend_pairs(sets.map(|set| ("set", set))).finish();
    chart.deploy(&w, &query, values).await;
    w.deploy("namespace=NS-prod&create_namespace=true&release=app&from=default/NS/app", "").await;
    for namespace in ["NS", "NS-prod"] {
        for name in ["top", "sub", "deep"] {
            let live = w.live(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await;
            assert_has(&by_helm, &format!("all: {}\n", live["data"]["all"]));
        }
    }
}
