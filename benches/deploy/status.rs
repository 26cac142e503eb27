//! What a status costs, and what checking every release costs a deploy.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::bundles::{APP, WIDE, config_map, deployment, yaml};
use crate::report::{at_most, median};
use crate::rig::{Landfall, Rig, seconds};

const RELEASES: usize = 1000;
/// So short an interval that the checks never stop.
const CHECKING: &str = "[status]\ninterval = '1s'";

pub async fn run(rig: &Rig) {
    of_a_wide_release(rig).await;
    of_many_releases(rig).await;
}

async fn of_a_wide_release(rig: &Rig) {
    let (landfall, namespace) = (rig.landfall("").await, rig.namespace().await);
    let (query, bundle) = (format!("namespace={namespace}&release=wide"), yaml(&WIDE.objects(1)));
    landfall.run(&query, bundle.clone()).await;
    rig.settle().await;
    let (mut deploys, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        deploys.push(seconds(landfall.run(&query, bundle.clone())).await);
        let began = Instant::now();
        let status = landfall.json(&format!("/v1/releases/default/{namespace}/wide/status")).await;
        statuses.push(began.elapsed().as_secs_f64());
        assert_eq!(json!([status["health"], status["drifted"]]), json!(["healthy", false]));
    }
    let (deploy, status) = (median(deploys), median(statuses));
    println!("- A status of Wide takes {status:.3} s, and an unchanged deploy {deploy:.3} s");
    at_most("Their ratio", status / deploy, "×", 1.0);
}

/// Each release is a Deployment and two ConfigMaps.
async fn of_many_releases(rig: &Rig) {
    let (mut landfall, namespace) = (rig.landfall("").await, rig.namespace().await);
    let install = async |index: usize| {
        let name = format!("app-{index}");
        let objects = [
            deployment(&name, "web:1"),
            config_map(&name, 1),
            config_map(&format!("{name}-more"), 1),
        ];
        landfall.run(&format!("namespace={namespace}&release={name}"), yaml(&objects)).await;
    };
    stream::iter(0..RELEASES).for_each_concurrent(16, install).await;

    restart(&mut landfall, CHECKING).await;
    let round = seconds(all_are_checked(&landfall, &namespace)).await;
    at_most("Checking 1,000 releases", round, " s", 10.0);
    at_most("Its peak memory", landfall.peak_memory(), " MB", 100.0);

    // In turns, so that a change in the machine's load falls on both.
    let (mut alone, mut beside) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        for (config, times) in [("", &mut alone), (CHECKING, &mut beside)] {
            restart(&mut landfall, config).await;
            times.push(install_app(rig, &landfall).await);
        }
    }
    let (alone, beside) = (median(alone), median(beside));
    println!("- Installing App takes {beside:.3} s beside the checks, and {alone:.3} s alone");
    at_most("That is slower by", beside / alone, "×", 1.5);
}

async fn all_are_checked(landfall: &Landfall, namespace: &str) {
    let began = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let list = landfall.json(&format!("/v1/releases?namespace={namespace}&limit=1000")).await;
        let is_healthy = |release: &&Value| release["status"]["health"] == "healthy";
        let healthy = list["items"].as_array().unwrap().iter().filter(is_healthy).count();
        if healthy == RELEASES {
            return;
        }
        assert!(began.elapsed() < Duration::from_mins(10), "only {healthy} are found healthy");
    }
}

async fn restart(landfall: &mut Landfall, config: &str) {
    landfall.server.folder.write("landfall.toml", config);
    landfall.server.restart().await;
}

async fn install_app(rig: &Rig, landfall: &Landfall) -> f64 {
    let query = format!("namespace={}&release=app", rig.namespace().await);
    let bundle = yaml(&APP.objects(1));
    // It warms the new server's connections and discovery.
    landfall.run(&format!("{query}&action=diff"), bundle.clone()).await;
    rig.settle().await;
    seconds(landfall.run(&query, bundle)).await
}
