//! The applies that are known to change nothing, so that a deploy need not ask again.
//!
//! It is only in memory, and each identity has its own. What is forgotten costs one dry run.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::Value;

use crate::object::{Object, json};

/// Twice this many are kept at most, in about 4 MB.
const GENERATION: usize = 100_000;

/// A digest of all that the outcome of an apply follows from, but for the server's own settings:
/// the manifest, its manager, and the live object with the owners of its fields.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NoOp([u8; 16]);

impl NoOp {
    /// `shown` is what a diff shows of `live`. So a controller's reports make no difference, and
    /// anything else does.
    pub fn of(desired: &Value, manager: &str, live: &Value, shown: &Value) -> Self {
        let owners = live.items("metadata.managedFields").iter();
        let owners: Vec<&Value> = owners.filter(|entry| entry["subresource"] != "status").collect();
        Self(json::digest(&(desired, manager, live.uid(), shown, owners)))
    }
}

/// The newer generation, and the older.
#[derive(Default)]
pub struct NoOpCache(Mutex<[HashSet<NoOp>; 2]>);

impl NoOpCache {
    pub fn insert(&self, apply: NoOp) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(apply);
    }

    pub fn contains(&self, apply: NoOp) -> bool {
        self.0.lock().iter().any(|generation| generation.contains(&apply))
    }
}
