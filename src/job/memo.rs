//! What landfall remembers of a live object, whichever job or release has written it.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::object::{FieldPath, Key};

/// Old ReplicaSets and their pods have the values of earlier writes, and `kubectl rollout undo`
/// brings those back.
const MOST_EARLIER_SECRETS: usize = 100;

pub type Memos = HashMap<Key, Memo>;

/// It is stored sealed, before the write that it is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    /// The secret texts that it was written with, newest first. A Secret's own data is not among
    /// them, since that is known for what it is.
    pub secrets: Vec<String>,
    /// The fields that no diff may show.
    pub hidden: Vec<FieldPath>,
}

impl Memo {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds what a write brings. Until that has landed, the object may still be as it was.
    pub fn add(&mut self, mut secrets: Vec<String>, hidden: &[FieldPath]) {
        let mut seen = HashSet::new();
        secrets.retain(|text| seen.insert(text.clone()));
        let earlier = self.secrets.drain(..).filter(|text| !seen.contains(text));
        secrets.extend(earlier.take(MOST_EARLIER_SECRETS));
        self.secrets = secrets;

        let known = HashSet::<FieldPath>::from_iter(self.hidden.iter().cloned());
        self.hidden.extend(hidden.iter().filter(|path| !known.contains(path)).cloned());
    }
}
