//! The `[hooks.NAME]` tables.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use glob::{MatchOptions, Pattern};
use landfall_core::duration::GoDuration;
use landfall_core::options::{Action, Manifests, Options, RawOptions};
use landfall_core::rights::Grant;
use landfall_engine::source::{Catalog, Location, Repository};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::github_apps::GithubApps;
use super::secret::secret;
use super::sources::absolute;
use super::{Config, Name};
use crate::webhook::{Provider, Receiver, Trigger};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitWebhookTable {
    provider: Spanned<Provider>,
    secret_env: Option<String>,
    secret_file: Option<PathBuf>,
    source: Option<Spanned<String>>,
    repository: Option<Spanned<String>>,
    branch: Option<String>,
    tag: Option<String>,
    workflow: Option<String>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    github_app: Option<String>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
    pub(super) caller: Option<String>,
    poll: Option<GoDuration>,
    #[serde(default)]
    options: Map<String, Value>,
    #[serde(default)]
    targets: Vec<TargetTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TargetTable {
    paths: Vec<String>,
    options: Map<String, Value>,
}

pub struct GitWebhook {
    pub trigger: Trigger,
    pub caller: String,
    /// The source in its jobs' origin: the configured `source`, or else the webhook's own name.
    pub source: String,
    pub targets: Vec<Target>,
    pub poll: Option<Duration>,
}

/// One release or stack that a webhook deploys.
pub struct Target {
    /// The key under which the store records this target's commits.
    pub key: String,
    /// The files whose changes concern this target. If empty, every push does.
    pub paths: Vec<Pattern>,
    pub options: Options,
}

/// The hooks and callbacks, with their secrets read.
#[derive(Default)]
pub struct Webhooks {
    pub git: BTreeMap<String, GitWebhook>,
    pub receivers: BTreeMap<String, Receiver>,
    /// What links start with. It has no slash at its end.
    pub public_url: Option<String>,
}

impl GitWebhook {
    pub fn has_paths(&self) -> bool {
        self.targets.iter().any(|target| !target.paths.is_empty())
    }

    /// The branch whose tip the webhook deploys, if there is exactly one. `None` with a `workflow`,
    /// since a commit must then be built before it is deployed.
    pub fn followed_branch(&self) -> Option<&str> {
        let Trigger { refs, workflow, .. } = &self.trigger;
        (refs.starts_with("refs/heads/") && !refs.contains('*') && workflow.is_none())
            .then_some(refs)
    }
}

impl Target {
    /// A pattern for a folder covers all that is in it.
    pub fn has_file(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        Path::new(path)
            .ancestors()
            .any(|path| self.paths.iter().any(|pattern| pattern.matches_path_with(path, options)))
    }
}

impl GitWebhookTable {
    /// Where in the file a mistake is reported.
    pub(super) fn offset(&self) -> usize {
        self.repository
            .as_ref()
            .or(self.source.as_ref())
            .map_or(self.provider.span(), Spanned::span)
            .start
    }

    pub(super) fn resolve(
        &self,
        name: &str,
        config: &Config,
        catalog: &Catalog,
        apps: &GithubApps,
        folder: &Path,
    ) -> Result<(GitWebhook, Repository), String> {
        let provider = *self.provider.get_ref();
        let refs = match (&self.branch, &self.tag) {
            (Some(branch), None) => format!("refs/heads/{branch}"),
            (None, Some(tag)) if self.workflow.is_none() => format!("refs/tags/{tag}"),
            _ => {
                return Err(
                    "it needs either `branch` or `tag`, and `workflow` goes with `branch`".into()
                );
            }
        };
        if self.workflow.is_some() && provider != Provider::Github {
            return Err("`workflow` is for provider = \"github\"".into());
        }
        let caller = match &self.caller {
            Some(caller) if config.callers.contains_key(&Name(caller.clone())) => caller.clone(),
            None if config.callers.is_empty() => Grant::local().caller,
            _ => return Err("its `caller` must be one of the configured callers".into()),
        };
        let signing_secret =
            secret("secret", self.secret_env.as_ref(), self.secret_file.as_ref(), folder)?;
        let signing_secret = signing_secret.ok_or("it needs `secret_env` or `secret_file`")?;
        let webhook = GitWebhook {
            trigger: Trigger {
                provider,
                secret: signing_secret,
                refs,
                workflow: self.workflow.clone(),
            },
            caller,
            source: self.source.as_ref().map_or(name, |source| source.get_ref()).to_owned(),
            targets: self.targets(name, config)?,
            poll: self.poll.map(GoDuration::duration),
        };
        if webhook.poll.is_some_and(|poll| {
            poll < Duration::from_secs(1) || webhook.followed_branch().is_none()
        }) {
            return Err(
                "`poll` must be 1s or more, and goes with one `branch` and no `workflow`".into()
            );
        }
        let repository = self.repository(&webhook, catalog, apps, folder)?;
        Ok((webhook, repository))
    }

    fn repository(
        &self,
        webhook: &GitWebhook,
        catalog: &Catalog,
        apps: &GithubApps,
        folder: &Path,
    ) -> Result<Repository, String> {
        let token = secret("token", self.token_env.as_ref(), self.token_file.as_ref(), folder)?;
        let (ssh_key, known_hosts) = (
            absolute(folder, self.ssh_key_file.as_ref()),
            absolute(folder, self.known_hosts_file.as_ref()),
        );
        let app = self.github_app.as_deref();
        let has_credentials =
            token.is_some() || app.is_some() || ssh_key.is_some() || known_hosts.is_some();
        let name = &webhook.source;
        let source = match (&self.repository, &self.source, catalog.sources.get(name)) {
            (Some(url), None, None) => {
                let token = apps.git_token(url.get_ref(), token, app)?;
                return Ok(Repository { url: url.get_ref().clone(), token, ssh_key, known_hosts });
            }
            (Some(_), None, Some(_)) => {
                return Err(
                    "a source has the same name; use that with `source`, or rename one of them"
                        .into(),
                );
            }
            (None, Some(_), _) if has_credentials => {
                return Err("with `source`, the credentials are the source's".into());
            }
            (None, Some(_), source) => {
                source.ok_or_else(|| format!("there is no source `{name}`"))?
            }
            _ => return Err("it needs either `source` or `repository`".into()),
        };
        let Location::Git(repository) = &source.location else {
            return Err(format!("the source `{name}` is no Git repository"));
        };
        let grant = Grant { caller: webhook.caller.clone(), ..Grant::local() };
        grant.check_source(name, source.callers.as_deref()).map_err(|why| why.to_string())?;
        if !source.refs.has_git_ref(&webhook.trigger.refs) {
            return Err(format!("the source `{name}` does not allow {}", webhook.trigger.refs));
        }
        Ok(repository.clone())
    }

    fn targets(&self, name: &str, config: &Config) -> Result<Vec<Target>, String> {
        let implied = [TargetTable::default()];
        let tables = if self.targets.is_empty() { &implied[..] } else { &self.targets };
        let mut keys = HashSet::new();
        let target = |table: &TargetTable| {
            let options = self.options(table, name, config)?;
            let rings = options.ring.as_ref().map(|rings| rings.join(","));
            let place = [
                options.cluster.as_deref().or(rings.as_deref()).or(Some("default")),
                options.namespace.as_deref(),
                options.release.as_deref().or(options.stack.as_deref()),
            ]
            .map(Option::unwrap_or_default);
            let suffix = if options.action() == Action::Diff { "/diff" } else { "" };
            let key = if self.targets.is_empty() {
                name.to_owned()
            } else {
                format!("{name}/{}{suffix}", place.join("/"))
            };
            if !keys.insert(key.clone()) {
                return Err(format!(
                    "two targets are for the release {}; give each its own `release`",
                    place.join("/")
                ));
            }
            let pattern = |path: &String| {
                Pattern::new(path.trim_start_matches("./").trim_matches('/'))
                    .map_err(|error| format!("`paths` has {path}: {}", error.msg))
            };
            Ok(Target {
                key,
                paths: table.paths.iter().map(pattern).collect::<Result<_, _>>()?,
                options,
            })
        };
        tables.iter().map(target).collect()
    }

    /// A target's options override the webhook's.
    fn options(
        &self,
        target: &TargetTable,
        name: &str,
        config: &Config,
    ) -> Result<Options, String> {
        let mut members = self.options.clone();
        members.extend(target.options.clone());
        // Every target needs a release, since that keeps its deploys in order.
        if !members.contains_key("stack") {
            members.entry("release").or_insert_with(|| name.into());
        }
        if ["source", "ref", "from"].iter().any(|option| members.contains_key(*option)) {
            return Err("its options cannot have `source`, `ref` or `from`, since the push says what to deploy".into());
        }
        let mut given = RawOptions::default();
        let options = given
            .add_members(&Vec::from_iter(members))
            .and_then(|()| given.finish(Manifests::Given))
            .map_err(|error| error.to_string())?;
        if options.force.is_some() {
            return Err("its options cannot have `force`; give that to a sync".into());
        }
        if !options.action().takes_new_manifests() {
            return Err("its action must be deploy, apply or diff".into());
        }
        if let Some(callback) = options
            .callbacks()
            .iter()
            .find(|callback| !config.callbacks.contains_key(&Name((*callback).clone())))
        {
            return Err(format!("there is no callback `{callback}`"));
        }
        match options.cluster.as_ref().filter(|cluster| !config.has_cluster(cluster)) {
            Some(cluster) => Err(format!("there is no cluster `{cluster}`")),
            None => Ok(options),
        }
    }
}
