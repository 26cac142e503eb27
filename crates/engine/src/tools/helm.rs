//! Renders a chart with a dry run of `helm install`, against a read-only view of the cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::chart::{Words, probe};
use landfall_core::manifest::tree::chart_files;
use landfall_core::manifest::{
    Files, Objects, Template, plain_value, read_helm_output, read_helm_release, unpack_nested,
};
use landfall_core::object::{self, Object, json};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::block_in_place;

use super::chart_files::{self, Edit};
use super::error::Error;
use super::{Tools, sensitive};
use crate::program::{Network, Program};

/// A chart that has been checked, and can be rendered any number of times.
pub struct Chart<'a> {
    tools: &'a Tools,
    template: &'a Template,
    program: Program,
    files: Files,
    has_crds: bool,
    pub words: Words,
}

/// What a chart sees as `.Release`.
pub struct ReleaseInfo<'a> {
    /// The chart's own name by default.
    pub name: Option<&'a str>,
    pub namespace: &'a str,
    pub revision: u32,
    pub is_upgrade: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    AsWritten,
    /// See [`probe`].
    Probe,
}

/// Where on loopback Helm finds its view of the cluster.
pub struct ViewAddress {
    pub port: u16,
    /// What the path of every request must start with.
    pub prefix: String,
}

impl<'a> Chart<'a> {
    pub fn open(tools: &'a Tools, template: &'a Template) -> Result<Self, Error> {
        block_in_place(|| {
            let mut files = chart_files(&template.files, &template.folder)?;
            files.extend(template.dependencies.clone());
            let packaged = unpack_nested(&files, &tools.limits)?;
            let all = || files.iter().chain(&packaged).map(|(path, bytes)| (path.as_str(), bytes));
            for (path, bytes) in all().filter(|(path, _)| path.ends_with("values.schema.json")) {
                chart_files::check_schema(path, bytes, &tools.limits)?;
            }
            let has_crds = all().any(|(path, _)| path.split('/').any(|folder| folder == "crds"));
            let words = Words::of(all(), &template.values).with_private(template.decrypted_texts());
            let program =
                Tools::find("helm", tools.settings.helm.as_ref()).ok_or(Error::Missing("helm"))?;
            Ok(Self { tools, template, program, files, has_crds, words })
        })
    }

    /// The objects in the `crds/` folders of the chart and its enabled subcharts. Helm installs
    /// them before it renders, so the templates are left out here.
    pub async fn crds(
        &self,
        release: &ReleaseInfo<'_>,
        kube_version: &str,
    ) -> Result<Objects, Error> {
        if !self.has_crds {
            return Ok(Objects::default());
        }
        let without_templates: Edit = |path, _| path.starts_with("templates/").then(Vec::new);
        let flags = [
            "template",
            "--include-crds",
            "--skip-schema-validation",
            &format!("--kube-version={kube_version}"),
        ];
        let arguments = &self.arguments(&flags, release);
        let rendered = self.tools.bounded(|limits| async move {
            let scratch = block_in_place(|| self.unpack(without_templates))?;
            let output =
                self.program.run(self.tools.bounds(limits), scratch.path(), arguments).await?;
            Ok(block_in_place(|| {
                read_helm_output(&String::from_utf8_lossy(&output), release.namespace, limits)
            })?)
        });
        let mut crds = rendered.await.map_err(|error| self.scrubbed(error))?;
        for manifest in &mut crds.manifests {
            manifest.rendered.is_shared = manifest.object.group_kind() == object::CRD;
        }
        Ok(crds)
    }

    /// The objects of the templates, hooks included, and the notes.
    pub async fn render(
        &self,
        release: &ReleaseInfo<'_>,
        variant: Variant,
        view: &ViewAddress,
    ) -> Result<Objects, Error> {
        // With the memory driver, Helm asks the cluster only for discovery and for `lookup` calls.
        let variables = [
            ("HELM_DRIVER", "memory"),
            ("HELM_MEMORY_DRIVER_DATA", "releases.json"),
            ("KUBECACHEDIR", "/dev/null"),
        ];
        let program =
            &self.program.clone().with_network(Network::Port(view.port)).with_variables(variables);
        let flags = [
            "install",
            "--dry-run=server",
            "--output=json",
            "--kubeconfig=kubeconfig.json",
            "--skip-crds",
            "--qps=10000",
            "--burst-limit=10000",
        ];
        let arguments = &self.arguments(&flags, release);
        let rendered = self.tools.bounded(|limits| async move {
            let scratch = block_in_place(|| self.unpack_for_render(release, variant, view))?;
            let mut output =
                program.run(self.tools.bounds(limits), scratch.path(), arguments).await?;
            block_in_place(|| {
                if variant == Variant::Probe {
                    output = probe::undo(&String::from_utf8_lossy(&output)).into_bytes();
                }
                Ok(read_helm_release(&output, release.namespace, limits)?)
            })
        });
        rendered.await.map_err(|error| self.scrubbed(error))
    }

    /// The text of the chart's files and of its values, without the decrypted values.
    pub fn texts(&self) -> Vec<String> {
        let packaged = unpack_nested(&self.files, &self.tools.limits).unwrap_or_default();
        let files = self
            .files
            .values()
            .chain(packaged.values())
            .filter_map(|bytes| String::from_utf8(bytes.clone()).ok());
        files
            .chain(self.template.with_decrypted_values(|_| Value::Null).iter().map(json::text))
            .collect()
    }

    fn scrubbed(&self, error: Error) -> Error {
        error.scrubbed(|output| sensitive::scrub_for_helm(output, &self.words))
    }

    fn arguments(&self, flags: &[&str], release: &ReleaseInfo<'_>) -> Vec<String> {
        let own_name = || {
            let chart = self.files.get("Chart.yaml").and_then(|bytes| plain_value(bytes).ok());
            chart.unwrap_or_default().text("name").to_lowercase()
        };
        let mut arguments: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        arguments.push(format!("--namespace={}", release.namespace));
        arguments.extend(
            (0..self.template.values.len()).map(|index| format!("--values={}", values_file(index))),
        );
        arguments.extend([
            "--".to_owned(),
            release.name.map_or_else(own_name, str::to_owned),
            "./upload".to_owned(),
        ]);
        arguments
    }

    /// A scratch folder with the chart and the values, both edited.
    fn unpack(&self, edit: Edit) -> std::io::Result<TempDir> {
        let mut files = chart_files::edited(&self.files, edit)?;
        files.remove(".helmignore");
        let scratch = self.tools.unpack(&files)?;
        for (index, values) in self.template.values.iter().enumerate() {
            let text = json::yaml_safe(values).into_bytes();
            std::fs::write(
                scratch.path().join(values_file(index)),
                edit("values.yaml", &text).unwrap_or(text),
            )?;
        }
        Ok(scratch)
    }

    fn unpack_for_render(
        &self,
        release: &ReleaseInfo<'_>,
        variant: Variant,
        view: &ViewAddress,
    ) -> std::io::Result<TempDir> {
        let scratch = self.unpack(match variant {
            Variant::AsWritten => |_, _| None,
            Variant::Probe => {
                |_, bytes| Some(probe::apply(str::from_utf8(bytes).ok()?)?.into_bytes())
            }
        })?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "view", "cluster": {"server": format!("http://127.0.0.1:{}{}", view.port, view.prefix)}}],
            "contexts": [{"name": "view", "context": {"cluster": "view"}}],
            "current-context": "view",
        });
        std::fs::write(scratch.path().join("kubeconfig.json"), kubeconfig.to_string())?;
        std::fs::write(scratch.path().join("releases.json"), "[]")?;

        // Helm has no flag for the revision. But all templates share `.Release`, and the one in the
        // deepest folder runs first.
        let deepest = scratch.path().join("upload/templates").join("0/".repeat(64));
        let ReleaseInfo { revision, is_upgrade, .. } = release;
        let template = format!(
            r#"{{{{ $_ := set (set (set .Release "Revision" {revision}) "IsUpgrade" {is_upgrade}) "IsInstall" {} }}}}"#,
            !is_upgrade
        );
        std::fs::create_dir_all(&deepest)?;
        std::fs::write(deepest.join("release.yaml"), template)?;
        if let Some(integers) = &self.template.integers {
            std::fs::write(deepest.join("_integers.tpl"), include_str!("integers.tpl"))?;
            let integers = STANDARD.encode(integers.to_string());
            let call = format!(
                r#"{{{{ template "landfall.integers.chart" (list . (b64dec "{integers}" | fromJson)) }}}}"#
            );
            std::fs::write(deepest.join("integers.yaml"), call)?;
        }
        Ok(scratch)
    }
}

fn values_file(index: usize) -> String {
    format!("values-{index}.json")
}
