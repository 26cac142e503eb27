//! Whether an object that exceeds a ResourceQuota would fit once the object it replaces is deleted.

use std::collections::HashMap;

use serde_json::Value;

use crate::object::{self, Object, quantity, resources};

/// `api_error` is a message like
/// `exceeded quota: team, requested: pods=1, used: pods=4, limited: pods=4`.
pub fn fits_without(api_error: &str, old: &Value) -> bool {
    let amounts = |heading: &str| -> HashMap<&str, f64> {
        let list = api_error.split_once(heading).and_then(|(_, rest)| rest.split(", ").next());
        let entries = list.into_iter().flat_map(|list| list.split(','));
        entries
            .filter_map(|entry| entry.split_once('='))
            .filter_map(|(name, amount)| Some((name, quantity::parse(amount)?)))
            .collect()
    };
    let [requested, used, limited] = [", requested: ", ", used: ", ", limited: "].map(amounts);
    let fits = |(resource, requested): (&&str, &f64)| {
        let used = used.get(resource)?;
        let limit = limited.get(resource)?;
        let needed = (used - usage(old, resource)).max(0.0) + requested;
        Some(!resources::exceeds(needed, *limit))
    };
    api_error.contains("exceeded quota: ")
        && !requested.is_empty()
        && requested.iter().all(|entry| fits(entry) == Some(true))
}

/// How much of a quota's resource an object takes.
fn usage(object: &Value, resource: &str) -> f64 {
    let count = |counts: bool| f64::from(u8::from(counts));
    if resource.starts_with("count/") {
        return 1.0;
    }
    match (object.group_kind(), resource) {
        (object::POD, _) if matches!(object.text("status.phase"), "Succeeded" | "Failed") => 0.0,
        (object::POD, _) => resources::taken_by_pod(object.at("spec"), resource),
        (object::SERVICE, "services.loadbalancers") => {
            count(object.text("spec.type") == "LoadBalancer")
        }
        (object::SERVICE, "services.nodeports") => {
            object.items("spec.ports").iter().map(|port| count(port.has("nodePort"))).sum()
        }
        (object::PVC, _) => {
            let (class, resource) =
                resource.split_once(".storageclass.storage.k8s.io/").unwrap_or(("", resource));
            match resource {
                _ if !class.is_empty() && class != object.text("spec.storageClassName") => 0.0,
                "requests.storage" => {
                    quantity::of(object.at("spec.resources.requests.storage")).unwrap_or_default()
                }
                _ => 1.0,
            }
        }
        _ => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::fits_without;
    use crate::testing::yaml;

    #[test]
    fn only_what_the_old_object_takes_is_given_back() {
        let pod =
            "apiVersion: v1, kind: Pod, spec: {containers: [{resources: {requests: {cpu: 100m}}}]}";
        let (running, ended) =
            (format!("{{{pod}}}"), format!("{{{pod}, status: {{phase: Failed}}}}"));
        let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, spec: {storageClassName: a, resources: {requests: {storage: 1Gi}}}}";
        let of_class = "b.storageclass.storage.k8s.io/requests.storage";
        for (old, resource, [requested, used, limit], fits) in [
            (running.as_str(), "requests.cpu", ["100m", "300m", "300m"], true),
            (&running, "cpu", ["101m", "300m", "300m"], false),
            (&running, "pods", ["1", "3", "2"], false),
            (&ended, "pods", ["1", "2", "2"], false),
            (&ended, "count/pods", ["1", "2", "2"], true),
            (claim, "requests.storage", ["1Gi", "2Gi", "2Gi"], true),
            (claim, of_class, ["1Gi", "2Gi", "2Gi"], false),
        ] {
            let api_error = format!(
                "exceeded quota: q, requested: {resource}={requested}, used: {resource}={used}, limited: {resource}={limit}"
            );
            assert_eq!(fits_without(&api_error, &yaml(old)), fits, "{api_error}");
        }
    }
}
