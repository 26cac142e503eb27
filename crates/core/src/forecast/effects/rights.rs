//! The rights that a plan gives, to people, accounts and pods.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::rbac::{self, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, RBAC, ROLE, ROLE_BINDING};
use crate::forecast::workload::Workload;
use crate::job::Change;
use crate::object::{self, Object};
use crate::text::some_of;

/// `ci` for a ServiceAccount beside the binding, and otherwise `tools/ci` or `the group admins`.
fn subjects(binding: &Value) -> BTreeSet<String> {
    let in_words = |subject: &Value| match (subject.text("kind"), subject.text("namespace")) {
        ("ServiceAccount", namespace)
            if ["", binding.text("metadata.namespace")].contains(&namespace) =>
        {
            subject.text("name").to_owned()
        }
        ("ServiceAccount", namespace) => format!("{namespace}/{}", subject.text("name")),
        (kind, _) => format!("the {} {}", kind.to_lowercase(), subject.text("name")),
    };
    binding.items("subjects").iter().map(in_words).collect()
}

pub(super) fn role_gains(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if !matches!(planned.kind(), ROLE | CLUSTER_ROLE) {
        return None;
    }
    let gains = rbac::gains(planned.before, planned.after)?;
    let bindings = match planned.kind() {
        ROLE => outlook.all_planned(ROLE_BINDING, planned.namespace()),
        _ => outlook.all_planned(CLUSTER_ROLE_BINDING, ""),
    };
    let binds_it = |it: &&Planned| {
        it.after.text("roleRef.name") == planned.name()
            && it.after.text("roleRef.kind") == planned.object.kind
            && it.after.has("subjects")
    };
    let bindings = Vec::from_iter(bindings.into_iter().filter(binds_it));
    // A new binding's own effect says all.
    if planned.before.is_null() && bindings.iter().any(|it| it.before.is_null()) {
        return None;
    }
    let title = planned.title();
    Some(match some_of(BTreeSet::from_iter(bindings.iter().flat_map(|it| subjects(it.after))), 3) {
        holders if holders.is_empty() => format!("lets whoever has {title} {gains}"),
        holders => format!("lets {holders} {gains}, through {title}"),
    })
}

pub(super) fn role_is_aggregated(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, .. } = planned;
    if planned.kind() != CLUSTER_ROLE {
        return None;
    }
    if after.has("aggregationRule") && planned.changes("aggregationRule") {
        return Some(format!("gives {} the rules of other ClusterRoles", planned.title()));
    }
    let labels = after.at("metadata.labels").as_object()?.iter();
    let new = labels.filter(|(key, value)| before.label(key) != value.as_str());
    let targets = some_of(new.filter_map(|(key, _)| Some(key.split_once("aggregate-to-")?.1)), 3);
    (!targets.is_empty()).then(|| format!("adds the rules of {} to {targets}", planned.title()))
}

pub(super) fn binding_gains(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, .. } = planned;
    let place = match planned.kind() {
        ROLE_BINDING => format!("in {}", planned.namespace()),
        CLUSTER_ROLE_BINDING => "in the whole cluster".to_owned(),
        _ => return None,
    };
    let (kind, name) = (after.text("roleRef.kind"), after.text("roleRef.name"));
    let is_same_role = (before.text("roleRef.kind"), before.text("roleRef.name")) == (kind, name);
    let earlier = if is_same_role { subjects(before) } else { BTreeSet::new() };
    let who = Some(some_of(&subjects(after) - &earlier, 3)).filter(|who| !who.is_empty())?;
    let namespace = if kind == ROLE.1 { planned.namespace() } else { "" };
    let role = outlook.object((RBAC, kind), namespace, name);
    Some(match role.and_then(|role| rbac::gains(&Value::Null, role)) {
        Some(gains) => format!("lets {who} {gains} {place}"),
        None => format!("gives {who} the {kind} {name} {place}"),
    })
}

/// An account that the bundle brings has only the rights that its plans have shown.
pub(super) fn pods_change_account(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let account = Workload::of(planned.after)?.service_account();
    let is_news = match Workload::of(planned.before) {
        Some(before) => before.service_account() != account,
        None => {
            let own = outlook.planned(object::SERVICE_ACCOUNT, planned.namespace(), account);
            !own.is_some_and(|it| it.is_in_inventory || it.before.is_null())
        }
    };
    (is_news && account != "default")
        .then(|| format!("gives {} the rights of the ServiceAccount {account}", planned.name()))
}

fn reach(workload: Workload<'_>) -> BTreeSet<String> {
    let spec = workload.pod_spec();
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|it| spec.flag(it));
    let mut reach = BTreeSet::from_iter(shared.map(str::to_owned));
    let paths = spec.items("volumes").iter().filter_map(|it| it.at("hostPath.path").as_str());
    reach.extend(paths.map(|path| format!("the node's {path}")));
    for context in object::containers(spec).map(|container| &container["securityContext"]) {
        reach.extend(context.flag("privileged").then(|| "a privileged container".to_owned()));
        let added = context.items("capabilities.add").iter().filter_map(Value::as_str);
        // Even the `restricted` Pod Security level allows that one.
        let added = added.filter(|it| *it != "NET_BIND_SERVICE");
        reach.extend(added.map(|capability| format!("the capability {capability}")));
    }
    reach
}

pub(super) fn pods_reach_the_node(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let old = Workload::of(planned.before).map(reach).unwrap_or_default();
    let new = some_of(&reach(Workload::of(planned.after)?) - &old, 3);
    (!new.is_empty()).then(|| format!("gives {} {new}", planned.name()))
}

pub(super) fn pod_security_is_eased(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if planned.kind() != object::NAMESPACE || planned.change == Change::Delete {
        return None;
    }
    let [old, new] = [planned.before, planned.after]
        .map(|namespace| namespace.label("pod-security.kubernetes.io/enforce"));
    // With no label the cluster's default holds, which may be any level.
    let is_eased = matches!(
        (old, new),
        (None | Some("baseline" | "restricted"), Some("privileged"))
            | (Some("restricted"), Some("baseline"))
            | (Some("baseline" | "restricted"), None)
    );
    let level = new.unwrap_or("the cluster's default");
    is_eased.then(|| format!("eases Pod Security in {} to {level}", planned.name()))
}

pub(super) fn token_is_issued(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    const ACCOUNT: &str = "kubernetes.io/service-account.name";
    let account = planned.after.annotation(ACCOUNT)?;
    let is_new = planned.before.annotation(ACCOUNT) != Some(account);
    (planned.kind() == object::SECRET && is_new).then(|| {
        format!("puts a lasting token of the ServiceAccount {account} in {}", planned.title())
    })
}
