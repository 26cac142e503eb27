//! The traffic that a plan leaves with nowhere to go.

use std::collections::BTreeSet;

use serde_json::Value;

use super::exposure::{hosts, ports};
use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::question::Extent;
use crate::forecast::workload::{Workload, is_active, kind_named, selects};
use crate::job::Change;
use crate::object::{self, Object, uses};
use crate::text::some_of;

pub(super) fn service_goes(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, .. } = planned;
    if planned.kind() != object::SERVICE || before.is_null() {
        return None;
    }
    let closed = some_of(&ports(before) - &ports(after), 5);
    let what = match (planned.change, before.text("spec.type"), after.text("spec.type")) {
        (Change::Delete, ..) => "is deleted".to_owned(),
        (Change::Replace, ..) => "is deleted and created again, with a new address".to_owned(),
        (_, "LoadBalancer", new) if new != "LoadBalancer" => "loses its LoadBalancer".to_owned(),
        (_, "NodePort", "ClusterIP" | "ExternalName") => "loses its node ports".to_owned(),
        _ if closed.is_empty() => return None,
        _ => format!("no longer serves port {closed}"),
    };
    Some(format!("{} {what}", planned.title()))
}

pub(super) fn service_selects_no_pod(
    outlook: &Outlook<'_>,
    planned: &Planned<'_>,
) -> Option<String> {
    if planned.kind() != object::SERVICE || !planned.changes("spec.selector") {
        return None;
    }
    // A new Service may well be for pods that something else is about to bring.
    let is_for_others =
        || outlook.templates_in(planned.namespace()).is_empty() || outlook.has_operators;
    if planned.before.is_null() && is_for_others() {
        return None;
    }
    left_without_pods(outlook, planned.namespace(), planned.after)
}

pub(super) fn pods_leave_a_service(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let (before, after) = (Workload::of(planned.before)?, Workload::of(planned.after)?);
    if !object::keeps_running(after.object) || selects(before.labels(), after.labels()) {
        return None;
    }
    let namespace = planned.namespace();
    outlook.objects(object::SERVICE, namespace)?.into_iter().find_map(|service| {
        let own = outlook.planned(object::SERVICE, namespace, service.name());
        let has_own_effect = own.is_some_and(|it| it.changes("spec.selector"));
        let had_them = selects(service.at("spec.selector"), before.labels());
        (had_them && !has_own_effect).then(|| left_without_pods(outlook, namespace, service))?
    })
}

fn left_without_pods(outlook: &Outlook<'_>, namespace: &str, service: &Value) -> Option<String> {
    let selector = service.at("spec.selector");
    let mut wanted = selector.as_object()?.clone();
    // Controllers add these to a template's labels.
    wanted.retain(|key, _| {
        !key.ends_with("-hash") && !key.ends_with("/pod-name") && !key.ends_with("/pod-index")
    });
    let wanted = Value::Object(wanted);
    if service.text("spec.type") == "ExternalName"
        || selects(&wanted, &Value::Null)
        || outlook.has_template_for(namespace, &wanted)
    {
        return None;
    }
    let stays = |pod: &Value| {
        let (kind, name) = uses::workload_of(pod);
        let own = kind_named(kind).and_then(|kind| outlook.planned(kind, namespace, name));
        is_active(pod) && own.is_none_or(|it| !it.is_deleted() && !it.changes("spec.template"))
    };
    let has_pods = outlook.live(object::POD, namespace, selector, Extent::All)?.iter().any(stays);
    (!has_pods).then(|| format!("Service {} will select no pod", service.name()))
}

pub(super) fn host_goes(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let gone: BTreeSet<&str> = &hosts(planned.before) - &hosts(planned.after);
    (!gone.is_empty()).then(|| format!("{} no longer serves {}", planned.title(), some_of(gone, 3)))
}
