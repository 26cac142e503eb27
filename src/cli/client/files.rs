//! Gathers what `-f`, `-k` and `--values` name, as kubectl would read it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use landfall_core::manifest::{KUSTOMIZATION_NAMES, is_manifest};
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};

use super::arguments::Files;

/// Each file's form field, name and content.
#[derive(Default)]
pub struct Upload(Vec<(&'static str, String, Vec<u8>)>);

impl Upload {
    pub fn attach(&self, request: RequestBuilder) -> RequestBuilder {
        let parts = self.0.iter().map(|(field, name, bytes)| {
            (*field, Part::bytes(bytes.clone()).file_name(name.clone()))
        });
        if self.0.is_empty() {
            request
        } else {
            request.multipart(parts.fold(Form::new(), |form, (field, part)| form.part(field, part)))
        }
    }

    fn add(&mut self, field: &'static str, path: &Path, bytes: Vec<u8>) {
        self.0.push((field, path.display().to_string(), bytes));
    }

    fn add_folder(&mut self, folder: &Path, recursive: bool) -> anyhow::Result<()> {
        let entries = std::fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> =
            entries.with_context(|| format!("cannot read {}", folder.display()))?;
        paths.sort();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if KUSTOMIZATION_NAMES.contains(&&*name) {
                bail!("{} is a kustomization; deploy it with -k", folder.display());
            } else if path.is_dir() && name != ".git" && !path.is_symlink() {
                if recursive {
                    self.add_folder(&path, recursive)?;
                } else {
                    eprintln!("warning: {} is left out; -R reads it too", path.display());
                }
            } else if is_manifest(&name) && !name.starts_with("._") {
                // Skip an empty file in a folder: like a file with only comments, it holds no
                // objects.
                let bytes = read(&path)?;
                if !bytes.is_empty() {
                    self.add("file", &path, bytes);
                }
            }
        }
        Ok(())
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

pub fn gather(files: &Files) -> anyhow::Result<Upload> {
    let mut upload = Upload::default();
    for path in &files.filename {
        let before = upload.0.len();
        if files.repo.is_some() || path.starts_with("oci://") {
            upload.add("file", path, pull(path, files)?);
        } else if files.chart_version.is_some() {
            bail!("--version is for an oci:// or --repo chart; for a source, use --ref");
        } else if path.join("Chart.yaml").is_file() {
            upload.add(
                "file",
                path,
                super::chart::pack(path)
                    .with_context(|| format!("cannot read {}", path.display()))?,
            );
        } else if path.is_dir() {
            upload.add_folder(path, files.recursive)?;
        } else {
            upload.add("file", path, read(path)?);
        }
        if upload.0.len() == before {
            bail!("{} has no .yaml, .yml or .json file", path.display());
        }
    }
    if let Some(folder) = &files.kustomize {
        upload.add("file", &folder.join("kustomization (rendered)"), kustomize(folder)?);
    }
    for path in &files.values {
        upload.add("values", path, read(path)?);
    }
    Ok(upload)
}

fn kustomize(folder: &Path) -> anyhow::Result<Vec<u8>> {
    let run = |program, verb| {
        Command::new(program).args([verb, "--"]).arg(folder).stderr(Stdio::inherit()).output()
    };
    let output = run("kustomize", "build")
        .or_else(|_| run("kubectl", "kustomize"))
        .context("-k needs kustomize or kubectl on this machine")?;
    if !output.status.success() {
        bail!("cannot render {}", folder.display());
    }
    Ok(output.stdout)
}

/// Fetches a chart with the local Helm, so that its logins and version ranges apply.
fn pull(chart: &Path, files: &Files) -> anyhow::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let mut helm = Command::new("helm");
    helm.args(["pull", "--destination"]).arg(folder.path());
    helm.args(files.repo.iter().map(|url| format!("--repo={url}")))
        .args(files.chart_version.iter().map(|range| format!("--version={range}")));
    helm.args(files.plain_http.then_some("--plain-http"));
    let output = helm
        .arg("--")
        .arg(chart)
        .output()
        .context("an oci:// or --repo chart needs helm on this machine")?;
    match std::fs::read_dir(folder.path())?.next() {
        Some(archive) if output.status.success() => read(&archive?.path()),
        _ => bail!(
            "cannot fetch {}: {}",
            chart.display(),
            String::from_utf8_lossy(&output.stderr).trim()
        ),
    }
}
