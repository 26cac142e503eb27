//! The applies that are known to change nothing, so that a deploy need not ask again.
//!
//! It is only in memory, and each identity has its own. What is forgotten costs one dry run.

use std::collections::HashMap;

use landfall_core::object::{Object, json};
use parking_lot::Mutex;
use serde_json::Value;

use super::ObjectPath;

/// Twice this many are kept at most, in about 13 MB.
const GENERATION: usize = 100_000;

type Digest = [u8; 16];

#[derive(Clone, Copy)]
pub struct NoOp {
    /// Of the manifest as the bundle has it. Before the live object is read, only this can be compared.
    pub manifest: Digest,
    /// Of all that the outcome of an apply follows from, but for the server's own settings: what is
    /// sent, its manager, and the live object with the owners of its fields.
    pub apply: Digest,
}

impl NoOp {
    /// `shown` is what a diff shows of `live`. So a controller's reports make no difference, and
    /// anything else does.
    pub fn of(manifest: Digest, sent: &Value, manager: &str, live: &Value, shown: &Value) -> Self {
        let owners = live.items("metadata.managedFields").iter();
        let owners: Vec<&Value> = owners.filter(|entry| entry["subresource"] != "status").collect();
        let apply = json::digest(&(sent, manager, live.uid(), shown, owners));
        Self { manifest, apply }
    }
}

/// The last one of each object, in the newer generation or the older.
#[derive(Default)]
pub struct NoOpCache(Mutex<[HashMap<Digest, NoOp>; 2]>);

fn key(ObjectPath { api, namespace, name }: &ObjectPath) -> Digest {
    json::digest(&(api.group_kind(), namespace, name))
}

impl NoOpCache {
    pub fn insert(&self, path: &ObjectPath, no_op: NoOp) {
        let key = key(path);
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(key, no_op);
    }

    pub fn get(&self, path: &ObjectPath) -> Option<NoOp> {
        let key = key(path);
        self.0.lock().iter().find_map(|generation| generation.get(&key).copied())
    }
}
