//! Gathers what a diagnosis needs from the shared watches, and reports what it finds.
//!
//! Whatever cannot be read, for lack of rights or of time, only leaves a detail out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::{Address, Feed, Selection};
use crate::engine::{Result, Run};
use crate::health::diagnosis::{self, Examiner, Finding, Severity, Surroundings};
use crate::job::Diagnosis;
use crate::kinds::Api;
use crate::object::{self, GroupKind, Object};

/// How long one look may wait for new watches to start, and then for logs.
const PATIENCE: Duration = Duration::from_secs(2);

type Kind = (GroupKind<'static>, &'static str, bool);
const PODS: Kind = (object::POD, "pods", true);
const REPLICA_SETS: Kind = (object::REPLICA_SET, "replicasets", true);
const CLAIMS: Kind = (object::CLAIM, "persistentvolumeclaims", true);
const EVENTS: Kind = (("", "Event"), "events", true);
const ATTACHMENTS: Kind = (object::VOLUME_ATTACHMENT, "volumeattachments", false);
const STORAGE_CLASSES: Kind = (("storage.k8s.io", "StorageClass"), "storageclasses", false);

fn api((kind, plural, namespaced): Kind) -> Api {
    Api::well_known(kind, "v1", plural, namespaced)
}

#[derive(Default)]
pub(super) struct Case {
    /// The worst finding.
    pub cause: Option<String>,
    /// The same, if it ends the wait.
    pub fatal: Option<String>,
    pub still_serving: Option<String>,
}

pub(super) struct Detective<'a> {
    run: &'a Run,
    index: usize,
    /// Whether a fault may end the wait. One for a mere condition has no use for healthy pods.
    may_fail: bool,
    examiner: Examiner,
    feeds: HashMap<&'static str, Arc<Feed>>,
    deadline: Instant,
    reported: Vec<Diagnosis>,
    told: HashSet<String>,
    binds_late: Option<bool>,
}

impl<'a> Detective<'a> {
    pub fn new(run: &'a Run, index: usize, may_fail: bool) -> Self {
        Self {
            run,
            index,
            may_fail,
            examiner: Examiner::new(run.options().fail_fast()),
            feeds: HashMap::new(),
            deadline: Instant::now(),
            reported: Vec::new(),
            told: HashSet::new(),
            binds_late: None,
        }
    }

    /// Reports what is wrong with an object. A `closing` look also gives the ordinary and fresh logs.
    pub async fn investigate(&mut self, object: &Arc<Value>, closing: bool) -> Case {
        let around = self.gather(object).await;
        let mut findings = self.examiner.examine(object, &around, Timestamp::now());
        findings.retain(|finding| closing || finding.severity > Severity::Ordinary);
        let fatal =
            findings.first().filter(|worst| self.may_fail && worst.severity == Severity::Fatal);
        let fatal = fatal.map(|worst| worst.diagnosis.message.clone());

        let namespace = object.text("metadata.namespace");
        let with_logs: Vec<_> = findings
            .into_iter()
            .map(|finding| self.add_logs(namespace, finding, closing))
            .collect();
        let diagnosis = join_all(with_logs).await;
        // The pods of a Job that deletes itself may be gone by the last look.
        if diagnosis != self.reported && !(closing && diagnosis.is_empty()) {
            let mut news = diagnosis
                .iter()
                .filter(|entry| !closing && self.told.insert(gist(entry)))
                .map(|entry| entry.message.as_str());
            let first = news.next();
            news.for_each(drop);
            self.run.report.diagnose(self.index, diagnosis.clone(), first);
            self.reported = diagnosis;
        }
        Case {
            cause: self.reported.first().map(|worst| worst.message.clone()),
            fatal,
            still_serving: diagnosis::still_serving(object, &around),
        }
    }

    async fn add_logs(&self, namespace: &str, finding: Finding, closing: bool) -> Diagnosis {
        let Finding { mut diagnosis, log, .. } = finding;
        let (Some(run), Some(pod), Some(container)) = (log, &diagnosis.pod, &diagnosis.container)
        else {
            return diagnosis;
        };
        let earlier = self.reported.iter().find(|earlier| {
            (&earlier.pod, &earlier.container) == (&diagnosis.pod, &diagnosis.container)
        });
        let mut logs = earlier.and_then(|earlier| earlier.logs.clone());
        if closing || earlier.is_none_or(|earlier| earlier.reason != diagnosis.reason) {
            let pod = Address::new(&api(PODS), namespace, pod);
            let fetched = timeout(
                PATIENCE,
                self.run.cluster.log_tail(&pod, container, run == diagnosis::Run::Previous),
            )
            .await;
            logs = fetched.ok().and_then(Result::ok).filter(|logs| !logs.is_empty()).or(logs);
        }
        diagnosis.logs = logs;
        diagnosis
    }

    async fn feed(&mut self, kind: Kind, namespace: &str) -> Arc<Feed> {
        let feed = self
            .feeds
            .entry(kind.1)
            .or_insert_with(|| self.run.cluster.feed(Selection::all(&api(kind), namespace)));
        let feed = Arc::clone(feed);
        _ = timeout_at(self.deadline, feed.started()).await;
        feed
    }

    pub async fn pods_of(&mut self, owner: &Value) -> Vec<Arc<Value>> {
        self.deadline = Instant::now() + PATIENCE;
        self.feed(PODS, owner.text("metadata.namespace")).await.about(owner.uid())
    }

    async fn gather(&mut self, object: &Arc<Value>) -> Surroundings {
        let (mut around, namespace) = (Surroundings::default(), object.text("metadata.namespace"));
        if namespace.is_empty() || object.group_kind() == object::SECRET {
            return around;
        }
        self.deadline = Instant::now() + PATIENCE;
        match object.group_kind() {
            object::POD => around.pods = vec![Arc::clone(object)],
            object::DEPLOYMENT => {
                around.replica_sets = self.feed(REPLICA_SETS, namespace).await.about(object.uid());
                let pods = self.feed(PODS, namespace).await;
                around.pods =
                    around.replica_sets.iter().flat_map(|set| pods.about(set.uid())).collect();
            }
            kind if object::is_workload(kind) => around.pods = self.pods_of(object).await,
            _ => {}
        }
        let claim_names: HashSet<String> =
            around.pods.iter().flat_map(|pod| diagnosis::claim_names(pod)).collect();
        if !claim_names.is_empty() {
            let claims = self.feed(CLAIMS, namespace).await;
            around.claims = claim_names.iter().filter_map(|name| claims.get(name)).collect();
        }
        if around.claims.iter().any(|claim| claim.has("spec.volumeName")) {
            let attachments = self.feed(ATTACHMENTS, "").await;
            around.attachments = around
                .claims
                .iter()
                .flat_map(|claim| attachments.about(claim.text("spec.volumeName")))
                .collect();
        }
        let events = self.feed(EVENTS, namespace).await;
        let subjects = around.pods.iter().chain(&around.claims).chain([object]);
        around.events = subjects
            .map(|subject| (subject.uid().to_owned(), events.about(subject.uid())))
            .collect();
        around
    }

    /// Whether a claim is pending only because no pod uses it. Its class or its events can tell.
    pub async fn awaits_consumer(&mut self, claim: &Arc<Value>) -> Result<bool> {
        let class = claim.text("spec.storageClassName");
        if self.binds_late.is_none() && object::is_addressable(class) {
            self.binds_late =
                match self.run.get(&Address::new(&api(STORAGE_CLASSES), "", class)).await {
                    Ok(class) => Some(class.is_some_and(|class| {
                        class.text("volumeBindingMode") == "WaitForFirstConsumer"
                    })),
                    Err(error) if error.is_refusal() => Some(false),
                    Err(stop) => return Err(stop),
                };
        }
        let around = self.gather(claim).await;
        Ok(diagnosis::awaits_consumer(claim, self.binds_late == Some(true), &around))
    }
}

/// What makes a finding news: a pull error and its back-off, or another pod joining in, are not.
fn gist(entry: &Diagnosis) -> String {
    format!(
        "{}/{:?}/{:?}",
        entry.reason.replace("ImagePullBackOff", "ErrImagePull"),
        entry.container,
        entry.exit_code
    )
}
