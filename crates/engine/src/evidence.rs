//! Gathers what a diagnosis reads around an object: its pods, their volumes, events and logs.
//!
//! A job's wait gets them from watches, and a status from lists. Whatever cannot be read, for lack
//! of rights or of time, is left out.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use landfall_core::health::RelatedObjects;
use landfall_core::health::diagnosis::{self, ContainerRun, Finding};
use landfall_core::job::Diagnosis;
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Object};
use serde_json::Value;
use tokio::time::timeout;

use crate::cluster::{Cluster, ObjectPath};

/// How long a diagnosis may wait for a log, or for another single object.
pub(crate) const TIME_TO_READ: Duration = Duration::from_secs(2);

/// By the uid of the object that they are about.
pub(crate) type Events = HashMap<String, Vec<Arc<Value>>>;

/// Finds the objects around one that is being diagnosed.
pub(crate) trait Finder {
    /// The objects of a kind that `workload` selects, and that one of `owners` controls.
    async fn controlled(
        &mut self,
        workload: &Value,
        api: &ApiResource,
        owners: &[Arc<Value>],
    ) -> Vec<Arc<Value>>;

    async fn claims(
        &mut self,
        api: &ApiResource,
        namespace: &str,
        names: &BTreeSet<String>,
    ) -> Vec<Arc<Value>>;

    async fn attachments(&mut self, api: &ApiResource, volumes: &[&str]) -> Vec<Arc<Value>>;

    /// `None` if they cannot be read.
    async fn events(&mut self, api: &ApiResource, namespace: &str, uids: &[&str])
    -> Option<Events>;
}

/// Whether related pods, volumes or events could explain the object's state.
pub(crate) fn has_surroundings(object: &Value) -> bool {
    !object.text("metadata.namespace").is_empty() && object.group_kind() != object::SECRET
}

/// A workload's pods and ReplicaSets.
pub(crate) async fn pods_of(finder: &mut impl Finder, workload: &Arc<Value>) -> RelatedObjects {
    let mut related = RelatedObjects::default();
    let (itself, pods) = (std::slice::from_ref(workload), &ApiResource::pods());
    match workload.group_kind() {
        object::POD => related.pods = itself.to_vec(),
        object::DEPLOYMENT | object::ROLLOUT => {
            related.replica_sets =
                finder.controlled(workload, &ApiResource::replica_sets(), itself).await;
            related.pods = finder.controlled(workload, pods, &related.replica_sets).await;
        }
        kind if object::is_workload(kind) => {
            related.pods = finder.controlled(workload, pods, itself).await
        }
        _ => {}
    }
    related
}

/// Adds the claims of the pods and their attachments, and the events about all of these.
pub(crate) async fn add_volumes_and_events(
    finder: &mut impl Finder,
    object: &Arc<Value>,
    related: &mut RelatedObjects,
) {
    let namespace = object.text("metadata.namespace");
    let names: BTreeSet<String> =
        related.pods.iter().flat_map(|pod| diagnosis::claim_names(pod)).collect();
    if !names.is_empty() {
        let api = ApiResource::persistent_volume_claims();
        related.claims = finder.claims(&api, namespace, &names).await;
    }
    let mut volumes =
        Vec::from_iter(related.claims.iter().map(|claim| claim.text("spec.volumeName")));
    volumes.retain(|volume| !volume.is_empty());
    if !volumes.is_empty() {
        let api = ApiResource::cluster_scoped(object::VOLUME_ATTACHMENT, "v1", "volumeattachments");
        related.attachments = finder.attachments(&api, &volumes).await;
    }
    let subjects = [&related.pods, &related.claims, &related.replica_sets].into_iter().flatten();
    let uids = Vec::from_iter(subjects.chain([object]).map(|subject| subject.uid()));
    let api = ApiResource::namespaced(("", "Event"), "v1", "events");
    related.events = finder.events(&api, namespace, &uids).await;
}

/// The end of the log of the container that a finding is about, not yet masked.
pub(crate) async fn log_of(
    cluster: &Cluster,
    namespace: &str,
    finding: &Finding,
) -> Option<String> {
    let Diagnosis { pod, container, .. } = &finding.diagnosis;
    let pod = ObjectPath::new(&ApiResource::pods(), namespace, pod.as_ref()?);
    let read = cluster.log_tail(&pod, container.as_ref()?, finding.log? == ContainerRun::Previous);
    timeout(TIME_TO_READ, read).await.ok()?.ok().filter(|log| diagnosis::is_log(log))
}

pub(crate) fn storage_class_of(claim: &Value) -> Option<ObjectPath> {
    let name = claim.text("spec.storageClassName");
    let api =
        ApiResource::cluster_scoped(("storage.k8s.io", "StorageClass"), "v1", "storageclasses");
    object::is_addressable(name).then(|| ObjectPath::new(&api, "", name))
}

/// Whether the claims of a StorageClass stay pending until a pod uses them.
pub(crate) fn binds_late(class: &Value) -> bool {
    class.text("volumeBindingMode") == "WaitForFirstConsumer"
}
