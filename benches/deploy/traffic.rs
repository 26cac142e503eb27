//! Many clients at once: streams, submits and polls.

use std::io::Write;
use std::time::Instant;

use futures::{StreamExt, future, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::bundles::config_map;
use crate::harness::until;
use crate::report::{at_least, at_most, check_target, median};
use crate::rig::{Landfall, Lines, Rig, seconds};
use crate::waiting::{stuck_job, unstick};

const CLIENTS: usize = 64;
const LARGE_QUEUE: &str = "[limits]\nunfinished_jobs = 200000";

pub async fn streams(rig: &Rig) {
    let landfall = rig.landfall("").await;
    let namespace = rig.namespace().await;
    let names: Vec<String> = (0..50).map(|index| format!("web-{index}")).collect();
    let jobs =
        future::join_all(names.iter().map(|name| stuck_job(&landfall, &namespace, name))).await;
    let open = |job: &String| Lines::of(landfall.get(&format!("{job}/events")));
    let streams: Vec<Lines> =
        stream::iter(jobs.iter().cycle().take(5000)).map(open).buffered(CLIENTS).collect().await;
    let readers: Vec<_> = streams.into_iter().map(|lines| tokio::spawn(is_whole(lines))).collect();
    for name in &names {
        unstick(rig, &namespace, name).await;
    }
    let whole = future::try_join_all(readers).await.unwrap().into_iter().filter(|whole| *whole);
    at_least("Streams that got every event, of 5,000 on 50 jobs", whole.count() as f64, "", 5000.0);
    at_most("Peak memory", landfall.peak_memory(), " MB", 250.0);
}

/// Whether a stream's ids count from 1 with no gap, up to `done`.
async fn is_whole(mut lines: Lines) -> bool {
    let mut ids = Vec::new();
    let mut is_done = false;
    while let Some(line) = lines.next().await {
        ids.extend(line.strip_prefix("id: ").map(|id| id.parse::<usize>().unwrap()));
        is_done |= line == "event: done";
    }
    is_done && ids.iter().copied().eq(1..=ids.len())
}

pub async fn submits(rig: &Rig) {
    let namespace = rig.namespace().await;
    let mut rates = Vec::new();
    let mut syncs = Vec::new();
    for _ in 0..3 {
        let landfall = rig.landfall("").await;
        let mut file = std::fs::File::create(landfall.server.data_dir().join("probe")).unwrap();
        let began = Instant::now();
        for _ in 0..1000 {
            file.write_all(&[0; 4096]).unwrap();
            file.sync_all().unwrap();
        }
        syncs.push(1000.0 / began.elapsed().as_secs_f64());
        rates.push(rate(&landfall, 8000, |index| submission(&namespace, index)).await);
    }
    let rate = median(rates);
    let syncs = median(syncs);
    println!(
        "- Durable submits from {CLIENTS} clients, while their jobs run: {rate:.0} a second, {:.1}× the disk's {syncs:.0} fsyncs (at least 2,000, or 5×: {})",
        rate / syncs,
        check_target(rate >= 2000.0 || rate >= 5.0 * syncs)
    );
}

pub async fn polls(rig: &Rig) {
    let landfall = rig.landfall(LARGE_QUEUE).await;
    let namespace = rig.namespace().await;
    let job = stuck_job(&landfall, &namespace, "web").await;
    poll(&landfall, &job, "1 stored job").await;

    let began = Instant::now();
    for _ in 0..10 {
        rate(&landfall, 10_000, |index| submission(&namespace, index)).await;
        until("the jobs to finish", async || {
            let unfinished = landfall.json("/v1/jobs?state=queued&state=running&limit=2").await;
            unfinished["items"][1].is_null().then_some(())
        })
        .await;
    }
    println!(
        "- 100,000 one-object diffs ran at {:.0} a second",
        1e5 / began.elapsed().as_secs_f64()
    );
    poll(&landfall, &job, "100,000 stored jobs").await;

    let filters = format!(
        "limit=50 state=running state=succeeded state=failed&state=succeeded action=deploy release=web \
         namespace={namespace} namespace={namespace}&state=running cluster=default&release=web label=batch=7 label=source=bench"
    );
    let mut slowest = (0.0, "");
    for filter in filters.split_whitespace() {
        let mut times = Vec::new();
        for _ in 0..5 {
            times.push(seconds(landfall.json(&format!("/v1/jobs?{filter}"))).await * 1e3);
        }
        slowest = std::cmp::max_by(slowest, (median(times), filter), |a, b| a.0.total_cmp(&b.0));
    }
    println!("- The slowest of 11 lists, `{}`: {:.1} ms", slowest.1, slowest.0);
}

async fn poll(landfall: &Landfall, job: &str, stored: &str) {
    let mut probes = Vec::new();
    let mut polls = Vec::new();
    for _ in 0..3 {
        for (rates, path) in [(&mut probes, "/healthz"), (&mut polls, job)] {
            let request = poll_request(path);
            rates.push(rate(landfall, 64_000, |_| request.clone()).await);
        }
    }
    let probes = median(probes);
    let polls = median(polls);
    let what = format!("Polls with {stored}, against {probes:.0} requests a second to /healthz");
    // Ten callers at their default limit.
    at_least(&what, polls, " a second", 5000.0);
}

pub fn poll_request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n")
}

pub fn submission(namespace: &str, index: usize) -> String {
    let body = config_map(&format!("settings-{index}"), 1).to_string();
    let query = format!(
        "action=diff&namespace={namespace}&label=source=bench&label=batch={}",
        index % 1000
    );
    format!(
        "POST /v1/jobs?{query} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Requests a second. It writes raw HTTP, so that the client takes little processor time.
pub async fn rate(landfall: &Landfall, requests: usize, request: impl Fn(usize) -> String) -> f64 {
    let client = async |first: usize| {
        let socket = TcpStream::connect(landfall.server.url.trim_start_matches("http://")).await;
        let mut socket = BufReader::new(socket.unwrap());
        let mut head = String::new();
        let mut body = Vec::new();
        for index in (first..requests).step_by(CLIENTS) {
            socket.write_all(request(index).as_bytes()).await.unwrap();
            head.clear();
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            assert!(head.starts_with("HTTP/1.1 20"), "{head}");
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            body.resize(length.unwrap().parse().unwrap(), 0);
            socket.read_exact(&mut body).await.unwrap();
        }
    };
    requests as f64 / seconds(future::join_all((0..CLIENTS).map(client))).await
}
