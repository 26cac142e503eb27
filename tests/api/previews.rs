//! Releases with a `ttl`.

use crate::callers::{ALL, as_caller, caller};
use crate::freezes::{freeze, lift};
use crate::repository::jobs_of;
use crate::world::*;

fn expiry(release: &Value) -> jiff::Timestamp {
    text(&release["expires_at"]).parse().unwrap()
}

#[tokio::test]
async fn a_release_expires_across_a_restart_as_an_ordinary_job() {
    let mut w = World::new().await;
    w.deploy("release=pr&ttl=1h", config_map("a", "low")).await;
    let first = expiry(&w.release("pr").await);
    w.deploy("release=pr", config_map("a", "high")).await;
    assert!(expiry(&w.release("pr").await) > first, "a deploy without `ttl` renews it too");

    w.deploy("release=pr&ttl=2s", config_map("a", "high")).await;
    let due = expiry(&w.release("pr").await);
    w.server.restart().await;
    let delete = jobs_of(&w, "pr", 4).await.remove(3).succeeded().counts(json!({"delete": 1}));
    assert_eq!(delete["expired_at"], due.to_string());
    assert!(text(&delete["created_at"]).parse::<jiff::Timestamp>().unwrap() >= due);
    let release = w.release("pr").await;
    assert_eq!(
        (&release["deleted"], &release["expires_at"], w.find("cm/a").await),
        (&json!(true), &Value::Null, None)
    );

    // The name is free for a release that is meant to last.
    w.deploy("release=pr", config_map("a", "low")).await;
    assert_eq!(w.release("pr").await["expires_at"], Value::Null);
    w.run("release=pr&ttl=1s", config_map("a", "low"))
        .await
        .failed("forbidden", "did not begin with `ttl`");
}

#[tokio::test]
async fn a_slip_cannot_expire_what_was_there_before() {
    let w =
        World::configured(&(caller("admin", ALL) + &caller("ci", "allow = ['read', 'deploy']")))
            .await;
    let admin = as_caller(&w, "admin");
    as_caller(&w, "ci").post("release=pr&ttl=1s", config_map("a", "low")).await.is_problem(
        403,
        "forbidden",
        "ttl takes the right `delete`",
    );
    admin.deploy("release=shop&action=apply", pvc("data")).await;
    admin
        .run("release=shop&ttl=1s", pvc("data"))
        .await
        .failed("forbidden", "did not begin with `ttl`");
    admin.deploy("release=shop&action=delete&all=true", "").await.counts(json!({"keep": 1}));
    admin
        .run("release=shop&ttl=1s&allow_data_loss=true", pvc("data"))
        .await
        .failed("forbidden", "did not begin");

    w.kubectl("create configmap theirs", "").await;
    admin
        .deploy(
            "release=pr&ttl=1s&allow_data_loss=true",
            [config_map("theirs", "low"), config_map("ours", "low")],
        )
        .await;
    let delete = jobs_of(&admin, "pr", 2).await.remove(1).succeeded();
    assert_has(&delete.warnings(), "it was there before the release took it up");
    assert_eq!(w.names("cm").await, ["theirs"]);
}

#[tokio::test]
async fn a_scoped_callers_preview_takes_along_the_namespace_that_it_created() {
    let w = World::configured(&caller("team", &format!("{ALL}\nnamespaces = ['NS-*']"))).await;
    let team = as_caller(&w, "team");
    let preview = async |name: &str, options: &str| {
        let query = format!("namespace=NS-{name}&release={name}&create_namespace=true&{options}");
        team.deploy(&query, config_map("a", "low")).await;
    };
    preview("gone", "ttl=1s&allow_data_loss=true").await;
    preview("kept", "ttl=1s").await;
    preview("shared", "ttl=1h&allow_data_loss=true").await;
    team.deploy("namespace=NS-shared&release=other", config_map("b", "low")).await;
    preview("shared", "ttl=1s&allow_data_loss=true").await;
    preview("lasting", "").await;
    team.deploy(
        "namespace=NS-lasting&release=lasting&action=delete&all=true&allow_data_loss=true",
        "",
    )
    .await
    .counts(json!({"delete": 1}));

    jobs_of(&team, "gone", 2).await.remove(1).succeeded().counts(json!({"delete": 2}));
    assert_has(
        &jobs_of(&team, "kept", 2).await.remove(1).succeeded().warnings(),
        "pass allow_data_loss=true",
    );
    assert_has(
        &jobs_of(&team, "shared", 3).await.remove(2).succeeded().warnings(),
        "another release still uses it",
    );
    // Its Namespace is from a time when it was meant to last.
    preview("lasting", "ttl=1s&allow_data_loss=true").await;
    jobs_of(&team, "lasting", 4)
        .await
        .remove(3)
        .succeeded()
        .counts(json!({"delete": 1, "keep": 0}));
    team.deploy("namespace=NS-kept&release=kept&action=delete&all=true&allow_data_loss=true", "")
        .await
        .counts(json!({"delete": 1}));
    for (name, stays) in [("gone", false), ("kept", false), ("shared", true), ("lasting", true)] {
        assert_eq!(w.find(&format!("ns/NS-{name}")).await.is_some(), stays, "{name}");
    }
}

#[tokio::test]
async fn an_expiry_waits_for_a_running_deploy_and_for_a_freeze() {
    let w = World::new().await;
    let slow = w.submit("release=slow&ttl=1s", deployment("web", "stuck")).await;
    let pod = w.pod_with("stuck").await;
    w.deploy("release=frozen&ttl=1h", config_map("a", "low")).await;
    let sale = freeze(&w, json!({"releases": ["frozen"]})).await;
    w.deploy("release=frozen&ttl=1s", config_map("a", "low")).await;
    // By the time that this one has gone, the other two are overdue.
    w.deploy("release=clock&ttl=2s", config_map("clock", "low")).await;
    w.disappears("cm/clock").await;
    assert_eq!(items(&w.get("/v1/jobs?action=delete").await.json["items"]).len(), 1);

    w.decide(&pod, "healthy").await;
    slow.end().await.succeeded();
    lift(&w, &sale).await.is(200);
    w.disappears("deploy/web").await;
    w.disappears("cm/a").await;
}
