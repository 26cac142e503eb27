//! A StatefulSet's broken pod, which would block every later revision.

use crate::world::*;

const WAY_OUT: &str = "blocks the rollout until it is deleted (action=delete&resource=pod/queue-1)";

async fn stuck(w: &World) {
    w.deploy("release=a", case("rollback-stuck-pod/1")).await;
    w.run("release=a&fail_fast=0", case("rollback-stuck-pod/2"))
        .await
        .failed("rollout_failed", "cannot pull");
}

#[tokio::test]
async fn a_rollback_deletes_the_broken_pod_and_no_other() {
    let w = World::new().await;
    w.deploy("release=a", case("rollback-stuck-pod/1")).await;
    let good = w.uid("pod/queue-0").await;
    let job =
        w.run("release=a&fail_fast=0&rollback_on_failure=true", case("rollback-stuck-pod/2")).await;
    assert_eq!(job["rollback"]["message"], "rolled back to revision 1");
    let rollback = w.job(json!({"id": job["rollback"]["job"]})).now().await;
    assert_has(&rollback.warnings(), "deleted pod queue-1, which was of an earlier revision");
    assert_eq!(w.uid("pod/queue-0").await, good);
}

#[tokio::test]
async fn a_fix_deletes_it_too_even_after_a_first_install() {
    let w = World::new().await;
    w.run("fail_fast=0", workload("StatefulSet", "db", "db-crash:1"))
        .await
        .failed("rollout_failed", "crashing");
    assert_has(
        &w.deploy("fail_fast=0", workload("StatefulSet", "db", "db:2")).await.warnings(),
        "deleted pod db-0",
    );
}

#[tokio::test]
async fn where_it_may_not_be_deleted_the_job_fails_early_and_names_the_way_out() {
    let mut w = World::new().await;
    stuck(&w).await;
    let broken = w.uid("pod/queue-1").await;
    let fix = || case("rollback-stuck-pod/1");
    w.run("release=a&fail_fast=1s&replace=never", fix()).await.failed("rollout_failed", WAY_OUT);
    w.run("action=wait&fail_fast=1s&resource=sts/queue", "")
        .await
        .failed("rollout_failed", WAY_OUT);

    let rules = json!([{"apiGroups": ["apps", ""], "resources": ["statefulsets", "pods"], "verbs": ["get", "list", "watch", "patch"]}]);
    let token = w.service_account("deployer", rules).await;
    w.use_credential(json!({"token": token})).await;
    let refused = w.run("release=a&fail_fast=1s", fix()).await.failed("rollout_failed", WAY_OUT);
    assert_has(&refused.warnings(), "cannot delete pod queue-1");
    assert_eq!(w.uid("pod/queue-1").await, broken);

    w.use_credential(json!({"token": w.cluster.token})).await;
    w.deploy("action=delete&resource=pod/queue-1", "").await;
    w.deploy("release=a&replace=never", fix()).await;
}

#[tokio::test]
async fn a_pod_of_the_serving_revision_that_is_only_unready_is_left_alone() {
    let w = World::new().await;
    let set = |image| workload("StatefulSet", "db", image).with("spec.replicas", 2);
    w.deploy("", set("db:1")).await;
    let pod = w.live("pod/db-0").await;
    w.decide(&pod, "unready").await;
    w.run("fail_fast=0&timeout=3s", set("db:2"))
        .await
        .failed("timeout", "db-0 of an earlier revision");
    assert_eq!(w.uid("pod/db-0").await, pod["metadata"]["uid"]);
}
