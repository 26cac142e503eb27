//! Reads live objects in one round trip: a list at a time, where that is cheaper than a request for each.

use std::collections::HashMap;

use landfall_core::object::{self, GroupKind, Key, Object};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Client, Result};
use crate::client::{Effect, default_retry_for, retry_for_overload};
use crate::cluster::{ObjectPath, Selection};

/// Fewer objects of one kind and namespace are read one by one.
const WORTH_A_LIST: usize = 8;

/// By name, since a hook that runs in two phases is asked for twice.
type Wanted<'a> = HashMap<&'a str, &'a ObjectPath>;

/// The objects that were found, and those known not to exist.
#[derive(Default)]
pub(super) struct Prefetch(Mutex<HashMap<Key, Option<Value>>>);

impl Prefetch {
    pub async fn take(client: &Client, paths: Vec<&ObjectPath>) -> Self {
        let mut groups: HashMap<Selection, Wanted<'_>> = HashMap::new();
        for path in paths {
            groups.entry(collection_of(path)).or_default().insert(&path.name, path);
        }
        let (listed, others): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(selection, wanted)| {
                wanted.len() >= WORTH_A_LIST && may_list(selection.api.group_kind())
            });
        let singles = others.into_iter().flat_map(|(_, wanted)| wanted.into_values());
        let singles: Vec<&ObjectPath> = singles.take(client.cluster.concurrency()).collect();
        let (from_lists, from_gets) = tokio::join!(
            client.for_each(0..listed.len(), |at| look_up(client, &listed[at].0, &listed[at].1)),
            client.for_each(0..singles.len(), |at| read(client, singles[at]))
        );
        let found = from_lists.into_iter().flatten().chain(from_gets.into_iter().flatten());
        Self(Mutex::new(found.collect()))
    }

    /// Answers from what has been read once for each object, so that a second read goes to the server.
    pub async fn get(&self, client: &Client, path: &ObjectPath) -> Result<Option<Value>> {
        let listed = self.0.lock().remove(&path.key());
        match listed {
            Some(live) => Ok(live),
            None => client.get(path).await,
        }
    }
}

pub(super) fn collection_of(path: &ObjectPath) -> Selection {
    Selection::all(&path.api, path.namespace.as_deref().unwrap_or_default())
}

/// A list of the others would bring other people's secrets, or megabytes of their schemas.
pub(super) fn may_list(kind: GroupKind<'_>) -> bool {
    !matches!(kind, object::SECRET | object::CRD)
}

/// A failure is left for [`Prefetch::get`] to meet.
async fn read(client: &Client, path: &ObjectPath) -> Option<(Key, Option<Value>)> {
    let get = || client.cluster.get(path);
    Some((path.key(), client.request(Effect::Reads, retry_for_overload, get).await.ok()?))
}

/// A failure is left for the objects' own requests to meet, which may be allowed where a list is not.
async fn look_up(
    client: &Client,
    selection: &Selection,
    wanted: &Wanted<'_>,
) -> Vec<(Key, Option<Value>)> {
    // The bundle may be a small part of what is there.
    let list = || client.cluster.list(selection, 2 * wanted.len());
    let Ok(listing) = client.request(Effect::Reads, default_retry_for, list).await else {
        return Vec::new();
    };
    let mut found: HashMap<String, Value> =
        listing.objects.into_iter().map(|object| (object.name().to_owned(), object)).collect();
    let is_whole = listing.version.is_some();
    let known = wanted.iter().map(|(name, path)| (path.key(), found.remove(*name)));
    known.filter(|(_, live)| is_whole || live.is_some()).collect()
}
