//! Random jobs of several releases and callers in shared namespaces. After each, no secret has been
//! shown, and nothing of another owner is gone.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::callers::{ALL, as_caller, caller};
use crate::chart::settings;
use crate::sops::Key;
use crate::world::*;

/// Every secret value begins with it.
const CANARY: &str = "canary";
const LOOKUP: &str = r#"{{ (lookup `v1` `Secret` `NS` `hand-secret`).data.word | b64dec }}"#;

/// The names of a release's objects begin with its own.
struct Release {
    name: &'static str,
    caller: &'static str,
    namespace: &'static str,
    is_preview: bool,
}

const RELEASES: [Release; 5] = [
    Release { name: "web", caller: "ann", namespace: "NS", is_preview: false },
    Release { name: "api", caller: "bob", namespace: "NS", is_preview: false },
    Release { name: "pr1", caller: "ann", namespace: "NS-pr", is_preview: true },
    Release { name: "pr2", caller: "bob", namespace: "NS-pr", is_preview: true },
    Release { name: "guest", caller: "bob", namespace: "NS-pr", is_preview: false },
];

/// Uids by paths.
type Objects = BTreeMap<String, String>;

struct Tenants {
    w: World,
    random: fastrand::Rng,
    /// Values files, each with another secret.
    encrypted: Vec<String>,
    checked_jobs: BTreeSet<String>,
}

impl Tenants {
    async fn new(key: &Key, seed: u64) -> Self {
        let config = key.config("NS*") + &caller("ann", ALL) + &caller("bob", ALL);
        let w = World::configured(&config).await;
        let outside = secret("hand-secret", &format!("{CANARY}-Looked-9up"));
        w.api.send(Method::POST, &w.path("secret"), &outside).await;
        let encrypt = |n| key.encrypt("values.yaml", ".*", format!("motto: {CANARY}-{n}-Sops7"));
        let encrypted = (0..3).map(encrypt).collect();
        let mut tenants =
            Self { w, random: seeded(seed), encrypted, checked_jobs: BTreeSet::new() };
        for release in &RELEASES[..4] {
            tenants.deploy(release, "web:1", "").await.succeeded();
        }
        tenants
    }

    fn canary(&mut self) -> String {
        format!("{CANARY}-{}-Zq", self.random.u32(..))
    }

    /// Its Secret, and some settings and variables that repeat secrets of each origin.
    fn chart(&mut self, Release { name, .. }: &Release, image: &str) -> Chart {
        let literal = self.canary();
        let lookup = LOOKUP.in_namespace(&self.w.ns);
        let secrets = [&literal, "{{ .Values.password }}", "{{ .Values.motto }}", &lookup];
        let mut any_secret = || format!("db://app:{}@db", secrets[self.random.usize(..4)]);
        let variables = json!([{"name": "URL", "value": any_secret()}]);
        let web = deployment(&format!("{name}-web"), image)
            .with("spec.template.spec.containers.0.env", variables);
        let mut documents = vec![
            settings("Secret", &format!("{name}-db"), &format!("password: {literal}")),
            web.to_string(),
        ];
        for letter in ["a", "b", "c"] {
            let url = format!("url: {}", any_secret());
            documents.push(settings("ConfigMap", &format!("{name}-{letter}"), &url));
        }
        documents.remove(self.random.usize(2..5));
        if self.random.usize(..16) == 0 {
            documents.push(pvc(&format!("{name}-data")).to_string());
        }
        let chart = Chart::of(documents.join("\n---\n"));
        match *name {
            "pr1" => chart.with("crds/all.yaml", widget_crd().to_string().in_namespace(&self.w.ns)),
            _ => chart,
        }
    }

    async fn submit(&mut self, release: &Release, chart: Chart, options: &str) -> Job {
        let Release { name, namespace, .. } = release;
        let ttl = if release.is_preview && !options.contains("ttl") { "&ttl=1h" } else { "" };
        let no_wait = if options.contains("diff") { "" } else { "&no_wait=PersistentVolumeClaim" };
        let query = format!(
            "release={name}&namespace={namespace}&create_namespace=true&set=password={}{ttl}{no_wait}&{options}",
            self.canary()
        );
        let values = &self.encrypted[self.random.usize(..3)];
        chart.run(&as_caller(&self.w, release.caller), &query, values).await
    }

    async fn deploy(&mut self, release: &Release, image: &str, options: &str) -> Job {
        let chart = self.chart(release, image);
        self.submit(release, chart, options).await
    }

    async fn run(&self, Release { name, namespace, caller, .. }: &Release, options: &str) -> Job {
        let query = format!("release={name}&namespace={namespace}&{options}");
        as_caller(&self.w, caller).run(&query, "").await
    }

    async fn expire(&mut self, release: &Release) {
        let deploy = self.deploy(release, "web:1", "ttl=1s").await;
        if deploy["revision"].is_null() {
            return;
        }
        let (path, ann) = (self.path_of(release), as_caller(&self.w, "ann"));
        until("the expiry", async || {
            let now = ann.get(&path).await.json;
            (now["action"] == "delete" && now["state"] != "running").then_some(())
        })
        .await;
    }

    /// A person makes an object, or takes it away again.
    async fn work_by_hand(&mut self, live: &Objects) {
        // Where nothing else is, the container could be going at this very moment.
        let is_in_use = live.keys().any(|path| path.contains("/pr1-"));
        let (collection, object) = match self.random.bool() {
            true => ("/api/v1/namespaces/NS-pr/configmaps", config_map("hand-made", "low")),
            false => ("widget", widget("hand-made")),
        };
        let (collection, object) = (self.w.path(collection), object.encode(&self.w.ns));
        let path = format!("{collection}/hand-made");
        if live.contains_key(&path) {
            self.w.delete(&path).await;
        } else if is_in_use {
            self.w
                .api
                .send(Method::POST, &collection, &serde_json::from_slice(&object).unwrap())
                .await;
        }
    }

    /// Returns the owner that has acted.
    async fn step(&mut self, live: &Objects) -> &'static str {
        let release = &RELEASES[self.random.usize(..5)];
        let choice = self.random.usize(..16);
        println!("{}: step {choice}", release.name);
        match choice {
            0 => drop(self.deploy(release, "web:1", "").await),
            1..=2 => drop(self.deploy(release, "web:2", "prune=true").await),
            3 => drop(self.deploy(release, "web:unready", "prune=true&timeout=1s").await),
            4 => {
                let options = "fail_fast=1s&rollback_on_failure=true";
                self.deploy(release, "missing:1", options).await;
            }
            5 => {
                let chart = self.chart(release, "web:1");
                let broken = chart.with("templates/bad.yaml", "a: *{{ .Values.password }}");
                self.submit(release, broken, "").await;
            }
            6 => drop(self.deploy(release, "web:3", "action=diff&prune=true").await),
            7..=8 => drop(self.run(release, "action=rollback").await),
            9 => drop(self.run(release, "action=restart&timeout=2s").await),
            10 => {
                let condition = "jsonpath={.spec.template.spec.containers[0].env[0].value}=other";
                let wait = format!("action=wait&resource=deploy/{}-web&timeout=0", release.name);
                self.run(release, &format!("{wait}&for={condition}")).await;
            }
            11..=13 if release.is_preview => self.expire(release).await,
            11..=13 => drop(self.run(release, "action=delete&all=true").await),
            _ => {
                self.work_by_hand(live).await;
                return "hand-made";
            }
        }
        release.name
    }

    fn path_of(&self, Release { name, namespace, .. }: &Release) -> String {
        format!("/v1/releases/default/{namespace}/{name}").in_namespace(&self.w.ns)
    }

    /// Leaves out what is being deleted, or is in a container that is.
    async fn live_objects(&self) -> Objects {
        let w = &self.w;
        let is_staying = |object: &Value| object["metadata"]["deletionTimestamp"].is_null();
        let mut collections = vec![(w.path("crd/widgets.NS.example.test"), w.path("widget"))];
        for namespace in [w.ns.clone(), format!("{}-pr", w.ns)] {
            let container = format!("/api/v1/namespaces/{namespace}");
            for kind in ["configmaps", "secrets", "persistentvolumeclaims"] {
                collections.push((container.clone(), format!("{container}/{kind}")));
            }
            let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
            collections.push((container, deployments));
        }
        let mut objects = Objects::new();
        for (container, collection) in collections {
            if !w.api.get(&container).await.is_some_and(|container| is_staying(&container)) {
                continue;
            }
            let Some(list) = w.api.get(&collection).await else { continue };
            for item in items(&list["items"]).iter().filter(|item| is_staying(item)) {
                let (name, uid) = (text(&item["metadata"]["name"]), text(&item["metadata"]["uid"]));
                if name != "kube-root-ca.crt" {
                    objects.insert(format!("{collection}/{name}"), uid.to_owned());
                }
            }
        }
        objects
    }

    /// All that has been said of the new jobs and of the releases, and all that is on disk.
    async fn all_that_is_shown(&mut self) -> Vec<(String, String)> {
        let ann = as_caller(&self.w, "ann");
        let mut paths = vec!["/v1/releases".to_owned(), "/v1/jobs".to_owned()];
        for release in &RELEASES {
            paths.extend(["", "/status"].map(|route| self.path_of(release) + route));
        }
        for job in items(&ann.get("/v1/jobs?limit=10").await.json["items"]) {
            let job = ann.job(job.clone()).end().await;
            assert_ne!(job["error"]["code"], "internal", "{}", job.error());
            if self.checked_jobs.insert(job.id().to_owned()) {
                let routes = ["/resources", "/diff", "/diff?format=json", "/manifests", "/events"];
                paths.extend(routes.map(|route| job.path(route)));
            }
        }
        let mut shown = vec![("the log".to_owned(), self.w.server.process.log())];
        for path in paths {
            let answer = ann.get(&path).await.text;
            shown.push((path, answer));
        }
        for file in self.w.server.data_dir().read_dir().unwrap().map(|file| file.unwrap().path()) {
            let bytes = std::fs::read(&file).unwrap_or_default();
            shown.push((file.display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
        }
        shown
    }

    async fn live_through(&mut self, steps: usize) {
        let mut before = self.live_objects().await;
        for _ in 0..steps {
            let owner = self.step(&before).await;
            for (place, text) in self.all_that_is_shown().await {
                for form in [CANARY, &STANDARD.encode(CANARY)] {
                    let line = text.lines().find(|line| line.contains(form));
                    assert!(line.is_none(), "{place} has {:.2000}", line.unwrap_or_default());
                }
            }
            let after = self.live_objects().await;
            for (path, uid) in &before {
                // No job has passed allow_data_loss.
                let may_go = path.contains(&format!("/{owner}")) && !path.ends_with("-data");
                assert!(may_go || after.get(path) == Some(uid), "{owner} has removed {path}");
            }
            before = after;
        }
    }
}

#[tokio::test]
async fn no_secret_is_shown_and_nothing_of_another_owner_is_removed() {
    let first_seed = number_from_env("LANDFALL_TEST_SEED", 0);
    for run in 0..number_from_env("LANDFALL_MODEL_SEEDS", 2) {
        let key = Key::new();
        Tenants::new(&key, first_seed.wrapping_add(run)).await.live_through(30).await;
    }
}
