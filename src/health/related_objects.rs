//! The objects around a workload, and which of its pods run which revision.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::delivery::rollout;
use crate::object::{self, Object, uses};

const REVISION: &str = "controller-revision-hash";

/// Any of these may be missing for lack of rights.
#[derive(Default)]
pub struct RelatedObjects {
    /// A Deployment's or Rollout's ReplicaSets.
    pub replica_sets: Vec<Arc<Value>>,
    /// Its pods, of every revision.
    pub pods: Vec<Arc<Value>>,
    pub claims: Vec<Arc<Value>>,
    pub attachments: Vec<Arc<Value>>,
    /// By the uid that they are about. `None` if events cannot be read.
    pub events: Option<HashMap<String, Vec<Arc<Value>>>>,
}

impl RelatedObjects {
    fn all_pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().map(Arc::as_ref)
    }

    /// The pods that are not being deleted, of every revision.
    pub fn live_pods(&self) -> impl Iterator<Item = &Value> {
        self.all_pods().filter(|pod| !pod.is_terminating())
    }

    /// The ReplicaSet that runs a Deployment's or Rollout's template, found as its controller finds it.
    pub fn new_replica_set(&self, workload: &Value) -> Option<&Value> {
        let mut sets = self.replica_sets.iter().map(Arc::as_ref);
        if workload.group_kind() == object::ROLLOUT {
            let hash = rollout::current_pod_hash(workload)?;
            return sets.find(|set| set.label(uses::ROLLOUT_HASH) == Some(hash));
        }
        let template = |owner: &Value| {
            let mut template = owner.at("spec.template").clone();
            object::remove(&mut template, "metadata.labels", "pod-template-hash");
            template
        };
        let wanted = template(workload);
        sets.find(|set| template(set) == wanted)
    }

    /// The pods of the revision being rolled out. No other pod's trouble counts.
    pub fn current_pods(&self, workload: &Value) -> Vec<&Value> {
        let live = self.live_pods();
        match workload.group_kind() {
            // A Job that fails deletes the pods that are still running.
            object::JOB if super::has_failed(workload) => self.all_pods().collect(),
            object::JOB | object::POD => self
                .all_pods()
                .filter(|pod| !pod.is_terminating() || super::has_ended(pod))
                .collect(),
            object::DEPLOYMENT | object::ROLLOUT => {
                let Some(set) = self.new_replica_set(workload) else { return Vec::new() };
                let is_owned = |pod: &&Value| {
                    pod.items("metadata.ownerReferences")
                        .iter()
                        .any(|owner| owner.text("uid") == set.uid())
                };
                live.filter(is_owned).collect()
            }
            object::STATEFUL_SET if !super::workloads::is_observed(workload) => Vec::new(),
            object::STATEFUL_SET => {
                let revision = workload.text("status.updateRevision");
                live.filter(|pod| pod.label(REVISION) == Some(revision)).collect()
            }
            object::DAEMON_SET => {
                let generation = workload.annotation("deprecated.daemonset.template.generation");
                let is_newest = |pod: &&Value| pod.label("pod-template-generation") == generation;
                // After a rollback, the pods that never left that template have an older generation.
                let revision = self.all_pods().find(is_newest).and_then(|pod| pod.label(REVISION));
                live.filter(|pod| {
                    is_newest(pod) || revision.is_some() && pod.label(REVISION) == revision
                })
                .collect()
            }
            _ => live.filter(|pod| super::outdated_pods(workload, [*pod]) == 0).collect(),
        }
    }

    /// The pods of earlier revisions, with those that are being deleted.
    pub fn old_pods(&self, workload: &Value) -> impl Iterator<Item = &Value> {
        let current: HashSet<&str> =
            self.current_pods(workload).into_iter().map(Object::uid).collect();
        self.all_pods().filter(move |pod| !current.contains(pod.uid()))
    }
}

pub fn is_ready(pod: &Value) -> bool {
    pod.true_condition("Ready").is_some()
}

/// Whether a pod of a StatefulSet is of the revision that last rolled out in full.
pub(super) fn is_of_last_full_rollout(pod: &Value, set: &Value) -> bool {
    pod.label(REVISION) == Some(set.text("status.currentRevision"))
}
