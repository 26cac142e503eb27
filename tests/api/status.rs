//! A release's status: its health, its images and its drift.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sqlx::Executor;

use crate::callers::{ALL, as_caller, caller};
use crate::chart::{documents, settings};
use crate::harness::https;
use crate::harness::process::free_port;
use crate::proxy::Outage;
use crate::shell::exits;
use crate::world::*;

const CONTAINER: &str = "spec.template.spec.containers[name=main]";
const ENV: &str = "spec.template.spec.containers.0.env";

pub async fn status(client: &Client, release: &str) -> Value {
    client.get(&format!("/v1/releases/default/{}/{release}/status", client.ns)).await.is(200).json
}

/// Each as `NAME PATH CHANGE MANAGER NEXT_DEPLOY`, less what it lacks, sorted.
pub fn drift(status: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for resource in items(&status["resources"]) {
        for drift in items(&resource["drift"]) {
            let words = [
                &resource["name"],
                &drift["path"],
                &drift["change"],
                &drift["manager"],
                &drift["next_deploy"],
            ];
            let words = words.into_iter().map(text_or_empty).filter(|word| !word.is_empty());
            found.push(Vec::from_iter(words).join(" "));
        }
    }
    assert_eq!(status["drifted"], !found.is_empty(), "{status:#}");
    found.sort();
    found
}

fn resource<'a>(status: &'a Value, name: &str) -> &'a Value {
    let found = items(&status["resources"]).iter().find(|resource| resource["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {status:#}"))
}

pub async fn becomes(client: &Client, release: &str, health: &str) -> Value {
    until(health, async || {
        Some(status(client, release).await).filter(|status| status["health"] == health)
    })
    .await
}

#[tokio::test]
async fn each_kind_of_drift_is_found_by_reading_and_the_next_deploy_does_as_foretold() {
    let w = World::new().await;
    let bundle = [
        deployment("web", "web:1")
            .with("spec.replicas", 1)
            .with(ENV, json!([{"name": "MODE", "value": "a"}])),
        service("front"),
        config_map("edited", "low").with("data.wind", "west"),
        config_map("gone", "low"),
        config_map("again", "low"),
    ];
    let job = w.deploy("release=shop", bundle.clone()).await;
    let clean = status(&w, "shop").await;
    assert_eq!(
        json!([
            clean["health"],
            clean["message"],
            clean["revision"],
            clean["images"],
            clean["running_job"],
            drift(&clean)
        ]),
        json!(["healthy", null, 1, ["example.test/web:1"], null, []])
    );

    for command in [
        "set env deploy/web DEBUG=1 MODE-",
        "set image deploy/web main=example.test/web:2",
        "scale deploy/web --replicas=2",
        "label svc/front team=a",
        r#"patch cm/edited -p {"data":{"tide":"high","wind":null}}"#,
        "delete cm/gone cm/again",
        "create cm again --from-literal=tide=low",
        "rollout status deploy/web",
    ] {
        w.kubectl(command, "").await;
    }
    w.proxy.take_requests();
    let drifted = status(&w, "shop").await;
    let requests = w.proxy.take_requests();
    assert!(
        requests.len() >= 5 && requests.iter().all(|request| request.starts_with("GET ")),
        "{requests:#?}"
    );
    assert_eq!(w.get("/v1/jobs").await.json["items"], json!([*job]));
    let kept = [
        "front metadata.labels.team added kubectl-label keeps".to_owned(),
        format!("web {CONTAINER}.env[name=DEBUG] added kubectl-set keeps"),
    ];
    assert_eq!(
        drift(&drifted),
        [
            "again recreated kubectl-create keeps",
            "edited data.tide changed kubectl-patch reverts",
            "edited data.wind removed reverts",
            &kept[0],
            "gone missing reverts",
            "web spec.replicas changed kubectl reverts",
            &kept[1],
            &format!("web {CONTAINER}.env[name=MODE] removed reverts"),
            &format!("web {CONTAINER}.image changed kubectl-set reverts"),
        ]
    );
    let changed = &resource(&drifted, "edited")["drift"][0];
    assert_eq!(json!([changed["expected"], changed["live"]]), json!(["low", "high"]));
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap().as_second();
    assert!(
        (time(&job["created_at"])..=time(&drifted["checked_at"]))
            .contains(&time(&changed["no_later_than"]))
    );
    assert_eq!(
        resource(&drifted, "web")["drift"][1]["live"],
        json!({"name": "DEBUG", "value": "1"})
    );
    assert_eq!(
        json!([drifted["health"], drifted["message"], drifted["images"]]),
        json!([
            "degraded",
            format!("ConfigMap {}/gone: it does not exist", w.ns),
            ["example.test/web:2"]
        ])
    );

    // The first writes the Deployment, and the second finds all unchanged.
    for _ in 0..2 {
        w.deploy("release=shop", bundle.clone()).await;
        assert_eq!(drift(&status(&w, "shop").await), kept);
    }
    let mut accepting = bundle;
    accepting[1]["metadata"]["labels"] = json!({"team": "a"});
    w.deploy("release=shop", accepting).await.counts(json!({"unchanged": 5}));
    assert_eq!(drift(&status(&w, "shop").await), kept[1..]);
}

#[tokio::test]
async fn a_mutating_webhook_raises_no_alarm_though_it_answers_differently_each_time() {
    let (w, port) = (World::new().await, free_port());
    let mutate = async |axum::Json(review): axum::Json<Value>| {
        let nonce = fastrand::u64(..).to_string();
        let patch = json!([
            {"op": "add", "path": "/metadata/labels/nonce", "value": nonce},
            {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror.test/web:1"},
            {"op": "add", "path": "/spec/template/spec/containers/0/env", "value": [{"name": "PROXY", "value": "on"}]},
        ]);
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string())});
        axum::Json(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    };
    https::serve(port, axum::Router::new().fallback(mutate)).await;
    let webhook = json!({
        "name": "mutate.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": https::ca_bundle()},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "NS"}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]}],
    });
    w.deploy(
        "",
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "NS")
            .with("webhooks", [webhook]),
    )
    .await;
    let web = deployment("web", "web:1").with("metadata.labels.app", "web");
    until("the webhook to be called", async || {
        w.kubectl("create --dry-run=server -o json -f -", &web.to_string())
            .await
            .contains("nonce")
            .then_some(())
    })
    .await;

    w.deploy("release=shop", web).await;
    let clean = status(&w, "shop").await;
    assert_eq!(json!([drift(&clean), clean["images"]]), json!([[], ["mirror.test/web:1"]]));

    let nonce = async || w.live("deploy/web").await["metadata"]["labels"]["nonce"].clone();
    let first = nonce().await;
    w.kubectl("annotate deploy/web example.test/note=1", "").await;
    assert_ne!(nonce().await, first);
    assert_eq!(
        drift(&status(&w, "shop").await),
        [r#"web metadata.annotations["example.test/note"] added kubectl-annotate keeps"#]
    );
}

#[tokio::test]
async fn autoscaling_a_restart_controllers_and_what_an_adopted_object_had_are_not_drift() {
    let w = World::new().await;
    w.kubectl("create cm adopted --from-literal=tide=low --from-literal=old=1", "").await;
    let exempt = config_map("exempt", "low").annotated("kluctl.io/ignore-diff", "true");
    w.deploy(
        "release=shop",
        [
            deployment("web", "web:1").with("spec.replicas", 1),
            config_map("adopted", "high"),
            exempt,
        ],
    )
    .await;
    w.kubectl("autoscale deploy/web --min=2 --max=3", "").await;
    until("the autoscaler", async || {
        (w.live("deploy/web").await["spec"]["replicas"] == 2).then_some(())
    })
    .await;
    w.kubectl("rollout restart deploy/web", "").await;
    w.kubectl("annotate deploy/web example.test/seen=1 --field-manager=some-operator", "").await;
    w.kubectl("label cm/exempt team=a", "").await;
    assert_eq!(drift(&becomes(&w, "shop", "healthy").await), [""; 0]);

    w.patch("cm/adopted", json!({"data": {"tide": "ebb"}})).await;
    assert_eq!(
        drift(&status(&w, "shop").await),
        ["adopted data.tide changed someone-else reverts"]
    );
}

#[tokio::test]
async fn hooks_and_jobs_that_have_run_are_not_missing_and_no_deploy_restores_a_leftover() {
    let w = World::new().await;
    let hook = job("hook", "once:1").annotated("helm.sh/hook", "pre-install");
    let jobs =
        [job("brief", "once:1").with("spec.ttlSecondsAfterFinished", 0), job("done", "once:1")];
    w.deploy("release=shop", [hook, jobs[0].clone(), jobs[1].clone(), config_map("old", "low")])
        .await;
    w.disappears("job/brief").await;
    assert_eq!(status(&w, "shop").await["images"], json!([]));
    w.kubectl("delete job/hook job/done", "").await;
    let after = status(&w, "shop").await;
    assert_eq!(
        json!([
            after["health"],
            drift(&after),
            resource(&after, "done")["status"],
            items(&after["resources"]).len()
        ]),
        json!(["healthy", [], "deleted", 3])
    );

    w.deploy("release=shop", config_map("new", "low")).await;
    w.kubectl("delete cm/old", "").await;
    assert_eq!(drift(&status(&w, "shop").await), ["old missing keeps"]);
}

#[tokio::test]
async fn an_object_that_is_being_deleted_or_whose_kind_is_gone_degrades_its_release() {
    let w = World::new().await;
    w.deploy("", widget_crd()).await;
    let held = config_map("held", "low").with("metadata.finalizers", ["example.test/hold"]);
    w.deploy("release=shop&action=apply", [held, widget("w")]).await;
    w.kubectl(r#"patch widgets.NS.example.test/w --type=merge -p {"spec":{"size":2}}"#.in_namespace(&w.ns).as_str(), "").await;
    let changed = status(&w, "shop").await;
    assert_eq!(
        json!([changed["health"], drift(&changed)]),
        json!(["healthy", ["w spec.size changed kubectl-patch reverts"]])
    );

    w.delete("cm/held").await;
    assert_has(
        text(&becomes(&w, "shop", "degraded").await["message"]),
        "held by the finalizer example.test/hold",
    );
    w.delete("crd/widgets.NS.example.test").await;
    w.disappears("crd/widgets.NS.example.test").await;
    assert_eq!(drift(&status(&w, "shop").await), ["w missing reverts"]);
}

#[tokio::test]
async fn it_says_why_a_release_is_degraded_and_shows_each_caller_what_its_rights_allow() {
    let narrow = format!("{ALL}\nimpersonate = {{ user = 'system:serviceaccount:NS:narrow' }}");
    let w = World::configured(
        &[caller("admin", ALL), caller("reader", "allow = ['read']"), caller("narrow", &narrow)]
            .concat(),
    )
    .await;
    let admin = as_caller(&w, "admin");
    let web = deployment("web", "web:1")
        .with(ENV, json!([{"name": "WORD", "value": "swordfish-and-chips"}]));
    admin.deploy("release=shop", [web, secret("key", "swordfish-and-chips")]).await;
    w.kubectl("set image deploy/web main=example.test/web-crash:2", "").await;

    let logged = until("the log", async || {
        Some(status(&admin, "shop").await).filter(|status| {
            status["health"] == "degraded"
                && resource(status, "web")["diagnosis"][0]["logs"].is_string()
        })
    })
    .await;
    for words in ["Deployment", "crash", "1 old pod still serves"] {
        assert_has(text(&logged["message"]), words);
    }
    assert_eq!(logged["images"], json!(["example.test/web-crash:2", "example.test/web:1"]));
    assert_has(text(&resource(&logged, "web")["diagnosis"][0]["logs"]), "***");
    assert!(!logged.to_string().contains("swordfish"), "{logged:#}");
    assert_eq!(resource(&logged, "web")["drift"][0]["expected"], "example.test/web:1");

    let plain = becomes(&as_caller(&w, "reader"), "shop", "degraded").await;
    let web = resource(&plain, "web");
    assert_eq!(drift(&plain), drift(&logged));
    assert_eq!(
        json!([web["diagnosis"][0]["logs"], web["drift"][0]["expected"], web["drift"][0]["live"]]),
        json!([null, null, null])
    );

    w.service_account(
        "narrow",
        json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]),
    )
    .await;
    let refused = status(&as_caller(&w, "narrow"), "shop").await;
    assert_eq!(
        json!([refused["health"], refused["images"], drift(&refused)]),
        json!(["unknown", [], []])
    );
    assert_has(text(&refused["message"]), ":narrow\" cannot get resource \"deployments\"");
}

#[tokio::test]
async fn no_secret_is_shown_or_stored_in_the_clear_wherever_it_has_been_moved() {
    let w = World::new().await;
    w.kubectl("apply -f -", &secret("theirs", "looked-up-word").to_string()).await;
    let look_up = r#"{{ $word := b64dec (lookup "v1" "Secret" .Release.Namespace "theirs").data.word }}
"#;
    let out = settings(
        "ConfigMap",
        "out",
        "url: db://app:first-long-word@db\nreversed: {{ splitList \"\" $word | reverse | join \"\" }}",
    );
    let own = settings("Secret", "own", "word: first-long-word\npin: q7z");
    Chart::of(look_up.to_owned() + &documents([&out, &own])).deploy(&w, "", "").await;
    w.kubectl(
        r#"patch secret/own -p {"stringData":{"word":"second-long-word","pin":"k3x","new":"v9w"}}"#,
        "",
    )
    .await;
    w.kubectl(r#"patch cm/out -p {"data":{"url":"db://app:second-long-word@db","reversed":"w0y","moved":"drow-pu-dekool","first-long-word":"1"}}"#, "").await;

    let drifted = status(&w, "app").await;
    let values = |name| -> Value {
        let drift = items(&resource(&drifted, name)["drift"]).iter();
        drift.map(|drift| json!([drift["path"], drift["expected"], drift["live"]])).collect()
    };
    assert_eq!(
        values("own"),
        json!([["data.new", null, null], ["data.pin", null, null], ["data.word", null, null]])
    );
    assert_eq!(
        values("out"),
        json!([
            ["data.***", null, "1"],
            ["data.moved", null, "***"],
            ["data.reversed", "***", "***"],
            ["data.url", "db://app:***@db", "db://app:***@db"]
        ])
    );
    let mut shown = drifted.to_string() + &w.server.process.log();
    for file in w.server.data_dir().read_dir().unwrap() {
        shown += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    for word in ["first-long-word", "second-long-word", "drow-pu-dekool"] {
        assert!(!shown.contains(word) && !shown.contains(&STANDARD.encode(word)), "{word}");
    }
}

#[tokio::test]
async fn a_running_job_is_named_and_its_writes_are_not_drift() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [config_map("a", "low").with("data.wind", "west"), config_map("b", "low")],
    )
    .await;
    w.kubectl("label cm/b team=a", "").await;
    let mut write = w.proxy.trap(Fault::HoldAnswer, write_of("configmaps/a"));
    let job = w
        .submit(
            "release=shop",
            [config_map("a", "high"), config_map("b", "low"), deployment("web", "web:1")],
        )
        .await;
    write.sprung().await;

    let during = status(&w, "shop").await;
    assert_eq!(json!([during["running_job"], during["health"]]), json!([job.id(), "progressing"]));
    assert_has(text(&during["message"]), &format!("job {} is running", job.id()));
    assert_eq!(drift(&during), ["b metadata.labels.team added kubectl-label keeps"]);
    drop(write);
    job.end().await.succeeded();
    let after = status(&w, "shop").await;
    assert_eq!(
        json!([after["running_job"], after["health"], drift(&after)]),
        json!([null, "healthy", drift(&during)])
    );
}

#[tokio::test]
async fn a_cluster_that_is_silent_or_overloaded_gives_unknown_with_the_cause() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("a", "low")).await;
    for (outage, words) in
        [(Outage::Overload, "many requests"), (Outage::Silence, "does not answer")]
    {
        w.proxy.begin(outage);
        let unknown = status(&w, "shop").await;
        assert_eq!(
            json!([unknown["health"], unknown["drifted"], unknown["resources"]]),
            json!(["unknown", false, []])
        );
        assert_has(text(&unknown["message"]), words);
    }
}

#[tokio::test]
async fn many_objects_are_read_with_a_list_and_the_answer_is_bounded() {
    let w = World::new().await;
    let maps: Value = (0..20).map(|at| config_map(&format!("map-{at}"), "low")).collect();
    w.deploy("release=shop", maps).await;
    let data: Value = (0..60).map(|at| (format!("key-{at}"), "x".repeat(3000))).collect();
    w.kubectl("patch cm/map-0 --patch-file=/dev/stdin", &json!({"data": data}).to_string()).await;
    w.kubectl("delete cm/map-1", "").await;
    w.proxy.take_requests();

    let wide = status(&w, "shop").await;
    assert_eq!(
        w.proxy.take_requests().iter().filter(|request| request.contains("configmaps")).count(),
        1
    );
    let map = resource(&wide, "map-0");
    assert_eq!(json!([items(&map["drift"]).len(), map["drift_left_out"]]), json!([50, 10]));
    assert!(text(&map["drift"][0]["live"]).chars().count() < 2100);
    assert_eq!(resource(&wide, "map-1")["drift"][0]["change"], "missing");
}

#[tokio::test]
async fn a_baseline_that_is_outdated_or_damaged_gives_way_to_the_manifest() {
    let w = World::new().await;
    let mut database = w.database().await;
    w.deploy(
        "release=shop",
        [config_map("a", "low").with("data.wind", "west"), config_map("b", "low")],
    )
    .await;
    let written = text(&w.live("cm/a").await["metadata"]["creationTimestamp"])
        .parse::<jiff::Timestamp>()
        .unwrap();
    until("the next second", async || {
        (jiff::Timestamp::now().as_second() > written.as_second()).then_some(())
    })
    .await;
    let second = [config_map("a", "high"), config_map("b", "low")];
    let mut lost = w.proxy.trap(Fault::LoseAnswer, write_of("configmaps/a"));
    let job = w.submit("release=shop", second.clone()).await;
    lost.sprung().await;
    job.post("/cancel").await;
    drop(lost);
    assert_eq!(job.end().await["state"], "cancelled");
    let damage = "UPDATE baselines SET sealed = x'00', stamp = x'00' WHERE name = 'b'";
    database.execute(damage).await.unwrap();
    w.kubectl("label cm/a cm/b team=a", "").await;
    let expected =
        ["a", "b"].map(|name| format!("{name} metadata.labels.team added kubectl-label keeps"));
    assert_eq!(drift(&status(&w, "shop").await), expected);

    w.deploy("release=shop", second).await.counts(json!({"unchanged": 2}));
    database.execute("DELETE FROM bundles").await.unwrap();
    assert_eq!(drift(&status(&w, "shop").await), expected);
}

#[tokio::test]
async fn baselines_go_with_their_objects_and_with_their_release() {
    let w = World::new().await;
    let mut database = w.database().await;
    let mut stored = async || -> Vec<String> {
        sqlx::query_scalar("SELECT name FROM baselines ORDER BY name")
            .fetch_all(&mut database)
            .await
            .unwrap()
    };
    let kept = config_map("kept", "low").annotated("helm.sh/resource-policy", "keep");
    w.deploy("release=shop", [config_map("a", "low"), config_map("b", "low"), kept.clone()]).await;
    w.deploy("release=shop&prune=true", [config_map("a", "low"), kept]).await;
    assert_eq!(stored().await, ["a", "kept"]);
    w.deploy("release=shop&action=delete&all=true", "").await;
    assert_eq!(stored().await, [""; 0]);
    let deleted = status(&w, "shop").await;
    assert_eq!(
        json!([deleted["health"], deleted["message"]]),
        json!(["unknown", "the release has been deleted"])
    );
}

#[tokio::test]
async fn baselines_outlast_a_new_key_a_backup_and_a_copy_to_postgres() {
    let mut w = World::new().await;
    w.deploy("release=shop", deployment("web", "web:1")).await;
    w.kubectl(r#"patch deploy/web -p {"spec":{"revisionHistoryLimit":3}}"#, "").await;
    let data = w.server.data_dir();
    let old_key = std::fs::read_to_string(data.join("landfall.key")).unwrap();
    w.server.command.envs([
        ("LANDFALL_SEALING_KEY", SEALING_KEY),
        ("LANDFALL_PREVIOUS_SEALING_KEY", old_key.trim()),
    ]);
    w.server.restart().await;
    assert_has(&w.server.process.log(), "the sealing key is rotated");

    let restored = w.files.join("restored");
    std::fs::create_dir(&restored).unwrap();
    let backup = restored.join("landfall.db");
    assert!(
        landfall(&["backup", backup.to_str().unwrap(), "--data-dir", data.to_str().unwrap()]).0
    );
    let database = crate::harness::postgres::shared().database().await;
    assert_has(
        &landfall(&["copy-database", "--data-dir", restored.to_str().unwrap(), "--to", &database])
            .1,
        "Copied 1 job",
    );
    w.use_database(&database).await;

    // Only the API server's answer has this default.
    let change = &resource(&status(&w, "shop").await, "web")["drift"][0].clone();
    assert_eq!(
        json!([change["change"], change["expected"], change["live"]]),
        json!(["changed", 10, 3])
    );
}

#[tokio::test]
async fn the_client_exits_with_0_only_for_a_healthy_release_without_drift() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("a", "low")).await;
    assert_eq!(
        exits(&w, 0, "landfall status shop").await.0,
        format!("default/{}/shop, revision 1: healthy\n", w.ns)
    );
    w.kubectl(r#"patch cm/a -p {"data":{"tide":"high"}}"#, "").await;
    let (printed, _) = exits(&w, 1, "landfall status shop -n NS").await;
    assert_has(&printed, "\n  data.tide changed by kubectl-patch no later than ");
    assert_has(&printed, r#": "high", not "low"; the next deploy reverts it"#);
    assert_has(&exits(&w, 1, "landfall status shop -o json").await.0, r#""drifted":true"#);
    assert_has(&exits(&w, 2, "landfall status shopp").await.1, "there is no release shopp");
}

#[tokio::test]
async fn a_revision_that_has_failed_before_its_rollout_is_named() {
    let w = World::new().await;
    w.deploy("release=shop", config_map("a", "low")).await;
    let hook = job("migrate", "once-fail:1").annotated("argocd.argoproj.io/hook", "PreSync");
    w.run("release=shop", [hook, config_map("a", "high")]).await.failed("rollout_failed", "");
    let status = w.get(&format!("/v1/releases/default/{}/shop/status", w.ns)).await.json;
    assert_eq!(status["health"], "healthy");
    assert_has(text(&status["message"]), "revision 2 has not succeeded");
}

#[tokio::test]
async fn an_edit_that_the_manifest_accepts_is_no_drift_after_a_resumed_deploy() {
    let mut w = World::new().await;
    let bundle = |first: &str, late: &str| {
        [
            config_map("first", first),
            config_map("late", late).annotated("argocd.argoproj.io/sync-wave", "1"),
        ]
    };
    w.deploy("release=shop", bundle("low", "low")).await;
    w.kubectl(r#"patch cm late -p {"data":{"tide":"high"}}"#, "").await;
    let mut trap = w.proxy.trap(Fault::HoldAnswer, write_of("configmaps/first"));
    let job = w.submit("release=shop", bundle("high", "high")).await;
    trap.sprung().await;
    w.server.restart().await;
    job.end().await.succeeded();
    assert_eq!(
        w.get(&format!("/v1/releases/default/{}/shop/status", w.ns)).await.json["drifted"],
        false
    );
}
