//! The main job: diff, apply and wait.

use crate::world::*;

fn app(image: &str) -> [Value; 3] {
    [
        deployment("web", image).with("spec.replicas", 2),
        service("web-svc"),
        config_map("settings", "low"),
    ]
}

#[tokio::test]
async fn a_first_install_is_applied_in_stages_and_seen_ready() {
    let w = World::new().await;
    let answer = w.post("release=shop&label=commit=9f2c&wait=2m", app("web:1")).await.is(200);
    let job = w.job(answer.json).succeeded().counts(json!({"create": 3, "ready": 3, "total": 3}));
    assert_eq!(answer.headers["location"], job.path(""));
    let facts = ["changed", "verified", "exit_code", "revision", "phase", "labels"]
        .map(|member| job[member].clone());
    assert_eq!(json!(facts), json!([true, true, 0, 1, "wait", {"commit": "9f2c"}]));

    let live = w.live("deploy/web").await;
    assert_eq!(
        (&live["status"]["availableReplicas"], &live["metadata"]["managedFields"][0]["manager"]),
        (&json!(2), &json!("landfall"))
    );
    let kinds: Vec<String> = w
        .proxy
        .take_writes()
        .iter()
        .map(|write| write.rsplit('/').nth(1).unwrap().to_owned())
        .collect();
    assert_eq!(kinds, ["configmaps", "services", "deployments"]);

    let events = job.events().await;
    assert_whole(&events);
    let phases: Vec<&str> = events
        .iter()
        .filter(|event| event.kind == "state")
        .map(|event| text_or_empty(&event.data["job"]["phase"]))
        .collect();
    assert_eq!(phases, ["", "diff", "diff", "apply", "wait"]);
    assert_has(&job.get("/log").await.text, "succeeded: 3 created; 3 ready\n");
}

#[tokio::test]
async fn an_unchanged_bundle_has_an_empty_diff_and_is_not_written() {
    let w = World::new().await;
    w.deploy("", app("web:1")).await;
    w.proxy.take_requests();
    let diff = w.deploy("action=diff", app("web:1")).await;
    assert_eq!(
        (&diff["exit_code"], &diff["changed"], diff.diff().await.as_str()),
        (&json!(0), &json!(false), "")
    );
    let again = w.deploy("", app("web:1")).await.counts(json!({"unchanged": 3, "ready": 3}));
    assert_eq!(again["verified"], true);
    assert_eq!(w.proxy.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_new_image_is_all_that_the_diff_shows_in_each_format() {
    let w = World::new().await;
    w.deploy("", app("web:1")).await;
    let diff = w.deploy("action=diff", app("web:2")).await;
    assert_eq!(diff["exit_code"], 1);
    let whole = diff.diff().await;
    let unified = whole.strip_prefix("# restart: restarts 2 pods of web, one at a time\n").unwrap();
    let changed: Vec<&str> =
        unified.lines().skip(3).filter(|line| line.starts_with(['+', '-'])).collect();
    assert_eq!(
        changed,
        ["-      - image: example.test/web:1", "+      - image: example.test/web:2"],
        "{unified}"
    );
    let paths = diff.get("/diff?format=json").await.json;
    let change = json!({"path": r#".spec.template.spec.containers[name="main"].image"#, "old": "example.test/web:1", "new": "example.test/web:2"});
    assert_eq!(
        (items(&paths["items"]).len(), &paths["items"][0]["changes"]),
        (1, &json!([change]))
    );
    let comment = diff.get("/diff?format=markdown").await.text;
    assert_has(&comment, "1 to update, 2 unchanged");
    assert_has(&comment, &format!("```diff\n{unified}```"));
    assert_eq!(w.live("deploy/web").await["metadata"]["generation"], 1);

    w.deploy("", app("web:2")).await.counts(json!({"update": 1, "ready": 3}));
    let status = w.live("deploy/web").await["status"].clone();
    assert_eq!((&status["updatedReplicas"], &status["replicas"]), (&json!(2), &json!(2)));
}

#[tokio::test]
async fn a_broken_image_fails_though_old_pods_serve_and_fails_again_unchanged() {
    let w = World::new().await;
    w.deploy("", app("web:1")).await;
    for changed in [true, false] {
        let answer = w.post("fail_fast=1s&wait=2m", app("web-missing:2")).await.is_problem(
            422,
            "rollout_failed",
            "2 old pods still serve",
        );
        let job = w.job(answer.json["job"].clone()).failed(
            "rollout_failed",
            "cannot pull example.test/web-missing:2 (ImagePullBackOff: not found)",
        );
        assert_eq!(
            (&job["changed"], &job["exit_code"], &job["verified"]),
            (&json!(changed), &json!(1), &json!(false))
        );
        assert_eq!(
            job["error"]["resource"],
            json!({"api_version": "apps/v1", "kind": "Deployment", "namespace": w.ns, "name": "web"})
        );
    }
}

#[tokio::test]
async fn every_api_error_is_reported_and_nothing_is_written() {
    let w = World::new().await;
    let bundle = [
        config_map("good", "low"),
        deployment("typo", "web:1").with("spec.replicaz", 2),
        service("port").with("spec.ports.0.port", 70000),
    ];
    for (action, exit_code) in [("deploy", 1), ("diff", 2)] {
        let job = w
            .run(&format!("action={action}"), bundle.clone())
            .await
            .failed("invalid_manifest", ".spec.replicaz: field not declared in schema");
        assert_has(job.error(), "nothing was written");
        assert_eq!(job["exit_code"], exit_code);
        assert_has(text(&job.resource("port").await["message"]), "spec.ports[0].port");
        job.get("/diff").await.is_problem(422, "invalid_manifest", "replicaz");
    }
    let requests = w.proxy.take_requests();
    assert!(!requests.iter().any(|request| crate::proxy::is_write(request)));
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.starts_with("PATCH") && request.contains("/typo"))
            .count(),
        2,
        "a mistake is not retried"
    );
}

#[tokio::test]
async fn a_custom_resource_with_an_unknown_field_is_refused() {
    let w = World::new().await;
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    let definition = widget_crd().with("spec.versions.0.schema.openAPIV3Schema", schema);
    w.deploy("action=apply", [definition, widget("gear")]).await;
    for (name, field) in [("gear", "spec.sise"), ("new", "spec.sise"), ("new", "metadata.lables")] {
        let job = w.run("", widget(name).with(field, 2)).await;
        job.failed("invalid_manifest", &format!("{field}: field not declared in schema"));
    }
}

#[tokio::test]
async fn a_service_account_that_lacks_a_verb_is_told_which() {
    let mut w = World::new().await;
    for (name, verbs, lacking) in [
        ("reader", json!(["get", "list", "watch"]), "cannot patch"),
        ("patcher", json!(["get", "patch"]), "cannot create"),
        ("writer", json!(["get", "list", "patch", "create"]), "cannot watch"),
    ] {
        let token = w
            .service_account(
                name,
                json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": verbs}]),
            )
            .await;
        w.use_credential(json!({"token": token})).await;
        w.run("", deployment("web", "web-stuck:1")).await.failed("forbidden", lacking);
    }
}

#[tokio::test]
async fn a_first_install_brings_its_own_namespace_crd_and_service_account() {
    let w = World::new().await;
    let inside = |object: Value| object.with("metadata.namespace", "NS-new");
    let bundle = [
        inside(widget("gear")),
        inside(pod("runner", "web:1").with("spec.serviceAccountName", "own")),
        inside(pod("plain", "web:1")),
        inside(object("v1", "ServiceAccount", "own")),
        widget_crd().with("spec.versions.0.subresources", json!({})),
        namespace("NS-new"),
    ];
    let diff = w.deploy("action=diff", bundle.clone()).await.counts(json!({"create": 6}));
    let validated: Vec<Value> =
        diff.resources().await.iter().map(|resource| resource["validated"].clone()).collect();
    assert_eq!(validated, [false, false, false, false, true, true]);
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    w.deploy("", bundle.clone()).await.counts(json!({"create": 6, "ready": 6}));
    assert_eq!(w.deploy("action=diff", bundle).await["exit_code"], 0);
}

#[tokio::test]
async fn a_mistake_inside_a_new_namespace_leaves_only_the_namespace() {
    let w = World::new().await;
    let bundle = [
        namespace("NS-new"),
        config_map("good", "low"),
        deployment("bad", "web:1").with("spec.replicas", -1),
    ];
    w.run("namespace=NS-new", bundle).await.failed("invalid_manifest", "spec.replicas");
    assert_eq!(w.proxy.take_writes().len(), 1);
}

#[tokio::test]
async fn apply_does_not_wait_and_says_so() {
    let w = World::new().await;
    let job = w
        .deploy("action=apply", app("web-missing:1"))
        .await
        .counts(json!({"create": 3, "unverified": 3}));
    assert_eq!((&job["verified"], &job["phase"]), (&json!(false), &json!("apply")));
    assert_has(job.events().await.last().unwrap().message(), "not verified");
}

#[tokio::test]
async fn a_diff_shows_nothing_that_the_dry_run_invents() {
    let w = World::new().await;
    let new = w.deploy("action=diff", [service("web"), job("once", "once:1")]).await.diff().await;
    assert!(
        !["clusterIP", "uid", "creationTimestamp"].iter().any(|field| new.contains(field)),
        "{new}"
    );
    w.deploy("", service("web")).await;
    let exposed = w.deploy("action=diff", service("web").with("spec.type", "NodePort")).await;
    assert_eq!(exposed.changed_paths().await, [".spec.externalTrafficPolicy", ".spec.type"]);
}

#[tokio::test]
async fn text_reaches_the_cluster_and_the_comment_as_text() {
    let w = World::new().await;
    let value = "a\u{7f}\u{85} \u{2028} 😀\n````\n<script>";
    let role = object("rbac.authorization.k8s.io/v1", "Role", "a b?c#d,e=<f>");
    let job = w.deploy("", [config_map("odd", value), role.clone()]).await;
    assert_eq!(w.live("cm/odd").await["data"]["tide"], value);
    assert_eq!(w.names("role").await, ["a b?c#d,e=<f>"]);
    let comment = job.get("/diff?format=markdown").await.text;
    assert_has(&comment, "`````diff\n");
    assert_has(&comment, "e=&#60;f&#62;</code></summary>");
    w.deploy("action=delete", role).await.counts(json!({"delete": 1}));
}

#[tokio::test]
async fn cancel_stops_a_job_in_any_phase_and_says_what_was_written() {
    let w = World::new().await;
    let cancel = async |job: Job, written: &str| {
        let job = job.cancel().await;
        assert_eq!((text(&job["state"]), text(&job["error"]["code"])), ("cancelled", "cancelled"));
        assert_has(job.error(), &written.in_namespace(&w.ns));
        job.post("/cancel").await.is_problem(409, "wrong_state", "finished");
        job.get("/result").await.is_problem(422, "cancelled", "cancelled by local");
    };
    let mut planning = w.proxy.trap(Fault::Hold, |request| request.contains("dryRun"));
    let job = w.submit("", app("web-stuck:1")).await;
    planning.sprung().await;
    job.get("/diff").await.is_problem(408, "not_planned", "wait=");
    cancel(job, "nothing was written").await;

    let mut applying = w.proxy.trap(Fault::HoldAnswer, write_of("web-svc"));
    let job = w.submit("", app("web-stuck:1")).await;
    applying.sprung().await;
    cancel(job, "already written: Service NS/web-svc, ConfigMap NS/settings").await;
    assert_eq!(w.find("deploy/web").await, None);

    let job = w.submit("", app("web-stuck:1")).await;
    job.says("waiting until").await;
    cancel(job, "already written: Deployment NS/web").await;
}
