//! Applying objects that have other field managers: kubectl, Helm and autoscalers.

use crate::world::*;

#[tokio::test]
async fn other_managers_keep_their_fields_and_lose_only_those_that_are_named() {
    let w = World::new().await;
    w.deploy("", config_map("a", "low").with("data.dropped", "x")).await;
    w.patch("cm/a", json!({"data": {"tide": "edited", "theirs": "kept"}})).await;
    w.run("force_conflicts=false", config_map("a", "low"))
        .await
        .failed("conflict", ".data.tide from \"someone-else\"");

    let job = w.deploy("", config_map("a", "low")).await;
    assert_eq!(
        job.get("/diff?format=json").await.json["items"][0]["taken"],
        json!([{"path": ".data.tide", "manager": "someone-else"}])
    );
    assert_has(&job.diff().await, "# takes .data.tide from \"someone-else\"");
    assert_eq!(w.live("cm/a").await["data"], json!({"tide": "low", "theirs": "kept"}));
}

#[tokio::test]
async fn a_field_from_client_side_apply_is_removed_when_the_manifest_drops_it() {
    let w = World::new().await;
    for (file, paths, depth) in [
        ("2", vec![".data.retired"], "deep"),
        ("3", vec![".data.depth", ".data.retired"], "shallow"),
    ] {
        w.kubectl("apply -f -", &case("apply-after-client-side/1")).await;
        let manifest = case(&format!("apply-after-client-side/{file}"));
        assert_eq!(w.deploy("action=diff", manifest.clone()).await.changed_paths().await, paths);
        w.deploy("force_conflicts=false", manifest).await;
        let live = w.live("cm/charts").await;
        assert_eq!(
            (&live["data"], &live["metadata"]["annotations"]),
            (&json!({"depth": depth}), &Value::Null)
        );
        w.delete("cm/charts").await;
    }
}

#[tokio::test]
async fn taking_over_a_workload_changes_exactly_what_the_diff_said() {
    let w = World::new().await;
    let main = "spec.template.spec.containers.0";
    let old = deployment("web", "web:1")
        .with(
            &format!("{main}.env"),
            json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]),
        )
        .with(&format!("{main}.ports"), json!([{"containerPort": 80}]))
        .with(&format!("{main}.readinessProbe"), json!({"httpGet": {"port": 80}}));
    let front = service("front").with("spec.type", "NodePort");
    w.kubectl("apply -f -", &format!("{old}{front}")).await;
    w.kubectl("set env deploy/web THEIRS=3", "").await;
    w.deploy("", [old.clone(), front.clone()]).await.counts(json!({"unchanged": 2}));
    let node_port = w.live("svc/front").await["spec"]["ports"][0]["nodePort"].clone();

    let new = old
        .with(
            &format!("{main}.env"),
            json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]),
        )
        .with(&format!("{main}.readinessProbe"), json!({"exec": {"command": ["true"]}}));
    let bundle = [new, front.with("spec.ports.0.targetPort", 8080)];
    let paths = w.deploy("", bundle.clone()).await.changed_paths().await;
    let paths: Vec<&str> = paths
        .iter()
        .map(|path| path.trim_start_matches(r#".spec.template.spec.containers[name="main"]"#))
        .collect();
    let expected = [
        r#".env[name="A"].value"#,
        r#".env[name="A"].valueFrom.fieldRef.apiVersion"#,
        r#".env[name="A"].valueFrom.fieldRef.fieldPath"#,
        r#".env[name="B"].name"#,
        r#".env[name="B"].value"#,
        ".readinessProbe.exec.command",
        ".readinessProbe.httpGet.path",
        ".readinessProbe.httpGet.port",
        ".readinessProbe.httpGet.scheme",
        ".spec.ports[0].targetPort",
    ];
    assert_eq!(paths, expected);
    let container = w.live("deploy/web").await["spec"]["template"]["spec"]["containers"][0].clone();
    assert_eq!(
        (
            items(&container["env"]).len(),
            &container["env"][1]["name"],
            &container["readinessProbe"]["httpGet"]
        ),
        (2, &json!("THEIRS"), &Value::Null)
    );
    assert_eq!(w.live("svc/front").await["spec"]["ports"][0]["nodePort"], node_port);
    assert_eq!(w.deploy("action=diff", bundle).await.diff().await, "");
}

#[tokio::test]
async fn a_helm_release_is_continued_under_its_own_name_only() {
    let w = World::new().await;
    w.files.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    w.files.write(
        "chart/templates/a.yaml",
        config_map("a", "low").with("data.retired", "x").to_string(),
    );
    let mut helm = crate::harness::tools::command("helm");
    helm.args(["install", "shop"])
        .arg(w.files.join("chart"))
        .args(["--namespace", &w.ns])
        .env("KUBECONFIG", &w.cluster.kubeconfig)
        .env("HOME", w.files.join(""));
    let installed = tokio::process::Command::from(helm).output().await.unwrap();
    assert!(installed.status.success(), "{installed:?}");

    let stranger = w.deploy("action=diff", config_map("a", "high")).await;
    assert_eq!(stranger.changed_paths().await, [".data.tide"]);
    assert_has(&stranger.warnings(), "use release=shop");
    assert_eq!(
        w.deploy("release=shop", config_map("a", "high")).await.changed_paths().await,
        [".data.retired", ".data.tide"]
    );
    let live = w.live("cm/a").await;
    assert_eq!(
        (&live["data"], &live["metadata"]["annotations"]["meta.helm.sh/release-name"]),
        (&json!({"tide": "high"}), &json!("shop"))
    );
    w.deploy("release=shop", config_map("a", "high")).await.counts(json!({"unchanged": 1}));
}

#[tokio::test]
async fn replicas_handed_to_an_autoscaler_are_not_reset() {
    let w = World::new().await;
    let target = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 5});
    let scaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "scaler").with("spec", target);
    let fixed = |name| deployment(name, "web:1").with("spec.replicas", 3);
    assert_has(
        &w.deploy("", [fixed("web"), fixed("alone"), scaler]).await.warnings(),
        "/web: it sets replicas, which the autoscaler",
    );
    w.deploy("", [deployment("web", "web:2"), deployment("alone", "web:2")]).await;
    assert_eq!(
        [
            &w.live("deploy/web").await["spec"]["replicas"],
            &w.live("deploy/alone").await["spec"]["replicas"]
        ],
        [3, 1]
    );
}

#[tokio::test]
async fn a_deployment_changes_to_the_recreate_strategy_in_place() {
    let w = World::new().await;
    w.deploy("", case("apply-recreate-strategy/1")).await;
    let uid = w.uid("deploy/yawl").await;
    for file in ["apply-recreate-strategy/2", "apply-recreate-strategy/3"] {
        w.deploy("replace=any", case(file)).await.counts(json!({"update": 1}));
        let live = w.live("deploy/yawl").await;
        assert_eq!(
            (&live["spec"]["strategy"], &live["metadata"]["uid"]),
            (&json!({"type": "Recreate"}), &uid)
        );
        w.deploy("", case("apply-recreate-strategy/1")).await.counts(json!({"update": 1}));
    }
}

#[tokio::test]
async fn the_aggregated_rules_of_a_cluster_role_are_no_difference() {
    let w = World::new().await;
    w.deploy("", case("diff-aggregated-role/1")).await;
    w.deploy("action=wait&resource=clusterrole/harbour-all&for=jsonpath={.rules[0]}", "").await;
    assert_eq!(w.deploy("action=diff", case("diff-aggregated-role/1")).await.diff().await, "");
    w.deploy("", case("diff-aggregated-role/1")).await.counts(json!({"unchanged": 2}));
}

#[tokio::test]
async fn a_live_object_that_flux_excludes_is_neither_written_nor_pruned() {
    let w = World::new().await;
    let mark = json!({"labels": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}});
    let query = "release=shop&prune=true";
    w.deploy(query, [config_map("edited", "low"), config_map("dropped", "low")]).await;
    for object in ["cm/edited", "cm/dropped"] {
        w.patch(object, json!({"metadata": mark})).await;
    }
    w.proxy.take_writes();
    let job = w.deploy(query, config_map("edited", "high")).await;
    assert_has(&job.warnings(), "edited: skipped: the live object is marked kustomize");
    assert_has(&job.warnings(), "dropped: kept: it is marked kustomize");
    assert_eq!(w.proxy.take_writes(), [""; 0]);
    assert_eq!(w.inventory("shop").await.len(), 2);
}

#[tokio::test]
async fn an_owner_reference_that_would_get_the_object_collected_is_refused() {
    let w = World::new().await;
    w.deploy("action=apply&release=shop", [config_map("owner", "low"), pvc("data")]).await;
    let reference = |name: &str, uid: &Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid});
    let owned = |references: &[Value]| pvc("data").with("metadata.ownerReferences", references);
    let (real, stale) = (
        reference("owner", &w.uid("cm/owner").await),
        json!("0b9e2f0c-0000-4000-8000-000000000000"),
    );
    for (query, reference, words) in [
        ("", reference("owner", &stale), "ConfigMap owner has another uid"),
        ("", reference("gone", &stale), "ConfigMap gone does not exist"),
        ("&prune=true", real.clone(), "ConfigMap owner is deleted by this job"),
    ] {
        w.run(&format!("release=shop{query}"), owned(&[reference]))
            .await
            .failed("invalid_manifest", words);
    }
    w.run(
        "",
        config_map("new", "low").with("metadata.ownerReferences", [reference("gone", &stale)]),
    )
    .await
    .failed("invalid_manifest", "garbage collector");
    assert_eq!(w.live("pvc/data").await["metadata"]["ownerReferences"], Value::Null);
    w.deploy("action=apply&release=shop", owned(&[real])).await.counts(json!({"update": 1}));
}
