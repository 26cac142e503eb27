//! Applies patches with the real kustomize, and finds out which of them match anything.
//!
//! kustomize says nothing of a `target` that matches no object. So before each patch goes one with
//! the same target, which leaves a mark. Each object also carries its index, to be known again.

use std::collections::{BTreeSet, HashMap};

use landfall_core::job::Location;
use landfall_core::manifest::patch_file::Patch;
use landfall_core::manifest::{Files, Limits, Manifest, ManifestReader, Objects, Template, Tool};
use landfall_core::object::{self, Object, ObjectRef, json};
use serde_json::{Value, json};

use super::error::Error;
use super::{Tools, kustomize};

const MARKS: &str = "landfall.invalid/";
const INDEX: &str = "landfall.invalid/index";
/// kustomize would drop an object that has this, so it goes by another name meanwhile.
const LOCAL_CONFIG: [&str; 2] =
    ["config.kubernetes.io/local-config", "landfall.invalid/local-config"];
/// kustomize takes no object that has only a `generateName`.
const NO_NAME: &str = "-landfall-unnamed-";

/// Returns the indices of the patches that have matched. `objects` may be only a part of a bundle.
pub async fn apply(
    tools: &Tools,
    patches: &[Patch],
    objects: &mut Objects,
    namespace: &str,
) -> Result<BTreeSet<usize>, Error> {
    let is_usable = |(_, patch): &(usize, &Patch)| may_match(patch, objects, tools.limits);
    let usable = Vec::from_iter(patches.iter().enumerate().filter(is_usable));
    if usable.is_empty() {
        return Ok(BTreeSet::new());
    }
    let files = Files::from_iter(objects.manifests.iter().enumerate().map(|(index, manifest)| {
        (format!("object-{index}.json"), json::yaml_safe(&marked(&manifest.object, index)).into())
    }));
    let build = async |entries: Vec<Value>| {
        let kustomization = json!({"resources": Vec::from_iter(files.keys()), "patches": entries});
        let mut files = files.clone();
        files.insert("kustomization.yaml".into(), json::yaml_safe(&kustomization).into());
        kustomize::build(tools, &Template::new(Tool::Kustomize, files, String::new()), namespace)
            .await
    };
    let with_mark = |(index, patch): &(usize, &Patch)| {
        marker(*index, patch).into_iter().chain([patch.entry.clone()])
    };
    let patched = build(usable.iter().flat_map(with_mark).collect()).await?;

    let known = patched.manifests.iter().filter(|it| it.object.annotation(INDEX).is_some());
    let may_have_lost_marks = known.count() < objects.manifests.len();
    let mut matched = BTreeSet::new();
    for (position, (index, patch)) in usable.iter().enumerate() {
        // Without a target, kustomize itself fails if nothing matches.
        let has_matched = match marker(*index, patch) {
            None => true,
            Some(_) if has_mark(&patched, *index) => true,
            // A patch has deleted an object, or replaced all its annotations.
            Some(marker) if may_have_lost_marks => {
                let earlier = usable[..position].iter().map(|(_, patch)| patch.entry.clone());
                has_mark(&build(earlier.chain([marker]).collect()).await?, *index)
            }
            Some(_) => false,
        };
        matched.extend(has_matched.then_some(*index));
    }
    take_over(objects, patched.manifests, &usable[0].1.file);
    Ok(matched)
}

/// A patch with no `target` is for the objects that it names, which may be in another part.
fn may_match(Patch { entry, file, .. }: &Patch, objects: &Objects, limits: Limits) -> bool {
    let is_there = |patch: &Value| {
        let mut all = objects.manifests.iter().map(|manifest| &manifest.object);
        !patch.is_object() || all.any(|it| it["kind"] == patch["kind"] && it.name() == patch.name())
    };
    let documents = || ManifestReader::new(limits).values(file, entry.text("patch").as_bytes());
    !objects.manifests.is_empty()
        && (entry.has("target") || documents().map_or(true, |all| all.iter().any(is_there)))
}

fn marked(object: &Value, index: usize) -> Value {
    let mut object = object.clone();
    if object.name().is_empty() {
        let name = format!("{}{NO_NAME}{index}", object.text("metadata.generateName"));
        object::set(&mut object, "metadata", "name", name);
    }
    kustomize::add_annotation(&mut object, INDEX, &index.to_string());
    rename_annotation(&mut object, LOCAL_CONFIG[0], LOCAL_CONFIG[1]);
    object
}

fn marker(index: usize, Patch { entry, .. }: &Patch) -> Option<Value> {
    let path = format!("/metadata/annotations/{}{index}", MARKS.replace('/', "~1"));
    let patch = json!([{"op": "add", "path": path, "value": "matched"}]).to_string();
    entry.has("target").then(|| json!({"target": entry["target"], "patch": patch}))
}

fn has_mark(objects: &Objects, index: usize) -> bool {
    let mark = format!("{MARKS}{index}");
    objects.manifests.iter().any(|manifest| manifest.object.annotation(&mark).is_some())
}

/// Each object keeps its place, its file and line, and what is known to be secret in it.
fn take_over(objects: &mut Objects, patched: Vec<Manifest>, patch_file: &str) {
    let key = |object: &Value| ObjectRef::of(object).key();
    let by_key: HashMap<_, usize> =
        objects.manifests.iter().enumerate().map(|(index, it)| (key(&it.object), index)).collect();
    let mut originals = Vec::from_iter(objects.manifests.drain(..).map(Some));
    let mut placed = Vec::new();
    for Manifest { mut object, .. } in patched {
        let index = object.annotation(INDEX).and_then(|index| index.parse().ok());
        let index = index.or_else(|| by_key.get(&key(&object)).copied());
        unmark(&mut object);
        let manifest = match index.and_then(|index| originals.get_mut(index)?.take()) {
            Some(original) => Manifest { object, ..original },
            None => Manifest::new(object, Location { file: patch_file.to_owned(), line: 1 }),
        };
        placed.push((index.unwrap_or(usize::MAX), manifest));
    }
    placed.sort_by_key(|(index, _)| *index);
    objects.manifests = placed.into_iter().map(|(_, manifest)| manifest).collect();
}

fn unmark(object: &mut Value) {
    if object.name().contains(NO_NAME) {
        object::remove(object, "metadata", "name");
    }
    rename_annotation(object, LOCAL_CONFIG[1], LOCAL_CONFIG[0]);
    kustomize::remove_annotations(object, |key| key.starts_with(MARKS));
}

fn rename_annotation(object: &mut Value, old: &str, new: &str) {
    if let Some(value) = object::remove(object, "metadata.annotations", old) {
        kustomize::add_annotation(object, new, &json::unquoted(&value));
    }
}
