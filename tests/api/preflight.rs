//! A deploy whose pods cannot start is refused before any write, and only such a deploy.

use crate::callers::{ALL, as_caller, caller};
use crate::monorepo::{Monorepo, RINGS, outcomes};
use crate::stub::Stub;
use crate::world::*;

const POD: &str = "spec.template.spec";

fn reader(name: &str, secret: &str, key: &str) -> Value {
    let variable =
        json!({"name": "WORD", "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}});
    deployment(name, "web:1").with(&format!("{POD}.containers.0.env"), [variable])
}

fn with_image(workload: Value, image: &str) -> Value {
    workload.with(&format!("{POD}.containers.0.image"), image)
}

#[tokio::test]
async fn every_cause_is_named_with_its_place_and_nothing_is_written() {
    let w = World::new().await;
    w.deploy("release=shop", [secret("db", "made-up-1"), reader("web", "db", "word")]).await;
    let pods = w.names("pod").await;
    let web = reader("web", "db", "wrod").with(&format!("{POD}.serviceAccountName"), "shop");
    let first = format!("{}\n---\n{web}", secret("db", "made-up-2"));
    let bundle =
        || tar(&[("a.yaml", &first), ("b.yaml", &reader("api", "dbs", "word").to_string())]);
    let causes = [
        "/web: pods will not start (a.yaml:3): Secret db has no key wrod; did you mean word?",
        "ServiceAccount shop does not exist",
        "/api: pods will not start (b.yaml:1): Secret dbs does not exist; did you mean db?",
    ];

    w.proxy.take_requests();
    let job = w.run("release=shop&approval=true&rollback_on_failure=true", bundle()).await;
    let job = job.failed("will_not_start", "nothing was written");
    let diff = w.deploy("release=shop&action=diff", bundle()).await;
    for cause in causes {
        assert_has(job.error(), cause);
        assert_has(&diff.warnings(), cause);
    }
    assert_eq!((w.proxy.take_writes(), w.names("pod").await), (Vec::new(), pods));
    assert_eq!(
        json!([job["revision"], job["rollback"], diff["exit_code"]]),
        json!([null, null, 1])
    );
    let web = job.resource("web").await;
    assert_eq!(
        json!([web["status"], web["diagnosis"][1]["reason"]]),
        json!(["failed", "FailedCreate"])
    );
    assert_has(&job.diff().await, "+              key: wrod");

    let unchecked = w.deploy("release=shop&action=diff&preflight=false", bundle()).await;
    assert_eq!(unchecked.warnings(), "");
    assert_has(&w.deploy("release=shop&action=apply", bundle()).await.warnings(), causes[0]);
}

#[tokio::test]
async fn what_is_missing_gets_time_to_appear() {
    let w = World::new().await;
    let web = || reader("web", "db", "word");
    for query in ["fail_fast=1s", "fail_fast=off&timeout=2s"] {
        w.run(query, web()).await.failed("will_not_start", "Secret db does not exist");
    }
    let job = w.submit("fail_fast=5m", web()).await;
    job.says("waiting up to 5m before any write, since pods would not start: Secret db").await;
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    w.deploy("release=secrets", secret("db", "made-up-1")).await;
    assert_eq!(job.end().await.succeeded().warnings(), "");

    let waiting = w.submit("fail_fast=5m", reader("web", "other", "word")).await;
    waiting.says("before any write").await;
    assert_eq!(waiting.cancel().await["state"], "cancelled");
}

#[tokio::test]
async fn what_a_hook_may_provide_or_nobody_waits_for_is_only_a_warning() {
    let w = World::new().await;
    let hook = job("prepare", "prepare:1").annotated("helm.sh/hook", "pre-install");
    let job = w.deploy("release=shop&fail_fast=0", [hook, reader("web", "db", "word")]).await;
    assert_has(&job.warnings(), "Secret db does not exist (but Job prepare may provide it)");
    let job = w.deploy("no_wait=Deployment&fail_fast=0", reader("api", "db", "word")).await;
    assert_has(&job.warnings(), "pods may not start");
}

#[tokio::test]
async fn a_stack_is_refused_in_every_ring_unless_another_release_may_help() {
    let m = Monorepo::new("").await;
    m.stack("", &["release: web, path: web, needs: db", "release: db, path: db"]);
    m.write("db/all.json", secret("db", "made-up-1"));
    m.write("web/all.json", reader("web", "db", "word")).commit();
    assert_eq!(m.deploy(RINGS, "").await["verified"], true);

    m.write("db/all.json", [secret("db", "made-up-1"), secret("new", "made-up-2")]);
    m.write("web/all.json", reader("web", "new", "word")).commit();
    assert_has(&m.deploy(RINGS, "").await.warnings(), "another release of the stack may");

    m.write("web/all.json", [secret("own", "made-up-3"), reader("web", "own", "wrod")]).commit();
    let parent = m.run(RINGS, "").await.failed("will_not_start", "no cluster was written to");
    assert_has(&outcomes(&parent), "web@staging:will_not_start");
}

#[tokio::test]
async fn admission_answers_but_not_for_a_policy_that_knows_who_asks() {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    let w = World::new().await;
    let enforcing = |level| {
        namespace("NS")
            .with("metadata.labels", json!({"pod-security.kubernetes.io/enforce": level}))
    };
    let prying = || deployment("web", "web:1").with(&format!("{POD}.hostPID"), true);
    w.deploy("", enforcing("baseline")).await;
    let warns = async |bundle: Value, words: &str| {
        until(words, async || {
            w.deploy("action=diff", bundle.clone()).await.warnings().contains(words).then_some(())
        })
        .await;
    };
    warns(prying(), "will not start").await;
    w.run("", prying()).await.failed("will_not_start", "violates PodSecurity \"baseline:latest\"");
    w.deploy("fail_fast=off", [enforcing("privileged"), prying()]).await;

    // A StatefulSet's pods get volumes that its template has not.
    let set = workload("StatefulSet", "db", "db:1")
        .with("spec.volumeClaimTemplates", [pvc("data")])
        .with(
            &format!("{POD}.containers.0.volumeMounts"),
            json!([{"name": "data", "mountPath": "/data"}]),
        );
    assert_eq!(w.deploy("action=diff", set).await.warnings(), "");

    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let only_controllers = json!({"expression": "request.userInfo.username != 'admin' || 'pod-template-hash' in object.metadata.labels"});
    let policy = object(VERSION, "ValidatingAdmissionPolicy", "NS").with(
        "spec",
        json!({"matchConstraints": {"resourceRules": [pods]}, "validations": [only_controllers]}),
    );
    let binding = object(VERSION, "ValidatingAdmissionPolicyBinding", "NS")
        .with("spec", json!({"policyName": "NS", "validationActions": ["Deny"]}))
        .with(
            "spec.matchResources.namespaceSelector.matchLabels",
            json!({"kubernetes.io/metadata.name": "NS"}),
        );
    w.deploy("", [policy, binding]).await;
    warns(deployment("api", "api:1"), "it may answer a controller otherwise").await;
    assert_eq!(w.deploy("", deployment("api", "api:1")).await["verified"], true);
}

#[tokio::test]
async fn a_quota_refuses_a_surge_but_not_a_rollout_that_makes_room() {
    let w = World::new().await;
    let quota = |pods: &str| object("v1", "ResourceQuota", "team").with("spec.hard.pods", pods);
    let web = |image| deployment("web", image).with("spec.replicas", 2);
    w.deploy("", [quota("2"), web("web:1")]).await;
    w.run("fail_fast=0", web("web:2")).await.failed("will_not_start", "or set maxUnavailable to 1");
    w.run("fail_fast=0", web("web:1").with("spec.replicas", 3))
        .await
        .failed("will_not_start", "needs 3");

    let in_place = json!({"maxSurge": 0, "maxUnavailable": 1});
    w.deploy("", web("web:2").with("spec.strategy.rollingUpdate", in_place)).await;
    w.deploy("", [quota("3"), web("web:3")]).await;
}

#[tokio::test]
async fn only_a_registry_that_is_a_source_is_asked_for_an_image() {
    let registry = Stub::start().await;
    let host = registry.url.trim_start_matches("http://");
    let w = World::configured(&format!("[sources.images]\noci = '{}/shop'", registry.url)).await;
    let web = |image: &str| with_image(deployment("web", ""), &format!("{host}/{image}"));
    registry.answer("/v2/shop/web/manifests/1.2.0", 200, &[], "{}");
    registry.answer("/v2/shop/web/tags/list", 200, &[], r#"{"tags": ["1.2.0"]}"#);
    assert_eq!(w.deploy("", web("shop/web:1.2.0")).await.warnings(), "");
    w.run("fail_fast=0", web("shop/web:1.20"))
        .await
        .failed("will_not_start", "did you mean 1.2.0?");

    // A pipeline may push the image beside the deploy.
    let job = w.submit("fail_fast=5m", web("shop/web:1.3.0")).await;
    job.says("its registry has no image").await;
    registry.answer("/v2/shop/web/manifests/1.3.0", 200, &[], "{}");
    job.end().await.succeeded();

    let hidden = w.deploy("fail_fast=0", web("shop/hidden:1")).await;
    assert_has(&hidden.warnings(), "unchecked by preflight: images");
    registry.logins();
    assert_eq!(w.deploy("", web("other/web:1")).await.warnings(), "");
    assert_eq!(registry.logins(), []);
}

#[tokio::test]
async fn nothing_is_taken_from_another_releases_pods_but_a_rollback_always_goes() {
    let w = World::new().await;
    let renamed = || object("v1", "Secret", "db").with("stringData.other", "made-up-1");
    w.deploy("release=db", renamed()).await;
    w.deploy("release=db", secret("db", "made-up-2")).await;
    w.deploy("release=web", reader("web", "db", "word")).await;

    let words = "the running pods of Deployment web use its key word, which the plan removes";
    w.run("release=db&fail_fast=0", renamed()).await.failed("will_not_start", words);
    let pruning = w.run("release=db&fail_fast=0&prune=true", config_map("a", "low")).await;
    pruning.failed("will_not_start", "use it, and the plan deletes it");
    assert_has(&w.deploy("release=db&action=rollback", "").await.warnings(), words);

    let restart = w.run("release=web&action=restart&fail_fast=0", "").await;
    restart.failed("will_not_start", "Secret db has no key word");
}

#[tokio::test]
async fn what_may_not_be_read_is_unchecked_and_is_not_told() {
    let viewer = caller("viewer", "allow = ['read', 'diff']\nnamespaces = ['NS']");
    let team = caller("team", &format!("{ALL}\nnamespaces = ['NS']"));
    let mut w = World::configured(&(viewer + &team)).await;
    let choosy = || {
        deployment("web", "web:1")
            .with(&format!("{POD}.nodeSelector"), json!({"kubernetes.io/hostname": "harbor"}))
    };

    let diff = as_caller(&w, "viewer").deploy("action=diff", choosy()).await;
    assert_eq!(diff.warnings(), "unchecked by preflight: nodes (the caller may not read nodes)");
    assert!(!w.proxy.take_requests().iter().any(|request| request.contains("/nodes")));
    let refused = as_caller(&w, "team").run("fail_fast=0", choosy()).await;
    assert!(!refused.failed("will_not_start", "no node fits").error().contains("harbour"));

    let rules = json!([{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]}]);
    let token = w.service_account("narrow", rules).await;
    w.use_credential(json!({"token": token})).await;
    let job = as_caller(&w, "team").deploy("fail_fast=0", reader("web", "db", "word")).await;
    for words in ["admission (the account may not create pods)", "the account may not read secrets"]
    {
        assert_has(&job.warnings(), words);
    }
}

#[tokio::test]
async fn a_secret_value_that_a_finding_or_an_effect_quotes_is_masked() {
    const VALUE: &str = "made-up-value-4711";
    let w = World::new().await;
    let ingress = object("networking.k8s.io/v1", "Ingress", "front")
        .with("spec.rules", json!([{"host": format!("{VALUE}.test")}]));
    let job = w.run("", [secret("db", VALUE), reader("web", "db", VALUE), ingress]).await;
    let job = job.failed("will_not_start", "has no key ***");
    assert_has(text(&job["effects"][0]["message"]), "opens ***.test");
    for route in ["", "/resources", "/log", "/diff", "/diff?format=summary"] {
        assert!(!job.get(route).await.is(200).text.contains(VALUE), "{route}");
    }
}

#[tokio::test]
async fn an_unchanged_deploy_asks_nothing_for_it() {
    let w = World::new().await;
    w.deploy("", secret("db", "made-up-1")).await;
    let is_for_preflight = |request: &String| {
        ["POST", "/nodes", "/resourcequotas", "/secrets/db"].iter().any(|it| request.contains(it))
    };
    for expected in [4, 0] {
        w.proxy.take_requests();
        w.deploy("", reader("web", "db", "word")).await;
        let requests = Vec::from_iter(w.proxy.take_requests().into_iter().filter(is_for_preflight));
        assert_eq!(requests.len(), expected, "{requests:?}");
    }
}
