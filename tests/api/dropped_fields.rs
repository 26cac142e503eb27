//! After a deploy, an object is what its manifest would make on a fresh cluster.

use crate::world::*;

const POD: &str = "spec.template.spec";

fn cron_job(name: &str) -> Value {
    let spec =
        json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(name, "task:1")["spec"]}});
    object("batch/v1", "CronJob", name).with("spec", spec)
}

#[tokio::test]
async fn a_changed_object_equals_a_new_one() {
    let w = World::new().await;
    let web = || deployment("it", "web:1");
    let agent = || workload("DaemonSet", "it", "agent:1");
    let with_account =
        |object: Value, key: &str, name: &str| object.with(&format!("{POD}.{key}"), name);
    let policy = || {
        object("networking.k8s.io/v1", "NetworkPolicy", "it").with("spec.podSelector", json!({}))
    };
    let controller = |label: &str| {
        let template = web()["spec"]["template"].clone().with("metadata.labels.app", label);
        object("v1", "ReplicationController", "it")
            .with("spec", json!({"replicas": 0, "template": template}))
    };
    let balancer = || service("it").with("spec.type", "LoadBalancer");
    let cases = [
        (with_account(web(), "serviceAccountName", "a"), web()),
        (
            with_account(web(), "serviceAccountName", "a"),
            with_account(web(), "serviceAccountName", ""),
        ),
        (with_account(web(), "serviceAccount", "a"), web()),
        (with_account(web(), "serviceAccount", "a"), with_account(web(), "serviceAccount", "b")),
        (with_account(agent(), "serviceAccountName", "a"), agent()),
        (
            cron_job("it").with("spec.jobTemplate.spec.template.spec.serviceAccountName", "a"),
            cron_job("it"),
        ),
        (deployment("it", "web:latest"), web()),
        (web(), deployment("it", "web")),
        (agent(), agent().with("spec.updateStrategy.type", "OnDelete")),
        (
            web().with(&format!("{POD}.nodeSelector.disk"), "ssd"),
            web().with(&format!("{POD}.nodeSelector"), ()),
        ),
        (policy(), policy().with("spec.egress", json!([{}]))),
        (policy().with("spec.egress", json!([{}])), policy()),
        (controller("a"), controller("b")),
        (service("it").with("spec.ipFamilyPolicy", "PreferDualStack"), service("it")),
        (balancer(), balancer().with("spec.allocateLoadBalancerNodePorts", false)),
    ];
    for (number, (old, new)) in cases.into_iter().enumerate() {
        let named = |object: &Value, name: &str| {
            object.clone().with("metadata.name", format!("{name}-{number}"))
        };
        w.deploy("action=apply", [named(&old, "changed"), named(&new, "fresh")]).await;
        w.deploy("action=apply&force_conflicts=false", named(&new, "changed"))
            .await
            .counts(json!({"update": 1}));
        let spec = async |name: &str| {
            let live =
                w.kubectl(&format!("get {}/{name}-{number} -o json", text(&new["kind"])), "").await;
            let spec = serde_json::from_str::<Value>(&live).unwrap()["spec"].take();
            spec.with("clusterIP", ()).with("clusterIPs", ())
        };
        assert_eq!(spec("changed").await, spec("fresh").await, "from {old}");
        assert_eq!(w.deploy("action=diff", named(&new, "changed")).await.diff().await, "");
    }
}

#[tokio::test]
async fn a_dropped_service_account_leaves_the_pod_template_and_is_pruned() {
    let w = World::new().await;
    let account = async || {
        w.live("deploy/web").await["spec"]["template"]["spec"]["serviceAccountName"].clone()
    };
    w.deploy("release=shop&settle=0s", case("apply-dropped-account/1")).await;
    let job = w.deploy("release=shop&settle=0s&prune=true", case("apply-dropped-account/2")).await;
    assert_has(&job.diff().await, "-      serviceAccountName: uploader");
    assert_eq!((account().await, w.find("sa/uploader").await), (Value::Null, None));

    let failed = w
        .run("release=shop&rollback_on_failure=true&fail_fast=1s", case("apply-dropped-account/3"))
        .await;
    assert_eq!(failed["rollback"]["state"], "succeeded");
    assert_eq!((account().await, w.find("sa/uploader").await), (Value::Null, None));
}

#[tokio::test]
async fn a_service_account_that_another_manager_keeps_in_use_is_not_pruned() {
    let w = World::new().await;
    w.kubectl("create -f -", &case("apply-dropped-account/1")).await;
    w.deploy("action=apply&release=shop", case("apply-dropped-account/1")).await;
    let job = w.deploy("settle=0s&release=shop&prune=true", case("apply-dropped-account/2")).await;
    assert_has(&job.warnings(), "/web still uses it");
    w.live("sa/uploader").await;
}

#[tokio::test]
async fn a_dropped_field_that_cannot_change_is_immutable() {
    let w = World::new().await;
    let account = object("v1", "ServiceAccount", "a");
    w.deploy("", [account, service("front").with("spec.clusterIP", "None")]).await;
    w.run("", service("front")).await.failed("immutable", "spec.clusterIP");
    w.deploy("replace=any", service("front")).await.counts(json!({"replace": 1}));
    assert_ne!(w.live("svc/front").await["spec"]["clusterIP"], "None");

    w.deploy("", pod("one", "web:1").with("spec.serviceAccountName", "a")).await;
    w.run("replace=never", pod("one", "web:1")).await.failed("immutable", "pod updates");
    w.deploy("", pod("one", "web:1")).await.counts(json!({"replace": 1}));
    w.deploy("", pod("one", "web:1")).await.counts(json!({"unchanged": 1}));
}

#[tokio::test]
async fn null_replicas_keep_the_live_count() {
    let w = World::new().await;
    w.deploy("action=apply", case("apply-null-replicas/1")).await;
    w.deploy("action=apply", case("apply-null-replicas/2")).await;
    assert_eq!(w.live("deploy/web").await["spec"]["replicas"], 5);
    w.kubectl("scale deploy/web --replicas=4", "").await;
    w.deploy("action=apply&force_conflicts=false", case("apply-null-replicas/3")).await;
    assert_eq!(w.live("deploy/web").await["spec"]["replicas"], 4);
}

#[tokio::test]
async fn a_null_in_a_custom_resources_spec_leaves_the_field_to_its_owner() {
    let w = World::new().await;
    let manifest = widget("w").with("spec.replicas", ()).with("spec.values.unset", ());
    w.deploy("action=apply", [widget_crd(), manifest.clone()]).await;
    w.patch("widget/w", json!({"spec": {"replicas": 3}})).await;
    w.deploy("action=apply", manifest.with("spec.size", 2)).await;
    assert_eq!(
        w.live("widget/w").await["spec"],
        json!({"replicas": 3, "size": 2, "values": {"unset": null}})
    );
}

#[tokio::test]
async fn a_placeholder_does_not_overwrite_an_injected_certificate() {
    use base64::Engine;
    let w = World::new().await;
    let certificate = || {
        let pem = rcgen::generate_simple_self_signed(["ca.test".to_owned()]).unwrap().cert.pem();
        base64::engine::general_purpose::STANDARD.encode(pem)
    };
    let tls = object("v1", "Secret", "tls")
        .with("type", "kubernetes.io/tls")
        .with("data", json!({"tls.crt": "", "tls.key": "Cg=="}));
    let (injected, own) = (certificate(), certificate());
    for (manifest, object, pointer) in [
        (
            case("apply-ca-placeholder/1"),
            "crd/lanterns.placeholder.example.com",
            "/spec/conversion/webhook/clientConfig/caBundle",
        ),
        (
            case("apply-ca-placeholder/2"),
            "validatingwebhookconfiguration/lantern-check",
            "/webhooks/0/clientConfig/caBundle",
        ),
        (tls.to_string(), "secret/tls", "/data/tls.key"),
    ] {
        let live = async || {
            serde_json::from_str::<Value>(&w.kubectl(&format!("get {object} -o json"), "").await)
                .unwrap()
        };
        w.deploy("action=apply", manifest.clone()).await;
        let patch = json!([{"op": "add", "path": pointer, "value": injected}]);
        w.kubectl(&format!("patch {object} --field-manager=injector --type=json -p {patch}"), "")
            .await;
        w.deploy("action=apply", manifest.clone()).await.counts(json!({"unchanged": 1}));
        assert_eq!(live().await.pointer(pointer).unwrap(), &injected);
        w.deploy("action=apply", manifest.replace("Cg==", &own)).await.counts(json!({"update": 1}));
        assert_eq!(live().await.pointer(pointer).unwrap(), &own);
        w.kubectl(&format!("delete {object}"), "").await;
    }
}

#[tokio::test]
async fn fields_of_kubectls_server_side_apply_go_with_the_manifest() {
    let w = World::new().await;
    w.kubectl(
        "apply --server-side -f -",
        &config_map("a", "low").with("data.retired", "x").to_string(),
    )
    .await;
    assert_eq!(w.deploy("", config_map("a", "low")).await.changed_paths().await, [".data.retired"]);
    assert_eq!(w.live("cm/a").await["data"], json!({"tide": "low"}));
}

#[tokio::test]
async fn a_custom_resource_moves_to_a_newer_version_that_has_a_defaulted_field() {
    let version = |name: &str, stores: bool, fields: Value| {
        let fields = fields.with("port.type", "string").with("note.type", "string");
        let spec = json!({"type": "object", "properties": fields});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({"name": name, "served": true, "storage": stores, "schema": schema})
    };
    let old_crd = widget_crd().with("spec.versions", [version("v1beta1", true, json!({}))]);
    let policy = json!({"policy": {"type": "string", "default": "deny"}});
    let versions = [version("v1beta1", false, json!({})), version("v1", true, policy)];
    let new_crd = widget_crd().with("spec.versions", versions);
    let old = object("NS.example.test/v1beta1", "Widget", "gate")
        .with("spec", json!({"port": "admin", "note": "dropped"}));
    let new = object("NS.example.test/v1", "Widget", "gate").with("spec.port", "metrics");

    // Only an object that is stored as v1 has the default before it is written as v1.
    for (first_crd, is_in_one_bundle) in [(&new_crd, false), (&old_crd, false), (&old_crd, true)] {
        let w = World::new().await;
        w.deploy("release=shop&no_wait=Widget", [first_crd.clone(), old.clone()]).await;
        let path = "/apis/NS.example.test/v1beta1/namespaces/NS/widgets/gate";
        let uid =
            w.patch(path, json!({"metadata": {"labels": {"by": "an-operator"}}})).await["metadata"]
                ["uid"]
                .clone();
        if !is_in_one_bundle {
            w.deploy("release=shop", new_crd.clone()).await;
            w.appears("widget/gate").await;
            w.run("release=shop", new.clone().with("spec.typo", 1))
                .await
                .failed("invalid_manifest", "typo");
        }
        w.deploy("release=shop&no_wait=Widget", [new_crd.clone(), new.clone()]).await;
        let live = w.live("widget/gate").await;
        assert_eq!(live["spec"], json!({"port": "metrics", "policy": "deny"}));
        assert_eq!(
            (&live["metadata"]["uid"], &live["metadata"]["labels"]["by"]),
            (&uid, &json!("an-operator"))
        );
        w.deploy("release=shop&no_wait=Widget", new.clone().with("spec.port", "next")).await;
    }
}
