//! How the database grows with deploys, and whether its size slows them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use crate::bundles::{Shape, config_map, yaml};
use crate::harness::until;
use crate::report::{at_most, median};
use crate::rig::{Landfall, Rig, seconds};

/// 50 ConfigMaps, each with one text of 100 KB that does not compress. Versions differ in one byte of each.
fn bundle(version: u8) -> String {
    let mut random = fastrand::Rng::with_seed(5);
    let object = |index: usize| {
        let mut bytes = vec![0; 75_000];
        random.fill(&mut bytes);
        bytes[37_502] = version;
        let mut object = config_map(&format!("settings-{index}"), 0);
        object["data"] = json!({"text": STANDARD.encode(bytes)});
        object
    };
    yaml(&(0..50).map(object).collect::<Vec<Value>>())
}

pub async fn growth(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let query = format!("namespace={}&release=bench", rig.namespace().await);
    landfall.run(&query, bundle(0)).await;
    let mut last = bytes_in_use(&landfall).await;
    println!("- Installing 5 MB stores {:.1} MB, with its baselines", last / 1e6);
    for (what, versions, most) in [
        ("unchanged", [0, 0, 0], 100.0),
        ("with one byte of each object changed", [1, 2, 3], 4000.0),
    ] {
        for version in versions {
            landfall.run(&query, bundle(version)).await;
        }
        let now = bytes_in_use(&landfall).await;
        at_most(&format!("Stored for each deploy {what}"), (now - last) / 3e3, " KB", most);
        last = now;
    }
}

/// SQLite's pages that are not free, once all is compacted.
async fn bytes_in_use(landfall: &Landfall) -> f64 {
    const IS_COMPACTED: &str = "SELECT NOT EXISTS (SELECT 1 FROM bundles WHERE chunk_list IS NULL) \
        AND NOT EXISTS (SELECT 1 FROM diffs WHERE chunk_list IS NULL)";
    const IN_USE: &str = "SELECT (page_count - freelist_count) * page_size \
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let url = format!("sqlite://{}", landfall.server.data_dir().join("landfall.db").display());
    let mut db = SqliteConnection::connect(&url).await.unwrap();
    until("compaction", async || {
        sqlx::query_scalar::<_, bool>(IS_COMPACTED).fetch_one(&mut db).await.unwrap().then_some(())
    })
    .await;
    sqlx::query_scalar::<_, i64>(IN_USE).fetch_one(&mut db).await.unwrap() as f64
}

/// All releases are in one namespace, and have objects of the same kind.
pub async fn among_releases(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let namespace = rig.namespace().await;
    let query = format!("namespace={namespace}&release=bench&prune=true");
    let bundle = yaml(&Shape { name: "", services: 1, config_maps: 2 }.objects(1));
    landfall.run(&query, bundle.clone()).await;
    let mut medians = Vec::new();
    for others in [0..100, 100..1000, 1000..10_000] {
        let install = async |index: usize| {
            let name = format!("other-{index}");
            landfall
                .run(
                    &format!("namespace={namespace}&release={name}"),
                    config_map(&name, 1).to_string(),
                )
                .await;
        };
        stream::iter(others).for_each_concurrent(32, install).await;
        rig.settle().await;
        let mut times = Vec::new();
        for _ in 0..51 {
            times.push(seconds(landfall.run(&query, bundle.clone())).await * 1e3);
        }
        medians.push(median(times));
    }
    println!("- An unchanged deploy of 5 objects among 100 releases: {:.1} ms", medians[0]);
    for (count, time) in ["1,000", "10,000"].into_iter().zip(&medians[1..]) {
        at_most(&format!("Among {count}, {time:.1} ms"), time / medians[0], "×", 1.5);
    }
}
