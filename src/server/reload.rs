//! Reloads what can change while the server runs: on SIGHUP, or when the configuration file or a file
//! that it names changes.
//!
//! Files are compared by content, since Kubernetes updates a mounted one by swapping a link.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use landfall_engine::cluster::{Access, Clusters};
use landfall_engine::source::Sources;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::listener::Certificate;
use crate::auth::{Callers, Sessions};
use crate::config::{Config, Name, Webhooks};

pub(super) struct Reloader {
    path: PathBuf,
    /// The cluster that the command line names.
    flagged: Option<Access>,
    hangups: Signal,
    contents: Contents,
}

/// What a reload replaces.
pub(super) struct Reloadable {
    pub clusters: Arc<Clusters>,
    pub callers: Arc<Callers>,
    pub sources: Sources,
    pub webhooks: watch::Sender<Arc<Webhooks>>,
    pub sessions: Option<Arc<Sessions>>,
    pub certificate: Option<Certificate>,
}

/// Of the configuration file, and then of each file that it names. `None` if one cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

impl Reloader {
    /// Made before the files are first read, so that no change falls in between.
    pub fn new(path: PathBuf, flagged: Option<Access>) -> std::io::Result<Self> {
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            contents: read_all(&path),
            path,
            flagged,
        })
    }

    pub async fn run(mut self, reloadable: Reloadable) {
        let mut last_seen = self.contents.clone();
        loop {
            let asked = tokio::select! {
                _ = self.hangups.recv() => true,
                () = sleep(Duration::from_secs(1)) => false,
            };
            let contents = block_in_place(|| read_all(&self.path));
            // Half a file can be valid, and grant more than the whole. So a change must hold still.
            let has_settled = contents == std::mem::replace(&mut last_seen, contents.clone());
            if !asked && (contents == self.contents || !has_settled) {
                continue;
            }
            self.contents = contents;
            let read = || {
                let mut config = Config::read(&self.path)?;
                replace_clusters(&reloadable.clusters, &mut config, self.flagged.clone())
                    .map(|()| config)
            };
            match block_in_place(read) {
                Ok(config) => reloadable.replace(config),
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the callers stay as they were, and so does the rest"
                ),
            }
        }
    }
}

/// The flags make the cluster `default`, unless the file names clusters and no flag is given.
pub(super) fn replace_clusters(
    clusters: &Clusters,
    config: &mut Config,
    flagged: Option<Access>,
) -> anyhow::Result<()> {
    let mut wanted = std::mem::take(&mut config.clusters);
    let usual =
        || wanted.is_empty().then(|| Access::Kubeconfig { paths: Vec::new(), context: None });
    if let Some(access) = flagged.or_else(usual)
        && wanted.insert(Name("default".to_owned()), access.into()).is_some()
    {
        bail!(
            "the cluster `default` is given both by --kubeconfig or --context and in the configuration; give it once"
        );
    }
    let wanted =
        wanted.into_iter().map(|(Name(name), cluster)| (name, cluster.access, cluster.settings));
    clusters
        .replace(wanted)
        .map_err(|(name, error)| anyhow::Error::new(error).context(format!("cluster `{name}`")))
}

impl Reloadable {
    fn replace(&self, config: Config) {
        self.callers.replace(&config.callers);
        self.sources.replace_catalog(config.catalog);
        self.webhooks.send_replace(Arc::new(config.webhooks));
        if let Some((sessions, settings)) = self.sessions.as_ref().zip(config.sign_in) {
            sessions.provider.replace_secret(settings);
        }
        if let Some((certificate, files)) = self.certificate.as_ref().zip(config.tls)
            && let Err(error) = certificate.replace(&files)
        {
            tracing::error!(error = format!("{error:#}"), "the certificate stays as it was");
        }
        tracing::info!(
            callers = config.callers.len(),
            "reloaded the callers, clusters, sources, hooks, callbacks, keys and secrets; other settings need a restart"
        );
    }
}

fn read_all(path: &Path) -> Contents {
    let own = std::fs::read(path).ok();
    let table = own.as_ref().and_then(|bytes| toml::from_slice(bytes).ok()).unwrap_or_default();
    let folder = path.parent().unwrap_or(Path::new(""));
    let named = named_files(&table).into_iter().map(|file| std::fs::read(folder.join(file)).ok());
    std::iter::once(own).chain(named).collect()
}

/// The value of every setting whose name ends in `_file`, and of `kubeconfig`, in a table or in a table of tables.
fn named_files(table: &toml::Table) -> Vec<&str> {
    let mut files = Vec::new();
    for (name, value) in table {
        match value {
            toml::Value::String(file) if name.ends_with("_file") || name == "kubeconfig" => {
                files.push(file.as_str())
            }
            toml::Value::Table(inner) if name != "options" => files.extend(named_files(inner)),
            _ => {}
        }
    }
    files
}
