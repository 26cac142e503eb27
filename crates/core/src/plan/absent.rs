//! Removes nulls and placeholders from a manifest. An apply would take ownership of those fields,
//! and so erase what an autoscaler, an injector or a controller has put there.

use serde_json::Value;

use super::fields::{Field, Owners};
use crate::manifest::decode_base64;
use crate::object::{self, Object};

/// No certificate is shorter than its own first and last line.
const SHORTEST_CERTIFICATE: usize = 54;

pub fn leave_out(manifest: &mut Value) {
    let kind = manifest.group_kind();
    let is_aggregated =
        kind == ("rbac.authorization.k8s.io", "ClusterRole") && manifest.has("aggregationRule");
    if object::is_built_in(kind.0) || kind == object::ROLLOUT {
        drop_nulls(manifest);
        drop_placeholder_bundles(manifest);
    } else {
        // Deeper in a custom resource, null can be a value, as in a HelmRelease's `values`.
        manifest.get_mut("metadata").into_iter().for_each(drop_nulls);
        let spec = manifest.get_mut("spec").and_then(Value::as_object_mut);
        spec.into_iter().for_each(|spec| spec.retain(|_, value| !value.is_null()));
    }
    if is_aggregated && manifest.items("rules").is_empty() {
        object::remove(manifest, "", "rules");
    }
}

fn drop_nulls(value: &mut Value) {
    // Inside these fields, a null means an empty string or is part of a schema.
    const USERS_OWN: [&str; 4] = ["data", "binaryData", "parameters", "openAPIV3Schema"];
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            let typed = fields.iter_mut().filter(|(key, _)| !USERS_OWN.contains(&key.as_str()));
            typed.for_each(|(_, value)| drop_nulls(value));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn drop_placeholder_bundles(manifest: &mut Value) {
    let holders: Vec<&mut Value> = match manifest.text("kind") {
        "APIService" => object::at_mut(manifest, "spec").into_iter().collect(),
        "CustomResourceDefinition" => {
            object::at_mut(manifest, "spec.conversion.webhook.clientConfig").into_iter().collect()
        }
        _ => {
            let webhooks = manifest.get_mut("webhooks").and_then(Value::as_array_mut);
            webhooks
                .into_iter()
                .flatten()
                .filter_map(|webhook| webhook.get_mut("clientConfig"))
                .collect()
        }
    };
    for holder in holders {
        let bundle = holder["caBundle"].as_str().and_then(|text| decode_base64(text.trim()));
        if bundle.is_some_and(|bundle| bundle.trim_ascii().len() < SHORTEST_CERTIFICATE) {
            object::remove(holder, "", "caBundle");
        }
    }
}

/// The manifest of a Secret or ConfigMap without its blank certificates and keys, where another
/// manager has filled them in. They cannot always be left out: a TLS Secret must be made with them.
pub fn without_filled_placeholders(
    desired: &Value,
    live: &Value,
    owners: impl Fn() -> Owners,
) -> Option<Value> {
    let kind = desired.group_kind();
    let is_blank = |value: &Value| {
        let text = value.as_str().unwrap_or_default();
        match kind {
            object::SECRET => {
                decode_base64(text).is_some_and(|bytes| bytes.trim_ascii().is_empty())
            }
            _ => text.trim().is_empty(),
        }
    };
    let is_filled = |key: &str| {
        matches!(key.rsplit_once('.'), Some((_, "crt" | "key" | "pem")))
            && is_blank(&desired["data"][key])
            && !is_blank(&live["data"][key])
            && Field::at("data").child(key).is_in(&owners().theirs)
    };
    if !matches!(kind, object::SECRET | object::CONFIG_MAP) {
        return None;
    }
    let data = desired["data"].as_object()?;
    let filled: Vec<&String> = data.keys().filter(|key| is_filled(key)).collect();
    let mut without = (!filled.is_empty()).then(|| desired.clone())?;
    filled.into_iter().for_each(|key| _ = object::remove(&mut without, "data", key));
    Some(without)
}
