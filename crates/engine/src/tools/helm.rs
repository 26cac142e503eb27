//! Renders a chart with a dry run of `helm install`, against a read-only view of the cluster.

use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::chart::calls::{self, Rewriter, Scope};
use landfall_core::manifest::tree::total_bytes;
use landfall_core::manifest::{
    Files, Limits, Objects, Rejection, Template, chart_files, gzip, pack, plain_value,
    read_helm_output, read_helm_release, unpack_nested,
};
use landfall_core::object::{self, Object, json};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::block_in_place;

use super::Tools;
use super::chart_files::{check_schema, edited, is_template, within_own_chart};
use super::error::Error;
use crate::program::{Network, Program};

/// A chart that has been checked, and can be rendered any number of times.
pub struct Chart<'a> {
    tools: &'a Tools,
    pub template: &'a Template,
    program: Program,
    files: Files,
    /// The files of its packaged subcharts.
    packaged: Files,
    rewritten: OnceLock<Files>,
}

/// What a chart sees as `.Release`.
#[derive(Clone, Copy, Serialize)]
pub struct ReleaseInfo<'a> {
    /// The chart's own name by default.
    pub name: Option<&'a str>,
    pub namespace: &'a str,
    pub revision: u32,
    pub is_upgrade: bool,
}

/// One run of Helm.
pub struct Run<'a> {
    pub release: ReleaseInfo<'a>,
    pub values: &'a [Value],
    /// Where on loopback it finds its view of the cluster, and what each path must start with.
    pub port: u16,
    pub prefix: &'a str,
    /// Whether landfall has the values of its draws already.
    pub repeats: bool,
}

impl<'a> Chart<'a> {
    pub fn open(tools: &'a Tools, template: &'a Template) -> Result<Self, Error> {
        let mut files = chart_files(&template.files, &template.folder)?;
        files.extend(template.dependencies.clone());
        let packaged = unpack_nested(&files, &tools.limits)?;
        let program =
            Tools::find("helm", tools.settings.helm.as_ref()).ok_or(Error::Missing("helm"))?;
        Ok(Self { tools, template, program, files, packaged, rewritten: OnceLock::new() })
    }

    /// Those of its subcharts too.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Vec<u8>)> {
        self.files.iter().chain(&self.packaged).map(|(path, bytes)| (path.as_str(), bytes))
    }

    pub fn packaged_size(&self) -> usize {
        total_bytes(&self.packaged)
    }

    /// Whether any of its files or values has one of these texts.
    pub fn mentions(&self, texts: &[&str]) -> bool {
        let values = self.template.values.iter().map(|values| json::text(values).into_bytes());
        let has_any = |bytes: &[u8]| {
            texts.iter().any(|it| memchr::memmem::find(bytes, it.as_bytes()).is_some())
        };
        self.files().any(|(_, bytes)| has_any(bytes)) || values.into_iter().any(|it| has_any(&it))
    }

    pub fn has_crds(&self) -> bool {
        self.files().any(|(path, _)| path.split('/').any(|folder| folder == "crds"))
    }

    /// The objects in the `crds/` folders of the chart and its enabled subcharts. Helm installs
    /// them before it renders, so the templates are left out here.
    pub async fn crds(&self, namespace: &str, kube_version: &str) -> Result<Objects, Error> {
        let version = format!("--kube-version={kube_version}");
        let flags = ["template", "--include-crds", "--skip-schema-validation", &version];
        let arguments = &self.arguments(&flags, None, namespace);
        let slot = self.tools.slot().await;
        let rendered = self.tools.bounded(&slot, |limits| async move {
            let scratch = block_in_place(|| {
                self.check_schemas()?;
                let mut without_templates =
                    |path: &str, _: &[u8]| Ok(is_template(path).then(Vec::new));
                self.unpack(
                    &edited(&self.files, &mut without_templates)?,
                    &Files::new(),
                    &self.template.values,
                )
            })?;
            let output =
                self.program.run(self.tools.bounds(limits), scratch.path(), arguments).await?;
            Ok(block_in_place(|| {
                read_helm_output(&String::from_utf8_lossy(&output), namespace, limits)
            })?)
        });
        let mut crds = rendered.await?;
        for manifest in &mut crds.manifests {
            manifest.rendered.is_shared = manifest.object.group_kind() == object::CRD;
        }
        Ok(crds)
    }

    /// The objects of the templates, hooks included, and the notes. Its caller holds a slot.
    pub async fn render(&self, run: &Run<'_>, limits: Limits) -> Result<Objects, Error> {
        // With the memory driver, Helm asks the cluster only for discovery and for `lookup` calls.
        let variables = [
            ("HELM_DRIVER", "memory"),
            ("HELM_MEMORY_DRIVER_DATA", "releases.json"),
            ("KUBECACHEDIR", "/dev/null"),
        ];
        let program =
            self.program.clone().with_network(Network::Port(run.port)).with_variables(variables);
        let flags = [
            "install",
            "--dry-run=server",
            "--output=json",
            "--kubeconfig=kubeconfig.json",
            "--skip-crds",
            "--qps=10000",
            "--burst-limit=10000",
        ];
        let ReleaseInfo { name, namespace, .. } = run.release;
        let arguments = self.arguments(&flags, name, namespace);
        let scratch = block_in_place(|| self.unpack_for(run))?;
        let output = program.run(self.tools.bounds(limits), scratch.path(), &arguments).await?;
        Ok(block_in_place(|| read_helm_release(&output, namespace, limits))?)
    }

    fn check_schemas(&self) -> Result<(), Error> {
        let mut schemas = self.files().filter(|(path, _)| path.ends_with("values.schema.json"));
        schemas.try_for_each(|(path, bytes)| check_schema(path, bytes, &self.tools.limits))
    }

    /// Its files, with each call that draws a value going to landfall.
    fn rewritten(&self) -> Result<&Files, Error> {
        if let Some(files) = self.rewritten.get() {
            return Ok(files);
        }
        self.check_schemas()?;
        let may_reach_tpl = |(path, bytes): (&str, &Vec<u8>)| {
            let has_call = if is_template(within_own_chart(path)) {
                calls::quotes_call
            } else {
                calls::mentions_call
            };
            has_call(&String::from_utf8_lossy(bytes))
        };
        let needs_tpl =
            self.files().any(may_reach_tpl) || self.template.values.iter().any(has_call);
        let scope = if needs_tpl { Scope::FunctionsAndTpl } else { Scope::Functions };
        let mut rewriter = Rewriter::new(scope);
        let files = edited(&self.files, &mut |path, bytes| {
            if !is_template(path) {
                return Ok(None);
            }
            let rewritten = rewriter.rewrite(&String::from_utf8_lossy(bytes));
            Ok(rewritten.map_err(|why| Rejection::of_file(path, why))?.map(String::into_bytes))
        })?;
        Ok(self.rewritten.get_or_init(|| files))
    }

    fn arguments(&self, flags: &[&str], release: Option<&str>, namespace: &str) -> Vec<String> {
        let own_name = || {
            let chart = self.files.get("Chart.yaml").and_then(|bytes| plain_value(bytes).ok());
            chart.unwrap_or_default().text("name").to_lowercase()
        };
        let mut arguments: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        arguments.push(format!("--namespace={namespace}"));
        arguments.extend(
            (0..self.template.values.len()).map(|index| format!("--values={}", values_file(index))),
        );
        arguments.extend([
            "--".to_owned(),
            release.map_or_else(own_name, str::to_owned),
            "./chart.tgz".to_owned(),
        ]);
        arguments
    }

    /// A scratch folder with the values, and the chart as one package. In a folder, Helm would apply
    /// the chart's `.helmignore` to its dependencies too.
    fn unpack(&self, files: &Files, added: &Files, values: &[Value]) -> Result<TempDir, Error> {
        let scratch = self.tools.scratch.folder()?;
        let package =
            pack(files.iter().chain(added).map(|(path, bytes)| (format!("chart/{path}"), bytes)))?;
        std::fs::write(
            scratch.path().join("chart.tgz"),
            gzip(&package, flate2::Compression::none()),
        )?;
        for (index, values) in values.iter().enumerate() {
            std::fs::write(scratch.path().join(values_file(index)), json::yaml_safe(values))?;
        }
        Ok(scratch)
    }

    fn unpack_for(&self, run: &Run<'_>) -> Result<TempDir, Error> {
        let scratch = self.unpack(self.rewritten()?, &self.own_templates(run), run.values)?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "view", "cluster": {"server": format!("http://127.0.0.1:{}{}", run.port, run.prefix)}}],
            "contexts": [{"name": "view", "context": {"cluster": "view"}}],
            "current-context": "view",
        });
        std::fs::write(scratch.path().join("kubeconfig.json"), kubeconfig.to_string())?;
        std::fs::write(scratch.path().join("releases.json"), "[]")?;
        Ok(scratch)
    }

    /// Helm has no flag for the revision. But all templates share `.Release`, and the one in the
    /// deepest folder runs first.
    fn own_templates(&self, Run { release, repeats, .. }: &Run<'_>) -> Files {
        let ReleaseInfo { revision, is_upgrade, .. } = release;
        let release = format!(
            r#"{{{{ $_ := set (set (set .Release "Revision" {revision}) "IsUpgrade" {is_upgrade}) "IsInstall" {} }}}}"#,
            !is_upgrade
        );
        let repeats = if *repeats { "yes" } else { "" };
        let helper = format!(
            r#"{}{{{{ define "landfall.repeats" }}}}{repeats}{{{{ end }}}}"#,
            calls::HELPER
        );
        let first = |name: &str| format!("templates/{}{name}", "0/".repeat(64));
        let mut templates =
            vec![(first("release.yaml"), release), ("templates/_landfall.tpl".into(), helper)];
        if let Some(integers) = &self.template.integers {
            let integers = STANDARD.encode(integers.to_string());
            let call = format!(
                r#"{{{{ template "landfall.integers.chart" (list . (b64dec "{integers}" | fromJson)) }}}}"#
            );
            templates.push((first("_integers.tpl"), include_str!("integers.tpl").into()));
            templates.push((first("integers.yaml"), call));
        }
        templates.into_iter().map(|(path, text)| (path, text.into_bytes())).collect()
    }
}

fn has_call(value: &Value) -> bool {
    match value {
        Value::String(text) => calls::mentions_call(text),
        Value::Array(items) => items.iter().any(has_call),
        Value::Object(map) => map.iter().any(|(key, it)| calls::mentions_call(key) || has_call(it)),
        _ => false,
    }
}

fn values_file(index: usize) -> String {
    format!("values-{index}.json")
}
