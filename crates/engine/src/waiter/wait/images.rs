//! Records which digests an object's pods run, and holds them to those that were verified elsewhere.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::digests::{self, Digests, Mismatch};
use landfall_core::health::{self, Gap, RelatedObjects};
use landfall_core::job::{ErrorCode, Row};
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
        let (Some(subject), Some((_, desired))) = (self.subject(), self.awaited.applied) else {
            return Ok(None);
        };
        let related = self.diagnoser.related.pods(&subject).await;
        let running = self.running_digests(&subject, desired, &related, |_| true).await;
        if !running.is_empty() {
            let record = |row: &mut Row| row.checkpoint.digests = running.clone();
            self.client.report.update_row(self.awaited.index, record);
        }
        let Some(verified) = self.waiter.verified else { return Ok(None) };
        match (verified.mismatch(&running), &related.gap) {
            (Some(Mismatch::Moved(how)), _) => Err(Error::new(ErrorCode::NotVerified, how)),
            (Some(Mismatch::Incomparable(why)), _) => Ok(Some(why)),
            (None, Some(Gap::Refused(why))) if !verified.images_in(desired).is_empty() => {
                Ok(Some(format!("its pods were not seen to run the verified images: {why}")))
            }
            (None, _) => Ok(None),
        }
    }

    /// Fails as soon as a new pod shows a moved tag, rather than when all the others run it too.
    pub(super) async fn check_new_pods(&mut self, subject: &Arc<Value>) -> Result<()> {
        let (Some(verified), Some((_, desired))) = (self.waiter.verified, self.awaited.applied)
        else {
            return Ok(());
        };
        let (related, from) = (self.diagnoser.related.pods(subject).await, self.writes.from);
        let is_new = |pod: &Value| pod.is_created_since(from);
        match verified.mismatch(&self.running_digests(subject, desired, &related, is_new).await) {
            Some(Mismatch::Moved(how)) => Err(Error::new(ErrorCode::NotVerified, how)),
            _ => Ok(()),
        }
    }

    async fn running_digests(
        &mut self,
        subject: &Value,
        desired: &Value,
        related: &RelatedObjects,
        counts: impl Fn(&Value) -> bool,
    ) -> Digests {
        let is_workload = object::is_workload(subject.group_kind());
        let mut templates = Vec::new();
        if is_workload {
            // A webhook may have rewritten the images of the live object.
            let manifest =
                if desired.group_kind() == subject.group_kind() { desired } else { subject };
            templates.push((subject, manifest, related.clone()));
        }
        for dependent in &related.dependents {
            // A backup that ran last month says nothing of what runs now.
            if !health::has_ended(dependent) || dependent.is_created_since(self.writes.from) {
                templates.push((dependent, dependent, related.around(dependent)));
            }
        }
        let mut running = Digests::default();
        for (workload, manifest, around) in &templates {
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
        running.retain(|image| is_workload || digests::is_chosen_in(desired, image));
        running
    }
}
