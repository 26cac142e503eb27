//! A Gateway API route, which each parent that it names must accept.

use serde_json::Value;

use crate::condition::describe;
use crate::health::generation::is_current;
use crate::health::status::Health;
use crate::health::status::Health::{Expected, Failing, Progressing, Ready};
use crate::object::{GroupKind, Object};
use crate::text::some_of;

const GROUP: &str = "gateway.networking.k8s.io";

pub(in crate::health) fn is_route(kind: GroupKind<'_>) -> bool {
    matches!(kind, (GROUP, "HTTPRoute" | "GRPCRoute" | "TLSRoute" | "TCPRoute" | "UDPRoute"))
}

pub(in crate::health) fn compute_status(route: &Value) -> Health {
    let parents = route.items("spec.parentRefs");
    let mut waiting = Vec::new();
    let mut silent = Vec::new();
    for parent in parents {
        let is_about_parent = |report: &&Value| is_same(&report["parentRef"], parent, route);
        let reports: Vec<&Value> =
            route.items("status.parents").iter().filter(is_about_parent).collect();
        if reports.is_empty() {
            silent.push(name(parent));
        }
        for report in reports {
            match obstacle(report, route) {
                Some(Failing(why)) => return Failing(format!("{}: {why}", name(parent))),
                Some(other) => waiting.push(format!("{}: {}", name(parent), other.message())),
                None => {}
            }
        }
    }
    let silence = format!(
        "{} has not reported on it; check that this parent exists, and that its controller runs",
        some_of(&silent, 3)
    );
    match (waiting.into_iter().next(), silent.len()) {
        (Some(why), _) => Progressing(why),
        (None, 0) if parents.is_empty() => Ready("it names no parent, so it routes nothing".into()),
        (None, 0) => Ready(format!("accepted by {}", some_of(parents.iter().map(name), 3)).into()),
        (None, silent) if silent == parents.len() => Expected(silence),
        (None, _) => Progressing(silence),
    }
}

/// What keeps the route from being ready, according to one entry of `status.parents`.
fn obstacle(report: &Value, route: &Value) -> Option<Health> {
    let find = |name: &str| report.items("conditions").iter().find(|c| c.text("type") == name);
    if !find("Accepted").is_some_and(|accepted| is_current(accepted, route)) {
        return Some(Progressing(format!(
            "waiting for it to see generation {}",
            route.generation()
        )));
    }
    let current = |name| find(name).filter(|condition| is_current(condition, route));
    let unmet = |name| current(name).filter(|condition| condition.text("status") != "True");
    let is_rejection = |c: &&Value| c.text("status") == "False" && c.text("reason") != "Pending";
    let rejection = ["Accepted", "ResolvedRefs"].into_iter().filter_map(unmet).find(is_rejection);
    // It serves some of its rules, and has dropped the others.
    let partial = current("PartiallyInvalid").filter(|c| c.text("status") == "True");
    match rejection.or(partial) {
        Some(condition) => Some(Failing(describe(condition))),
        None => {
            let condition = ["Accepted", "ResolvedRefs", "Programmed"].into_iter().find_map(unmet);
            condition.map(|condition| Progressing(describe(condition)))
        }
    }
}

/// Whether two parent references name the same parent. Controllers fill in the defaults of a
/// reference, and some leave out its section or port.
fn is_same(reported: &Value, named: &Value, route: &Value) -> bool {
    let defaults = [
        ("group", GROUP),
        ("kind", "Gateway"),
        ("namespace", route.text("metadata.namespace")),
        ("name", ""),
    ];
    let is_same_object = defaults.into_iter().all(|(key, default)| {
        reported[key].as_str().unwrap_or(default) == named[key].as_str().unwrap_or(default)
    });
    let is_same_part =
        |key: &str| !reported.has(key) || !named.has(key) || reported[key] == named[key];
    is_same_object && is_same_part("sectionName") && is_same_part("port")
}

fn name(parent: &Value) -> String {
    let kind = parent["kind"].as_str().unwrap_or("Gateway");
    let namespace = parent["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
    let section = parent["sectionName"].as_str().map(|name| format!(" (listener {name})"));
    format!("{kind} {namespace}{}{}", parent.text("name"), section.unwrap_or_default())
}
