//! Two versions never work on one database at once. The tests run the other version's SQL.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::harness::postgres;
use crate::harness::process::Process;
use crate::released::read;
use crate::world::*;

/// As a replica of format 2 takes a lease, but one that never runs out.
const OLDER_LEASE: &str = "INSERT INTO replicas (id, renewed_at, last_commit, version) \
    VALUES ('older', 9000000000000, 0, 2)";

/// A world whose server is stopped, and set to use a database of format 2 that `older` has a lease in.
async fn beside_an_older_replica() -> (World, PgConnection) {
    let (mut w, url) = (World::new().await, postgres::shared().database().await);
    let dump = AssertSqlSafe(read("format-2/postgres.sql"));
    PgConnection::connect(&url).await.unwrap().execute(dump).await.unwrap();
    let mut database = PgConnection::connect(&url).await.unwrap();
    database.execute("DELETE FROM queue; DELETE FROM replicas").await.unwrap();
    database.execute(OLDER_LEASE).await.unwrap();
    w.server.process.kill();
    w.server.command.env("LANDFALL_DATABASE_URL", url).env("LANDFALL_SEALING_KEY", SEALING_KEY);
    (w, database)
}

async fn start_and_wait(w: &mut World) {
    w.server.process = Process::spawn(&mut w.server.command, &w.server.folder.join("server.log"));
    let says_so = async || w.server.process.log().contains("waiting: replicas").then_some(());
    until("the server to wait", says_so).await;
}

async fn format(database: &mut PgConnection) -> i64 {
    let query = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations");
    query.fetch_one(database).await.unwrap()
}

#[tokio::test]
async fn a_newer_version_holds_requests_until_the_older_one_has_left() {
    let (mut w, mut database) = beside_an_older_replica().await;
    start_and_wait(&mut w).await;
    // Or a rolling update would never stop the older one.
    w.get("/readyz").await.is(200);
    let leave = async {
        w.get("/healthz").await.is(200);
        assert_eq!(format(&mut database).await, 8);
        database.execute("DELETE FROM replicas WHERE id = 'older'").await.unwrap();
    };
    let (job, ()) = tokio::join!(w.deploy("", config_map("a", "low")), leave);
    assert_eq!(job["verified"], true);
    assert!(format(&mut database).await > 8);
    assert_has(&database.execute(OLDER_LEASE).await.unwrap_err().to_string(), "a newer landfall");
}

#[tokio::test]
async fn a_newer_version_that_waits_for_long_says_why_and_stops_when_told_to() {
    let (mut w, mut database) = beside_an_older_replica().await;
    start_and_wait(&mut w).await;
    let refused = w.post("", config_map("a", "low")).await;
    let refused = refused.is_problem(503, "upgrading", "an earlier landfall");
    assert!(refused.headers.contains_key("retry-after"));
    w.server.process.signal(rustix::process::Signal::TERM);
    assert!(until("its end", async || w.server.process.exit_status()).await.success());
    assert_eq!(format(&mut database).await, 8);
}

#[tokio::test]
async fn the_lease_of_an_older_replica_that_has_died_is_ended_for_good() {
    let (mut w, mut database) = beside_an_older_replica().await;
    database.execute("UPDATE replicas SET renewed_at = 0").await.unwrap();
    let began = std::time::Instant::now();
    w.server.restart().await;
    assert!(began.elapsed().as_secs() >= 3, "after an outage it would need time to renew");
    assert_eq!(w.number_in_database("SELECT count(*) FROM replicas").await, 1);
    assert_has(&database.execute(OLDER_LEASE).await.unwrap_err().to_string(), "a newer landfall");
}

#[tokio::test]
async fn an_older_replica_cannot_make_even_the_writes_that_need_no_lease() {
    let (mut w, mut database) = beside_an_older_replica().await;
    database.execute("DELETE FROM replicas").await.unwrap();
    w.server.restart().await;
    for name in ["landfall-01MB8CTA044RHKBAHVMNTJXBD1", "landfall-v2-01MB8CTA044RHKBAHVMNTJXBD1"] {
        database.execute(AssertSqlSafe(format!("SET application_name = '{name}'"))).await.unwrap();
        for statement in
            ["UPDATE jobs SET state = state", "UPDATE queue SET due_at = 0", "DELETE FROM freezes"]
        {
            assert_has(
                &database.execute(statement).await.unwrap_err().to_string(),
                "a newer landfall",
            );
        }
    }
}

#[tokio::test]
async fn a_newer_version_with_the_wrong_key_neither_waits_nor_upgrades() {
    let (mut w, mut database) = beside_an_older_replica().await;
    w.server.command.env("LANDFALL_SEALING_KEY", "cd".repeat(32));
    assert_has(&w.server.failed_start().await, "the sealing key is not the one");
    database.execute("DELETE FROM replicas").await.unwrap();
    assert_has(&w.server.failed_start().await, "the sealing key is not the one");
    assert_eq!(format(&mut database).await, 8);
}

#[tokio::test]
async fn a_replica_that_finds_its_database_upgraded_stores_nothing_more_and_exits() {
    let (mut w, url) = (World::new().await, postgres::shared().database().await);
    w.use_database(&url).await;
    let upgrade = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
        VALUES (9999, 'newer', TRUE, '', 0)";
    PgConnection::connect(&url).await.unwrap().execute(upgrade).await.unwrap();
    let submitted = w.submission("").body(config_map("a", "low").to_string()).send().await;
    assert!(!submitted.is_ok_and(|answer| answer.status().is_success()));
    let status = until("its end", async || w.server.process.exit_status()).await;
    assert_eq!(status.code(), Some(1));
    assert_has(&w.server.process.log(), "a newer landfall has upgraded the database");
    assert_eq!(w.number_in_database("SELECT count(*) FROM jobs").await, 0);
    assert_has(&w.server.failed_start().await, "written by a newer landfall");
}
