//! Deletes the broken pod that a StatefulSet would wait for for ever.

use std::collections::HashMap;

use landfall_core::kinds::ApiResource;
use landfall_core::manifest::keep_mark;
use landfall_core::object::Object;
use landfall_core::options::Replace;
use serde_json::Value;

use crate::cluster::{ObjectPath, PropagationPolicy};
use crate::{Client, Result};

/// The controller may recreate the pod from the old revision, so a second delete is worth a try.
const MOST_DELETES_OF_ONE_NAME: usize = 2;

pub(super) struct Unblocker {
    /// False with `replace=never`, and once the cluster has refused a delete.
    may_delete: bool,
    /// The uids of the pods that have been deleted, by name.
    deleted_pods: HashMap<String, Vec<String>>,
}

impl Unblocker {
    pub fn new(replace: Replace) -> Self {
        Self { may_delete: replace != Replace::Never, deleted_pods: HashMap::new() }
    }

    /// Returns whether the pod has been deleted. If not, the diagnosis of it eventually fails the
    /// job.
    pub async fn unblock(
        &mut self,
        client: &Client,
        index: usize,
        workload: &ObjectPath,
        pod: &Value,
    ) -> Result<bool> {
        let earlier = self.deleted_pods.entry(pod.name().to_owned()).or_default();
        if earlier.iter().any(|uid| uid == pod.uid()) {
            return Ok(true);
        }
        if !self.may_delete || keep_mark(pod).is_some() || earlier.len() >= MOST_DELETES_OF_ONE_NAME
        {
            return Ok(false);
        }
        let path =
            ObjectPath::new(&ApiResource::pods(), pod.text("metadata.namespace"), pod.name());
        let outcome = client.delete(index, &path, pod, PropagationPolicy::Background).await;
        let warning = match &outcome {
            Ok(()) => {
                earlier.push(pod.uid().to_owned());
                format!(
                    "deleted pod {}, which was of an earlier revision, not ready, and blocked the rollout",
                    pod.name()
                )
            }
            Err(api_error) if api_error.is_api_error() => {
                self.may_delete = false;
                format!("cannot delete pod {}: {api_error}", pod.name())
            }
            Err(stop) => return Err(stop.clone()),
        };
        client.report.warn(Some(&workload.reference()), &warning);
        Ok(outcome.is_ok())
    }
}
