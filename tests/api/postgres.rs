//! PostgreSQL's own faults and limits, and moving to it.

use crate::harness::postgres::{self, PASSWORD, Postgres};
use crate::wire::{Mishap, Wire};
use crate::world::*;

#[tokio::test]
async fn a_database_restart_loses_nothing() {
    let (mut w, database) = (World::new().await, Postgres::start());
    w.use_database(&database.database().await).await;
    let migration = job("migrate", "migrate-stuck:1").with("spec.ttlSecondsAfterFinished", 0);
    let job = w.submit("release=shop", migration).await;
    let pod = w.pod_with("stuck").await;
    job.says("active").await;
    let next = w.submit("release=shop", config_map("a", "low")).await;
    let (replica, other) = w.replica().await;

    database.crash();
    w.post("", config_map("b", "low")).await.is_problem(503, "storage_unavailable", "is it down");
    w.get("/healthz").await.is(200);
    // These fail only after five seconds each, so both leases have run out.
    for client in [&w.client, &other] {
        client.get("/readyz").await.is(503);
    }
    w.decide(&pod, "healthy").await;
    w.disappears("job/migrate").await;
    database.resume();

    until("the database", async || (other.get("/readyz").await.status == 200).then_some(())).await;
    assert_whole(&job.seen_by(&other).end().await.succeeded().events().await);
    next.end().await.succeeded();
    assert_eq!(items(&w.get("/v1/jobs").await.json["items"]).len(), 2);
    assert!(![&w.server, &replica].iter().any(|server| server.process.log().contains(PASSWORD)));
}

#[tokio::test]
async fn a_connection_cut_at_a_commit_neither_loses_nor_repeats_it() {
    let (mut w, wire) = (World::new().await, Wire::to(&postgres::shared().database().await).await);
    w.use_database(&wire.url).await;
    wire.trap(Mishap::LoseCommit, "queued as job");
    w.post("release=shop", config_map("a", "low")).await.is(503);

    let moments = [
        (Mishap::LoseAnswer, "queued as job"),
        (Mishap::LoseAnswer, "applying"),
        (Mishap::LoseCommit, "applying"),
        (Mishap::LoseAnswer, "succeeded: "),
        (Mishap::LoseCommit, "succeeded: "),
    ];
    for ((mishap, marker), revision) in moments.into_iter().zip(1..) {
        wire.trap(mishap, marker);
        let job = w.deploy("release=shop", config_map("a", &revision.to_string())).await;
        wire.sprung().await;
        assert_eq!(job["revision"], revision);
        assert_whole(&job.events().await);
    }
    assert_eq!(items(&w.get("/v1/jobs").await.json["items"]).len(), moments.len());
}

#[tokio::test]
async fn a_replica_that_stalls_in_a_transaction_holds_up_no_other_for_long() {
    let database = postgres::shared().database().await;
    let (mut w, wire) = (World::new().await, Wire::to(&database).await);
    w.use_database(&database).await;
    let (_replica, other) = w.replica().await;
    w.use_database(&wire.url).await;
    wire.trap(Mishap::Stall, "queued as job");
    let meanwhile = async {
        wire.sprung().await;
        other.deploy("", config_map("b", "low")).await
    };
    let (stalled, _) = tokio::join!(w.post("", config_map("a", "low")), meanwhile);
    stalled.is(503);
    assert_eq!(w.names("cm").await, ["b"]);
}

#[tokio::test]
async fn text_that_postgres_cannot_hold_fails_no_write() {
    let w = World::with_database(Database::Postgres, "").await;
    // Random, since PostgreSQL compresses what it indexes.
    let noise =
        |length| std::iter::repeat_with(fastrand::lowercase).take(length).collect::<String>();
    let label = format!("label=long={}", noise(2000));
    let job = w.deploy(&format!("release=shop&{label}"), config_map("a", "\0")).await;
    assert_eq!(w.get(&format!("/v1/jobs?{label}")).await.json["items"][0]["id"], job.id());
    w.post("label=a=%00", config_map("a", "low")).await.is(400);
    assert_eq!(w.get("/v1/jobs?namespace=%00").await.is(200).json["items"], json!([]));
    w.get("/v1/jobs/%00").await.is(404);
    w.get("/v1/releases/%00/%00/%00").await.is(404);

    w.post(&format!("label=long={}", noise(3000)), config_map("a", "low")).await.is(400);
    w.post("", config_map(&noise(501), "low")).await.is(422);
    let longest = object(&format!("{}/{}", noise(500), noise(500)), &noise(500), &noise(500));
    w.run("release=shop", longest.with("metadata.namespace", noise(500)))
        .await
        .failed("unknown_kind", "");
}

#[tokio::test]
async fn a_copy_of_a_sqlite_store_goes_on_where_that_stopped() {
    let (mut w, database) = (World::new().await, postgres::shared().database().await);
    for word in ["first-word", "second-word"] {
        w.deploy(&format!("release=shop&label=word={word}"), secret("key", word)).await;
    }
    let planned = w.run("approval=true", config_map("a", "low")).await;
    let everything = async |w: &World| {
        let (mut answers, jobs) =
            (vec![w.release("shop").await.to_string()], w.get("/v1/jobs?release=shop").await);
        for job in items(&jobs.json["items"]).iter().map(|job| w.job(job.clone())) {
            for part in ["", "/resources", "/diff", "/events"] {
                answers.push(job.get(part).await.is(200).text);
            }
        }
        answers.push(w.get("/v1/jobs?label=word=first-word").await.text);
        answers
    };
    let (before, running) =
        (everything(&w).await, w.submit("", deployment("web", "web-stuck:1")).await);
    running.says("waiting until").await;

    let data = w.server.data_dir();
    let copy =
        || landfall(&["copy-database", "--data-dir", data.to_str().unwrap(), "--to", &database]).1;
    assert_has(&copy(), "another landfall server is using");
    w.server.process.kill();
    assert_has(&copy(), "Copied 4 jobs to postgres://127.0.0.1");
    assert_has(&copy(), "copy into a new, empty one");
    assert_has(&landfall(&["backup", "unwritten.db", "--database-url", &database]).1, "pg_dump");

    w.server
        .command
        .env("LANDFALL_DATABASE_URL", &database)
        .env("LANDFALL_SEALING_KEY_FILE", data.join("landfall.key"));
    w.server.restart().await;
    assert_eq!(everything(&w).await, before);
    assert_eq!(w.deploy("release=shop&action=rollback", "").await["revision"], 3);
    assert_eq!(w.live("secret/key").await["data"]["word"], "Zmlyc3Qtd29yZA==");
    planned.post("/approve").await.is(200);
    planned.end().await.succeeded();
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    assert_whole(&running.end().await.succeeded().events().await);
}

#[tokio::test]
async fn a_database_that_is_not_utf8_is_refused() {
    let mut w = World::new().await;
    w.server.process.kill();
    let url = postgres::shared().database_with("ENCODING 'LATIN1' TEMPLATE template0").await;
    w.server.command.env("LANDFALL_DATABASE_URL", url).env("LANDFALL_SEALING_KEY", SEALING_KEY);
    assert_has(&w.server.failed_start().await, "ENCODING 'UTF8'");
}

#[tokio::test]
async fn a_wrong_database_url_is_refused_with_its_remedy_and_without_its_password() {
    let (mut w, url) = (World::new().await, postgres::shared().database().await);
    w.server.process.kill();
    let mistakes = [
        (format!("{url}?sslmod=verify-full"), "it takes sslmode, "),
        (format!("{url}?sslmode=verify"), "it takes sslmode, "),
        (format!("{url}?passwd={PASSWORD}"), "it takes sslmode, "),
        (format!("{url}?sslmode=verify-full"), "does not support TLS. Check"),
        (format!("{url}_absent"), "does not exist. Check"),
        (url.replace(PASSWORD, &format!("{PASSWORD}/")), "percent-encoded"),
        (url.replace("postgres:/", "mysql:/"), "must be sqlite://PATH or postgres://"),
    ];
    for (url, remedy) in mistakes {
        w.server.command.env("LANDFALL_DATABASE_URL", url);
        let refusal = w.server.failed_start().await;
        assert_has(&refusal, remedy);
        assert!(!refusal.contains(PASSWORD), "{refusal}");
    }
}

#[test]
fn a_copy_to_a_wrong_url_names_only_the_mistake_that_was_made() {
    let refusal = |url| landfall(&["copy-database", "--data-dir", "absent", "--to", url]).1;
    assert_eq!(refusal("sqlite://a.db"), "error: --to must be postgres://USER@HOST/NAME\n");
    assert_has(&refusal("postgres://127.0.0.1/a?sslmod=require"), "error: a parameter of");
}

#[tokio::test]
async fn a_private_certificate_authority_is_named_in_the_url() {
    let (mut w, database) = (World::new().await, Postgres::start());
    let url = database.database().await + "?sslmode=verify-full";
    database.offer_tls().await;
    w.server.process.kill();
    w.server.command.env("LANDFALL_DATABASE_URL", &url);
    assert_has(&w.server.failed_start().await, "certificate");
    let authority = w.files.write("ca.pem", crate::harness::https::IDENTITY.cert.pem());
    w.use_database(&format!("{url}&sslrootcert={}", authority.display())).await;
    w.deploy("", config_map("a", "low")).await;
}
