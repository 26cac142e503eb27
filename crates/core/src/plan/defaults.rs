//! Fields that the API server defaults or derives, and then keeps. Without help, an update would
//! leave them with other values than the same manifest gets on a fresh cluster.

use serde_json::{Value, json};

use super::fields::{Field, Owners};
use crate::object::{self, Object};

/// The live fields that an apply must remove, for the server to derive them anew.
pub(super) fn stale(live: &Value, desired: &Value, owners: &Owners) -> Vec<Field> {
    let mut derived = image_pull_policies(live, desired);
    derived.extend(policy_types(live, desired));
    derived.extend(controller_selector(live, desired));
    derived.extend(node_ports(live, desired));
    derived.retain(|field| !field.is_in(&owners.theirs));
    // These two are removed even if another manager owns them, since they depend on a field that
    // the manifest sets.
    derived.extend(rolling_update(live, desired));
    derived.extend(service_account(live, desired, owners));
    derived
}

/// `rollingUpdate` is rejected or ignored once the strategy is of another type.
fn rolling_update(live: &Value, desired: &Value) -> Option<Field> {
    let strategy = match desired.group_kind() {
        object::DEPLOYMENT => "spec.strategy",
        object::STATEFUL_SET | object::DAEMON_SET => "spec.updateStrategy",
        _ => return None,
    };
    let old = live.at(strategy);
    let new = desired.at(strategy);
    let leaves_rolling =
        matches!(new.text("type"), "Recreate" | "OnDelete") && !new.has("rollingUpdate");
    let changes = old["type"] != new["type"];
    (leaves_rolling && changes && old.has("rollingUpdate"))
        .then(|| Field::at(strategy).child("rollingUpdate"))
}

/// The API server keeps `serviceAccountName` and the deprecated `serviceAccount` equal, so removing
/// only one has no effect.
fn service_account(live: &Value, desired: &Value, owners: &Owners) -> Vec<Field> {
    let Some(path) = built_in_pod_spec(desired) else { return Vec::new() };
    let old = live.at(path);
    let new = desired.at(path);
    let twins = ["serviceAccountName", "serviceAccount"];
    let [name, deprecated] = twins.map(|key| Field::at(path).child(key));
    let is_ours = name.is_in(&owners.ours) || deprecated.is_in(&owners.ours);
    let is_left_to_others =
        name.is_in(&owners.theirs) && !new.has("serviceAccountName") && !new.has("serviceAccount");
    // Admission gives a Pod the default account.
    let is_from_admission = desired.group_kind() == object::POD && !is_ours;
    if !new.text("serviceAccountName").is_empty()
        || old.text("serviceAccountName") == new.text("serviceAccount")
        || is_left_to_others
        || is_from_admission
    {
        return Vec::new();
    }
    twins.into_iter().filter(|key| !new.has(key)).map(|key| Field::at(path).child(key)).collect()
}

/// The default `imagePullPolicy` depends on the image's tag. In a Pod the field is immutable.
fn image_pull_policies(live: &Value, desired: &Value) -> Vec<Field> {
    if desired.group_kind() == object::POD {
        return Vec::new();
    }
    let Some(path) = built_in_pod_spec(desired) else {
        return Vec::new();
    };
    let mut stale = Vec::new();
    for list in ["initContainers", "containers"] {
        for new in desired.at(path).items(list).iter().filter(|new| !new.has("imagePullPolicy")) {
            let is_stale = |old: &Value| {
                old["name"] == new["name"]
                    && old["image"] != new["image"]
                    && old.text("imagePullPolicy") != default_pull_policy(new.text("image"))
            };
            if new.has("image") && live.at(path).items(list).iter().any(is_stale) {
                let container = Field::at(path).child(list).item(&json!({"name": new["name"]}));
                stale.push(container.child("imagePullPolicy"));
            }
        }
    }
    stale
}

fn default_pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    match (tag, digest) {
        (Some("latest"), _) | (None, "") => "Always",
        _ => "IfNotPresent",
    }
}

/// If a NetworkPolicy kept its old `policyTypes`, new egress rules would have no effect, and
/// removing the last of them would block all egress.
fn policy_types(live: &Value, desired: &Value) -> Option<Field> {
    const PATH: &str = "spec.policyTypes";
    if desired.group_kind() != ("networking.k8s.io", "NetworkPolicy") || desired.has(PATH) {
        return None;
    }
    let fresh = match desired.items("spec.egress") {
        [] => json!(["Ingress"]),
        _ => json!(["Ingress", "Egress"]),
    };
    (*live.at(PATH) != fresh).then(|| Field::at(PATH))
}

fn controller_selector(live: &Value, desired: &Value) -> Option<Field> {
    const PATH: &str = "spec.selector";
    let is_stale = desired.group_kind() == object::REPLICATION_CONTROLLER
        && !desired.has(PATH)
        && live.at(PATH) != desired.at("spec.template.metadata.labels");
    is_stale.then(|| Field::at(PATH))
}

/// A load balancer that no longer asks for node ports would keep them open.
fn node_ports(live: &Value, desired: &Value) -> Vec<Field> {
    if desired.group_kind() != object::SERVICE
        || desired.at("spec.allocateLoadBalancerNodePorts") != false
    {
        return Vec::new();
    }
    let is_asked_for = |old: &Value| {
        desired
            .items("spec.ports")
            .iter()
            .any(|new| new["port"] == old["port"] && new.has("nodePort"))
    };
    let ports =
        live.items("spec.ports").iter().filter(|old| old.has("nodePort") && !is_asked_for(old));
    let keys = ports.map(|old| json!({"port": old["port"], "protocol": old["protocol"]}));
    keys.map(|keys| Field::at("spec.ports").item(&keys).child("nodePort")).collect()
}

fn built_in_pod_spec(object: &Value) -> Option<&'static str> {
    let kind = object.group_kind();
    if object::is_built_in(kind.0) { object::pod_spec_path(kind) } else { None }
}

/// Whether the manifest drops a Service's `clusterIP: None`, which the server would keep.
pub fn stops_being_headless(live: &Value, desired: &Value, owners: impl Fn() -> Owners) -> bool {
    desired.group_kind() == object::SERVICE
        && live.text("spec.clusterIP") == "None"
        && !is_headless(desired)
        && desired.text("spec.type") != "ExternalName"
        && !Field::at("spec.clusterIP").is_in(&owners().theirs)
}

fn is_headless(service: &Value) -> bool {
    service.text("spec.clusterIP") == "None" || service.at("spec.clusterIPs")[0] == "None"
}

/// A Service's manifest with the default `ipFamilyPolicy` made explicit, if the API server would
/// otherwise keep a dual-stack policy that the manifest has dropped.
pub fn with_single_stack(
    desired: &Value,
    live: &Value,
    owners: impl Fn() -> Owners,
) -> Option<Value> {
    const PATH: &str = "spec.ipFamilyPolicy";
    let has_other_default = desired.text("spec.type") == "ExternalName"
        || is_headless(desired) && !desired.has("spec.selector");
    let is_dropped = desired.group_kind() == object::SERVICE
        && !desired.has(PATH)
        && live.text(PATH).ends_with("DualStack")
        && !Field::at(PATH).is_in(&owners().theirs);
    (is_dropped && !has_other_default).then(|| {
        let mut single = desired.clone();
        object::set(&mut single, "spec", "ipFamilyPolicy", "SingleStack");
        single
    })
}

#[cfg(test)]
mod tests {
    use super::default_pull_policy;

    #[test]
    fn only_the_latest_tag_is_always_pulled() {
        for image in ["web", "web:latest", "host:5000/web", "web:latest@sha256:0a"] {
            assert_eq!(default_pull_policy(image), "Always", "{image}");
        }
        for image in ["web:1", "host:5000/web:1", "web@sha256:0a"] {
            assert_eq!(default_pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
