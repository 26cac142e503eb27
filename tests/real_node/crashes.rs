//! Containers that start, and do not keep running.

use crate::apps::*;
use crate::scene::*;

scenarios! {
    essential: [a_crash_with_no_probe_is_rolled_back_and_never_rolled_back_to, a_liveness_probe_kills_it],
    others: [
        a_crash_after_the_deploy_degrades_the_release,
        it_crashes_at_once, it_crashes_at_once_in_an_update, it_crashes_at_once_under_runc,
        it_crashes_after_two_seconds, a_later_crash_is_caught_by_a_bake,
        a_later_crash_is_caught_when_sent_again, a_probe_keeps_the_old_pod_serving,
        min_ready_seconds_keep_the_old_pod_serving, it_exits_with_code_0,
        it_exits_with_code_0_under_a_probe, it_recovers_from_two_crashes,
        it_recovers_from_two_crashes_with_no_probe, it_runs_out_of_memory,
        it_runs_out_of_memory_under_a_probe, a_liveness_probe_kills_it_before_it_is_ready,
        a_startup_probe_kills_it, a_startup_probe_needs_sigkill, an_init_container_fails,
        a_sidecar_crashes, a_sidecar_crashes_under_a_probe, a_post_start_hook_fails,
        it_leaves_only_a_termination_message,
    ],
}

const CRASHING: &str = "keeps crashing in container app (exit code 1)";
const EXITING: &str = "keeps exiting with code 0 in container app, which must stay running";
const OUT_OF_MEMORY: &str = "(OOMKilled: out of memory, exit code 137)";
const NOT_LIVE: &str = "container app fails its liveness probe (Liveness probe failed: HTTP probe failed with statuscode: 404)";
const NOT_STARTED: &str = "container app fails its startup probe (Startup probe failed: HTTP probe failed with statuscode: 404)";

async fn a_crash_with_no_probe_is_rolled_back_and_never_rolled_back_to(s: &Scene) {
    const QUERY: &str = "release=shop&rollback_on_failure=true";
    s.verifies(QUERY, app(SERVE)).await;
    let crashed = s.fails(QUERY, app(&crash_after(2)), CRASHING).await;
    assert_has(&logs(&crashed).await, "fatal: DATABASE_URL is not set");
    assert_eq!(crashed["rollback"]["message"], "rolled back to revision 1");

    let missing = app(SERVE).set("image", "registry.test/app:missing");
    let unpulled = s.fails(QUERY, missing, "registry.test/app:missing: not found").await;
    assert_has(unpulled.error(), "1 old pod still serves");
    assert_eq!(unpulled["rollback"]["message"], "rolled back to revision 3");
}

async fn it_crashes_at_once(s: &Scene) {
    s.fails("", app(CRASH), CRASHING).await;
}

async fn it_crashes_at_once_in_an_update(s: &Scene) {
    s.verifies("", app(SERVE)).await;
    s.fails("", app(CRASH), CRASHING).await;
}

async fn it_crashes_at_once_under_runc(s: &Scene) {
    s.fails("", app(CRASH).set_in_pod("runtimeClassName", "runc"), CRASHING).await;
}

async fn it_crashes_after_two_seconds(s: &Scene) {
    s.fails("", app(&crash_after(2)), CRASHING).await;
}

async fn a_later_crash_is_caught_by_a_bake(s: &Scene) {
    s.fails("settle=30s", app(&crash_after(15)), CRASHING).await;
}

async fn a_later_crash_is_caught_when_sent_again(s: &Scene) {
    s.deploy("settle=0", app(&crash_after(15))).await;
    s.restarts_reach(1).await;
    s.fails("", app(&crash_after(15)), CRASHING).await;
}

async fn a_probe_keeps_the_old_pod_serving(s: &Scene) {
    s.verifies("release=shop", app(SERVE).probed()).await;
    let query = "release=shop&rollback_on_failure=true";
    let job = s.fails(query, app(&crash_after(2)).probed(), CRASHING).await;
    assert_has(job.error(), "1 old pod still serves");
    assert_eq!(job["rollback"]["message"], "rolled back to revision 1");
}

async fn min_ready_seconds_keep_the_old_pod_serving(s: &Scene) {
    s.verifies("", app(SERVE)).await;
    let job = s.fails("", app(&crash_after(2)).with("spec.minReadySeconds", 10), CRASHING).await;
    assert_has(job.error(), "1 old pod still serves");
}

async fn it_exits_with_code_0(s: &Scene) {
    s.fails("", app("echo 'usage: app serve'"), EXITING).await;
}

async fn it_exits_with_code_0_under_a_probe(s: &Scene) {
    s.fails("", app("echo 'usage: app serve'").probed(), EXITING).await;
}

fn recovering() -> Value {
    app(&failing_at_first(2, SERVE)).mounting(json!({"emptyDir": {}}))
}

async fn it_recovers_from_two_crashes(s: &Scene) {
    s.verifies("", recovering().probed()).await;
}

async fn it_recovers_from_two_crashes_with_no_probe(s: &Scene) {
    s.verifies("", recovering()).await;
    let status = &s.pods().await[0]["status"]["containerStatuses"][0];
    assert_eq!((&status["restartCount"], &status["ready"]), (&json!(2), &json!(true)));
}

fn greedy() -> Value {
    app("exec dd if=/dev/zero of=/dev/null bs=200M").set("resources.limits.memory", "32Mi")
}

async fn it_runs_out_of_memory(s: &Scene) {
    s.fails("", greedy(), OUT_OF_MEMORY).await;
}

async fn it_runs_out_of_memory_under_a_probe(s: &Scene) {
    s.fails("", greedy().probed(), OUT_OF_MEMORY).await;
}

async fn a_liveness_probe_kills_it(s: &Scene) {
    // On the emulated node, three probes and the report of the kill can outlast the default 10s.
    s.fails("settle=1m", app(SERVE).set("livenessProbe", probe("/live")), NOT_LIVE).await;
}

async fn a_liveness_probe_kills_it_before_it_is_ready(s: &Scene) {
    let unready = app(SERVE).set("readinessProbe", probe("/live"));
    s.fails("", unready.set("livenessProbe", probe("/live")), NOT_LIVE).await;
}

async fn a_startup_probe_kills_it(s: &Scene) {
    s.fails("", app(SERVE).set("startupProbe", probe("/started")), NOT_STARTED).await;
}

async fn a_startup_probe_needs_sigkill(s: &Scene) {
    let deaf = app("exec httpd -f -p 8080 -h /tmp").set_in_pod("terminationGracePeriodSeconds", 3);
    let job = s.fails("", deaf.set("startupProbe", probe("/started")), NOT_STARTED).await;
    assert_eq!(job.error().matches(NOT_STARTED).count(), 1);
}

async fn an_init_container_fails(s: &Scene) {
    let migrate = container("migrate", "echo 'migration 42 failed'; exit 3");
    let words = "keeps crashing in init container migrate (exit code 3)";
    let job = s.fails("", app(SERVE).set_in_pod("initContainers", [migrate]), words).await;
    assert_has(&logs(&job).await, "migration 42 failed");
}

const SIDECAR_CRASHING: &str = "keeps crashing in sidecar container proxy (exit code 2)";

fn sidecar() -> Value {
    container("proxy", "exit 2").with("restartPolicy", "Always")
}

async fn a_sidecar_crashes(s: &Scene) {
    s.fails("", app(SERVE).set_in_pod("initContainers", [sidecar()]), SIDECAR_CRASHING).await;
}

async fn a_sidecar_crashes_under_a_probe(s: &Scene) {
    let sidecar = sidecar().with("startupProbe", probe("/ok"));
    s.fails("", app(SERVE).set_in_pod("initContainers", [sidecar]), SIDECAR_CRASHING).await;
}

async fn a_post_start_hook_fails(s: &Scene) {
    let hook = ["sh", "-c", "echo cannot register >&2; exit 7"];
    let hooked = app(SERVE).set("lifecycle.postStart.exec.command", hook);
    let job = s.fails("", hooked, "the postStart hook of container app fails").await;
    assert_has(job.error(), "exited with 7: cannot register");
}

async fn it_leaves_only_a_termination_message(s: &Scene) {
    let script = "echo 'licence expired' >/dev/termination-log; exit 9";
    let job = s.fails("", app(script).probed(), "(exit code 9)").await;
    assert_has(&logs(&job).await, "termination message: licence expired");
}

async fn a_crash_after_the_deploy_degrades_the_release(s: &Scene) {
    // The volume outlasts the container, so only the first run crashes.
    let script = format!(
        "test -e /mnt/ran || {{ touch /mnt/ran; (sleep 45; kill -USR1 1) & }}; trap 'exit 3' USR1; {SERVE}"
    );
    s.verifies("release=web", app(&script).probed().mounting(json!({"emptyDir": {}}))).await;
    s.restarts_reach(1).await;
    let path = format!("/v1/releases/default/{}/web/status", s.ns);
    let status = eventually("the pod to be ready again", async || {
        let status = s.get(&path).await.json;
        text_or_empty(&status["message"]).contains("updated and available").then_some(status)
    });
    let status = status.await;
    assert_eq!((text(&status["health"]), &status["serving_revision"]), ("degraded", &json!(1)));
    assert_has(
        text(&status["message"]),
        "was restarted after a crash in container app (exit code 3)",
    );
}
