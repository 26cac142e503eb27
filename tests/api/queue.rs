//! Which jobs queue behind which.

use crate::world::*;

async fn hanging(w: &World, query: &str, name: &str) -> Job {
    let job = w.submit(query, deployment(name, &format!("{name}-stuck:1"))).await;
    job.says("waiting until").await;
    job
}

async fn assert_behind(job: &Job, other: &Job) {
    let queued = job.says(&format!("queued behind job {}", other.id())).await;
    assert_eq!(
        (text(&queued.data["job"]["state"]), &queued.data["job"]["queued_behind"]),
        ("queued", &other["id"])
    );
}

#[tokio::test]
async fn only_jobs_that_share_a_release_or_an_object_wait() {
    let w = World::new().await;
    let first = w.submit("release=a", [namespace("NS"), deployment("web", "web-stuck:1")]).await;
    // One at a time: a job is behind another's object only once that other has listed its objects.
    let same_release = w.submit("release=a&timeout=3s", config_map("shared", "second")).await;
    assert_behind(&same_release, &first).await;
    let same_object = w.submit("adopt=true", config_map("shared", "third")).await;
    assert_behind(&same_object, &same_release).await;
    let wait = w.submit("action=wait&resource=cm/shared&for=create", "").await;
    assert_behind(&wait, &same_object).await;
    let selecting = w.submit("action=wait&resource=deploy&all=true", "").await;
    assert_behind(&selecting, &first).await;
    w.deploy("release=b", [namespace("NS"), config_map("apart", "low")]).await;
    w.deploy("release=a&action=diff", config_map("shared", "any")).await;
    w.deploy(
        "namespace=NS-other&create_namespace=true&release=a",
        config_map("shared", "elsewhere"),
    )
    .await;
    // Its end shows that more time has passed than the queued job's own timeout.
    w.run("timeout=3s", deployment("clock", "clock-stuck:1")).await.failed("timeout", "3s");
    w.deploy("action=delete&resource=deploy/clock", "").await;

    w.decide(&w.pod_with("web-stuck").await, "healthy").await;
    for job in [first, same_release, same_object, wait, selecting] {
        job.end().await.succeeded();
    }
    assert_eq!(w.live("cm/shared").await["data"]["tide"], "third");
}

#[tokio::test]
async fn a_cluster_scoped_object_is_shared_across_namespaces() {
    let w = World::new().await;
    let role = || object("rbac.authorization.k8s.io/v1", "ClusterRole", "NS");
    let first = w.submit("", [role(), deployment("web", "web-stuck:1")]).await;
    assert_behind(&w.submit("namespace=NS-other", role()).await, &first).await;
}

#[tokio::test]
async fn a_job_takes_its_objects_once_it_is_rendered() {
    let w = World::new().await;
    let overlay = |name: &str| {
        tar(&[
            ("kustomization.yaml", "resources: [a.json]"),
            ("a.json", &deployment(name, "web:2").to_string()),
        ])
    };
    let (first, holder) = (hanging(&w, "release=a", "one").await, hanging(&w, "", "two").await);
    let rendered = w.submit("release=a", overlay("two")).await;
    assert_behind(&rendered, &first).await;
    assert_eq!(rendered.now().await["phase"], Value::Null);
    let wait = w.submit("action=wait&resource=deploy/three&for=create", "").await;
    assert_behind(&wait, &rendered).await;

    first.cancel().await;
    assert_behind(&rendered, &holder).await;
    wait.says("does not exist").await;
    holder.cancel().await;
    rendered.end().await.succeeded().counts(json!({"update": 1}));
}

#[tokio::test]
async fn twenty_concurrent_deploys_of_one_release_leave_the_last_one_submitted() {
    let w = World::new().await;
    let submit = |n: usize| {
        let bundle =
            [config_map(&format!("only-{n}"), "low"), deployment("web", &format!("web:{n}"))];
        let w = &w;
        async move { w.submit(&format!("release=shop&prune=true&label=n={n}"), bundle).await }
    };
    for job in futures::future::join_all((0..20).map(submit)).await {
        job.end().await.succeeded();
    }
    let newest_first = w.get("/v1/jobs").await.json;
    let revisions: Vec<Value> =
        items(&newest_first["items"]).iter().map(|job| job["revision"].clone()).collect();
    assert_eq!(revisions, (1..=20).rev().collect::<Vec<_>>());
    let last = text(&newest_first["items"][0]["labels"]["n"]);
    assert_eq!(w.names("cm").await, [format!("only-{last}")]);
    assert_eq!(
        w.live("deploy/web").await["spec"]["template"]["spec"]["containers"][0]["image"],
        format!("example.test/web:{last}")
    );
}

#[tokio::test]
async fn a_queued_job_can_be_cancelled_and_the_line_closes_up() {
    let mut w = World::new().await;
    let first = hanging(&w, "release=a", "web").await;
    let (second, third) = (
        w.submit("release=a", config_map("b", "low")).await,
        w.submit("release=a", config_map("c", "low")).await,
    );
    assert_behind(&third, &second).await;
    second.cancel().await;
    assert_behind(&third, &first).await;
    w.server.restart().await;
    w.decide(&w.pod_with("stuck").await, "healthy").await;
    third.end().await.succeeded();
    assert_eq!(w.names("cm").await, ["c"]);
}

#[tokio::test]
async fn a_fix_supersedes_only_after_its_own_plan_and_approval() {
    let w = World::new().await;
    w.deploy("release=a", deployment("web", "web:1")).await;
    let broken = hanging(&w, "release=a&rollback_on_failure=true", "web").await;
    let queued = w.submit("release=a", config_map("never", "low")).await;
    w.run("release=a&supersede=true", deployment("web", "web:2").with("spec.replicas", -1))
        .await
        .failed("invalid_manifest", "replicas");
    let fix = w.run("release=a&supersede=true&approval=true", deployment("web", "web:2")).await;
    assert_eq!([&fix["state"], &broken.now().await["state"]], ["awaiting_approval", "running"]);

    fix.post("/approve").await.is(200);
    assert_eq!(fix.end().await.succeeded()["revision"], 3);
    for older in [broken.end().await, queued.end().await] {
        assert_eq!(
            json!([older["state"], older["error"]["code"], older["rollback"]]),
            json!(["cancelled", "superseded", null])
        );
        assert_has(older.error(), fix.id());
    }
    assert_eq!(w.find("cm/never").await, None);
}

#[tokio::test]
async fn superseding_lets_a_write_in_flight_end_first() {
    let w = World::new().await;
    let mut in_flight = w.proxy.trap(Fault::Hold, write_of("configmaps/a"));
    let older = w.submit("release=a", [config_map("a", "older"), service("later")]).await;
    in_flight.sprung().await;
    let newer = w.submit("release=a&supersede=true", config_map("a", "newer")).await;
    assert_behind(&newer, &older).await;
    drop(in_flight);
    newer.end().await.succeeded().counts(json!({"update": 1}));
    assert_eq!(
        (&w.live("cm/a").await["data"]["tide"], w.find("svc/later").await),
        (&json!("newer"), None)
    );
}

#[tokio::test]
async fn many_long_waits_do_not_hold_up_a_deploy() {
    let w = World::new().await;
    let waits =
        (0..150).map(|_| w.submit("action=wait&resource=deploy/never&for=create&timeout=1h", ""));
    futures::future::join_all(waits).await.last().unwrap().says("does not exist").await;
    w.deploy("", deployment("web", "web:1")).await;
}
