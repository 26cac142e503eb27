//! Memory and time: at rest, and for large bundles.

use std::time::{Duration, Instant};

use crate::bundles::{Shape, definitions, yaml};
use crate::harness::https;
use crate::harness::process::Process;
use crate::report::{at_most, median};
use crate::rig::{Rig, seconds};

pub async fn idle(rig: &Rig) {
    let http = https::client();
    let mut times = Vec::new();
    rig.settle().await;
    for _ in 0..5 {
        let mut setup = rig.setup("");
        let url = format!("{}/readyz", setup.url());
        let began = Instant::now();
        let mut process = Process::spawn(&mut setup.command, &setup.folder.join("server.log"));
        while !http.get(&url).send().await.is_ok_and(|answer| answer.status().is_success()) {
            process.assert_running();
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    at_most("From start to ready, with a new database", median(times), " ms", 200.0);
    let landfall = rig.landfall("").await;
    landfall.json("/v1/jobs").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    at_most("Memory when idle", landfall.peak_memory(), " MB", 35.0);
}

pub async fn scale(rig: &Rig) {
    let mut costs = Vec::new();
    for config_maps in [1000, 10_000] {
        let bundle = yaml(&Shape { name: "", services: 0, config_maps }.objects(1));
        let mut times = Vec::new();
        let mut peaks = Vec::new();
        for _ in 0..3 {
            let landfall = rig.landfall("").await;
            let query = format!("namespace={}&release=bench", rig.namespace().await);
            rig.settle().await;
            times.push(seconds(landfall.run(&query, bundle.clone())).await);
            peaks.push(landfall.peak_memory());
        }
        let time = median(times);
        let peak = median(peaks);
        println!("- Installing {config_maps} ConfigMaps: {time:.2} s, {peak:.0} MB");
        costs.push((time, peak));
    }
    at_most("Ten times the objects take, in time", costs[1].0 / costs[0].0, "×", 12.0);
    at_most("And in memory", costs[1].1 / costs[0].1, "×", 12.0);
}

/// Deploys the folder that `LANDFALL_BENCH_BUNDLE` names, or else generated CRDs.
pub async fn large_bundle(rig: &Rig) {
    let bundle = match std::env::var_os("LANDFALL_BENCH_BUNDLE") {
        Some(folder) => {
            let mut archive = tar::Builder::new(Vec::new());
            archive.append_dir_all(".", folder).unwrap();
            archive.into_inner().unwrap()
        }
        None => yaml(&definitions()).into_bytes(),
    };
    let landfall = rig.landfall("").await;
    let megabytes = bundle.len() as f64 / 1e6;
    for (step, action) in [("install", "apply"), ("unchanged", "apply"), ("diff", "diff")] {
        let query = format!("action={action}&release=large");
        let time = seconds(landfall.run(&query, bundle.clone())).await;
        let what = format!("A {megabytes:.1} MB bundle, {step} in {time:.2} s; peak memory so far");
        at_most(&what, landfall.peak_memory(), " MB", 150.0);
    }
}
