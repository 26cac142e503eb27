//! The `[clusters.NAME]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use landfall_core::effect::EffectKinds;
use landfall_engine::cluster::{Access, ClusterSettings};
use serde::Deserialize;
use toml::Spanned;

use super::{Config, Mistake, Name};

#[derive(Deserialize)]
#[serde(try_from = "ClusterTable")]
pub struct Cluster {
    pub access: Access,
    pub settings: ClusterSettings,
    /// Where in the file its `require_from` is.
    offset: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterTable {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    #[serde(default)]
    in_cluster: bool,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    require_from: Option<Spanned<String>>,
    #[serde(default)]
    approval_for: EffectKinds,
}

impl From<Access> for Cluster {
    fn from(access: Access) -> Self {
        Self { access, settings: ClusterSettings::default(), offset: 0 }
    }
}

impl TryFrom<ClusterTable> for Cluster {
    type Error = &'static str;

    fn try_from(table: ClusterTable) -> Result<Self, Self::Error> {
        let ClusterTable { kubeconfig, context, in_cluster, labels, require_from, approval_for } =
            table;
        let access = match (in_cluster, kubeconfig.is_some() || context.is_some()) {
            (true, false) => Access::InCluster,
            (false, true) => {
                Access::Kubeconfig { paths: kubeconfig.into_iter().collect(), context }
            }
            _ => {
                return Err(
                    "a cluster needs either `kubeconfig` (and optionally `context`) or `in_cluster = true`",
                );
            }
        };
        if labels.iter().any(|(key, value)| key.is_empty() || key.contains('=') || value.is_empty())
        {
            return Err("a label needs a key without `=`, and a value");
        }
        let offset = require_from.as_ref().map_or(0, |name| name.span().start);
        let require_from = require_from.map(Spanned::into_inner);
        let settings = ClusterSettings { labels, require_from, approval_for };
        Ok(Self { access, settings, offset })
    }
}

/// A `require_from` that no deploy could ever meet.
pub(super) fn contradiction(config: &Config) -> Option<Mistake> {
    let find = |name: &String| config.clusters.get(&Name(name.clone()));
    config.clusters.iter().find_map(|(Name(name), cluster)| {
        let required = cluster.settings.require_from.as_ref()?;
        if !config.has_cluster(required) {
            return Some(Mistake::at(cluster.offset, format!("there is no cluster `{required}`")));
        }
        let earlier = std::iter::successors(Some(required), |name| {
            find(name)?.settings.require_from.as_ref()
        });
        let is_circular = earlier.take(config.clusters.len()).any(|earlier| earlier == name);
        is_circular.then(|| {
            Mistake::at(
                cluster.offset,
                format!(
                    "`require_from` leads back to `{name}`, so nothing could be deployed there"
                ),
            )
        })
    })
}
