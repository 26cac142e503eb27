//! Records what a released build stores, for the tests of every later one.
//!
//! `cargo run --example record-release -- PROGRAM tests/released/format-N`

#[expect(dead_code, reason = "it is the tests' client")]
#[path = "../api/client.rs"]
mod client;
#[path = "../harness/mod.rs"]
mod harness;
#[expect(dead_code, reason = "they are the tests' manifests")]
#[path = "../api/manifests.rs"]
mod manifests;

use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use client::{Answer, Client, items, text};
use harness::cluster::Cluster;
use harness::server::{SEALING_KEY, Setup};
use harness::{https, postgres, tools};
use manifests::{Manifest, config_map, deployment, secret, tar};

/// So that the plan still awaits approval whenever the data is opened.
const CONFIG: &str = "[jobs]\napproval_expiry = '87600h'";

#[tokio::main]
async fn main() {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [program, folder] = &arguments[..] else { panic!("give a program and a new folder") };
    std::fs::create_dir(folder).unwrap();

    let cluster = Cluster::start().await;
    let url = postgres::shared().database().await;
    for database in ["sqlite", "postgres"] {
        let mut setup = Setup::new(program, &cluster.kubeconfig, CONFIG);
        setup.command.env("LANDFALL_SEALING_KEY", SEALING_KEY);
        if database == "postgres" {
            setup.command.env("LANDFALL_DATABASE_URL", &url);
        }
        let server = setup.start().await;
        let ns = format!("{}-{database}", folder.file_name().unwrap().display());
        let namespace = json!({"metadata": {"name": ns}});
        cluster.api().send(Method::POST, "/api/v1/namespaces", &namespace).await;
        let client = Client { url: server.url.clone(), ns, token: None, http: https::client() };

        make_jobs(&client).await;
        make_deliveries(&client).await;
        let record = json!({
            "namespace": client.ns,
            "answers": answers(&client).await,
            "objects": objects(&cluster, &client.ns).await,
        });
        std::fs::write(folder.join(format!("{database}.json")), record.to_string()).unwrap();
        if database == "postgres" {
            std::fs::write(folder.join("postgres.sql"), dump(&url)).unwrap();
        } else {
            back_up(program, &server.data_dir(), &folder.join("sqlite.db"));
        }
    }
}

/// Jobs in every state. Each has a label `role`, by which a test finds it.
async fn make_jobs(client: &Client) {
    let shop = |word: &str, image: &str| {
        [
            config_map("settings", word),
            secret("key", &format!("{word}-word")),
            deployment("web", image),
        ]
    };
    let first =
        client.submission("release=shop&label=role=first").header("idempotency-key", "once");
    let first = Answer::of(first.body(json!(shop("first", "web:1")).to_string())).await;
    client.job(first.json).end().await.succeeded();
    client.deploy("release=shop&label=role=second", shop("second", "web:2")).await;
    let undone = "release=shop&label=role=failed&fail_fast=0&rollback_on_failure=true";
    client.run(undone, shop("third", "web-crash:3")).await.failed("rollout_failed", "crashing");
    client.deploy("release=shop&label=role=diff&action=diff", shop("fourth", "web:4")).await;

    client.deploy("release=gate&label=role=before", config_map("gate", "shut")).await;
    let plan = async |role: &str| {
        let query = format!("release=gate&approval=true&label=role={role}");
        client.run(&query, config_map("gate", "open")).await
    };
    plan("cancelled").await.cancel().await;
    plan("unapproved").await;

    let slow = "release=slow&label=role=running";
    client.submit(slow, deployment("slow", "slow-stuck:1")).await.says("0 of 1 available").await;
    let chart = tar(&[
        ("Chart.yaml", "{apiVersion: v2, name: next, version: 1.0.0}"),
        ("templates/map.yaml", &config_map("next", "{{ .Release.Name }}").to_string()),
    ]);
    client.submit("release=slow&label=role=queued", chart).await.says("queued behind").await;
}

/// A looked-up value outside its Secret, a preview, rings, a freeze, and a bundle in chunks.
async fn make_deliveries(client: &Client) {
    let large: String = std::iter::repeat_with(fastrand::alphanumeric).take(30_000).collect();
    client.deploy("release=large&label=role=large", config_map("large", &large)).await;

    client.deploy("release=vault", secret("vault", "looked-up-word")).await;
    let word = r#"{{ (lookup `v1` `Secret` .Release.Namespace `vault`).data.word | b64dec }}"#;
    let copy = config_map("copy", word).with("data.size", "{{ .Values.size }}");
    let chart = tar(&[
        ("Chart.yaml", "{apiVersion: v2, name: copy, version: 1.0.0}"),
        ("templates/map.yaml", &copy.to_string()),
    ]);
    client.deploy("release=copy&set=size=3&label=role=lookup", chart).await;

    client.deploy("release=preview&ttl=87000h", config_map("preview", "low")).await;
    for tide in ["low", "high"] {
        client.deploy("release=fleet&ring=default", config_map("fleet", tide)).await;
    }
    let freeze = json!({"releases": ["frozen"], "reason": "the sale"});
    Answer::of(client.request(Method::POST, "/v1/freezes").json(&freeze)).await.is(201);
    // Nothing that the API shows tells of compaction, which comes two seconds after a job's end.
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
}

/// What the API says of every job and release, by path.
async fn answers(client: &Client) -> Value {
    let mut answers = json!({"/v1/freezes": client.get("/v1/freezes").await.is(200).json});
    for job in items(&client.get("/v1/jobs").await.json["items"]) {
        let job = client.job(job.clone());
        let mut suffixes = vec!["", "/resources"];
        suffixes.extend(job["changed"].is_boolean().then_some("/diff?format=json"));
        for suffix in suffixes {
            answers[job.path(suffix)] = job.get(suffix).await.is(200).json;
        }
        if job["finished_at"].is_string() {
            let events = job.events().await.into_iter().map(|event| event.data);
            answers[job.path("/events")] = events.collect();
        }
    }
    for release in items(&client.get("/v1/releases").await.json["items"]) {
        let path = format!("/v1/releases/default/{}/{}", client.ns, text(&release["name"]));
        answers[&path] = client.get(&path).await.is(200).json;
    }
    answers
}

/// The objects that those jobs have written, by their keys in etcd.
async fn objects(cluster: &Cluster, namespace: &str) -> Value {
    let mut objects = json!({});
    for (root, plural) in [("api", "configmaps"), ("api", "secrets"), ("apis/apps", "deployments")]
    {
        let path = format!("/{root}/v1/namespaces/{namespace}/{plural}");
        let list = cluster.api().get(&path).await.unwrap();
        let names = items(&list["items"]).iter().map(|item| text(&item["metadata"]["name"]));
        for name in names.filter(|name| *name != "kube-root-ca.crt") {
            let mut object = cluster.api().get(&format!("{path}/{name}")).await.unwrap();
            object.as_object_mut().unwrap().remove("status");
            object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            objects[format!("/registry/{plural}/{namespace}/{name}")] = object;
        }
    }
    objects
}

fn back_up(program: &Path, data: &Path, target: &Path) {
    let mut backup = Command::new(program);
    tools::run(backup.arg("backup").arg(target).arg("--data-dir").arg(data)).unwrap();
}

/// Plain statements, without psql's own commands.
fn dump(url: &str) -> String {
    let dump =
        tools::run(tools::command("pg_dump").args(["--inserts", "--no-owner", url])).unwrap();
    let is_statement = |line: &&str| !line.is_empty() && !line.starts_with(['\\', '-']);
    dump.lines().filter(is_statement).map(|line| format!("{line}\n")).collect()
}
