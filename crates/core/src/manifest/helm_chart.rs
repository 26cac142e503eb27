//! An entry of a kustomization's `helmCharts`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmChart {
    pub name: String,
    pub version: String,
    pub repo: String,
    pub release_name: Option<String>,
    pub namespace: Option<String>,
    pub values_file: Option<String>,
    pub additional_values_files: Vec<String>,
    pub values_inline: Option<serde_json::Map<String, Value>>,
    pub values_merge: ValuesMerge,
    #[serde(rename = "includeCRDs")]
    pub include_crds: bool,
    pub skip_hooks: bool,
    pub skip_tests: bool,
    /// The cluster's own take the place of these two.
    pub(super) kube_version: Value,
    pub(super) api_versions: Value,
    pub(super) debug: bool,
    pub(super) devel: bool,
    #[serde(skip)]
    pub(super) chart_home: String,
}

/// Which wins, `valuesInline` or the values file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValuesMerge {
    #[default]
    Override,
    Merge,
    Replace,
}

impl HelmChart {
    pub fn merges_inline_values(&self) -> bool {
        self.values_merge != ValuesMerge::Replace
            && self.values_inline.as_ref().is_some_and(|it| !it.is_empty())
    }

    /// The folder in which kustomize looks for it before it pulls it, from that of its kustomization.
    pub fn home(&self) -> String {
        let Self { name, version, repo, chart_home, .. } = self;
        let is_versioned = !version.is_empty() && !repo.is_empty();
        let versioned = if is_versioned { format!("{name}-{version}") } else { String::new() };
        format!("{chart_home}/{versioned}/{name}")
    }
}
