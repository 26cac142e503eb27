//! Plays back what real operators wrote during a deploy, with the default options.
//!
//! A recording in `tests/cases/operators` has a line for each state of an object. `at` counts the
//! seconds from the start of its `step`, and only the fields that verdicts read are kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use jiff::{SignedDuration, Timestamp};
use landfall_core::health::diagnosis::{FaultTracker, Severity, Writes};
use landfall_core::health::{
    self, Confirmation, Health, HealthContext, RelatedObjects, Rules, Written, ownership, version,
};
use landfall_core::object::{self, Object};
use landfall_core::options::Settle;
use serde_json::Value;

const LONGEST_STEP: SignedDuration = SignedDuration::from_secs(45);
const TICK: SignedDuration = SignedDuration::from_millis(500);

/// The objects of a cluster, by uid.
#[derive(Default)]
struct Cluster(BTreeMap<String, Arc<Value>>);

impl Cluster {
    fn take_in(&mut self, line: &Value) {
        let uid = line["object"].uid().to_owned();
        if line.flag("deleted") {
            self.0.remove(&uid);
        } else {
            self.0.insert(uid, Arc::new(line["object"].clone()));
        }
    }

    fn related_to(&self, owner: &Value) -> RelatedObjects {
        let owned_by = |uid: &str| {
            let owned = self.0.values().filter(|it| health::is_owned_by(it, uid));
            owned.filter(|it| ownership::link(it).is_some()).cloned().collect()
        };
        let dependents = ownership::below(owner, owned_by).workloads;
        let of_kind =
            |kind| self.0.values().filter(|it| it.group_kind() == kind).cloned().collect();
        let all = RelatedObjects {
            pods: of_kind(object::POD),
            replica_sets: of_kind(object::REPLICA_SET),
            ..RelatedObjects::default()
        };
        let pods = dependents.iter().flat_map(|dependent| all.around(dependent).pods).collect();
        RelatedObjects { pods, dependents, ..all }
    }
}

/// The last verdict, its message, and whether the status alone would at any time have been ready.
fn play(name: &str, step: &str) -> (String, String, bool) {
    let path = format!("{}/tests/cases/operators/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // A step's own line has the time, and is followed by landfall's write.
    let start = lines.iter().position(|line| line["step"] == step).unwrap();
    let began: Timestamp = lines[start].time("began").unwrap();
    let mut cluster = Cluster::default();
    lines[..start].iter().filter(|line| line.has("object")).for_each(|line| cluster.take_in(line));

    let written = &lines[start + 1]["object"];
    let is_of_this_step = |line: &&Value| {
        let is_deleted = line.flag("deleted") || line["object"].is_terminating();
        line.has("object") && !(is_deleted && line["object"].uid() == written.uid())
    };
    let mut rest = lines[start + 1..].iter().take_while(is_of_this_step).peekable();
    let before = cluster.0.get(written.uid()).map(Arc::as_ref);
    let stale = version::applied(written, before, written).stale;
    let rules = &Rules::default();
    let context = HealthContext {
        rules,
        stale: &stale,
        has_status: true,
        must_complete: false,
        may_be_suspended: false,
    };
    let writes = Writes { from: Some(began), include_workload: true };
    let mut confirmation =
        Confirmation::new(Settle::Default(Duration::from_secs(10)), Written::Spec, Some(began));
    let mut faults = FaultTracker::new(Some(Duration::from_secs(20)), writes);
    let (mut now, mut looked_ready) = (began, false);
    loop {
        let time_of =
            |line: &Value| began + SignedDuration::from_secs_f64(line["at"].as_f64().unwrap());
        match rest.next_if(|line| time_of(line) <= now + TICK || now == began) {
            Some(line) => {
                cluster.take_in(line);
                now = time_of(line).max(now + SignedDuration::from_nanos(1));
            }
            None => now += TICK,
        }
        let owner = &cluster.0[written.uid()];
        let related = cluster.related_to(owner);
        let mut health = block_on(health::compute_status(owner, &context));
        looked_ready |= matches!(health, Health::Ready(_));
        if health::takes_confirmation(owner.group_kind()) {
            health = confirmation.assess(health, owner, &related, rules, now);
        }
        let worst = faults.examine(owner, &related, now).into_iter().next();
        let is_fatal = worst.as_ref().is_some_and(|worst| worst.severity == Severity::Fatal);
        let is_over = matches!(health, Health::Ready(_) | Health::Held(_) | Health::Failed(_));
        if is_fatal || is_over || now.duration_since(began) > LONGEST_STEP {
            let verdict = format!("{health:?}").split('(').next().unwrap().to_owned();
            let cause = worst.map(|worst| worst.diagnosis.message).unwrap_or_default();
            let verdict = if is_fatal { "Failed".to_owned() } else { verdict };
            return (verdict, format!("{}; {cause}", health.message()), looked_ready);
        }
    }
}

#[test]
fn each_recorded_deploy_gets_the_right_verdict() {
    // The recording | its step | the verdict | whether its status alone looked ready | what is said
    let table = "
        prometheus        | install  | Ready       | yes | Available is True
        prometheus        | good     | Ready       | yes | Available is True
        prometheus        | bad      | Failed      | yes | cannot pull missing:3
        prometheus        | rollback | Ready       | yes | Available is True
        alertmanager      | install  | Ready       | yes | Available is True
        alertmanager      | good     | Ready       | yes | Available is True
        alertmanager      | bad      | Failed      | yes | cannot pull missing:3
        alertmanager      | rollback | Ready       | yes | Available is True
        argo-cd           | install  | Ready       | yes | Synced and Healthy
        argo-cd           | good     | Ready       | yes | Synced and Healthy
        argo-cd           | bad      | Failing     | no  | Synced and Degraded
        argo-cd           | rollback | Ready       | yes | Synced and Healthy
        knative           | install  | Ready       | yes | Ready is True
        knative           | good     | Ready       | yes | Ready is True
        knative           | bad      | Failed      | no  | keeps crashing in container app
        knative           | rollback | Ready       | yes | Ready is True
        keda              | install  | Ready       | yes | defined correctly
        keda              | good     | Ready       | yes | defined correctly
        keda              | bad      | Failing     | yes | TriggerError
        keda              | rollback | Ready       | yes | defined correctly
        kueue             | install  | Ready       | yes | Can admit new workloads
        kueue             | good     | Ready       | yes | Can admit new workloads
        kueue             | bad      | Failing     | no  | absent
        kueue             | rollback | Ready       | yes | Can admit new workloads
        tekton            | install  | Ready       | yes | Tasks Completed: 1
        tekton            | bad      | Failed      | no  | failed in container step-run (exit code 1)
        tekton            | rollback | Ready       | yes | Tasks Completed: 1
        volume-attachment | install  | Ready       | yes | attached to node-1
        volume-attachment | bad      | Progressing | no  | does not exist in the volumes list";
    for row in table.trim().lines() {
        let [name, step, verdict, alone, words] =
            row.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        let (got, message, looked_ready) = play(name, step);
        assert_eq!((got.as_str(), looked_ready), (verdict, alone == "yes"), "{row}: {message}");
        assert!(message.contains(words), "{row}: {message}");
    }
}
