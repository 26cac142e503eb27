//! Finds and changes the images in manifests, by kustomize's rule: in every list called `containers`
//! or `initContainers`, at any depth, in any kind but a CRD.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Manifest, Objects};
use crate::object::{self, Object};
use crate::options::{Image, ImageOverride};
use crate::text::some_of;

const LISTS: [&str; 2] = ["containers", "initContainers"];

/// A job's `image` overrides, and what they have matched so far.
pub struct ImageOverrides {
    /// Each with whether it has matched.
    overrides: Vec<(ImageOverride, bool)>,
    names_seen: BTreeSet<String>,
}

impl ImageOverrides {
    pub fn new(options: &[String]) -> Self {
        let overrides = options.iter().filter_map(|text| Some((text.parse().ok()?, false)));
        Self { overrides: overrides.collect(), names_seen: BTreeSet::new() }
    }

    pub fn apply(&mut self, objects: &mut Objects) {
        if self.overrides.is_empty() {
            return;
        }
        let mut images = Vec::new();
        for Manifest { object, .. } in &mut objects.manifests {
            if object.group_kind() != object::CRD {
                find_images(object, &mut images);
            }
        }
        for (each, has_matched) in &mut self.overrides {
            *has_matched |= each.apply(&mut images);
        }
        self.names_seen.extend(images.iter().map(|image| Image::of(image).name.to_owned()));
    }

    /// Fails if one of the last `own` overrides, which are this job's, has matched nothing. The
    /// earlier ones are inherited through `from`, and may be for an image that is gone.
    pub fn check_matched(&self, own: usize) -> Result<(), String> {
        let unmatched =
            self.overrides.iter().rev().take(own).rev().filter(|(_, has_matched)| !has_matched);
        let unmatched = some_of(unmatched.map(|(each, _)| &each.old), 5);
        match some_of(&self.names_seen, 30) {
            _ if unmatched.is_empty() => Ok(()),
            names if names.is_empty() => Err(format!(
                "`image` matches nothing for {unmatched}: the bundle has no containers"
            )),
            names => Err(format!(
                "`image` matches nothing for {unmatched}; the bundle's images are {names}"
            )),
        }
    }
}

fn find_images<'a>(value: &'a mut Value, found: &mut Vec<&'a mut String>) {
    match value {
        Value::Object(map) => {
            for (key, child) in map {
                if !(child.is_array() && LISTS.contains(&key.as_str())) {
                    find_images(child, found);
                    continue;
                }
                let containers = child.as_array_mut().into_iter().flatten();
                for (name, field) in containers.filter_map(Value::as_object_mut).flatten() {
                    match (name.as_str(), field) {
                        ("image", Value::String(image)) => found.push(image),
                        (_, other) => find_images(other, found),
                    }
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| find_images(item, found)),
        _ => {}
    }
}

pub fn images_in<'a>(object: &'a Value, found: &mut BTreeSet<&'a str>) {
    fn within<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
        match value {
            Value::Object(map) => {
                let containers =
                    LISTS.iter().filter_map(|list| map.get(*list)?.as_array()).flatten();
                found.extend(containers.filter_map(|container| container["image"].as_str()));
                map.values().for_each(|child| within(child, found));
            }
            Value::Array(items) => items.iter().for_each(|item| within(item, found)),
            _ => {}
        }
    }
    if object.group_kind() != object::CRD {
        within(object, found);
    }
}
