//! A job's manifests as callers may see them.

use serde_json::Value;

use super::{Redactor, hide};
use crate::job::Diff;
use crate::manifest::Manifest;

/// Records in each manifest which values of the bundle's Secrets it contains.
pub fn note_secrets(manifests: &mut [Manifest]) {
    let redactor = Redactor::of_bundle(&Vec::from_iter(&*manifests));
    for Manifest { object, rendered, .. } in manifests {
        let mut found = redactor.secrets_in(object, &[]);
        found.retain(|text| !rendered.secrets.contains(text));
        rendered.secrets.extend(found);
    }
}

/// Each object as a diff would show its creation.
pub fn masked_objects(manifests: Vec<Manifest>) -> impl Iterator<Item = Value> {
    let redactor = Redactor::of_bundle(&Vec::from_iter(&manifests));
    manifests.into_iter().filter_map(move |Manifest { object, rendered, .. }| {
        let mut creation = Diff { after: Some(object), ..Diff::default() };
        hide(&mut creation, &rendered.hidden);
        redactor.mask(creation).after
    })
}
