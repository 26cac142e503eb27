//! The `[clusters.NAME]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use landfall_core::effect::EffectKinds;
use landfall_core::matching::http_url;
use landfall_engine::cluster::{Access, ClusterSettings};
use landfall_engine::identity::{Cloud, CloudIdentity, ClusterIdentity};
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
    identity: Option<Cloud>,
    role: Option<String>,
    server: Option<String>,
    ca_file: Option<PathBuf>,
    eks_arn: Option<String>,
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

impl ClusterTable {
    fn access(&self) -> Result<Access, &'static str> {
        let Self { kubeconfig, context, server, ca_file, eks_arn, .. } = self;
        let identity = CloudIdentity::of(self.identity, self.role.as_deref())?;
        if identity.is_none() && (server.is_some() || ca_file.is_some() || eks_arn.is_some()) {
            return Err("`server`, `ca_file` and `eks_arn` go with `identity`");
        }
        match (self.in_cluster, kubeconfig.is_some() || context.is_some(), identity) {
            (true, false, None) => Ok(Access::InCluster),
            (false, true, None) => Ok(Access::Kubeconfig {
                paths: Vec::from_iter(kubeconfig.clone()),
                context: context.clone(),
            }),
            (false, false, Some(identity)) => Ok(Access::Cloud {
                server: server
                    .clone()
                    .filter(|url| http_url(url).is_some_and(|url| url.scheme() == "https"))
                    .ok_or("with `identity`, it needs `server`, the https URL of its API")?,
                ca_file: ca_file.clone(),
                identity: ClusterIdentity::new(identity, eks_arn.as_deref())?,
            }),
            _ => Err(
                "a cluster needs one of `kubeconfig` (and optionally `context`), `in_cluster = true` and `identity`",
            ),
        }
    }
}

impl TryFrom<ClusterTable> for Cluster {
    type Error = &'static str;

    fn try_from(table: ClusterTable) -> Result<Self, Self::Error> {
        let access = table.access()?;
        let ClusterTable { labels, require_from, approval_for, .. } = table;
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
