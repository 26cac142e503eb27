//! A plan says what it will do, wherever it is shown, and `approval_for` asks about that.

use crate::browser::Browser;
use crate::callbacks::Receiver;
use crate::callers::{ALL, as_caller, caller};
use crate::monorepo::{Monorepo, RINGS, outcomes};
use crate::shell::exits;
use crate::world::*;

const STOPS: &str = "downtime: db stops until its new pod is ready";

fn db(image: &str, replicas: u32) -> Value {
    workload("StatefulSet", "db", image).with("spec.replicas", replicas)
}

fn guarded_cluster(kinds: &str) -> String {
    format!("[clusters.default]\nkubeconfig = 'ADMIN_KUBECONFIG'\napproval_for = {kinds}\n")
}

#[track_caller]
fn awaits(job: Job) -> Job {
    assert_eq!(job["state"], "awaiting_approval", "{:#}", *job);
    job
}

async fn approved_by(approver: &Client, job: &Job) -> Job {
    job.seen_by(approver).post("/approve").await.is(200);
    job.end().await
}

#[tokio::test]
async fn effects_lead_every_format_the_client_and_a_chat_message() {
    let chat = Receiver::start(&[]).await;
    let w = World::configured(&format!("[callbacks.chat]\nurl = '{}'\nformat = 'slack'", chat.url))
        .await;
    w.deploy("", db("db:1", 1)).await;
    let plan = awaits(w.run("approval_for=downtime&callback=chat", db("db:2", 1)).await);
    let resource =
        json!({"api_version": "apps/v1", "kind": "StatefulSet", "namespace": w.ns, "name": "db"});
    let effects = json!([
        {"kind": "downtime", "resource": resource, "message": "db stops until its new pod is ready"},
        {"kind": "restart", "resource": resource, "message": "restarts 1 pod of db"},
    ]);
    assert_eq!(plan["effects"], effects);
    assert_eq!(plan.get("/diff?format=json").await.json["effects"], effects);
    assert!(
        plan.diff()
            .await
            .starts_with(&format!("# {STOPS}\n# restart: restarts 1 pod of db\n# update"))
    );
    let comment = plan.get("/diff?format=markdown").await.text;
    assert_has(comment.split("<details").next().unwrap(), "- **downtime:** <code>db stops until");
    let summary = plan.get("/diff?format=summary").await.text;
    let start = format!("{STOPS}\nrestart: restarts 1 pod of db\nupdate StatefulSet {}/db", w.ns);
    assert!(summary.starts_with(&start) && summary.lines().count() == 3, "{summary}");
    plan.says("planned: 1 to update; db stops until its new pod is ready; restarts 1 pod").await;
    let message: Value = serde_json::from_slice(&chat.next().await.1).unwrap();
    assert_has(text(&message["text"]), &format!("\n• {STOPS}"));

    w.files.write("db.json", db("db:2", 1).to_string());
    assert_eq!(exits(&w, 1, "landfall diff -f db.json -n NS -o summary").await.0, summary);
    let same = w.deploy("action=diff", db("db:1", 1)).await;
    assert_eq!(
        json!([same["effects"], same.get("/diff?format=summary").await.text]),
        json!([[], ""])
    );
}

#[tokio::test]
async fn a_routine_plan_goes_through_and_a_risky_one_waits() {
    let w = World::new().await;
    let query = "approval_for=downtime&approval_for=data_loss";
    w.deploy(query, db("db:1", 2)).await;
    w.deploy(query, db("db:2", 2)).await;
    w.deploy("approval_for=any", config_map("a", "low")).await;
    let account = || object("v1", "ServiceAccount", "app");
    let user =
        |name| deployment(name, "app:1").with("spec.template.spec.serviceAccountName", "app");
    w.deploy("release=app&approval_for=any", [account(), user("web")]).await;
    w.deploy("release=app&approval_for=any", [account(), user("web"), user("api")]).await;
    awaits(w.run("release=other&approval_for=rights", user("stranger")).await);
    awaits(w.run("approval_for=any", db("db:3", 2)).await);
    let plan = awaits(w.run(query, db("db:2", 0)).await);
    approved_by(&w, &plan).await.succeeded();

    let mistyped = w.post("approval_for=dataloss", db("db:1", 1)).await;
    mistyped.is_problem(400, "invalid_option", "did you mean data_loss?");
}

#[tokio::test]
async fn a_plan_whose_effects_have_grown_is_stale() {
    let w = World::new().await;
    let set = |image| workload("StatefulSet", "db", image);
    let scale = async |replicas: u32| {
        w.patch("sts/db", json!({"spec": {"replicas": replicas}})).await;
        w.deploy("action=wait&resource=sts/db", "").await;
    };
    w.deploy("", set("db:1")).await;
    scale(2).await;
    let [stale, sound] =
        [w.run("approval=true", set("db:2")).await, w.run("approval=true", set("db:2")).await];

    scale(1).await;
    w.proxy.take_requests();
    approved_by(&w, &stale)
        .await
        .failed("stale_plan", "an effect that was not approved (downtime)");
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    scale(3).await;
    let done = approved_by(&w, &sound).await.succeeded();
    assert_has(text(&done["effects"][0]["message"]), "restarts 3 pods of db");
}

#[tokio::test]
async fn no_option_gets_round_a_clusters_or_a_callers_and_someone_else_must_approve() {
    let junior = caller("junior", &format!("{ALL}\napproval_for = ['restart']"));
    let w = World::configured(
        &(guarded_cluster("['downtime']") + &caller("ci", ALL) + &caller("lead", ALL) + &junior),
    )
    .await;
    let [ci, lead, junior] = ["ci", "lead", "junior"].map(|name| as_caller(&w, name));
    assert_eq!(junior.get("/v1/me").await.json["approval_for"], json!(["restart"]));
    assert_eq!(ci.get("/v1/clusters").await.json["items"][0]["approval_for"], json!(["downtime"]));
    for image in ["web:1", "web:2"] {
        ci.deploy("", deployment("web", image)).await;
    }
    awaits(junior.run("", deployment("web", "web:3")).await).post("/approve").await.is(403);

    ci.deploy("release=db", db("db:1", 1)).await;
    w.proxy.take_requests();
    for query in [
        "approval=false",
        "approval=true",
        "approval_for=rights",
        "preflight=false",
        "action=apply",
        "ring=default",
    ] {
        let plan = awaits(ci.run(&format!("release=db&{query}"), db("db:2", 1)).await);
        plan.post("/approve").await.is_problem(403, "forbidden", "approved by another caller");
        plan.post("/reject").await.is(200);
        awaits(ci.job(plan.post("/retry?approval=false").await.is(202).json).end().await);
    }
    for query in ["action=restart", "action=delete&all=true"] {
        awaits(ci.run(&format!("release=db&{query}"), "").await);
    }
    assert_eq!(w.proxy.take_writes(), [""; 0]);

    let plan = awaits(
        ci.run("release=db&rollback_on_failure=true&fail_fast=0", db("db-crash:2", 1)).await,
    );
    let browser = Browser::on(&w, &plan).await;
    browser.sign_in("ci").await;
    let notice = browser.shows("#outcome", "Someone else has to approve it").await;
    assert_has(&notice, "Db stops until its new pod is ready");
    // The way back waits for nobody.
    assert_eq!(approved_by(&lead, &plan).await["rollback"]["state"], "succeeded");
    approved_by(&lead, &awaits(ci.run("release=db", db("db:3", 1)).await)).await.succeeded();
    awaits(ci.run("release=db&action=rollback", "").await);
}

#[tokio::test]
async fn a_hook_for_failures_and_an_expiry_are_no_way_round_it() {
    let callers = caller("ci", ALL) + &caller("lead", ALL);
    let w = World::configured(&(guarded_cluster("['exposure', 'downtime']") + &callers)).await;
    let [ci, lead] = ["ci", "lead"].map(|name| as_caller(&w, name));
    let alarm = service("alarm").with("spec.type", "NodePort");
    awaits(ci.run("", alarm.annotated("argocd.argoproj.io/hook", "SyncFail")).await);

    ci.deploy("release=preview&ttl=1s", db("db:1", 1)).await;
    let deletes = async || items(&ci.get("/v1/jobs?action=delete").await.json["items"]).to_vec();
    let expiry = until("the expiry", async || deletes().await.pop()).await;
    let expiry = awaits(ci.job(expiry).end().await);
    approved_by(&lead, &expiry).await.succeeded();
    assert_eq!((deletes().await.len(), w.names("sts").await.len()), (1, 0));
}

#[tokio::test]
async fn a_stacks_effects_add_up_and_are_approved_once() {
    let m = Monorepo::new("").await;
    let commit = |version: u32| {
        m.write("db/all.json", db(&format!("db:{version}"), 1));
        m.write("web/all.json", deployment("web", &format!("web:{version}"))).commit();
    };
    let query = format!("{RINGS}&approval_for=downtime");
    m.stack("", &["release: db, path: db", "release: web, path: web, needs: db"]);
    commit(1);
    m.deploy(&query, "").await;

    commit(2);
    let parent = awaits(m.run(&query, "").await);
    let kinds = Vec::from_iter(items(&parent["effects"]).iter().map(|it| text(&it["kind"])));
    assert_eq!(kinds, ["downtime", "downtime", "restart", "restart", "restart", "restart"]);
    let summary = parent.get("/diff?format=summary").await.text;
    assert!(
        summary.starts_with(&format!("{STOPS} (in namespace {}-prod of prod)", m.ns)),
        "{summary}"
    );
    assert_has(&summary, "/web in 1 cluster (prod): 1 to update, 1 unchanged\nupdate Deployment");
    assert_eq!(approved_by(&m, &parent).await.succeeded()["verified"], true);
}

#[tokio::test]
async fn a_later_ring_does_not_write_an_effect_that_has_appeared_since_its_plan() {
    let m = Monorepo::new("").await;
    m.stack("", &["release: db, path: db"]);
    m.write("db/all.json", workload("StatefulSet", "db", "db:1")).commit();
    m.deploy(RINGS, "").await;
    let scale = async |cluster: &str, replicas: u32| {
        let path = format!("/apis/apps/v1/namespaces/NS-{cluster}/statefulsets/db");
        m.patch(&path, json!({"spec": {"replicas": replicas}})).await;
        let place = format!("cluster={cluster}&namespace=NS-{cluster}");
        m.deploy(&format!("{place}&action=wait&resource=sts/db"), "").await;
    };
    scale("staging", 2).await;
    scale("prod", 2).await;

    m.write("db/all.json", workload("StatefulSet", "db", "db:2")).commit();
    let mut first_write = m.proxy.trap(Fault::Hold, write_of("-staging/statefulsets/db"));
    let parent = m.submit(&format!("{RINGS}&approval_for=downtime"), "").await;
    first_write.sprung().await;
    scale("prod", 1).await;
    drop(first_write);
    let parent = parent.end().await.failed("stale_plan", STOPS);
    assert_eq!(outcomes(&parent), "db@staging:succeeded db@prod:stale_plan");
}
