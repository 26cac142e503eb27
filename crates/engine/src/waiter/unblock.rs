//! Deletes the broken pod that a StatefulSet would wait for for ever.

use landfall_core::kinds::ApiResource;
use landfall_core::manifest::keep_mark;
use landfall_core::object::Object;
use landfall_core::options::Replace;
use serde_json::Value;

use super::Wait;
use crate::Result;
use crate::cluster::{ObjectPath, PropagationPolicy};

/// The controller can make a pod of the old revision again. Once more is worth a try.
const MOST_DELETES_OF_ONE_NAME: usize = 2;

impl Wait<'_> {
    /// Says whether the pod is on its way out. If not, its finding fails the job in time.
    pub(super) async fn unblock(&mut self, pod: &Value) -> Result<bool> {
        let client = self.client;
        let earlier = self.deleted_pods.entry(pod.name().to_owned()).or_default();
        if earlier.iter().any(|uid| uid == pod.uid()) {
            return Ok(true);
        }
        if self.waiter.replace == Replace::Never
            || keep_mark(pod).is_some()
            || earlier.len() >= MOST_DELETES_OF_ONE_NAME
            || self.may_not_delete_pods
        {
            return Ok(false);
        }
        let path =
            ObjectPath::new(&ApiResource::pods(), pod.text("metadata.namespace"), pod.name());
        let outcome =
            client.delete(self.awaited.index, &path, pod, PropagationPolicy::Background).await;
        let warning = match &outcome {
            Ok(()) => {
                earlier.push(pod.uid().to_owned());
                format!(
                    "deleted pod {}, which was of an earlier revision, not ready, and blocked the rollout",
                    pod.name()
                )
            }
            Err(api_error) if api_error.is_api_error() => {
                self.may_not_delete_pods = true;
                format!("cannot delete pod {}: {api_error}", pod.name())
            }
            Err(stop) => return Err(stop.clone()),
        };
        client.report.warn(Some(&self.watch.path().reference()), &warning);
        Ok(outcome.is_ok())
    }
}
