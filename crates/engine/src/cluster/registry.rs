//! The configured clusters, as each caller's identity sees them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::effect::EffectKinds;
use landfall_core::job::Destination;
use landfall_core::rights::Identity;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Access, Cluster, ConnectError};

/// What the configuration says of a cluster, besides how to reach it.
#[derive(Clone, Default)]
pub struct ClusterSettings {
    pub labels: BTreeMap<String, String>,
    /// The cluster that must have verified whatever is deployed to this one.
    pub require_from: Option<String>,
    /// The effects for which someone other than its caller must approve a plan.
    pub approval_for: EffectKinds,
}

#[derive(Default)]
pub struct Clusters(watch::Sender<BTreeMap<String, Configured>>);

struct Configured {
    access: Access,
    settings: ClusterSettings,
    connections: Arc<Connections>,
}

struct Connections {
    own: Arc<Cluster>,
    /// Each has its own caches and watches, so nothing read as one identity reaches another.
    impersonated: Mutex<HashMap<Identity, Arc<Cluster>>>,
}

impl Clusters {
    /// Takes all of these, or none. A cluster that is as before keeps its caches and watches, and a
    /// running job keeps the cluster that it has.
    pub fn replace(
        &self,
        wanted: impl IntoIterator<Item = (String, Access, ClusterSettings)>,
    ) -> Result<(), (String, ConnectError)> {
        let mut all = BTreeMap::new();
        for (name, access, settings) in wanted {
            let connections =
                self.connect(&name, &access).map_err(|error| (name.clone(), error))?;
            all.insert(name, Configured { access, settings, connections });
        }
        self.0.send_replace(all);
        Ok(())
    }

    fn connect(&self, name: &str, access: &Access) -> Result<Arc<Connections>, ConnectError> {
        let known = self
            .0
            .borrow()
            .get(name)
            .filter(|it| it.access == *access)
            .map(|it| Arc::clone(&it.connections));
        // With its context spelt out, so that `kubectl config use-context` moves no cluster.
        let opened =
            Cluster::open(name, known.as_ref().map_or(access, |it| &it.own.connection.access))?;
        let Some(known) = known.filter(|known| known.own.destination == opened.destination) else {
            tracing::info!(
                cluster = name,
                server = opened.destination.server,
                "cluster configured"
            );
            return Ok(Arc::new(Connections {
                own: Arc::new(opened),
                impersonated: Mutex::default(),
            }));
        };
        // A cluster that is rebuilt at its address has new certificates.
        let others = known.impersonated.lock();
        others.values().chain([&known.own]).for_each(|cluster| cluster.connection.discard_client());
        drop(others);
        Ok(known)
    }

    /// Waits for the next [`Self::replace`].
    pub fn replaced(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.0.subscribe();
        async move { _ = changes.changed().await }
    }

    pub fn settings(&self, name: &str) -> Option<ClusterSettings> {
        self.0.borrow().get(name).map(|cluster| cluster.settings.clone())
    }

    /// Each cluster's name, with what [`Cluster::probe`] says as landfall's own user.
    pub async fn probe_all(&self, limit: Duration) -> Vec<(String, Result<String, String>)> {
        let all = Vec::from_iter(self.names().into_iter().filter_map(|name| self.get(&name, None)));
        let versions =
            join_all(Vec::from_iter(all.iter().map(|cluster| cluster.probe(limit)))).await;
        all.iter().map(|cluster| cluster.destination.cluster.clone()).zip(versions).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.0.borrow().keys().cloned().collect()
    }

    pub fn destination(&self, name: &str) -> Option<Destination> {
        Some(self.0.borrow().get(name)?.connections.own.destination.clone())
    }

    pub fn get(&self, name: &str, identity: Option<&Identity>) -> Option<Arc<Cluster>> {
        let connections = Arc::clone(&self.0.borrow().get(name)?.connections);
        let Connections { own, impersonated } = &*connections;
        let Some(identity) = identity else { return Some(Arc::clone(own)) };
        let mut impersonated = impersonated.lock();
        Some(Arc::clone(impersonated.entry(identity.clone()).or_insert_with(|| {
            let cluster =
                Cluster::over(own.destination.clone(), own.connection.impersonating(identity));
            Arc::new(Cluster { unimpersonated: Some(Arc::clone(own)), ..cluster })
        })))
    }
}
