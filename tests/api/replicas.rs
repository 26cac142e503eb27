//! Several servers on one PostgreSQL.

use futures::future::join_all;
use rustix::process::Signal;

use crate::callbacks::Receiver;
use crate::harness::server::Server;
use crate::status_checks::{checked_anew, every_second};
use crate::world::*;

const TAKEOVER: &str = "has not renewed its lease";

async fn logs(server: &Server, words: &str) {
    until(words, async || server.process.log().contains(words).then_some(())).await;
}

#[tokio::test]
async fn any_replica_answers_for_any_job() {
    let w = World::with_database(Database::Postgres, "").await;
    let submit = |client: &Client| {
        let body = deployment("web", "web-stuck:1").to_string();
        Answer::of(client.submission("approval=true").header("idempotency-key", "once").body(body))
    };
    let job = w.job(submit(&w).await.is(202).json).end().await;
    let running = w.submit("", deployment("other", "other-unready:1")).await;
    running.says("waiting until").await;
    let (_replica, other) = w.replica().await;

    assert_eq!(submit(&other).await.is(202).json["id"], job.id());
    running.seen_by(&other).cancel().await;
    let token = job.post("/share").await.json["token"].clone();
    let shared = job.seen_by(&other.with_token(text(&token)));
    let mut streams = [job.stream(None).await, shared.stream(None).await];
    job.seen_by(&other).post("/approve").await.is(200);
    let finish = async { w.decide(&w.pod_with("stuck").await, "healthy").await };
    let (here, there, ()) =
        tokio::join!(job.get("/result?wait=2m"), shared.get("/result?wait=2m"), finish);
    assert_eq!(here.is(200).json, there.is(200).json);
    let events = streams[0].rest().await;
    assert_whole(&events);
    assert_eq!(events, streams[1].rest().await);
}

#[tokio::test]
async fn the_queue_the_feed_and_callbacks_hold_across_replicas() {
    let receiver = Receiver::start(&[]).await;
    let w = World::with_database(Database::Postgres, &receiver.config).await;
    let (_replica, other) = w.replica().await;
    let clients = [&w.client, &other];
    let mut feeds =
        join_all(clients.map(|client| Stream::of(client.request(Method::GET, "/v1/events")))).await;

    let deploy_in_turn = async |release: usize| {
        let mut jobs = Vec::new();
        for round in 0..6 {
            let manifest = config_map(&format!("map-{release}"), &round.to_string());
            let query = format!("release=r{release}&callback=portal");
            jobs.push(clients[(release + round) % 2].submit(&query, manifest).await);
        }
        jobs
    };
    let mut stored = Vec::new();
    for (release, jobs) in join_all((0..6).map(deploy_in_turn)).await.into_iter().enumerate() {
        for (job, revision) in jobs.into_iter().zip(1..) {
            assert_eq!(job.end().await.succeeded()["revision"], revision);
            let events = job.events().await.into_iter();
            stored.extend(
                events.filter(|event| event.kind != "resource").map(|event| event.data.to_string()),
            );
        }
        assert_eq!(w.live(&format!("cm/map-{release}")).await["data"]["tide"], "5");
    }
    stored.sort();
    for feed in &mut feeds {
        let mut seen = Vec::new();
        for position in 1..=stored.len() as u64 {
            let event = feed.next().await.unwrap();
            assert_eq!(event.id, position);
            seen.push(event.data.to_string());
        }
        seen.sort();
        assert_eq!(seen, stored);
    }
    let mut delivered = std::collections::HashSet::new();
    for _ in 0..36 {
        assert!(delivered.insert(receiver.verified().await.0), "each callback is sent once");
    }
}

#[tokio::test]
async fn a_killed_replicas_job_resumes_on_another() {
    let mut w = World::with_database(Database::Postgres, "").await;
    let job = w.submit("release=shop", deployment("web", "web-stuck:1")).await;
    job.says("waiting until").await;
    let (_replica, other) = w.replica().await;
    let (job, next) =
        (job.seen_by(&other), other.submit("release=shop", config_map("a", "low")).await);
    next.says("queued behind").await;
    let mut stream = job.stream(None).await;
    w.server.process.kill();
    let mut events = stream.until("resumed").await;
    assert_eq!(next.now().await["queued_behind"], job.id());
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    events.extend(stream.rest().await);
    assert_whole(&events);
    assert_eq!(job.end().await.succeeded()["verified"], true);
    assert_eq!(next.end().await.succeeded()["revision"], 2);
}

#[tokio::test]
async fn a_replica_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    let w = World::with_database(Database::Postgres, "").await;
    let bundle =
        |version: &str| [config_map("a", version), deployment("web", &format!("web:{version}"))];
    let mut first_stage = w.proxy.trap(Fault::HoldAnswer, write_of("configmaps/a"));
    let job = w.submit("release=shop", bundle("1")).await;
    first_stage.sprung().await;
    w.server.process.signal(Signal::STOP);
    // On waking it finds this answer, and its next step would be to write the Deployment.
    drop(first_stage);

    let (mut replica, other) = w.replica().await;
    let taken_over = job.seen_by(&other).end().await.succeeded();
    let events = taken_over.events().await;
    other.deploy("release=shop", bundle("2")).await;
    w.proxy.take_requests();
    w.server.process.signal(Signal::CONT);
    logs(&w.server, "the lease is lost").await;

    replica.process.kill();
    w.deploy("action=diff&release=shop", bundle("2")).await.counts(json!({"unchanged": 2}));
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    assert_eq!((&*job.now().await, job.events().await), (&*taken_over, events));
}

#[tokio::test]
async fn sigterm_hands_jobs_over_without_waiting_for_the_lease() {
    let mut w = World::with_database(Database::Postgres, "").await;
    let job = w.submit("", deployment("web", "web-stuck:1")).await;
    job.says("waiting until").await;
    let (replica, other) = w.replica().await;
    w.server.process.signal(Signal::TERM);
    job.seen_by(&other).says("resumed").await;
    assert!(!replica.process.log().contains(TAKEOVER));
    assert!(until("the exit", async || w.server.process.exit_status()).await.success());
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    assert_whole(&job.seen_by(&other).end().await.succeeded().events().await);
}

#[tokio::test]
async fn replicas_must_share_their_sealing_key() {
    let mut w = World::with_database(Database::Postgres, "").await;
    let (mut replica, _) = w.replica().await;
    w.deploy("release=shop", secret("key", "word")).await;
    replica.process.signal(Signal::TERM);
    until("the exit", async || replica.process.exit_status()).await;

    replica.command.env_remove("LANDFALL_SEALING_KEY");
    assert_has(&replica.failed_start().await, "give every replica the same");
    replica.command.env("LANDFALL_SEALING_KEY", "cd".repeat(32));
    assert_has(&replica.failed_start().await, "not the one that this database was sealed with");
    replica.command.env("LANDFALL_PREVIOUS_SEALING_KEY", SEALING_KEY);
    assert_has(&replica.failed_start().await, "stop them all");

    // A replica that only seemed dead must not come back with the old key.
    w.server.process.signal(Signal::STOP);
    let (mut witness, _) = w.replica().await;
    logs(&witness, TAKEOVER).await;
    witness.process.signal(Signal::TERM);
    until("the exit", async || witness.process.exit_status()).await;
    replica.restart().await;
    w.server.process.signal(Signal::CONT);
    assert!(!until("the exit", async || w.server.process.exit_status()).await.success());
    assert_has(&w.server.process.log(), "start it with the new key");
    let rotated = Client { url: replica.url.clone(), ..w.client.clone() };
    rotated.deploy("release=shop&action=rollback&revision=1", "").await;
}

#[tokio::test]
async fn one_replica_checks_the_releases_and_another_takes_over() {
    const CHECKING: &str = "makes the periodic checks";
    let receiver = Receiver::start(&[]).await;
    let mut w = World::with_database(Database::Postgres, &every_second(&receiver)).await;
    logs(&w.server, CHECKING).await;
    let (replica, other) = w.replica().await;
    other.deploy("release=shop", config_map("a", "low")).await;
    w.kubectl("label cm/a team=a", "").await;
    let (id, event) = receiver.verified().await;
    assert_eq!(event["type"], "release.drifted");
    assert_eq!(checked_anew(&other).await["drifted"], true);
    assert_has(
        &other.get("/metrics").await.text,
        "landfall_releases_drifted{cluster=\"default\"} 1\n",
    );
    assert!(!replica.process.log().contains(CHECKING));

    w.server.process.kill();
    logs(&replica, CHECKING).await;
    checked_anew(&other).await;
    w.kubectl("label cm/a team-", "").await;
    let (next_id, event) = receiver.verified().await;
    assert!(next_id != id && event["type"] == "release.healthy", "{event:#}");
}
