//! The `[github_apps.NAME]` tables, and the choice between an App and a token.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use landfall_engine::identity::{GithubApp, Purpose, Token};
use serde::Deserialize;

use super::secret::secret;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GithubAppTable {
    app_id: u64,
    key_env: Option<String>,
    key_file: Option<PathBuf>,
    api_url: Option<String>,
}

#[derive(Default)]
pub(super) struct GithubApps(pub BTreeMap<String, GithubApp>);

impl GithubAppTable {
    pub(super) fn resolve(&self, folder: &Path) -> Result<GithubApp, String> {
        let key = secret("key", self.key_env.as_ref(), self.key_file.as_ref(), folder)?;
        let key = key.ok_or("it needs `key_file` or `key_env`")?;
        GithubApp::new(self.app_id, &key, self.api_url.as_deref())
    }
}

impl GithubApps {
    pub fn find(&self, name: &str) -> Result<&GithubApp, String> {
        self.0.get(name).ok_or_else(|| format!("there is no `[github_apps.{name}]`"))
    }

    /// What git signs in with: the token, or one of the App with that name.
    pub fn git_token(
        &self,
        repository: &str,
        token: Option<String>,
        app: Option<&str>,
    ) -> Result<Option<Token>, String> {
        let Some(name) = app else { return Ok(token.map(Token::Fixed)) };
        if token.is_some() {
            return Err("give a token or `github_app`, not both".into());
        }
        let app = self.find(name)?;
        app.check_host(repository)?;
        Ok(Some(app.installed_in(repository, Purpose::Fetch)?.into()))
    }
}
