//! Overload, slow clients, a full disk, and clusters that are down.

use sqlx::Executor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::callers::{ALL, as_caller, caller};
use crate::harness::cluster::kubeconfig;
use crate::harness::process::{Folder, free_port};
use crate::world::*;

#[tokio::test]
async fn a_full_queue_and_too_many_streams_say_when_to_come_back() {
    let w = World::configured("[limits]\nunfinished_jobs = 1\nstreams = 1").await;
    let job = w.submit("", deployment("web", "web-stuck:1")).await;
    assert_eq!(
        w.post("", config_map("a", "low")).await.is_problem(429, "queue_full", "try again").headers
            ["retry-after"],
        "1"
    );

    let open = job.stream(None).await;
    assert_eq!(job.get("/events").await.is(200).text, "retry: 5000\n\n");
    for held in ["/log", "/result?wait=1m"] {
        job.get(held).await.is_problem(429, "too_many_streams", "try again");
    }
    job.get("").await.is(200);
    drop(open);
    until("the place to be free", async || {
        (job.get("/result?wait=1ms").await.status == 408).then_some(())
    })
    .await;
}

#[tokio::test]
async fn one_callers_rate_does_not_limit_another() {
    let w = World::configured(&format!(
        "[limits]\nrequests_per_second = 1\n{}{}",
        caller("busy", ALL),
        caller("calm", ALL)
    ))
    .await;
    let busy = as_caller(&w, "busy");
    let refused = until("the limit", async || {
        Some(busy.get("/v1/jobs").await).filter(|answer| answer.status != 200)
    })
    .await;
    assert_eq!(refused.is_problem(429, "rate_limited", "too many").headers["retry-after"], "1");
    as_caller(&w, "calm").get("/v1/jobs").await.is(200);
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off_and_one_that_does_not_read_delays_no_job() {
    let w = World::configured("[limits]\nread_timeout = '300ms'").await;
    let connect = async |request: &str| {
        let mut socket = TcpStream::connect(w.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    };
    for (request, answer) in [
        ("POST /v1/jobs HTTP/1.1\r\nHo", ""),
        (
            "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\napi",
            "read_timeout",
        ),
    ] {
        let mut said = String::new();
        connect(request).await.read_to_string(&mut said).await.unwrap();
        assert_has(&said, answer);
    }
    let job = w
        .submit(
            "",
            json!((0..400).map(|n| config_map(&format!("m{n}"), "low")).collect::<Vec<_>>()),
        )
        .await;
    let _never_read =
        connect(&format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", job.path("/events"))).await;
    assert_whole(&job.end().await.succeeded().counts(json!({"ready": 400})).events().await);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_new_jobs_and_running_ones_go_on_when_there_is_room() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let mut w = World::new().await;
    // A limit on file size fails writes as a full disk does, once its signal is ignored.
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"trap '' XFSZ; exec "$0" serve"#, PROGRAM])
        .envs(w.server.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    w.server.command = limited;
    w.server.restart().await;
    let limit = |bytes| {
        prlimit(
            Pid::from_raw(w.server.process.id() as i32),
            Resource::Fsize,
            Rlimit { current: bytes, maximum: None },
        )
        .unwrap()
    };

    let running = w.submit("", deployment("web", "web-stuck:1")).await;
    running.says("0 of 1 available").await;
    limit(Some(1));
    w.get("/readyz").await.is_problem(503, "storage_unavailable", "disk full");
    w.post("", config_map("refused", "low")).await.is_problem(
        503,
        "storage_unavailable",
        "disk full",
    );
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    w.kubectl("rollout status deploy/web", "").await;
    assert_eq!(running.now().await["state"], "running");

    limit(None);
    w.get("/readyz").await.is(200);
    assert_whole(&running.end().await.succeeded().events().await);
    w.deploy("", config_map("accepted", "low")).await;
    assert_eq!(w.names("cm").await, ["accepted"]);
    assert_eq!(
        sqlx::query_scalar::<_, String>("PRAGMA integrity_check")
            .fetch_one(&mut w.database().await)
            .await
            .unwrap(),
        "ok"
    );
}

#[tokio::test]
async fn a_job_that_panics_or_is_damaged_fails_alone() {
    let mut w = World::new().await;
    let (broken, sound) = (
        w.submit("", [service("front"), deployment("one", "one-stuck:1")]).await,
        w.submit("", deployment("two", "two-stuck:1")).await,
    );
    let damaged = w.run("approval=true", config_map("a", "low")).await;
    for job in [&broken, &sound] {
        job.says("waiting until").await;
    }
    w.server.process.kill();
    // The engine takes a stored plan to have a row for every step.
    let mut db = w.database().await;
    sqlx::query("DELETE FROM resources WHERE job = $1")
        .bind(broken.id())
        .execute(&mut db)
        .await
        .unwrap();
    sqlx::query("UPDATE bundles SET sealed = zeroblob(99) WHERE job = $1")
        .bind(damaged.id())
        .execute(&mut db)
        .await
        .unwrap();
    w.server.restart().await;

    broken.end().await.failed("internal", "bug");
    assert_has(&w.server.process.log(), "a panic was caught");
    damaged.post("/approve").await.is(200);
    damaged.end().await.failed("internal", "the stored bundle is damaged");
    w.decide(&w.pod_with("two-stuck").await, "healthy").await;
    sound.end().await.succeeded();
}

#[tokio::test]
async fn a_database_in_use_or_from_a_newer_version_is_refused() {
    let mut w = World::new().await;
    assert_has(&w.server.failed_start().await, "another landfall server is using");
    w.server.process.kill();
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (9999, 'future', TRUE, x'00', 1)";
    w.database().await.execute(newer).await.unwrap();
    assert_has(&w.server.failed_start().await, "written by a newer landfall");
    w.server.folder.write("landfall.toml", "\n\n[limits]\nobjcts = 1");
    assert_has(&w.server.failed_start().await, "landfall.toml:4: unknown field `objcts`");
}

#[tokio::test]
async fn a_cluster_that_is_down_or_mute_slows_no_other() {
    let (files, mute) = (Folder::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let table = |name: &str, port: u16| {
        let file = files.write(
            name,
            kubeconfig(&format!("https://127.0.0.1:{port}"), &json!({"token": "any"})),
        );
        format!("[clusters.{name}]\nkubeconfig = '{}'\n", file.display())
    };
    let clusters = table("down", free_port())
        + &table("mute", mute.local_addr().unwrap().port())
        + "[clusters.up]\nkubeconfig = 'ADMIN_KUBECONFIG'\n";
    let w = World::configured(
        &(clusters + &caller("admin", ALL) + &caller("team", &format!("{ALL}\nclusters = ['up']"))),
    )
    .await;
    let (admin, team) = (as_caller(&w, "admin"), as_caller(&w, "team"));

    let stalled = futures::future::join_all(
        (0..60).map(|_| admin.submit("cluster=mute", config_map("a", "low"))),
    )
    .await;
    team.deploy("cluster=up", config_map("a", "low")).await;
    assert_eq!(stalled[0].now().await["state"], "queued");
    assert_has(
        &admin
            .run("cluster=down&timeout=2s", config_map("a", "low"))
            .await
            .failed("cluster_unavailable", "refused")
            .warnings(),
        "retrying",
    );
    admin.post("", config_map("a", "low")).await.is_problem(
        400,
        "invalid_option",
        "name one with `cluster`: down, mute, up",
    );
    team.post("cluster=down", config_map("a", "low")).await.is_problem(
        403,
        "forbidden",
        "it may use [up]",
    );
    stalled[0].seen_by(&team).get("").await.is(404);

    let listed = async |client: &Client| {
        items(&client.get("/v1/clusters").await.json["items"])
            .iter()
            .map(|c| json!([c["name"], c["reachable"]]))
            .collect::<Value>()
    };
    assert_eq!(listed(&admin).await, json!([["down", false], ["mute", false], ["up", true]]));
    assert_eq!(listed(&team).await, json!([["up", true]]));
    w.get("/readyz").await.is(200);
}

#[tokio::test]
async fn one_caller_cannot_use_up_the_queue_or_the_streams() {
    let w = World::configured(&format!(
        "[limits]\nunfinished_jobs = 2\nstreams = 2\n{}{}",
        caller("busy", ALL),
        caller("calm", ALL)
    ))
    .await;
    let (busy, forever) =
        (as_caller(&w, "busy"), "action=wait&resource=pod/never&for=create&timeout=-1");
    let job = busy.submit(forever, "").await;
    let _open = job.stream(None).await;
    busy.post(forever, "").await.is_problem(429, "queue_full", "this caller");
    job.get("/log").await.is_problem(429, "too_many_streams", "this caller");
    as_caller(&w, "calm").deploy("", config_map("a", "low")).await;
}

#[tokio::test]
async fn a_timeout_names_a_busy_or_silent_cluster() {
    use crate::proxy::Outage;
    let w = World::new().await;
    w.proxy.begin(Outage::Overload);
    w.run("timeout=2s", config_map("a", "low"))
        .await
        .failed("cluster_unavailable", "Too many requests");
    let requests = w.proxy.take_requests();
    assert!(requests.len() < 30, "{requests:?}");
    w.proxy.begin(Outage::Silence);
    let job = w.run("timeout=1s", config_map("a", "low")).await;
    assert_has(job.failed("cluster_unavailable", "does not answer").error(), "timed out after 1s");
}

#[tokio::test]
async fn a_wait_that_checks_once_says_so() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    w.run("action=wait&timeout=0&resource=cm/a&for=delete", "")
        .await
        .failed("timeout", "the one check that timeout=0 asks for");
}
