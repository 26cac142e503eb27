//! Argo CD's real application controller and repo server, tuned for speed.

use std::collections::HashSet;
use std::process::Command;

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::process::{Folder, Process, free_port};
use crate::harness::{tools, until};
use crate::rig::Rig;

const GROUP: &str = "/apis/argoproj.io/v1alpha1/namespaces/argocd";
const SETTINGS: [(&str, &str); 5] = [
    ("ARGOCD_SYNC_WAVE_DELAY", "0"),
    ("ARGOCD_K8S_CLIENT_QPS", "1000"),
    ("ARGOCD_K8S_CLIENT_BURST", "2000"),
    ("ARGOCD_FAKE_IN_CLUSTER", "true"),
    ("ARGOCD_GPG_ENABLED", "false"),
];

pub struct Argo<'a> {
    rig: &'a Rig,
    _processes: Vec<Process>,
    _folder: Folder,
}

impl<'a> Argo<'a> {
    pub async fn start(rig: &'a Rig) -> Self {
        configure(rig).await;
        let (folder, redis, repos) = (Folder::new(), free_port(), free_port());
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = [tools::folder().to_owned()].into_iter().chain(std::env::split_paths(&path));
        let path = std::env::join_paths(path).unwrap();
        let spawn = |program: &str, name: &str, flags: String| {
            let mut command = Command::new(tools::argo_folder().join(program));
            command.args(flags.split(' ')).current_dir(folder.join("")).env_clear().envs(SETTINGS);
            command.env("ARGOCD_BINARY_NAME", name).env("PATH", &path);
            command.env("KUBECONFIG", &rig.cluster.kubeconfig);
            for variable in ["HOME", "TMPDIR", "ARGOCD_PLUGINSOCKFILEPATH"] {
                command.env(variable, folder.join(""));
            }
            Process::spawn(&mut command, &folder.join(&format!("{name}.log")))
        };
        let common = format!("--redis=127.0.0.1:{redis} --loglevel=warn");
        let kubeconfig = rig.cluster.kubeconfig.display();
        let _processes = vec![
            spawn("redis-server", "redis", format!("--bind 127.0.0.1 --port {redis}")),
            spawn(
                "argocd",
                "argocd-repo-server",
                format!(
                    "{common} --address=127.0.0.1 --port={repos} --metrics-address=127.0.0.1 --disable-tls"
                ),
            ),
            spawn(
                "argocd",
                "argocd-application-controller",
                format!(
                    "{common} --namespace=argocd --kubeconfig={kubeconfig} --repo-server=127.0.0.1:{repos} --repo-server-plaintext"
                ),
            ),
        ];
        Self { rig, _processes, _folder: folder }
    }

    /// As `argocd app sync` and `argocd app wait`. Each application is a folder and a namespace of its name.
    pub async fn sync(&self, repository: &str, commit: &str, names: &[String]) {
        let start = async |name: &String| {
            let application = json!({
                "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name},
                "spec": {
                    "project": "default",
                    "source": {"repoURL": repository, "path": name, "targetRevision": commit},
                    "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
                },
                "operation": {"sync": {"revision": commit, "syncOptions": ["ServerSideApply=true", "ApplyOutOfSyncOnly=true"]}},
            });
            let path = format!("{GROUP}/applications/{name}?fieldManager=bench&force=true");
            let request = self.rig.api.request(Method::PATCH, &path).body(application.to_string());
            let sent = request.header("content-type", "application/apply-patch+yaml").send();
            sent.await.unwrap().error_for_status().unwrap();
        };
        stream::iter(names).for_each_concurrent(16, start).await;
        let mut pending: HashSet<&str> = names.iter().map(String::as_str).collect();
        let is_last = |application: &Value| {
            if is_synced(application, commit) {
                pending.remove(application["metadata"]["name"].as_str().unwrap());
            }
            pending.is_empty()
        };
        self.rig.watch(&format!("{GROUP}/applications"), is_last).await;
    }
}

fn is_synced(application: &Value, commit: &str) -> bool {
    let (status, operation) = (&application["status"], &application["status"]["operationState"]);
    assert!(operation["phase"] != "Failed" && operation["phase"] != "Error", "{operation:#}");
    application["operation"].is_null()
        && operation["phase"] == "Succeeded"
        && status["sync"]["revision"] == commit
        && status["sync"]["status"] == "Synced"
        && status["health"]["status"] == "Healthy"
}

/// Its two kinds, with no schema, and the least that it needs in its namespace.
async fn configure(Rig { api, .. }: &Rig) {
    api.send(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"name": "argocd"}})).await;
    for (kind, plural) in [("Application", "applications"), ("AppProject", "appprojects")] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("{plural}.argoproj.io")},
            "spec": {
                "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        });
        api.send(
            Method::POST,
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &definition,
        )
        .await;
        until("Argo CD's kinds", async || api.get(&format!("{GROUP}/{plural}")).await).await;
    }
    let named =
        |name: &str| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let core = "/api/v1/namespaces/argocd";
    api.send(Method::POST, &format!("{core}/configmaps"), &json!({"metadata": named("argocd-cm")}))
        .await;
    let secret =
        json!({"metadata": named("argocd-secret"), "stringData": {"server.secretkey": "bench"}});
    api.send(Method::POST, &format!("{core}/secrets"), &secret).await;
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": named("default"),
        "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
    });
    api.send(Method::POST, &format!("{GROUP}/appprojects"), &project).await;
}
