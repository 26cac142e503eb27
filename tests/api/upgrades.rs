//! Replicas of two versions on one database. The test runs the other version's SQL.

use sqlx::{Connection, Executor, PgConnection};

use crate::harness::postgres;
use crate::world::*;

async fn world() -> (World, PgConnection) {
    let (mut w, url) = (World::new().await, postgres::shared().database().await);
    w.use_database(&url).await;
    (w, PgConnection::connect(&url).await.unwrap())
}

#[tokio::test]
async fn what_an_older_replica_would_misread_is_refused_while_it_has_a_lease() {
    let (w, mut database) = world().await;
    // Takes a lease as version 1 does, but one that never expires.
    let join = "INSERT INTO replicas VALUES ('landfall-01OLD', 9000000000000, 0)";
    database.execute(join).await.unwrap();
    for query in ["settle=1s", "restart=all"] {
        let refused = w.post(query, config_map("a", "low")).await;
        assert!(
            refused
                .is_problem(503, "upgrading", "an older replica")
                .headers
                .contains_key("retry-after")
        );
    }
    assert_eq!(w.deploy("restart=needed", config_map("a", "low")).await["min_version"], 1);

    database.execute("DELETE FROM replicas WHERE id = 'landfall-01OLD'").await.unwrap();
    assert_eq!(w.deploy("settle=1s", config_map("a", "low")).await["min_version"], 2);
}

#[tokio::test]
async fn an_older_replica_that_comes_back_can_neither_claim_nor_rewrite_a_newer_job() {
    let (w, mut database) = world().await;
    let job = w.run("settle=1s&approval=true", config_map("a", "low")).await;
    for statement in [
        "UPDATE queue SET holder = 'landfall-01OLD'",
        "UPDATE jobs SET document = (document::jsonb - 'min_version')::text",
    ] {
        let error = database.execute(statement).await.unwrap_err();
        assert_has(&error.to_string(), "violates check constraint");
    }
    job.post("/approve").await.is(200);
    job.end().await.succeeded();
}

#[tokio::test]
async fn a_job_for_a_newer_version_is_not_claimed_approved_or_retried() {
    let (w, mut database) = world().await;
    let finished = w.deploy("", config_map("a", "low")).await;
    let unapproved = w.run("approval=true", config_map("b", "low")).await;
    let raise = r#"UPDATE jobs SET document = replace(document, '"min_version":1', '"min_version":99');
        UPDATE queue SET min_version = 99, due_at = 0"#;
    database.execute(raise).await.unwrap();
    finished.post("/retry").await.is_problem(503, "upgrading", "a newer landfall");
    unapproved.post("/approve").await.is_problem(503, "upgrading", "a newer landfall");
    // It is due and first in line, so a worker that took it would have expired it by now.
    w.deploy("", config_map("c", "low")).await;
    assert_eq!(unapproved.now().await["state"], "awaiting_approval");
}

#[tokio::test]
async fn nothing_is_compacted_beside_an_older_replica_and_none_joins_afterwards() {
    let (w, mut database) = world().await;
    let join = "INSERT INTO replicas VALUES ('older', 9000000000000, 0)";
    database.execute(join).await.unwrap();
    w.deploy("", config_map("a", &"low".repeat(5000))).await;
    let looks = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
        AND state = 'idle' AND query LIKE 'SELECT job FROM diffs%' \
        AND query_start > (SELECT to_timestamp(max(finished_at) / 1000.0) FROM jobs)";
    until("a look for rows", async || (w.number_in_database(looks).await > 0).then_some(())).await;
    let chunks = async || w.number_in_database("SELECT count(*) FROM chunks").await;
    assert_eq!(chunks().await, 0);

    database.execute("DELETE FROM replicas WHERE id = 'older'").await.unwrap();
    until("compaction", async || (chunks().await > 0).then_some(())).await;
    assert_has(&database.execute(join).await.unwrap_err().to_string(), "upgrade it");
}
