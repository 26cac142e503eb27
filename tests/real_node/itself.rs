//! landfall as a pod, from `deploy/base`, with the pod's own credentials.

use std::path::Path;
use std::process::Command;

use crate::disk::SCRATCH;
use crate::manifests::installation;
use crate::scene::*;
use crate::tree::Tree;
use crate::tunnel::Tunnel;

pub const SCENARIOS: &[Scenario] = &[Scenario {
    module: module_path!(),
    name: "landfall_runs_as_a_pod_and_deploys_a_thousand_objects",
    is_essential: true,
    runs_alone: true,
    play: |scene| Box::pin(landfall_runs_as_a_pod_and_deploys_a_thousand_objects(scene)),
}];

/// As `deploy/Dockerfile` makes it, but for git, Helm and kustomize.
async fn push_image() {
    let (tree, program) = (Tree::empty(), "usr/local/bin/landfall");
    tree.install(Path::new(PROGRAM), program);
    run(Command::new("strip").arg(tree.root().join(program))).unwrap();
    let config = json!({
        "User": "10001:10001",
        "Env": ["LANDFALL_DATA_DIR=/data"],
        "Entrypoint": [format!("/{program}")],
        "Cmd": ["serve"],
    });
    NODE.registries.push("landfall", env!("CARGO_PKG_VERSION"), &tree.tar(), config).await;
}

async fn landfall_runs_as_a_pod_and_deploys_a_thousand_objects(s: &Scene) {
    push_image().await;
    let printed = run(Command::new(PROGRAM).arg("token")).unwrap();
    let (token, hash) = printed.split_once('\n').unwrap();
    let disk = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": SCRATCH},
        "claimRef": {"namespace": "NS", "name": "landfall"},
    });
    s.deploy("", object("v1", "PersistentVolume", "NS").with("spec", disk)).await;
    let config = format!("[callers.ci]\nallow = ['read', 'deploy']\n{hash}");
    let image = "images: [{name: landfall, newName: registry.test/landfall}]";
    let installed = s.deploy("path=test", installation("base", &s.ns, &config, image)).await;
    assert_eq!(installed["verified"], true);

    let inner = Tunnel::open(s, token).await;
    let maps: Value = (0..1000).map(|index| config_map(&format!("map-{index}"), "low")).collect();
    let job = inner.submit("release=wide&timeout=10m", maps).await;
    let job = job.end_within("10m").await.succeeded().counts(json!({"create": 1000}));
    assert_eq!(job["verified"], true);
    assert!(s.api.get(&format!("/api/v1/namespaces/{}/configmaps/map-999", s.ns)).await.is_some());
}
