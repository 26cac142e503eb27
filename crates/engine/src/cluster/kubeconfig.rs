//! Reads a cluster's address, credential and proxy as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{Cluster, Kubeconfig};
use landfall_core::matching::is_loopback_host;
use landfall_core::text::with_causes;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use crate::identity::ClusterIdentity;

/// Where a cluster's address and credential come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    /// With no paths: `KUBECONFIG`, then `~/.kube/config`, then the in-cluster account.
    Kubeconfig {
        paths: Vec<PathBuf>,
        context: Option<String>,
    },
    InCluster,
    /// With no `ca_file`, the system's authorities are trusted.
    Cloud {
        server: String,
        ca_file: Option<PathBuf>,
        identity: ClusterIdentity,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "no cluster is configured: pass --kubeconfig, set KUBECONFIG, or run landfall in a pod"
    )]
    Unconfigured,
    #[error("cannot read the kubeconfig {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot use the kubeconfig: {0}")]
    Unusable(String),
    #[error("{0}")]
    Address(String),
    #[error("cannot use the in-cluster account")]
    InCluster(#[from] kube::config::InClusterError),
}

/// Also returns the access with its files and context spelt out, so that a later
/// `kubectl config use-context` cannot point a running server at another cluster.
pub(super) fn load(access: &Access) -> Result<(Config, Access), ConnectError> {
    let (mut config, pinned) = match access {
        Access::InCluster => (Config::incluster()?, Access::InCluster),
        Access::Cloud { server, ca_file, .. } => {
            let cluster = Cluster {
                server: Some(server.clone()),
                certificate_authority: ca_file.as_ref().map(|path| path.display().to_string()),
                ..Cluster::default()
            };
            (of_cluster(&cluster).map_err(ConnectError::Address)?, access.clone())
        }
        Access::Kubeconfig { paths, context } => {
            let paths = if paths.is_empty() { default_paths() } else { paths.clone() };
            if paths.is_empty() {
                (Config::incluster().map_err(|_| ConnectError::Unconfigured)?, Access::InCluster)
            } else {
                from_files(paths, context.clone())?
            }
        }
    };
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    Ok((config, pinned))
}

fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => {
            let paths: Vec<PathBuf> = std::env::split_paths(&list).collect();
            // As in kubectl, a missing file in a list is passed over.
            let existing: Vec<PathBuf> =
                paths.iter().filter(|path| path.exists()).cloned().collect();
            if existing.is_empty() { paths } else { existing }
        }
        None => std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .into_iter()
            .filter(|path| path.exists())
            .collect(),
    }
}

fn from_files(
    paths: Vec<PathBuf>,
    context: Option<String>,
) -> Result<(Config, Access), ConnectError> {
    let unusable =
        |error: kube::config::KubeconfigError| ConnectError::Unusable(with_causes(&error));
    let mut merged = Kubeconfig::default();
    for path in &paths {
        let file = Kubeconfig::read_from(path).map_err(|error| {
            // The parser's message goes on to quote the lines around the mistake, tokens and all.
            let cause = with_causes(&error).lines().next().unwrap_or_default().to_owned();
            ConnectError::Unreadable { path: path.clone(), cause }
        })?;
        merged = merged.merge(file).map_err(unusable)?;
    }
    let context = context.or_else(|| merged.current_context.clone());
    let config = of_context(&merged, context.as_deref()).map_err(ConnectError::Unusable)?;
    Ok((config, Access::Kubeconfig { paths, context }))
}

fn of_context(file: &Kubeconfig, name: Option<&str>) -> Result<Config, String> {
    let name = name.ok_or("it has no current context; name one")?;
    let context = file
        .contexts
        .iter()
        .find(|context| context.name == name)
        .and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| format!("it has no context {name}"))?;
    let cluster = file
        .clusters
        .iter()
        .find(|cluster| cluster.name == context.cluster)
        .and_then(|named| named.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {}", context.cluster))?;
    let user = file.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());

    let mut config = of_cluster(cluster)?;
    config.default_namespace = context.namespace.clone().unwrap_or(config.default_namespace);
    config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) =
        config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info)
    {
        plugin.cluster = Some(cluster.try_into().map_err(|error| with_causes(&error))?);
    }
    Ok(config)
}

/// kube's own reading refuses a `NO_PROXY` that kubectl takes, and sends loopback to the proxy.
fn of_cluster(cluster: &Cluster) -> Result<Config, String> {
    let server: Uri = cluster
        .server
        .as_deref()
        .and_then(|server| server.parse().ok())
        .ok_or("its cluster's `server` is no URL")?;
    let mut config = Config::new(server);
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    let proxy = cluster.proxy_url.clone().filter(|url| !url.is_empty());
    let proxy = proxy.or_else(|| {
        let no_proxy = variable("NO_PROXY").unwrap_or_default();
        if is_exempt(&config.cluster_url, &no_proxy) { None } else { variable("HTTPS_PROXY") }
    });
    let proxy = proxy.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    config.proxy_url = proxy
        .map(|url| url.parse())
        .transpose()
        .map_err(|_| "its `proxy-url`, or HTTPS_PROXY, is no URL")?;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => STANDARD
            .decode(data.trim())
            .map_err(|_| "its `certificate-authority-data` is not base64")?,
        (None, Some(path)) => {
            std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?
        }
        (None, None) => return Ok(None),
    };
    let certificates =
        CertificateDer::pem_slice_iter(&pem).map(|certificate| certificate.map(|der| der.to_vec()));
    let certificates = certificates.collect::<Result<Vec<_>, _>>().ok();
    // A cloud's own tool prints it in base64, in which none is found.
    let certificates = certificates.filter(|found| !found.is_empty() || pem.is_empty());
    certificates.map(Some).ok_or_else(|| "its certificate authority is not PEM".to_owned())
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// Whether a server is reached directly, by Go's rules.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    // The matcher knows neither ports nor a leading `*`.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries =
        no_proxy.split(',').map(str::trim).map(|entry| entry.strip_suffix(&port).unwrap_or(entry));
    let entries: Vec<&str> =
        entries.map(|entry| entry.strip_prefix("*.").unwrap_or(entry)).collect();
    let matcher = Matcher::builder().all("http://proxy").no(entries.join(",")).build();
    entries.contains(&"*")
        || server.host().is_some_and(is_loopback_host)
        || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::is_exempt;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, exempt) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://localhost", "", true),
            ("https://10.1.2.3", "", false),
            ("https://10.1.2.3", "a.test, 10.0.0.0/8,", true),
            ("https://10.1.2.3", "*", true),
            ("https://k8s.a.test:6443", "a.test,", true),
            ("https://k8s.a.test:6443", "*.a.test:6443", true),
            ("https://k8s.a.test:6443", "k8s.a.test:443,b.test,", false),
        ] {
            assert_eq!(
                is_exempt(&server.parse().unwrap(), no_proxy),
                exempt,
                "{server} {no_proxy}"
            );
        }
    }
}
