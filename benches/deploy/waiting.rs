//! What waiting costs: how soon a client learns of a result, and how waiting jobs slow others.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;

use crate::bundles::{APP, deployment, yaml};
use crate::harness::{node, until};
use crate::report::{at_most, median, quantile};
use crate::rig::{Landfall, Lines, Rig, seconds};
use crate::rivals::is_rolled_out;

/// Submits a Deployment whose pod does not start by itself, and returns once the job waits for it.
pub async fn stuck_job(landfall: &Landfall, namespace: &str, name: &str) -> String {
    let query = format!("namespace={namespace}&release={name}&timeout=1h");
    let job = landfall.submit(&query, deployment(name, "stuck:1").to_string()).await;
    landfall.is_waiting(&job).await;
    job
}

/// Makes the pod of a [`stuck_job`] ready.
pub async fn unstick(rig: &Rig, namespace: &str, name: &str) {
    let pods = format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app={name}");
    let pod = until("the pod to be scheduled", async || {
        Some(rig.api.get(&pods).await?["items"][0].clone())
            .filter(|pod| pod["spec"]["nodeName"].is_string())
    })
    .await;
    let status = json!({"status": node::status(&pod, Some("healthy"))});
    rig.api.send(Method::PATCH, &(node::path(&pod) + "/status"), &status).await;
}

pub async fn latency(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let namespace = rig.namespace().await;
    let mut delays = Vec::new();
    for index in 0..200 {
        let name = format!("web-{index}");
        let job = stuck_job(&landfall, &namespace, &name).await;
        let watch = format!(
            "/apis/apps/v1/namespaces/{namespace}/deployments?watch=true&resourceVersion=0&fieldSelector=metadata.name={name}"
        );
        let mut direct = Lines::of(rig.api.request(Method::GET, &watch)).await;
        let mut events = Lines::of(landfall.get(&format!("{job}/events"))).await;
        let seen = async {
            loop {
                let event: serde_json::Value =
                    serde_json::from_str(&direct.next().await.unwrap()).unwrap();
                if is_rolled_out(&event["object"]) {
                    return Instant::now();
                }
            }
        };
        let told = async {
            while events.next().await.unwrap() != "event: done" {}
            Instant::now()
        };
        let (seen, told, ()) = tokio::join!(seen, told, unstick(rig, &namespace, &name));
        assert_eq!(landfall.json(&job).await["verified"], true);
        delays.push(told.duration_since(seen).as_secs_f64() * 1e3);
    }
    at_most("From a direct watch to `done`, median of 200", median(delays.clone()), " ms", 20.0);
    at_most("The same, 99th percentile", quantile(delays, 0.99), " ms", 100.0);
}

pub async fn crowd(rig: &Rig) {
    let mut landfall = rig.landfall("").await;
    let namespace = rig.namespace().await;
    let others = watches(rig).await;
    let mut counts = Vec::new();
    for jobs in [0..10, 10..1000] {
        let wait =
            async |index| _ = stuck_job(&landfall, &namespace, &format!("web-{index}")).await;
        stream::iter(jobs).for_each_concurrent(16, wait).await;
        // A job watches pods and events only once it has waited for a second.
        tokio::time::sleep(Duration::from_secs(2)).await;
        rig.settle().await;
        counts.push(watches(rig).await - others);
    }
    println!("- Watches for 10 waiting jobs: {}", counts[0]);
    at_most("Watches for 1,000", counts[1], "", counts[0]);

    let crowded = new_deploy(rig, &landfall).await;
    let running = landfall.json("/v1/jobs?state=running&limit=1000").await;
    assert_eq!(running["items"].as_array().unwrap().len(), 1000);
    println!("- Peak memory: {:.0} MB", landfall.peak_memory());
    // Measured second, so that the cluster holds the same thousand Deployments both times.
    landfall.server.process.kill();
    let alone = new_deploy(rig, &rig.landfall("").await).await;
    println!("- Installing App takes {crowded:.3} s beside them, and {alone:.3} s alone");
    at_most("That is slower by", crowded / alone, "×", 1.5);
}

async fn new_deploy(rig: &Rig, landfall: &Landfall) -> f64 {
    let mut times = Vec::new();
    for _ in 0..5 {
        let query = format!("namespace={}", rig.namespace().await);
        let bundle = yaml(&APP.objects(1));
        rig.settle().await;
        times.push(seconds(landfall.run(&query, bundle)).await);
    }
    median(times)
}

/// How many watches within a namespace the API server has open, by its own count.
async fn watches(rig: &Rig) -> f64 {
    let mut samples = Vec::new();
    // One sample could fall between a watch's end and its renewal.
    for _ in 0..5 {
        let metrics = rig.api.request(Method::GET, "/metrics").send().await.unwrap();
        let metrics = metrics.text().await.unwrap();
        let gauges = metrics.lines().filter(|line| {
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains(r#"verb="WATCH""#)
                && !line.contains(r#"scope="cluster""#)
        });
        samples.push(gauges.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum());
    }
    median(samples)
}
