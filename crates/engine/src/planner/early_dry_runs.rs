//! Dry runs that are sent while the live objects are still being read, which saves a round trip.

use std::collections::HashMap;

use landfall_core::object::{Key, Object};
use parking_lot::Mutex;
use serde_json::Value;

use super::Step;
use crate::client::{Effect, retry_for_overload};
use crate::cluster::{Reply, Write};
use crate::{Client, Error, Result};

/// The server's answers. Transient failures are dropped, so that the object's own dry run tries
/// again.
#[derive(Default)]
pub(super) struct EarlyDryRuns(Mutex<HashMap<Key, Result<Reply>>>);

impl EarlyDryRuns {
    pub async fn send(client: &Client, steps: Vec<&Step>) -> Self {
        let ask = |at: usize| {
            let Step { path, desired, manager, .. } = steps[at];
            client.request(Effect::Reads, retry_for_overload, || {
                client.cluster.dry_run(path, Write::Apply { force: true }, desired, manager)
            })
        };
        let answers = steps.iter().zip(client.for_each(0..steps.len(), ask).await);
        let lasting = answers.filter(|(_, answer)| match answer {
            Err(Error::Api(api_error)) => api_error.transient().is_none(),
            other => other.is_ok(),
        });
        Self(Mutex::new(lasting.map(|(step, answer)| (step.path.key(), answer)).collect()))
    }

    /// The answer, if it is about this very body and this version of the object.
    pub fn take(&self, step: &Step, live: Option<&Value>, body: &Value) -> Option<Result<Reply>> {
        const VERSION: &str = "metadata.resourceVersion";
        let answer = self.0.lock().remove(&step.path.key())?;
        let holds = match (&answer, live) {
            (Ok(reply), _) => {
                reply.object.text(VERSION) == live.map_or("", |live| live.text(VERSION))
            }
            // A refusal names no resourceVersion, so it may be outdated. One about invalid fields
            // can lead to a replace, so it is not trusted.
            (Err(Error::Api(api_error)), Some(_)) => api_error.invalid_fields().is_empty(),
            (Err(_), _) => true,
        };
        (holds && *body == step.desired).then_some(answer)
    }
}
