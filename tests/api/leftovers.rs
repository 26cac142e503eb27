//! A valid manifest that is invalid together with what another field manager has left on the object.

use crate::world::*;

async fn taken(job: &Job) -> Vec<String> {
    let diff = job.get("/diff?format=json").await.json;
    let taken = items(&diff["items"]).iter().filter_map(|item| item["taken"].as_array()).flatten();
    taken
        .map(|taken| {
            format!(
                "{} {}",
                text(&taken["path"]).rsplit("].").next().unwrap(),
                text(&taken["manager"])
            )
        })
        .collect()
}

#[tokio::test]
async fn another_managers_field_that_excludes_ours_is_removed_unless_conflicts_are_refused() {
    let w = World::new().await;
    let (old, new) =
        (|| case("apply-foreign-alternative/1"), || case("apply-foreign-alternative/2"));
    w.deploy("", old()).await;
    w.kubectl("set env deploy/web MODE=loud THEIRS=1", "").await;
    w.run("force_conflicts=false", new())
        .await
        .failed("conflict", r#".env[name="MODE"].value from "kubectl-set""#);
    assert_eq!(taken(&w.deploy("", new()).await).await, ["value kubectl-set"]);
    let env = w.live("deploy/web").await["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert_eq!((&env[0]["value"], &env[1]["name"]), (&Value::Null, &json!("THEIRS")));

    w.kubectl("delete deploy/web --cascade=foreground", "").await;
    w.kubectl("create -f -", &old()).await;
    w.deploy("", old()).await;
    assert_eq!(
        taken(&w.deploy("", new()).await).await,
        ["value kubectl-create", "readinessProbe.tcpSocket.port kubectl-create"]
    );
    w.deploy("", new()).await.counts(json!({"unchanged": 2}));
}

#[tokio::test]
async fn any_leftover_that_is_in_the_way_goes_and_nothing_is_replaced() {
    let w = World::new().await;
    let volume = |source: Value| {
        deployment("web", "web:1").with("spec.template.spec.volumes", [source.with("name", "v")])
    };
    let budget =
        |key: &str| object("policy/v1", "PodDisruptionBudget", "few").with("spec", json!({key: 1}));
    let port = |number: u16| {
        service("front").with("spec.ports", json!([{"name": "http", "port": number}]))
    };
    let backend = |port: Value| {
        object("networking.k8s.io/v1", "Ingress", "door")
            .with("spec.defaultBackend.service", json!({"name": "front", "port": port}))
    };
    let resource = json!({"kind": "Bucket", "name": "b"});
    for (old, new) in [
        (volume(json!({"emptyDir": {}})), volume(json!({"secret": {"secretName": "s"}}))),
        (budget("minAvailable"), budget("maxUnavailable")),
        (port(80), port(8080)),
        (
            backend(json!({"number": 80})),
            backend(json!({})).with("spec.defaultBackend", json!({"resource": resource})),
        ),
    ] {
        w.kubectl("create -f -", &old.to_string()).await;
        let job =
            w.deploy("action=apply&replace=any", new.clone()).await.counts(json!({"update": 1}));
        assert_has(&job.warnings(), "kubectl-create");
        assert_eq!(w.deploy("action=diff", new).await.diff().await, "");
    }
}

#[tokio::test]
async fn a_mistake_beside_a_leftover_is_reported_alone() {
    let w = World::new().await;
    w.kubectl("create -f -", &case("apply-foreign-alternative/1")).await;
    let mistaken = case("apply-foreign-alternative/2").replace("replicas: 2", "replicas: -2");
    let job = w.run("replace=any", mistaken).await.failed("invalid_manifest", "spec.replicas");
    assert!(!job.error().contains("valueFrom"), "{}", job.error());
}
