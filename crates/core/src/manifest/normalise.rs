//! Checks that a document is an object, and puts it in the form that server-side apply needs.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use serde_json::{Map, Value};

use super::hints;
use crate::object::{self, JOB, Object, SECRET, is_addressable};

/// Returns warnings, or the reason why this is no manifest.
pub(super) fn manifest(object: &mut Value) -> Result<Vec<String>, String> {
    check_identity(object)?;
    drop_server_state(object);
    if object.group_kind() == SECRET {
        fold_string_data(object)?;
    }
    Ok(drop_repeated_env(object))
}

fn check_identity(object: &Value) -> Result<(), String> {
    if !object.is_object() {
        return Err("expected a Kubernetes object, with `apiVersion`, `kind` and `metadata`".into());
    }
    if object.text("kind") == "Kustomization" && object.group_kind().0 == "kustomize.config.k8s.io"
    {
        return Err(
            "a kustomization needs its files: upload its folder as a tar or zip archive".into()
        );
    }
    let generated = !object.has("metadata.name") && object.has("metadata.generateName");
    let name = if generated { "metadata.generateName" } else { "metadata.name" };
    for field in ["apiVersion", "kind", name, "metadata.namespace"] {
        let text = match object.at(field) {
            Value::String(text) => text.as_str(),
            Value::Null => "",
            _ => return Err(format!("`{field}` must be text; quote it")),
        };
        let mut segments = text.splitn(if field == "apiVersion" { 2 } else { 1 }, '/');
        if text.is_empty() {
            if field != "metadata.namespace" {
                return Err(format!("the object has no `{field}`"));
            }
        } else if hints::is_template(text) {
            return Err(format!("`{field}`: {}", hints::TEMPLATE));
        } else if !segments.all(is_addressable) {
            return Err(format!(
                "`{field}` is over 500 bytes long, or holds `/`, `%` or a control character"
            ));
        }
    }
    Ok(())
}

/// Drops what `kubectl get -o yaml` adds, which the API server would reject or overwrite.
fn drop_server_state(object: &mut Value) {
    if object.group_kind() == JOB
        && object.has("metadata.uid")
        && !object.flag("spec.manualSelector")
    {
        object::remove(object, "spec", "selector");
        for label in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
            object::remove(object, "metadata.labels", label);
            object::remove(object, "spec.template.metadata.labels", label);
        }
    }
    for field in [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "selfLink",
        "uid",
    ] {
        object::remove(object, "metadata", field);
    }
    for key in object::BOOKKEEPING_ANNOTATIONS {
        object::remove(object, "metadata.annotations", key);
    }
}

/// Moves `stringData` into `data`. The server records ownership on the field that was sent, so a
/// key dropped from `stringData` would stay in the Secret for good.
///
/// The types are checked here because the server's complaints about them quote the value.
fn fold_string_data(secret: &mut Value) -> Result<(), String> {
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let entries = match object::remove(secret, "", field) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(format!("the Secret's `{field}` must be a map of keys to text")),
        };
        for (key, value) in entries {
            if key.is_empty()
                || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            {
                return Err(format!(
                    "a key in the Secret's `{field}` has more than letters, digits, `-`, `_` and `.`; \
                     is a space missing after a colon?"
                ));
            }
            let text = match &value {
                Value::String(text) => text.as_str(),
                Value::Null => "",
                _ => return Err(format!("the Secret's `{field}.{key}` must be text; quote it")),
            };
            let bytes = if field == "data" { decode_base64(text) } else { Some(text.into()) };
            let bytes = bytes.ok_or_else(|| {
                format!(
                    "the Secret's `data.{key}` is not valid base64; plain text goes in `stringData`"
                )
            })?;
            data.insert(key, STANDARD.encode(bytes).into());
        }
    }
    if !data.is_empty() {
        object::set(secret, "", "data", data);
    }
    Ok(())
}

/// Base64 as Go reads it: line breaks and stray trailing bits are ignored.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Client-side apply accepts a variable set twice and server-side apply does not. The last one
/// wins in the container, so the others can go, unless another value is built from them.
fn drop_repeated_env(object: &mut Value) -> Vec<String> {
    let pod_spec =
        object::pod_spec_path(object.group_kind()).and_then(|path| object::at_mut(object, path));
    let lists = pod_spec.and_then(Value::as_object_mut).into_iter().flatten();
    let lists = lists.filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"));
    let containers = lists.filter_map(|(_, list)| list.as_array_mut()).flatten();
    let mut warnings = Vec::new();
    for env in containers.filter_map(|container| container.get_mut("env")?.as_array_mut()) {
        let references = env.iter().flat_map(|variable| variable.text("value").split("$(").skip(1));
        let referenced: HashSet<String> =
            references.filter_map(|rest| Some(rest.split_once(')')?.0.to_owned())).collect();
        let mut seen = HashSet::new();
        env.reverse();
        env.retain(|variable| {
            let name = variable.text("name");
            let keep = name.is_empty() || referenced.contains(name) || seen.insert(name.to_owned());
            if !keep {
                warnings.push(format!(
                    "the variable {name} is set twice in one container; the last value is used"
                ));
            }
            keep
        });
        env.reverse();
    }
    warnings
}
