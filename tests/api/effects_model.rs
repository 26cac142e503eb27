//! Random deploys, whose predicted effects are compared with what the cluster's controllers and a
//! rollback then really do.

use std::collections::{BTreeMap, BTreeSet};

use crate::world::*;

const RELEASE: &str = "release=shop&no_wait=PersistentVolumeClaim&fail_fast=0";

/// All that differs between bundles. Each step changes some of it.
#[derive(Clone, Debug, Default)]
struct Wishes {
    /// Of `web`, `db` and `agent`.
    versions: [u8; 3],
    more_replicas: [u8; 2],
    recreates: bool,
    partition: u8,
    setting: u8,
    crashes: bool,
    growth: u8,
    has_scratch: bool,
    has_kept: bool,
    has_plain: bool,
    is_sealed: bool,
    sealed_value: u8,
}

impl Wishes {
    fn next(&self, random: &mut fastrand::Rng) -> Self {
        let mut next = Self { crashes: false, ..self.clone() };
        for _ in 0..random.u8(1..5) {
            match random.u8(..14) {
                at @ 0..3 => next.versions[at as usize] = random.u8(..3),
                at @ 3..5 => next.more_replicas[at as usize - 3] = random.u8(..3),
                5 => next.recreates ^= true,
                6 => next.partition = random.u8(..2),
                7 => next.setting += 1,
                8 => next.growth += 1,
                9 => next.has_scratch ^= true,
                10 => next.has_kept ^= true,
                11 => next.has_plain ^= true,
                12 => next.is_sealed ^= true,
                _ => next.sealed_value += 1,
            }
        }
        // A Deployment that is scaled in the middle of a rollout shares its pods out by chance.
        if self.crashes {
            next.more_replicas[0] = self.more_replicas[0];
        }
        next
    }

    fn bundle(&self) -> Value {
        let [web, db, agent] = self.versions.map(|version| format!("app:{version}"));
        let web = deployment("web", if self.crashes { "app-crash:1" } else { &web })
            .with("spec.replicas", 1 + self.more_replicas[0])
            .with("spec.strategy.type", if self.recreates { "Recreate" } else { "RollingUpdate" });
        let db = workload("StatefulSet", "db", &db)
            .with("spec.replicas", 1 + self.more_replicas[1])
            .with("spec.updateStrategy.rollingUpdate.partition", self.partition);
        let agent = workload("DaemonSet", "agent", &agent).with(
            "spec.template.spec.containers.0.envFrom",
            json!([{"configMapRef": {"name": "settings"}}]),
        );
        let data = pvc("data")
            .with("spec.storageClassName", "NS")
            .with("spec.resources.requests.storage", format!("{}Gi", 1 + self.growth));
        let sealed =
            config_map("sealed", &self.sealed_value.to_string()).with("immutable", self.is_sealed);
        let mut bundle =
            vec![web, db, agent, data, sealed, config_map("settings", &self.setting.to_string())];
        bundle.extend(self.has_scratch.then(|| pvc("scratch")));
        bundle.extend(
            self.has_kept
                .then(|| config_map("kept", "low").annotated("helm.sh/resource-policy", "keep")),
        );
        bundle.extend(self.has_plain.then(|| config_map("plain", "low")));
        json!(bundle)
    }
}

/// The uids of each workload's pods, once none is on its way out.
async fn pods(w: &World) -> BTreeMap<String, BTreeSet<String>> {
    let settled = until("old pods to go", async || {
        let pods = items(&w.live("pod").await["items"]).to_vec();
        pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()).then_some(pods)
    });
    let mut by_workload: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for pod in settled.await {
        let (app, uid) = (text(&pod["metadata"]["labels"]["app"]), text(&pod["metadata"]["uid"]));
        by_workload.entry(app.to_owned()).or_default().insert(uid.to_owned());
    }
    by_workload
}

/// What matters of each object. A claim that is made again has other data.
async fn contents(w: &World) -> BTreeSet<(String, String)> {
    let mut contents = BTreeSet::new();
    for kind in ["cm", "pvc", "deploy", "sts"] {
        for object in items(&w.live(kind).await["items"]) {
            let spec = &object["spec"];
            let essence = match kind {
                "cm" => json!([object["data"], object["immutable"] == true]),
                "pvc" => json!([object["metadata"]["uid"], spec["resources"]]),
                _ => json!([
                    spec["replicas"],
                    spec["template"],
                    spec["strategy"],
                    spec["updateStrategy"]
                ]),
            };
            contents.insert((text(&object["metadata"]["name"]).to_owned(), essence.to_string()));
        }
    }
    contents
}

fn predicted<'a>(job: &'a Job, kind: &'a str) -> impl Iterator<Item = (String, &'a str)> {
    let effects = items(&job["effects"]).iter().filter(move |effect| effect["kind"] == kind);
    effects.map(|effect| (text(&effect["resource"]["name"]).to_owned(), text(&effect["message"])))
}

/// Runs a job, and compares its restarts with the pods that have got a successor.
async fn run_and_count(w: &World, query: &str, bundle: impl Payload, place: &str) -> (Job, usize) {
    let before = pods(w).await;
    let job = w.run(&format!("{RELEASE}&{query}"), bundle).await;
    if job["state"] != "succeeded" {
        return (job, 0);
    }
    let after = pods(w).await;
    let replaced = before.iter().map(|(name, old)| {
        (
            name.clone(),
            old.difference(&after[name]).count().min(after[name].difference(old).count()),
        )
    });
    let replaced = BTreeMap::from_iter(replaced.filter(|(_, pods)| *pods > 0));
    let number = |message: &str| message.split(' ').nth(1).unwrap().parse().unwrap();
    let restarts = predicted(&job, "restart").map(|(name, message)| (name, number(message)));
    assert_eq!(BTreeMap::from_iter(restarts), replaced, "{place}: {:#}", *job);
    (job, replaced.len())
}

/// Returns how many restarts and how many irreversible changes it has seen.
async fn live_through(seed: u64, steps: usize) -> [usize; 2] {
    let (w, mut random) = (World::new().await, seeded(seed));
    let volume = json!({"storageClassName": "NS", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disks.example.test", "volumeHandle": "NS"}});
    let class =
        object("storage.k8s.io/v1", "StorageClass", "NS").with("provisioner", "disks.example.test");
    w.deploy(
        "",
        [
            class.with("allowVolumeExpansion", true),
            object("v1", "PersistentVolume", "NS").with("spec", volume),
        ],
    )
    .await;
    let mut wishes = Wishes::default();
    w.deploy("release=shop", wishes.bundle()).await;

    let (mut last_revision, mut seen) = (Some(1), [0, 0]);
    for step in 0..steps {
        wishes = match random.u8(..8) {
            0 if last_revision.is_some() => Wishes { crashes: true, ..wishes },
            _ => wishes.next(&mut random),
        };
        let place = format!("seed {seed}, step {step}, {wishes:?}");
        let before = contents(&w).await;
        let query = "prune=true&allow_data_loss=true&replace=any";
        let (job, restarts) = run_and_count(&w, query, wishes.bundle(), &place).await;
        assert_eq!(job["state"] == "succeeded", !wishes.crashes, "{place}: {:#}", *job);
        seen[0] += restarts;

        let revision = job["revision"].as_u64().filter(|_| !wishes.crashes);
        let earlier = std::mem::replace(&mut last_revision, revision);
        if let Some(earlier) = earlier.filter(|_| !wishes.crashes && random.bool()) {
            // It fails if it can restore nothing at all.
            let query = format!("action=rollback&revision={earlier}");
            seen[0] += run_and_count(&w, &query, "", &place).await.1;
            let after = contents(&w).await;
            let unrestored =
                BTreeSet::from_iter((&before ^ &after).into_iter().map(|(name, _)| name));
            let irreversible =
                BTreeSet::from_iter(predicted(&job, "irreversible").map(|(name, _)| name));
            assert_eq!(irreversible, unrestored, "{place}: {:#}", *job);
            seen[1] += irreversible.len();
            // So that the next rollback has a revision that is the whole of what runs.
            let (again, restarts) = run_and_count(
                &w,
                "prune=true&allow_data_loss=true&replace=any",
                wishes.bundle(),
                &place,
            )
            .await;
            seen[0] += restarts;
            last_revision = again.succeeded()["revision"].as_u64();
        }
    }
    seen
}

#[tokio::test]
async fn restarts_and_what_cannot_be_rolled_back_are_as_predicted() {
    let first_seed = number_from_env("LANDFALL_TEST_SEED", 0);
    for run in 0..number_from_env("LANDFALL_MODEL_SEEDS", 1) {
        let seen = live_through(first_seed.wrapping_add(run), 25).await;
        println!("{seen:?} restarts and irreversible changes were compared");
        assert!(seen.iter().all(|count| *count > 0), "{seen:?}");
    }
}
