//! Reads the objects around an awaited one from the shared watches.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use landfall_core::health::RelatedObjects;
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Object};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::Result;
use crate::cluster::{
    self, Cluster, Informer, InformerStatus, ObjectPath, PodSelector, Selection, Subscription,
    WatchEvent,
};
use crate::evidence::{self, Events, Finder};

/// How long one lookup may wait for new watches to start.
const TIME_TO_START: Duration = Duration::from_secs(2);
const MOST_DELETED_PODS: usize = 5;
/// The plurals of the kinds that are watched by a workload's selector.
const CONTROLLED: [&str; 2] = ["replicasets", "pods"];

pub(super) struct Related<'a> {
    cluster: &'a Cluster,
    /// By the kind's plural.
    informers: HashMap<String, Arc<Informer>>,
    /// What the informers of pods and ReplicaSets cover.
    selector: PodSelector,
    deadline: Instant,
    /// Keyed by the kind's plural, and by an owner's uid (for all that it controls) or one object's
    /// name.
    subscriptions: HashMap<(String, String), Subscription>,
    /// The final states of the most recently deleted pods. They explain the failure of a Job that
    /// has deleted its pods.
    deleted_pods: VecDeque<Arc<Value>>,
}

impl<'a> Related<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            informers: HashMap::new(),
            selector: PodSelector::default(),
            deadline: Instant::now(),
            subscriptions: HashMap::new(),
            deleted_pods: VecDeque::new(),
        }
    }

    async fn informer(&mut self, api: &ApiResource, namespace: &str) -> Arc<Informer> {
        let informer = self.informers.entry(api.plural.clone()).or_insert_with(|| {
            if CONTROLLED.contains(&api.plural.as_str()) {
                self.cluster.informer_covering(api, namespace, &self.selector)
            } else {
                self.cluster.informer(Selection::all(api, namespace))
            }
        });
        let informer = Arc::clone(informer);
        _ = timeout_at(self.deadline, informer.started()).await;
        informer
    }

    /// One object, unless its watch is behind. [`Self::changed`] follows it from now on.
    pub async fn named(&mut self, path: &ObjectPath) -> Result<Option<Arc<Value>>, cluster::Error> {
        self.deadline = Instant::now() + TIME_TO_START;
        let ObjectPath { api, namespace, name } = path;
        let informer = self.informer(api, namespace.as_deref().unwrap_or_default()).await;
        let subscription = self.subscriptions.entry((api.plural.clone(), name.clone()));
        subscription.or_insert_with(|| Arc::clone(&informer).subscribe(name));
        match informer.status() {
            InformerStatus::Current => Ok(informer.get(name)),
            InformerStatus::Behind => Ok(None),
            InformerStatus::Unreadable(error) => Err(error),
        }
    }

    /// Returns when an object that has been looked for changes. Cancel safe.
    pub async fn changed(&mut self) {
        if self.subscriptions.is_empty() {
            return std::future::pending().await;
        }
        let next =
            self.subscriptions.values_mut().map(|subscription| Box::pin(subscription.next()));
        let (event, ..) = select_all(next).await;
        self.take_in(Some(event));
    }

    /// Drains the queued events, since one diagnosis covers them all.
    fn take_in(&mut self, first: Option<WatchEvent>) {
        let subscriptions = self.subscriptions.values_mut();
        let waiting =
            subscriptions.flat_map(|from| std::iter::from_fn(|| from.next().now_or_never()));
        for event in first.into_iter().chain(waiting) {
            if let WatchEvent::Deleted(pod) = event {
                self.deleted_pods.push_front(pod);
                self.deleted_pods.truncate(MOST_DELETED_PODS);
            }
        }
    }

    /// A workload's pods and ReplicaSets.
    pub async fn pods(&mut self, workload: &Arc<Value>) -> RelatedObjects {
        self.deadline = Instant::now() + TIME_TO_START;
        self.take_in(None);
        // The wait for a Canary moves on from its target to its primary.
        let selector = PodSelector::of(workload);
        if selector != self.selector {
            self.selector = selector;
            self.informers.retain(|plural, _| !CONTROLLED.contains(&plural.as_str()));
            self.subscriptions.retain(|(plural, _), _| !CONTROLLED.contains(&plural.as_str()));
        }
        let mut related = evidence::pods_of(self, workload).await;
        if workload.group_kind() == object::JOB {
            self.take_in(None);
            let listed: HashSet<String> =
                related.pods.iter().map(|pod| pod.uid().to_owned()).collect();
            let deleted = self.deleted_pods.iter().filter(|pod| !listed.contains(pod.uid()));
            related.pods.extend(deleted.cloned());
        }
        related
    }

    /// The latest state of a bare Pod, if its namespace's watch has one that is newer.
    pub async fn latest(&mut self, pod: &Arc<Value>) -> Arc<Value> {
        self.deadline = Instant::now() + TIME_TO_START;
        let found = self
            .informer(&ApiResource::pods(), pod.text("metadata.namespace"))
            .await
            .get(pod.name());
        let newer =
            found.filter(|found| found.uid() == pod.uid() && found.version() > pod.version());
        newer.unwrap_or_else(|| Arc::clone(pod))
    }

    /// Whether what [`Self::pods`] gave is up to date. An error says why it never will be.
    pub fn has_current_pods(&self) -> Result<bool, cluster::Error> {
        let informers = CONTROLLED.into_iter().filter_map(|plural| self.informers.get(plural));
        let mut is_current = true;
        for informer in informers {
            match informer.status() {
                InformerStatus::Current => {}
                InformerStatus::Behind => is_current = false,
                InformerStatus::Unreadable(error) => return Err(error),
            }
        }
        Ok(is_current)
    }

    /// All that a diagnosis needs.
    pub async fn all(&mut self, object: &Arc<Value>) -> RelatedObjects {
        if !evidence::has_surroundings(object) {
            return RelatedObjects::default();
        }
        let mut related = self.pods(object).await;
        evidence::add_volumes_and_events(self, object, &mut related).await;
        related
    }
}

impl Finder for Related<'_> {
    /// [`Self::changed`] follows the objects from now on.
    async fn controlled(
        &mut self,
        workload: &Value,
        api: &ApiResource,
        owners: &[Arc<Value>],
    ) -> Vec<Arc<Value>> {
        let mut found = Vec::new();
        for owner in owners {
            let informer = self.informer(api, workload.text("metadata.namespace")).await;
            let subscription =
                self.subscriptions.entry((api.plural.clone(), owner.uid().to_owned()));
            subscription.or_insert_with(|| Arc::clone(&informer).subscribe_about(owner.uid()));
            found.extend(informer.about(owner.uid()));
        }
        found
    }

    async fn claims(
        &mut self,
        api: &ApiResource,
        namespace: &str,
        names: &BTreeSet<String>,
    ) -> Vec<Arc<Value>> {
        let claims = self.informer(api, namespace).await;
        names.iter().filter_map(|name| claims.get(name)).collect()
    }

    async fn attachments(&mut self, api: &ApiResource, volumes: &[&str]) -> Vec<Arc<Value>> {
        let attachments = self.informer(api, "").await;
        volumes.iter().flat_map(|volume| attachments.about(volume)).collect()
    }

    async fn events(
        &mut self,
        api: &ApiResource,
        namespace: &str,
        uids: &[&str],
    ) -> Option<Events> {
        let events = self.informer(api, namespace).await;
        let about = |uid: &&str| ((*uid).to_owned(), events.about(uid));
        events.has_listed().then(|| uids.iter().map(about).collect())
    }
}
