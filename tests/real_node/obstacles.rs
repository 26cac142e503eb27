//! Pods that cannot start, or do not become ready.

use crate::apps::*;
use crate::scene::*;

scenarios! {
    essential: [the_command_is_missing],
    others: [
        the_command_is_missing_under_runc, the_image_would_run_as_root,
        the_registry_wants_a_password, the_pull_secret_is_missing, the_registry_is_down,
        it_does_not_fit,
        its_readiness_probe_fails, a_secret_in_its_log_and_its_probes_output_is_masked,
    ],
}

fn without_command() -> Value {
    app(SERVE).set("command", ["/app/server"])
}

async fn the_command_is_missing(s: &Scene) {
    let words = "cannot start container app: executable file `/app/server` not found";
    s.fails("", without_command(), words).await;
}

async fn the_command_is_missing_under_runc(s: &Scene) {
    let words = "cannot start container app: exec: \"/app/server\": stat /app/server: no such file";
    s.fails("", without_command().set_in_pod("runtimeClassName", "runc"), words).await;
}

async fn the_image_would_run_as_root(s: &Scene) {
    let words = "container has runAsNonRoot and image will run as root";
    s.fails("", app(SERVE).set("securityContext.runAsNonRoot", true), words).await;
}

async fn the_registry_wants_a_password(s: &Scene) {
    s.fails("", private_app(), "401 Unauthorized); the pod has no imagePullSecrets").await;
}

async fn the_pull_secret_is_missing(s: &Scene) {
    let words = "its imagePullSecret regcred does not exist";
    s.fails("", with_pull_secret(private_app()), words).await;
    s.verifies("", with_pull_secret(app(SERVE).probed())).await;
}

async fn the_registry_is_down(s: &Scene) {
    let job = s.run("timeout=45s", app(SERVE).set("image", "down.test/app:1")).await;
    job.failed("timeout", "connection refused");
}

async fn it_does_not_fit(s: &Scene) {
    let job = s
        .run("timeout=15s&preflight=false", app(SERVE).set("resources.requests.memory", "64Gi"))
        .await;
    job.failed("timeout", "cannot be scheduled: 0/1 nodes are available: 1 Insufficient memory");
}

async fn its_readiness_probe_fails(s: &Scene) {
    let job = s.run("timeout=45s", app(SERVE).set("readinessProbe", probe("/ready"))).await;
    job.failed("timeout", "(Readiness probe failed: HTTP probe failed with statuscode: 404)");
}

async fn a_secret_in_its_log_and_its_probes_output_is_masked(s: &Scene) {
    const VALUE: &str = "made-up-value-4711";
    let command = ["sh", "-c", "echo login failed for $word; exit 1"];
    let talkative = app(&format!("echo connecting with $word; {SERVE}"))
        .set("envFrom", json!([{"secretRef": {"name": "db"}}]))
        .set(
            "readinessProbe",
            json!({"exec": {"command": command}, "periodSeconds": 8, "timeoutSeconds": 8}),
        );
    let job = s.run("timeout=45s", [secret("db", VALUE), talkative]).await;
    let job = job.failed("timeout", "login failed for ***");
    assert_has(&logs(&job).await, "connecting with ***");
    for route in ["", "/resources", "/log", "/diff"] {
        assert!(!job.get(route).await.is(200).text.contains(VALUE), "{route}");
    }
}
