//! The dependencies that a chart declares but does not have in its `charts/` folder.

use std::collections::HashSet;

use serde_json::Value;

use super::tree::{Files, join, under};
use super::{Limits, ManifestReader};
use crate::object::Object;

pub struct Dependency {
    pub name: String,
    pub repository: String,
    /// A version or a range.
    pub wanted: String,
    /// The versions that the chart's lock has for this name and repository. `None` if there is no lock.
    pub locked: Option<Vec<String>>,
}

impl Dependency {
    /// For a `file://` dependency of the chart in `folder`: a folder, and its path from there. An
    /// absolute one starts at the top, which only on a client is that of a file system.
    pub fn local_path<'a>(&'a self, folder: &'a str) -> Option<(&'a str, &'a str)> {
        let path = self.repository.strip_prefix("file://")?;
        Some(path.strip_prefix('/').map_or((folder, path), |path| ("", path)))
    }
}

/// Leaves out dependencies with no repository, which Helm itself reports as missing.
pub fn missing_dependencies(files: &Files, folder: &str) -> Vec<Dependency> {
    // Parse errors are ignored here, since Helm reports them.
    let read = |bytes: &[u8]| {
        ManifestReader::new(Limits::default()).values("", bytes).ok()?.into_iter().next()
    };
    let first_of = |names: [&str; 2]| {
        let documents = names.into_iter().filter_map(|name| read(files.get(&join(folder, name)?)?));
        documents.into_iter().find(|document| document.has("dependencies"))
    };
    let Some(chart) = first_of(["Chart.yaml", "requirements.yaml"]) else { return Vec::new() };
    let lock = first_of(["Chart.lock", "requirements.lock"]);

    let mut unpacked = HashSet::new();
    let mut packages = Vec::new();
    for (path, bytes) in under(files, &join(folder, "charts").unwrap_or_default()) {
        match path.split_once('/') {
            Some((_, "Chart.yaml")) => {
                unpacked.extend(read(bytes).map(|chart| chart.text("name").to_owned()))
            }
            None => packages.push(path),
            Some(_) => {}
        }
    }
    let is_there = |name: &str| {
        unpacked.contains(name) || packages.iter().any(|file| is_package_of(file, name))
    };
    let version = |entry: &Value| {
        entry["version"].as_str().map_or_else(
            || entry["version"].as_f64().map(|number| number.to_string()).unwrap_or_default(),
            str::to_owned,
        )
    };
    let missing = chart
        .items("dependencies")
        .iter()
        .filter(|entry| !entry.text("repository").is_empty() && !is_there(entry.text("name")));
    let dependency = |entry: &Value| {
        let is_same = |locked: &&Value| {
            locked["name"] == entry["name"]
                && (locked["repository"] == entry["repository"]
                    || !entry.text("repository").contains("://"))
        };
        Dependency {
            name: entry.text("name").to_owned(),
            repository: entry.text("repository").to_owned(),
            wanted: version(entry),
            locked: lock.as_ref().map(|lock| {
                lock.items("dependencies").iter().filter(is_same).map(version).collect()
            }),
        }
    };
    missing.map(dependency).collect()
}

/// Whether a file is named as Helm names a package of this chart: `CHART-VERSION.tgz`.
fn is_package_of(file_name: &str, chart: &str) -> bool {
    let version =
        file_name.strip_prefix(chart).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".tgz"));
    version.is_some_and(|version| {
        version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
    })
}
