//! Reads live objects for a plan, in one round trip.

use std::collections::HashMap;

use landfall_core::object::Key;
use parking_lot::Mutex;
use serde_json::Value;

use crate::Result;
use crate::client::{Client, Effect, default_retry_for, retry_for_overload};
use crate::cluster::{ListOf, ObjectPath};

/// The objects that were found, and those known not to exist.
#[derive(Default)]
pub(super) struct Prefetch(Mutex<HashMap<Key, Option<Value>>>);

impl Prefetch {
    pub async fn take(client: &Client, paths: Vec<&ObjectPath>) -> Self {
        let (lists, mut singles) = ListOf::cover(paths);
        singles.truncate(client.cluster.concurrency());
        let (from_lists, from_gets) = tokio::join!(
            client.for_each(0..lists.len(), |at| list(client, &lists[at])),
            client.for_each(0..singles.len(), |at| read(client, singles[at]))
        );
        let found = from_lists.into_iter().flatten().chain(from_gets.into_iter().flatten());
        Self(Mutex::new(found.collect()))
    }

    /// Uses the prefetched result only once for each object, so that a second call asks the server.
    pub async fn get(&self, client: &Client, path: &ObjectPath) -> Result<Option<Value>> {
        let listed = self.0.lock().remove(&path.key());
        match listed {
            Some(live) => Ok(live),
            None => client.get(path).await,
        }
    }
}

/// A failure is ignored, since [`Prefetch::get`] then sends the request again.
async fn read(client: &Client, path: &ObjectPath) -> Option<(Key, Option<Value>)> {
    let get = || client.cluster.get(path);
    Some((path.key(), client.request(Effect::Reads, retry_for_overload, get).await.ok()?))
}

/// A failure is ignored: each object is then read by itself, which may be allowed where a list is
/// not.
async fn list(client: &Client, list: &ListOf<'_>) -> Vec<(Key, Option<Value>)> {
    let read = || list.read(&client.cluster);
    client.request(Effect::Reads, default_retry_for, read).await.unwrap_or_default()
}
