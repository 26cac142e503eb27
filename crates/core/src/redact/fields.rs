//! Masks fields by their paths, whatever their values.

use serde_json::Value;

use super::MASK;
use crate::job::Diff;
use crate::object::{self, FieldPath, Object};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Before,
    After,
}

impl Side {
    pub(super) fn label(self, masked: String, has_changed: bool) -> String {
        match self {
            _ if !has_changed => masked,
            Self::Before => masked + " (before)",
            Self::After => masked + " (after)",
        }
    }
}

/// Masks these fields whole, on both sides of a diff.
pub fn hide(diff: &mut Diff, paths: &[FieldPath]) {
    for path in paths {
        let before = diff.before.as_mut().and_then(|before| path.get_mut(before));
        let after = diff.after.as_mut().and_then(|after| path.get_mut(after));
        let has_changed = before.is_some() && after.is_some() && before != after;
        for (side, value) in [(Side::Before, before), (Side::After, after)] {
            if let Some(value) = value {
                *value = side.label(MASK.to_owned(), has_changed).into();
            }
        }
    }
}

/// Whether an annotation seems to contain a manifest. It could reveal earlier values of the Secret.
pub(super) fn embeds_data(annotation: &str) -> bool {
    ["\"data\"", "stringData", "data:"].iter().any(|field| annotation.contains(field))
}

/// Accepts misspellings of the kind, since the API server may not have validated the object.
pub(super) fn is_meant_as_secret(object: &Value) -> bool {
    let (group, kind) = object.group_kind();
    object::is_built_in(group)
        && ["secret", "secrets"].iter().any(|name| kind.eq_ignore_ascii_case(name))
}

/// Masks fields that a Secret does not have. They are most likely its data, misspelt or indented
/// wrongly.
pub(super) fn mask_misplaced(secret: &mut Value) {
    const MAPS: [&str; 3] = ["metadata", "data", "stringData"];
    const OTHERS: [&str; 4] = ["apiVersion", "kind", "type", "immutable"];
    const METADATA: [&str; 9] = [
        "name",
        "generateName",
        "namespace",
        "labels",
        "annotations",
        "ownerReferences",
        "finalizers",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
    ];
    for (key, value) in secret.as_object_mut().into_iter().flatten() {
        let is_known = if MAPS.contains(&key.as_str()) {
            value.is_object()
        } else {
            OTHERS.contains(&key.as_str())
        };
        if !is_known {
            *value = MASK.into();
        }
    }
    let metadata =
        object::at_mut(secret, "metadata").and_then(Value::as_object_mut).into_iter().flatten();
    metadata
        .filter(|(key, _)| !METADATA.contains(&key.as_str()))
        .for_each(|(_, value)| *value = MASK.into());
}

pub(super) fn mask_secret(secret: &mut Value, other: &Value, side: Side) {
    for path in ["data", "stringData", "metadata.annotations"] {
        for (key, value) in
            object::at_mut(secret, path).and_then(Value::as_object_mut).into_iter().flatten()
        {
            if path != "metadata.annotations" || value.as_str().is_some_and(embeds_data) {
                let has_changed = other.at(path).get(key).is_some_and(|other| other != value);
                *value = side.label(MASK.to_owned(), has_changed).into();
            }
        }
    }
}
