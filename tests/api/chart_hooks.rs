//! Helm's and Argo CD's hooks through a release's whole life.

use crate::callers::{ALL, as_caller, caller};
use crate::chart::documents;
use crate::order::writes;
use crate::shell::exits;
use crate::world::*;

const DELETE: &str = "release=app&action=delete&all=true";

fn hook(name: &str, image: &str, events: &str) -> Value {
    job(name, image).annotated("helm.sh/hook", events)
}

#[tokio::test]
async fn an_unchanged_hook_is_listed_apart_and_a_changed_one_is_a_difference() {
    let w = World::new().await;
    let chart = "-f $CASES/hook-diff-never-empty/chart -n NS --release app";
    exits(&w, 0, &format!("landfall deploy {chart}")).await;
    let (diff, said) = exits(&w, 0, &format!("landfall diff {chart}")).await;
    assert_eq!(
        (diff.as_str(), said.trim()),
        (
            "",
            &*format!(
                "note: Job {}/app-migrate: unchanged: this hook will run before the rollout",
                w.ns
            )
        )
    );

    let diff = Chart::case("hook-diff-never-empty/chart").deploy(&w, "action=diff", "").await;
    let listed = diff.get("/diff?format=json").await.json;
    assert_eq!(
        json!([listed["items"], listed["hooks"][0]["name"], listed["hooks"][0]["hook"]]),
        json!([[], "app-migrate", "before"])
    );
    assert_has(&diff.get("/diff?format=markdown").await.text, "Hooks that are unchanged");

    let changed = [hook("app-migrate", "migrate:2", "pre-upgrade")];
    assert_eq!(w.deploy("release=app&action=diff", changed).await["exit_code"], 1);
}

#[tokio::test]
async fn a_hook_with_a_generated_name_is_unchanged_and_runs_under_a_new_name() {
    let w = World::new().await;
    let migrate = hook("migrate-{{ randAlpha 6 | lower }}", "migrate:1", "pre-install,pre-upgrade");
    let chart = Chart::of(documents([&migrate.to_string(), &config_map("a", "low").to_string()]));
    chart.deploy(&w, "prune=true", "").await;
    assert_eq!(chart.deploy(&w, "action=diff&prune=true", "").await["exit_code"], 0);
    assert_eq!(chart.deploy(&w, "prune=true", "").await.warnings(), "");
    let runs = w.names("job").await;
    assert_eq!(runs.len(), 2);

    w.kubectl("delete jobs --all", "").await;
    chart.deploy(&w, "prune=true&hooks=false", "").await;
    assert_eq!(w.inventory("app").await, ["a"]);
}

#[tokio::test]
async fn an_install_hook_that_has_never_succeeded_runs_on_the_next_deploy() {
    let w = World::new().await;
    let bundle = |number: u8| {
        format!(
            "{}\n---\n{}",
            case(&format!("hook-failed-install/{number}")),
            hook("schema", "schema:1", "pre-install")
        )
    };
    w.run("release=app&fail_fast=0", bundle(1)).await.failed("rollout_failed", "web:missing");
    let schema = w.uid("job/schema").await;
    w.run("release=app&fail_fast=0", bundle(1)).await.failed("rollout_failed", "web:missing");
    let installed = w.deploy("release=app&settle=0", bundle(2)).await;
    assert_eq!(
        (installed.resource("seed").await["status"].clone(), w.uid("job/schema").await),
        (json!("ready"), schema)
    );
    assert_eq!(
        w.deploy("release=app&settle=0", bundle(2)).await.counts(json!({"skip": 2})).warnings(),
        ""
    );
}

#[tokio::test]
async fn what_a_hook_has_made_is_not_pruned() {
    let w = World::new().await;
    let chart = Chart::case("hook-install-pruned/chart");
    chart.deploy(&w, "prune=true", "").await;
    let before = w.live("secret").await["items"].clone();
    assert_eq!(
        chart.deploy(&w, "prune=true", "").await.counts(json!({"delete": 0})).warnings(),
        ""
    );
    assert_eq!((items(&before).len(), &w.live("secret").await["items"]), (2, &before));
}

#[tokio::test]
async fn a_delete_shows_the_stored_revisions_hook_in_its_plan_and_runs_it() {
    let w = World::configured(
        &(caller("admin", ALL) + &caller("janitor", "allow = ['read', 'delete']")),
    )
    .await;
    let admin = as_caller(&w, "admin");
    Chart::case("hook-on-delete/chart").deploy(&admin, "", "").await;
    let plan = as_caller(&w, "janitor").run(&format!("{DELETE}&approval=true"), "").await;
    assert_has(&plan.diff().await, &format!("# create Job {}/app-final-backup", w.ns));
    plan.seen_by(&admin).post("/approve").await.is(200);
    plan.end().await.succeeded().counts(json!({"create": 1, "delete": 1}));
    assert_eq!(w.live("job/app-final-backup").await["status"]["succeeded"], 1);
    assert!(admin.inventory("app").await.is_empty());
    admin.deploy(DELETE, "").await.counts(json!({"total": 0}));

    let own =
        as_caller(&w, "janitor").deploy("action=delete", hook("own", "own:1", "pre-delete")).await;
    assert_has(&own.counts(json!({"create": 0})).warnings(), "delete hooks are not run");
}

#[tokio::test]
async fn delete_hooks_run_before_and_after_the_deletes() {
    let w = World::new().await;
    let bundle = [
        config_map("a", "low"),
        hook("helm-before", "task:1", "pre-delete")
            .annotated("helm.sh/hook-delete-policy", "hook-succeeded"),
        job("argo-after", "task:1").annotated("argocd.argoproj.io/hook", "PostDelete"),
        hook("install", "task:1", "pre-install"),
    ];
    w.deploy("release=app", bundle).await;
    writes(&w);
    w.deploy(DELETE, "").await;
    assert_eq!(
        writes(&w),
        [
            "PATCH helm-before",
            "DELETE helm-before",
            "DELETE a",
            "DELETE install",
            "PATCH argo-after"
        ]
    );
}

#[tokio::test]
async fn a_failed_delete_hook_deletes_nothing_until_hooks_are_turned_off() {
    let w = World::new().await;
    w.deploy(
        "release=app",
        [config_map("a", "low"), hook("backup", "backup-fail:1", "pre-delete")],
    )
    .await;
    for _ in 0..2 {
        w.run(DELETE, "")
            .await
            .failed("rollout_failed", "hooks=false deletes without running hooks");
        w.live("cm/a").await;
    }
    w.deploy(&format!("{DELETE}&hooks=false"), "").await.counts(json!({"delete": 2}));
}

#[tokio::test]
async fn a_delete_that_is_killed_runs_each_hook_once() {
    let mut w = World::new().await;
    let bundle = [
        config_map("a", "low"),
        hook("before", "task:1", "pre-delete"),
        hook("after", "task:1", "post-delete"),
    ];
    w.deploy("release=app", bundle).await;
    writes(&w);
    let mut trap = w.proxy.trap(Fault::Hold, |request| request.starts_with("DELETE"));
    let delete = w.submit(DELETE, "").await;
    trap.sprung().await;
    let before = w.uid("job/before").await;
    w.server.restart().await;
    delete.end().await.succeeded();
    assert_eq!(
        (w.uid("job/before").await, w.names("job").await.len(), w.find("cm/a").await),
        (before, 2, None)
    );
}

#[tokio::test]
async fn tests_run_when_asked_keep_their_logs_and_feed_a_rollback() {
    let w = World::new().await;
    let bundle = |version: &str, test: &str| {
        let env = json!([{"name": "SAID", "value": version}]);
        let probe = pod("probe", test)
            .with("spec.restartPolicy", "Never")
            .with("spec.containers.0.env", env);
        json!([
            deployment("web", version),
            config_map(&version.replace(':', "-"), "low"),
            probe.annotated("helm.sh/hook", "test"),
            hook("suite", "suite:1", "test")
        ])
    };
    w.deploy("release=app", bundle("web:1", "probe-fail:1")).await.counts(json!({"skip": 2}));
    let passed = w.deploy("release=app&test=true", bundle("web:1", "probe:1")).await;
    assert_has(text(&passed.resource("probe").await["diagnosis"][0]["logs"]), "SAID=web:1");
    assert_eq!(passed.resource("suite").await["diagnosis"][0]["reason"], "TestPassed");

    let query = "release=app&test=true&prune=true&rollback_on_failure=true";
    let failed =
        w.run(query, bundle("web:2", "probe-fail:1")).await.failed("test_failed", "exit code 1");
    assert_has(text(&failed.resource("probe").await["diagnosis"][0]["logs"]), "SAID=web:2");
    assert_eq!(
        (text(&failed["rollback"]["state"]), w.names("cm").await),
        ("succeeded", vec!["web-1".to_owned()])
    );

    let skipped =
        w.deploy("release=app&test=true&hooks=false", bundle("web:1", "probe-fail:1")).await;
    assert_has(&skipped.warnings(), "runs no test");
}

#[tokio::test]
async fn a_rollback_runs_only_rollback_hooks() {
    let w = World::new().await;
    let bundle = |tide| {
        [
            config_map("a", tide),
            hook("upgrade", "task:1", "pre-upgrade"),
            hook("undo", "task:1", "pre-rollback"),
        ]
    };
    w.deploy("release=app", bundle("low")).await;
    w.deploy("release=app", bundle("high")).await;
    writes(&w);
    w.deploy("release=app&action=rollback", "").await;
    assert_eq!(writes(&w), ["PATCH undo", "PATCH a"]);
}

#[tokio::test]
async fn a_workload_that_waits_for_a_later_hook_is_named_with_the_remedy() {
    let w = World::new().await;
    let bundle =
        || [deployment("web", "web-unready:1"), hook("migrate", "migrate:1", "post-install")];
    let hung = w
        .run("release=app&timeout=6s", bundle())
        .await
        .failed("timeout", "pass no_wait=Deployment/web");
    assert_has(&hung.warnings(), "/migrate runs only once Deployment");
    w.deploy("release=app&no_wait=Deployment/web", bundle()).await;
    assert_eq!(w.live("job/migrate").await["status"]["succeeded"], 1);
}

#[tokio::test]
async fn a_release_is_installed_anew_after_a_delete_whose_last_hook_has_failed() {
    let w = World::new().await;
    let bundle = || {
        [
            config_map("a", "low"),
            hook("seed", "seed:1", "pre-install"),
            hook("after", "after-fail:1", "post-delete"),
        ]
    };
    w.deploy("release=app", bundle()).await;
    w.run(DELETE, "").await.failed("rollout_failed", "after");
    assert_eq!(w.deploy("release=app", bundle()).await.resource("seed").await["status"], "ready");
}
