//! What whoever runs the service sees of trouble: the log, the audit lines, metrics, and `serve --check`.

use crate::callers::{ALL, as_caller, caller};
use crate::harness::process::free_port;
use crate::proxy::Outage;
use crate::repository::{Repository, deliver};
use crate::shell::exits;
use crate::upkeep::metric;
use crate::world::*;

/// The first line of the log that `is_meant` picks.
async fn logged(w: &World, is_meant: impl Fn(&Value) -> bool) -> Value {
    let find = || {
        w.server
            .process
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .find(&is_meant)
    };
    until("the log line", async || find()).await
}

#[tokio::test]
async fn a_failed_job_is_a_warning_and_a_refusal_is_audited() {
    let w = World::configured(&(caller("ci", ALL) + &caller("reader", "allow = ['read']"))).await;
    let job = as_caller(&w, "ci").run("release=shop", config_map("a", "low").with("typo", 1)).await;
    let line = logged(&w, |line| line["level"] == "WARN" && line["job_id"] == job.id()).await;
    assert_eq!(
        [&line["cluster"], &line["release"], &line["code"]],
        ["default", "shop", "invalid_manifest"]
    );
    assert_eq!(metric(&w, r#"landfall_jobs_failed_total{cluster="default"}"#).await, 1.0);

    as_caller(&w, "reader").post("", config_map("a", "low")).await.is(403);
    let line = logged(&w, |line| line["audit"] == "refuse" && line["status"] == 403).await;
    assert_eq!([&line["caller"], &line["path"]], ["reader", "/v1/jobs"]);
    assert_has(text(&line["reason"]), "takes the right");
    w.with_token("a-stolen-token").get("/v1/jobs").await.is(401);
    assert_has(
        text(
            &logged(&w, |line| line["audit"] == "refuse" && line["status"] == 401).await["reason"],
        ),
        "no caller has it",
    );
    as_caller(&w, "ci").post("acton=diff", "").await.is(400);
    assert_eq!(logged(&w, |line| line["code"] == "invalid_option").await["caller"], "ci");
    assert!(!w.server.process.log().contains("a-stolen-token"));
}

#[tokio::test]
async fn what_the_alerts_read_exists_from_the_start_and_counts() {
    let repository = Repository::new();
    let commit = repository.commit(config_map("a", "low"));
    let config = repository.hook("shop", "provider = 'gitea'\nbranch = 'main*'")
        + &format!(
            "[callbacks.chat]\nformat = 'slack'\nurl = 'http://127.0.0.1:{}'\n[status]\ninterval = '1h'",
            free_port()
        );
    let w = World::configured(&config).await;
    let first = w.get("/metrics").await.text;
    let alerts = include_str!("../../deploy/alerts.yaml")
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in alerts.filter(|word| word.starts_with("landfall_")) {
        assert!(
            first.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
            "no {name} in:\n{first}"
        );
    }

    deliver(&w, "shop", "push", &json!({"ref": "refs/heads/main", "after": commit})).await.is(202);
    deliver(&w, "shop", "ping", &json!({})).await.is(200);
    Answer::of(w.request(Method::POST, "/v1/hooks/shop").body("{}")).await.is(401);
    for (outcome, count) in [("accepted", 1.0), ("ignored", 1.0), ("refused", 1.0), ("failed", 0.0)]
    {
        assert_eq!(
            metric(
                &w,
                &format!(r#"landfall_hook_deliveries_total{{hook="shop",outcome="{outcome}"}}"#)
            )
            .await,
            count,
            "{outcome}"
        );
    }
    assert_eq!(metric(&w, r#"landfall_http_requests_total{code="4xx"}"#).await, 1.0);

    let becomes = async |series: &str, is_met: fn(f64) -> bool| {
        until(series, async || is_met(metric(&w, series).await).then_some(())).await
    };
    w.deploy("callback=chat", config_map("b", "low")).await;
    becomes(r#"landfall_callback_attempts_total{callback="chat",outcome="failed"}"#, |count| {
        count > 0.0
    })
    .await;
    becomes(r#"landfall_cluster_up{cluster="default"}"#, |up| up > 0.0).await;
    w.proxy.begin(Outage::Silence);
    becomes(r#"landfall_cluster_up{cluster="default"}"#, |up| up < 1.0).await;
}

#[tokio::test]
async fn a_check_reads_the_configuration_and_reaches_each_cluster_beside_a_running_server() {
    let w = World::new().await;
    let check = format!(
        "landfall serve --check --data-dir {} --config check.toml",
        w.server.data_dir().display()
    );
    let good = "[clusters.prod]\nkubeconfig = 'kubeconfig'\n";
    w.files.write("check.toml", good);
    assert_has(&exits(&w, 0, &check).await.0, "cluster prod: Kubernetes v1.");
    assert_has(&exits(&w, 1, &format!("{check} --listen 0.0.0.0:1")).await.1, "no callers");

    w.files.write(
        "refused",
        crate::harness::cluster::kubeconfig(&w.proxy.url, &json!({"token": "wrong"})),
    );
    w.files.write("check.toml", format!("{good}[clusters.test]\nkubeconfig = 'refused'"));
    let (printed, said) = exits(&w, 1, &check).await;
    assert!(
        printed.contains("cluster prod: Kubernetes") && printed.contains("cluster test: "),
        "{printed}"
    );
    assert_has(&said, "1 cluster cannot be reached");
    w.files.write("check.toml", format!("{good}lables = {{}}"));
    assert_has(&exits(&w, 1, &check).await.1, "check.toml:3: unknown field `lables`");
}
