//! Finds and changes the images in manifests, by kustomize's rule: in every list called `containers`
//! or `initContainers`, at any depth, in any kind but a CRD.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Objects;
use crate::object::{self, Object};
use crate::options::{Image, ImageOverride};
use crate::text::some_of;

const LISTS: [&str; 2] = ["containers", "initContainers"];

/// A job's overrides, and what has come of them so far.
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
        for manifest in objects
            .manifests
            .iter_mut()
            .filter(|manifest| manifest.object.group_kind() != object::CRD)
        {
            self.apply_within(&mut manifest.object);
        }
    }

    fn apply_within(&mut self, value: &mut Value) {
        match value {
            Value::Object(map) => {
                for (key, member) in map {
                    let containers =
                        member.as_array_mut().filter(|_| LISTS.contains(&key.as_str()));
                    for container in containers.into_iter().flatten() {
                        if let Some(Value::String(image)) = container.get_mut("image") {
                            self.change(image);
                        }
                    }
                    self.apply_within(member);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_within(item)),
            _ => {}
        }
    }

    fn change(&mut self, image: &mut String) {
        for (each, has_matched) in &mut self.overrides {
            if let Some(changed) = each.apply(image) {
                *image = changed;
                *has_matched = true;
            }
        }
        self.names_seen.insert(Image::of(image).name.to_owned());
    }

    /// Fails if one of the last `own` overrides has matched nothing. Those before them are reused, and
    /// may be for an image that is gone.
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

pub fn images_in<'a>(object: &'a Value, found: &mut BTreeSet<&'a str>) {
    fn within<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
        match value {
            Value::Object(map) => {
                let containers =
                    LISTS.iter().filter_map(|list| map.get(*list)?.as_array()).flatten();
                found.extend(containers.filter_map(|container| container["image"].as_str()));
                map.values().for_each(|member| within(member, found));
            }
            Value::Array(items) => items.iter().for_each(|item| within(item, found)),
            _ => {}
        }
    }
    if object.group_kind() != object::CRD {
        within(object, found);
    }
}
