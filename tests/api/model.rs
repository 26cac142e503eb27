//! Random lives of two releases, checked against a model of what the cluster should hold.

use std::collections::BTreeMap;

use super::world::*;

type Contents = BTreeMap<String, String>;

#[derive(Default)]
struct Release {
    /// Each object on record, with its value and the revision that added it.
    held: BTreeMap<String, (String, usize)>,
    /// For each revision, its bundle if it was verified.
    revisions: Vec<Option<Contents>>,
}

impl Release {
    fn apply(&mut self, bundle: &Contents, verified: bool) {
        self.revisions.push(verified.then(|| bundle.clone()));
        for (name, value) in bundle {
            self.held
                .entry(name.clone())
                .or_insert((String::new(), self.revisions.len()))
                .0
                .clone_from(value);
        }
    }

    /// False if there is nothing to go back to.
    fn roll_back(&mut self, by_request: bool) -> bool {
        let current = self.revisions.len();
        let earlier = &self.revisions[..self.revisions.len().saturating_sub(1)];
        let Some(index) = earlier.iter().rposition(Option::is_some) else { return false };
        let bundle = earlier[index].clone().unwrap();
        self.apply(&bundle, true);
        self.held.retain(|name, (_, since)| {
            bundle.contains_key(name) || *since <= if by_request { index + 1 } else { current - 1 }
        });
        true
    }
}

async fn live_through(seed: u64, steps: usize) {
    let mut w = World::new().await;
    let mut random = fastrand::Rng::with_seed(seed);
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
        let (prune, event, restart) = (random.bool(), random.u8(..10), random.u8(..4) == 0);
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
                model.apply(&contents, true);
                model.held.retain(|name, _| !prune || contents.contains_key(name));
                (w.submit(&query, json!(bundle)).await, "succeeded")
            }
            5 | 6 => {
                model.apply(&with_trouble("fail:1"), false);
                let undo = event == 6;
                _ = undo && model.roll_back(false);
                let job =
                    w.submit(&format!("{query}&rollback_on_failure={undo}"), json!(bundle)).await;
                // A kill between storing the intent to run a Pod and creating it has no one outcome.
                w.appears(&format!("pod/{trouble}")).await;
                (job, "failed")
            }
            7 => {
                model.apply(&with_trouble("stuck:1"), false);
                let job = w.submit(&query, json!(bundle)).await;
                job.says("waiting until").await;
                job.cancel().await;
                (job, "cancelled")
            }
            _ => (
                w.submit(&format!("release={name}&action=rollback"), "").await,
                if model.roll_back(true) { "succeeded" } else { "failed" },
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
            wanted
                .extend(model.held.iter().map(|(name, (value, _))| (name.clone(), value.clone())));
            assert_eq!(
                w.holdings(name).await,
                model.held.keys().cloned().collect::<Vec<_>>(),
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
    let seeds = std::env::var("LANDFALL_MODEL_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        live_through(seed, 40).await;
    }
}
