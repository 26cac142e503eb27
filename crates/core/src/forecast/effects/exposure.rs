//! The ways in that a plan opens.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::workload::Workload;
use crate::job::Change;
use crate::object::{self, Object};
use crate::text::some_of;

fn texts<'a>(object: &'a Value, path: &str) -> BTreeSet<&'a str> {
    object.items(path).iter().filter_map(Value::as_str).collect()
}

pub(super) fn ports(service: &Value) -> BTreeSet<i64> {
    service.items("spec.ports").iter().map(|port| port.int("port")).collect()
}

/// The hosts for which an Ingress or a route takes requests.
pub(super) fn hosts(object: &Value) -> BTreeSet<&str> {
    let named: BTreeSet<&str> = match object.group_kind() {
        ("networking.k8s.io", "Ingress") => {
            let rules = object.items("spec.rules").iter().map(|rule| rule.text("host"));
            rules.chain(object.has("spec.defaultBackend").then_some("")).collect()
        }
        ("gateway.networking.k8s.io", kind) if kind.ends_with("Route") => {
            let named = texts(object, "spec.hostnames");
            if named.is_empty() { [""].into() } else { named }
        }
        ("route.openshift.io", "Route") => [object.text("spec.host")].into(),
        _ => BTreeSet::new(),
    };
    named.into_iter().map(|host| if host.is_empty() { "any host" } else { host }).collect()
}

pub(super) fn service_opens(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, .. } = planned;
    if planned.kind() != object::SERVICE || after.is_null() {
        return None;
    }
    let (title, new_type) = (planned.title(), after.text("spec.type"));
    let gained = |path| &texts(after, path) - &texts(before, path);
    let addresses = some_of(gained("spec.externalIPs"), 3);
    let new_ports = some_of(&ports(after) - &ports(before), 5);
    let is_open = matches!(new_type, "LoadBalancer" | "NodePort") || after.has("spec.externalIPs");
    const RANGES: &str = "spec.loadBalancerSourceRanges";
    let admits_more = before.has(RANGES) && (!after.has(RANGES) || !gained(RANGES).is_empty());
    // Each cloud has an annotation of its own for a private address.
    let reach = |service: &Value| {
        let annotations = service.at("metadata.annotations").as_object().into_iter().flatten();
        let words = ["internal", "scheme", "load-balancer-type", "source-ranges"];
        let deciding = annotations.filter(|(key, _)| words.iter().any(|word| key.contains(word)));
        Vec::from_iter(deciding.map(|(key, value)| (key.clone(), value.clone())))
    };
    Some(match (before.text("spec.type"), new_type) {
        (old, "LoadBalancer") if old != new_type => format!("opens a LoadBalancer for {title}"),
        ("" | "ClusterIP" | "ExternalName", "NodePort") => {
            format!("opens a port on every node for {title}")
        }
        _ if !addresses.is_empty() => format!("opens {title} on {addresses}"),
        _ if is_open && !new_ports.is_empty() => {
            format!("opens port {new_ports} of {title} outside the cluster")
        }
        (_, "LoadBalancer") if admits_more || reach(before) != reach(after) => {
            format!("changes who can reach the LoadBalancer of {title}")
        }
        _ => return None,
    })
}

pub(super) fn host_is_served(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let (title, served) = (planned.title(), hosts(planned.after));
    let new = some_of(&served - &hosts(planned.before), 3);
    if !new.is_empty() {
        return Some(format!("opens {new} to requests from outside, through {title}"));
    }
    let routes = ["spec.rules", "spec.defaultBackend", "spec.ingressClassName", "spec.parentRefs"];
    (!served.is_empty() && routes.iter().any(|path| planned.changes(path)))
        .then(|| format!("changes what {title} serves on {}", some_of(served, 3)))
}

pub(super) fn host_port_opens(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let host_ports = |workload: Workload<'_>| {
        let ports = object::containers(workload.pod_spec()).flat_map(|it| it.items("ports"));
        BTreeSet::from_iter(ports.map(|port| port.int("hostPort")).filter(|port| *port > 0))
    };
    let old = Workload::of(planned.before).map(host_ports).unwrap_or_default();
    let new = some_of(&host_ports(Workload::of(planned.after)?) - &old, 5);
    (!new.is_empty()).then(|| format!("opens port {new} on the nodes that run {}", planned.name()))
}

pub(super) fn network_policy_changes(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if planned.kind() != ("networking.k8s.io", "NetworkPolicy") || !planned.changes("spec") {
        return None;
    }
    Some(match planned.change {
        Change::Delete => format!("lifts {}", planned.title()),
        _ => format!("changes which traffic is allowed, through {}", planned.title()),
    })
}
