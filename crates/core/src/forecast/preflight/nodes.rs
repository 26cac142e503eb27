//! Whether any node could ever take a pod. How full the nodes are now does not count.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::start::Start;
use super::{Case, Finding, Hope};
use crate::forecast::outlook::{Outlook, Siblings};
use crate::forecast::question::Extent;
use crate::object::selector::Requirement;
use crate::object::{self, NODE, Object, json, quantity, resources};

pub(super) fn none_fits(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    Vec::from_iter(misfit(case, start))
}

fn misfit(case: &Case<'_>, start: &Start<'_>) -> Option<Finding> {
    let (outlook, own) = (case.outlook, start.workload.pod_spec());
    let is_up_to_another =
        !matches!(start.final_spec().text("schedulerName"), "" | "default-scheduler")
            || start.final_spec().has("schedulingGates");
    if start.workload.kind() == object::DAEMON_SET || is_up_to_another {
        return None;
    }
    let some = outlook.live(NODE, "", &own["nodeSelector"], Extent::Some)?;
    why_none_of(outlook, start, some)?;
    // With no node at all, as in a serverless cluster, there is nothing to compare with.
    let all = outlook.all_live(NODE, "").filter(|nodes| !nodes.is_empty())?;
    let message = why_none_of(outlook, start, all)?;
    let hope = other_nodes(case, all).map_or(Hope::Time, Hope::Because);
    Some(start.finding("FailedScheduling", message, hope))
}

/// Narrows the nodes down by one demand after another, and names the one that leaves none.
fn why_none_of(outlook: &Outlook<'_>, start: &Start<'_>, nodes: &[Value]) -> Option<String> {
    let (spec, may_tell) = (start.final_spec(), outlook.circumstances.sees_whole_cluster);
    let mut left = Vec::from_iter(nodes);
    let mut leaves_none = |fits: &dyn Fn(&Value) -> bool| {
        left.retain(|node| fits(node));
        left.is_empty()
    };

    if let Some(name) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) {
        let hint = outlook.hint(name, nodes.iter().filter(|_| may_tell).map(Object::name));
        return leaves_none(&|node| node.name() == name)
            .then(|| format!("there is no node {name}{hint}"));
    }
    for (key, value) in spec["nodeSelector"].as_object().into_iter().flatten() {
        if leaves_none(&|node| node.label(key) == value.as_str()) {
            let wanted = format!("{key}={}", json::unquoted(value));
            let hint =
                if may_tell { similar_label(outlook, &wanted, nodes) } else { String::new() };
            return Some(format!("no node fits its nodeSelector {wanted}{hint}"));
        }
    }
    let terms = spec.items(
        "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms",
    );
    if leaves_none(&|node| terms.is_empty() || terms.iter().any(|term| meets(node, term))) {
        return Some("no node fits its required node affinity".to_owned());
    }
    // Admission often adds tolerations.
    if start.admitted().is_some() && leaves_none(&|node| tolerates(spec, node)) {
        return Some(
            "every node that it may run on has a taint that it does not tolerate".to_owned(),
        );
    }
    let requests = object::containers(spec)
        .flat_map(|it| [it.at("resources.requests"), it.at("resources.limits")]);
    let names = BTreeSet::from_iter(requests.filter_map(Value::as_object).flat_map(|it| it.keys()));
    names.into_iter().find_map(|name| {
        let asked = resources::taken_by_pod(spec, &format!("requests.{name}"));
        let has_room = |node: &Value| {
            let allocatable = node.at("status.allocatable");
            // Only an extended resource is left out by a node that has none of it.
            allocatable[name].is_null() && !name.contains('/')
                || !resources::exceeds(asked, quantity::of(&allocatable[name]).unwrap_or_default())
        };
        let amount = || resources::in_words(name, asked);
        leaves_none(&has_room).then(|| {
            format!(
                "a pod asks for {} of {name}, and no node that it may run on has that much",
                amount()
            )
        })
    })
}

fn similar_label(outlook: &Outlook<'_>, wanted: &str, nodes: &[Value]) -> String {
    let labels = nodes.iter().filter_map(|node| node.at("metadata.labels").as_object()).flatten();
    let labels =
        BTreeSet::from_iter(labels.map(|(key, value)| format!("{key}={}", json::unquoted(value))));
    outlook.hint(wanted, labels.iter().map(String::as_str).filter(|label| *label != wanted))
}

/// A requirement with an operator that is not known here, such as `Gt`, is taken to be met.
fn meets(node: &Value, term: &Value) -> bool {
    let known = |list| term.items(list).iter().filter_map(|it| Requirement::deserialize(it).ok());
    known("matchExpressions").all(|it| it.admits(node.label(&it.key)))
        && known("matchFields").all(|it| it.admits(Some(node.name())))
}

fn tolerates(pod_spec: &Value, node: &Value) -> bool {
    let lasts = |taint: &&Value| {
        let key = taint.text("key");
        let passes =
            key.starts_with("node.") || key.contains("not-ready") || key.contains("Autoscaler");
        taint.text("effect") != "PreferNoSchedule" && !passes
    };
    node.items("spec.taints").iter().filter(lasts).all(|taint| {
        pod_spec.items("tolerations").iter().any(|toleration| {
            let fits = |field: &str| ["", taint.text(field)].contains(&toleration.text(field));
            let is_exact = matches!(toleration.text("operator"), "" | "Equal");
            fits("key")
                && fits("effect")
                && (!is_exact || toleration.text("value") == taint.text("value"))
        })
    })
}

/// Why there may soon be nodes unlike these.
fn other_nodes(Case { outlook, providers }: &Case<'_>, nodes: &[Value]) -> Option<String> {
    const AUTOSCALERS: [&str; 2] = ["karpenter.sh", "cluster.x-k8s.io"];
    const LOCAL_PROVIDERS: [&str; 4] = ["", "kind", "k3s", "rke2"];
    // A cloud's autoscaler may run outside the cluster, with pools that have no node now.
    let is_in_cloud = nodes.iter().any(|node| {
        !LOCAL_PROVIDERS
            .contains(&node.text("spec.providerID").split(':').next().unwrap_or_default())
    });
    let mut groups = outlook.circumstances.discovery.apis().map(|api| api.group_kind().0);
    let status = || outlook.object(object::CONFIG_MAP, "kube-system", object::AUTOSCALER_STATUS);
    if is_in_cloud
        || groups.any(|it| AUTOSCALERS.contains(&it))
        || status().is_some_and(|it| !it.is_null())
    {
        return Some("a node autoscaler may add one".to_owned());
    }
    if nodes.iter().any(|node| node.label("vcluster.loft.sh/fake-node").is_some()) {
        return Some("the host of this virtual cluster may have one".to_owned());
    }
    if outlook.circumstances.siblings != Siblings::None {
        return Some("another release of the stack may change the nodes".to_owned());
    }
    // Device plugins and labellers are DaemonSets.
    let agent = outlook
        .plan
        .iter()
        .find(|it| it.change.writes() && matches!(it.kind(), object::DAEMON_SET | NODE));
    let agent =
        agent.or(providers.operator).map(|it| format!("{} may change the nodes", it.title()));
    agent.or_else(|| providers.writer_of("nodes", ""))
}
