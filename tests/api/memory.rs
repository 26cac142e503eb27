//! What the server does when it reaches its memory limits. The benchmark has the figures.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::world::*;

const SMALLEST: &str = "[limits]\nmemory_bytes = 16777216";

/// Two of these do not fit beside each other.
fn large(name: &str) -> [Value; 2] {
    ["a", "b"].map(|part| config_map(&format!("{name}-{part}"), &"x".repeat(600_000)))
}

async fn occupy(w: &World) -> Job {
    let [a, b] = large("first");
    let job = w.submit("", [a, b, deployment("web", "stuck:1")]).await;
    job.says("waiting until all is ready").await;
    job
}

#[tokio::test]
async fn a_large_job_waits_for_room_and_small_ones_pass_it_unless_they_share_an_object() {
    let w = World::configured(SMALLEST).await;
    let first = occupy(&w).await;
    let (second, third) = (w.submit("", large("second")).await, w.submit("", large("third")).await);
    second.says("limits.memory_bytes").await;
    third.says("limits.memory_bytes").await;

    w.deploy("", config_map("small", "low")).await;
    let follower = w.submit("", config_map("second-a", "last")).await;
    follower.says(&format!("queued behind job {}", second.id())).await;
    assert_eq!(third.cancel().await["state"], "cancelled");
    assert_eq!(second.now().await["state"], "queued");

    first.cancel().await;
    follower.end().await.succeeded();
    assert_whole(&second.end().await.succeeded().events().await);
    assert_eq!(w.live("cm/second-a").await["data"]["tide"], "last");
}

#[tokio::test]
async fn a_large_upload_is_not_parsed_while_a_job_beyond_its_share_plans() {
    let w = World::configured(SMALLEST).await;
    let huge = |name| ["a", "b", "c", "d"].map(|part| large(&format!("{name}-{part}"))[0].clone());
    let mut trap = w.proxy.trap(Fault::Hold, |request| request.contains("/configmaps/first-a"));
    let first = w.submit("", huge("first")).await;
    trap.sprung().await;

    let mut upload = std::pin::pin!(w.submit("action=wait&for=create", huge("second")));
    assert!(tokio::time::timeout(std::time::Duration::from_secs(3), &mut upload).await.is_err());
    w.deploy("", config_map("small", "low")).await;
    first.cancel().await;
    upload.await;
}

#[tokio::test]
async fn a_diff_that_is_sent_in_pieces_is_whole_in_every_format() {
    let w = World::new().await;
    let names = ["a", "b", "c", "d", "e"];
    let job =
        w.deploy("action=diff", names.map(|name| config_map(name, &name.repeat(600_000)))).await;

    let unified = job.diff().await;
    assert_eq!(unified.matches("# create ").count(), names.len());
    let json = job.get("/diff?format=json").await.is(200).json;
    assert!(items(&json["items"]).iter().map(|item| text(&item["name"])).eq(names));
    assert_eq!((&json["changed"], &json["hooks"]), (&json!(true), &json!([])));
    let markdown = job.get("/diff?format=markdown").await.is(200).text;
    assert_eq!(markdown.matches("too long to show").count(), names.len());

    let zipped = w.request(Method::GET, &job.path("/diff")).header("accept-encoding", "gzip");
    let zipped = zipped.send().await.unwrap().bytes().await.unwrap();
    let unzipped = std::io::read_to_string(flate2::read::GzDecoder::new(&zipped[..])).unwrap();
    assert!(unzipped == unified);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn reading_yaml_takes_a_few_times_its_size() {
    const BYTES: usize = 15 << 20;
    let w = World::new().await;
    let peak = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", w.server.process.id()));
        let status = status.unwrap();
        let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        kibibytes.unwrap().parse::<usize>().unwrap() << 10
    };
    let before = peak();
    w.post("", format!("text: {}\r\n", "x".repeat(BYTES)).into_bytes()).await.is(422);
    let taken = peak() - before;
    assert!(taken < 5 * BYTES, "{taken} bytes");
}

#[tokio::test]
async fn what_a_kustomization_renders_waits_for_room_too() {
    let w = World::configured(SMALLEST).await;
    let first = occupy(&w).await;
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let generators = names.map(|name| json!({"name": name, "files": ["text"]}));
    let kustomization = json!({"configMapGenerator": generators}).to_string();
    let job = w
        .submit("", tar(&[("kustomization.yaml", &kustomization), ("text", &"x".repeat(150_000))]))
        .await;
    job.says("limits.memory_bytes").await;
    first.cancel().await;
    job.end().await.succeeded().counts(json!({"create": 10}));
}

#[tokio::test]
async fn a_wait_does_not_keep_its_bundle() {
    let w = World::configured(SMALLEST).await;
    let mut waits = Vec::new();
    for _ in 0..6 {
        let wait = w.submit("action=wait&for=create", large("awaited")).await;
        wait.says("waiting for").await;
        waits.push(wait);
    }
    w.deploy("", ["awaited-a", "awaited-b"].map(|name| config_map(name, "low"))).await;
    for wait in waits {
        wait.end().await.succeeded();
    }
}

#[tokio::test]
async fn a_job_that_keeps_killing_the_server_is_given_up_alone() {
    let mut w = World::new().await;
    let bystander = w.submit("", deployment("web", "stuck:1")).await;
    bystander.says("waiting until all is ready").await;
    let reads_it =
        |request: &str| request.starts_with("GET") && request.contains("/configmaps/poison");
    let mut trap = w.proxy.trap(Fault::Hold, reads_it);
    let job = w.submit("", config_map("poison", &"x".repeat(100_000))).await;
    job.says("comparing").await;
    for _ in 0..6 {
        trap.sprung().await;
        trap = w.proxy.trap(Fault::Hold, reads_it);
        w.server.restart().await;
    }
    job.end().await.failed("internal", "the server has died 6 times in a row");
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    bystander.end().await.succeeded();
}

async fn connect(w: &World, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(w.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(format!("{head}\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

#[tokio::test]
async fn a_large_body_waits_for_room_and_small_ones_pass_it() {
    let w = World::configured(&format!("{SMALLEST}\nread_timeout = '3s'")).await;
    let head = "POST /v1/jobs HTTP/1.1\r\nContent-Length: 30000000\r\nExpect: 100-continue";
    let mut first = connect(&w, head).await;
    assert_eq!(status(&mut first).await, "100");
    let trickle = async {
        while first.write_all(b"#").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let others = async {
        let mut second = connect(&w, head).await;
        w.deploy("", config_map("small", "low")).await;
        assert_eq!(status(&mut second).await, "429");
    };
    tokio::select! { () = trickle => panic!("the first upload was cut"), () = others => {} }
}

#[tokio::test]
async fn connections_beyond_the_limit_wait_for_one_to_close() {
    let w = World::configured("[limits]\nconnections = 3").await;
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push(connect(&w, "GET /v1/events HTTP/1.1").await);
        assert_eq!(status(open.last_mut().unwrap()).await, "200");
    }
    let mut late = connect(&w, "GET /healthz HTTP/1.1").await;
    let short = std::time::Duration::from_millis(300);
    assert!(tokio::time::timeout(short, status(&mut late)).await.is_err());
    open.pop();
    assert_eq!(status(&mut late).await, "200");
}
