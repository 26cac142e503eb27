//! Immutable changes.

use crate::world::*;

fn immutable(value: &str) -> Value {
    config_map("frozen", value).with("immutable", true)
}

#[tokio::test]
async fn an_immutable_change_is_refused_by_default_and_replaced_on_request() {
    let w = World::new().await;
    let selecting = |label: &str| {
        deployment("web", "web:1")
            .with("spec.selector.matchLabels.app", label)
            .with("spec.template.metadata.labels.app", label)
    };
    let binding = |role: &str| {
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "bound")
            .with("roleRef", json!({"kind": "ClusterRole", "name": role}))
    };
    let class = |provisioner: &str| {
        object("storage.k8s.io/v1", "StorageClass", "NS").with("provisioner", provisioner)
    };
    for (old, new, field) in [
        (selecting("a"), selecting("b"), "spec.selector"),
        (binding("view"), binding("edit"), "roleRef"),
        (class("example.test/a"), class("example.test/b"), "provisioner"),
        (service("front"), service("front").with("spec.clusterIP", "None"), "spec.clusterIPs[0]"),
        (immutable("low"), immutable("high"), "data"),
    ] {
        w.deploy("", old).await;
        assert_has(
            w.run("", new.clone()).await.failed("immutable", field).error(),
            "pass replace=any",
        );
        assert_has(
            &w.deploy("replace=any&action=diff", new.clone()).await.diff().await,
            &format!("# {field} cannot change"),
        );
        w.deploy("replace=any", new.clone()).await.counts(json!({"replace": 1, "ready": 1}));
        w.deploy("", new).await.counts(json!({"unchanged": 1}));
    }
}

#[tokio::test]
async fn annotations_invite_a_replace_unless_the_job_forbids_it() {
    let w = World::new().await;
    w.deploy("", immutable("low")).await;
    w.run("", immutable("high").annotated("argocd.argoproj.io/sync-options", "Replace=true"))
        .await
        .failed("immutable", "replace=any");
    let forced = || immutable("high").annotated("kustomize.toolkit.fluxcd.io/force", "Enabled");
    w.run("replace=never", forced()).await.failed("immutable", "data");
    w.deploy("", forced()).await.counts(json!({"replace": 1}));
}

#[tokio::test]
async fn a_replace_deletes_nothing_for_an_invalid_manifest_and_no_data_unasked() {
    let w = World::new().await;
    w.deploy("action=apply", case("replace-destroys/1")).await;
    let uids = (w.uid("svc/wharf").await, w.uid("pvc/cargo").await);
    w.run("replace=any", case("replace-destroys/2"))
        .await
        .failed("invalid_manifest", "spec.ports[0].port");
    w.run("replace=any", case("replace-destroys/3"))
        .await
        .failed("immutable", "allow_data_loss=true");
    assert_eq!((w.uid("svc/wharf").await, w.uid("pvc/cargo").await), uids);
    w.deploy("action=apply&replace=any&allow_data_loss=true", case("replace-destroys/3"))
        .await
        .counts(json!({"replace": 1}));
}

#[tokio::test]
async fn a_replaced_stateful_set_adopts_its_running_pods() {
    let w = World::new().await;
    let set = |policy: &str| {
        workload("StatefulSet", "db", "db:1").with("spec.podManagementPolicy", policy)
    };
    w.deploy("", set("OrderedReady")).await;
    let pod = w.uid("pod/db-0").await;
    w.deploy("replace=any", set("Parallel")).await.counts(json!({"replace": 1, "ready": 1}));
    let adopted = w.live("pod/db-0").await["metadata"].clone();
    assert_eq!(
        (&adopted["uid"], &adopted["ownerReferences"][0]["uid"]),
        (&pod, &w.uid("sts/db").await)
    );
}

#[tokio::test]
async fn a_terminating_object_is_awaited_and_then_created() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low")).await;
    w.patch("cm/a", json!({"metadata": {"finalizers": ["example.test/hold"]}})).await;
    w.delete("cm/a").await;
    let job = w.submit("", config_map("a", "low")).await;
    job.says("held by the finalizer example.test/hold").await;
    w.patch("cm/a", json!({"metadata": {"finalizers": null}})).await;
    job.end().await.succeeded().counts(json!({"create": 1}));
    assert_eq!(w.live("cm/a").await["metadata"]["deletionTimestamp"], Value::Null);
}

#[tokio::test]
async fn a_replace_that_has_deleted_creates_despite_a_cancel_and_a_restart() {
    let mut w = World::new().await;
    w.deploy("", immutable("low")).await;
    w.patch("cm/frozen", json!({"metadata": {"finalizers": ["example.test/hold"]}})).await;
    let job = w.submit("replace=any", [immutable("high"), service("later")]).await;
    job.says("held by the finalizer").await;
    assert_eq!(job.post("/cancel").await.is(200).json["state"], "running");
    w.server.restart().await;
    w.patch("cm/frozen", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(job.end().await["state"], "cancelled");
    assert_eq!(
        (&w.live("cm/frozen").await["data"]["tide"], w.find("svc/later").await),
        (&json!("high"), None)
    );
}

#[tokio::test]
async fn a_replace_that_has_deleted_creates_despite_another_objects_failure_and_a_restart() {
    let mut w = World::new().await;
    w.deploy("", job("once", "once:1").with("metadata.finalizers", ["example.test/hold"])).await;
    let replacing = w.submit("", [job("once", "once:2"), job("other", "other-stuck:1")]).await;
    replacing.says("held by the finalizer").await;
    w.decide(&w.pod_with("stuck").await, "fail").await;
    replacing.says("BackoffLimitExceeded").await;
    w.server.restart().await;
    w.patch("job/once", json!({"metadata": {"finalizers": null}})).await;
    replacing.end().await.failed("rollout_failed", "/other: ");
    assert_eq!(
        w.live("job/once").await["spec"]["template"]["spec"]["containers"][0]["image"],
        "example.test/once:2"
    );
}

#[tokio::test]
async fn whatever_a_job_or_pod_cannot_become_is_immutable() {
    let w = World::new().await;
    let toleration = |key: &str| json!([{"key": key, "operator": "Exists"}]);
    let indexed = |completions: u8| {
        job("many", "task:1")
            .with("spec.completionMode", "Indexed")
            .with("spec.completions", completions)
    };
    let one = |name: &str| pod(name, "web:1");
    for (old, new) in [
        (
            one("a"),
            one("a").with(
                "spec.initContainers",
                json!([{"name": "first", "image": "example.test/first:1"}]),
            ),
        ),
        (
            one("b").with("spec.tolerations", toleration("a")),
            one("b").with("spec.tolerations", toleration("b")),
        ),
        (
            one("c").with("spec.activeDeadlineSeconds", 600),
            one("c").with("spec.activeDeadlineSeconds", 900),
        ),
        (indexed(2), indexed(3)),
    ] {
        w.deploy("action=apply", old).await;
        w.run("action=apply&replace=never", new.clone())
            .await
            .failed("immutable", "pass replace=jobs");
        w.deploy("action=apply", new).await.counts(json!({"replace": 1}));
    }
}

#[tokio::test]
async fn new_volume_claim_templates_need_a_replace_and_warn_of_the_old_pvcs() {
    let w = World::new().await;
    w.deploy("action=apply", case("replace-claim-template/0")).await;
    w.deploy("settle=0s", case("replace-claim-template/1")).await;
    w.run("", case("replace-claim-template/2"))
        .await
        .failed("immutable", "store: spec.volumeClaimTemplates cannot change");
    let job = w.deploy("replace=any&settle=0s", case("replace-claim-template/2")).await;
    assert_has(&job.warnings(), "differ from the new template: data-store-0;");
    let back = w.deploy("replace=any&settle=0s", case("replace-claim-template/1")).await;
    assert!(!back.warnings().contains("data-store-0"), "{}", back.warnings());
}

#[tokio::test]
async fn a_replace_succeeds_under_a_quota_that_the_old_object_fills() {
    let w = World::new().await;
    w.deploy("", case("replace-full-quota/0")).await;
    w.deploy("", case("replace-full-quota/1")).await;
    w.deploy("", case("replace-full-quota/2")).await.counts(json!({"replace": 1, "ready": 1}));
    w.run("", job("another", "task:1")).await.failed("denied", "exceeded quota");
}
