//! How long each command of the client takes, beside the command of Helm or kubectl that does the same.

use std::process::Command;

use super::site::Site;
use crate::bundles::{config_map, yaml};
use crate::report::{check_target, median};
use crate::rig::seconds;
use crate::rivals;

const ROUNDS: usize = 5;
const TIMES_FASTER: f64 = 2.0;
/// In milliseconds, for a command that has no peer.
const TARGET: f64 = 500.0;

/// landfall's arguments, and its peer's. `PLAN` is a new job that awaits approval, and `NEW` differs each time.
/// Those that only read come first, since the others lengthen the history.
const COMMANDS: [(&str, &str); 30] = [
    ("releases", "helm list --max 0"),
    ("status bench", "helm status bench"),
    ("history bench", "helm history bench"),
    ("manifests bench", "helm get manifest bench"),
    ("values bench", "helm get values bench"),
    ("pods bench", "kubectl get pods"),
    ("logs bench --tail 1000", "kubectl logs --selector app --prefix --tail 1000"),
    ("jobs", ""),
    ("logs JOB", ""),
    ("whoami", ""),
    ("context", ""),
    ("freeze", ""),
    ("token", ""),
    ("openapi", ""),
    ("import APPLICATIONS", ""),
    ("completions bash", "helm completion bash"),
    (
        "diff bench -f CHART --values VALUES --set note=NEW",
        "helm upgrade bench CHART --values VALUES --set note=NEW --dry-run=server",
    ),
    (
        "wait deploy --all --namespace NAMESPACE",
        "kubectl wait deploy --all --for condition=Available",
    ),
    (
        "apply bench -f CHART --values VALUES --set note=NEW",
        "helm upgrade bench CHART --values VALUES --set note=NEW",
    ),
    (
        "deploy bench -f CHART --values VALUES --set note=NEW",
        "helm upgrade bench CHART --values VALUES --set note=NEW --wait",
    ),
    (
        "deploy bench --from current --set note=NEW",
        "helm upgrade bench CHART --reuse-values --set note=NEW --wait",
    ),
    ("rollback bench", "helm rollback bench --wait"),
    ("restore --only bench", ""),
    ("approve PLAN", ""),
    ("reject PLAN", ""),
    ("cancel PLAN", ""),
    ("retry JOB --detach", ""),
    ("sync push", ""),
    (
        "promote default/NAMESPACE/bench --namespace elsewhere --create-namespace --approval --detach",
        "",
    ),
    ("delete SPARE", "helm uninstall SPARE --wait"),
];

pub async fn time(sites: &[Site<'_>; 2]) {
    println!("| Milliseconds, landfall and its peer | Small | Large | Peer | Target |");
    println!("|---|---|---|---|---|");
    for (own, peer) in COMMANDS {
        let times = [race(&sites[0], own, peer).await, race(&sites[1], own, peer).await];
        let is_met = |(own, peer): (f64, Option<f64>)| {
            peer.map_or(own <= TARGET, |peer| peer / own >= TIMES_FASTER)
        };
        let [small, large] = times.map(|(own, peer)| match peer {
            Some(peer) => format!("{own:.0} and {peer:.0}: {:.1}×", peer / own),
            None => format!("{own:.0}"),
        });
        let verdict = check_target(times.into_iter().all(is_met));
        println!("| `{own}` | {small} | {large} | {peer} | {verdict} |");
    }
}

/// They take turns, after a round that warms every cache.
async fn race(site: &Site<'_>, own: &str, peer: &str) -> (f64, Option<f64>) {
    let (mut own_times, mut peer_times) = (Vec::new(), Vec::new());
    for _ in 0..=ROUNDS {
        own_times.push(time_of(site, &format!("landfall {own}")).await);
        if !peer.is_empty() {
            peer_times.push(time_of(site, peer).await);
        }
    }
    let warm = |mut times: Vec<f64>| median(times.split_off(1));
    (warm(own_times), (!peer.is_empty()).then(|| warm(peer_times)))
}

async fn time_of(site: &Site<'_>, line: &str) -> f64 {
    let program = line.split(' ').next().unwrap();
    let mut line = line.replace("NEW", &format!("n{}", fastrand::u32(..)));
    if line.contains("PLAN") {
        line = line.replace("PLAN", &site.plan().await);
    }
    if line.contains("SPARE") {
        line = line.replace("SPARE", &install_spare(site, program).await);
    }
    let mut command = command(site, &line);
    // A diff that finds differences ends with 1.
    let codes = if line.starts_with("landfall diff") { [1] } else { [0] };
    let time = seconds(async { rivals::run(&mut command, &codes) }).await;
    site.await_jobs().await;
    time * 1e3
}

fn command(site: &Site<'_>, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = match words.next() {
        Some("helm") => rivals::helm_command(site.rig, &site.helm_namespace),
        Some("kubectl") => {
            let mut kubectl = site.rig.cluster.kubectl();
            kubectl.args(["--namespace", &site.namespace]);
            kubectl
        }
        _ => site.landfall.client(),
    };
    command.args(words.map(|word| match word {
        "CHART" => site.chart().into_os_string(),
        "VALUES" => site.values().into_os_string(),
        "APPLICATIONS" => site.applications().into_os_string(),
        "JOB" => site.install.clone().into(),
        _ => word.replace("NAMESPACE", &site.namespace).into(),
    }));
    command
}

/// A release of 20 ConfigMaps, to be deleted.
async fn install_spare(site: &Site<'_>, program: &str) -> String {
    let name = format!("spare-{}", fastrand::u32(..));
    let maps = (0..20).map(|at| config_map(&format!("{name}-{at}"), 1));
    let manifests = yaml(&Vec::from_iter(maps));
    if program == "helm" {
        site.files.write("spare/Chart.yaml", "apiVersion: v2\nname: spare\nversion: 1.0.0\n");
        site.files.write("spare/templates/all.yaml", manifests);
        let mut helm = rivals::helm_command(site.rig, &site.helm_namespace);
        rivals::run(helm.args(["install", &name]).arg(site.files.join("spare")), &[0]);
    } else {
        site.landfall.run(&format!("namespace={}&release={name}", site.namespace), manifests).await;
    }
    name
}
