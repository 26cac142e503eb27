//! When a custom resource that calls itself ready is believed.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use landfall_core::health::Written::{self, Metadata, Nothing, Spec};
use landfall_core::health::{Confirmation, Gap, Health, RelatedObjects, Rules};
use landfall_core::options::Settle;
use serde_json::{Value, json};

use crate::objects::{object, with};

const WRITTEN: i64 = 1000;

/// A workload that wants `pods` pods, has `updated` of them, and `ready` that are ready.
fn owning(kind: &str, generation: u32, [pods, updated, ready]: [u32; 3]) -> RelatedObjects {
    let mut workload = object("apps/v1", kind, "data");
    workload["metadata"] = json!({"name": "data", "uid": "data", "generation": generation});
    workload["spec"] = json!({"replicas": pods, "updateStrategy": {"type": "OnDelete"}});
    workload["status"] = json!({
        "observedGeneration": generation, "replicas": pods, "updatedReplicas": updated, "readyReplicas": ready,
        "desiredNumberScheduled": pods, "updatedNumberScheduled": updated, "numberAvailable": ready,
    });
    let pod = |number| {
        Arc::new(json!({
            "metadata": {"uid": format!("{number}"), "ownerReferences": [{"uid": "data"}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))
    };
    RelatedObjects {
        dependents: vec![Arc::new(workload)],
        pods: (0..ready).map(pod).collect(),
        ..RelatedObjects::default()
    }
}

/// The first verdict that would end a wait, and its second. `related` is given the second.
fn outcome(owner: &Value, written: Written, related: impl Fn(i64) -> RelatedObjects) -> String {
    let time = |second| Timestamp::from_second(WRITTEN + second).unwrap();
    let mut confirmation =
        Confirmation::new(Settle::Default(Duration::from_secs(10)), written, Some(time(0)));
    for second in 0..60 {
        let ready = Health::Ready("ready".into());
        match confirmation.assess(ready, owner, &related(second), &Rules::default(), time(second)) {
            Health::Ready(_) => return format!("ready at {second}"),
            Health::Held(_) => return format!("held at {second}"),
            Health::Unverified(_) => return format!("unverified at {second}"),
            _ => {}
        }
    }
    "never".to_owned()
}

fn owner(kind: &str, generation: u32, names_it: bool) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut owner = object(api_version, kind, "lamp");
    owner["metadata"]["generation"] = generation.into();
    owner["status"] =
        json!({"phase": "Ready", "observedGeneration": names_it.then_some(generation)});
    owner
}

#[test]
fn only_a_status_that_can_come_too_early_must_last() {
    const KNOWN: &str = "cert-manager.io/v1 Certificate";
    const UNKNOWN: &str = "example.test/v1 Widget";
    let mut just_applied = owner(KNOWN, 2, false);
    let write =
        json!({"time": Timestamp::from_second(WRITTEN - 1).unwrap(), "fieldsV1": {"f:spec": {}}});
    just_applied["metadata"]["managedFields"] = json!([write]);
    for (owner, written, expected) in [
        (owner(KNOWN, 1, true), Spec, "ready at 0"),
        (owner(KNOWN, 2, false), Spec, "ready at 5"),
        (owner(KNOWN, 2, false), Nothing, "ready at 0"),
        (just_applied, Nothing, "ready at 5"),
        (owner(UNKNOWN, 1, true), Spec, "ready at 5"),
        (owner(UNKNOWN, 2, true), Spec, "ready at 0"),
        (with(owner(UNKNOWN, 2, true), "spec.pool.image", "a:1"), Spec, "ready at 5"),
        (
            with(owner("example.test/v1 TestRun", 1, false), "status.phase", "Succeeded"),
            Spec,
            "ready at 0",
        ),
        (owner("keda.sh/v1alpha1 ScaledJob", 1, false), Spec, "ready at 35"),
        (owner("keda.sh/v1alpha1 ScaledJob", 1, false), Metadata, "ready at 0"),
    ] {
        assert_eq!(outcome(&owner, written, |_| RelatedObjects::default()), expected, "{owner}");
    }
}

#[test]
fn dependents_must_be_rolled_out_and_stay_as_they_are() {
    type Story = fn(i64) -> RelatedObjects;
    let stories: [(&str, Story, &str); 8] = [
        ("untouched", |_| owning("StatefulSet", 1, [2, 2, 2]), "ready at 8"),
        (
            "rolled between two looks",
            |at| owning("StatefulSet", 1 + u32::from(at >= 6), [2, 2, 2]),
            "ready at 14",
        ),
        ("broken late", |at| owning("StatefulSet", 1, [2, 2, if at < 7 { 2 } else { 1 }]), "never"),
        ("left to be deleted", |_| owning("StatefulSet", 2, [2, 0, 2]), "held at 8"),
        (
            "deleted, and broken",
            |at| owning("StatefulSet", 2, if at < 3 { [2, 0, 2] } else { [2, 1, 1] }),
            "never",
        ),
        (
            "nodes keep joining",
            |at| owning("DaemonSet", 1, if at < 2 { [2, 2, 2] } else { [3, 3, 2] }),
            "ready at 8",
        ),
        (
            "changed as a node joins",
            |at| {
                if at < 2 {
                    owning("DaemonSet", 1, [2, 2, 2])
                } else {
                    owning("DaemonSet", 2, [3, 3, 2])
                }
            },
            "never",
        ),
        (
            "its pods are hidden",
            |_| RelatedObjects {
                gap: Some(Gap::Refused("forbidden".into())),
                pods: Vec::new(),
                ..owning("StatefulSet", 2, [2, 0, 2])
            },
            "unverified at 0",
        ),
    ];
    for (name, story, expected) in stories {
        assert_eq!(
            outcome(&owner("example.test/v1 Widget", 2, true), Spec, story),
            expected,
            "{name}"
        );
    }
}
