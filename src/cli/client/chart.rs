//! Packs a chart's folder, with its `file://` dependencies and without what `.helmignore` leaves out.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use glob::{MatchOptions, Pattern};
use landfall_core::manifest::{is_package_of, plain_value};
use landfall_core::object::Object;
use serde_json::Value;

const IGNORE_FILE: &str = ".helmignore";

/// The archive has no timestamps, so that the same chart always gives the same request.
pub fn pack(chart: &Path) -> anyhow::Result<Vec<u8>> {
    pack_within(chart, &[])
}

/// `dependents` is the chain of charts that depend on this one, for detecting a cycle.
fn pack_within(chart: &Path, dependents: &[PathBuf]) -> anyhow::Result<Vec<u8>> {
    let chart = &chart.canonicalize()?;
    ensure!(!dependents.contains(chart), "it depends on itself");
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    archive.mode(tar::HeaderMode::Deterministic);
    let rules = std::fs::read_to_string(chart.join(IGNORE_FILE)).unwrap_or_default();
    let rules: Vec<IgnoreRule> =
        rules.trim_start_matches('\u{feff}').lines().filter_map(IgnoreRule::parse).collect();
    add_folder(&mut archive, chart, Path::new(""), &rules)?;
    for (name, folder) in &local_dependencies(chart)? {
        let packed = pack_within(folder, &[dependents, std::slice::from_ref(chart)].concat())
            .with_context(|| {
                format!("cannot read the dependency {name} at {}", folder.display())
            })?;
        let mut header = tar::Header::new_gnu();
        header.set_size(packed.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, format!("chart/charts/{name}-0.tgz"), &packed[..])?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// The folders of the `file://` dependencies, by name. As for Helm, a copy in `charts/` comes first.
fn local_dependencies(chart: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    let vendored: Vec<PathBuf> = std::fs::read_dir(chart.join("charts"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    let is_vendored = |name: &str| {
        vendored.iter().any(|path| {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            is_package_of(&file, name) || metadata(&path.join("Chart.yaml")).text("name") == name
        })
    };
    ensure!(chart.join("Chart.yaml").is_file(), "it has no Chart.yaml");
    let files = ["Chart.yaml", "requirements.yaml"].map(|file| metadata(&chart.join(file)));
    let local = files.iter().flat_map(|file| file.items("dependencies")).filter_map(|dependency| {
        let folder = dependency.text("repository").strip_prefix("file://")?;
        let name = dependency.text("name");
        (!is_vendored(name)).then(|| (name.to_owned(), chart.join(folder)))
    });
    Ok(local.collect())
}

/// Null if the file cannot be read, which the server's Helm then reports.
fn metadata(file: &Path) -> Value {
    std::fs::read(file).ok().and_then(|bytes| plain_value(&bytes).ok()).unwrap_or_default()
}

fn add_folder(
    archive: &mut tar::Builder<impl Write>,
    chart: &Path,
    folder: &Path,
    rules: &[IgnoreRule],
) -> std::io::Result<()> {
    let entries =
        std::fs::read_dir(chart.join(folder))?.map(|entry| Ok(folder.join(entry?.file_name())));
    let mut paths: Vec<PathBuf> = entries.collect::<std::io::Result<_>>()?;
    paths.sort();
    for path in paths {
        let is_folder = chart.join(&path).is_dir();
        // The server's Helm reads the rules again, and applies the negated ones.
        let is_ignored = path != Path::new(IGNORE_FILE)
            && rules.iter().any(|rule| rule.matches(&path, is_folder));
        match is_folder {
            _ if is_ignored || path.ends_with(".git") => {}
            true => add_folder(archive, chart, &path, rules)?,
            false => {
                archive.append_path_with_name(chart.join(&path), Path::new("chart").join(&path))?
            }
        }
    }
    Ok(())
}

struct IgnoreRule {
    pattern: Pattern,
    only_folders: bool,
    /// A pattern with no slash is for a name at any depth.
    is_whole_path: bool,
}

impl IgnoreRule {
    fn parse(line: &str) -> Option<Self> {
        let line =
            Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']))?;
        let text = line.trim_end_matches('/');
        Some(Self {
            pattern: Pattern::new(&text.trim_start_matches('/').replace("[^", "[!")).ok()?,
            only_folders: line.ends_with('/'),
            is_whole_path: text.contains('/'),
        })
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path =
            if self.is_whole_path { path } else { Path::new(path.file_name().unwrap_or_default()) };
        (is_folder || !self.only_folders) && self.pattern.matches_path_with(path, options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_helm_ignores_is_not_sent() {
        let chart = tempfile::tempdir().unwrap();
        let sent = [".helmignore", "Chart.yaml", "files/docs", "files/top.txt", "templates/a.yaml"];
        let ignored = [
            "node_modules/a/b.js",
            "files/node_modules/c",
            "docs/d.md",
            "top.txt",
            "templates/e.bak",
            ".git/f",
        ];
        for path in sent.iter().chain(&ignored).map(|path| chart.path().join(path)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(
                path,
                "# Chart.yaml\r\nnode_modules\r\ndocs/\n/top.txt\n *.bak\n.helmignore",
            )
            .unwrap();
        }
        let packed = pack(chart.path()).unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&packed[..]));
        let paths =
            archive.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().into_owned());
        assert_eq!(paths.collect::<Vec<_>>(), sent.map(|path| Path::new("chart").join(path)));
    }
}
