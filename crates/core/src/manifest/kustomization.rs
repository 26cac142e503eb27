//! What a kustomization refers to: files, other kustomizations, plugins and charts.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::tree::{Files, inside, join, split, under};
use super::{HelmChart, Limits, ManifestReader, Rejection, Template};
use crate::object::{Object, json};

pub const KUSTOMIZATION_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

const MOST_KUSTOMIZATIONS: usize = 5000;
/// The fields whose entries can be other kustomizations, and so can be remote.
const BASES: [&str; 3] = ["resources", "bases", "components"];
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

pub struct Kustomization {
    pub file: String,
    pub document: Value,
    /// That of the nearest kustomization which leads to this one and has one.
    outer_namespace: Option<String>,
}

/// An entry as it is written.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    /// A file of objects, or another kustomization.
    Resource(String),
    File(String),
    /// The same as a resource, but its objects configure plugins.
    Plugin(String),
}

impl Reference {
    pub fn entry(&self) -> &str {
        let (Self::Resource(entry) | Self::File(entry) | Self::Plugin(entry)) = self;
        entry
    }
}

impl Kustomization {
    /// `None` if the folder has none.
    pub fn read(files: &Files, folder: &str, limits: Limits) -> Result<Option<Self>, Rejection> {
        let mut found =
            KUSTOMIZATION_NAMES.iter().filter_map(|it| files.get_key_value(&inside(folder, it)));
        let Some((file, bytes)) = found.next() else { return Ok(None) };
        let documents = ManifestReader::new(limits).values(file, bytes)?;
        let document = documents.into_iter().next().unwrap_or_default();
        Ok(Some(Self { file: file.clone(), document, outer_namespace: None }))
    }

    /// That of the template's folder, and those that it leads to. One that is reached under several
    /// namespaces comes once for each.
    pub fn all(
        Template { files, folder, .. }: &Template,
        limits: Limits,
    ) -> Result<Vec<Self>, Rejection> {
        let (mut all, mut seen, mut pending) =
            (Vec::new(), HashSet::new(), vec![(folder.clone(), None)]);
        while let Some((folder, outer_namespace)) = pending.pop() {
            if seen.insert((folder.clone(), outer_namespace.clone()))
                && let Some(found) = Self::read(files, &folder, limits)?
            {
                let found = Self { outer_namespace, ..found };
                for path in
                    found.references(limits)?.iter().filter_map(|it| join(&folder, it.entry()))
                {
                    pending.push((path, found.namespace().map(str::to_owned)));
                }
                all.push(found);
            }
            if all.len() > MOST_KUSTOMIZATIONS {
                let why = format!("the overlay leads to over {MOST_KUSTOMIZATIONS} kustomizations");
                return Err(Rejection::TooLarge(why));
            }
        }
        Ok(all)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.field("namespace")
            .as_str()
            .filter(|it| !it.is_empty())
            .or(self.outer_namespace.as_deref())
    }

    pub fn folder(&self) -> &str {
        split(&self.file).0
    }

    /// The bases that are not among `files`, and so may be in a repository.
    pub fn absent_bases(&self, files: &Files) -> Vec<&str> {
        let is_there =
            |path: String| files.contains_key(&path) || under(files, &path).next().is_some();
        let bases = BASES.iter().flat_map(|field| texts(self.field(field)));
        bases.filter(|entry| !join(self.folder(), entry).is_some_and(is_there)).collect()
    }

    pub fn has_helm_charts(&self) -> bool {
        self.field("helmcharts").as_array().is_some_and(|charts| !charts.is_empty())
    }

    pub(super) fn needs_sources(&self, files: &Files) -> bool {
        self.has_helm_charts() || !self.absent_bases(files).is_empty()
    }

    pub fn write(&self, files: &mut Files) {
        files.insert(self.file.clone(), json::yaml_safe(&self.document).into());
    }

    pub fn is_component(&self) -> bool {
        self.field("kind") == "Component"
    }

    pub fn field(&self, wanted: &str) -> &Value {
        let found = fields(&self.document).find(|(name, _)| name == wanted);
        found.map_or(&Value::Null, |(_, value)| value)
    }

    pub fn references(&self, limits: Limits) -> Result<Vec<Reference>, Rejection> {
        let (mut found, mut files) = (Vec::new(), Vec::new());
        for (field, value) in fields(&self.document) {
            let entries = texts(value).filter(|entry| !is_inline(entry)).map(str::to_owned);
            match field.as_str() {
                field if BASES.contains(&field) => found.extend(entries.map(Reference::Resource)),
                field if PLUGINS.contains(&field) => found.extend(entries.map(Reference::Plugin)),
                "crds" | "configurations" | "patchesstrategicmerge" => files.extend(entries),
                "patches" | "patchesjson6902" | "replacements" | "configmapgenerator"
                | "secretgenerator" | "openapi" => {
                    files.extend(one_or_many(value).iter().flat_map(files_of));
                }
                _ => {}
            }
        }
        files.extend(self.inline_plugins(limits)?.iter().flat_map(files_of));
        for chart in self.helm_charts()? {
            files.extend(chart.values_file.into_iter().chain(chart.additional_values_files));
        }
        found.extend(files.into_iter().map(Reference::File));
        Ok(found)
    }

    /// The configurations of plugins that are written in the kustomization itself.
    pub fn inline_plugins(&self, limits: Limits) -> Result<Vec<Value>, Rejection> {
        let lists = fields(&self.document).filter(|(field, _)| PLUGINS.contains(&field.as_str()));
        let mut plugins = Vec::new();
        for entry in lists.flat_map(|(_, list)| texts(list)).filter(|entry| is_inline(entry)) {
            plugins.extend(ManifestReader::new(limits).values(&self.file, entry.as_bytes())?);
        }
        Ok(plugins)
    }

    pub fn helm_charts(&self) -> Result<Vec<HelmChart>, Rejection> {
        let home = self.field("helmglobals").text("chartHome");
        let chart_home = if home.is_empty() { "charts" } else { home };
        let read = |entry: &Value| {
            let chart = HelmChart::deserialize(entry).map_err(|error| {
                // serde quotes a value of the wrong type, which may be a secret.
                let why = Some(error.to_string()).filter(|why| why.starts_with("unknown field"));
                let why =
                    why.unwrap_or_else(|| "a field has the wrong type; quote a version".into());
                Rejection::of_file(&self.file, format!("in `helmCharts`, {why}"))
            })?;
            Ok(HelmChart { chart_home: chart_home.to_owned(), ..chart })
        };
        self.field("helmcharts").as_array().into_iter().flatten().map(read).collect()
    }

    /// Puts `files` at the end of its resources, in place of its `helmCharts`.
    pub fn replace_helm_charts(&mut self, files: Vec<String>) {
        let mut resources = self.field("resources").as_array().cloned().unwrap_or_default();
        resources.extend(files.into_iter().map(Value::from));
        if let Some(map) = self.document.as_object_mut() {
            map.retain(|key, _| !["helmcharts", "helmglobals", "resources"].contains(&&*fold(key)));
            map.insert("resources".into(), resources.into());
        }
    }

    pub fn replace_base(&mut self, old: &str, new: &str) {
        let all = self.document.as_object_mut().into_iter().flatten();
        let lists = all.filter(|(field, _)| BASES.contains(&&*fold(field)));
        for entry in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
            if entry == old {
                *entry = new.into();
            }
        }
    }
}

/// The files that a patch, a generator or a built-in plugin's configuration names.
pub fn files_of(config: &Value) -> Vec<String> {
    let mut files = Vec::new();
    for (field, value) in fields(config) {
        let entries = texts(value).filter(|entry| field != "paths" || !is_inline(entry));
        match field.as_str() {
            "replacements" => files.extend(one_or_many(value).iter().flat_map(files_of)),
            // An entry can be `KEY=PATH`.
            "files" => files.extend(
                entries.map(|entry| entry.split_once('=').map_or(entry, |it| it.1).to_owned()),
            ),
            "path" | "paths" | "env" | "envs" | "targetfilepath" => {
                files.extend(entries.map(str::to_owned));
            }
            _ => {}
        }
    }
    files
}

/// Go reads `Resources` as `resources`.
fn fold(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

fn fields(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (fold(key), value))
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    one_or_many(value).iter().filter_map(Value::as_str).filter(|text| !text.is_empty())
}

fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.trim_start().starts_with('{')
}
