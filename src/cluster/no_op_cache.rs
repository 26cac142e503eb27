//! The applies that are known to change nothing, so that a deploy need not ask again.
//!
//! It is only in memory, and each identity has its own. What is forgotten costs one dry run.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::plan::NoOp;

/// Twice this many are kept at most, in about 4 MB.
const GENERATION: usize = 100_000;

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
