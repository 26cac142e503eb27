//! Reads the objects around an awaited one from the shared watches.
//!
//! Whatever cannot be read, for lack of rights or of time, is left out.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{self, Address, Cluster, Feed, FeedStatus, Selection, Sighting, Subscription};
use crate::health::{Surroundings, diagnosis};
use crate::kinds::Api;
use crate::object::{self, GroupKind, Object};

/// How long one look may wait for new watches to start.
const TIME_TO_START: Duration = Duration::from_secs(2);
const MOST_DELETED_PODS: usize = 5;

/// Opens the watches that the waits for these workloads will need, so that they start meanwhile.
pub(in crate::engine) fn open_ahead<'a>(
    cluster: &Cluster,
    workloads: impl Iterator<Item = (GroupKind<'a>, &'a str)>,
) -> Vec<Arc<Feed>> {
    let mut selections = HashSet::new();
    for (kind, namespace) in workloads {
        selections.insert(Selection::all(&Api::pods(), namespace));
        if matches!(kind, object::DEPLOYMENT | object::ROLLOUT) {
            selections.insert(Selection::all(&replica_sets(), namespace));
        }
    }
    selections.into_iter().map(|selection| cluster.feed(selection)).collect()
}

fn replica_sets() -> Api {
    Api::well_known(object::REPLICA_SET, "v1", "replicasets", true)
}

pub(super) struct Related<'a> {
    cluster: &'a Cluster,
    /// By the kind's plural.
    feeds: HashMap<String, Arc<Feed>>,
    deadline: Instant,
    /// To what an owner controls, by the kind's plural and the owner's uid. Or to one object, by name.
    subscriptions: HashMap<(String, String), Subscription>,
    /// The last states of the last pods to go. They explain a Job that has deleted them.
    deleted_pods: VecDeque<Arc<Value>>,
}

impl<'a> Related<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            feeds: HashMap::new(),
            deadline: Instant::now(),
            subscriptions: HashMap::new(),
            deleted_pods: VecDeque::new(),
        }
    }

    async fn feed(&mut self, api: &Api, namespace: &str) -> Arc<Feed> {
        let feed = self.feeds.entry(api.plural.clone());
        let feed =
            Arc::clone(feed.or_insert_with(|| self.cluster.feed(Selection::all(api, namespace))));
        _ = timeout_at(self.deadline, feed.started()).await;
        feed
    }

    /// The objects of a kind that `owner` controls. [`Self::changed`] follows them from now on.
    async fn controlled_by(&mut self, owner: &Value, api: &Api) -> Vec<Arc<Value>> {
        let feed = self.feed(api, owner.text("metadata.namespace")).await;
        let subscription = self.subscriptions.entry((api.plural.clone(), owner.uid().to_owned()));
        subscription.or_insert_with(|| Arc::clone(&feed).subscribe_about(owner.uid()));
        feed.about(owner.uid())
    }

    /// One object, unless its watch is behind. [`Self::changed`] follows it from now on.
    pub async fn named(&mut self, address: &Address) -> Result<Option<Arc<Value>>, cluster::Error> {
        self.deadline = Instant::now() + TIME_TO_START;
        let Address { api, namespace, name } = address;
        let feed = self.feed(api, namespace.as_deref().unwrap_or_default()).await;
        let subscription = self.subscriptions.entry((api.plural.clone(), name.clone()));
        subscription.or_insert_with(|| Arc::clone(&feed).subscribe(name));
        match feed.status() {
            FeedStatus::Current => Ok(feed.get(name)),
            FeedStatus::Behind => Ok(None),
            FeedStatus::Unreadable(error) => Err(error),
        }
    }

    /// Returns when an object that has been looked for changes. Cancel safe.
    pub async fn changed(&mut self) {
        if self.subscriptions.is_empty() {
            return std::future::pending().await;
        }
        let next =
            self.subscriptions.values_mut().map(|subscription| Box::pin(subscription.next()));
        let (sighting, ..) = select_all(next).await;
        self.take_in(Some(sighting));
    }

    /// Reads all that has come, since one look covers it.
    fn take_in(&mut self, first: Option<Sighting>) {
        let subscriptions = self.subscriptions.values_mut();
        let waiting =
            subscriptions.flat_map(|from| std::iter::from_fn(|| from.next().now_or_never()));
        for sighting in first.into_iter().chain(waiting) {
            if let Sighting::Deleted(pod) = sighting {
                self.deleted_pods.push_front(pod);
                self.deleted_pods.truncate(MOST_DELETED_PODS);
            }
        }
    }

    /// A workload's pods and ReplicaSets.
    pub async fn pods(&mut self, workload: &Arc<Value>) -> Surroundings {
        self.deadline = Instant::now() + TIME_TO_START;
        self.take_in(None);
        let mut around = Surroundings::default();
        match workload.group_kind() {
            object::POD => around.pods = vec![Arc::clone(workload)],
            object::DEPLOYMENT | object::ROLLOUT => {
                around.replica_sets = self.controlled_by(workload, &replica_sets()).await;
                for set in &around.replica_sets {
                    around.pods.extend(self.controlled_by(set, &Api::pods()).await);
                }
            }
            object::JOB => {
                around.pods = self.controlled_by(workload, &Api::pods()).await;
                self.take_in(None);
                let listed: HashSet<String> =
                    around.pods.iter().map(|pod| pod.uid().to_owned()).collect();
                let deleted = self.deleted_pods.iter().filter(|pod| !listed.contains(pod.uid()));
                around.pods.extend(deleted.cloned());
            }
            kind if object::is_workload(kind) => {
                around.pods = self.controlled_by(workload, &Api::pods()).await;
            }
            _ => {}
        }
        around
    }

    /// The latest state of a bare Pod, if its namespace's watch has one that is newer.
    pub async fn latest(&mut self, pod: &Arc<Value>) -> Arc<Value> {
        self.deadline = Instant::now() + TIME_TO_START;
        let found = self.feed(&Api::pods(), pod.text("metadata.namespace")).await.get(pod.name());
        let newer =
            found.filter(|found| found.uid() == pod.uid() && found.version() > pod.version());
        newer.unwrap_or_else(|| Arc::clone(pod))
    }

    /// Whether what [`Self::pods`] gave is up to date. An error says why it never will be.
    pub fn has_current_pods(&self) -> Result<bool, cluster::Error> {
        let feeds = ["replicasets", "pods"].into_iter().filter_map(|plural| self.feeds.get(plural));
        let mut is_current = true;
        for feed in feeds {
            match feed.status() {
                FeedStatus::Current => {}
                FeedStatus::Behind => is_current = false,
                FeedStatus::Unreadable(error) => return Err(error),
            }
        }
        Ok(is_current)
    }

    /// All that a diagnosis needs.
    pub async fn all(&mut self, object: &Arc<Value>) -> Surroundings {
        let namespace = object.text("metadata.namespace");
        if namespace.is_empty() || object.group_kind() == object::SECRET {
            return Surroundings::default();
        }
        let mut around = self.pods(object).await;
        let claim_names: HashSet<String> =
            around.pods.iter().flat_map(|pod| diagnosis::claim_names(pod)).collect();
        if !claim_names.is_empty() {
            let api = Api::well_known(object::CLAIM, "v1", "persistentvolumeclaims", true);
            let claims = self.feed(&api, namespace).await;
            around.claims = claim_names.iter().filter_map(|name| claims.get(name)).collect();
        }
        if around.claims.iter().any(|claim| claim.has("spec.volumeName")) {
            let api = Api::well_known(object::VOLUME_ATTACHMENT, "v1", "volumeattachments", false);
            let attachments = self.feed(&api, "").await;
            let volumes = around.claims.iter().map(|claim| claim.text("spec.volumeName"));
            around.attachments = volumes.flat_map(|volume| attachments.about(volume)).collect();
        }
        let events =
            self.feed(&Api::well_known(("", "Event"), "v1", "events", true), namespace).await;
        let subjects = [&around.pods, &around.claims, &around.replica_sets].into_iter().flatten();
        let about = |subject: &Arc<Value>| (subject.uid().to_owned(), events.about(subject.uid()));
        around.events = events.has_listed().then(|| subjects.chain([object]).map(about).collect());
        around
    }
}
