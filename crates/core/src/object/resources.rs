//! How much of a resource a pod takes, as quotas and the scheduler count it.

use serde_json::Value;

use super::{Object, quantity};

/// `resource` is named as in a ResourceQuota, such as `pods` or `limits.cpu`. A pod takes what its
/// containers need together, or what its largest init container needs.
pub fn taken_by_pod(pod_spec: &Value, resource: &str) -> f64 {
    if matches!(resource, "pods" | "count/pods") {
        return 1.0;
    }
    let (side, name) = resource.split_once('.').unwrap_or(("requests", resource));
    let amount = |holder: &Value| {
        // In a template, a request that is left out has not yet been given the value of its limit.
        let default =
            || quantity::of(&holder["resources"]["limits"][name]).filter(|_| side == "requests");
        quantity::of(&holder["resources"][side][name]).or_else(default).unwrap_or_default()
    };
    let (sidecars, init): (Vec<&Value>, Vec<&Value>) =
        pod_spec.items("initContainers").iter().partition(|init| init["restartPolicy"] == "Always");
    let together: f64 = pod_spec.items("containers").iter().chain(sidecars).map(amount).sum();
    let of_whole_pod = quantity::of(&pod_spec["resources"][side][name]).unwrap_or_default();
    init.into_iter().map(amount).fold(together.max(of_whole_pod), f64::max)
}

/// Thousandths of a CPU do not add up exactly.
pub fn exceeds(amount: f64, limit: f64) -> bool {
    amount > limit * (1.0 + 1e-12) + 1e-9
}

/// `1.5` of `cpu`, or `50 GiB` of `requests.storage`.
pub fn in_words(resource: &str, amount: f64) -> String {
    if !["memory", "storage", "hugepages"].iter().any(|bytes| resource.contains(bytes)) {
        return format!("{}", (amount * 1000.0).round() / 1000.0);
    }
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    let scaled = units.map(|(unit, bits)| (amount / 2_f64.powi(bits), unit));
    let (number, unit) = scaled.into_iter().find(|(it, _)| *it >= 1.0).unwrap_or((amount, "bytes"));
    format!("{} {unit}", (number * 100.0).round() / 100.0)
}
