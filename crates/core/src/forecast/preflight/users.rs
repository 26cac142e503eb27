//! The running pods that use a key or an object which the plan removes. They go on running, but
//! cannot start again.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::start::Start;
use super::{Case, Finding, Hope};
use crate::forecast::outlook::{Outlook, Planned, Siblings};
use crate::forecast::workload::{Workload, is_active, kind_named};
use crate::job::Change;
use crate::object::{self, GroupKind, Object, uses};
use crate::text::some_of;

fn removes_something(planned: &Planned<'_>) -> bool {
    let drops_a_key =
        || uses::keys(planned.before).any(|key| uses::value(planned.after, key).is_none());
    planned.change.writes()
        && uses::is_usable(planned.kind())
        && (planned.change == Change::Delete || drops_a_key())
}

pub(super) fn lose_something(case: &Case<'_>, starts: &[Start<'_>]) -> Vec<Finding> {
    let outlook = case.outlook;
    let removals = outlook.plan.iter().filter(|planned| removes_something(planned));
    // The new templates have had the other checks.
    let starting =
        starts.iter().map(|it| (it.namespace(), (it.planned.kind().1, it.planned.name())));
    let mut seen = HashSet::<_>::from_iter(starting);
    let mut findings = Vec::new();
    for namespace in BTreeSet::from_iter(removals.map(Planned::namespace)) {
        let pods = outlook.all_live(object::POD, namespace).unwrap_or_default().iter();
        for pod in pods.filter(|pod| is_active(pod) && object::keeps_running(pod)) {
            if seen.insert((namespace, uses::workload_of(pod))) {
                findings.extend(of_workload(case, namespace, pod).into_iter().flatten());
            }
        }
    }
    findings
}

/// What pods of this spec lose: each object's position in the job, and the end of a sentence.
fn losses(outlook: &Outlook<'_>, namespace: &str, pods: Workload<'_>) -> Vec<(usize, String)> {
    let mut needed = uses::required(pods.pod_spec());
    needed.entry((object::SERVICE_ACCOUNT, pods.service_account())).or_default();
    for volume in pods.pod_spec().items("volumes") {
        needed.entry((object::PVC, volume.text("persistentVolumeClaim.claimName"))).or_default();
    }
    let loss = |((kind, name), keys): ((GroupKind<'_>, &str), BTreeSet<&str>)| {
        let Planned { index, change, before, after, .. } =
            outlook.planned(kind, namespace, name)?;
        if *change == Change::Delete {
            return Some((*index, "it, and the plan deletes it".to_owned()));
        }
        let is_removed =
            |key: &&str| uses::value(before, key).is_some() && uses::value(after, key).is_none();
        let lost = some_of(keys.into_iter().filter(is_removed), 3);
        (!lost.is_empty()).then(|| (*index, format!("its key {lost}, which the plan removes")))
    };
    needed.into_iter().filter_map(loss).collect()
}

/// `pod` is one of the workload's.
fn of_workload(case: &Case<'_>, namespace: &str, pod: &Value) -> Option<Vec<Finding>> {
    let outlook = case.outlook;
    let of_pod =
        Some(losses(outlook, namespace, Workload::of(pod)?)).filter(|it| !it.is_empty())?;
    let owner = owner_of(outlook, pod);
    let is_going =
        |owner: &Value| owner.is_null() || owner.is_terminating() || owner.at("spec.replicas") == 0;
    let (lost, doubt) = match owner.and_then(Workload::of) {
        _ if owner.is_some_and(is_going) => return None,
        // The pod may be about to make way for one that has no use for it.
        Some(workload) => (losses(outlook, namespace, workload), doubt_about(case, workload)),
        None => (of_pod, Some("what its next pods use is not known".to_owned())),
    };
    let (kind, name) = uses::workload_of(pod);
    let finding = |(index, loss)| Finding {
        index,
        reason: "InUse",
        message: format!("the running pods of {kind} {name} use {loss}"),
        hope: doubt.clone().map_or(Hope::Time, Hope::Because),
    };
    Some(lost.into_iter().map(finding).collect())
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
