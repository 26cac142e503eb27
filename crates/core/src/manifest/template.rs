//! A chart or a kustomization, as it is stored until it is rendered.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::base64::Base64;

use super::encrypted::texts_at;
use super::helm_chart::HelmChart;
use super::tree::{Files, total_bytes, under};
use crate::object::{FieldPath, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Kustomize,
    Helm,
}

/// A folder that a program must render. One that needs any of the fields that are not stored is made
/// from its job's input each time.
#[serde_with::serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub tool: Tool,
    /// The folder's own, and those outside it that it needs.
    #[serde_as(as = "BTreeMap<_, Base64>")]
    pub files: Files,
    pub folder: String,
    /// Helm values; later ones win.
    pub values: Vec<Value>,
    /// The paths in `values` that SOPS has decrypted.
    #[serde(skip)]
    pub decrypted: Vec<FieldPath>,
    /// See [`super::Input::integers`].
    #[serde(skip)]
    pub integers: Option<Value>,
    /// The dependencies that a chart lacked, by their paths in its folder.
    #[serde(skip)]
    pub dependencies: Files,
    /// The `helmCharts` of a kustomization and its bases.
    #[serde(skip)]
    pub charts: Vec<InflatedChart>,
}

/// A chart whose objects a kustomization reads.
#[derive(Clone, Debug)]
pub struct InflatedChart {
    pub entry: HelmChart,
    pub template: Template,
    /// The file in which the kustomization expects the objects.
    pub output: String,
}

impl Template {
    pub fn new(tool: Tool, files: Files, folder: String) -> Self {
        let (values, decrypted, integers, dependencies, charts) = Default::default();
        Self { tool, files, folder, values, decrypted, integers, dependencies, charts }
    }

    /// Whether it is a chart, or has one.
    pub fn runs_helm(&self) -> bool {
        self.tool == Tool::Helm || !self.charts.is_empty()
    }

    /// The bytes of its files.
    pub fn size(&self) -> usize {
        let charts: usize = self.charts.iter().map(|chart| chart.template.size()).sum();
        total_bytes(&self.files) + total_bytes(&self.dependencies) + charts
    }

    /// Equal only for templates that render the same.
    pub fn digest(&self) -> String {
        let digest = |(path, bytes)| (path, hex::encode(digest(&SHA256, bytes)));
        let [files, dependencies] = [&self.files, &self.dependencies].map(|files| {
            Vec::from_iter(files.iter().map(|(path, bytes)| digest((path, &bytes[..]))))
        });
        let charts = self.charts.iter().map(|it| (&it.entry, &it.output, it.template.digest()));
        let Self { tool, folder, values, decrypted, integers, .. } = self;
        let charts = Vec::from_iter(charts);
        json::fingerprint(&(tool, files, folder, values, decrypted, integers, dependencies, charts))
    }

    pub fn decrypted_texts(&self) -> Vec<String> {
        self.values.iter().flat_map(|values| texts_at(values, &self.decrypted)).collect()
    }

    /// The values, with `replacement` applied to each decrypted one.
    pub fn with_decrypted_values(&self, replacement: impl Fn(&Value) -> Value) -> Vec<Value> {
        let mut all = self.values.clone();
        for values in &mut all {
            for path in &self.decrypted {
                path.get_mut(values).into_iter().for_each(|value| *value = replacement(value));
            }
        }
        all
    }

    pub fn has_folder(&self, path: &str) -> bool {
        under(&self.files, path).next().is_some()
    }
}
