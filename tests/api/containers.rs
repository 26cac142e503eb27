//! A Namespace or a CRD never takes along what is someone else's.

use crate::callers::{ALL, as_caller, caller};
use crate::repository::jobs_of;
use crate::world::*;

const PREVIEW: &str = "namespace=NS-pr&create_namespace=true&allow_data_loss=true";
const END: &str = "namespace=NS-pr&release=pr&action=delete&all=true&allow_data_loss=true";
const MAPS: &str = "/api/v1/namespaces/NS-pr/configmaps";
const CLAIMS: &str = "/api/v1/namespaces/NS-pr/persistentvolumeclaims";

fn database(name: &str) -> Value {
    let mut claim = pvc("data");
    claim.as_object_mut().unwrap().retain(|key, _| key == "metadata" || key == "spec");
    workload("StatefulSet", name, "db:1").with("spec.volumeClaimTemplates", [claim])
}

#[tokio::test]
async fn a_release_that_enters_while_a_preview_expires_keeps_the_namespace() {
    let w = World::new().await;
    let slow = config_map("web", "low").with("metadata.finalizers", ["example.test/slow"]);
    w.deploy(&format!("{PREVIEW}&release=pr&ttl=1s"), slow).await;
    let expiry = until("the expiry", async || {
        items(&w.get("/v1/jobs?action=delete").await.json["items"]).first().cloned()
    });
    let expiry = w.job(expiry.await);
    expiry.says("example.test/slow").await;
    w.deploy("namespace=NS-pr&release=other", config_map("theirs", "low")).await;
    w.patch(&format!("{MAPS}/web"), json!({"metadata": {"finalizers": null}})).await;

    assert_has(&expiry.end().await.succeeded().warnings(), "another release still uses it");
    assert_eq!(w.names(MAPS).await, ["theirs"]);
}

#[tokio::test]
async fn no_job_writes_into_a_namespace_between_the_last_look_and_its_delete() {
    let w = World::new().await;
    w.deploy(&format!("{PREVIEW}&release=pr&ttl=1h"), config_map("web", "low")).await;

    let mut writing = w.proxy.trap(Fault::Hold, write_of("configmaps/early"));
    let early = w.submit("namespace=NS-pr", config_map("early", "low")).await;
    writing.sprung().await;
    assert_has(&w.deploy(END, "").await.warnings(), "another job is writing into it");
    early.cancel().await;
    drop(writing);
    w.run("namespace=NS-pr&action=delete&resource=cm/early", "").await.succeeded();

    let namespace = format!("DELETE /api/v1/namespaces/{}-pr", w.ns);
    let mut deleting = w.proxy.trap(Fault::Hold, move |request| request.starts_with(&namespace));
    let end = w.submit(END, "").await;
    deleting.sprung().await;
    let late = w.submit(&format!("{PREVIEW}&release=late"), config_map("late", "low")).await;
    late.says("queued behind").await;
    w.deploy("", config_map("elsewhere", "low")).await;
    drop(deleting);
    end.end().await.succeeded().counts(json!({"delete": 1}));
    assert_eq!(late.end().await.succeeded()["verified"], true);
    assert_eq!(w.names(MAPS).await, ["late"]);
}

#[tokio::test]
async fn an_expiry_leaves_a_crd_until_no_one_else_has_an_object_of_its_kind() {
    let w = World::new().await;
    let chart = Chart::of(config_map("web", "low"))
        .with("crds/widgets.yaml", widget_crd().to_string().in_namespace(&w.ns));
    chart.deploy(&w, &format!("{PREVIEW}&release=pr&ttl=1h"), "").await;
    w.kubectl("create -f -", &widget("theirs").to_string()).await;
    chart.deploy(&w, &format!("{PREVIEW}&release=pr&ttl=1s"), "").await;

    let expiry = jobs_of(&w, "pr", 3).await.remove(2).succeeded();
    assert_has(&expiry.warnings(), "/theirs would go with it");
    w.live("widget/theirs").await;
    w.delete("widget/theirs").await;
    w.disappears("crd/widgets.NS.example.test").await;
}

#[tokio::test]
async fn a_namespace_that_previews_share_goes_with_the_last_of_them() {
    let w = World::new().await;
    let preview = async |name: &str, ttl: &str| {
        let query = format!("{PREVIEW}&release={name}&ttl={ttl}&action=apply");
        w.deploy(&query, database(name)).await;
    };
    for name in ["front", "back"] {
        preview(name, "1h").await;
        w.appears(&format!("{CLAIMS}/data-{name}-0")).await;
    }
    preview("front", "1s").await;
    jobs_of(&w, "front", 3).await.remove(2).succeeded().counts(json!({"delete": 2, "keep": 1}));
    assert_eq!(w.names(CLAIMS).await, ["data-back-0"]);

    preview("back", "1s").await;
    w.disappears("ns/NS-pr").await;
    let planned = "SELECT count(*) FROM releases WHERE expiry_due_at IS NOT NULL";
    until("the last look", async || (w.number_in_database(planned).await == 0).then_some(())).await;
}

#[tokio::test]
async fn a_release_that_is_meant_to_last_ends_the_looks_at_its_namespace() {
    let w = World::new().await;
    w.deploy(&format!("{PREVIEW}&release=pr&ttl=1h"), config_map("a", "low")).await;
    w.api.send(Method::POST, &w.path(CLAIMS), &pvc("theirs")).await;
    w.deploy(END, "").await.counts(json!({"keep": 1}));
    let planned = "SELECT count(*) FROM releases WHERE expiry_due_at IS NOT NULL";
    assert_eq!(w.number_in_database(planned).await, 1);
    w.deploy("namespace=NS-pr&release=pr", config_map("a", "low")).await;
    assert_eq!(w.number_in_database(planned).await, 0);
}

#[tokio::test]
async fn what_the_cluster_holds_at_the_last_moment_keeps_a_namespace() {
    let w = World::new().await;
    let marked = config_map("marked", "low").annotated("helm.sh/resource-policy", "keep");
    for (at, (theirs, manager, why)) in [
        (pvc("theirs"), "a-script", "may hold data"),
        (marked, "a-script", "is marked helm.sh/resource-policy"),
        (secret("by-hand", "a-word"), "kubectl-create", "was made by kubectl-create"),
        (workload("Deployment", "theirs", "web:1"), "a-script", "was made by a-script"),
    ]
    .into_iter()
    .enumerate()
    {
        let (ns, options) = (format!("NS-{at}"), format!("release=r{at}&allow_data_loss=true"));
        let own = config_map("own", "low").with("metadata.namespace", &ns);
        w.deploy(&options, [namespace(&ns), own]).await;
        let mut deleting = w.proxy.trap(Fault::Hold, |request| request.starts_with("DELETE"));
        let prune =
            w.submit(&format!("{options}&prune=true"), config_map(&format!("c{at}"), "low")).await;
        deleting.sprung().await;
        let create = format!("create -n {}-{at} --field-manager {manager} -f -", w.ns);
        w.kubectl(&create, &theirs.to_string()).await;
        drop(deleting);
        let prune = prune.end().await.succeeded().counts(json!({"delete": 1, "keep": 1}));
        assert_has(&prune.warnings(), why);

        // Whoever names a Namespace means its plain objects too.
        let named = format!("{options}&action=delete&resource=ns/{ns}");
        assert_eq!(w.deploy(&named, "").await["summary"]["delete"], u8::from(at >= 2));
    }
}

#[tokio::test]
async fn landfalls_own_user_looks_at_what_the_caller_may_not_list() {
    let team = format!("{ALL}\nimpersonate = {{ user = 'NS' }}");
    let w = World::configured(&caller("team", &team)).await;
    let ns = &w.ns;
    w.kubectl(&format!("create clusterrole {ns} --verb=* --resource=namespaces,configmaps"), "")
        .await;
    w.kubectl(&format!("create clusterrolebinding {ns} --clusterrole={ns} --user={ns}"), "").await;
    let may = ["auth", "can-i", "create", "configmaps", "--as", ns];
    until("the role", async || w.try_kubectl(&may, "").await.0.then_some(())).await;
    let team = as_caller(&w, "team");
    team.deploy(&format!("{PREVIEW}&release=pr&ttl=1h"), config_map("a", "low")).await;
    w.api.send(Method::POST, &w.path(CLAIMS), &pvc("theirs")).await;

    assert_has(
        &team.deploy(END, "").await.warnings(),
        "kept: a PersistentVolumeClaim would go with it",
    );
    w.delete(&format!("{CLAIMS}/theirs")).await;
    w.disappears("ns/NS-pr").await;
}
