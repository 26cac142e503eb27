//! Dry runs that are sent while the live objects are still being read, which saves a round trip.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::Step;
use crate::cluster::{Reply, Write};
use crate::engine::Client;
use crate::engine::client::{Effect, retry_for_overload};
use crate::object::{Key, Object};

/// The answers that the server has accepted. A refusal is left for the object's own dry run to meet.
#[derive(Default)]
pub(super) struct EarlyDryRuns(Mutex<HashMap<Key, Reply>>);

impl EarlyDryRuns {
    pub async fn send(client: &Client, steps: Vec<&Step>) -> Self {
        let ask = |at: usize| {
            let Step { path, desired, manager, .. } = steps[at];
            client.request(Effect::Reads, retry_for_overload, || {
                client.cluster.dry_run(path, Write::Apply { force: true }, desired, manager)
            })
        };
        let answers = steps.iter().zip(client.for_each(0..steps.len(), ask).await);
        let accepted = answers.filter_map(|(step, answer)| Some((step.path.key(), answer.ok()?)));
        Self(Mutex::new(accepted.collect()))
    }

    /// The answer, if it is about this very body and this version of the object.
    pub fn take(&self, step: &Step, live: Option<&Value>, body: &Value) -> Option<Reply> {
        const VERSION: &str = "metadata.resourceVersion";
        let reply = self.0.lock().remove(&step.path.key())?;
        let is_same_version =
            reply.object.text(VERSION) == live.map_or("", |live| live.text(VERSION));
        (is_same_version && *body == step.desired).then_some(reply)
    }
}
