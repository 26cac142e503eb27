//! Finds the Argo Rollout or Flagger Canary that drives a workload, in the bundle or in the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::health::delivery::{self, DRIVERS};
use landfall_core::job::Pair;
use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::object::{self, GroupKind, Key, Object, ObjectRef};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{Client, Result};
use crate::cluster::{ObjectPath, Selection};

#[derive(Clone)]
pub(super) struct Driver {
    /// As it will be once the job has written.
    pub wanted: Value,
    pub live: Option<Value>,
}

type Listed = Arc<Vec<Value>>;

#[derive(Default)]
pub(super) struct Drivers {
    bundled: Vec<Value>,
    /// The drivers that the job will prune. Their targets are treated as having no driver.
    leaving: Vec<Key>,
    /// By namespace, and by whether discovery was refreshed for the list.
    live: Mutex<HashMap<(String, bool), Listed>>,
}

impl Drivers {
    /// `pruned` are the release's objects that go unless they are among `bundled`.
    pub fn new<'a>(
        bundled: impl Iterator<Item = &'a Value>,
        pruned: impl Iterator<Item = &'a ObjectRef>,
    ) -> Self {
        let bundled = bundled.filter(|object| DRIVERS.contains(&object.group_kind()));
        let pruned = pruned.filter(|object| DRIVERS.contains(&object.group_kind()));
        Self {
            bundled: bundled.cloned().collect(),
            leaving: pruned.map(ObjectRef::key).collect(),
            ..Self::default()
        }
    }

    /// The driver of a workload. `is_idle` says that it has been scaled to zero, as drivers do.
    pub async fn find(
        &self,
        client: &Client,
        workload: &Value,
        is_idle: bool,
    ) -> Result<Option<Driver>> {
        if !delivery::TARGETS.contains(&workload.group_kind()) {
            return Ok(None);
        }
        let key = |object: &Value| ObjectRef::of(object).key();
        let drives = |driver: &&Value| {
            delivery::target_of(driver).is_some_and(|target| target.key() == key(workload))
        };
        let live = self.in_namespace(client, workload.text("metadata.namespace"), is_idle).await?;
        let stays = |driver: &&Value| {
            let is_rewritten = self.bundled.iter().any(|bundled| key(bundled) == key(driver));
            !is_rewritten && !driver.is_terminating() && !self.leaving.contains(&key(driver))
        };
        let wanted = self.bundled.iter().chain(live.iter().filter(stays)).find(drives);
        Ok(wanted.map(|wanted| Driver {
            wanted: wanted.clone(),
            live: live.iter().find(|live| key(live) == key(wanted)).cloned(),
        }))
    }

    async fn in_namespace(&self, client: &Client, namespace: &str, afresh: bool) -> Result<Listed> {
        let mut known = self.live.lock().await;
        let slot = (namespace.to_owned(), afresh);
        if let Some(drivers) = known.get(&slot) {
            return Ok(Arc::clone(drivers));
        }
        // The cached discovery may be older than the driver's CRD.
        let serves_all =
            |discovery: &Discovery| DRIVERS.iter().all(|kind| discovery.preferred(*kind).is_some());
        let discovery = client.discovery(|discovery| !afresh || serves_all(discovery)).await?;
        let apis = DRIVERS.iter().filter_map(|kind| discovery.preferred(*kind));
        let selections: Vec<Selection> = apis.map(|api| Selection::all(api, namespace)).collect();
        let lists = selections.iter().map(|selection| client.list_if_allowed(selection));
        let drivers = Arc::new(futures::future::try_join_all(lists).await?.concat());
        known.insert(slot, Arc::clone(&drivers));
        Ok(drivers)
    }
}

/// A driver and its target, with no information yet about earlier runs.
pub(super) fn pair_of(driver: &Value) -> Option<Pair> {
    Some(Pair {
        driver: ObjectRef::of(driver),
        target: delivery::target_of(driver)?,
        replaced_run: None,
        stale: Vec::new(),
    })
}

/// Where a pair's driver or target is served.
pub(super) fn path_of(paired: &ObjectRef) -> ObjectPath {
    let kind: GroupKind<'_> = paired.group_kind();
    let plural = match kind {
        object::ROLLOUT => "rollouts",
        object::CANARY => "canaries",
        object::DAEMON_SET => "daemonsets",
        _ => "deployments",
    };
    let api =
        ApiResource::namespaced(kind, object::split_api_version(&paired.api_version).1, plural);
    ObjectPath::new(&api, paired.namespace.as_deref().unwrap_or_default(), &paired.name)
}
