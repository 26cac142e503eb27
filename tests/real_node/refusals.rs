//! Classic broken deploys. Each is refused with the old pods untouched, and really fails if it is let
//! through.

use std::path::Path;

use crate::apps::*;
use crate::harness::server::Setup;
use crate::manifests::pvc;
use crate::scene::*;

scenarios! {
    essential: [a_secrets_key_is_mistyped],
    others: [
        a_secrets_name_is_mistyped, a_config_map_is_left_out, an_init_container_lacks_a_key,
        a_volume_lacks_its_secret, a_volume_lacks_a_key, a_projection_lacks_its_config_map,
        a_hook_needs_what_comes_later, a_key_is_renamed_under_its_pods,
        a_key_is_taken_from_another_release, the_account_is_missing, the_priority_class_is_missing,
        the_runtime_class_is_missing, the_claim_is_missing, the_storage_class_is_missing,
        pod_security_forbids_it, a_limit_range_forbids_it, a_policy_forbids_it,
        a_quota_wants_requests, a_quota_has_no_room_for_the_replicas,
        a_quota_has_no_room_for_the_surge, no_node_has_the_label, no_node_fits_the_affinity,
        no_node_is_large_enough, no_node_has_a_gpu, the_tag_was_never_pushed,
        a_variable_is_left_in_the_image, it_must_not_run_as_the_root_that_it_asks_for,
    ],
}

const RELEASE: &str = "release=shop&fail_fast=3s";
/// These two are waited for until the job's time is up.
const UNSCHEDULED: &str = "cannot be scheduled";
const UNBOUND: &str = "not bound to a volume";

fn web() -> Value {
    app(SERVE).probed()
}

fn variable(selector: &str, name: &str, key: &str) -> Value {
    json!([{"name": "WORD", "valueFrom": {selector: {"name": name, "key": key}}}])
}

async fn running(s: &Scene) -> Vec<Value> {
    let state = |pod: &Value| {
        json!([pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["state"]])
    };
    s.pods().await.iter().map(state).collect()
}

/// `cause` is what landfall says beforehand, and `outcome` what the cluster says afterwards.
async fn is_refused(s: &Scene, client: &Client, bundle: &[Value], cause: &str, outcome: &str) {
    let old = running(s).await;
    assert!(!old.is_empty());
    client.run(RELEASE, json!(bundle)).await.failed("will_not_start", cause);
    assert_eq!(running(s).await, old);

    let (timeout, code) = if [UNSCHEDULED, UNBOUND].contains(&outcome) {
        ("10s", "timeout")
    } else {
        ("5m", "rollout_failed")
    };
    let query = format!("{RELEASE}&preflight=false&timeout={timeout}");
    client.submit(&query, json!(bundle)).await.end_within("10m").await.failed(code, outcome);
}

async fn breaks(s: &Scene, bundle: &[Value], cause: &str, outcome: &str) {
    s.verifies(RELEASE, web()).await;
    is_refused(s, s, bundle, cause, outcome).await;
}

/// With a rule of the namespace, which someone else makes once the old pods run.
async fn breaks_rule(s: &Scene, rules: &[Value], broken: Value, cause: &str, outcome: &str) {
    s.verifies(RELEASE, web()).await;
    s.deploy("", json!(rules)).await;
    eventually("the rule to hold", async || {
        let diff = s.deploy("action=diff&release=shop", broken.clone()).await;
        diff.warnings().contains("will not start").then_some(())
    })
    .await;
    is_refused(s, s, &[broken], cause, outcome).await;
}

async fn a_secrets_key_is_mistyped(s: &Scene) {
    let reader = |key| {
        let recreated = web().with("spec.strategy.type", "Recreate");
        [secret("db", "made-up-4711"), recreated.set("env", variable("secretKeyRef", "db", key))]
    };
    s.verifies(RELEASE, reader("word")).await;
    let cause = "Secret db has no key wrod; did you mean word?";
    is_refused(s, s, &reader("wrod"), cause, "couldn't find key wrod in Secret").await;
}

async fn a_secrets_name_is_mistyped(s: &Scene) {
    let reader = web().set("env", variable("secretKeyRef", "databse", "word"));
    let cause = "Secret databse does not exist; did you mean database?";
    breaks(s, &[secret("database", "made-up-4711"), reader], cause, "\"databse\" not found").await;
}

async fn a_config_map_is_left_out(s: &Scene) {
    let reader = web().set("envFrom", json!([{"configMapRef": {"name": "settings"}}]));
    breaks(s, &[reader], "ConfigMap settings does not exist", "\"settings\" not found").await;
}

async fn an_init_container_lacks_a_key(s: &Scene) {
    let init =
        container("init", "true").with("env", variable("configMapKeyRef", "settings", "url"));
    let bundle = [config_map("settings", "low"), web().set_in_pod("initContainers", [init])];
    breaks(s, &bundle, "ConfigMap settings has no key url", "couldn't find key url").await;
}

async fn a_volume_lacks_its_secret(s: &Scene) {
    let reader = web().mounting(json!({"secret": {"secretName": "tls"}}));
    breaks(s, &[reader], "Secret tls does not exist", "secret \"tls\" not found").await;
}

async fn a_volume_lacks_a_key(s: &Scene) {
    let volume = json!({"configMap": {"name": "settings", "items": [{"key": "url", "path": "u"}]}});
    let bundle = [config_map("settings", "low"), web().mounting(volume)];
    breaks(s, &bundle, "ConfigMap settings has no key url", "non-existent config key: url").await;
}

async fn a_projection_lacks_its_config_map(s: &Scene) {
    let reader = web().mounting(json!({"projected": {"sources": [{"configMap": {"name": "ca"}}]}}));
    breaks(s, &[reader], "ConfigMap ca does not exist", "configmap \"ca\" not found").await;
}

async fn a_hook_needs_what_comes_later(s: &Scene) {
    let pod = json!({"restartPolicy": "Never", "containers": [container("app", "true")]});
    let hook = object("batch/v1", "Job", "migrate")
        .annotated("helm.sh/hook", "pre-upgrade")
        .with("spec.template.spec", pod)
        .set("envFrom", json!([{"configMapRef": {"name": "settings"}}]));
    let bundle = [hook, config_map("settings", "low"), web()];
    breaks(s, &bundle, "make that an earlier hook", "\"settings\" not found").await;
}

fn reads_tide() -> Value {
    web().set("env", variable("configMapKeyRef", "settings", "tide"))
}

fn renamed() -> Value {
    object("v1", "ConfigMap", "settings").with("data.tides", "low")
}

async fn a_key_is_renamed_under_its_pods(s: &Scene) {
    s.verifies(RELEASE, [config_map("settings", "low"), reads_tide()]).await;
    let cause = "has no key tide; did you mean tides?";
    is_refused(s, s, &[renamed(), reads_tide()], cause, "couldn't find key tide").await;
}

async fn a_key_is_taken_from_another_release(s: &Scene) {
    s.verifies(RELEASE, config_map("settings", "low")).await;
    s.verifies("release=other", reads_tide()).await;
    let cause = "the running pods of Deployment web use its key tide";
    s.run(RELEASE, renamed()).await.failed("will_not_start", cause);

    s.verifies(&format!("{RELEASE}&preflight=false"), renamed()).await;
    let restart = "release=other&action=restart&preflight=false&fail_fast=3s";
    s.fails(restart, "", "couldn't find key tide").await;
}

async fn the_account_is_missing(s: &Scene) {
    let broken = web().set_in_pod("serviceAccountName", "shop");
    breaks(s, &[broken], "ServiceAccount shop does not exist", "\"shop\" not found").await;
}

async fn the_priority_class_is_missing(s: &Scene) {
    let broken = web().set_in_pod("priorityClassName", "urgent");
    breaks(s, &[broken], "PriorityClass urgent does not exist", "no PriorityClass").await;
}

async fn the_runtime_class_is_missing(s: &Scene) {
    let broken = web().set_in_pod("runtimeClassName", "rnuc");
    breaks(s, &[broken], "did you mean runc?", "RuntimeClass \"rnuc\" not found").await;
}

fn with_claim() -> Value {
    web().mounting(json!({"persistentVolumeClaim": {"claimName": "data"}}))
}

async fn the_claim_is_missing(s: &Scene) {
    breaks(s, &[with_claim()], "PersistentVolumeClaim data does not exist", UNSCHEDULED).await;
}

async fn the_storage_class_is_missing(s: &Scene) {
    let bundle = [pvc("data").with("spec.storageClassName", "fast"), with_claim()];
    breaks(s, &bundle, "StorageClass fast does not exist", UNBOUND).await;
}

async fn pod_security_forbids_it(s: &Scene) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    let rule = object("v1", "Namespace", "NS").with("metadata.labels", labels);
    let words = "violates PodSecurity \"baseline:latest\": host namespaces";
    breaks_rule(s, &[rule], web().set_in_pod("hostPID", true), words, words).await;
}

async fn a_limit_range_forbids_it(s: &Scene) {
    let limits = json!([{"type": "Container", "max": {"memory": "64Mi"}}]);
    let rule = object("v1", "LimitRange", "small").with("spec.limits", limits);
    let words = "maximum memory usage per Container is 64Mi";
    breaks_rule(s, &[rule], web().set("resources.limits.memory", "128Mi"), words, words).await;
}

async fn a_policy_forbids_it(s: &Scene) {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let check = json!({"expression": "object.spec.containers.all(c, !c.image.endsWith(':2'))", "message": "version 2 is withdrawn"});
    let policy = object(VERSION, "ValidatingAdmissionPolicy", "NS").with(
        "spec",
        json!({"matchConstraints": {"resourceRules": [pods]}, "validations": [check]}),
    );
    let binding = object(VERSION, "ValidatingAdmissionPolicyBinding", "NS")
        .with("spec", json!({"policyName": "NS", "validationActions": ["Deny"]}))
        .with(
            "spec.matchResources.namespaceSelector.matchLabels",
            json!({"kubernetes.io/metadata.name": "NS"}),
        );
    let (broken, words) = (web().set("image", "registry.test/app:2"), "version 2 is withdrawn");
    breaks_rule(s, &[policy, binding], broken, words, words).await;
}

fn quota(hard: Value) -> [Value; 1] {
    [object("v1", "ResourceQuota", "team").with("spec.hard", hard)]
}

async fn a_quota_wants_requests(s: &Scene) {
    let (broken, words) = (web().set("image", "registry.test/app:2"), "must specify requests.cpu");
    breaks_rule(s, &quota(json!({"requests.cpu": "1"})), broken, words, words).await;
}

async fn a_quota_has_no_room_for_the_replicas(s: &Scene) {
    let cause = "limits pods to 2, and once all of the plan's pods run the namespace needs 3";
    let broken = web().with("spec.replicas", 3);
    breaks_rule(s, &quota(json!({"pods": "2"})), broken, cause, "exceeded quota").await;
}

async fn a_quota_has_no_room_for_the_surge(s: &Scene) {
    let broken = web().set("image", "registry.test/app:2");
    let cause = "with the pod that its rollout adds first the namespace needs 2";
    breaks_rule(s, &quota(json!({"pods": "1"})), broken, cause, "exceeded quota").await;
}

async fn no_node_has_the_label(s: &Scene) {
    let broken = web().set_in_pod("nodeSelector", json!({"kubernetes.io/os": "linxu"}));
    breaks(s, &[broken], "did you mean kubernetes.io/os=linux?", UNSCHEDULED).await;
}

async fn no_node_fits_the_affinity(s: &Scene) {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["s390x"]}]});
    let path =
        "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    breaks(s, &[web().set_in_pod(path, [term])], "required node affinity", UNSCHEDULED).await;
}

async fn no_node_is_large_enough(s: &Scene) {
    let broken = web().set("resources.requests.cpu", "500");
    breaks(s, &[broken], "a pod asks for 500 of cpu", UNSCHEDULED).await;
}

async fn no_node_has_a_gpu(s: &Scene) {
    let broken = web().set("resources.limits", json!({"nvidia.com/gpu": 1}));
    breaks(s, &[broken], "a pod asks for 1 of nvidia.com/gpu", UNSCHEDULED).await;
}

async fn the_tag_was_never_pushed(s: &Scene) {
    let registry = format!("127.0.0.1:{}", NODE.registries.public_port);
    let config = format!("[sources.images]\noci = '{registry}'");
    let server = Setup::new(Path::new(PROGRAM), &NODE.cluster.kubeconfig, &config).start().await;
    let client = Client { url: server.url.clone(), ..Client::clone(s) };
    let of_tag = |tag| web().set("image", format!("{registry}/app:{tag}"));
    let sound = client.submit(RELEASE, of_tag("1")).await.end_within("10m").await.succeeded();
    assert_eq!(sound.warnings(), "");
    is_refused(s, &client, &[of_tag("v1")], "app:v1; did you mean 1?", "cannot pull").await;
}

async fn a_variable_is_left_in_the_image(s: &Scene) {
    let broken = web().set("image", "registry.test/app:${TAG}");
    breaks(s, &[broken], "is not the name of an image", "InvalidImageName").await;
}

async fn it_must_not_run_as_the_root_that_it_asks_for(s: &Scene) {
    let broken =
        web().set_in_pod("securityContext.runAsNonRoot", true).set("securityContext.runAsUser", 0);
    breaks(s, &[broken], "has runAsNonRoot, but runAsUser is 0", "breaks non-root policy").await;
}
