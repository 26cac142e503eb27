//! What a prune, delete or replace must not remove unless told to.

use serde_json::Value;

use super::managed_fields::{is_deploy_tool, is_landfall};
use crate::health::is_owned_by;
use crate::object::{self, Object, ObjectRef, uses};

/// What would be lost with this object, whoever owns it.
pub fn data_at_stake(live: &Value) -> Option<&'static str> {
    match live.group_kind() {
        object::NAMESPACE => Some("everything in it"),
        object::CRD => Some("every object of its kind"),
        object::PVC
        | object::PV
        | ("snapshot.storage.k8s.io", "VolumeSnapshot" | "VolumeSnapshotContent") => {
            Some("its data")
        }
        object::STATEFUL_SET
            if live.text("spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete" =>
        {
            Some("its claims")
        }
        _ => None,
    }
}

/// Whether `create_namespace` made this Namespace, under a field manager that `is_creator` accepts.
/// That is landfall's only write that is recorded as an `Update`; all others are applies.
pub fn is_created_by(live: &Value, is_creator: impl Fn(&str) -> bool) -> bool {
    let is_creation =
        |entry: &Value| entry.text("operation") == "Update" && is_creator(entry.text("manager"));
    live.items("metadata.managedFields").iter().any(is_creation)
}

/// Whether a Namespace is as `create_namespace` made it. Deleting any other could be a way to shed
/// what an operator has put on it, such as a Pod Security level.
pub fn is_plain_namespace(live: &Value) -> bool {
    let mut labels = live.at("metadata.labels").as_object().into_iter().flatten();
    is_created_by(live, is_landfall)
        && labels.all(|(key, _)| key == "kubernetes.io/metadata.name")
        && !live.has("metadata.annotations")
}

/// Whether a StatefulSet's controller has made this claim from one of its templates.
pub fn has_made_claim(set: &Value, claim: &Value) -> bool {
    let is_named_for = |template: &Value| {
        let ordinal = claim.name().strip_prefix(&format!("{}-{}-", template.name(), set.name()));
        ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    let mut managers = claim.items("metadata.managedFields").iter();
    set.items("spec.volumeClaimTemplates").iter().any(is_named_for)
        && claim.is_created_since(set.time("metadata.creationTimestamp"))
        && !managers.any(|entry| is_deploy_tool(entry.text("manager")))
}

/// A claim that the garbage collector would delete after the object with the uid `owner`, directly
/// or through one of `stateful_sets`. Operators' resources own their claims like this.
pub fn dependent_claim<'a>(
    owner: &str,
    claims: &'a [Value],
    stateful_sets: &[Value],
) -> Option<&'a str> {
    let between: Vec<&Value> = stateful_sets.iter().filter(|set| is_owned_by(set, owner)).collect();
    claims
        .iter()
        .find(|claim| {
            is_owned_by(claim, owner) || between.iter().any(|set| is_owned_by(claim, set.uid()))
        })
        .map(Object::name)
}

/// Why an object must stay for the pods of `workloads`, whose rollouts have not finished. `pods` are
/// those of its namespace, or `None` if the account may not list them.
pub fn in_use(
    object: &ObjectRef,
    workloads: &[(&str, &str)],
    pods: Option<&[Value]>,
) -> Option<String> {
    let Some(pods) = pods else {
        let (kind, name) = workloads.first()?;
        return Some(format!(
            "old pods of {kind} {name} may use it, and the account may not list them"
        ));
    };
    let user = pods.iter().find(|pod| {
        !pod.is_terminating()
            && !matches!(pod.text("status.phase"), "Succeeded" | "Failed")
            && workloads.contains(&uses::workload_of(pod))
            && uses::needs(pod.at("spec"), object.group_kind(), &object.name)
    })?;
    let (kind, name) = uses::workload_of(user);
    Some(format!(
        "pod {} still uses it, since {kind} {name} has not finished its rollout",
        user.name()
    ))
}
