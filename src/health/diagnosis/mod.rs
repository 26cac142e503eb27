//! Why an object is not ready, and whether it ever will be.

mod containers;
mod events;
mod pods;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::workloads::wanted_replicas;
use crate::job::Diagnosis;
use crate::object::{self, Object};
use crate::text::count;
pub use events::awaits_consumer;
pub use pods::claim_names;

/// The objects around the one being diagnosed. Any of them may be missing for lack of rights.
#[derive(Default)]
pub struct Surroundings {
    /// A Deployment's ReplicaSets.
    pub replica_sets: Vec<Arc<Value>>,
    /// Its pods, of every revision.
    pub pods: Vec<Arc<Value>>,
    pub claims: Vec<Arc<Value>>,
    pub attachments: Vec<Arc<Value>>,
    /// By the uid that they are about.
    pub events: HashMap<String, Vec<Arc<Value>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Every rollout passes through this. It is worth saying only if the wait ends there.
    Ordinary,
    /// Often heals, so it is reported and never ends the wait.
    Notable,
    /// Ends the wait if it lasts.
    Definite,
    Fatal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub diagnosis: Diagnosis,
    /// Which run of the container has the log worth reading.
    pub log: Option<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Current,
    Previous,
}

impl Finding {
    fn new(severity: Severity, reason: &str, message: String) -> Self {
        Self {
            severity,
            diagnosis: Diagnosis { reason: reason.to_owned(), message, ..Diagnosis::default() },
            log: None,
        }
    }
}

/// Diagnoses one object over time, remembering what a single look would miss.
pub struct Examiner {
    fail_fast: Option<Duration>,
    /// When each definite fault was first seen.
    since: HashMap<String, Timestamp>,
    pull_errors: containers::PullErrors,
}

const MOST_FINDINGS: usize = 5;
const MOST_OTHER_PODS: usize = 10;

impl Examiner {
    pub fn new(fail_fast: Option<Duration>) -> Self {
        Self { fail_fast, since: HashMap::new(), pull_errors: containers::PullErrors::default() }
    }

    /// What is wrong now, worst first. Pods in the same trouble share one finding.
    pub fn examine(
        &mut self,
        object: &Value,
        around: &Surroundings,
        now: Timestamp,
    ) -> Vec<Finding> {
        let earlier = std::mem::take(&mut self.since);
        let mut findings = Vec::new();
        // Progress restarts this clock: a rolling update may brush a quota at every step.
        if let Some(finding) = refused_pods(object, around) {
            let clock = format!("pods/{}", current_pods(object, around).count());
            findings.push(self.timed(finding, clock, &earlier, now));
        }
        let mut groups: Vec<(Finding, usize)> = Vec::new();
        for pod in current_pods(object, around) {
            for mut finding in pods::examine(pod, around, &mut self.pull_errors) {
                // A Job retries by design, and its own limit decides.
                if object.group_kind() == object::JOB && finding.log.is_some() {
                    finding.severity = finding.severity.min(Severity::Notable);
                }
                let clock = format!(
                    "{}/{:?}/{}",
                    pod.uid(),
                    finding.diagnosis.container,
                    finding.log.is_some()
                );
                let finding = self.timed(finding, clock, &earlier, now);
                group(&mut groups, finding, pod.name());
            }
        }
        findings.extend(groups.into_iter().map(name_pods));
        findings.extend(blocking_pod(object, around));
        if !object::is_workload(object.group_kind()) {
            findings.extend(events::latest_trouble(object, around));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings.truncate(MOST_FINDINGS);
        findings
    }

    /// Makes a definite fault fatal once it has lasted.
    fn timed(
        &mut self,
        mut finding: Finding,
        clock: String,
        earlier: &HashMap<String, Timestamp>,
        now: Timestamp,
    ) -> Finding {
        let since = earlier.get(&clock).copied();
        if finding.severity == Severity::Definite {
            let since = since.unwrap_or(now);
            if self.fail_fast.is_some_and(|limit| now.duration_since(since).unsigned_abs() >= limit)
            {
                finding.severity = Severity::Fatal;
            }
            self.since.insert(clock, since);
        } else if let Some(since) = since.filter(|_| finding.log.is_some()) {
            // Between two crashes the container runs. That keeps the clock, but cannot fail it.
            self.since.insert(clock, since);
        }
        finding
    }
}

fn group(groups: &mut Vec<(Finding, usize)>, mut finding: Finding, pod: &str) {
    match groups.iter_mut().find(|(first, _)| first.diagnosis.message == finding.diagnosis.message)
    {
        Some((first, others)) => {
            first.severity = first.severity.max(finding.severity);
            *others += 1;
            if *others <= MOST_OTHER_PODS {
                first.diagnosis.other_pods.push(pod.to_owned());
            }
        }
        None => {
            finding.diagnosis.pod = Some(pod.to_owned());
            groups.push((finding, 0));
        }
    }
}

fn name_pods((mut finding, others): (Finding, usize)) -> Finding {
    let Diagnosis { pod, message, .. } = &mut finding.diagnosis;
    let others = if others == 0 { String::new() } else { format!(" (and {others} more)") };
    *message = format!("pod {}{others} {message}", pod.as_deref().unwrap_or_default());
    finding
}

/// The ReplicaSet that runs a Deployment's template, found as its controller finds it.
fn new_replica_set<'a>(deployment: &Value, around: &'a Surroundings) -> Option<&'a Value> {
    let template = |owner: &Value| {
        let mut template = owner.at("spec.template").clone();
        object::remove(&mut template, "metadata.labels", "pod-template-hash");
        template
    };
    let wanted = template(deployment);
    around.replica_sets.iter().map(Arc::as_ref).find(|set| template(set) == wanted)
}

/// The pods of the revision being rolled out. No other pod's trouble counts.
fn current_pods<'a>(
    object: &'a Value,
    around: &'a Surroundings,
) -> impl Iterator<Item = &'a Value> {
    let replica_set = new_replica_set(object, around).map(Object::uid);
    let observed = object.int("status.observedGeneration") >= object.generation();
    around.pods.iter().map(Arc::as_ref).filter(move |pod| match object.group_kind() {
        object::JOB | object::POD => !pod.is_terminating() || super::has_ended(pod),
        _ if pod.is_terminating() => false,
        object::DEPLOYMENT => pod
            .items("metadata.ownerReferences")
            .iter()
            .any(|owner| owner["uid"].as_str() == replica_set),
        object::STATEFUL_SET => {
            observed
                && pod.label("controller-revision-hash")
                    == Some(object.text("status.updateRevision"))
        }
        object::DAEMON_SET => {
            pod.label("pod-template-generation")
                == object.annotation("deprecated.daemonset.template.generation")
        }
        _ => super::outdated_pods(object, [*pod]) == 0,
    })
}

fn old_pods<'a>(object: &'a Value, around: &'a Surroundings) -> impl Iterator<Item = &'a Value> {
    let current: std::collections::HashSet<&str> =
        current_pods(object, around).map(Object::uid).collect();
    around
        .pods
        .iter()
        .map(Arc::as_ref)
        .filter(move |pod| !pod.is_terminating() && !current.contains(pod.uid()))
}

/// `2 old pods still serve`, which tells a developer that the failure is no outage.
pub fn still_serving(object: &Value, around: &Surroundings) -> Option<String> {
    match old_pods(object, around).filter(|pod| pod.true_condition("Ready").is_some()).count() {
        0 => None,
        1 => Some("1 old pod still serves".to_owned()),
        several => Some(format!("{} still serve", count(several, "old pod"))),
    }
}

/// An ordered StatefulSet replaces no pod while an earlier, broken one is not ready.
fn blocking_pod(object: &Value, around: &Surroundings) -> Option<Finding> {
    let ordered = object.group_kind() == object::STATEFUL_SET
        && object.text("spec.podManagementPolicy") != "Parallel";
    let observed = object.int("status.observedGeneration") >= object.generation();
    let pod = old_pods(object, around)
        .find(|pod| ordered && observed && pod.true_condition("Ready").is_none())?;
    let message = format!(
        "pod {} of an earlier revision is not ready, and blocks the rollout until it is deleted",
        pod.name()
    );
    let mut finding = Finding::new(Severity::Notable, "BlockedByOldPod", message);
    finding.diagnosis.pod = Some(pod.name().to_owned());
    Some(finding)
}

/// Pods that a quota or an admission rule keeps from being created.
fn refused_pods(object: &Value, around: &Surroundings) -> Option<Finding> {
    let by_events = |short: bool| events::last_creation_failure(object, around).filter(|_| short);
    let refusal = match object.group_kind() {
        object::DEPLOYMENT if around.replica_sets.is_empty() => {
            object.true_condition("ReplicaFailure")
        }
        object::DEPLOYMENT => new_replica_set(object, around)?.true_condition("ReplicaFailure"),
        object::REPLICA_SET | object::REPLICATION_CONTROLLER => {
            object.true_condition("ReplicaFailure")
        }
        object::STATEFUL_SET => by_events(object.int("status.replicas") < wanted_replicas(object)),
        object::DAEMON_SET => by_events(
            object.int("status.currentNumberScheduled")
                < object.int("status.desiredNumberScheduled"),
        ),
        object::JOB => by_events(object.int("status.active") == 0 && !super::has_ended(object)),
        _ => None,
    };
    let message =
        refusal.filter(|refusal| refusal.text("reason") == "FailedCreate")?.text("message");
    let definite = ["forbidden", "denied", "is invalid"].iter().any(|word| message.contains(word));
    // What comes before is a pod name that differs with every attempt.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    let severity = if definite { Severity::Definite } else { Severity::Notable };
    Some(Finding::new(severity, "FailedCreate", format!("its pods are refused: {cause}")))
}
