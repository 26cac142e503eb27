//! Changes of ownership that must come before an apply, for the apply to mean what the user meant.
//!
//! Server-side apply removes a field only if this manager alone owned it. So fields are handed to
//! landfall where they should go with the manifest, and away from it where they should stay.

use serde_json::{Value, json};

use super::fields::{contains, is_apply_of, only, take, unite};
use crate::object::{self, LAST_APPLIED, Object};

const REPLICAS: [&str; 2] = ["spec", "replicas"];

/// What Helm needs to recognise its objects. They stay its own, so that a team can go back.
const HELM_MARKS: [[&str; 3]; 3] = [
    ["metadata", "annotations", "meta.helm.sh/release-name"],
    ["metadata", "annotations", "meta.helm.sh/release-namespace"],
    ["metadata", "labels", "app.kubernetes.io/managed-by"],
];

#[derive(Clone, Debug)]
pub struct Heir {
    pub manager: String,
    /// A Helm release of this name is continued, not shared with.
    pub release: Option<String>,
    /// Whether an autoscaler targets the object.
    pub autoscaled: bool,
}

/// The `managedFields` that `live` needs before `desired` is applied, if not the ones it has.
pub fn managed_fields(live: &Value, desired: &Value, heir: &Heir) -> Option<Vec<Value>> {
    let before = live.items("metadata.managedFields");
    let mut entries = before.to_vec();
    let own = entries
        .iter()
        .position(|entry| is_apply_of(entry, &heir.manager))
        .map(|at| entries.remove(at));
    let mut api_version = own.as_ref().map(|own| own["apiVersion"].clone());
    let mut fields = own.as_ref().map_or(json!({}), |own| own["fieldsV1"].clone());
    let mut changed = false;

    let continues_helm = heir.release.is_some()
        && live.annotation("meta.helm.sh/release-name") == heir.release.as_deref();
    entries.retain_mut(|entry| {
        let is_helm = continues_helm
            && entry.text("manager") == "helm"
            && entry.text("subresource").is_empty();
        if !is_helm && !is_client_side_apply(entry) {
            return true;
        }
        // Paths of two versions cannot be joined.
        if *api_version.get_or_insert_with(|| entry["apiVersion"].clone()) != entry["apiVersion"] {
            return true;
        }
        let (mut inherited, mut left) = (entry["fieldsV1"].clone(), json!({}));
        for mark in HELM_MARKS.iter().filter(|mark| is_helm && take(&mut inherited, *mark)) {
            unite(&mut left, &only(mark));
        }
        changed |= inherited != json!({});
        unite(&mut fields, &inherited);
        let stays = left != json!({});
        object::set(entry, "", "fieldsV1", left);
        stays
    });
    if let Some(leftover) =
        leftover_default(live, desired).filter(|leftover| !contains(&fields, leftover))
    {
        unite(&mut fields, &only(&leftover));
        changed = true;
    }
    if heir.autoscaled && !desired.has("spec.replicas") {
        changed |= take(&mut fields, &REPLICAS);
    }

    entries.push(json!({
        "manager": heir.manager,
        "operation": "Apply",
        "apiVersion": api_version.unwrap_or_else(|| desired["apiVersion"].clone()),
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }));
    changed.then_some(entries)
}

pub fn owns_replicas(live: &Value, manager: &str) -> bool {
    let mut entries = live.items("metadata.managedFields").iter();
    entries.any(|entry| is_apply_of(entry, manager) && contains(&entry["fieldsV1"], &REPLICAS))
}

/// kubectl's own rule: whoever wrote the last-applied annotation by an update.
fn is_client_side_apply(entry: &Value) -> bool {
    entry.text("operation") == "Update"
        && entry.text("subresource").is_empty()
        && (entry.text("manager") == "kubectl-client-side-apply"
            || contains(&entry["fieldsV1"], &["metadata", "annotations", LAST_APPLIED]))
}

/// A defaulted `rollingUpdate` belongs to nobody, and is refused beside any other strategy.
fn leftover_default(live: &Value, desired: &Value) -> Option<[&'static str; 3]> {
    let field = match desired.group_kind() {
        object::DEPLOYMENT => "strategy",
        object::STATEFUL_SET => "updateStrategy",
        _ => return None,
    };
    let (old, new) = (&live["spec"][field], &desired["spec"][field]);
    let leaves_rolling =
        matches!(new.text("type"), "Recreate" | "OnDelete") && !new.has("rollingUpdate");
    (leaves_rolling && old.has("rollingUpdate")).then_some(["spec", field, "rollingUpdate"])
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
