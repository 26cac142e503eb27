//! A simulated node. No container runs: the image's name decides what a pod's status says.
//!
//! | The name holds | The pod |
//! |---|---|
//! | `missing` | cannot pull it |
//! | `crash` | crash-loops |
//! | `fail` | exits with 1 |
//! | `unready` | runs, and fails its probe |
//! | `stuck` | gets no status, which leaves that to a test |
//! | anything else | is ready, or succeeds if it is not to be restarted |
//!
//! A container's log is its environment, so a test decides what it says.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path as Segments, RawQuery, State};
use axum::routing::get;
use base64::Engine;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::cluster::Api;
use super::https;
use super::process::free_port;

pub const NAME: &str = "harbour";

/// Runs on a thread of its own until it is dropped.
pub struct Node(oneshot::Sender<()>);

impl Node {
    pub async fn join(api: &Api, kubeconfig: &Path) -> Self {
        let port = free_port();
        let room = json!({"cpu": "4000", "memory": "4000Gi", "pods": "20000", "ephemeral-storage": "4000Gi"});
        let node = json!({
            "metadata": {"name": NAME, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": NAME}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            },
        });
        api.send(Method::POST, "/api/v1/nodes", &node).await;
        api.send(
            Method::PATCH,
            &format!("/api/v1/nodes/{NAME}"),
            &json!({"spec": {"taints": null}}),
        )
        .await;

        let config = kube::Config::from_custom_kubeconfig(
            Kubeconfig::read_from(kubeconfig).unwrap(),
            &KubeConfigOptions::default(),
        )
        .await
        .unwrap();
        let (api, (stop, stopped)) = (api.for_another_runtime(), oneshot::channel());
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
                async {
                    https::serve(
                        port,
                        Router::new()
                            .route("/containerLogs/{namespace}/{pod}/{container}", get(log))
                            .with_state(api.clone()),
                    )
                    .await;
                    tokio::spawn(run_pods(api, config.try_into().unwrap()));
                    _ = stopped.await;
                },
            );
        });
        Self(stop)
    }
}

async fn run_pods(api: Api, client: kube::Client) {
    let own = watcher::Config::default().fields(&format!("spec.nodeName={NAME}"));
    let mut pods = watcher(kube::Api::<Pod>::all(client), own).applied_objects().boxed();
    let mut started: HashMap<Value, Vec<Value>> = HashMap::new();
    while let Some(pod) = pods.next().await {
        let Ok(pod) = pod.map(|pod| json!(pod)) else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let (uid, images) = (
            &pod["metadata"]["uid"],
            containers(&pod).map(|container| container["image"].clone()).collect(),
        );
        let (method, path, body) = if !pod["metadata"]["deletionTimestamp"].is_null() {
            (
                Method::DELETE,
                path(&pod),
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}),
            )
        } else if started.insert(uid.clone(), images).as_ref() != started.get(uid)
            && let Some(status) = status(&pod, None)
        {
            (
                Method::PATCH,
                path(&pod) + "/status",
                json!({"metadata": {"uid": uid}, "status": status}),
            )
        } else {
            continue;
        };
        let api = api.clone();
        // An answer is final, be it a refusal. Anything else is an API server that is restarting.
        tokio::spawn(async move {
            let is_final = |error: &String| {
                ["NotFound", "Conflict", "Invalid"].iter().any(|reason| error.contains(reason))
            };
            while api
                .try_send(method.clone(), &path, &body)
                .await
                .is_err_and(|error| !is_final(&error))
            {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
    }
}

pub fn path(pod: &Value) -> String {
    let text = |field: &str| pod["metadata"][field].as_str().unwrap();
    format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"))
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["containers"].as_array().into_iter().flatten()
}

/// The status that a pod's images call for, or that `fate` would if it were their name.
pub fn status(pod: &Value, fate: Option<&str>) -> Option<Value> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let ends = pod["spec"]["restartPolicy"] != "Always";
    let exited = |code: i32| json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }, "finishedAt": now}});
    let (mut phase, mut statuses) = (if ends { "Succeeded" } else { "Running" }, Vec::new());
    for container in containers(pod) {
        let image = container["image"].as_str().unwrap();
        let says = |word| fate.unwrap_or(image).contains(word);
        let mut status = json!({"name": container["name"], "image": image, "imageID": "", "ready": false, "restartCount": 0});
        status["state"] = if says("stuck") {
            return None;
        } else if says("missing") {
            phase = "Pending";
            json!({"waiting": {"reason": "ImagePullBackOff", "message": format!("Back-off pulling image \"{image}\": ErrImagePull: not found")}})
        } else if says("crash") || says("fail") && !ends {
            (phase, status["restartCount"], status["lastState"]) = ("Running", json!(3), exited(1));
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s restarting failed container"}})
        } else if says("fail") {
            phase = "Failed";
            exited(1)
        } else if ends && !says("unready") {
            exited(0)
        } else {
            phase = if ends { "Running" } else { phase };
            status["ready"] = json!(!says("unready"));
            json!({"running": {"startedAt": now}})
        };
        statuses.push(status);
    }
    let ready =
        if statuses.iter().all(|status| status["ready"] == true) { "True" } else { "False" };
    let conditions = [
        ("PodScheduled", "True"),
        ("Initialized", "True"),
        ("ContainersReady", ready),
        ("Ready", ready),
    ];
    let conditions = conditions
        .map(|(name, status)| json!({"type": name, "status": status, "lastTransitionTime": now}));
    Some(
        json!({"phase": phase, "startTime": now, "conditions": conditions, "containerStatuses": statuses}),
    )
}

async fn log(
    State(api): State<Api>,
    Segments((namespace, pod, container)): Segments<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> String {
    let run =
        if query.unwrap_or_default().contains("previous=true") { "previous" } else { "current" };
    let mut log = format!("starting {container} ({run} run)\n");
    let pod =
        api.get(&format!("/api/v1/namespaces/{namespace}/pods/{pod}")).await.unwrap_or_default();
    let variables: Vec<&Value> =
        containers(&pod).filter_map(|container| container["env"].as_array()).flatten().collect();
    for variable in variables {
        let mut value = variable["value"].as_str().unwrap_or_default().to_owned();
        let from = &variable["valueFrom"]["secretKeyRef"];
        if let (Some(name), Some(key)) = (from["name"].as_str(), from["key"].as_str()) {
            let secret = api
                .get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"))
                .await
                .unwrap_or_default();
            let encoded = secret["data"][key].as_str().unwrap_or_default();
            value = format!(
                "{} ({encoded})",
                String::from_utf8_lossy(
                    &base64::engine::general_purpose::STANDARD.decode(encoded).unwrap()
                )
            );
        }
        log += &format!("{}={value}\n", variable["name"].as_str().unwrap());
    }
    log
}
