//! The server's part in OIDC's authorization code flow. The browser keeps the PKCE verifier and the
//! ID token, so the server has no session.

use std::time::Duration;

use landfall_core::object::Object;
use landfall_core::text::{one_line, shorten, with_causes};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::oidc;
use crate::config::SignInSettings;

pub struct SignIn {
    settings: SignInSettings,
    /// It can be rotated while the server runs.
    client_secret: parking_lot::RwLock<Option<String>>,
    /// The cached result of discovery, and when it expires. Failures are cached too, since anyone
    /// can trigger a discovery without signing in.
    discovered: Mutex<Option<(Instant, Result<Endpoints, SignInError>)>>,
}

#[derive(Clone)]
struct Endpoints {
    client: reqwest::Client,
    authorization: String,
    token: String,
}

/// What a browser needs in order to send a person to the provider.
#[derive(Serialize, ToSchema)]
pub struct SignInProvider {
    authorization_endpoint: String,
    client_id: String,
    #[schema(example = "openid profile email")]
    scope: String,
}

/// What the provider has sent the person back with, and what the browser has kept meanwhile.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthorizationCode {
    code: String,
    code_verifier: String,
    redirect_uri: String,
    pub nonce: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SignInError {
    /// The cause goes only to the log, since it may name internal hosts.
    #[error("the identity provider cannot be reached")]
    ProviderDown,
    #[error("the identity provider has refused the sign-in: {0}")]
    Refused(String),
}

impl SignIn {
    pub fn new(mut settings: SignInSettings) -> Self {
        let client_secret = settings.client_secret.take().into();
        Self { client_secret, settings, discovered: Mutex::default() }
    }

    pub async fn provider(&self) -> Result<SignInProvider, SignInError> {
        let SignInSettings { client_id, scope, .. } = &self.settings;
        Ok(SignInProvider {
            authorization_endpoint: self.endpoints().await?.authorization,
            client_id: client_id.clone(),
            scope: scope.clone(),
        })
    }

    /// Unless it is that of another client, which takes a restart.
    pub fn replace_secret(&self, new: SignInSettings) {
        if (&new.issuer, &new.client_id) == (&self.settings.issuer, &self.settings.client_id) {
            *self.client_secret.write() = new.client_secret;
        }
    }

    /// The ID token, which has yet to be verified.
    pub async fn redeem(&self, code: &AuthorizationCode) -> Result<String, SignInError> {
        let (client_id, client_secret) =
            (&self.settings.client_id, &self.client_secret.read().clone());
        let Endpoints { client, token, .. } = self.endpoints().await?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "authorization_code")
            .extend_pairs([
                ("code", &code.code),
                ("code_verifier", &code.code_verifier),
                ("redirect_uri", &code.redirect_uri),
            ])
            // Some providers refuse a client that names itself both here and in the header.
            .extend_pairs(client_secret.is_none().then_some(("client_id", client_id)))
            .finish();
        let mut request = client
            .post(token)
            .header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        if let Some(secret) = client_secret {
            // RFC 6749 requires both to be form-encoded first.
            let [user, password] = [client_id, secret]
                .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
            request = request.basic_auth(user, Some(password));
        }
        let response = request.send().await.map_err(|error| self.down(&with_causes(&error)))?;
        let answer = oidc::read_json(response).await.map_err(|why| self.down(&why))?;
        match (answer.text("id_token"), answer.text("error")) {
            ("", "") => Err(SignInError::Refused("its answer has no ID token".to_owned())),
            ("", error) => Err(SignInError::Refused(shorten(
                &one_line(&format!("{error} {}", answer.text("error_description"))),
                300,
            ))),
            (token, _) => Ok(token.to_owned()),
        }
    }

    async fn endpoints(&self) -> Result<Endpoints, SignInError> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, outcome)) = discovered.as_ref().filter(|(until, _)| *until > Instant::now())
        {
            return outcome.clone();
        }
        let outcome = self.discover().await.map_err(|why| self.down(&why));
        let stands_for =
            if outcome.is_ok() { Duration::from_mins(10) } else { Duration::from_secs(1) };
        discovered.insert((Instant::now() + stands_for, outcome)).1.clone()
    }

    async fn discover(&self) -> Result<Endpoints, String> {
        const URLS: [&str; 2] = ["authorization_endpoint", "token_endpoint"];
        let client = oidc::client()?;
        let document = oidc::discover(&client, &self.settings.issuer, &URLS).await?;
        let [authorization, token] = URLS.map(|url| document.text(url).to_owned());
        Ok(Endpoints { client, authorization, token })
    }

    fn down(&self, error: &str) -> SignInError {
        tracing::warn!(issuer = self.settings.issuer, error, "cannot use the identity provider");
        SignInError::ProviderDown
    }
}
