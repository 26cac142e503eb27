//! Memory under the heaviest requests that the default limits let through.

use std::cell::Cell;
use std::io::Write;
use std::time::Duration;

use base64::Engine;
use futures::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::report::at_most;
use crate::rig::{Landfall, Rig, seconds};
use crate::waiting::stuck_job;

const GIB_IN_MB: f64 = 1073.7;

pub async fn at_the_limits(rig: &Rig) {
    let namespace = rig.namespace().await;
    let query = |rest: &str| format!("namespace={namespace}&{rest}");

    let mut landfall = rig.landfall("").await;
    let bundle = gzip(&objects("ConfigMap", 20, &"x".repeat(1_000_000)));
    let waits = query("action=wait&for=create&timeout=1h");
    let mut jobs = Vec::new();
    measure("50 waits of 20 MB each", &landfall, async {
        jobs = join_all((0..50).map(|_| landfall.submit(&waits, bundle.clone()))).await;
        join_all(jobs.iter().map(|job| landfall.is_waiting(job))).await;
    })
    .await;
    landfall.server.restart().await;
    measure("The same, after a restart", &landfall, async {
        stuck_job(&landfall, &namespace, "beside").await;
        landfall.run(&query("action=diff"), bundle.clone()).await;
    })
    .await;

    let landfall = rig.landfall("").await;
    let maps = |count: usize| vec!["{k: 0}"; count].join(",");
    let widget = "apiVersion: example.test/v1\nkind: Widget\nmetadata: {name: a}\nspec: ";
    let bodies = [
        format!("{widget}[{}]", maps(180_000)),
        format!("{widget}[{}]", maps(2_000_000)),
        format!("{widget}[{}]", vec!["0"; 2_700_000].join(",")),
        format!("{widget}{}\r\n", "x".repeat(127 << 20)),
        format!(
            r#"{{"kind": "List", "items": [{}]}}"#,
            vec![r#"{"a":{"k":0}}"#; 200_000].join(",")
        ),
    ];
    let bodies = bodies.map(|body| gzip(&body));
    measure("10 uploads at once, each near or over 128 MiB once parsed", &landfall, async {
        let post = |body: &Vec<u8>| {
            landfall.submission(&query("action=diff&wait=10m")).body(body.clone()).send()
        };
        for answer in join_all(bodies.iter().chain(&bodies).map(post)).await {
            assert!(matches!(answer.unwrap().status().as_u16(), 413 | 422));
        }
    })
    .await;

    let landfall = rig.landfall("").await;
    let versions =
        ["x", "y"].map(|letter| gzip(&objects("ConfigMap", 130, &letter.repeat(1_000_000))));
    let whole = query("release=whole");
    measure("Installing, changing, showing and deleting 130 MB of ConfigMaps", &landfall, async {
        landfall.run(&whole, versions[0].clone()).await;
        let job = landfall.run(&whole, versions[1].clone()).await;
        let diff = landfall.get(job["links"]["diff"].as_str().unwrap()).send().await.unwrap();
        assert!(diff.bytes().await.unwrap().len() > 260_000_000);
        landfall.run(&format!("{whole}&action=delete&all=true"), "").await;
    })
    .await;

    for (what, count) in [("a 500 KB Secret", 1), ("24 MB of Secrets", 48)] {
        let (landfall, query) =
            (rig.landfall("").await, format!("namespace={}", rig.namespace().await));
        let versions = [(); 2].map(|()| gzip(&certificates(count)));
        measure(&format!("Installing and changing {what}"), &landfall, async {
            for version in versions {
                landfall.run(&query, version).await;
            }
        })
        .await;
    }

    let hook = "[callers.git]\nallow = ['deploy']\ntoken_sha256 = 'TOKEN'\n\
        [hooks.a]\nprovider = 'github'\nrepository = 'r'\nbranch = 'b'\nsecret_env = 'PATH'\ncaller = 'git'";
    let landfall = rig.landfall(&hook.replace("TOKEN", &"0".repeat(64))).await;
    let post = b"POST /v1/hooks/a HTTP/1.1\r\nHost: a\r\nContent-Length: 32600000\r\n\r\n";
    let unfinished = [&post[..], &vec![b' '; 32_500_000]].concat();
    measure(
        "50 unsigned, unfinished posts of 31 MiB to a hook",
        &landfall,
        hold(&landfall, 50, &unfinished),
    )
    .await;

    let landfall = rig.landfall("").await;
    let head = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(32_000));
    measure(
        "11,990 connections with an unfinished head of 32 KB",
        &landfall,
        hold(&landfall, 11_990, head.as_bytes()),
    )
    .await;
}

async fn measure(what: &str, landfall: &Landfall, work: impl Future<Output = ()>) {
    let slowest = Cell::new(0.0_f64);
    let probe = async {
        loop {
            slowest.set(slowest.get().max(seconds(landfall.get("/healthz").send()).await));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let time = tokio::select! { time = seconds(work) => time, never = probe => never };
    let what =
        format!("{what}, in {time:.1} s, with /healthz within {:.0} ms", slowest.get() * 1e3);
    at_most(&what, landfall.peak_memory(), " MB", GIB_IN_MB);
}

/// Sends the start of a request on many connections, for as long as the server goes on reading.
async fn hold(landfall: &Landfall, connections: usize, start: &[u8]) {
    let mut streams = Vec::new();
    for _ in 0..connections {
        streams.push(
            TcpStream::connect(landfall.server.url.trim_start_matches("http://")).await.unwrap(),
        );
    }
    let sends = streams.iter_mut().map(|stream| stream.write_all(start));
    let all = async { tokio::join!(join_all(sends), std::future::pending::<()>()) };
    _ = tokio::time::timeout(Duration::from_secs(5), all).await;
}

fn objects(kind: &str, count: usize, value: &str) -> String {
    let object = |index| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("o-{index}")}, "data": {"a": value}});
    (0..count).map(|index| object(index).to_string()).collect()
}

/// Secrets of 500 KB of random lines each, like a bundle of certificates.
fn certificates(count: usize) -> String {
    let secret = |index: usize| {
        let line = || std::iter::repeat_with(fastrand::alphanumeric).take(64).chain(['\n']);
        let text: String = (0..7700).flat_map(|_| line()).collect();
        let encoded = base64::engine::general_purpose::STANDARD.encode(text);
        objects("Secret", 1, &encoded).replace("o-0", &format!("o-{index}"))
    };
    (0..count).map(secret).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
