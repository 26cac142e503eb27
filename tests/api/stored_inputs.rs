//! What landfall has stored of one team's jobs stays behind the cluster's RBAC.

use crate::callers::{ALL, as_caller, caller};
use crate::chart::{documents, secret_value, settings};
use crate::world::*;

const PASSWORD: &str = "canary-payments-password";

/// `team` has no `namespaces`. Only RBAC keeps it to `NS`, and out of `NS-payments`.
async fn two_teams() -> (World, Client, Client) {
    let team = format!("{ALL}\nimpersonate = {{ user = 'system:serviceaccount:NS:team' }}");
    let w = World::configured(&(caller("admin", ALL) + &caller("team", &team))).await;
    let all = json!([{"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"]}]);
    w.service_account("team", all).await;
    w.api.send(Method::POST, "/api/v1/namespaces", &namespace(&format!("{}-payments", w.ns))).await;
    let (admin, team) = (as_caller(&w, "admin"), as_caller(&w, "team"));
    (w, admin, team)
}

/// Lets the team get these in the other namespace. `more` are further flags for the Role.
async fn allow(w: &World, resource: &str, more: &str) {
    let (ns, role) = (&w.ns, resource.replace('/', "-"));
    w.kubectl(
        &format!("create role {role} -n {ns}-payments --verb=get --resource={resource}{more}"),
        "",
    )
    .await;
    let binding = format!(
        "create rolebinding {role} -n {ns}-payments --role={role} --serviceaccount={ns}:team"
    );
    w.kubectl(&binding, "").await;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let namespace = format!("{ns}-payments");
    let access = json!({"namespace": namespace, "verb": "get", "resource": resource, "subresource": subresource, "name": "db"});
    w.await_access("team", access).await;
}

#[tokio::test]
async fn an_input_is_reused_only_by_a_user_who_may_read_its_objects() {
    let (w, admin, team) = two_teams().await;
    let theirs = "namespace=NS-payments&release=api";
    let chart = Chart::of(documents([
        &settings("Secret", "db", "password: {{ .Values.password }}"),
        &settings("ConfigMap", "settings", "tide: low"),
    ]));
    let first = chart.deploy(&admin, &format!("{theirs}&set=password={PASSWORD}"), "").await;
    team.deploy("release=own", secret("own", "the-team's-own")).await;
    team.deploy("release=own&from=current", "").await;

    // Both are the team's own jobs, with a copy of the other's input.
    let retried = team.job(first.seen_by(&team).post("/retry").await.is(202).json).end().await;
    let rollback = team.run(&format!("{theirs}&action=rollback&revision=1"), "").await;
    let refused = async |from: &str, words: &str| {
        for action in ["deploy", "diff"] {
            let query = format!("release=copy&action={action}&from={from}");
            team.run(&query, "").await.failed("forbidden", words);
        }
    };
    for from in ["default/NS-payments/api", first.id()] {
        refused(from, "may not get configmaps in the namespace").await;
    }
    for copy in [retried, rollback] {
        let query = format!("release=copy&action=diff&from={}", copy.id());
        team.run(&query, "").await.failed("forbidden", "may not get");
    }
    allow(&w, "configmaps", "").await;
    refused(first.id(), "may not get secrets").await;
    assert_eq!(w.names("secret").await, ["own"]);

    allow(&w, "secrets", " --resource-name=db").await;
    // A value can be a template that prints those which no object has.
    refused(&format!("{}&set=a=1", first.id()), "may not get secrets").await;
    team.deploy("release=copy&from=default/NS-payments/api", "").await;
    assert_eq!(secret_value(&w.live("secret/db").await, "password"), PASSWORD);
}

#[tokio::test]
async fn manifests_diffs_and_logs_are_shown_only_to_a_user_who_may_read_them() {
    let (w, admin, team) = two_teams().await;
    let theirs = "namespace=NS-payments&release=api";
    let job =
        admin.deploy(theirs, [secret("db", PASSWORD), config_map("a", "their-setting")]).await;
    let parent = admin.deploy(&format!("{theirs}&ring=default"), config_map("a", "other")).await;
    let shared = job.seen_by(&team).post("/share").await.is(200).json;
    for (job, route) in [(&job, "/diff"), (&job, "/manifests"), (&parent, "/diff")] {
        job.seen_by(&team).get(route).await.is_problem(403, "forbidden", "may not get configmaps");
    }
    job.seen_by(&w).get(&format!("/diff?token={}", text(&shared["token"]))).await.is(403);
    allow(&w, "configmaps", "").await;
    for route in ["/diff", "/manifests"] {
        assert_has(&job.seen_by(&team).get(route).await.is(200).text, "their-setting");
    }

    let says = json!([{"name": "SAYS", "value": "their-log-line"}]);
    let crashing =
        deployment("web", "web-crash:1").with("spec.template.spec.containers.0.env", says);
    let failed = admin.run(&format!("{theirs}&fail_fast=0"), crashing).await.seen_by(&team);
    let told = async || failed.get("/resources").await.text + &failed.get("/events").await.text;
    assert!(!told().await.contains("their-log-line"));
    allow(&w, "pods/log", "").await;
    assert_has(&told().await, "their-log-line");
}
