//! What a job costs at the end of a long line.

use futures::{StreamExt, stream};
use serde_json::json;

use crate::harness::until;
use crate::report::at_most;
use crate::rig::{Landfall, Rig};
use crate::waiting::{stuck_job, unstick};

const BATCH: usize = 500;

/// Queues 5,000 jobs behind one that waits, and then lets them run.
pub async fn one_release(rig: &Rig) {
    let (landfall, namespace) = (rig.landfall("").await, rig.namespace().await);
    stuck_job(&landfall, &namespace, "web").await;
    let query = format!("namespace={namespace}&release=web");
    let (mut queueing, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..10 {
        let began = landfall.cpu_time();
        ends.push(queue_batch(&landfall, &query).await);
        queueing.push(cost(&landfall, began));
    }
    report("Queueing", &queueing);

    unstick(rig, &namespace, "web").await;
    let mut running = Vec::new();
    for end in ends {
        let began = landfall.cpu_time();
        assert_eq!(landfall.json(&format!("{end}/result?wait=10m")).await["state"], "succeeded");
        running.push(cost(&landfall, began));
    }
    // The first to run have the longest line behind them.
    running.reverse();
    report("Running", &running);
}

/// Returns the last job, once it knows whom it waits for.
async fn queue_batch(landfall: &Landfall, query: &str) -> String {
    let bundle =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}).to_string();
    stream::iter(1..BATCH)
        .for_each_concurrent(16, async |_| _ = landfall.submit(query, bundle.clone()).await)
        .await;
    let last = landfall.submit(query, bundle).await;
    until("the job to queue", async || {
        landfall.json(&last).await["queued_behind"].is_string().then_some(())
    })
    .await;
    last
}

fn cost(landfall: &Landfall, began: f64) -> f64 {
    (landfall.cpu_time() - began) * 1e3 / BATCH as f64
}

fn report(what: &str, costs: &[f64]) {
    let (short, long) = (costs[0], costs[costs.len() - 1]);
    println!(
        "- {what} a job: {short:.2} ms of processor time in a line of 500, and {long:.2} ms in one of 5,000"
    );
    at_most("That is more by", long / short, "×", 1.5);
}
