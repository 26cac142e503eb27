//! Deleting a Namespace or a CRD deletes the objects in it. This decides when those objects forbid
//! the delete. No option overrides it.

use std::collections::HashSet;

use serde_json::Value;

use super::drift::Managers;
use super::managed_fields::is_deploy_tool;
use super::removal;
use crate::job::Inventory;
use crate::kinds::Discovery;
use crate::manifest::{Annotations, keep_mark};
use crate::object::{self, Collection, Key, Object, ObjectRef};

/// Controllers put these kinds into every namespace, or applications create them, often with no
/// owner. So such an object blocks a delete only if a person or a deploy tool has written it.
const INCIDENTAL_KINDS: [&str; 13] = [
    "ConfigMap",
    "EndpointSlice",
    "Endpoints",
    "Job",
    "Lease",
    "LimitRange",
    "NetworkPolicy",
    "Pod",
    "ResourceQuota",
    "Role",
    "RoleBinding",
    "Secret",
    "ServiceAccount",
];

/// What is known of the objects that a Namespace or a CRD may hold.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    /// The uids of the objects that the job deletes.
    pub leaving: &'a HashSet<String>,
    /// The objects that the job applies, or decides not to delete.
    pub staying: &'a [Key],
    pub inventory: &'a Inventory,
    /// Whether the caller has named the Namespace or CRD itself, as opposed to deleting a release
    /// or pruning.
    pub is_named: bool,
}

impl Contents<'_> {
    /// Why `container` must not be deleted, judging only by the plan and the inventory.
    pub fn known_objection(&self, container: &Value) -> Option<String> {
        let Self { staying, inventory, .. } = *self;
        let contents = Collection::held_by(container)?;
        let holds = |collection: &Collection| collection.containers().any(|held| held == contents);
        if let Some(key) = staying.iter().find(|key| holds(&key.collection)) {
            return Some(format!("{} {} stays, and would go with it", key.kind(), key.name));
        }
        let key = ObjectRef::of(container).key();
        let is_shared = inventory.others.contains_key(&key)
            && inventory.other_owner(&key).is_none()
            || inventory.used_by_other_releases.iter().any(holds);
        is_shared.then(|| "another release still uses it; delete that release first".to_owned())
    }

    /// Why `held` must not be deleted along with `container`, if there is a reason. Only its
    /// metadata is read.
    pub fn objection(
        &self,
        container: &Value,
        held: &Value,
        discovery: &Discovery,
    ) -> Option<String> {
        // An object with no uid, such as a PodMetrics, is not stored and so cannot be lost.
        if held.is_terminating() || held.uid().is_empty() || self.leaving.contains(held.uid()) {
            return None;
        }
        let key = ObjectRef::of(held).key();
        if let Some(mark) = keep_mark(held) {
            return Some(format!("is marked {mark}"));
        }
        if self.inventory.disowned.contains(&key) {
            return Some("was spared by the delete of its release".to_owned());
        }
        if self.inventory.own.contains_key(&key)
            || self.goes_with_its_owner(container, held, discovery)
        {
            return None;
        }
        if may_hold_data(held) {
            return Some("may hold data that is not this job's to delete".to_owned());
        }
        let maker = maker(held).filter(|_| !self.is_named)?;
        Some(format!("was made by {maker}, and not by this release"))
    }

    /// Whether `held` can be left to its owner: the job deletes that, or it is in the same
    /// Namespace and so is checked separately or is already gone.
    fn goes_with_its_owner(&self, container: &Value, held: &Value, discovery: &Discovery) -> bool {
        held.items("metadata.ownerReferences").iter().any(|owner| {
            let is_beside = container.group_kind() == object::NAMESPACE
                && discovery.preferred(owner.group_kind()).is_none_or(|api| api.namespaced);
            is_beside || self.leaving.contains(owner.text("uid"))
        })
    }
}

/// A custom resource can stand for a database or a bucket.
fn may_hold_data(held: &Value) -> bool {
    let kind = held.group_kind();
    removal::data_at_stake(held).is_some()
        || kind == object::STATEFUL_SET
        || !object::is_built_in(kind.0)
}

/// The field manager with which someone has created the object on purpose. Hooks do not count,
/// since a delete hook remains after its release is gone.
fn maker(held: &Value) -> Option<&str> {
    let is_in_every_namespace =
        held.group_kind() == object::SERVICE_ACCOUNT && held.name() == "default";
    if is_in_every_namespace
        || Annotations::of(held).is_ok_and(|annotations| annotations.hook.is_some())
    {
        return None;
    }
    let mut managers =
        held.items("metadata.managedFields").iter().map(|entry| entry.text("manager"));
    if INCIDENTAL_KINDS.contains(&held.text("kind")) {
        managers.find(|manager| Managers::default().is_manual(manager) || is_deploy_tool(manager))
    } else {
        managers.next().or(Some("another program"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn held(api_version: &str, kind: &str, manager: &str) -> Value {
        let managers = json!([{"manager": manager}]);
        let metadata =
            json!({"name": "a", "namespace": "shop", "uid": "held", "managedFields": managers});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn with(mut held: Value, key: &str, value: Value) -> Value {
        held["metadata"][key] = value;
        held
    }

    #[test]
    fn only_what_is_someone_elses_keeps_a_namespace_or_a_crd() {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace"});
        let crd =
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"});
        let claim = held("v1", "PersistentVolumeClaim", "kube-controller-manager");
        let widget = held("example.test/v1", "Widget", "an-operator");
        let by_hand = held("v1", "Secret", "kubectl-create");
        let injected = held("v1", "ConfigMap", "pilot-discovery");
        let owned =
            |held: &Value, uid: &str| with(held.clone(), "ownerReferences", json!([{"uid": uid}]));
        let marked =
            with(injected.clone(), "annotations", json!({"helm.sh/resource-policy": "keep"}));
        let going = with(claim.clone(), "deletionTimestamp", json!("2026-01-01T00:00:00Z"));

        for (container, held, is_named, expected) in [
            (&namespace, &injected, false, "goes"),
            (&namespace, &marked, true, "is marked"),
            (&namespace, &claim, true, "may hold data"),
            (&namespace, &going, false, "goes"),
            (&namespace, &with(claim.clone(), "uid", json!("leaving")), false, "goes"),
            (&namespace, &widget, true, "may hold data"),
            (&namespace, &owned(&widget, "another"), false, "goes"),
            (&namespace, &by_hand, false, "was made by kubectl-create"),
            (&namespace, &by_hand, true, "goes"),
            (&namespace, &held("v1", "Secret", "argocd-controller"), false, "was made by"),
            (&namespace, &held("v1", "Secret", "pulumi-kubernetes-1a2b"), false, "was made by"),
            (&namespace, &held("apps/v1", "Deployment", "a-script"), false, "was made by a-script"),
            (&namespace, &held("v1", "Pod", "a-scheduler"), false, "goes"),
            (&crd, &owned(&widget, "another"), true, "may hold data"),
            (&crd, &owned(&widget, "leaving"), true, "goes"),
        ] {
            let (leaving, inventory) =
                (&HashSet::from(["leaving".to_owned()]), &Inventory::default());
            let contents = Contents { leaving, staying: &[], inventory, is_named };
            let fate = contents.objection(container, held, &Discovery::default());
            assert!(fate.as_deref().unwrap_or("goes").starts_with(expected), "{held}: {fate:?}");
        }
    }
}
