//! Judges each live object at a single look, and finds out why one is not ready.
//!
//! What a diagnosis cannot read is left out of it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use landfall_core::health::diagnosis::{
    self, ContainerRun, FaultTracker, Finding, Severity, Writes,
};
use landfall_core::health::{self, Health, HealthContext, RelatedObjects, Rules};
use landfall_core::job::{Diagnosis, Status};
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Object};
use landfall_engine::cluster::{Cluster, ObjectPath, Selection};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// The objects of one status whose pods and events are read.
const MOST_DIAGNOSED: usize = 50;
/// The pods or ReplicaSets of one workload.
const MOST_RELATED: usize = 500;
/// Of one namespace.
const MOST_EVENTS: usize = 2000;
const TIME_TO_READ: Duration = Duration::from_secs(2);

/// By the uid of the object that they are about.
type Events = HashMap<String, Vec<Arc<Value>>>;

/// Its texts have yet to be masked.
pub(super) struct Verdict {
    pub status: Status,
    pub message: String,
    pub diagnosis: Vec<Diagnosis>,
    /// Those that the pods read whose logs are in `diagnosis`.
    pub secrets: Vec<Value>,
    /// What a workload's pods run, if they were read.
    pub images: Option<BTreeSet<String>>,
}

impl Verdict {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            diagnosis: Vec::new(),
            secrets: Vec::new(),
            images: None,
        }
    }
}

pub(super) struct Judge<'a> {
    cluster: &'a Cluster,
    rules: &'a Rules,
    reads_logs: bool,
    diagnosed: AtomicUsize,
    /// By namespace.
    events: Mutex<HashMap<String, Option<Events>>>,
}

impl<'a> Judge<'a> {
    pub fn new(cluster: &'a Cluster, rules: &'a Rules, reads_logs: bool) -> Self {
        Self {
            cluster,
            rules,
            reads_logs,
            diagnosed: AtomicUsize::new(0),
            events: Mutex::default(),
        }
    }

    pub async fn judge(&self, object: &Arc<Value>, has_status: bool) -> Verdict {
        let context = HealthContext {
            rules: self.rules,
            stale: &[],
            has_status,
            must_complete: false,
            may_be_suspended: true,
        };
        let health = health::compute_status(object, &context).await;
        let status = match health {
            Health::Ready(_) if health.is_ready_once_applied() => {
                return Verdict::new(Status::Ready, "exists");
            }
            Health::Ready(_) => return Verdict::new(Status::Ready, health.message()),
            Health::Unreported(_) | Health::Expected(_) | Health::Unverified(_) => {
                return Verdict::new(Status::Unverified, health.message());
            }
            Health::Held(_) => Status::Held,
            Health::Progressing(_) => Status::Progressing,
            Health::Failing(_) | Health::Failed(_) => Status::Failed,
        };
        let verdict = Verdict::new(status, health.message());
        if self.diagnosed.fetch_add(1, Ordering::Relaxed) >= MOST_DIAGNOSED {
            return verdict;
        }
        Box::pin(self.diagnose(object, verdict)).await
    }

    async fn diagnose(&self, object: &Arc<Value>, mut verdict: Verdict) -> Verdict {
        let (related, has_pods) = self.related(object).await;
        if has_pods {
            let images = related.live_pods().flat_map(health::started_images);
            verdict.images = Some(images.map(str::to_owned).collect());
        }
        if object.group_kind() == object::PVC
            && verdict.status == Status::Progressing
            && !object.is_terminating()
            && diagnosis::awaits_consumer(object, self.binds_late(object).await, &related)
        {
            return Verdict::new(Status::Held, "it is bound once a pod uses it");
        }
        let now = self.cluster.now();
        let findings = FaultTracker::new(None, Writes::default()).examine(object, &related, now);
        // A Job tries again by itself, and says when it has given up.
        let is_broken = object.group_kind() != object::JOB
            && (findings.iter().any(|finding| finding.severity >= Severity::Definite)
                || related.current_pods(object).into_iter().any(|pod| health::is_stuck(pod, now)));
        if is_broken {
            verdict.status = Status::Failed;
        }
        if let Some(worst) = findings.first() {
            verdict.message += &format!("; {}", worst.diagnosis.message);
            verdict
                .message
                .extend(diagnosis::still_serving(object, &related).map(|old| format!("; {old}")));
        }
        let namespace = object.text("metadata.namespace");
        verdict.diagnosis =
            join_all(findings.into_iter().map(|finding| self.with_log(namespace, finding))).await;
        let with_logs = verdict.diagnosis.iter().filter(|entry| entry.logs.is_some());
        for pod in Vec::from_iter(with_logs.filter_map(|entry| related.pod_of(entry))) {
            verdict.secrets.extend(self.cluster.secrets_of(pod).await);
        }
        verdict
    }

    /// Also says whether it is a workload whose pods could be read.
    async fn related(&self, object: &Arc<Value>) -> (RelatedObjects, bool) {
        let namespace = object.text("metadata.namespace");
        let mut related = RelatedObjects::default();
        if namespace.is_empty() || object.group_kind() == object::SECRET {
            return (related, false);
        }
        let pods = match object.group_kind() {
            object::POD => Some(vec![Arc::clone(object)]),
            object::DEPLOYMENT | object::ROLLOUT => {
                let api = ApiResource::namespaced(object::REPLICA_SET, "v1", "replicasets");
                match self.owned_by(object, &api, std::slice::from_ref(object)).await {
                    Some(sets) => {
                        related.replica_sets = sets;
                        self.owned_by(object, &ApiResource::pods(), &related.replica_sets).await
                    }
                    None => None,
                }
            }
            kind if object::is_workload(kind) => {
                self.owned_by(object, &ApiResource::pods(), std::slice::from_ref(object)).await
            }
            _ => None,
        };
        let has_pods = pods.is_some();
        related.pods = pods.unwrap_or_default();

        let claims = ApiResource::namespaced(object::PVC, "v1", "persistentvolumeclaims");
        let names: BTreeSet<String> =
            related.pods.iter().flat_map(|pod| diagnosis::claim_names(pod)).collect();
        for name in names.iter().take(5) {
            related
                .claims
                .extend(self.get(ObjectPath::new(&claims, namespace, name)).await.map(Arc::new));
        }
        let subjects =
            [&related.pods, &related.claims, &related.replica_sets].into_iter().flatten();
        let uids = Vec::from_iter(subjects.chain([object]).map(|subject| subject.uid()));
        related.events = self.events_about(namespace, &uids).await;
        (related, has_pods)
    }

    /// The objects that a workload selects, and that belong to one of `owners`.
    async fn owned_by(
        &self,
        workload: &Value,
        api: &ApiResource,
        owners: &[Arc<Value>],
    ) -> Option<Vec<Arc<Value>>> {
        let selector = workload.at("spec.selector");
        // A ReplicationController's selector is a plain map.
        let labels =
            selector.get("matchLabels").unwrap_or(selector).as_object().into_iter().flatten();
        let labels = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
        let selection = Selection {
            labels: Some(Vec::from_iter(labels).join(",")).filter(|labels| !labels.is_empty()),
            ..Selection::all(api, workload.text("metadata.namespace"))
        };
        let is_owned = |found: &Value| {
            let mut references = found.items("metadata.ownerReferences").iter();
            references
                .any(|reference| owners.iter().any(|owner| owner.uid() == reference.text("uid")))
        };
        Some(
            self.list(&selection, MOST_RELATED)
                .await?
                .into_iter()
                .filter(is_owned)
                .map(Arc::new)
                .collect(),
        )
    }

    async fn events_about(&self, namespace: &str, uids: &[&str]) -> Option<Events> {
        let mut known = self.events.lock().await;
        if !known.contains_key(namespace) {
            let selection =
                Selection::all(&ApiResource::namespaced(("", "Event"), "v1", "events"), namespace);
            let events = self.list(&selection, MOST_EVENTS).await.map(|listed| {
                let mut events = Events::new();
                for event in listed {
                    events
                        .entry(event.text("involvedObject.uid").to_owned())
                        .or_default()
                        .push(Arc::new(event));
                }
                events
            });
            known.insert(namespace.to_owned(), events);
        }
        let events = known.get(namespace)?.as_ref()?;
        Some(
            uids.iter()
                .filter_map(|uid| Some(((*uid).to_owned(), events.get(*uid)?.clone())))
                .collect(),
        )
    }

    async fn binds_late(&self, claim: &Value) -> bool {
        let name = claim.text("spec.storageClassName");
        let classes =
            ApiResource::cluster_scoped(("storage.k8s.io", "StorageClass"), "v1", "storageclasses");
        let class = self.get(ObjectPath::new(&classes, "", name)).await;
        class.is_some_and(|class| class.text("volumeBindingMode") == "WaitForFirstConsumer")
    }

    async fn with_log(&self, namespace: &str, finding: Finding) -> Diagnosis {
        if !self.reads_logs {
            return finding.diagnosis;
        }
        let log = self.read_log(namespace, &finding).await;
        finding.with_log(log.unwrap_or_default())
    }

    async fn read_log(&self, namespace: &str, finding: &Finding) -> Option<String> {
        let Diagnosis { pod, container, .. } = &finding.diagnosis;
        let pod = ObjectPath::new(&ApiResource::pods(), namespace, pod.as_ref()?);
        let read = self.cluster.log_tail(
            &pod,
            container.as_ref()?,
            finding.log? == ContainerRun::Previous,
        );
        timeout(TIME_TO_READ, read).await.ok()?.ok().filter(|log| diagnosis::is_log(log))
    }

    async fn get(&self, path: ObjectPath) -> Option<Value> {
        if !object::is_addressable(&path.name) {
            return None;
        }
        timeout(TIME_TO_READ, self.cluster.get(&path)).await.ok()?.ok()?
    }

    async fn list(&self, selection: &Selection, most: usize) -> Option<Vec<Value>> {
        Some(
            timeout(2 * TIME_TO_READ, self.cluster.list(selection, most)).await.ok()?.ok()?.objects,
        )
    }
}
