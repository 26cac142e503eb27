//! The `[sources.NAME]` tables.

use std::path::{Path, PathBuf};

use landfall_core::matching::http_url;
use landfall_engine::identity::{Cloud, CloudIdentity, RegistryIdentity};
use landfall_engine::source::{
    AllowedRefs, HelmRepository, Location, Registry, RegistryLogin, Repository, Source,
};
use reqwest::Url;
use serde::Deserialize;

use super::Name;
use super::github_apps::GithubApps;
use super::secret::secret;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    git: Option<String>,
    helm: Option<String>,
    oci: Option<String>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    github_app: Option<String>,
    identity: Option<Cloud>,
    role: Option<String>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
    credential_helper: Option<Name>,
    token_service: Option<String>,
    check_digests: Option<bool>,
    refs: Option<Vec<String>>,
    callers: Option<Vec<String>>,
}

/// Makes a path absolute, since git runs in another folder.
pub(super) fn absolute(folder: &Path, file: Option<&PathBuf>) -> Option<PathBuf> {
    std::path::absolute(folder.join(file?)).ok()
}

impl SourceTable {
    pub(super) fn resolve(&self, apps: &GithubApps, folder: &Path) -> Result<Source, String> {
        if self.git.is_none() && (self.ssh_key_file.is_some() || self.known_hosts_file.is_some()) {
            return Err("`ssh_key_file` and `known_hosts_file` go with `git`".into());
        }
        if self.oci.is_none() && (self.credential_helper.is_some() || self.token_service.is_some())
        {
            return Err("`credential_helper` and `token_service` go with `oci`".into());
        }
        if self.git.is_none() && self.github_app.is_some() {
            return Err("`github_app` goes with `git`".into());
        }
        if self.oci.is_none() && (self.identity.is_some() || self.role.is_some()) {
            return Err("`identity` and `role` go with `oci`".into());
        }
        if self.helm.is_none() && self.check_digests.is_some() {
            return Err("`check_digests` goes with `helm`".into());
        }
        let token = secret("token", self.token_env.as_ref(), self.token_file.as_ref(), folder)?;
        let location = match (&self.git, &self.helm, &self.oci) {
            (Some(url), None, None) => Location::Git(Repository {
                url: url.clone(),
                token: apps.git_token(url, token, self.github_app.as_deref())?,
                ssh_key: absolute(folder, self.ssh_key_file.as_ref()),
                known_hosts: absolute(folder, self.known_hosts_file.as_ref()),
            }),
            (None, Some(url), None) => {
                let url = http_url(&format!("{}/", url.trim_end_matches('/'))).filter(is_bare);
                let url = url.ok_or("`helm` must be an http or https URL with no login or query; for a registry, use `oci`")?;
                Location::Helm(HelmRepository::new(url, token, self.check_digests.unwrap_or(true)))
            }
            (None, None, Some(url)) => Location::Oci(self.registry(url, token)?),
            _ => return Err("it needs exactly one of `git`, `helm` and `oci`".into()),
        };
        Ok(Source::new(location, AllowedRefs(self.refs.clone()), self.callers.clone()))
    }

    fn registry(&self, url: &str, token: Option<String>) -> Result<Registry, &'static str> {
        let url = Registry::parse_url(url)
            .filter(is_bare)
            .ok_or("`oci` must be a host and a path, such as ghcr.io/example")?;
        let identity = CloudIdentity::of(self.identity, self.role.as_deref())?;
        let login = match (token, &self.credential_helper, identity) {
            (None, None, None) => None,
            (Some(token), None, None) => Some(RegistryLogin::Token(token)),
            (None, Some(Name(helper)), None) => Some(RegistryLogin::Helper(helper.clone())),
            (None, None, Some(_)) if self.token_service.is_some() => {
                return Err("with `identity`, no `token_service` is given the login");
            }
            (None, None, Some(identity)) => {
                Some(RegistryLogin::Cloud(RegistryIdentity::new(identity, &url)?))
            }
            _ => return Err("give only one of a token, `credential_helper` and `identity`"),
        };
        let token_service = self
            .token_service
            .as_deref()
            .map(|url| http_url(url).ok_or("`token_service` must be an http or https URL"))
            .transpose()?;
        Ok(Registry { url, login, token_service })
    }
}

fn is_bare(url: &Url) -> bool {
    url.username().is_empty() && url.password().is_none() && url.query().is_none()
}
