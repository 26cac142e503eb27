//! What preflight adds to a deploy: the same steps with it and without, in turns.

use crate::bundles::{APP, Shape, WIDE, yaml};
use crate::link::Link;
use crate::report::{at_most, median};
use crate::rig::{Landfall, Rig, seconds};

const ONE: Shape = Shape { name: "One service", services: 1, config_maps: 2 };
const ROUND_TRIP_MS: u64 = 400;

pub async fn cost(rig: &Rig) {
    let landfall = rig.landfall("").await;
    for (shape, rounds) in [(ONE, 41), (APP, 21), (WIDE, 9)] {
        let [change, unchanged] = medians(rig, &landfall, shape, rounds).await;
        for (step, [with, without]) in [("change", change), ("unchanged", unchanged)] {
            let what = format!(
                "{}, {step}: {:.1} ms, and {:.1} without",
                shape.name,
                with * 1e3,
                without * 1e3
            );
            at_most(&what, (with / without - 1.0) * 100.0, "% more", 10.0);
        }
    }

    let link = Link::to(&rig.cluster.url, ROUND_TRIP_MS).await;
    let [change, unchanged] = medians(rig, &rig.landfall_over(&link).await, APP, 3).await;
    for (step, [with, without], target) in [("change", change, 1.0), ("unchanged", unchanged, 0.0)]
    {
        let added = (with - without) * 1e3 / ROUND_TRIP_MS as f64;
        at_most(
            &format!("App, {step}: {added:.2} more round trips, so"),
            added.round().abs(),
            "",
            target,
        );
    }
}

/// For a change and for an unchanged deploy, the seconds with preflight and without.
async fn medians(rig: &Rig, landfall: &Landfall, shape: Shape, rounds: u32) -> [[f64; 2]; 2] {
    let mut queries = Vec::new();
    for preflight in [true, false] {
        let query =
            format!("namespace={}&release=bench&preflight={preflight}", rig.namespace().await);
        landfall.run(&query, yaml(&shape.objects(0))).await;
        queries.push(query);
    }
    let mut times: [[Vec<f64>; 2]; 2] = Default::default();
    for version in 1..=rounds {
        let bundle = yaml(&shape.objects(version));
        let first = version as usize % 2;
        for side in [first, 1 - first] {
            for step in &mut times {
                rig.settle().await;
                step[side].push(seconds(landfall.run(&queries[side], bundle.clone())).await);
            }
        }
    }
    times.map(|step| step.map(median))
}
