//! What finished jobs have stored shrinks, and reads as it did before.

use crate::world::*;

/// 60 KB that do not compress, with `mark` in the middle.
fn large(name: &str, mark: &str) -> Value {
    let mut random = fastrand::Rng::with_seed(name.len() as u64);
    let mut half =
        || std::iter::repeat_with(|| random.alphanumeric()).take(30_000).collect::<String>();
    config_map(name, &format!("{}{mark}{}", half(), half()))
}

async fn count(w: &World, rows: &str) -> i64 {
    w.number_in_database(&format!("SELECT count(*) FROM {rows}")).await
}

/// Waits until no large row is whole, and returns the number of chunks.
async fn compacted(w: &World) -> i64 {
    for table in ["bundles", "inputs", "leftovers", "diffs"] {
        let column = if table == "diffs" { "document" } else { "sealed" };
        let whole = format!("{table} WHERE chunk_list IS NULL AND length({column}) > 20000");
        until(&whole, async || (count(w, &whole).await == 0).then_some(())).await;
    }
    count(w, "chunks").await
}

#[tokio::test]
async fn an_unchanged_deploy_adds_no_chunk_and_every_reader_gets_what_was_stored() {
    let w = World::new().await;
    let bundle = |mark| [large("a", mark), deployment("web", "web:1")];
    let query = "release=shop&image=example.test/web:2";
    w.deploy("release=shop", large("left", "over")).await;
    let first = w.deploy(query, bundle("one")).await;
    let chunks = compacted(&w).await;
    for table in ["bundles", "inputs", "leftovers", "diffs"] {
        assert!(count(&w, &format!("{table} WHERE chunk_list <> ''")).await > 0, "{table}");
    }
    w.deploy(query, bundle("one")).await;
    assert_eq!(compacted(&w).await, chunks);

    let plan = w.run(&format!("{query}&approval=true"), bundle("two")).await;
    let diff = plan.get("/diff").await.is(200).text;
    assert_has(&diff, text(&large("a", "two")["data"]["tide"]));
    plan.post("/approve").await.is(200);
    let second = plan.end().await.succeeded();
    compacted(&w).await;
    assert_eq!(second.get("/diff").await.is(200).text, diff);

    let holds = async |name, mark| {
        assert_eq!(w.live(&format!("cm/{name}")).await["data"], large(name, mark)["data"]);
    };
    w.deploy("release=shop", large("left", "anew")).await;
    w.deploy("release=shop&action=rollback&revision=2", "").await;
    holds("a", "one").await;
    holds("left", "over").await;
    w.job(second.post("/retry?approval=false").await.is(202).json).end().await.succeeded();
    holds("a", "two").await;
    w.deploy(&format!("release=shop&from={}", first.id()), "").await;
    holds("a", "one").await;
}

#[tokio::test]
async fn chunks_go_with_the_last_job_that_has_them() {
    let mut w = World::new().await;
    for mark in ["one", "two"] {
        w.deploy("release=shop", large("a", mark)).await;
    }
    let kept = compacted(&w).await;
    w.deploy("action=diff&release=shop", [large("a", "two"), large("other", "")]).await;
    assert!(compacted(&w).await > kept);

    w.server.folder.write("landfall.toml", "[jobs]\nretention = '1ms'");
    w.server.restart().await;
    until("the sweep", async || (count(&w, "chunks").await == kept).then_some(())).await;
    w.deploy("release=shop&action=rollback", "").await;
    assert_eq!(w.live("cm/a").await["data"], large("a", "one")["data"]);
}
