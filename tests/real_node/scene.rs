//! One scenario's namespace and server, and all that scenarios import.

use std::ops::Deref;
use std::path::Path;
use std::sync::{LazyLock, RwLock};

use futures::future::LocalBoxFuture;
pub use reqwest::Method;
pub use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub use crate::client::*;
use crate::harness::cluster::Api;
pub use crate::harness::eventually;
use crate::harness::https;
use crate::harness::server::{Server, Setup};
pub use crate::harness::tools::run;
pub use crate::manifests::{Manifest, config_map, object, secret};
use crate::node::RealNode;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_landfall");

pub static NODE: LazyLock<RealNode> = LazyLock::new(|| runtime().block_on(RealNode::boot()));

#[derive(Clone, Copy)]
pub struct Scenario {
    pub module: &'static str,
    pub name: &'static str,
    /// Whether it runs without `LANDFALL_REAL_NODE=all`.
    pub is_essential: bool,
    /// Whether it needs the whole node.
    pub runs_alone: bool,
    pub play: fn(&Scene) -> LocalBoxFuture<'_, ()>,
}

/// Lists a file's scenarios. Each is an `async fn(&Scene)`.
macro_rules! scenarios {
    (essential: [$($essential:ident),* $(,)?], others: [$($other:ident),* $(,)?] $(,)?) => {
        pub const SCENARIOS: &[Scenario] = &[
            $(Scenario::new(module_path!(), stringify!($essential), true, |scene| Box::pin($essential(scene))),)*
            $(Scenario::new(module_path!(), stringify!($other), false, |scene| Box::pin($other(scene))),)*
        ];
    };
}
pub(crate) use scenarios;

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Scenario {
    pub const fn new(
        module: &'static str,
        name: &'static str,
        is_essential: bool,
        play: fn(&Scene) -> LocalBoxFuture<'_, ()>,
    ) -> Self {
        Self { module, name, is_essential, runs_alone: false, play }
    }

    pub fn run(self) {
        static TURNS: RwLock<()> = RwLock::new(());
        LazyLock::force(&NODE);
        let _alone = self.runs_alone.then(|| TURNS.write());
        let _beside_others = (!self.runs_alone).then(|| TURNS.read());
        let runtime = runtime();
        let scene = runtime.block_on(Scene::new());
        let play = std::panic::AssertUnwindSafe(|| runtime.block_on((self.play)(&scene)));
        let outcome = std::panic::catch_unwind(play);
        runtime.block_on(scene.end(self.name));
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

pub struct Scene {
    client: Client,
    pub api: Api,
    _server: Server,
}

impl Deref for Scene {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Scene {
    async fn new() -> Self {
        let ns: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
        let api = NODE.cluster.api();
        api.send(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"name": ns}})).await;
        let server = Setup::new(Path::new(PROGRAM), &NODE.cluster.kubeconfig, "").start().await;
        let client = Client { url: server.url.clone(), ns, token: None, http: https::client() };
        Self { client, api, _server: server }
    }

    /// Prints what each job said, and frees the node of the pods, which may crash for ever.
    async fn end(&self, name: &str) {
        let mut lines = String::new();
        for job in items(&self.get("/v1/jobs").await.json["items"]).iter().rev() {
            let time = |member: &str| text_or_empty(&job[member]).parse::<jiff::Timestamp>().ok();
            let took = time("finished_at").zip(time("created_at"));
            let took = took.map_or(0.0, |(end, start)| end.duration_since(start).as_secs_f64());
            let (state, verified, error) = (text(&job["state"]), &job["verified"], &job["error"]);
            lines += &format!(
                "  {took:3.0}s {state}, verified: {verified} {}\n",
                text_or_empty(&error["message"])
            );
        }
        print!("{name}:\n{lines}");
        self.api.send(Method::DELETE, &format!("/api/v1/namespaces/{}", self.ns), &json!({})).await;
    }

    /// Runs a job that must succeed and be verified.
    pub async fn verifies(&self, query: &str, bundle: impl Payload) -> Job {
        let job = self.submit(query, bundle).await.end_within("10m").await.succeeded();
        assert_eq!(job["verified"], true, "{:#}", *job);
        job
    }

    /// Runs a job that must fail before its timeout, and say `words`.
    pub async fn fails(&self, query: &str, bundle: impl Payload, words: &str) -> Job {
        self.submit(query, bundle).await.end_within("10m").await.failed("rollout_failed", words)
    }

    /// Waits until the only pod's container has restarted so often.
    pub async fn restarts_reach(&self, count: u64) {
        eventually("a restart", async || {
            let status = self.pods().await.pop()?["status"]["containerStatuses"][0].clone();
            (status["restartCount"].as_u64()? >= count).then_some(())
        })
        .await;
    }

    /// The pods that are not being deleted.
    pub async fn pods(&self) -> Vec<Value> {
        let pods = self.api.get(&format!("/api/v1/namespaces/{}/pods", self.ns)).await.unwrap();
        let pods = items(&pods["items"]).iter();
        pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).cloned().collect()
    }
}

/// What a failed job shows of the log of `web`.
pub async fn logs(job: &Job) -> String {
    text(&job.resource("web").await["diagnosis"][0]["logs"]).to_owned()
}
