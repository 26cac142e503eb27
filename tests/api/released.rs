//! What earlier releases stored still works. `tests/released/record.rs` recorded it.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};

use crate::harness::postgres;
use crate::status::{drift, status};
use crate::world::*;

fn recorded(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(file)
}

pub fn read(file: &str) -> String {
    std::fs::read_to_string(recorded(file)).unwrap()
}

/// A world with no server running, whose cluster holds the recorded objects under their old uids.
async fn restored(record: &Value) -> World {
    let mut w = World::configured("[jobs]\nretention = '87600h'").await;
    w.server.process.kill();
    w.client.ns = text(&record["namespace"]).to_owned();
    w.api.send(Method::POST, "/api/v1/namespaces", &namespace(&w.ns)).await;
    // The API server would give each a new uid.
    for (key, object) in record["objects"].as_object().unwrap() {
        let put =
            json!({"key": STANDARD.encode(key), "value": STANDARD.encode(object.to_string())});
        Answer::of(w.http.post(format!("{}/v3/kv/put", w.cluster.etcd_url)).json(&put))
            .await
            .is(200);
    }
    w
}

/// The only changes to the recorded data: this cluster has another port, and the recorder's lease
/// has run out whatever the clock says.
fn readdress(w: &World) -> AssertSqlSafe<String> {
    let url = &w.proxy.url;
    AssertSqlSafe(format!(
        "UPDATE jobs SET server = '{url}/'; UPDATE releases SET server = '{url}/'; \
         UPDATE replicas SET renewed_at = 0"
    ))
}

async fn opened_sqlite_file(format: &str) -> World {
    let record = serde_json::from_str(&read(&format!("{format}/sqlite.json"))).unwrap();
    let mut w = restored(&record).await;
    let stored = std::fs::read(recorded(&format!("{format}/sqlite.db"))).unwrap();
    let url = format!("sqlite://{}", w.files.write("old.db", stored).display());
    let mut database = SqliteConnection::connect(&url).await.unwrap();
    database.execute(readdress(&w)).await.unwrap();
    database.close().await.unwrap();
    w.use_database(&url).await;
    assert_answers_as_recorded(&w, &record["answers"]).await;
    w
}

async fn opened_postgres_dump(format: &str) -> World {
    let record = serde_json::from_str(&read(&format!("{format}/postgres.json"))).unwrap();
    let mut w = restored(&record).await;
    let url = postgres::shared().database().await;
    for statements in [AssertSqlSafe(read(&format!("{format}/postgres.sql"))), readdress(&w)] {
        PgConnection::connect(&url).await.unwrap().execute(statements).await.unwrap();
    }
    w.use_database(&url).await;
    assert_answers_as_recorded(&w, &record["answers"]).await;
    w
}

#[tokio::test]
async fn a_sqlite_file_of_format_1_opens_whole_runs_on_and_rolls_back() {
    runs_on_and_rolls_back(&opened_sqlite_file("format-1").await).await;
}

#[tokio::test]
async fn a_postgres_dump_of_format_1_opens_whole_runs_on_and_rolls_back() {
    runs_on_and_rolls_back(&opened_postgres_dump("format-1").await).await;
}

#[tokio::test]
async fn a_sqlite_file_of_format_2_opens_whole_runs_on_and_rolls_back() {
    let w = opened_sqlite_file("format-2").await;
    runs_on_and_rolls_back(&w).await;
    keeps_its_deliveries(&w).await;
}

#[tokio::test]
async fn a_postgres_dump_of_format_2_opens_whole_runs_on_and_rolls_back() {
    let w = opened_postgres_dump("format-2").await;
    runs_on_and_rolls_back(&w).await;
    keeps_its_deliveries(&w).await;
}

async fn keeps_its_deliveries(w: &World) {
    w.run("release=frozen", config_map("frozen", "low")).await.failed("frozen", "the sale");
    assert_eq!(w.deploy("release=large&from=current", "").await["changed"], false);
    assert_eq!(w.deploy("release=copy&from=current", "").await["changed"], false);
    w.delete("secret/vault").await;
    let diff = w.deploy("action=diff&adopt=true", config_map("copy", "low")).await.diff().await;
    assert_has(&diff, r#"-  tide: "*** (before)""#);
    w.deploy("release=fleet&ring=default&action=rollback", "").await;
    assert_eq!(w.live("cm/fleet").await["data"]["tide"], "low");
}

/// The cluster has another port now, and a job that runs on loses the member `min_version`.
const NOT_KEPT: [&str; 2] = ["server", "min_version"];

/// Asserts that `now` has all that `then` had. It may have more members.
fn assert_keeps(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(members) => {
            for (name, member) in
                members.iter().filter(|(name, _)| !NOT_KEPT.contains(&name.as_str()))
            {
                let kept = now.get(name).unwrap_or_else(|| panic!("{path} has lost {name}"));
                assert_keeps(kept, member, &format!("{path}.{name}"));
            }
        }
        Value::Array(entries) => {
            assert_eq!(items(now).len(), entries.len(), "{path}");
            items(now).iter().zip(entries).for_each(|(now, then)| assert_keeps(now, then, path));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

async fn assert_answers_as_recorded(w: &World, answers: &Value) {
    // The job that was running has resumed, and is compared once it has reached its recorded state.
    let running = with_role(w, "running").await;
    running.says("resumed").await;
    until("the wait to resume", async || {
        (running.resource("slow").await["message"] == "0 of 1 available").then_some(())
    })
    .await;
    for (path, then) in answers.as_object().unwrap() {
        let now = if path.ends_with("/events") {
            let events = Stream::of(w.request(Method::GET, path)).await.rest().await;
            events.into_iter().map(|event| event.data).collect()
        } else {
            w.get(path).await.is(200).json
        };
        assert_keeps(&now, then, path);
    }
}

async fn with_role(w: &World, role: &str) -> Job {
    let jobs = w.get(&format!("/v1/jobs?label=role={role}")).await.json;
    w.job(items(&jobs["items"]).last().unwrap().clone())
}

/// Format 1 has no baselines, so its manifests stand in until the next deploy.
async fn tells_of_drift(w: &World) {
    let clean = until("health", async || {
        Some(status(w, "shop").await).filter(|status| status["health"] == "healthy")
    })
    .await;
    assert_eq!(json!([drift(&clean), clean["images"]]), json!([[], ["example.test/web:2"]]));
    assert_eq!(status(w, "slow").await["running_job"], with_role(w, "running").await.id());

    w.kubectl("label deploy/web team=a", "").await;
    w.kubectl(r#"patch cm/settings -p {"data":{"tide":"second-word"}}"#, "").await;
    let drifted = status(w, "shop").await;
    let expected = [
        "settings data.tide changed kubectl-patch reverts",
        "web metadata.labels.team added kubectl-label keeps",
    ];
    assert_eq!(drift(&drifted), expected);
    assert!(!drifted.to_string().contains("second-word"), "{drifted:#}");
}

async fn runs_on_and_rolls_back(w: &World) {
    tells_of_drift(w).await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    let running = with_role(w, "running").await.end().await.succeeded();
    assert_eq!(running["verified"], true);
    assert_whole(&running.events().await);
    assert_eq!(with_role(w, "queued").await.end().await.succeeded()["revision"], 2);
    assert_eq!(w.live("cm/next").await["data"]["tide"], "slow");

    let unapproved = with_role(w, "unapproved").await;
    unapproved.post("/approve").await.is(200);
    unapproved.end().await.succeeded();
    assert_eq!(w.live("cm/gate").await["data"]["tide"], "open");

    let rollback = w.deploy("release=shop&action=rollback&revision=1", "").await;
    assert_eq!((&rollback["revision"], &rollback["verified"]), (&json!(5), &json!(true)));
    assert_eq!(w.live("secret/key").await["data"]["word"], STANDARD.encode("first-word"));
    assert_eq!(
        drift(&status(w, "shop").await),
        ["web metadata.labels.team added kubectl-label keeps"]
    );
    let retry = w.job(with_role(w, "second").await.post("/retry").await.is(202).json);
    retry.end().await.succeeded().counts(json!({"update": 3}));

    let reused = w.submission("release=shop").header("idempotency-key", "once");
    let reused = Answer::of(reused.body(config_map("a", "low").to_string())).await;
    reused.is_problem(422, "idempotency_key_reused", "another body");
    w.deploy("release=shop&action=delete&all=true", "").await.counts(json!({"delete": 3}));
}
