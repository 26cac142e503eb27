//! Decides what an unpacked folder is: plain manifests, a kustomization or a chart.

use std::collections::BTreeSet;

use super::archive::{Files, is_manifest, join, under};
use super::template::{Template, Tool};
use super::{Rejection, plain_value};
use crate::text::some_of;

pub const KUSTOMIZATION_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

fn tool_of(file_name: &str) -> Option<Tool> {
    match file_name {
        "Chart.yaml" => Some(Tool::Helm),
        _ => KUSTOMIZATION_NAMES.contains(&file_name).then_some(Tool::Kustomize),
    }
}

/// Reads the manifests at `path`, or returns the chart or kustomization that is there.
pub(super) fn read(
    archive: &str,
    files: Files,
    path: Option<&str>,
    read_file: &mut impl FnMut(&str, &[u8]) -> Result<(), Rejection>,
) -> Result<Option<Template>, Rejection> {
    let folder = locate(archive, &files, path.unwrap_or_default())?;
    // A kustomization beside a chart is there to wrap it, so the kustomization wins.
    let tools: Vec<Tool> = under(&files, &folder).filter_map(|(path, _)| tool_of(path)).collect();
    if let Some(tool) = [Tool::Kustomize, Tool::Helm].into_iter().find(|tool| tools.contains(tool))
    {
        return Ok(Some(Template {
            tool,
            files,
            folder,
            values: Vec::new(),
            decrypted: Vec::new(),
            integers: None,
        }));
    }
    let full =
        |path: &str| if folder.is_empty() { path.to_owned() } else { format!("{folder}/{path}") };
    let nested = under(&files, &folder).filter_map(|(path, _)| {
        let (parent, name) = path.rsplit_once('/')?;
        tool_of(name).map(|_| full(parent))
    });
    let nested: Vec<String> = nested.collect();
    if !nested.is_empty() {
        let message = format!(
            "there are charts or kustomizations further down; choose one with `path`: {}",
            some_of(nested, 8)
        );
        return Err(Rejection::of_file(archive, message));
    }
    let mut manifests = under(&files, &folder).filter(|(path, _)| is_manifest(path));
    manifests.try_for_each(|(path, bytes)| read_file(&full(path), bytes)).map(|()| None)
}

/// Finds `path`, looking also inside the single folder that many archives wrap everything in.
fn locate(archive: &str, files: &Files, path: &str) -> Result<String, Rejection> {
    let top: BTreeSet<&str> =
        files.keys().map(|path| path.split_once('/').map_or("", |(top, _)| top)).collect();
    let wrapper = match top.first() {
        Some(only) if top.len() == 1 => only,
        _ => "",
    };
    let direct = join("", path).ok_or_else(|| {
        Rejection::of_file(archive, "`path` must be a relative folder inside the archive")
    })?;
    if direct.is_empty() {
        return Ok(wrapper.to_owned());
    }
    let exists = |folder: &String| under(files, folder).next().is_some();
    [join(wrapper, &direct), Some(direct)].into_iter().rev().flatten().find(exists).ok_or_else(
        || {
            let folders: BTreeSet<&str> =
                files.keys().filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
            let known = if folders.is_empty() { "none".to_owned() } else { some_of(folders, 8) };
            Rejection::of_file(
                archive,
                format!("`path={path}` is no folder of the archive, which has: {known}"),
            )
        },
    )
}

/// The files that a kustomization and its bases name, in any of their fields.
pub fn referenced_files(Template { files, folder, .. }: &Template) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut seen = BTreeSet::from([folder.clone()]);
    let mut pending = vec![folder.clone()];
    while let Some(folder) = pending.pop() {
        let kustomization =
            KUSTOMIZATION_NAMES.iter().find_map(|name| files.get(&join(&folder, name)?));
        let kustomization =
            kustomization.and_then(|bytes| plain_value(bytes).ok()).unwrap_or_default();
        let mut values = vec![&kustomization];
        while let Some(value) = values.pop() {
            values.extend(
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .chain(value.as_object().into_iter().flat_map(|map| map.values())),
            );
            // A generator writes `KEY=PATH`.
            let Some(path) =
                value.as_str().and_then(|text| join(&folder, text.rsplit('=').next()?))
            else {
                continue;
            };
            if files.contains_key(&path) {
                found.insert(path);
            } else if seen.insert(path.clone()) {
                pending.push(path);
            }
        }
    }
    found
}
