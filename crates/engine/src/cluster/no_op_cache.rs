//! The applies that are known to change nothing, so that a deploy need not ask again.
//!
//! The cache is only in memory, and each identity has its own. A lost entry costs one dry run.

use std::collections::HashMap;

use landfall_core::object::{Object, json};
use parking_lot::Mutex;
use serde_json::Value;

use super::ObjectPath;

/// Entries in one generation. Two generations are kept, which take about 13 MB.
const GENERATION: usize = 100_000;

type Digest = [u8; 16];

#[derive(Clone, Copy)]
pub struct NoOp {
    /// A digest of the manifest as the bundle has it. Only this can be compared before the live
    /// object is read.
    pub manifest: Digest,
    /// A digest of everything that decides an apply's outcome, except the server's own settings:
    /// the body, its field manager, and the live object with the owners of its fields.
    pub apply: Digest,
}

impl NoOp {
    /// `shown` is what a diff shows of `live`. So a controller's status updates leave the digest as
    /// it is, and any other change alters it.
    pub fn of(manifest: Digest, sent: &Value, manager: &str, live: &Value, shown: &Value) -> Self {
        let owners = live.items("metadata.managedFields").iter();
        let owners: Vec<&Value> = owners.filter(|entry| entry["subresource"] != "status").collect();
        let apply = json::digest(&(sent, manager, live.uid(), shown, owners));
        Self { manifest, apply }
    }
}

/// Each object's last no-op, in the newer generation or the older.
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
