//! The objects around a workload, and which of its pods run which revision.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::completion::{has_ended, has_failed};
use super::delivery::rollout;
use super::generation::is_observed;
use super::view::{self, PodStatus, StatefulSetStatus};
use crate::job::Diagnosis;
use crate::object::{self, Object, uses};

/// Any of these may be empty because landfall is not allowed to list them.
#[derive(Default)]
pub struct RelatedObjects {
    /// A Deployment's or Rollout's ReplicaSets.
    pub replica_sets: Vec<Arc<Value>>,
    /// Its pods, of every revision.
    pub pods: Vec<Arc<Value>>,
    /// The PersistentVolumeClaims of its pending pods.
    pub claims: Vec<Arc<Value>>,
    /// The VolumeAttachments of their volumes.
    pub attachments: Vec<Arc<Value>>,
    /// By the uid of the object that they are about. `None` if events cannot be read.
    pub events: Option<HashMap<String, Vec<Arc<Value>>>>,
}

impl RelatedObjects {
    pub fn pod_of(&self, diagnosis: &Diagnosis) -> Option<&Arc<Value>> {
        let name = diagnosis.pod.as_ref()?;
        self.pods.iter().find(|pod| pod.name() == name)
    }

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

    /// The pods of the revision being rolled out. Only these are diagnosed.
    pub fn current_pods(&self, workload: &Value) -> Vec<&Value> {
        let live = self.live_pods();
        match workload.group_kind() {
            // A Job that fails deletes the pods that are still running.
            object::JOB if has_failed(workload) => self.all_pods().collect(),
            object::JOB | object::POD => {
                self.all_pods().filter(|pod| !pod.is_terminating() || has_ended(pod)).collect()
            }
            object::DEPLOYMENT | object::ROLLOUT => {
                let Some(set) = self.new_replica_set(workload) else { return Vec::new() };
                let is_owned = |pod: &&Value| {
                    pod.items("metadata.ownerReferences")
                        .iter()
                        .any(|owner| owner.text("uid") == set.uid())
                };
                live.filter(is_owned).collect()
            }
            object::STATEFUL_SET => match view::status::<StatefulSetStatus>(workload) {
                Ok(status) if is_observed(workload, status.observed_generation) => {
                    live.filter(|pod| revision_of(pod) == Some(status.update_revision)).collect()
                }
                _ => Vec::new(),
            },
            object::DAEMON_SET => {
                let generation = workload.annotation("deprecated.daemonset.template.generation");
                let is_newest = |pod: &&Value| pod.label("pod-template-generation") == generation;
                // After a rollback, the pods that never left that template have an older generation.
                let revision = self.all_pods().find(is_newest).and_then(revision_of);
                live.filter(|pod| {
                    is_newest(pod) || revision.is_some() && revision_of(pod) == revision
                })
                .collect()
            }
            _ => live.filter(|pod| !is_outdated(pod, workload)).collect(),
        }
    }

    /// The pods of earlier revisions, with those that are being deleted.
    pub fn old_pods(&self, workload: &Value) -> impl Iterator<Item = &Value> {
        let current: HashSet<&str> =
            self.current_pods(workload).into_iter().map(Object::uid).collect();
        self.all_pods().filter(move |pod| !current.contains(pod.uid()))
    }
}

/// Whether a pod is ready. If its container statuses cannot be parsed it is not, since the
/// containers may be crashing.
pub fn is_ready(pod: &Value) -> bool {
    pod.true_condition("Ready").is_some() && view::status::<PodStatus>(pod).is_ok()
}

/// The ControllerRevision that a pod of a StatefulSet or DaemonSet runs.
pub(super) fn revision_of(pod: &Value) -> Option<&str> {
    pod.label("controller-revision-hash")
}

/// How many of a ReplicaSet's pods run other images than its template. A ReplicaSet never replaces
/// such pods.
pub fn outdated_pods<'a>(set: &Value, pods: impl IntoIterator<Item = &'a Value>) -> usize {
    pods.into_iter().filter(|pod| !pod.is_terminating() && is_outdated(pod, set)).count()
}

fn is_outdated(pod: &Value, set: &Value) -> bool {
    !object::containers(set.at("spec.template.spec")).all(|wanted| {
        object::containers(pod.at("spec")).any(|running| {
            running["name"] == wanted["name"]
                && is_same_image(running.text("image"), wanted.text("image"))
        })
    })
}

/// Admission webhooks often rewrite the registry or add a digest, so neither counts as a difference.
fn is_same_image(running: &str, wanted: &str) -> bool {
    fn last_segment(image: &str) -> &str {
        image.rsplit('/').next().unwrap_or_default()
    }
    let added = last_segment(running).strip_prefix(last_segment(wanted));
    added.is_some_and(|added| added.is_empty() || added.starts_with('@'))
}
