//! The `[sign_in]` table: the OIDC provider with which people sign in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use landfall_core::duration::GoDuration;
use serde::Deserialize;

use super::secret::secret;
use super::{Config, Credential, positive};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignInTable {
    issuer: String,
    client_id: String,
    client_secret_env: Option<String>,
    client_secret_file: Option<PathBuf>,
    scopes: Option<Vec<String>>,
    #[serde(default = "a_working_day", deserialize_with = "positive")]
    session_lifetime: GoDuration,
}

fn a_working_day() -> GoDuration {
    Duration::from_hours(12).into()
}

pub struct SignInSettings {
    pub issuer: String,
    pub client_id: String,
    /// A public client has none.
    pub client_secret: Option<String>,
    /// The scopes, separated by spaces as in the authorization request.
    pub scope: String,
    pub session_lifetime: Duration,
}

impl SignInSettings {
    pub fn asks_for_offline_access(&self) -> bool {
        self.scope.split(' ').any(|scope| scope == "offline_access")
    }
}

impl SignInTable {
    pub fn resolve(&self, config: &Config, folder: &Path) -> Result<SignInSettings, String> {
        let Self { issuer, client_id, client_secret_env, client_secret_file, scopes, .. } = self;
        let takes_its_tokens = |credential| match credential {
            Credential::Oidc(oidc) => (&oidc.issuer, &oidc.audience) == (issuer, client_id),
            _ => false,
        };
        if !config.callers.values().filter_map(|caller| caller.credential()).any(takes_its_tokens) {
            return Err("nobody could sign in; give a caller `oidc` with this issuer, and with \
                        the `client_id` as its audience"
                .into());
        }
        let scopes = scopes.clone().unwrap_or_else(|| vec!["profile".into(), "email".into()]);
        let further = scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        Ok(SignInSettings {
            issuer: issuer.clone(),
            client_id: client_id.clone(),
            client_secret: secret(
                "client_secret",
                client_secret_env.as_ref(),
                client_secret_file.as_ref(),
                folder,
            )?,
            scope: Vec::from_iter(["openid"].into_iter().chain(further)).join(" "),
            session_lifetime: self.session_lifetime.duration(),
        })
    }
}
