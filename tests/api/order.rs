//! Waves, hooks, dependencies, and the objects of a bundle that must be applied first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;

use crate::harness::https;
use crate::harness::process::free_port;
use crate::world::*;

const WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

/// The writes since the last call, as `PATCH name`.
pub fn writes(w: &World) -> Vec<String> {
    let brief = |write: &String| {
        format!(
            "{} {}",
            write.split(' ').next().unwrap(),
            write.split('?').next().unwrap().rsplit('/').next().unwrap()
        )
    };
    w.proxy.take_writes().iter().map(brief).collect()
}

#[tokio::test]
async fn a_wave_or_a_dependent_starts_only_once_what_precedes_it_is_ready() {
    let w = World::new().await;
    for (name, annotation, value) in [
        ("wave", WAVE, "1"),
        ("needs", "config.kubernetes.io/depends-on", "apps/namespaces/NS/Deployment/needs"),
    ] {
        let bundle = [
            config_map(name, "low").annotated(annotation, value),
            deployment(name, &format!("{name}-stuck:1")),
        ];
        let job = w.submit("action=apply", bundle).await;
        job.says("0 of 1 available").await;
        assert_eq!(w.find(&format!("cm/{name}")).await, None);
        w.decide(&w.pod_with(&format!("{name}-stuck")).await, "healthy").await;
        job.end().await.succeeded().counts(json!({"create": 2}));
    }
}

#[tokio::test]
async fn helm_hooks_run_by_weight_for_an_install_or_an_upgrade() {
    let w = World::new().await;
    let hook = |object: Value, events: &str, weight: &str| {
        object.annotated("helm.sh/hook", events).annotated("helm.sh/hook-weight", weight)
    };
    let bundle = || {
        [
            config_map("app", "low"),
            hook(job("second", "job:1"), "pre-install,pre-upgrade", "2"),
            hook(job("first", "job:1"), "pre-install", "-1")
                .annotated("helm.sh/hook-delete-policy", "hook-succeeded"),
            hook(job("twice", "job:1"), "pre-upgrade,post-upgrade", "9"),
            hook(job("farewell", "job-fail:1"), "pre-delete", "0"),
            hook(pod("test", "pod-fail:1"), "test", "0"),
        ]
    };
    w.deploy("release=shop", bundle()).await.counts(json!({"create": 3, "skip": 3}));
    assert_eq!(writes(&w), ["PATCH first", "PATCH second", "PATCH app", "DELETE first"]);
    assert_eq!(w.deploy("release=shop&prune=true", bundle()).await["verified"], true);
    assert_eq!(
        writes(&w),
        ["DELETE second", "PATCH second", "PATCH twice", "DELETE twice", "PATCH twice"]
    );
    assert_eq!(w.deploy("release=shop&action=diff", bundle()).await["exit_code"], 0);
}

#[tokio::test]
async fn a_failed_argo_hook_stops_the_deploy_and_runs_the_failure_hook() {
    let w = World::new().await;
    let generated = |prefix: &str, image: &str, moment: &str| {
        job("", image)
            .with("metadata", json!({"generateName": prefix}))
            .annotated(ARGO_HOOK, moment)
    };
    let bundle = |image| {
        let migrate = generated("migrate-", image, "PreSync")
            .annotated("argocd.argoproj.io/hook-delete-policy", "HookFailed");
        [
            migrate,
            config_map("app", "low"),
            generated("smoke-", "smoke:1", "PostSync"),
            generated("alarm-", "alarm:1", "SyncFail"),
        ]
    };
    let prefixes = || {
        writes(&w)
            .iter()
            .map(|write| write.split('-').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let failed = w.run("", bundle("migrate-fail:1")).await.failed("rollout_failed", "/migrate-");
    assert_eq!(prefixes(), ["PATCH migrate", "PATCH alarm", "DELETE migrate"]);
    assert_eq!(
        failed.resources().await[0]["diagnosis"][0]["logs"],
        "starting main (current run)\n"
    );
    w.deploy("", bundle("migrate:1")).await.counts(json!({"create": 3, "skip": 1, "ready": 3}));
    assert_eq!(prefixes(), ["PATCH migrate", "PATCH app", "PATCH smoke"]);
}

#[tokio::test]
async fn other_tools_annotations_skip_create_once_or_do_not_wait() {
    let w = World::new().await;
    let bundle = |value| {
        [
            config_map("ignored", value).annotated("kustomize.toolkit.fluxcd.io/ssa", "ignore"),
            config_map("seed", value).annotated("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
            deployment("slow", "slow-stuck:1")
                .annotated("kapp.k14s.io/disable-wait", "")
                .annotated("kapp.k14s.io/change-rule", "upsert after upserting a"),
        ]
    };
    assert_has(
        &w.deploy("", bundle("first"))
            .await
            .counts(json!({"create": 2, "skip": 1, "unverified": 1}))
            .warnings(),
        "change-rule has no effect",
    );
    w.deploy("", bundle("second")).await.counts(json!({"unchanged": 2}));
    assert_eq!(
        (w.names("cm").await, &w.live("cm/seed").await["data"]["tide"]),
        (vec!["seed".to_owned()], &json!("first"))
    );
}

#[tokio::test]
async fn a_kind_that_an_operator_registers_is_waited_for() {
    let w = World::new().await;
    let job = w
        .submit(
            "action=apply",
            widget("gear")
                .annotated("argocd.argoproj.io/sync-options", "SkipDryRunOnMissingResource=true"),
        )
        .await;
    job.says("waiting for its kind").await;
    w.kubectl("create -f -", &widget_crd().to_string()).await;
    job.end().await.succeeded();
    w.live("widget/gear").await;
}

#[tokio::test]
async fn create_namespace_creates_it_and_never_changes_or_owns_it() {
    let w = World::new().await;
    let query = "namespace=NS-new&create_namespace=true&release=shop";
    w.deploy(query, config_map("a", "low")).await.counts(json!({"create": 2}));
    w.proxy.take_requests();
    w.deploy(query, config_map("a", "low")).await.counts(json!({"unchanged": 2}));
    assert_eq!(writes(&w), [""; 0]);
    w.deploy("namespace=NS-new&release=shop&action=delete&all=true&allow_data_loss=true", "")
        .await
        .counts(json!({"delete": 1, "total": 1}));
}

#[tokio::test]
async fn a_diff_in_a_new_namespace_creates_nothing_and_says_it_is_not_validated() {
    let w = World::new().await;
    let diff =
        w.deploy("action=diff", case("diff-new-namespace/1")).await.counts(json!({"create": 2}));
    assert_has(
        &diff.diff().await,
        "# create ConfigMap new-pier/signs\n# not validated by the server",
    );
    assert_eq!(w.find("ns/new-pier").await, None);
    w.run("action=diff&namespace=new-pier", config_map("signs", "low"))
        .await
        .failed("not_found", "namespaces \"new-pier\" not found");
    w.deploy("", case("diff-new-namespace/1")).await;
}

#[tokio::test]
async fn a_crd_and_its_custom_resource_are_created_and_updated_in_one_bundle() {
    let w = World::new().await;
    for (file, change) in [("order-crd-and-cr/1", "create"), ("order-crd-and-cr/2", "update")] {
        let planned = w.deploy("action=diff", case(file)).await.resource("red").await;
        assert_eq!((text(&planned["change"]), &planned["validated"]), (change, &json!(false)));
        w.deploy("", case(file)).await.counts(json!({change: 2, "ready": 2}));
    }
    assert_eq!(
        w.live("/apis/order.example.test/v1/namespaces/NS/buoys/red").await["spec"],
        json!({"size": 3, "lamp": "amber"})
    );
}

#[tokio::test]
async fn a_version_that_the_bundle_adds_updates_the_object_that_exists() {
    let w = World::new().await;
    w.deploy("action=apply", [widget_crd(), widget("gear")]).await;
    let first = widget_crd()["spec"]["versions"][0].clone();
    let both = widget_crd()
        .with("spec.versions", [first.clone(), first.with("name", "v2").with("storage", false)]);
    w.deploy(
        "action=apply",
        [both, widget("gear").with("apiVersion", "NS.example.test/v2").with("spec.size", 2)],
    )
    .await
    .counts(json!({"update": 2}));
    assert_eq!(w.live("widget/gear").await["spec"]["size"], 2);
}

#[tokio::test]
async fn an_admission_webhook_that_is_down_is_retried_until_the_timeout() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("earlier", "low")).await;
    w.deploy("", case("order-webhook-down/1")).await;
    until("the webhook to count", async || {
        (!w.try_kubectl(&["create", "--dry-run=server", "-f", "-"], &case("order-webhook-down/2"))
            .await
            .0)
            .then_some(())
    })
    .await;
    w.run("release=shop&prune=true&timeout=2s", case("order-webhook-down/2"))
        .await
        .failed("cluster_unavailable", "customs.example.test");
    assert_eq!(w.names("cm").await, ["earlier"]);

    let job = w.submit("", case("order-webhook-down/2")).await;
    job.says("retrying: failed calling webhook \"customs.example.test\"").await;
    w.kubectl("delete validatingwebhookconfiguration customs", "").await;
    job.end().await.succeeded();
}

#[tokio::test]
async fn an_operators_own_webhook_is_waited_for_and_its_denial_is_final() {
    let w = World::new().await;
    let port = free_port();
    let webhook = json!({
        "name": "NS.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": "CA"},
        "rules": [{"apiGroups": ["NS.example.test"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"]}],
    });
    let operator = [
        widget_crd(),
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "NS")
            .with("webhooks", [webhook]),
    ];
    let bundle = |widgets: &[Value]| {
        json!([&operator[..], widgets].concat())
            .to_string()
            .in_namespace(&w.ns)
            .replace("\"CA\"", &format!("{:?}", https::ca_bundle()))
            .into_bytes()
    };
    w.deploy("", bundle(&[])).await;
    until("the webhook to count", async || {
        w.try_kubectl(&["create", "--dry-run=server", "-f", "-"], &widget("gear").to_string())
            .await
            .1
            .contains("webhook")
            .then_some(())
    })
    .await;

    let job = w.submit("action=apply", bundle(&[widget("gear")])).await;
    job.says("connection refused").await;
    let denied = Arc::new(AtomicBool::new(false));
    let review = {
        let denied = Arc::clone(&denied);
        async move |Json(review): Json<Value>| {
            let allowed = review["request"]["object"]["spec"]["size"] == 1;
            assert!(allowed || !denied.swap(true, Ordering::Relaxed), "a denial is not retried");
            let response = json!({"uid": review["request"]["uid"], "allowed": allowed, "status": {"message": "too big"}, "warnings": ["widgets are \"old\""]});
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        }
    };
    https::serve(port, axum::Router::new().fallback(review)).await;
    let job = job.end().await.succeeded();
    assert_has(&job.warnings(), "/gear: widgets are \"old\"");
    assert_eq!(job.resource("gear").await["validated"], false);
    w.run("", widget("big").with("spec.size", 9)).await.failed("denied", "too big");
    w.kubectl(&format!("delete validatingwebhookconfiguration {}", w.ns), "").await;
}

#[tokio::test]
async fn too_many_requests_are_retried_visibly() {
    let w = World::new().await;
    let _busy = w.proxy.trap(Fault::TooManyRequests, write_of("configmaps/a"));
    assert_has(
        &w.deploy("", config_map("a", "low")).await.warnings(),
        "retrying: Too many requests",
    );
    assert_eq!(writes(&w), ["PATCH a", "PATCH a"]);
}

#[tokio::test]
async fn an_unavailable_api_service_affects_only_its_own_group() {
    let w = World::with_own_cluster().await;
    let in_group = |object: Value| {
        object
            .to_string()
            .replace("NS.example.test", "wreck.example.test")
            .replace("Widget", "Hulk")
    };
    w.deploy("action=apply", in_group(widget_crd())).await;
    w.deploy("action=wait&resource=crd/widgets.wreck.example.test", "").await;
    w.deploy("action=apply&release=shop", in_group(widget("old"))).await;
    let unmanaged = json!({"metadata": {"labels": null}, "spec": {"service": {"name": "nobody-home", "namespace": "default", "port": 443}}});
    w.patch("/apis/apiregistration.k8s.io/v1/apiservices/v1.wreck.example.test", unmanaged).await;
    w.run("timeout=1s", case("discovery-dead-apiservice/1"))
        .await
        .failed("timeout", "ServiceNotFound");

    w.deploy("", case("discovery-dead-apiservice/2")).await;
    w.run("", case("discovery-dead-apiservice/3"))
        .await
        .failed("cluster_unavailable", "the API group wreck.example.test/v1 is unavailable");
    w.deploy("release=shop&prune=true", config_map("new", "low")).await.counts(json!({"keep": 1}));
    assert_eq!(w.inventory("shop").await, ["new", "old"]);
}
