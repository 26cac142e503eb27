//! Changes of ownership that must come before an apply, for the apply to mean what the user meant.
//!
//! Server-side apply removes a field only if this manager alone owned it. So fields are handed to
//! landfall where they should go with the manifest, and away from it where they should stay.

use serde_json::{Value, json};

use super::defaults;
use super::fields::{Field, Owners, is_apply_of, takeovers, unite};
use crate::job::{ReleaseId, Takeover};
use crate::object::{self, GroupKind, LAST_APPLIED, Object};
use crate::product::FIELD_MANAGER;

const REPLICAS: &str = "spec.replicas";

/// What Helm needs to recognise its objects. They stay its own, so that a team can go back.
const HELM_MARKS: [(&str, &str); 3] = [
    ("metadata.annotations", "meta.helm.sh/release-name"),
    ("metadata.annotations", "meta.helm.sh/release-namespace"),
    ("metadata.labels", "app.kubernetes.io/managed-by"),
];

/// The name under which an object is written. Releases share Namespaces, and under one manager each
/// would strip the others' labels.
pub fn field_manager(kind: GroupKind<'_>, release: Option<&ReleaseId>) -> String {
    match release {
        Some(release) if kind == object::NAMESPACE => {
            format!("{FIELD_MANAGER}:{release}").chars().take(128).collect()
        }
        _ => FIELD_MANAGER.to_owned(),
    }
}

#[derive(Clone, Debug)]
pub struct FieldOwner {
    pub manager: String,
    /// A Helm release of this name is continued, not shared with.
    pub release: Option<String>,
    /// Whether an autoscaler targets the object.
    pub autoscaled: bool,
    /// Live fields that would make the manifest invalid if they stayed.
    pub leftovers: Vec<Field>,
}

#[derive(PartialEq)]
pub struct ManagedFieldsUpgrade {
    pub managed_fields: Vec<Value>,
    /// What other managers lose, other than those that landfall succeeds.
    pub taken: Vec<Takeover>,
}

/// The `managedFields` that `live` needs before `desired` is applied, if not the ones it has.
pub fn upgrade(
    live: &Value,
    desired: &Value,
    field_owner: &FieldOwner,
) -> Option<ManagedFieldsUpgrade> {
    let Inherited { mut own, mut others, mut changed } = inherit(live, desired, field_owner);
    let mut owners = Owners { ours: own["fieldsV1"].take(), theirs: Value::Null };
    others.iter().for_each(|entry| unite(&mut owners.theirs, &entry["fieldsV1"]));
    let mut to_remove = defaults::stale(live, desired, &owners);
    to_remove.extend_from_slice(&field_owner.leftovers);

    let mut fields = owners.ours;
    let before = (!to_remove.is_empty()).then(|| others.clone());
    for field in to_remove {
        changed |= !field.is_in(&fields);
        field.add_to(&mut fields);
        for entry in &mut others {
            changed |= field.take_from(&mut entry["fieldsV1"]);
        }
    }
    if field_owner.autoscaled && !desired.has(REPLICAS) {
        changed |= Field::at(REPLICAS).take_from(&mut fields);
    }
    let taken = takeovers(&before.unwrap_or_default(), &others, &field_owner.manager);
    own["fieldsV1"] = fields;
    others.push(own);
    changed.then_some(ManagedFieldsUpgrade { managed_fields: others, taken })
}

/// Who owns what, once landfall has succeeded kubectl or Helm.
pub fn owners(live: &Value, desired: &Value, field_owner: &FieldOwner) -> Owners {
    let Inherited { own, mut others, .. } = inherit(live, desired, field_owner);
    others.push(own);
    Owners::of(&others, &field_owner.manager)
}

/// Entries of `managedFields`.
struct Inherited {
    own: Value,
    others: Vec<Value>,
    changed: bool,
}

fn inherit(live: &Value, desired: &Value, field_owner: &FieldOwner) -> Inherited {
    let entries = live.items("metadata.managedFields").iter().filter(|entry| entry.is_object());
    let (own, mut others): (Vec<Value>, Vec<Value>) =
        entries.cloned().partition(|entry| is_apply_of(entry, &field_owner.manager));
    let mut api_version = own.first().map(|own| own["apiVersion"].clone());
    let mut fields = own.first().map_or(json!({}), |own| own["fieldsV1"].clone());
    let mut changed = false;

    let continues_helm = field_owner.release.is_some()
        && live.annotation("meta.helm.sh/release-name") == field_owner.release.as_deref();
    others.retain_mut(|entry| {
        let is_helm = continues_helm
            && entry.text("manager") == "helm"
            && entry.text("subresource").is_empty();
        if !is_helm && !is_kubectl_apply(entry) {
            return true;
        }
        // Paths of two versions cannot be joined.
        if *api_version.get_or_insert_with(|| entry["apiVersion"].clone()) != entry["apiVersion"] {
            return true;
        }
        let mut inherited = entry["fieldsV1"].clone();
        let mut left = json!({});
        let marks = HELM_MARKS.iter().map(|(map, key)| Field::at(map).child(key));
        for mark in marks.filter(|mark| is_helm && mark.take_from(&mut inherited)) {
            mark.add_to(&mut left);
        }
        changed |= inherited != json!({});
        unite(&mut fields, &inherited);
        let stays = left != json!({});
        object::set(entry, "", "fieldsV1", left);
        stays
    });
    let own = json!({
        "manager": field_owner.manager,
        "operation": "Apply",
        "apiVersion": api_version.unwrap_or_else(|| desired["apiVersion"].clone()),
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    });
    Inherited { own, others, changed }
}

pub fn owns_replicas(live: &Value, manager: &str) -> bool {
    let mut entries = live.items("metadata.managedFields").iter();
    entries
        .any(|entry| is_apply_of(entry, manager) && Field::at(REPLICAS).is_in(&entry["fieldsV1"]))
}

/// Client-side, it is whoever wrote the last-applied annotation, as in kubectl's own rule.
fn is_kubectl_apply(entry: &Value) -> bool {
    let last_applied = || Field::at("metadata.annotations").child(LAST_APPLIED);
    entry.text("subresource").is_empty()
        && match (entry.text("operation"), entry.text("manager")) {
            ("Apply", "kubectl" | "kubectl-last-applied")
            | ("Update", "kubectl-client-side-apply") => true,
            ("Update", _) => last_applied().is_in(&entry["fieldsV1"]),
            _ => false,
        }
}

/// Whether `scaler`, a HorizontalPodAutoscaler or a KEDA ScaledObject, targets `workload`.
pub fn scales(scaler: &Value, workload: &Value) -> bool {
    let target = scaler.at("spec.scaleTargetRef");
    matches!(
        scaler.group_kind(),
        ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject")
    ) && scaler.at("metadata.namespace") == workload.at("metadata.namespace")
        && target.text("name") == workload.name()
        && target["kind"].as_str().unwrap_or("Deployment") == workload.text("kind")
}

/// Another deploy tool's claim to an object.
pub fn foreign_owner(live: &Value, release: Option<&str>) -> Option<String> {
    const MARKS: [(&str, &str); 6] = [
        ("meta.helm.sh/release-name", "Helm"),
        ("argocd.argoproj.io/tracking-id", "Argo CD"),
        ("kustomize.toolkit.fluxcd.io/name", "Flux"),
        ("kapp.k14s.io/app", "kapp"),
        ("kluctl.io/discriminator", "kluctl"),
        ("applyset.kubernetes.io/part-of", "a kubectl ApplySet"),
    ];
    MARKS.iter().find_map(|(key, tool)| {
        let value = live.annotation(key).or_else(|| live.label(key))?;
        match *tool {
            "Helm" if Some(value) == release => None,
            "Helm" => Some(format!("Helm manages it too, so fields that only Helm set stay; use release={value} to take them over")),
            _ => Some(format!("{tool} manages it too ({key}: {value}), and may undo this change")),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAUSED: &str = "spec.paused";
    const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

    fn manifest() -> Value {
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "web"}, "spec": {}})
    }

    /// Helm's release `shop` has made it, and one manager owns its replicas, `paused` and a label.
    fn live(manager: &str, operation: &str) -> Value {
        let fields = json!({"f:spec": {"f:replicas": {}, "f:paused": {}}, "f:metadata": {"f:labels": {format!("f:{MANAGED_BY}"): {}}}});
        let mut live = manifest();
        live["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "shop"});
        live["metadata"]["managedFields"] = json!([{"manager": manager, "operation": operation, "apiVersion": "example.com/v1", "fieldsV1": fields}]);
        live
    }

    fn landfall(release: &str) -> FieldOwner {
        FieldOwner {
            manager: FIELD_MANAGER.into(),
            release: Some(release.into()),
            autoscaled: false,
            leftovers: Vec::new(),
        }
    }

    fn owners_after(live: &Value, field_owner: &FieldOwner) -> Option<Owners> {
        Some(Owners::of(&upgrade(live, &manifest(), field_owner)?.managed_fields, FIELD_MANAGER))
    }

    #[test]
    fn what_kubectl_applied_becomes_ours_but_what_someone_edited_does_not() {
        let owners =
            owners_after(&live("kubectl-client-side-apply", "Update"), &landfall("shop")).unwrap();
        assert!(Field::at(PAUSED).is_in(&owners.ours) && !Field::at(PAUSED).is_in(&owners.theirs));
        assert!(owners_after(&live("kubectl-edit", "Update"), &landfall("shop")).is_none());
    }

    #[test]
    fn only_a_release_of_the_same_name_succeeds_helm_and_it_leaves_helm_its_marks() {
        let live = live("helm", "Update");
        assert!(owners_after(&live, &landfall("other")).is_none());
        let owners = owners_after(&live, &landfall("shop")).unwrap();
        let mark = Field::at("metadata.labels").child(MANAGED_BY);
        assert!(Field::at(PAUSED).is_in(&owners.ours));
        assert!(mark.is_in(&owners.theirs) && !mark.is_in(&owners.ours));
    }

    #[test]
    fn replicas_are_given_up_to_an_autoscaler_so_that_the_apply_does_not_reset_them() {
        let live = live(FIELD_MANAGER, "Apply");
        assert!(owners_after(&live, &landfall("shop")).is_none());
        let owners =
            owners_after(&live, &FieldOwner { autoscaled: true, ..landfall("shop") }).unwrap();
        assert!(Field::at(PAUSED).is_in(&owners.ours) && !Field::at(REPLICAS).is_in(&owners.ours));
    }
}
