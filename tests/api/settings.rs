//! ConfigMaps and Secrets that running pods have already read, or still need.

use crate::world::*;

const POD: &str = "spec.template.spec";
const MARK: &str = r#".spec.template.metadata.annotations["landfall/restarted-by"]"#;

/// `env` reads the ConfigMap at start, `key` the Secret, `folder` mounts the ConfigMap, and `none`
/// uses neither.
fn bundle(tide: &str, word: &str) -> Value {
    let from_secret =
        json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "key", "key": "word"}}}]);
    json!([
        config_map("settings", tide),
        secret("key", word),
        deployment("env", "web:1").with(
            &format!("{POD}.containers.0.envFrom"),
            json!([{"configMapRef": {"name": "settings"}}])
        ),
        workload("StatefulSet", "key", "web:1")
            .with(&format!("{POD}.containers.0.env"), from_secret),
        workload("DaemonSet", "folder", "web:1").with(
            &format!("{POD}.volumes"),
            json!([{"name": "files", "configMap": {"name": "settings"}}])
        ),
        deployment("none", "web:1"),
    ])
}

async fn updated(job: &Job) -> Vec<String> {
    let resources = job.resources().await.into_iter().filter(|found| found["change"] == "update");
    resources.map(|found| format!("{}/{}", text(&found["kind"]), text(&found["name"]))).collect()
}

#[tokio::test]
async fn a_deploy_and_a_rollback_roll_the_pods_that_read_a_changed_key_at_start() {
    let w = World::new().await;
    w.deploy("release=a", bundle("low", "first-word")).await;
    let diff = w.deploy("release=a&action=diff", bundle("high", "first-word")).await;
    assert_eq!(diff.changed_paths().await, [".data.tide", MARK]);
    assert_has(
        &diff.diff().await,
        "# it gets new pods, which read ConfigMap settings only at start",
    );

    let deploy = w.deploy("release=a", bundle("high", "first-word")).await;
    let rollback = w.deploy("release=a&action=rollback", "").await;
    for job in [&deploy, &rollback] {
        assert_eq!(updated(job).await, ["ConfigMap/settings", "Deployment/env"]);
        assert_eq!((&job["verified"], job.warnings().as_str()), (&json!(true), ""));
    }
    assert_eq!(mark(&w, "deploy/env").await, rollback.id());
    w.deploy("release=a", bundle("low", "first-word")).await.counts(json!({"unchanged": 6}));
    assert_eq!(w.number_in_database("SELECT count(*) FROM memos").await, 0);
}

async fn mark(w: &World, workload: &str) -> Value {
    w.live(workload).await["spec"]["template"]["metadata"]["annotations"]["landfall/restarted-by"]
        .clone()
}

#[tokio::test]
async fn with_restart_never_they_are_held_until_they_have_new_pods() {
    let w = World::new().await;
    w.deploy("", bundle("low", "first-word")).await;
    for _ in 0..2 {
        let job = w
            .deploy("restart=never", bundle("high", "second-word"))
            .await
            .counts(json!({"held": 2}));
        assert_has(&job.warnings(), "/env: held: its pods read ConfigMap settings only at start");
        assert_eq!((&job["verified"], job.warnings().lines().count()), (&json!(false), 2));
    }
    w.kubectl("rollout restart deploy/env", "").await;
    let job = w.deploy("", bundle("high", "second-word")).await;
    assert_eq!(
        (updated(&job).await, &job["verified"]),
        (vec!["StatefulSet/key".to_owned()], &json!(true))
    );
}

#[tokio::test]
async fn settings_that_a_failed_deploy_has_written_reach_the_pods_with_the_next() {
    let w = World::new().await;
    w.deploy("release=a", bundle("low", "first-word")).await;
    let image = format!("2.{POD}.containers.0.image");
    let broken = bundle("high", "first-word").with(&image, "example.test/web-missing:2");
    w.run("release=a&fail_fast=0", broken).await.failed("rollout_failed", "pull");

    // Its template is that of the pods which still serve, and its settings are unchanged.
    let job = w.deploy("release=a", bundle("high", "first-word")).await;
    assert_eq!((mark(&w, "deploy/env").await, &job["verified"]), (json!(job.id()), &json!(true)));
}

#[tokio::test]
async fn a_setting_of_a_later_wave_holds_its_readers_until_the_next_deploy() {
    let w = World::new().await;
    w.deploy("", bundle("low", "first-word")).await;
    let late =
        bundle("high", "first-word").with("0.metadata.annotations", json!({"werf.io/weight": "1"}));
    w.deploy("", late.clone()).await.counts(json!({"update": 1, "held": 1}));
    assert_eq!(updated(&w.deploy("", late).await).await, ["Deployment/env"]);
}

#[tokio::test]
async fn only_a_change_that_pods_outside_the_bundle_will_not_read_draws_a_warning() {
    let w = World::new().await;
    assert_eq!(w.deploy("", bundle("high", "first-word")).await.warnings(), "");
    let alone = w.deploy("", secret("key", "second-word")).await;
    assert_has(&alone.warnings(), "the running pods of StatefulSet key read it only at start");

    let labelled = bundle("high", "second-word").with("0.metadata.labels.tier", "web");
    let other_key = labelled.with("1.stringData.other", "unread");
    assert_eq!(w.deploy("", other_key).await.counts(json!({"update": 2})).warnings(), "");
    let rolled = bundle("low", "second-word")
        .with(&format!("2.{POD}.containers.0.image"), "example.test/web:2");
    assert_eq!(w.deploy("", rolled).await.warnings(), "");
}

#[tokio::test]
async fn restart_changed_rolls_their_readers_once_and_shows_in_the_diff() {
    let w = World::new().await;
    w.deploy("restart=changed", bundle("low", "first-word")).await;
    w.deploy("restart=changed", bundle("low", "first-word")).await.counts(json!({"unchanged": 6}));
    let diff = w.deploy("action=diff&restart=changed", bundle("high", "first-word")).await;
    assert_eq!(diff.changed_paths().await, [".data.tide", MARK, MARK]);

    let (old_pod, untouched) =
        (w.uid("pod/key-0").await, w.live("deploy/env").await["spec"].clone());
    let job = w.deploy("restart=changed", bundle("low", "second-word")).await;
    assert_eq!(
        (updated(&job).await, job.warnings()),
        (["Secret/key", "StatefulSet/key"].map(String::from).into(), String::new())
    );
    assert_ne!(w.uid("pod/key-0").await, old_pod);
    assert_eq!(w.live("deploy/env").await["spec"], untouched);
    let marks = &w.live("sts/key").await["spec"]["template"]["metadata"]["annotations"];
    assert_eq!(
        *marks,
        json!({"landfall/restarted-by": job.id()}),
        "nothing follows from the Secret"
    );

    for query in ["restart=changed", "", "action=diff"] {
        w.deploy(query, bundle("low", "second-word")).await.counts(json!({"unchanged": 6}));
    }
    for _ in 0..2 {
        w.deploy("restart=all", bundle("low", "second-word"))
            .await
            .counts(json!({"update": 4, "ready": 6}));
    }
}

#[tokio::test]
async fn a_restart_outlasts_an_approval_and_a_kill_after_the_settings_are_written() {
    let mut w = World::new().await;
    w.deploy("", bundle("low", "first-word")).await;
    let job = w.run("restart=changed&approval=true", bundle("low", "second-word")).await;
    let mut write = w.proxy.trap(Fault::Hold, write_of("statefulsets/key"));
    job.post("/approve").await.is(200);
    write.sprung().await;
    w.server.restart().await;
    job.end().await.succeeded();
    assert_has(&w.live("pod/key-0").await["metadata"]["annotations"].to_string(), job.id());
}

#[tokio::test]
async fn an_automatic_rollback_rolls_the_pods_off_the_failed_settings() {
    let w = World::new().await;
    w.deploy("release=a", bundle("low", "first-word")).await;
    let mut failing = bundle("low", "second-word");
    failing.as_array_mut().unwrap().push(job("check", "check-fail:1"));
    let failed = w.run("release=a&restart=changed&rollback_on_failure=true", failing).await;
    assert_eq!(failed["rollback"]["message"], "rolled back to revision 1");
    let marks = w.live("pod/key-0").await["metadata"]["annotations"].clone();
    assert_eq!(marks["landfall/restarted-by"], failed["rollback"]["job"]);
}

#[tokio::test]
async fn prune_spares_what_a_held_rollouts_old_pods_use_until_it_has_finished() {
    let w = World::new().await;
    w.deploy("release=a", case("prune-held-config/1")).await;
    w.deploy("release=a&action=apply", config_map("unused", "low")).await;
    let held = w.deploy("release=a&prune=true", case("prune-held-config/2")).await;
    assert_has(&held.warnings(), "settings-aaa: kept: pod queue-0 still uses it");
    held.counts(json!({"keep": 1, "delete": 1, "held": 1}));
    assert_eq!(w.inventory("a").await, ["queue", "settings-aaa", "settings-bbb"]);
    w.deploy("release=a&prune=true", case("prune-held-config/3"))
        .await
        .counts(json!({"delete": 1}));
    assert_eq!(w.names("cm").await, ["settings-bbb"]);
}
