//! The `[sources.NAME]` and `[sops.NAME]` tables.

use std::path::{Path, PathBuf};

use landfall_core::matching::http_url;
use landfall_engine::source::{
    AgeKey, AllowedRefs, HelmRepository, Location, Registry, RegistryLogin, Repository, Source,
};
use serde::Deserialize;

use super::Name;
use super::secret::secret;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    git: Option<String>,
    helm: Option<String>,
    oci: Option<String>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
    credential_helper: Option<Name>,
    token_service: Option<String>,
    check_digests: Option<bool>,
    refs: Option<Vec<String>>,
    callers: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SopsTable {
    age_key_file: Option<PathBuf>,
    age_key_env: Option<String>,
    namespaces: Vec<String>,
}

/// Makes a path absolute, since git runs in another folder.
pub(super) fn absolute(folder: &Path, file: Option<&PathBuf>) -> Option<PathBuf> {
    std::path::absolute(folder.join(file?)).ok()
}

impl SourceTable {
    pub(super) fn resolve(&self, folder: &Path) -> Result<Source, String> {
        if self.git.is_none() && (self.ssh_key_file.is_some() || self.known_hosts_file.is_some()) {
            return Err("`ssh_key_file` and `known_hosts_file` go with `git`".into());
        }
        if self.oci.is_none() && (self.credential_helper.is_some() || self.token_service.is_some())
        {
            return Err("`credential_helper` and `token_service` go with `oci`".into());
        }
        if self.helm.is_none() && self.check_digests.is_some() {
            return Err("`check_digests` goes with `helm`".into());
        }
        let token = secret("token", self.token_env.as_ref(), self.token_file.as_ref(), folder)?;
        let is_bare = |url: &reqwest::Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none()
        };
        let location = match (&self.git, &self.helm, &self.oci) {
            (Some(url), None, None) => Location::Git(Repository {
                url: url.clone(),
                token,
                ssh_key: absolute(folder, self.ssh_key_file.as_ref()),
                known_hosts: absolute(folder, self.known_hosts_file.as_ref()),
            }),
            (None, Some(url), None) => {
                let url = http_url(&format!("{}/", url.trim_end_matches('/'))).filter(is_bare);
                let url = url.ok_or("`helm` must be an http or https URL with no login or query; for a registry, use `oci`")?;
                Location::Helm(HelmRepository::new(url, token, self.check_digests.unwrap_or(true)))
            }
            (None, None, Some(url)) => Location::Oci(Registry {
                url: Registry::parse_url(url)
                    .filter(is_bare)
                    .ok_or("`oci` must be a host and a path, such as ghcr.io/example")?,
                login: match (token, &self.credential_helper) {
                    (Some(_), Some(_)) => {
                        return Err("give a token or `credential_helper`, not both".into());
                    }
                    (token, helper) => token
                        .map(RegistryLogin::Token)
                        .or_else(|| Some(RegistryLogin::Helper(helper.clone()?.0))),
                },
                token_service: self
                    .token_service
                    .as_deref()
                    .map(|url| http_url(url).ok_or("`token_service` must be an http or https URL"))
                    .transpose()?,
            }),
            _ => return Err("it needs exactly one of `git`, `helm` and `oci`".into()),
        };
        Ok(Source::new(location, AllowedRefs(self.refs.clone()), self.callers.clone()))
    }
}

impl SopsTable {
    pub(super) fn resolve(&self, name: &str, folder: &Path) -> Result<AgeKey, String> {
        let text =
            secret("age_key", self.age_key_env.as_ref(), self.age_key_file.as_ref(), folder)?
                .ok_or("it needs `age_key_file` or `age_key_env`")?;
        // Only age's own keys: a plugin's would make sops run a program.
        let identities = Vec::from_iter(
            text.lines()
                .map(|line| line.trim_start_matches('\u{feff}').trim())
                .filter(|line| line.starts_with("AGE-SECRET-KEY-")),
        );
        if identities.is_empty() {
            return Err(
                "its key has no line that starts with AGE-SECRET-KEY-, as `age-keygen` writes"
                    .into(),
            );
        }
        Ok(AgeKey {
            name: name.to_owned(),
            identities: identities.join("\n"),
            namespaces: self.namespaces.clone(),
        })
    }
}
