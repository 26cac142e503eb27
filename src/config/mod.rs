//! The configuration file. Every table is optional, and an unknown key is an error.

mod callbacks;
mod callers;
mod clusters;
mod github_apps;
mod limits;
mod secret;
mod sign_in;
mod sops;
mod sources;
mod status;
mod webhooks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use landfall_core::matching::http_url;
use landfall_engine::source::Catalog;
use serde::Deserialize;
use toml::Spanned;

pub use callers::{Caller, Credential, Oidc, is_secure_url};
pub use clusters::Cluster;
pub use limits::Limits;
pub use sign_in::SignInSettings;
pub use status::StatusSettings;
pub use webhooks::{GitWebhook, Target, Webhooks};

use landfall_core::duration::GoDuration;
use landfall_core::health::Rules;
use landfall_engine::cluster::Access;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub clusters: BTreeMap<Name, Cluster>,
    pub callers: BTreeMap<Name, Caller>,
    hooks: BTreeMap<Name, webhooks::GitWebhookTable>,
    callbacks: BTreeMap<Name, Spanned<callbacks::CallbackTable>>,
    sources: BTreeMap<Name, Spanned<sources::SourceTable>>,
    sops: BTreeMap<Name, Spanned<sops::SopsTable>>,
    github_apps: BTreeMap<Name, Spanned<github_apps::GithubAppTable>>,
    public_url: Option<Spanned<String>>,
    #[serde(rename = "sign_in")]
    sign_in_table: Option<Spanned<sign_in::SignInTable>>,
    /// This field and the next two are built from the tables above, with their secrets read.
    #[serde(skip)]
    pub webhooks: Webhooks,
    #[serde(skip)]
    pub catalog: Catalog,
    #[serde(skip)]
    pub sign_in: Option<SignInSettings>,
    pub health: Rules,
    pub jobs: JobSettings,
    pub limits: Limits,
    pub status: StatusSettings,
    pub render: landfall_engine::tools::Settings,
    pub cors: Cors,
    pub tls: Option<Tls>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Unreadable(PathBuf, #[source] std::io::Error),
    #[error("{}:{line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

/// A mistake in the file.
struct Mistake {
    /// In bytes from the start of the file.
    offset: usize,
    message: String,
}

impl Mistake {
    fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// The name of a cluster or a caller. It appears in URLs, logs and metrics.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if plain {
            Ok(Self(name))
        } else {
            Err("a name may have letters, digits, `-`, `_` and `.`")
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSettings {
    #[serde(deserialize_with = "positive")]
    pub retention: GoDuration,
    #[serde(deserialize_with = "positive")]
    pub approval_expiry: GoDuration,
    /// For a container with no readiness probe, unless the job gives its own.
    #[serde(deserialize_with = "not_negative")]
    pub settle: GoDuration,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(30 * 24).into(),
            approval_expiry: Duration::from_hours(24).into(),
            settle: Duration::from_secs(10).into(),
        }
    }
}

fn positive<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<GoDuration, D::Error> {
    let span = GoDuration::deserialize(deserializer)?;
    if span.duration().is_zero() {
        Err(serde::de::Error::custom("expected a duration above zero"))
    } else {
        Ok(span)
    }
}

fn not_negative<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<GoDuration, D::Error> {
    let span = GoDuration::deserialize(deserializer)?;
    if span.is_negative() {
        Err(serde::de::Error::custom("expected a duration of zero or more"))
    } else {
        Ok(span)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<Origin>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub http::HeaderValue);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_exact = reqwest::Url::parse(&text)
            .is_ok_and(|url| url.origin().ascii_serialization() == text)
            && !text.contains('*');
        let value = if is_exact { text.parse().ok() } else { None };
        value.map(Self).ok_or("an origin is a scheme and a host, such as https://portal.example.com, with no path or wildcard")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::Unreadable(path.to_owned(), error))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::parse(&text, folder).map_err(|Mistake { offset, message }| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            Error::Invalid { path: path.to_owned(), line, message }
        })
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, Mistake> {
        // toml's own rendering quotes the line, which may hold a token pasted by mistake.
        let mut config: Self = toml::from_str(text).map_err(|error| {
            Mistake::at(error.span().unwrap_or_default().start, error.message())
        })?;
        if let Some(mistake) =
            callers::contradiction(&config).or_else(|| clusters::contradiction(&config))
        {
            return Err(mistake);
        }
        (config.webhooks, config.catalog) = config.resolve(folder)?;
        if let Some(table) = &config.sign_in_table {
            let settings = table.get_ref().resolve(&config, folder);
            config.sign_in = Some(
                settings
                    .map_err(|why| Mistake::at(table.span().start, format!("sign_in: {why}")))?,
            );
        }
        config.anchor_paths(folder);
        Ok(config)
    }

    /// `default` always counts, since the command line may add that cluster.
    fn has_cluster(&self, name: &str) -> bool {
        name == "default" || self.clusters.contains_key(&Name(name.to_owned()))
    }

    fn resolve(&self, folder: &Path) -> Result<(Webhooks, Catalog), Mistake> {
        let (mut webhooks, mut catalog) = (Webhooks::default(), Catalog::default());
        let mut apps = github_apps::GithubApps::default();
        for (Name(name), table) in &self.github_apps {
            let app = table.get_ref().resolve(folder).map_err(|why| {
                Mistake::at(table.span().start, format!("GitHub App `{name}`: {why}"))
            })?;
            apps.0.insert(name.clone(), app);
        }
        for (Name(name), table) in &self.sources {
            let source = table.get_ref().resolve(&apps, folder).map_err(|why| {
                Mistake::at(table.span().start, format!("source `{name}`: {why}"))
            })?;
            catalog.sources.insert(name.clone(), source);
        }
        for (Name(name), table) in &self.sops {
            let key = table
                .get_ref()
                .resolve(name, folder)
                .map_err(|why| Mistake::at(table.span().start, format!("sops `{name}`: {why}")))?;
            catalog.sops_keys.push(key);
        }
        for (Name(name), table) in &self.hooks {
            let (webhook, repository) = table
                .resolve(name, self, &catalog, &apps, folder)
                .map_err(|why| Mistake::at(table.offset(), format!("hook `{name}`: {why}")))?;
            webhooks.git.insert(name.clone(), webhook);
            catalog.webhook_repositories.insert(name.clone(), repository);
        }
        for (Name(name), table) in &self.callbacks {
            let receiver =
                table.get_ref().resolve(&catalog, &webhooks, &apps, folder).map_err(|why| {
                    Mistake::at(table.span().start, format!("callback `{name}`: {why}"))
                })?;
            webhooks.receivers.insert(name.clone(), receiver);
        }
        if let Some(text) = &self.public_url {
            let url = http_url(text.get_ref()).ok_or_else(|| {
                Mistake::at(text.span().start, "`public_url` must be an http or https URL")
            })?;
            webhooks.public_url = Some(url.as_str().trim_end_matches('/').to_owned());
        }
        self.status.check(&webhooks)?;
        Ok((webhooks, catalog))
    }

    /// Paths in the file are relative to the file.
    fn anchor_paths(&mut self, folder: &Path) {
        let of_clusters =
            self.clusters.values_mut().flat_map(|cluster| match &mut cluster.access {
                Access::Kubeconfig { paths, .. } => &mut paths[..],
                Access::Cloud { ca_file, .. } => ca_file.as_mut_slice(),
                Access::InCluster => &mut [],
            });
        let tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]);
        for path in of_clusters
            .chain(tls)
            .chain(&mut self.render.helm)
            .chain(&mut self.render.sops)
            .chain(&mut self.render.kustomize)
            .chain(&mut self.render.readable)
        {
            *path = folder.join(&*path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: &str =
        "token_sha256 = '0000000000000000000000000000000000000000000000000000000000000000'";

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let oidc =
            |rest: &str| format!("[callers.a]\nallow = []\noidc = {{ audience = 'l', {rest} }}");
        for (text, line, cause) in [
            ("\n[limit]".to_owned(), 2, "unknown field `limit`"),
            ("\n[sources.a]".to_owned(), 2, "exactly one of"),
 ("[sources.a]\nhelm = 'https://u:hunter2@a.test'".to_owned(), 1, "no login"),
 ("[sops.a]\nnamespaces = ['a']".to_owned(), 1, "age_key_file"),
 ("[callbacks.a]\nformat = 'github'\nsource = 'b'".to_owned(), 1, "a Git source"),
 ("public_url = 'a.test'".to_owned(), 1, "http or https"),
 ("[limits]\ndepth = 9999".to_owned(), 2, "from 2 to"),
            ("[limits]\nmemory_bytes = 512".to_owned(), 2, "16 MiB"),
("[jobs]\nretention = '0s'".to_owned(), 2, "above zero"),
            ("[jobs]\nsettle = '-1s'".to_owned(), 2, "zero or more"),
            ("\n[clusters.a]".to_owned(), 2, "in_cluster"),
            ("[clusters.a]\nin_cluster = true\nrequire_from = 'b'".to_owned(), 3, "no cluster `b`"),
            ("[clusters.a]\nin_cluster = true\nrequire_from = 'a'".to_owned(), 3, "leads back"),
            ("[clusters.a]\nidentity = 'ibm'".to_owned(), 2, "expected one of `aws`, `gcp`, `azure`"),
            ("[clusters.a]\nidentity = 'gcp'\nserver = 'http://a.test'".to_owned(), 1, "the https URL"),
            ("[clusters.a]\nidentity = 'aws'\nserver = 'https://a.test'".to_owned(), 1, "needs `eks_arn`"),
            ("[clusters.a]\nidentity = 'gcp'\nin_cluster = true".to_owned(), 1, "needs one of"),
            ("[clusters.a]\nin_cluster = true\nrole = 'a'".to_owned(), 1, "goes with `identity`"),
            ("[clusters.a]\nin_cluster = true\nca_file = 'a'".to_owned(), 1, "go with `identity`"),
            ("[sources.a]\ngit = 'a'\nidentity = 'aws'".to_owned(), 1, "go with `oci`"),
            ("[sources.a]\noci = 'ghcr.io/a'\nidentity = 'gcp'".to_owned(), 1, "is for Artifact Registry"),
            ("[sources.a]\noci = 'gcr.io'\nidentity = 'gcp'\ntoken_service = 'https://a.test'".to_owned(), 1, "no `token_service`"),
            ("[sources.a]\ngit = 'a'\ngithub_app = 'b'".to_owned(), 1, "no `[github_apps.b]`"),
            ("[github_apps.a]\napp_id = 1\nkey_env = 'PATH'".to_owned(), 1, "no private RSA key"),
            ("[sops.a]\nnamespaces = []\nidentity = 'aws'".to_owned(), 1, "and `kms_keys`"),
            ("[sops.a]\nnamespaces = []\nidentity = 'aws'\nkms_keys = ['hunter2']".to_owned(), 1, "arn:aws:kms:"),
            ("[status]\ninterval = '0.5s'".to_owned(), 2, "at least 1s"),
            ("[status]\ninterval = '1m'\ncallbacks = ['a']".to_owned(), 3, "is not configured"),
            ("[callbacks.a]\nurl = 'https://a.test'\nformat = 'slack'\n[status]\ncallbacks = ['a']".to_owned(), 5, "set `status.interval`"),
            ("\n[sign_in]\nissuer = 'https://i.test'\nclient_id = 'a'".to_owned(), 2, "nobody could sign in"),
            ("[cors]\norigins = ['*']".to_owned(), 2, "no path or wildcard"),
            ("[[health]]\nkind = 'A.b'\nready = 'a &&'".to_owned(), 3, "invalid CEL"),
            ("\n[callers.a]\nallow = ['read']".to_owned(), 3, "`token_sha256` or `oidc`"),
            ("\n[callbacks.a]\nurl = 'https://a.test'".to_owned(), 2, "to sign with"),
            ("[hooks.a]\nprovider = 'gitea'\nrepository = 'r'\nbranch = 'b'\nsecret_env = 'hunter2'".to_owned(), 3, "is not set"),
            ("[callers.a]\nallow = []\ntoken_sha256 = 'hunter2'".to_owned(), 3, "64 hex digits"),
            (format!("[callers.a]\n{HASH}\nallow = ['admin']"), 3, "unknown variant `admin`"),
            (format!("[callers.a]\n{HASH}\nallow = []\nnamespaces = ['a_%']"), 4, "lower-case"),
            (
                format!("[callers.a]\n{HASH}\nallow = []\nclusters = ['prod']"),
                4,
                "no cluster `prod`",
            ),
            (
                format!("[callers.a]\n{HASH}\nallow = []\n[callers.b]\nallow = []\n{HASH}"),
                6,
                "same token",
            ),
            (format!("[callers.local]\n{HASH}\nallow = []"), 3, "reserved"),
            (oidc("issuer = 'https://i.test', claims = {}"), 3, "at least one claim"),
            (oidc("issuer = 'https://i.test', claims = { sub = '*' }"), 3, "at least one claim"),
            (oidc("issuer = 'http://i.test', claims = { sub = 'a' }"), 3, "https"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let error = Config::read(file.path()).err().expect(&text).to_string();
            assert!(
                error.contains(&format!(":{line}: "))
                    && error.contains(cause)
                    && !error.contains("hunter2"),
                "{text}: {error}"
            );
        }
    }
}
