//! etcd, the API server, the controller manager and the scheduler, as real processes.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::https::{self, IDENTITY};
use super::node::Node;
use super::process::{Folder, Process, free_port};
use super::{tools, until};

pub struct Cluster {
    pub url: String,
    pub token: String,
    pub kubeconfig: PathBuf,
    pub etcd_url: String,
    node: Option<Node>,
    api_server: Mutex<(Command, Process)>,
    others: Vec<Process>,
    folder: Folder,
}

/// The cluster that tests share, each in a namespace of its own.
pub fn shared() -> Arc<Cluster> {
    static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(start_for_all_tests);
    Arc::clone(&SHARED)
}

/// A second shared cluster, for tests that add kinds which change how every Deployment is planned.
pub fn second() -> Arc<Cluster> {
    static SECOND: LazyLock<Arc<Cluster>> = LazyLock::new(start_for_all_tests);
    Arc::clone(&SECOND)
}

fn start_for_all_tests() -> Arc<Cluster> {
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(Cluster::start())
    };
    Arc::new(std::thread::spawn(start).join().expect("the control plane starts"))
}

/// A kubeconfig whose one user is `user`, such as `{"token": "…"}`.
pub fn kubeconfig(server: &str, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority-data": https::ca_bundle()}}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "user"}}],
        "current-context": "local",
    });
    config.to_string()
}

impl Cluster {
    /// With a simulated node.
    pub async fn start() -> Self {
        // The API server dials Service addresses for webhooks, so their range is on loopback too.
        let mut cluster = Self::without_node("--service-cluster-ip-range=127.96.0.0/16").await;
        cluster.node = Some(Node::join(&cluster.api(), &cluster.kubeconfig).await);
        cluster
    }

    /// `flags` are for the API server.
    pub async fn without_node(flags: &str) -> Self {
        let folder = Folder::new();
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let peer_url = format!("http://127.0.0.1:{}", free_port());
        let token = ulid::Ulid::generate().to_string();
        let kubeconfig = folder.write("kubeconfig", kubeconfig(&url, &json!({"token": token})));
        folder.write("tokens.csv", format!("{token},admin,admin,system:masters\n"));
        folder.write("tls.crt", IDENTITY.cert.pem());
        folder.write("tls.key", IDENTITY.signing_key.serialize_pem());
        folder.write("accounts.pub", IDENTITY.signing_key.public_key_pem());
        let command = |program: &str, flags: &str| {
            let mut command = tools::command(program);
            command.args(flags.split_whitespace()).current_dir(folder.join(""));
            command
        };

        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} \
             --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
        );
        let etcd = Process::spawn(&mut command("etcd", &etcd), &folder.join("etcd.log"));
        let api_server = format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --endpoint-reconciler-type=none --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --allow-privileged --service-account-issuer={url} --service-account-key-file=accounts.pub \
             --service-account-signing-key-file=tls.key {flags}"
        );
        let mut api_server = command("kube-apiserver", &api_server);
        let process = Process::spawn(&mut api_server, &folder.join("api-server.log"));
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000";
        let controllers = format!(
            "{common} --root-ca-file=tls.crt --controllers=*,-node-lifecycle-controller,-persistentvolume-attach-detach-controller"
        );
        let clients = [
            ("controllers.log", command("kube-controller-manager", &controllers)),
            ("scheduler.log", command("kube-scheduler", common)),
        ];

        let mut cluster = Self {
            url,
            token,
            kubeconfig,
            etcd_url,
            node: None,
            api_server: Mutex::new((api_server, process)),
            others: vec![etcd],
            folder,
        };
        cluster.await_api_server().await;
        for (log, mut command) in clients {
            cluster.others.push(Process::spawn(&mut command, &cluster.folder.join(log)));
        }
        let api = cluster.api();
        until("the controllers", async || {
            for process in &mut cluster.others {
                process.assert_running();
            }
            api.get("/api/v1/namespaces/default/serviceaccounts/default").await
        })
        .await;
        cluster
    }

    async fn await_api_server(&self) {
        let api = self.api();
        until("the API server", async || {
            self.api_server.lock().unwrap().1.assert_running();
            api.request(Method::GET, "/readyz")
                .send()
                .await
                .ok()
                .filter(|answer| answer.status().is_success())
        })
        .await;
    }

    pub fn kill_api_server(&self) {
        self.api_server.lock().unwrap().1.kill();
    }

    /// Kills the API server, as a crash would, and starts it again.
    pub async fn restart_api_server(&self) {
        {
            let (command, process) = &mut *self.api_server.lock().unwrap();
            process.kill();
            *process = Process::spawn(command, &self.folder.join("api-server.log"));
        }
        self.await_api_server().await;
    }

    pub fn api(&self) -> Api {
        Api { url: self.url.clone(), token: self.token.clone(), http: https::client() }
    }

    pub fn kubectl(&self) -> Command {
        let mut kubectl = tools::command("kubectl");
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(self.cache());
        kubectl
    }

    /// Where kubectl and Helm keep what they have discovered.
    pub fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }
}

pub struct SendError {
    /// `None` if no whole answer came.
    pub status: Option<StatusCode>,
    pub message: String,
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        Self { status: None, message: error.to_string() }
    }
}

/// Direct requests, as the cluster's administrator.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    http: reqwest::Client,
}

impl Api {
    /// A copy with its own connections, since those end with the runtime that opened them.
    pub fn for_another_runtime(&self) -> Self {
        Self { http: https::client(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Option<Value> {
        let answer = self.request(Method::GET, path).send().await.unwrap();
        if answer.status() == 404 {
            None
        } else {
            Some(answer.error_for_status().unwrap().json().await.unwrap())
        }
    }

    /// A PATCH is a merge patch.
    pub async fn try_send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, SendError> {
        let media_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .request(method, path)
            .header("content-type", media_type)
            .header("user-agent", "someone-else");
        let answer = request.body(body.to_string()).send().await?;
        let status = answer.status();
        if !status.is_success() {
            return Err(SendError { status: Some(status), message: answer.text().await? });
        }
        Ok(answer.json().await?)
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Value {
        self.try_send(method, path, body)
            .await
            .unwrap_or_else(|error| panic!("{path}: {}", error.message))
    }
}
