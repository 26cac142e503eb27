//! Lists a wide bundle's live objects in a task of its own, while the job prepares its plan.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use landfall_core::heavy;
use landfall_core::manifest::Manifest;
use landfall_core::object::{self, Key};
use landfall_core::plan::BundleDependencies;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::Planner;
use crate::Result;
use crate::cluster::{ObjectPath, Selection};
use crate::prefetch::{self, Prefetch};

/// With fewer objects of one kind and namespace, preparing takes too little time to matter.
const MANY: usize = 200;
/// A plan that was held up for longer reads its objects again.
const FRESHNESS: Duration = Duration::from_secs(1);

pub struct EarlyLists {
    began: Instant,
    keys: HashSet<Key>,
    /// It has one task, which ends if this is dropped.
    task: JoinSet<Prefetch>,
}

impl Planner<'_> {
    pub async fn begin_lists(
        &self,
        manifests: &[Manifest],
        bundle_size: usize,
    ) -> Result<Option<EarlyLists>> {
        if manifests.len() < MANY {
            return Ok(None);
        }
        let mut groups: HashMap<Selection, Vec<ObjectPath>> = HashMap::new();
        for mapping in self.resolver.resolve(manifests).await? {
            let kind = mapping.path.api.group_kind();
            // The bundle's own CRDs decide in which version a custom resource is read.
            if mapping.unknown.is_none()
                && object::is_built_in(kind.0)
                && prefetch::may_list(kind)
                && !BundleDependencies::is_prerequisite(kind)
            {
                groups
                    .entry(prefetch::collection_of(&mapping.path))
                    .or_default()
                    .push(mapping.path);
            }
        }
        let paths: Vec<ObjectPath> =
            groups.into_values().filter(|paths| paths.len() >= MANY).flatten().collect();
        let keys = paths.iter().map(ObjectPath::key).collect();
        let client = self.client.clone();
        let list = async move { Prefetch::take(&client, paths.iter().collect()).await };
        let mut task = JoinSet::new();
        task.spawn(heavy::run(list, move || bundle_size).in_current_span());
        Ok(Some(EarlyLists { began: Instant::now(), keys, task }))
    }
}

impl EarlyLists {
    pub(super) fn is_fresh(&self) -> bool {
        self.began.elapsed() < FRESHNESS
    }

    pub(super) fn covers(&self, path: &ObjectPath) -> bool {
        self.keys.contains(&path.key())
    }

    /// What is missing from the result is read one by one.
    pub(super) async fn finish(mut self) -> Option<Prefetch> {
        self.task.join_next().await?.ok()
    }
}
