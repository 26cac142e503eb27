//! Random sequences of jobs on two releases, checked against a model of what the cluster should hold.

use std::collections::BTreeMap;

use crate::world::*;

type Contents = BTreeMap<String, String>;

#[derive(Default)]
struct Release {
    /// The inventory: each object, with its value and the revision that added it.
    inventory: BTreeMap<String, (String, usize)>,
    revisions: Vec<Revision>,
}

struct Revision {
    /// The whole release as the revision meant to leave it.
    contents: Contents,
    has_succeeded: bool,
}

impl Release {
    fn apply(&mut self, bundle: &Contents, prunes: bool, has_succeeded: bool) {
        for (name, value) in bundle {
            let added = (String::new(), self.revisions.len() + 1);
            self.inventory.entry(name.clone()).or_insert(added).0.clone_from(value);
        }
        let mut kept = self.inventory.clone();
        kept.retain(|name, _| !prunes || bundle.contains_key(name));
        let contents =
            kept.iter().map(|(name, (value, _))| (name.clone(), value.clone())).collect();
        self.revisions.push(Revision { contents, has_succeeded });
        if has_succeeded {
            self.inventory = kept;
        }
    }

    /// False if there is nothing to go back to. A failed revision has a pod of its own, so it
    /// never equals another revision.
    fn roll_back(&mut self) -> bool {
        let Some(present) = self.revisions.last() else { return false };
        let is_target =
            |revision: &Revision| revision.has_succeeded && revision.contents != present.contents;
        let Some(index) = self.revisions.iter().rposition(is_target) else { return false };
        let contents = self.revisions[index].contents.clone();
        // A pod that runs once is not made again.
        let mut restored = contents.clone();
        restored.retain(|name, value| value != "pod" || self.inventory.contains_key(name));
        self.apply(&restored, false, true);
        self.inventory
            .retain(|name, (_, since)| contents.contains_key(name) || *since <= index + 1);
        self.revisions.last_mut().unwrap().contents = contents;
        true
    }
}

async fn live_through(seed: u64, steps: usize) {
    let database = if seed.is_multiple_of(2) { Database::Sqlite } else { Database::Postgres };
    let mut w = World::with_database(database, "").await;
    let mut random = seeded(seed);
    // Applied by landfall too, but by no release.
    w.deploy("", config_map("bystander", "untouched")).await;
    let bystander = w.uid("cm/bystander").await;
    let mut releases = [("a", Release::default()), ("b", Release::default())];

    for step in 0..steps {
        let (name, model) = &mut releases[random.usize(..2)];
        let chosen: Vec<usize> = (0..5).filter(|_| random.bool()).chain([5]).collect();
        let contents: Contents =
            chosen.iter().map(|n| (format!("{name}-{n}"), random.u8(..3).to_string())).collect();
        let mut bundle: Vec<Value> =
            contents.iter().map(|(name, value)| config_map(name, value)).collect();
        let prune = random.bool();
        let event = random.u8(..10);
        let restart = random.u8(..4) == 0;
        let query = format!("release={name}&prune={prune}");
        let trouble = format!("{name}-trouble-{step}");
        let mut with_trouble = |image: &str| {
            bundle.push(pod(&trouble, image).with("spec.restartPolicy", "Never"));
            contents
                .clone()
                .into_iter()
                .chain([(trouble.clone(), "pod".to_owned())])
                .collect::<Contents>()
        };

        let (job, expected) = match event {
            0..5 => {
                model.apply(&contents, prune, true);
                (w.submit(&query, json!(bundle)).await, "succeeded")
            }
            5 | 6 => {
                model.apply(&with_trouble("fail:1"), prune, false);
                let undo = event == 6;
                if undo {
                    model.roll_back();
                }
                let job =
                    w.submit(&format!("{query}&rollback_on_failure={undo}"), json!(bundle)).await;

                (job, "failed")
            }
            7 => {
                model.apply(&with_trouble("stuck:1"), prune, false);
                let job = w.submit(&query, json!(bundle)).await;
                job.says("waiting until").await;
                job.cancel().await;
                (job, "cancelled")
            }
            _ => (
                w.submit(&format!("release={name}&action=rollback"), "").await,
                if model.roll_back() { "succeeded" } else { "failed" },
            ),
        };
        if restart {
            let mut stream = job.stream(None).await;
            for _ in 0..random.usize(..8) {
                stream.next().await;
            }
            w.server.restart().await;
        }
        let place = format!("seed {seed}, step {step}, event {event}");
        let job = job.end().await;
        assert_eq!(job["state"], expected, "{place}: {:#}", *job);

        let mut wanted = Contents::from([("bystander".to_owned(), "untouched".to_owned())]);
        for (name, model) in releases.iter().filter(|(_, model)| !model.revisions.is_empty()) {
            wanted.extend(
                model.inventory.iter().map(|(name, (value, _))| (name.clone(), value.clone())),
            );
            assert_eq!(
                w.inventory(name).await,
                model.inventory.keys().cloned().collect::<Vec<_>>(),
                "{place}"
            );
        }
        let mut found: Contents =
            w.names("pod").await.into_iter().map(|name| (name, "pod".to_owned())).collect();
        let maps = w.live("cm").await;
        found.extend(items(&maps["items"]).iter().filter_map(|map| {
            Some((
                text(&map["metadata"]["name"]).to_owned(),
                map["data"]["tide"].as_str()?.to_owned(),
            ))
        }));
        assert_eq!(found, wanted, "{place}");
    }
    assert_eq!(w.uid("cm/bystander").await, bystander);
    let deletes = w
        .proxy
        .take_writes()
        .into_iter()
        .filter(|write| write.starts_with("DELETE"))
        .collect::<Vec<_>>();
    assert!(
        !deletes.is_empty()
            && deletes.iter().all(|delete| delete.contains("/a-") || delete.contains("/b-")),
        "{deletes:?}"
    );
}

#[tokio::test]
async fn the_cluster_holds_what_the_model_says() {
    let first_seed = number_from_env("LANDFALL_TEST_SEED", 0);
    for run in 0..number_from_env("LANDFALL_MODEL_SEEDS", 2) {
        live_through(first_seed.wrapping_add(run), 40).await;
    }
}
