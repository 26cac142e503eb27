//! One test's namespace and server, short ways to talk to the cluster, and all that tests import.

use std::io::Write;
use std::ops::Deref;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

pub use reqwest::Method;
pub use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

pub use crate::chart::Chart;
pub use crate::client::*;
use crate::harness::cluster::{self, Api, Cluster};
pub use crate::harness::node::Moment;
use crate::harness::process::Folder;
pub use crate::harness::server::SEALING_KEY;
use crate::harness::server::{Server, Setup};
pub use crate::harness::until;
use crate::harness::{https, node, postgres};
pub use crate::manifests::*;
use crate::proxy::Proxy;
pub use crate::proxy::{Fault, write_of};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_landfall");

/// `tests/store` shows that the store does the same on both, so most tests need only SQLite.
#[derive(Clone, Copy, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
}

fn shared_database(url: &str) -> [(&str, &str); 2] {
    [("LANDFALL_DATABASE_URL", url), ("LANDFALL_SEALING_KEY", SEALING_KEY)]
}

/// The number in an environment variable, or `default` if that is not set.
pub fn number_from_env(variable: &str, default: u64) -> u64 {
    match std::env::var(variable) {
        Ok(number) => number.parse().unwrap_or_else(|error| panic!("{variable}: {error}")),
        Err(_) => default,
    }
}

/// Prints the seed, which the test runner shows if the test fails.
pub fn seeded(seed: u64) -> fastrand::Rng {
    println!("To repeat these random choices, set LANDFALL_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Runs the program, and returns whether it succeeded and what it said.
pub fn landfall(arguments: &[&str]) -> (bool, String) {
    let output = std::process::Command::new(PROGRAM).args(arguments).output().unwrap();
    let said = if output.status.success() { output.stdout } else { output.stderr };
    (output.status.success(), String::from_utf8(said).unwrap())
}

pub struct World {
    pub client: Client,
    pub server: Server,
    pub proxy: Proxy,
    pub api: Api,
    pub cluster: Arc<Cluster>,
    pub files: Folder,
}

impl Deref for World {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl World {
    pub async fn new() -> Self {
        Self::configured("").await
    }

    /// In the configuration, `NS` stands for the test's namespace, and `ADMIN_KUBECONFIG` for the
    /// path of its kubeconfig.
    pub async fn configured(config: &str) -> Self {
        Self::with_database(Database::Sqlite, config).await
    }

    pub async fn with_database(database: Database, config: &str) -> Self {
        Self::on(cluster::shared(), database, config).await
    }

    /// For a test that would disturb others.
    pub async fn with_own_cluster() -> Self {
        Self::with_own_cluster_and("").await
    }

    pub async fn with_own_cluster_and(config: &str) -> Self {
        Self::on(Arc::new(Cluster::start().await), Database::Sqlite, config).await
    }

    /// On a cluster that serves Argo Rollouts and Flagger Canaries.
    pub async fn with_drivers() -> Self {
        let world = Self::on(cluster::second(), Database::Sqlite, "").await;
        world.serve("argoproj.io/v1alpha1", "Rollout", "rollouts").await;
        world.serve("flagger.app/v1beta1", "Canary", "canaries").await;
        world
    }

    /// Defines an operator's kind, with a status and any fields.
    pub async fn serve(&self, api_version: &str, kind: &str, plural: &str) {
        let (group, version) = api_version.split_once('/').unwrap();
        let definition = widget_crd()
            .with("metadata.name", format!("{plural}.{group}"))
            .annotated("api-approved.kubernetes.io", "unapproved, for tests")
            .with("spec.group", group)
            .with("spec.names", json!({"kind": kind, "plural": plural}))
            .with("spec.versions.0.name", version);
        self.deploy("", definition).await;
    }

    pub async fn on(cluster: Arc<Cluster>, database: Database, config: &str) -> Self {
        let ns =
            format!("t{}", std::iter::repeat_with(fastrand::lowercase).take(8).collect::<String>());
        let api = cluster.api();
        let proxy = Proxy::to(&cluster.url).await;
        let files = Folder::new();
        api.send(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"name": ns}})).await;
        let kubeconfig = files
            .write("kubeconfig", cluster::kubeconfig(&proxy.url, &json!({"token": cluster.token})));
        let config =
            config.in_namespace(&ns).replace("ADMIN_KUBECONFIG", kubeconfig.to_str().unwrap());
        let mut setup = Setup::new(Path::new(PROGRAM), &kubeconfig, &config);
        if database == Database::Postgres {
            setup.command.envs(shared_database(&postgres::shared().database().await));
        }
        let server = setup.start().await;
        let client = Client { url: server.url.clone(), ns, token: None, http: https::client() };
        Self { client, server, proxy, api, cluster, files }
    }

    /// Restarts the server on a PostgreSQL database.
    pub async fn use_database(&mut self, url: &str) {
        self.server.command.envs(shared_database(url));
        self.server.restart().await;
    }

    /// One more server with the same settings, and a client of it.
    pub async fn replica(&self) -> (Server, Client) {
        let mut setup = Setup::new(Path::new(PROGRAM), &self.files.join("kubeconfig"), "");
        let shared = self.server.command.get_envs().filter(|(name, _)| *name != "LANDFALL_LISTEN");
        setup.command.envs(shared.filter_map(|(name, value)| Some((name, value?))));
        let client = Client { url: setup.url(), ..self.client.clone() };
        (setup.start().await, client)
    }

    /// Restarts the server with another credential for the cluster.
    pub async fn use_credential(&mut self, user: Value) {
        self.files.write("kubeconfig", cluster::kubeconfig(&self.proxy.url, &user));
        self.server.restart().await;
    }

    /// The token of a new ServiceAccount that has these rules in the namespace.
    pub async fn service_account(&self, name: &str, rules: Value) -> String {
        let role = json!({"metadata": {"name": name}, "rules": rules});
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.ns}],
        });
        for (kind, object) in
            [("sa", json!({"metadata": {"name": name}})), ("role", role), ("rolebinding", binding)]
        {
            self.api.send(Method::POST, &self.path(kind), &object).await;
        }
        let rule = &rules[0];
        let access = json!({"namespace": self.ns, "verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": rule["resources"][0]});
        self.await_access(name, access).await;
        self.token_of(name, json!({})).await
    }

    /// Waits until RBAC gives a ServiceAccount this access.
    pub async fn await_access(&self, service_account: &str, access: Value) {
        let review = json!({"spec": {"user": format!("system:serviceaccount:{}:{service_account}", self.ns), "resourceAttributes": access}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        until("the Role to take effect", async || {
            (self.api.send(Method::POST, path, &review).await["status"]["allowed"] == true)
                .then_some(())
        })
        .await;
    }

    pub async fn token_of(&self, service_account: &str, spec: Value) -> String {
        let answer = self
            .api
            .send(
                Method::POST,
                &format!("{}/token", self.path(&format!("sa/{service_account}"))),
                &json!({"spec": spec}),
            )
            .await;
        text(&answer["status"]["token"]).to_owned()
    }

    /// The API path of `deploy/web`, or of all objects of a kind.
    pub fn path(&self, object: &str) -> String {
        let (kind, name) = object.split_once('/').unwrap_or((object, ""));
        let (root, plural) = match kind {
            "cm" => ("/api/v1/namespaces/NS", "configmaps"),
            "sa" => ("/api/v1/namespaces/NS", "serviceaccounts"),
            "svc" => ("/api/v1/namespaces/NS", "services"),
            "pvc" => ("/api/v1/namespaces/NS", "persistentvolumeclaims"),
            "pod" | "secret" | "event" => ("/api/v1/namespaces/NS", &*format!("{kind}s")),
            "deploy" => ("/apis/apps/v1/namespaces/NS", "deployments"),
            "sts" => ("/apis/apps/v1/namespaces/NS", "statefulsets"),
            "job" => ("/apis/batch/v1/namespaces/NS", "jobs"),
            "role" | "rolebinding" => {
                ("/apis/rbac.authorization.k8s.io/v1/namespaces/NS", &*format!("{kind}s"))
            }
            "widget" => ("/apis/NS.example.test/v1/namespaces/NS", "widgets"),
            "ns" => ("/api/v1", "namespaces"),
            "crd" => ("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
            "attachment" => ("/apis/storage.k8s.io/v1", "volumeattachments"),
            _ => return object.in_namespace(&self.ns),
        };
        format!("{root}/{plural}/{name}").trim_end_matches('/').in_namespace(&self.ns)
    }

    pub async fn find(&self, object: &str) -> Option<Value> {
        self.api.get(&self.path(object)).await
    }

    pub async fn live(&self, object: &str) -> Value {
        self.find(object).await.unwrap_or_else(|| panic!("{object} does not exist"))
    }

    pub async fn uid(&self, object: &str) -> Value {
        self.live(object).await["metadata"]["uid"].clone()
    }

    pub async fn appears(&self, object: &str) -> Value {
        until(object, async || self.find(object).await).await
    }

    pub async fn disappears(&self, object: &str) {
        until(&format!("{object} to go"), async || self.find(object).await.is_none().then_some(()))
            .await;
    }

    /// A merge patch, by the field manager `someone-else`.
    pub async fn patch(&self, object: &str, patch: Value) -> Value {
        self.api.send(Method::PATCH, &self.path(object), &patch).await
    }

    pub async fn delete(&self, object: &str) {
        self.api
            .send(Method::DELETE, &self.path(object), &json!({"propagationPolicy": "Background"}))
            .await;
    }

    /// The names of all objects of a kind, except the ConfigMap that every namespace has.
    pub async fn names(&self, kind: &str) -> Vec<String> {
        let list = self.live(kind).await;
        let names = items(&list["items"]).iter().map(|item| text(&item["metadata"]["name"]));
        names.filter(|name| *name != "kube-root-ca.crt").map(str::to_owned).collect()
    }

    /// A scheduled pod whose image has `word` in its name.
    pub async fn pod_with(&self, word: &str) -> Value {
        let fits = |pod: &&Value| {
            text(&pod["spec"]["containers"][0]["image"]).contains(word)
                && pod["spec"]["nodeName"].is_string()
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        until(&format!("a pod of {word}"), async || {
            items(&self.live("pod").await["items"]).iter().find(fits).cloned()
        })
        .await
    }

    /// Gives a `stuck` pod the status that it would have with an image named `as_image`.
    pub async fn decide(&self, pod: &Value, as_image: &str) {
        self.patch(
            &(node::path(pod) + "/status"),
            json!({"status": node::status(pod, Some(as_image))}),
        )
        .await;
    }

    /// Puts a `stuck` pod at a moment of a crash loop.
    pub async fn crash(&self, pod: &Value, moment: Moment) {
        let status = node::status_at(pod, Some("crash"), moment);
        self.patch(&(node::path(pod) + "/status"), json!({"status": status})).await;
    }

    /// Records an event about a pod, as its kubelet would.
    pub async fn event(&self, pod: &Value, kind: &str, reason: &str, message: &str) {
        let event = node::event(pod, kind, reason, message);
        self.api.send(Method::POST, &self.path("event"), &event).await;
    }

    pub async fn set_container_state(&self, pod: &Value, state: Value) {
        let container = &pod["spec"]["containers"][0];
        let mut status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0});
        status.as_object_mut().unwrap().extend(state.as_object().unwrap().clone());
        self.patch(
            &(node::path(pod) + "/status"),
            json!({"status": {"containerStatuses": [status]}}),
        )
        .await;
    }

    /// Runs kubectl in the namespace, and returns whether it succeeded and what it said.
    pub async fn try_kubectl(&self, arguments: &[&str], input: &str) -> (bool, String) {
        let mut kubectl = self.cluster.kubectl();
        kubectl
            .args(["--namespace", &self.ns])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let input = input.in_namespace(&self.ns);
        let run = move || {
            let mut child = kubectl.spawn().unwrap();
            child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
            child.wait_with_output().unwrap()
        };
        let output = tokio::task::spawn_blocking(run).await.unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    pub async fn kubectl(&self, arguments: &str, input: &str) -> String {
        let (succeeded, output) =
            self.try_kubectl(&arguments.split(' ').collect::<Vec<_>>(), input).await;
        assert!(succeeded, "kubectl {arguments}: {output}");
        output
    }

    /// The one number that a query gives, on either database.
    pub async fn number_in_database(&self, query: &str) -> i64 {
        let query = AssertSqlSafe(query.to_owned());
        let url = self.server.command.get_envs().find(|(name, _)| *name == "LANDFALL_DATABASE_URL");
        match url.and_then(|(_, url)| url?.to_str()) {
            Some(url) => {
                let mut database = PgConnection::connect(url).await.unwrap();
                sqlx::query_scalar(query).fetch_one(&mut database).await.unwrap()
            }
            None => sqlx::query_scalar(query).fetch_one(&mut self.database().await).await.unwrap(),
        }
    }

    /// The server's SQLite file, for a test to read or damage.
    pub async fn database(&self) -> SqliteConnection {
        let url = format!("sqlite://{}", self.server.data_dir().join("landfall.db").display());
        SqliteConnection::connect(&url).await.unwrap()
    }
}
