//! The objects that a pod names.

use std::collections::BTreeSet;

use super::start::Start;
use super::{Case, Finding, Hope, MOST_OF_A_CHECK};
use crate::forecast::outlook::Outlook;
use crate::object::{self, GroupKind, Object, uses};

/// The finding for an object that is not there when the pods need it.
pub(super) fn missing(
    Case { outlook, providers }: &Case<'_>,
    start: &Start<'_>,
    reason: &'static str,
    (kind, namespace, name): (GroupKind<'_>, &str, &str),
) -> Finding {
    let title = format!("{} {name}", kind.1);
    let hope = providers.of_object(start, kind, name);
    if outlook.planned(kind, namespace, name).is_none() {
        let hint = outlook.did_you_mean(kind, namespace, name);
        return start.finding(reason, format!("{title} does not exist{hint}"), hope);
    }
    let remedy = match start.planned.hook {
        Some(_) => "make that an earlier hook",
        None => "put that in an earlier wave",
    };
    let message = format!("{title} is written only after it is ready; {remedy}");
    start.finding(reason, message, if hope == Hope::Time { Hope::None } else { hope })
}

pub(super) fn settings(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    const REASON: &str = "CreateContainerConfigError";
    let namespace = start.namespace();
    let mut needed = uses::required(start.workload.pod_spec());
    if start.admitted().is_some() {
        // A webhook may supply it in another way.
        let admitted = uses::required(start.final_spec());
        needed.retain(|holder, keys| {
            admitted.get(holder).inspect(|left| keys.retain(|key| left.contains(key))).is_some()
        });
    }
    // Every namespace gets this one.
    needed.remove(&(object::CONFIG_MAP, "kube-root-ca.crt"));

    let mut findings = Vec::new();
    for ((kind, name), keys) in needed {
        if findings.len() >= MOST_OF_A_CHECK {
            break;
        }
        let Some(holder) = start.sees(case.outlook, kind, namespace, name) else { continue };
        if holder.is_null() {
            findings.push(missing(case, start, REASON, (kind, namespace, name)));
            continue;
        }
        let lacking = keys.into_iter().filter(|key| uses::value(holder, key).is_none());
        for key in lacking.take(MOST_OF_A_CHECK) {
            let hint = hint_for_key(case.outlook, start, (kind, name), key)
                .unwrap_or_else(|| case.outlook.hint(key, uses::keys(holder)));
            let message = format!("{} {name} has no key {key}{hint}", kind.1);
            findings.push(start.finding(REASON, message, case.providers.of_key(start, holder)));
        }
    }
    findings
}

fn hint_for_key(
    outlook: &Outlook<'_>,
    start: &Start<'_>,
    (kind, name): (GroupKind<'_>, &str),
    key: &str,
) -> Option<String> {
    let planned = outlook.planned(kind, start.namespace(), name)?;
    let is_too_late =
        planned.wave > start.planned.wave && uses::value(planned.after, key).is_some();
    is_too_late.then(|| " yet, since it is written only after these pods are ready".to_owned())
}

pub(super) fn account_and_classes(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    let named = start
        .prerequisites(start.workload)
        .map(|(kind, namespace, name, _)| (kind, namespace, name));
    let is_missing = |(kind, namespace, name): &(GroupKind<'_>, &str, &str)| {
        start.sees(case.outlook, *kind, namespace, name).is_some_and(|found| found.is_null())
    };
    named.filter(is_missing).map(|it| missing(case, start, "FailedCreate", it)).collect()
}

/// The kubelet pulls without a pull Secret that is missing.
pub(super) fn pull_secrets(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    fn names(spec: &serde_json::Value) -> BTreeSet<&str> {
        spec.items("imagePullSecrets").iter().map(|it| it.text("name")).collect()
    }
    let mut new = names(start.workload.pod_spec());
    new.remove("");
    if let Some(before) = start.before() {
        new = &new - &names(before.pod_spec());
    }
    let named = new.into_iter().map(|name| (object::SECRET, start.namespace(), name));
    let absent = named.filter(|(kind, namespace, name)| {
        start.sees(case.outlook, *kind, namespace, name).is_some_and(|found| found.is_null())
    });
    let hope = Hope::Because("its images may need no login".to_owned());
    let finding = |it| missing(case, start, "FailedToRetrieveImagePullSecret", it);
    absent.map(|it| Finding { hope: hope.clone(), ..finding(it) }).collect()
}
