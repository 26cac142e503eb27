//! Memory under the heaviest requests that the default limits let through.

use std::cell::Cell;
use std::io::Write;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use serde_json::{Value, json};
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
    let bundle = gzip(objects("ConfigMap", 20, &"x".repeat(1_000_000)));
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
    let bodies = bodies.map(gzip);
    let upload = async |landfall: &Landfall, bodies: &[Vec<u8>]| {
        let post = |body: &Vec<u8>| {
            landfall.submission(&query("action=diff&wait=10m")).body(body.clone()).send()
        };
        for answer in join_all(bodies.iter().chain(bodies).map(post)).await {
            assert!(matches!(answer.unwrap().status().as_u16(), 413 | 422));
        }
    };
    let what = "10 uploads at once, each near or over 128 MiB once parsed";
    measure(what, &landfall, upload(&landfall, &bodies)).await;

    let landfall = rig.landfall("").await;
    let utf_16 = format!("\u{feff}{widget}{}\r\n", "漢".repeat(63 << 20));
    let swelling = [
        gzip(utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()),
        gzip(vec![0xff; 127 << 20]),
        gzip(format!("{widget}[{}]\r\n", format!("{:47},", 0).repeat(2_700_000))),
    ];
    let what = "6 uploads of 128 MiB at once: UTF-16, no text at all, and numbers among spaces";
    measure(what, &landfall, upload(&landfall, &swelling)).await;

    let whole = query("release=whole");
    let life_of = async |landfall: &Landfall, [first, second]: [Vec<u8>; 2], diff_bytes: usize| {
        landfall.run(&whole, first).await;
        let job = landfall.run(&whole, second).await;
        let diff = landfall.get(job["links"]["diff"].as_str().unwrap()).send().await.unwrap();
        assert!(diff.bytes().await.unwrap().len() > diff_bytes);
        landfall.run(&format!("{whole}&action=delete&all=true"), "").await;
    };
    let plain = ["x", "y"].map(|letter| objects("ConfigMap", 130, &letter.repeat(1_000_000)));
    let archived = plain.each_ref().map(|text| gzip(tar(text)));
    let plain = plain.map(gzip);
    for (what, versions, diff_bytes) in [
        ("130 MB of ConfigMaps", plain.clone(), 260_000_000),
        ("the same as a tar.gz", archived, 260_000_000),
        ("130 MB of random text, from YAML aliases", [(); 2].map(|()| aliases()), 260_000_000),
        ("a million keys in 2,000 ConfigMaps", ["a", "b"].map(many_keys), 20_000_000),
    ] {
        let landfall = rig.landfall("").await;
        let what = format!("Installing, changing, showing and deleting {what}");
        measure(&what, &landfall, life_of(&landfall, versions, diff_bytes)).await;
    }

    let landfall = rig.landfall("").await;
    measure("The 130 MB of ConfigMaps, while those 10 uploads keep coming", &landfall, async {
        let uploads = async {
            loop {
                upload(&landfall, &bodies).await;
            }
        };
        tokio::select! {
            () = life_of(&landfall, plain, 260_000_000) => {}
            never = uploads => never,
        }
    })
    .await;

    for (what, versions) in [
        ("a 500 KB Secret", [1; 2].map(certificates)),
        ("24 MB of Secrets", [48; 2].map(certificates)),
        ("23 MB of Secrets, as binary values of 1 KB", [48; 2].map(binary_keys)),
    ] {
        let (landfall, query) =
            (rig.landfall("").await, format!("namespace={}", rig.namespace().await));
        let versions = versions.map(gzip);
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

fn object(kind: &str, index: usize, data: &Value) -> String {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("o-{index}")}, "data": data})
        .to_string()
}

fn objects(kind: &str, count: usize, value: &str) -> String {
    (0..count).map(|index| object(kind, index, &json!({"a": value}))).collect()
}

/// A small body whose objects do not compress when they are stored.
fn aliases() -> Vec<u8> {
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(1_000_000).collect();
    let item = |index| {
        format!(
            "- {{apiVersion: v1, kind: ConfigMap, metadata: {{name: o-{index}}}, data: {{a: *a}}}}\n"
        )
    };
    format!("kind: List\ntext: &a x{text}\nitems:\n{}", (0..130).map(item).collect::<String>())
        .into()
}

/// Each key is in the live object twice, since `managedFields` lists it.
fn many_keys(value: &str) -> Vec<u8> {
    let data: Value = (0..570).map(|key| (format!("k{key}"), value)).collect();
    gzip((0..2000).map(|index| object("ConfigMap", index, &data)).collect::<String>())
}

/// Values that are short enough to be masked in every spelling.
fn binary_keys(secrets: usize) -> String {
    let value = || STANDARD.encode([(); 999].map(|()| fastrand::u8(..)));
    let data = || (0..480).map(|key| (format!("k{key}"), value())).collect();
    (0..secrets).map(|index| object("Secret", index, &data())).collect()
}

/// Secrets of 500 KB of random lines each, like a bundle of certificates.
fn certificates(count: usize) -> String {
    let secret = |index: usize| {
        let line = || std::iter::repeat_with(fastrand::alphanumeric).take(64).chain(['\n']);
        let text: String = (0..7700).flat_map(|_| line()).collect();
        object("Secret", index, &json!({"a": STANDARD.encode(text)}))
    };
    (0..count).map(secret).collect()
}

fn tar(text: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "all.json", text.as_bytes()).unwrap();
    archive.into_inner().unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
