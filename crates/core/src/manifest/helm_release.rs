//! Reads what Helm writes: rendered templates, and a release, which is both the output of a dry run
//! and the record that Helm keeps in the cluster.

use serde::Deserialize;

use super::{Limits, ManifestReader, Objects, Rejection};

#[derive(Deserialize)]
struct ReleaseJson {
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Vec<HookJson>,
    info: InfoJson,
}

#[derive(Deserialize)]
struct HookJson {
    path: String,
    manifest: String,
}

#[derive(Deserialize)]
struct InfoJson {
    notes: Option<String>,
}

/// A release's objects, hooks and notes, from its JSON.
pub fn read_helm_release(
    json: &[u8],
    namespace: &str,
    limits: Limits,
) -> Result<Objects, Rejection> {
    if json.is_empty() {
        return Ok(Objects::default());
    }
    let release: ReleaseJson = serde_json::from_slice(json).map_err(|_| {
        Rejection::of_file("chart", "this is not a release as Helm 3 and 4 write it")
    })?;
    let mut reader = ManifestReader::new(limits);
    for (file, text) in sections(&release.manifest) {
        reader.read(file, text.as_bytes())?;
    }
    for HookJson { path, manifest } in &release.hooks {
        reader.read(path, manifest.as_bytes())?;
    }
    let notes = release.info.notes.filter(|notes| !notes.trim().is_empty());
    Ok(Objects { notes, ..reader.finish(namespace)? })
}

/// The objects in the output of `helm template`. Identical copies count as one, since a subchart can be
/// used twice.
pub fn read_helm_output(
    output: &str,
    namespace: &str,
    limits: Limits,
) -> Result<Objects, Rejection> {
    let mut reader = ManifestReader::new(limits);
    for (file, text) in sections(output) {
        reader.read(file, text.as_bytes())?;
    }
    reader.drop_identical_copies();
    reader.finish(namespace)
}

/// Splits at the `# Source:` comment that Helm puts before each document. A document keeps its last
/// line break, which may belong to a block scalar.
fn sections(output: &str) -> Vec<(&str, &str)> {
    const HEAD: &str = "---\n# Source: ";
    let heads = output.match_indices(HEAD).map(|(start, _)| start);
    let mut starts: Vec<usize> =
        heads.filter(|&start| start > 0 && output[..start].ends_with('\n')).collect();
    starts.insert(0, 0);
    starts.push(output.len());
    let sections = starts.windows(2).map(|bounds| &output[bounds[0]..bounds[1]]);
    sections
        .map(|section| {
            section
                .strip_prefix(HEAD)
                .and_then(|rest| rest.split_once('\n'))
                .unwrap_or(("chart", section))
        })
        .collect()
}
