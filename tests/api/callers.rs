//! Who may do what.

use aws_lc_rs::digest::{SHA256, digest};
use rustix::process::Signal;

use crate::world::*;

/// A caller whose token is `token-of-NAME`.
pub fn caller(name: &str, settings: &str) -> String {
    let hash = hex::encode(digest(&SHA256, format!("token-of-{name}").as_bytes()));
    format!("[callers.{name}]\ntoken_sha256 = '{hash}'\n{settings}\n")
}

pub const ALL: &str = "allow = ['read', 'diff', 'deploy', 'delete', 'approve', 'logs']";

pub fn as_caller(w: &Client, name: &str) -> Client {
    w.with_token(&format!("token-of-{name}"))
}

#[tokio::test]
async fn a_scope_is_checked_for_every_object_before_any_request_about_it() {
    let w = World::configured(
        &(caller("team", &format!("{ALL}\nnamespaces = ['NS', 'NS-*']")) + &caller("admin", ALL)),
    )
    .await;
    let (team, admin) = (as_caller(&w, "team"), as_caller(&w, "admin"));
    let (elsewhere, role) = (
        config_map("forbidden", "low").with("metadata.namespace", "kube-system"),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "forbidden"),
    );
    team.post("", elsewhere.clone()).await.is_problem(
        403,
        "forbidden",
        "may not use the namespace kube-system",
    );
    team.post("namespace=kube-system", config_map("forbidden", "low")).await.is_problem(
        403,
        "forbidden",
        "kube-system",
    );
    team.run(
        "",
        tar(&[("kustomization.yaml", "resources: [a.json]"), ("a.json", &elsewhere.to_string())]),
    )
    .await
    .failed("forbidden", "kube-system");
    for action in ["deploy", "diff", "wait", "delete"] {
        team.run(
            &format!("action={action}"),
            [config_map("a", "low"), role.clone().with("metadata.namespace", "NS")],
        )
        .await
        .failed("forbidden", "cluster-scoped");
    }
    team.run("action=wait&resource=nodes&all=true", "").await.failed("forbidden", "cluster-scoped");
    assert!(
        w.proxy
            .take_requests()
            .iter()
            .all(|request| request.starts_with("GET /api?") || request.starts_with("GET /apis?"))
    );
    admin.deploy("", widget_crd().with("spec.scope", "Cluster")).await;
    team.run("action=delete", widget("any").with("apiVersion", "NS.example.test/v0"))
        .await
        .failed("forbidden", "cluster-scoped");
    team.deploy("namespace=NS-preview&create_namespace=true", config_map("a", "low")).await;

    let wide = [
        config_map("inside", "low"),
        role.with("metadata.name", "NS"),
        deployment("web", "web-stuck:1"),
    ];
    let job = admin.submit("release=wide", wide).await;
    job.says("waiting until").await;
    job.seen_by(&team).get("").await.is(404);
    let queued = admin.submit("release=wide&action=rollback", "").await;
    queued.seen_by(&team).post("/cancel").await.is(404);
    queued.cancel().await;
    team.get(&format!("/v1/releases/default/{}/wide", w.ns)).await.is(404);
    team.run("release=wide&supersede=true", config_map("a", "low"))
        .await
        .failed("forbidden", "outside the caller's namespaces");
    job.cancel().await;
    team.run("release=wide&action=delete&all=true", "")
        .await
        .failed("forbidden", "outside the caller's namespaces");
    team.run("adopt=true", config_map("inside", "mine"))
        .await
        .failed("forbidden", "outside the caller's namespaces");
}

#[tokio::test]
async fn nothing_is_deleted_without_the_right_to() {
    let w = World::configured(&caller("ci", "allow = ['read', 'deploy']")).await;
    let ci = as_caller(&w, "ci");
    ci.post("release=a&prune=true", config_map("a", "low")).await.is_problem(
        403,
        "forbidden",
        "the right `delete`",
    );

    let frozen = |value| {
        config_map("frozen", value)
            .with("immutable", true)
            .annotated("kustomize.toolkit.fluxcd.io/force", "enabled")
    };
    ci.deploy("release=a", [frozen("low"), config_map("victim", "low")]).await;
    ci.run("release=a", frozen("high")).await.failed("immutable", "the right `delete`");
    let as_hook = config_map("victim", "low")
        .annotated("helm.sh/hook", "pre-install,pre-upgrade")
        .annotated("helm.sh/hook-delete-policy", "hook-succeeded");
    assert_has(
        &ci.deploy("release=a", [as_hook, config_map("added", "low")]).await.warnings(),
        "the right `delete`",
    );
    ci.deploy("release=a&action=rollback", "").await.counts(json!({"keep": 1}));
    assert!(w.proxy.take_writes().iter().all(|write| !write.starts_with("DELETE")));
}

#[tokio::test]
async fn pod_logs_need_their_own_right_and_never_reach_a_share_token() {
    let w =
        World::configured(&(caller("admin", ALL) + &caller("reader", "allow = ['read']"))).await;
    let job = as_caller(&w, "admin")
        .run("", job("once", "once-fail:1"))
        .await
        .failed("rollout_failed", "exit code 1");
    let share = job.post("/share").await.json["token"].clone();
    for suffix in ["/resources", "/events", "/log"] {
        assert_has(&job.get(suffix).await.text, "starting main");
        for answer in [
            job.seen_by(&as_caller(&w, "reader")).get(suffix).await,
            job.seen_by(&w).get(&format!("{suffix}?token={}", text(&share))).await,
        ] {
            assert!(
                answer.text.contains("exit code 1") && !answer.text.contains("starting main"),
                "{}",
                answer.text
            );
        }
    }
    let brief = job.post("/share?ttl=1ms").await.json["token"].clone();
    until("it to expire", async || {
        (job.seen_by(&w).get(&format!("?token={}", text(&brief))).await.status == 401).then_some(())
    })
    .await;
    job.seen_by(&w).get(&format!("?token={}x", text(&share))).await.is(401);
    job.seen_by(&w).get("?token=token-of-admin").await.is_problem(
        401,
        "unauthenticated",
        "only a share token",
    );
}

#[tokio::test]
async fn required_approval_cannot_be_bypassed_or_self_granted() {
    let w = World::configured(
        &(caller("junior", &format!("{ALL}\nrequire_approval = true")) + &caller("senior", ALL)),
    )
    .await;
    let (junior, senior) = (as_caller(&w, "junior"), as_caller(&w, "senior"));
    senior.deploy("release=a", config_map("a", "first")).await;
    let seniors = senior.deploy("release=a", config_map("a", "second")).await;
    w.proxy.take_requests();
    let retried =
        junior.job(seniors.seen_by(&junior).post("/retry").await.is(202).json).end().await;
    let asked = junior.run("release=a&approval=false", config_map("a", "third")).await;
    for job in [
        &retried,
        &asked,
        &junior.run("release=a&action=rollback", "").await,
        &junior.run("release=a&action=delete&all=true", "").await,
    ] {
        assert_eq!(job["state"], "awaiting_approval");
        job.post("/approve").await.is_problem(403, "forbidden", "another caller");
    }
    junior.deploy("release=a&action=diff", config_map("a", "third")).await;
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    asked.seen_by(&senior).post("/approve").await.is(200);
    assert_eq!(asked.end().await.succeeded()["approval"]["approved_by"], "senior");

    let lines: Vec<Value> =
        w.server.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    retried.cancel().await;
    assert!(lines.iter().any(|line| line["audit"] == "approve"
        && line["caller"] == "senior"
        && line["job_id"] == asked["id"]));
    assert_has(&w.server.process.log(), r#""audit":"cancel","caller":"junior""#);
}

#[tokio::test]
async fn callers_reload_and_waiting_jobs_and_open_streams_feel_it() {
    let w = World::configured(&(caller("ci", ALL) + &caller("admin", ALL))).await;
    let (ci, admin) = (as_caller(&w, "ci"), as_caller(&w, "admin"));
    let job = ci.run("approval=true", config_map("a", "low")).await;
    let mut stream = job.stream(None).await;
    stream.until("awaiting approval").await;

    w.server.folder.write("landfall.toml", "[callers.ci");
    until("the complaint", async || {
        w.server.process.log().contains("the callers stay as they were").then_some(())
    })
    .await;
    ci.get("/v1/jobs").await.is(200);
    w.server
        .folder
        .write("landfall.toml", caller("ci", "allow = ['diff']") + &caller("admin", ALL));
    until("the reload", async || (ci.get("/v1/jobs").await.status == 403).then_some(())).await;
    let job = job.seen_by(&admin);
    job.post("/approve").await.is(200);
    job.end().await.failed("forbidden", "the right `deploy`");
    assert_eq!(stream.rest().await, []);

    w.server.folder.write("landfall.toml", "");
    w.server.process.signal(Signal::HUP);
    until("the reload", async || (admin.get("/v1/jobs").await.status == 401).then_some(())).await;
    w.get("/v1/jobs").await.is_problem(401, "unauthenticated", "Bearer");
}

#[tokio::test]
async fn impersonation_lets_the_cluster_decide_even_beside_a_shared_watch() {
    let impersonating =
        format!("{ALL}\nimpersonate = {{ user = 'system:serviceaccount:NS:narrow' }}");
    let w = World::configured(&(caller("narrow", &impersonating) + &caller("admin", ALL))).await;
    w.service_account("narrow", json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "list", "watch", "create", "patch"]}])).await;
    let narrow = as_caller(&w, "narrow");
    narrow
        .run("", config_map("a", "low"))
        .await
        .failed("forbidden", ":narrow\" cannot get resource \"configmaps\"");

    as_caller(&w, "admin")
        .submit("fail_fast=off", deployment("theirs", "web-crash:1"))
        .await
        .says("keeps crashing")
        .await;
    let blind = narrow
        .run("fail_fast=0&timeout=3s", deployment("mine", "web-crash:1"))
        .await
        .failed("timeout", "0 of 1 available");
    assert_eq!(
        blind.resource("mine").await["diagnosis"],
        json!([]),
        "the pods in the other caller's watch are not its to see"
    );
}

#[tokio::test]
async fn with_no_callers_only_this_machines_own_requests_are_served() {
    let mut w = World::configured("[cors]\norigins = ['https://portal.example.test']").await;
    let send = async |header: &str, value: &str| {
        Answer::of(
            w.submission("action=diff")
                .header(header, value)
                .body(config_map("a", "low").to_string()),
        )
        .await
    };
    send("origin", "https://other.example.test").await.is_problem(403, "foreign_origin", "[cors]");
    send("origin", "null").await.is(403);
    send("sec-fetch-site", "cross-site").await.is(403);
    send("host", "rebound.example.test:8420").await.is_problem(403, "foreign_host", "loopback");
    send("host", "localhost:8420").await.is(202);
    assert!(
        !send("origin", &w.url).await.is(202).headers.contains_key("access-control-allow-origin")
    );
    assert_eq!(
        send("origin", "https://portal.example.test").await.is(202).headers["access-control-allow-origin"],
        "https://portal.example.test"
    );

    w.server.command.env("LANDFALL_LISTEN", "0.0.0.0:0");
    assert_has(&w.server.failed_start().await, "refusing to listen on 0.0.0.0:0");
}

#[tokio::test]
async fn an_approver_may_reject_a_plan_and_anyone_may_cancel_their_own_job() {
    let config = [
        caller("author", ALL),
        caller("approver", "allow = ['approve']"),
        caller("waiter", "allow = ['diff']"),
    ];
    let w = World::configured(&config.concat()).await;
    let [author, approver, waiter] =
        ["author", "approver", "waiter"].map(|name| as_caller(&w, name));
    let planned = author.run("approval=true", config_map("a", "low")).await;
    let waiting = waiter.submit("action=wait&resource=cm/b&for=create&timeout=5m", "").await;
    planned.seen_by(&waiter).post("/cancel").await.is(403);
    waiting.seen_by(&approver).post("/cancel").await.is(403);
    for (job, client) in [(planned, approver), (waiting, waiter)] {
        job.seen_by(&client).post("/cancel").await.is(200);
        assert_eq!(job.seen_by(&author).end().await["state"], "cancelled");
    }
}

#[tokio::test]
async fn a_stream_over_the_rate_limit_is_told_to_come_back() {
    let w = World::configured("[limits]\nrequests_per_second = 1").await;
    for path in ["/v1/jobs/none/events", "/v1/events?after=x"] {
        let answer = until("the limit", async || {
            Some(w.get(path).await).filter(|answer| !matches!(answer.status, 404 | 410))
        });
        assert_has(&answer.await.is(200).text, "retry:");
    }
}

#[tokio::test]
async fn a_stream_ends_when_its_token_is_replaced() {
    let w = World::configured(&caller("ci", ALL)).await;
    let ci = as_caller(&w, "ci");
    let mut all = Stream::of(ci.request(Method::GET, "/v1/events")).await;
    let mut one = ci.run("approval=true", config_map("a", "low")).await.stream(None).await;
    one.until("awaiting approval").await;
    all.until("awaiting approval").await;

    let renewed = caller("renewed", ALL).replace("callers.renewed", "callers.ci");
    w.server.folder.write("landfall.toml", renewed);
    assert_eq!((one.rest().await, all.rest().await), (vec![], vec![]));
    as_caller(&w, "renewed").get("/v1/jobs").await.is(200);
}

#[tokio::test]
async fn viewers_of_a_shared_job_leave_its_maker_room_to_wait() {
    let config = format!("[limits]\nstreams = 20\n{}{}", caller("ci", ALL), caller("other", ALL));
    let w = World::configured(&config).await;
    let ci = as_caller(&w, "ci");
    let job = ci.run("approval=true", config_map("a", "low")).await;
    let viewer = w.with_token(text(&job.post("/share").await.json["token"]));
    let mut viewers = Vec::new();
    for _ in 0..25 {
        viewers.push(job.seen_by(&viewer).stream(None).await);
    }
    job.seen_by(&viewer).get("/result?wait=1m").await.is_problem(429, "too_many_streams", "");
    ci.post("wait=2m", config_map("b", "low")).await.is(200);
}

#[tokio::test]
async fn a_replace_that_has_deleted_creates_though_its_caller_has_been_removed() {
    let admin = caller("admin", ALL);
    let mut w = World::configured(&(caller("leaver", ALL) + &admin)).await;
    let (leaver, admin_client) = (as_caller(&w, "leaver"), as_caller(&w, "admin"));
    let frozen = |value| config_map("frozen", value).with("immutable", true);
    leaver.deploy("", frozen("low")).await;
    let mut deleted = w.proxy.trap(Fault::HoldAnswer, |request| request.starts_with("DELETE"));
    let later = config_map("later", "low").annotated("argocd.argoproj.io/sync-wave", "1");
    let job = leaver.submit("replace=any", [frozen("high"), later]).await;
    deleted.sprung().await;
    w.server.folder.write("landfall.toml", admin);
    w.server.restart().await;

    job.seen_by(&admin_client).end().await.failed("forbidden", "leaver is not configured any more");
    assert_eq!(
        (w.names("cm").await, &w.live("cm/frozen").await["data"]["tide"]),
        (vec!["frozen".to_owned()], &json!("high"))
    );
}

#[tokio::test]
async fn a_limited_caller_deletes_the_namespaces_that_create_namespace_made() {
    let w =
        World::configured(&caller("team", &format!("{ALL}\nnamespaces = ['NS', 'NS-*']"))).await;
    let team = as_caller(&w, "team");
    for name in ["NS-preview", "NS-guarded"] {
        team.deploy(&format!("namespace={name}&create_namespace=true"), config_map("a", "low"))
            .await;
    }
    w.patch(
        "ns/NS-guarded",
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    )
    .await;
    let delete = async |name: &str| {
        team.run(&format!("action=delete&allow_data_loss=true&resource=namespace/{name}"), "").await
    };
    delete("NS-guarded").await.failed("forbidden", "only one that create_namespace made");
    delete("NS").await.failed("forbidden", "only one that create_namespace made");
    delete("kube-public").await.failed("forbidden", "may not use the namespace kube-public");
    team.run("", namespace("NS-preview")).await.failed("forbidden", "cluster-scoped");
    delete("NS-preview").await.succeeded().counts(json!({"delete": 1}));
    assert_eq!(w.find("ns/NS-preview").await, None);
}

#[tokio::test]
async fn a_caller_that_names_no_cluster_is_told_which_it_may_name() {
    let clusters = "[clusters.staging]\nkubeconfig = 'ADMIN_KUBECONFIG'\n[clusters.prod]\nkubeconfig = 'ADMIN_KUBECONFIG'\n";
    let w =
        World::configured(&(caller("team", &format!("{ALL}\nclusters = ['staging']")) + clusters))
            .await;
    let refusal = as_caller(&w, "team").post("", config_map("a", "low")).await;
    assert!(
        !refusal
            .is_problem(400, "invalid_option", "name one with `cluster`: staging")
            .text
            .contains("prod")
    );
}

#[tokio::test]
async fn a_caller_who_needs_no_approval_carries_out_its_own_plan_and_only_as_it_was_shown() {
    let rights = "allow = ['read', 'deploy']";
    let junior = caller("junior", &format!("{rights}\nrequire_approval = true"));
    let w = World::configured(&(caller("dev", rights) + &caller("other", rights) + &junior)).await;
    let plan_of = async |name, tide| {
        let client = as_caller(&w, name);
        let plan = client.submit("release=shop&approval=true", config_map("a", tide)).await;
        plan.says("awaiting approval").await;
        plan
    };
    let plan = plan_of("dev", "low").await;
    let by_other = plan.seen_by(&as_caller(&w, "other"));
    by_other.post("/approve").await.is_problem(403, "forbidden", "`approve`");
    plan.post("/approve").await.is(200);
    plan.end().await.succeeded();

    let plan = plan_of("dev", "high").await;
    as_caller(&w, "other").deploy("release=shop", config_map("a", "hotfix")).await;
    plan.post("/approve").await.is(200);
    plan.end().await.failed("stale_plan", "");

    plan_of("junior", "slack").await.post("/approve").await.is(403);
    assert_eq!(w.live("cm/a").await["data"]["tide"], "hotfix");
}
