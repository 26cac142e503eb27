//! The `[callbacks.NAME]` tables.

use std::path::{Path, PathBuf};

use landfall_core::matching::http_url;
use landfall_engine::identity::{Purpose, Token};
use landfall_engine::source::{Catalog, Location};
use serde::Deserialize;

use super::Webhooks;
use super::github_apps::GithubApps;
use super::secret::secret;
use crate::webhook::{Forge, Format, Provider, Receiver, SigningKey};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallbackTable {
    #[serde(default)]
    format: Format,
    url: Option<String>,
    url_env: Option<String>,
    secret_env: Option<String>,
    secret_file: Option<PathBuf>,
    source: Option<String>,
    api_url: Option<String>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    github_app: Option<String>,
}

impl CallbackTable {
    pub(super) fn resolve(
        &self,
        catalog: &Catalog,
        webhooks: &Webhooks,
        apps: &GithubApps,
        folder: &Path,
    ) -> Result<Receiver, String> {
        let url = secret("url", self.url_env.as_ref(), None, folder)?;
        let key = secret("secret", self.secret_env.as_ref(), self.secret_file.as_ref(), folder)?;
        let token = secret("token", self.token_env.as_ref(), self.token_file.as_ref(), folder)?;
        if self.github_app.is_some() && self.format != Format::Github {
            return Err("`github_app` goes with the format github".into());
        }
        let provider = match self.format {
            Format::Github => Provider::Github,
            Format::Gitlab => Provider::Gitlab,
            Format::Gitea => Provider::Gitea,
            Format::Json | Format::Slack
                if self.source.is_some() || self.api_url.is_some() || token.is_some() =>
            {
                return Err(
                    "`source`, `api_url` and a token go with the formats github, gitlab and gitea"
                        .into(),
                );
            }
            Format::Json | Format::Slack => return self.receiver_at_url(url, key),
        };
        if self.url.is_some() || url.is_some() || key.is_some() {
            return Err("a commit status takes `source`, a token and perhaps `api_url`, but no `url` or secret".into());
        }
        let of_sources = catalog.sources.iter().filter_map(|(name, source)| {
            if let Location::Git(repository) = &source.location {
                Some((name, &repository.url))
            } else {
                None
            }
        });
        let of_webhooks = catalog.webhook_repositories.iter().filter_map(|(name, repository)| {
            Some((&webhooks.git.get(name)?.source, &repository.url))
        });
        let repositories = Vec::from_iter(of_sources.chain(of_webhooks));
        let named = repositories.iter().find(|(name, _)| Some(*name) == self.source.as_ref());
        let (_, repository) = named
            .ok_or("its `source` must be a Git source, or a hook that has its own repository")?;
        let same = repositories
            .iter()
            .filter(|(_, url)| url == repository)
            .map(|(name, _)| (*name).clone());
        let (token, api_url) = match (token, &self.github_app, self.api_url.as_deref()) {
            (Some(token), None, api_url) => (Token::Fixed(token), api_url),
            (None, Some(name), None) => {
                let app = apps.find(name)?;
                (app.installed_in(repository, Purpose::Statuses)?.into(), Some(app.api_url()))
            }
            (None, None, _) => {
                return Err("it needs `token_env`, `token_file` or `github_app`".into());
            }
            _ => return Err("with `github_app`, the token and `api_url` are the App's".into()),
        };
        Ok(Receiver::Status(Forge::new(provider, repository, api_url, token, same.collect())?))
    }

    fn receiver_at_url(
        &self,
        url: Option<String>,
        key: Option<String>,
    ) -> Result<Receiver, String> {
        let url = self.url.clone().xor(url).ok_or("it needs either `url` or `url_env`")?;
        let url = http_url(&url).ok_or("its URL must be http or https")?;
        match key.map(|text| SigningKey::parse(&text)).transpose()? {
            key if self.format == Format::Slack => Ok(Receiver::Slack { url, key }),
            Some(key) => Ok(Receiver::Json { url, key }),
            None => Err("it needs `secret_env` or `secret_file`, to sign with".into()),
        }
    }
}
