//! Why an object is not ready, and whether it ever will be.

mod containers;
mod controllers;
mod events;
mod exits;
mod fail_fast;
mod pods;
mod pulls;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::RelatedObjects;
use super::related_objects::is_ready;
use crate::job::Diagnosis;
use crate::object::{self, Object};
use crate::text::count;
pub use events::awaits_consumer;
pub use fail_fast::Writes;
pub use pods::claim_names;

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

/// A kind of fault that can end a wait. Each has one clock, however its wording changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    Pull,
    /// A container cannot be created as it is configured.
    Configuration,
    /// A volume lacks its ConfigMap or Secret.
    Mount,
    Crash,
    /// A quota or an admission rule keeps pods from being created.
    PodsRefused,
    /// A StatefulSet waits for a pod of an earlier revision that is broken.
    BrokenOldPod,
    /// The same, but the pod may only be slow.
    UnreadyOldPod,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub fault: Option<Fault>,
    pub diagnosis: Diagnosis,
    /// Which run of the container has the log worth reading.
    pub log: Option<ContainerRun>,
    /// The container's own last words, which are as private as its log.
    pub termination_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerRun {
    Current,
    Previous,
}

impl Finding {
    fn new(severity: Severity, reason: &str, message: String) -> Self {
        Self {
            severity,
            fault: None,
            diagnosis: Diagnosis { reason: reason.to_owned(), message, ..Diagnosis::default() },
            log: None,
            termination_message: None,
        }
    }

    fn definite(fault: Fault, reason: &str, message: String) -> Self {
        Self { fault: Some(fault), ..Self::new(Severity::Definite, reason, message) }
    }
}

/// Diagnoses one object over time, remembering what a single look would miss.
pub struct FaultTracker {
    clocks: fail_fast::Clocks,
    causes: containers::Causes,
}

const MOST_FINDINGS: usize = 5;
const MOST_OTHER_PODS: usize = 10;

impl FaultTracker {
    pub fn new(fail_fast: Option<Duration>, writes: Writes) -> Self {
        Self {
            clocks: fail_fast::Clocks::new(fail_fast, writes),
            causes: containers::Causes::default(),
        }
    }

    /// The object is ready, so the faults that it has had are over.
    pub fn reset_clocks(&mut self) {
        self.clocks.reset();
    }

    /// What is wrong now, worst first. Pods in the same trouble share one finding.
    pub fn examine(
        &mut self,
        object: &Value,
        related: &RelatedObjects,
        now: Timestamp,
    ) -> Vec<Finding> {
        let mut look = self.clocks.look(related, now);
        let current = related.current_pods(object);
        let mut findings = Vec::new();
        if let Some((controller, finding)) = controllers::refused_pods(object, related) {
            findings.push(look.time_refusal(finding, controller, current.len()));
        }
        let mut groups: Vec<(Finding, usize)> = Vec::new();
        for pod in current {
            for finding in pods::examine(object, pod, &mut self.causes, &mut look) {
                group(&mut groups, finding, pod.name());
            }
        }
        findings.extend(groups.into_iter().map(name_pods));
        if let Some((pod, finding)) = controllers::blocking_pod(object, related) {
            findings.push(look.time_pod(finding, pod));
        }
        if !object::is_workload(object.group_kind()) {
            findings.extend(events::latest_trouble(object, related));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings.truncate(MOST_FINDINGS);
        findings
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

/// `2 old pods still serve`, which tells a developer that the failure is no outage.
pub fn still_serving(object: &Value, related: &RelatedObjects) -> Option<String> {
    match related.old_pods(object).filter(|pod| !pod.is_terminating() && is_ready(pod)).count() {
        0 => None,
        1 => Some("1 old pod still serves".to_owned()),
        several => Some(format!("{} still serve", count(several, "old pod"))),
    }
}
