//! Records which digests an object's pods run, and holds them to those that were verified elsewhere.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::digests::{self, Digests, Mismatch};
use landfall_core::job::ErrorCode;
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Object};
use serde_json::Value;
use tokio::time::timeout;

use super::Wait;
use crate::cluster::{Cluster, ObjectPath};
use crate::evidence::TIME_TO_READ;
use crate::{Error, Result};

/// By the node's name. `None` for a node that cannot be read.
#[derive(Default)]
pub(super) struct Architectures(HashMap<String, Option<String>>);

impl Architectures {
    /// That of the pod's node, if its digests depend on it.
    async fn of(&mut self, cluster: &Cluster, pod: &Value) -> Option<&str> {
        let node = pod.text("spec.nodeName");
        if !digests::needs_architecture(pod) || !object::is_addressable(node) {
            return None;
        }
        if !self.0.contains_key(node) {
            let path = ObjectPath::new(
                &ApiResource::cluster_scoped(("", "Node"), "v1", "nodes"),
                "",
                node,
            );
            let found = timeout(TIME_TO_READ, cluster.get(&path)).await.ok().and_then(Result::ok);
            let name =
                found.flatten().and_then(|it| Some(it.label("kubernetes.io/arch")?.to_owned()));
            self.0.insert(node.to_owned(), name);
        }
        self.0.get(node)?.as_deref()
    }
}

impl Wait<'_> {
    /// For an object that is ready. Says why it is not verified even so, if it is not.
    pub(super) async fn record_digests(&mut self) -> Result<Option<String>> {
        let running = self.running_digests(|_| true).await;
        let mismatch = self.waiter.verified.and_then(|verified| verified.mismatch(&running));
        if !running.is_empty() {
            self.client
                .report
                .update_row(self.awaited.index, |row| row.checkpoint.digests = running);
        }
        match mismatch {
            Some(Mismatch::Moved(how)) => Err(Error::new(ErrorCode::NotVerified, how)),
            Some(Mismatch::Incomparable(why)) => Ok(Some(why)),
            None => Ok(None),
        }
    }

    /// Fails as soon as a new pod shows a moved tag, rather than when all the others run it too.
    pub(super) async fn check_new_pods(&mut self) -> Result<()> {
        let Some(verified) = self.waiter.verified else { return Ok(()) };
        let from = self.writes.from;
        match verified.mismatch(&self.running_digests(|pod| pod.is_created_since(from)).await) {
            Some(Mismatch::Moved(how)) => Err(Error::new(ErrorCode::NotVerified, how)),
            _ => Ok(()),
        }
    }

    async fn running_digests(&mut self, counts: impl Fn(&Value) -> bool) -> Digests {
        let mut running = Digests::default();
        let (Some(subject), Some((_, desired))) = (self.subject(), self.awaited.applied) else {
            return running;
        };
        let related = self.diagnoser.related.pods(&subject).await;
        let mut workloads = Vec::new();
        for dependent in &related.dependents {
            workloads.push((Arc::clone(dependent), dependent.as_ref(), related.around(dependent)));
        }
        if object::is_workload(subject.group_kind()) {
            // A webhook may have rewritten the images of the live object.
            let manifest =
                if desired.group_kind() == subject.group_kind() { desired } else { &subject };
            workloads.push((Arc::clone(&subject), manifest, related.clone()));
        }
        for (workload, manifest, around) in &workloads {
            let template =
                manifest.at(object::pod_spec_path(manifest.group_kind()).unwrap_or_default());
            for pod in around.current_pods(workload) {
                if counts(pod) {
                    running.add(
                        template,
                        pod,
                        self.architectures.of(&self.client.cluster, pod).await,
                    );
                }
            }
        }
        running
    }
}
