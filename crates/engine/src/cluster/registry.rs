//! The configured clusters, as each caller's identity sees them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::job::Destination;
use landfall_core::rights::Identity;
use parking_lot::Mutex;

use super::{Access, Cluster, ConnectError};

/// What the configuration says of a cluster, besides how to reach it.
#[derive(Default)]
pub struct ClusterSettings {
    pub labels: BTreeMap<String, String>,
    /// The cluster that must have verified whatever is deployed to this one.
    pub require_from: Option<String>,
}

#[derive(Default)]
pub struct Clusters {
    own: BTreeMap<String, Arc<Cluster>>,
    settings: BTreeMap<String, ClusterSettings>,
    /// Each has its own caches and watches, so nothing read as one identity reaches another.
    impersonated: Mutex<HashMap<(String, Identity), Arc<Cluster>>>,
}

impl Clusters {
    pub fn add(
        &mut self,
        name: &str,
        access: &Access,
        settings: ClusterSettings,
    ) -> Result<(), ConnectError> {
        self.own.insert(name.to_owned(), Arc::new(Cluster::open(name, access)?));
        self.settings.insert(name.to_owned(), settings);
        Ok(())
    }

    pub fn settings(&self, name: &str) -> Option<&ClusterSettings> {
        self.settings.get(name)
    }

    /// Each cluster's name, with what [`Cluster::probe`] says as landfall's own user.
    pub async fn probe_all(&self, limit: Duration) -> Vec<(String, Result<String, String>)> {
        let versions =
            join_all(Vec::from_iter(self.own.values().map(|cluster| cluster.probe(limit)))).await;
        self.own.keys().cloned().zip(versions).collect()
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.own.values().map(|cluster| &cluster.destination)
    }

    pub fn get(&self, name: &str, identity: Option<&Identity>) -> Option<Arc<Cluster>> {
        let own = self.own.get(name)?;
        let Some(identity) = identity else { return Some(Arc::clone(own)) };
        let mut impersonated = self.impersonated.lock();
        let cluster = impersonated.entry((name.to_owned(), identity.clone()));
        Some(Arc::clone(cluster.or_insert_with(|| {
            let cluster =
                Cluster::over(own.destination.clone(), own.connection.impersonating(identity));
            Arc::new(Cluster { unimpersonated: Some(Arc::clone(own)), ..cluster })
        })))
    }
}
