//! The `[hooks.NAME]` and `[callbacks.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::{Config, Name};
use crate::matching::http_url;
use crate::options::{Action, Manifests, Options, RawOptions};
use crate::rights::Grant;
use crate::source::Repository;
use crate::webhook::{Format, Provider, Receiver, SigningKey, Trigger};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitWebhookTable {
    provider: Provider,
    secret_env: Option<String>,
    secret_file: Option<PathBuf>,
    repository: Spanned<String>,
    branch: Option<String>,
    tag: Option<String>,
    workflow: Option<String>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
    pub(super) caller: Option<String>,
    #[serde(default)]
    options: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallbackTable {
    url: Option<String>,
    url_env: Option<String>,
    secret_env: Option<String>,
    secret_file: Option<PathBuf>,
    #[serde(default)]
    format: Format,
}

pub struct GitWebhook {
    pub trigger: Trigger,
    pub caller: String,
    pub options: Options,
}

/// The hooks and callbacks, with their secrets read.
#[derive(Default)]
pub struct Webhooks {
    pub git: BTreeMap<String, GitWebhook>,
    /// The repository of each Git webhook, under its name.
    pub repositories: BTreeMap<String, Repository>,
    pub receivers: BTreeMap<String, Receiver>,
}

/// A mistake, with its offset in the file.
type LocatedError = (usize, String);

pub(super) fn resolve(config: &Config, folder: &Path) -> Result<Webhooks, LocatedError> {
    let mut webhooks = Webhooks::default();
    for (Name(name), table) in &config.callbacks {
        let receiver = table
            .get_ref()
            .resolve(folder)
            .map_err(|why| (table.span().start, format!("callback `{name}`: {why}")))?;
        webhooks.receivers.insert(name.clone(), receiver);
    }
    for (Name(name), table) in &config.hooks {
        let (webhook, repository) = table
            .resolve(name, config, folder)
            .map_err(|why| (table.repository.span().start, format!("hook `{name}`: {why}")))?;
        webhooks.git.insert(name.clone(), webhook);
        webhooks.repositories.insert(name.clone(), repository);
    }
    Ok(webhooks)
}

/// The value that `{what}_env` or `{what}_file` gives.
fn secret(
    what: &str,
    variable: Option<&String>,
    file: Option<&PathBuf>,
    folder: &Path,
) -> Result<Option<String>, String> {
    let value = match (variable, file) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(format!("give `{what}_env` or `{what}_file`, not both")),
        (Some(variable), None) => std::env::var(variable)
            .map_err(|_| format!("the variable that `{what}_env` names is not set"))?,
        (None, Some(file)) => std::fs::read_to_string(folder.join(file))
            .map_err(|error| format!("cannot read `{what}_file`: {error}"))?,
    };
    match value.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("its {what} is empty")),
        value => Ok(Some(value.to_owned())),
    }
}

impl CallbackTable {
    fn resolve(&self, folder: &Path) -> Result<Receiver, String> {
        let url = self
            .url
            .clone()
            .xor(secret("url", self.url_env.as_ref(), None, folder)?)
            .ok_or("it needs either `url` or `url_env`")?;
        let url = http_url(&url).ok_or("its URL must be http or https")?;
        let key = secret("secret", self.secret_env.as_ref(), self.secret_file.as_ref(), folder)?
            .map(|text| SigningKey::parse(&text))
            .transpose()?;
        if key.is_none() && self.format != Format::Slack {
            return Err("it needs `secret_env` or `secret_file`, to sign with".into());
        }
        Ok(Receiver { url, key, format: self.format })
    }
}

impl GitWebhookTable {
    fn resolve(
        &self,
        name: &str,
        config: &Config,
        folder: &Path,
    ) -> Result<(GitWebhook, Repository), String> {
        let refs = match (&self.branch, &self.tag) {
            (Some(branch), None) => format!("refs/heads/{branch}"),
            (None, Some(tag)) if self.workflow.is_none() => format!("refs/tags/{tag}"),
            _ => {
                return Err(
                    "it needs either `branch` or `tag`, and `workflow` goes with `branch`".into()
                );
            }
        };
        if self.workflow.is_some() && self.provider != Provider::Github {
            return Err("`workflow` is for provider = \"github\"".into());
        }
        let caller = match &self.caller {
            Some(caller) if config.callers.contains_key(&Name(caller.clone())) => caller.clone(),
            None if config.callers.is_empty() => Grant::local().caller,
            _ => return Err("its `caller` must be one of the configured callers".into()),
        };
        let signing_secret =
            secret("secret", self.secret_env.as_ref(), self.secret_file.as_ref(), folder)?;
        let secret_text = signing_secret.ok_or("it needs `secret_env` or `secret_file`")?;
        let anchored = |file: &Option<PathBuf>| {
            file.as_ref().and_then(|file| std::path::absolute(folder.join(file)).ok())
        };
        let repository = Repository {
            url: self.repository.get_ref().clone(),
            token: secret("token", self.token_env.as_ref(), self.token_file.as_ref(), folder)?,
            ssh_key: anchored(&self.ssh_key_file),
            known_hosts: anchored(&self.known_hosts_file),
        };
        let trigger = Trigger {
            provider: self.provider,
            secret: secret_text,
            refs,
            workflow: self.workflow.clone(),
        };
        Ok((GitWebhook { trigger, caller, options: self.options(name, config)? }, repository))
    }

    fn options(&self, name: &str, config: &Config) -> Result<Options, String> {
        // A release is what keeps one hook's deploys in order.
        let mut members = self.options.clone();
        members.entry("release").or_insert_with(|| name.into());
        let mut given = RawOptions::default();
        let options = given
            .add_members(&Vec::from_iter(members))
            .and_then(|()| given.finish(Manifests::Given))
            .map_err(|error| error.to_string())?;
        if !matches!(options.action(), Action::Deploy | Action::Apply | Action::Diff) {
            return Err("its action must be deploy, apply or diff".into());
        }
        if let Some(callback) = options
            .callbacks()
            .iter()
            .find(|callback| !config.callbacks.contains_key(&Name((*callback).clone())))
        {
            return Err(format!("there is no callback `{callback}`"));
        }
        match options.cluster.as_ref().filter(|cluster| {
            *cluster != "default" && !config.clusters.contains_key(&Name((*cluster).clone()))
        }) {
            Some(cluster) => Err(format!("there is no cluster `{cluster}`")),
            None => Ok(options),
        }
    }
}
