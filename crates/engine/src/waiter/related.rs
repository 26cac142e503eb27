//! Reads the objects around an awaited one from the shared watches.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use landfall_core::health::{Gap, RelatedObjects};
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

pub(super) struct Related<'a> {
    cluster: &'a Cluster,
    /// By what was asked for, which an informer may have more than.
    informers: HashMap<Selection, Arc<Informer>>,
    /// The selections of pods and ReplicaSets that the current lookup has needed.
    needed: HashSet<Selection>,
    deadline: Instant,
    /// Keyed by the selection, and by an owner's uid (for all that it owns) or one object's name.
    subscriptions: HashMap<(Selection, String), Subscription>,
    /// The final states of the most recently deleted pods. They explain the failure of a Job that
    /// has deleted its pods.
    deleted_pods: VecDeque<Arc<Value>>,
    /// The last that were read. `None` for a kind whose dependents are not followed.
    dependents: Option<Vec<Arc<Value>>>,
}

impl<'a> Related<'a> {
    pub fn new(cluster: &'a Cluster, follows_dependents: bool) -> Self {
        Self {
            cluster,
            informers: HashMap::new(),
            needed: HashSet::new(),
            deadline: Instant::now(),
            subscriptions: HashMap::new(),
            deleted_pods: VecDeque::new(),
            dependents: follows_dependents.then(Vec::new),
        }
    }

    fn open(&mut self, selection: &Selection) -> Arc<Informer> {
        let entry = self.informers.entry(selection.clone());
        Arc::clone(entry.or_insert_with(|| self.cluster.informer(selection.clone())))
    }

    async fn informer(&mut self, selection: &Selection) -> Arc<Informer> {
        let informer = self.open(selection);
        _ = timeout_at(self.deadline, informer.started()).await;
        informer
    }

    /// One object, unless its watch is behind. [`Self::changed`] follows it from now on.
    pub async fn named(&mut self, path: &ObjectPath) -> Result<Option<Arc<Value>>, cluster::Error> {
        self.deadline = Instant::now() + TIME_TO_START;
        let ObjectPath { api, namespace, name } = path;
        let selection = Selection::all(api, namespace.as_deref().unwrap_or_default());
        let informer = self.informer(&selection).await;
        let subscription = self.subscriptions.entry((selection, name.clone()));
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

    /// A workload's pods and ReplicaSets, or a custom resource's dependents and theirs.
    pub async fn pods(&mut self, workload: &Arc<Value>) -> RelatedObjects {
        self.deadline = Instant::now() + TIME_TO_START;
        self.take_in(None);
        self.needed.clear();
        let mut related = match self.dependents.clone() {
            Some(known) => {
                Box::pin(evidence::dependents_of(self.cluster, self, workload, &known)).await
            }
            None => evidence::pods_of(self, workload).await,
        };
        if let Some(known) = &mut self.dependents {
            known.clone_from(&related.dependents);
        }
        // Dependents come and go, and the wait for a Canary moves on from its target to its primary.
        let stays =
            |selection: &Selection| selection.labels.is_none() || self.needed.contains(selection);
        self.informers.retain(|selection, _| stays(selection));
        self.subscriptions.retain(|(selection, _), _| stays(selection));
        related.gap = related.gap.or_else(|| self.gap_in_pods());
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
        let pods = Selection::all(&ApiResource::pods(), pod.text("metadata.namespace"));
        let found = self.informer(&pods).await.get(pod.name());
        let newer =
            found.filter(|found| found.uid() == pod.uid() && found.version() > pod.version());
        newer.unwrap_or_else(|| Arc::clone(pod))
    }

    /// Why the watches of pods and ReplicaSets are not up to date. A refusal comes first.
    fn gap_in_pods(&self) -> Option<Gap> {
        let is_of_pods = |selection: &Selection| {
            !selection.only_links
                && matches!(selection.api.group_kind(), object::POD | object::REPLICA_SET)
        };
        let informers = self.informers.iter().filter(|(selection, _)| is_of_pods(selection));
        let gaps = informers.filter_map(|(_, informer)| evidence::gap_in(informer));
        gaps.min_by_key(|gap| *gap == Gap::Behind)
    }

    /// All that a diagnosis needs.
    pub async fn all(&mut self, object: &Arc<Value>) -> RelatedObjects {
        let mut related = self.pods(object).await;
        evidence::add_volumes_and_events(self, object, &mut related).await;
        related
    }
}

impl Finder for Related<'_> {
    const WATCHES: bool = true;

    async fn links(&mut self, selections: &[Selection]) -> Vec<Arc<Informer>> {
        let informers = Vec::from_iter(selections.iter().map(|selection| self.open(selection)));
        for informer in &informers {
            _ = timeout_at(self.deadline, informer.started()).await;
        }
        informers
    }

    /// [`Self::changed`] follows the objects from now on.
    async fn controlled(
        &mut self,
        workload: &Value,
        api: &ApiResource,
        owners: &[Arc<Value>],
    ) -> Vec<Arc<Value>> {
        let (selector, namespace) =
            (PodSelector::of(workload), workload.text("metadata.namespace"));
        let selection =
            Selection { labels: Some(selector.text()), ..Selection::all(api, namespace) };
        self.needed.insert(selection.clone());
        let mut found = Vec::new();
        for owner in owners {
            let covering = || self.cluster.informer_covering(api, namespace, &selector);
            self.informers.entry(selection.clone()).or_insert_with(covering);
            let informer = self.informer(&selection).await;
            let subscription =
                self.subscriptions.entry((selection.clone(), owner.uid().to_owned()));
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
        let claims = self.informer(&Selection::all(api, namespace)).await;
        names.iter().filter_map(|name| claims.get(name)).collect()
    }

    async fn attachments(&mut self, api: &ApiResource, volumes: &[&str]) -> Vec<Arc<Value>> {
        let attachments = self.informer(&Selection::all(api, "")).await;
        volumes.iter().flat_map(|volume| attachments.about(volume)).collect()
    }

    async fn events(
        &mut self,
        api: &ApiResource,
        namespace: &str,
        uids: &[&str],
    ) -> Option<Events> {
        let events = self.informer(&Selection::all(api, namespace)).await;
        let about = |uid: &&str| ((*uid).to_owned(), events.about(uid));
        events.has_listed().then(|| uids.iter().map(about).collect())
    }
}
