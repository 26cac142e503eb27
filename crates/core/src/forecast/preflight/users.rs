//! The running pods that use a key or an object which the plan removes. They go on running, but
//! cannot start again.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::start::Start;
use super::{Case, Finding, Hope};
use crate::forecast::outlook::{Outlook, Planned, Siblings};
use crate::forecast::workload::{Workload, is_active, kind_named};
use crate::job::Change;
use crate::object::{self, Object, uses};
use crate::text::some_of;

/// An object that the plan deletes, or takes keys from.
struct Removal<'a> {
    planned: &'a Planned<'a>,
    keys: BTreeSet<&'a str>,
}

impl<'a> Removal<'a> {
    fn of(planned: &'a Planned<'a>) -> Option<Self> {
        if !planned.change.writes() || !uses::is_usable(planned.kind()) {
            return None;
        }
        let is_dropped = |key: &&str| uses::value(planned.after, key).is_none();
        let keys = BTreeSet::from_iter(uses::keys(planned.before).filter(is_dropped));
        (planned.change == Change::Delete || !keys.is_empty()).then_some(Self { planned, keys })
    }

    /// What pods of this spec lose, as the end of a sentence.
    fn loss_for(&self, pod_spec: &Value) -> Option<String> {
        let (kind, name) = (self.planned.kind(), self.planned.name());
        let required = || uses::required(pod_spec).remove(&(kind, name));
        if self.planned.change != Change::Delete {
            let lost = some_of(required()?.into_iter().filter(|key| self.keys.contains(key)), 3);
            return (!lost.is_empty()).then(|| format!("its key {lost}, which the plan removes"));
        }
        let is_needed = match uses::ConfigKind::of(kind) {
            Some(_) => required().is_some(),
            None => uses::needs(pod_spec, kind, name),
        };
        is_needed.then(|| "it, and the plan deletes it".to_owned())
    }
}

pub(super) fn lose_something(case: &Case<'_>, starts: &[Start<'_>]) -> Vec<Finding> {
    let outlook = case.outlook;
    let mut namespaces: BTreeMap<&str, Vec<Removal>> = BTreeMap::new();
    for removal in outlook.plan.iter().filter_map(Removal::of) {
        namespaces.entry(removal.planned.namespace()).or_default().push(removal);
    }
    let mut findings = Vec::new();
    for (namespace, removals) in namespaces {
        // Their new templates have had the other checks.
        let starting = starts.iter().filter(|start| start.namespace() == namespace);
        let mut seen =
            HashSet::<_>::from_iter(starting.map(|it| (it.planned.kind().1, it.planned.name())));
        let pods = outlook.all_live(object::POD, namespace).unwrap_or_default().iter();
        for pod in pods.filter(|pod| is_active(pod) && object::keeps_running(pod)) {
            if seen.insert(uses::workload_of(pod)) {
                findings.extend(removals.iter().filter_map(|removal| loss_of(case, pod, removal)));
            }
        }
    }
    findings
}

fn loss_of(case: &Case<'_>, pod: &Value, removal: &Removal<'_>) -> Option<Finding> {
    let mut loss = removal.loss_for(&pod["spec"])?;
    let (kind, name) = uses::workload_of(pod);
    let owner = owner_of(case.outlook, pod);
    let doubt = match owner.and_then(Workload::of) {
        _ if owner.is_some_and(|it| it.is_null() || it.is_terminating()) => return None,
        // The pod may be about to make way for one that has no use for it.
        Some(workload) => {
            loss = removal.loss_for(workload.pod_spec())?;
            doubt_about(case, workload)
        }
        None => Some("what its next pods use is not known".to_owned()),
    };
    Some(Finding {
        index: removal.planned.index,
        reason: "InUse",
        message: format!("the running pods of {kind} {name} use {loss}"),
        hope: doubt.map_or(Hope::Time, Hope::Because),
    })
}

fn owner_of<'a>(outlook: &Outlook<'a>, pod: &Value) -> Option<&'a Value> {
    let (kind, name) = uses::workload_of(pod);
    outlook.object(kind_named(kind)?, pod.text("metadata.namespace"), name)
}

fn doubt_about(Case { outlook, .. }: &Case<'_>, user: Workload<'_>) -> Option<String> {
    if outlook.circumstances.siblings != Siblings::None {
        return Some("another release of the stack may change them".to_owned());
    }
    let custom = outlook.plan.iter().find(|it| it.change.writes() && it.is_custom())?;
    user.object
        .has("metadata.ownerReferences")
        .then(|| format!("{} may change them", custom.title()))
}
