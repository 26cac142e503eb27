//! `action=restart` makes new pods, and does nothing else.

use crate::freezes::freeze;
use crate::shell::exits;
use crate::status::{drift, status};
use crate::world::*;

fn shop() -> [Value; 5] {
    [
        config_map("settings", "low"),
        deployment("web", "web:1").with("spec.replicas", 1),
        workload("StatefulSet", "db", "db:1"),
        workload("DaemonSet", "agent", "agent:1"),
        job("migrate", "migrate:1").annotated("argocd.argoproj.io/hook", "PreSync"),
    ]
}

#[tokio::test]
async fn it_keeps_a_hotfix_and_a_scale_up_and_runs_no_hook() {
    let w = World::new().await;
    w.deploy("release=shop", shop()).await;
    w.kubectl("scale deploy/web --replicas=3", "").await;
    w.kubectl("set image deploy/web main=example.test/web:hotfix", "").await;
    w.patch("cm/settings", json!({"data": {"tide": "hotfix"}})).await;
    let (mut before, pod) = (w.live("deploy/web").await["spec"].clone(), w.uid("pod/db-0").await);
    let drifted = drift(&status(&w, "shop").await);
    w.proxy.take_writes();

    exits(&w, 0, "landfall restart shop -n NS").await;
    let job = w.job(w.get("/v1/jobs?action=restart").await.json["items"][0].clone());
    assert_eq!((&job["verified"], &job["revision"]), (&json!(true), &Value::Null));
    before["template"]["metadata"]["annotations"] = json!({"landfall/restart-job": job.id()});
    assert_eq!(w.live("deploy/web").await["spec"], before);
    assert_ne!(w.uid("pod/db-0").await, pod);
    assert_eq!(w.proxy.take_writes().len(), 3);
    assert_eq!(drift(&status(&w, "shop").await), drifted);

    // The next deploy undoes the hotfix, and rolls nothing for the restart's sake.
    w.deploy("release=shop&hooks=false", shop()).await.counts(json!({"update": 2, "unchanged": 2}));
}

#[tokio::test]
async fn it_takes_names_and_keeps_to_owners_freezes_and_its_plan() {
    let mut w = World::new().await;
    w.deploy("release=shop", shop()).await;
    for (query, code, words) in [
        ("resource=deploy/web", "owned_elsewhere", "belongs to the release"),
        ("release=shop&resource=deploy/typo", "not_found", "does not exist"),
        ("release=shop&resource=cm/settings", "invalid_manifest", "can be restarted"),
        ("release=typo", "not_found", "nothing to restart"),
    ] {
        w.run(&format!("action=restart&{query}"), "").await.failed(code, words);
    }
    w.post("action=restart&release=shop", shop()).await.is_problem(
        400,
        "invalid_option",
        "no manifests",
    );

    let generation = async |w: &World| w.live("deploy/web").await["metadata"]["generation"].clone();
    let plan = w.run("action=restart&release=shop&resource=deploy/web&approval=true", "").await;
    assert_eq!(
        plan.changed_paths().await,
        [r#".spec.template.metadata.annotations["landfall/restart-job"]"#]
    );
    let mut write = w.proxy.trap(Fault::HoldAnswer, write_of("deployments/web"));
    plan.post("/approve").await.is(200);
    write.sprung().await;
    w.server.restart().await;
    plan.end().await.succeeded().counts(json!({"total": 1, "ready": 1}));
    assert_eq!(generation(&w).await, 2, "a resumed job rolls it only once");

    freeze(&w, json!({"releases": ["shop"]})).await;
    w.run("action=restart&release=shop", "").await.failed("frozen", "the sale");
    w.deploy("action=restart&release=shop&ring=default&override_freeze=it-hangs", "").await;
    assert_eq!(generation(&w).await, 3);
}
