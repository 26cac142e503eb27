//! What the rules of a Role or ClusterRole allow.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use crate::object::{GroupKind, Object};
use crate::text::some_of;

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
pub(super) const ROLE: GroupKind = (RBAC, "Role");
pub(super) const CLUSTER_ROLE: GroupKind = (RBAC, "ClusterRole");
pub(super) const ROLE_BINDING: GroupKind = (RBAC, "RoleBinding");
pub(super) const CLUSTER_ROLE_BINDING: GroupKind = (RBAC, "ClusterRoleBinding");

/// Pairs of a verb and a resource. A role with more new ones is taken to have gained them all.
const MOST_COMPARED: usize = 1000;

fn texts<'a>(rule: &'a Value, list: &str) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
    rule.items(list).iter().filter_map(Value::as_str)
}

fn lists(rule: &Value, list: &str, wanted: &str) -> bool {
    texts(rule, list).any(|text| text == wanted || text == "*")
}

/// Whether a role lets its holder write this object of the core group.
pub(super) fn may_write(role: &Value, resource: &str, name: &str) -> bool {
    role.items("rules").iter().any(|rule| {
        lists(rule, "apiGroups", "")
            && lists(rule, "resources", resource)
            && ["create", "update", "patch"].iter().any(|verb| lists(rule, "verbs", verb))
            && (rule.items("resourceNames").is_empty() || lists(rule, "resourceNames", name))
    })
}

/// Whether `old` allows all that `new` does with one of its verbs and resources.
fn covers(old: &Value, new: &Value, verb: &str, resource: &str) -> bool {
    let names = old.items("resourceNames");
    let new_names = new.items("resourceNames");
    lists(old, "verbs", verb)
        && lists(old, if new.has("resources") { "resources" } else { "nonResourceURLs" }, resource)
        && texts(new, "apiGroups").all(|group| lists(old, "apiGroups", group))
        && (names.is_empty()
            || !new_names.is_empty() && new_names.iter().all(|it| names.contains(it)))
}

/// What a role allows that its earlier version did not, such as `read Secrets and change pods`.
pub(super) fn gains(before: &Value, after: &Value) -> Option<String> {
    let old_rules = before.items("rules");
    let unchanged = HashSet::<&Value>::from_iter(old_rules);
    let new_rules = after.items("rules").iter().filter(|rule| !unchanged.contains(rule));
    let pairs = new_rules.flat_map(|rule| {
        let resources = texts(rule, "resources").chain(texts(rule, "nonResourceURLs"));
        resources.flat_map(move |it| texts(rule, "verbs").map(move |verb| (rule, verb, it)))
    });
    let mut pairs = Vec::from_iter(pairs.take(MOST_COMPARED + 1));
    if pairs.len() <= MOST_COMPARED {
        pairs.retain(|(rule, verb, it)| !old_rules.iter().any(|old| covers(old, rule, verb, it)));
    }

    let mut by_deed: BTreeMap<&str, BTreeSet<(Gravity, String)>> = BTreeMap::new();
    for (rule, verb, resource) in pairs {
        by_deed.entry(deed(verb)).or_default().insert(in_words(rule, resource));
    }
    // Deeds with the same resources are named together, and the gravest resources first.
    let mut by_resources: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (deed, mut resources) in by_deed.into_iter().rev() {
        let is_all = |(gravity, _): &(Gravity, String)| *gravity == Gravity::Everything;
        if resources.first().is_some_and(is_all) {
            resources.retain(is_all);
        }
        by_resources.entry(resources).or_default().push(deed);
    }
    let phrases = by_resources.iter().take(4).map(|(resources, deeds)| {
        format!("{} {}", deeds.join(" and "), some_of(resources.iter().map(|(_, words)| words), 3))
    });
    (!by_resources.is_empty()).then(|| Vec::from_iter(phrases).join(", and "))
}

fn deed(verb: &str) -> &str {
    match verb {
        "*" => "do anything with",
        "get" | "list" | "watch" => "read",
        "create" | "update" | "patch" | "delete" | "deletecollection" => "change",
        other => other,
    }
}

/// What is named first, where there is no room for all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    Everything,
    Secrets,
    Other,
}

fn in_words(rule: &Value, resource: &str) -> (Gravity, String) {
    let (gravity, words) = match resource {
        "*" if lists(rule, "apiGroups", "") || !rule.has("apiGroups") => {
            (Gravity::Everything, "everything".to_owned())
        }
        "*" => (Gravity::Other, format!("all of {}", some_of(texts(rule, "apiGroups"), 2))),
        "secrets" => (Gravity::Secrets, "Secrets".to_owned()),
        other => (Gravity::Other, other.to_owned()),
    };
    match some_of(texts(rule, "resourceNames"), 2) {
        names if names.is_empty() => (gravity, words),
        names => (Gravity::Other, format!("{words} named {names}")),
    }
}
