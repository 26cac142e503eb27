//! From submit to result: each way of deploying, in turn, on one cluster.

use serde_json::Value;

use crate::bundles::{APP, Shape, yaml};
use crate::harness::process::Folder;
use crate::report::{at_least, check_target, median};
use crate::rig::{Landfall, Rig, seconds};
use crate::rivals;

/// Each step's name, and the version that it deploys.
const STEPS: [(&str, u32); 3] = [("install", 1), ("change", 2), ("unchanged", 2)];

#[derive(Clone, Copy)]
enum Way {
    Kubectl,
    Helm,
    /// Only the API requests that any tool must make.
    Floor,
    Landfall,
}

const WAYS: [Way; 4] = [Way::Kubectl, Way::Helm, Way::Floor, Way::Landfall];

/// `targets` says how many times faster than kubectl landfall is to be, at each step.
pub async fn run(rig: &Rig, shape: Shape, targets: [f64; 3]) {
    let landfall = rig.landfall("").await;
    // A warm-up, which fills each tool's discovery cache and the page cache.
    for way in WAYS {
        lap(rig, &landfall, way, Shape { services: 1, ..APP }).await;
    }
    println!(
        "| Seconds | kubectl | Helm | Floor | landfall | Faster than kubectl | Than Helm | Target |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut laps = WAYS.map(|_| Vec::new());
    // Each round begins with another way, since the cluster fills up as they go.
    for turn in (0..shape.rounds()).flat_map(|round| round..round + WAYS.len()) {
        let way = turn % WAYS.len();
        laps[way].push(lap(rig, &landfall, WAYS[way], shape).await);
    }
    let medians = |step: usize| {
        laps.each_ref().map(|laps| median(laps.iter().map(|lap| lap[step]).collect()))
    };
    for (step, ((name, _), target)) in STEPS.into_iter().zip(targets).enumerate() {
        let [kubectl, helm, floor, own] = medians(step);
        println!(
            "| {}, {name} | {kubectl:.3} | {helm:.3} | {floor:.3} | {own:.3} | {:.1}× | {:.1}× | {target}×: {} |",
            shape.name,
            kubectl / own,
            helm / own,
            check_target(kubectl / own >= target)
        );
    }
}

/// Both render the same templates, of 100 objects.
pub async fn unchanged_chart(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let objects = yaml(&Shape { name: "", services: 20, config_maps: 40 }.objects(1));
    let chart = Folder::new();
    chart.write("Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
    chart.write("values.yaml", "tag: 1");
    chart.write("templates/all.yaml", objects.replace("web:1", "web:{{ .Values.tag }}"));
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all(".", chart.join("")).unwrap();
    let archive = archive.into_inner().unwrap();

    let namespace = rig.namespace().await;
    let query = format!("namespace={}&release=bench", rig.namespace().await);
    let (mut helm, mut own) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        helm.push(seconds(async { rivals::helm(rig, &namespace, &chart.join("")) }).await);
        rig.settle().await;
        own.push(seconds(landfall.run(&query, archive.clone())).await);
        rig.settle().await;
    }
    // The first round has installed it.
    let (helm, own) = (median(helm.split_off(1)), median(own.split_off(1)));
    at_least(
        &format!("An unchanged chart takes {own:.2} s, and Helm {helm:.2} s"),
        helm / own,
        "×",
        3.0,
    );
}

/// Both give new pods to the same Deployments. Helm has no such command.
pub async fn restart(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let namespace = rig.namespace().await;
    let query = format!("namespace={namespace}&release=bench");
    let objects = APP.objects(1);
    landfall.run(&query, yaml(&objects)).await;
    let folder = Folder::new();
    let workloads = folder.write("workloads.yaml", yaml(&deployments(&objects)));

    let (mut kubectl, mut own) = (Vec::new(), Vec::new());
    for _ in 0..=APP.rounds() {
        rig.settle().await;
        kubectl.push(seconds(async { rivals::kubectl_restart(rig, &namespace, &workloads) }).await);
        rig.settle().await;
        let restart = async {
            let job = landfall.run(&format!("{query}&action=restart"), "").await;
            assert_eq!(job["summary"]["ready"], APP.services);
        };
        own.push(seconds(restart).await);
    }
    // The first round has warmed the caches.
    let (kubectl, own) = (median(kubectl.split_off(1)), median(own.split_off(1)));
    let what = format!("A restart of App takes {own:.2} s, and with kubectl {kubectl:.2} s");
    at_least(&what, kubectl / own, "×", 2.0);
}

fn deployments(objects: &[Value]) -> Vec<Value> {
    objects.iter().filter(|object| object["kind"] == "Deployment").cloned().collect()
}

/// The seconds of each step, in a new namespace.
async fn lap(rig: &Rig, landfall: &Landfall, way: Way, shape: Shape) -> Vec<f64> {
    let namespace = rig.namespace().await;
    let chart = Folder::new();
    chart.write("Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
    let mut times = Vec::new();
    let mut live = Vec::new();
    for (_, version) in STEPS {
        let objects = shape.objects(version);
        let is_changed = |(at, object): &(usize, &Value)| live.get(*at) != Some(*object);
        let changed: Vec<&Value> =
            objects.iter().enumerate().filter(is_changed).map(|(_, object)| object).collect();
        let workloads = chart.write("workloads.yaml", yaml(&deployments(&objects)));
        let text = yaml(&objects);
        let bundle = chart.write("templates/all.yaml", &text);
        rig.settle().await;
        let deploy = async {
            match way {
                Way::Kubectl => rivals::kubectl(rig, &namespace, &bundle, &workloads),
                Way::Helm => rivals::helm(rig, &namespace, &chart.join("")),
                Way::Floor => rivals::floor(rig, &namespace, &objects, &changed).await,
                Way::Landfall => {
                    let job =
                        landfall.run(&format!("namespace={namespace}&release=bench"), text).await;
                    assert_eq!(job["summary"]["unchanged"], objects.len() - changed.len());
                    assert_eq!(job["summary"]["ready"], objects.len());
                }
            }
        };
        times.push(seconds(deploy).await);
        live = objects;
    }
    times
}
