//! Which workloads a custom resource owns, by their `ownerReferences`.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::object::{self, Object};

/// Of the Jobs of one owner, only the newest can explain its state.
const MOST_JOBS: usize = 3;
const MOST_DEPENDENTS: usize = 500;

/// The references to those of an object's owners that are custom resources.
pub fn custom_owners(object: &Value) -> impl Iterator<Item = &Value> {
    let owners = object.items("metadata.ownerReferences").iter();
    owners.filter(|owner| !object::is_built_in(owner.group_kind().0))
}

/// As much of an object as tells who owns it, if a custom resource does. A pod that a built-in
/// controller made is judged with that controller instead.
pub fn link(object: &Value) -> Option<Value> {
    let has_built_in_controller = (object.items("metadata.ownerReferences").iter())
        .any(|owner| owner.flag("controller") && object::is_built_in(owner.group_kind().0));
    let owners = Vec::from_iter(custom_owners(object));
    let metadata = object.at("metadata");
    (!owners.is_empty() && !has_built_in_controller).then(|| {
        json!({
            "apiVersion": object["apiVersion"],
            "kind": object["kind"],
            "metadata": {
                "name": metadata["name"],
                "namespace": metadata["namespace"],
                "uid": metadata["uid"],
                "resourceVersion": metadata["resourceVersion"],
                "creationTimestamp": metadata["creationTimestamp"],
                "ownerReferences": owners,
            },
        })
    })
}

/// What an owner owns, itself or through other custom resources.
pub struct Owned {
    pub workloads: Vec<Arc<Value>>,
    /// The custom resources on the way to them.
    pub intermediates: Vec<Arc<Value>>,
}

/// `owned_by` gives the objects that name a uid as an owner.
pub fn below(owner: &Value, owned_by: impl Fn(&str) -> Vec<Arc<Value>>) -> Owned {
    let mut seen = HashSet::from([owner.uid().to_owned()]);
    let mut owners = vec![owner.uid().to_owned()];
    let (mut workloads, mut intermediates) = (Vec::new(), Vec::new());
    while let Some(uid) = owners.pop() {
        for dependent in without_superseded(owned_by(&uid)) {
            if !seen.insert(dependent.uid().to_owned()) {
                continue;
            }
            if object::is_built_in(dependent.group_kind().0) {
                workloads.push(dependent);
            } else {
                owners.push(dependent.uid().to_owned());
                intermediates.push(dependent);
            }
        }
    }
    workloads.truncate(MOST_DEPENDENTS);
    workloads.sort_by(|one, other| one.name().cmp(other.name()));
    intermediates.truncate(MOST_DEPENDENTS);
    Owned { workloads, intermediates }
}

/// Whether it is a pod that should have stopped by now, as one on a lost node never does.
pub fn is_lost(dependent: &Value, now: Timestamp) -> bool {
    let deadline = dependent.time("metadata.deletionTimestamp");
    dependent.group_kind() == object::POD && deadline.is_some_and(|deadline| deadline < now)
}

/// Leaves out older Jobs, and all revisions but the newest: Knative keeps the workload of a
/// Revision that has failed beside that of the next.
fn without_superseded(mut siblings: Vec<Arc<Value>>) -> Vec<Arc<Value>> {
    siblings.sort_by_cached_key(|sibling| {
        Reverse((sibling.time("metadata.creationTimestamp"), sibling.name().to_owned()))
    });
    let (mut jobs, mut revisions) = (0, HashSet::new());
    siblings.retain(|sibling| match sibling.group_kind() {
        object::JOB => {
            jobs += 1;
            jobs <= MOST_JOBS
        }
        (_, kind) if kind.ends_with("Revision") => revisions.insert(kind.to_owned()),
        _ => true,
    });
    siblings
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Kind/name`, made in the given second. A name is its uid too.
    fn owned(second: u8, object: &str, owner: &str) -> Value {
        let typed = |object: &str| {
            let (kind, name) = object.split_once('/').unwrap();
            let api_version = match kind {
                "Pod" => "v1",
                "Job" => "batch/v1",
                "Deployment" | "StatefulSet" => "apps/v1",
                _ => "example.test/v1",
            };
            json!({"apiVersion": api_version, "kind": kind, "uid": name, "controller": true})
        };
        let mut found = typed(object);
        found["metadata"] = json!({
            "name": found["uid"], "uid": found["uid"], "ownerReferences": [typed(owner)],
            "creationTimestamp": format!("2031-01-01T00:00:{second:02}Z"),
        });
        found
    }

    #[test]
    fn an_owners_workloads_are_found_through_other_custom_resources() {
        let objects = [
            ("StatefulSet/data", "Database/db"),
            ("Pod/data-0", "StatefulSet/data"),
            ("PodSet/pool", "Database/db"),
            ("Pod/pool-0", "PodSet/pool"),
            ("Database/db", "PodSet/pool"),
            ("Deployment/other", "Database/another"),
            ("Revision/failed", "Service/web"),
            ("Deployment/web-1", "Revision/failed"),
            ("Revision/fixed", "Service/web"),
            ("Deployment/web-2", "Revision/fixed"),
            ("Job/d", "Backup/nightly"),
            ("Job/c", "Backup/nightly"),
            ("Job/b", "Backup/nightly"),
            ("Job/a", "Backup/nightly"),
        ];
        let links = (0..).zip(objects).filter_map(|(at, (it, owner))| link(&owned(at, it, owner)));
        let links = Vec::from_iter(links.map(Arc::new));
        let owned_by = |uid: &str| {
            let names_it =
                |link: &&Arc<Value>| custom_owners(link).any(|owner| owner["uid"] == uid);
            links.iter().filter(names_it).cloned().collect()
        };
        for (owner, expected) in
            [("db", "data pool-0"), ("web", "web-2"), ("nightly", "a b c"), ("data", "")]
        {
            let found = below(&json!({"metadata": {"uid": owner}}), owned_by).workloads;
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.name())).join(" "), expected);
        }
    }
}
