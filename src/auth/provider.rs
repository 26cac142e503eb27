//! The company's OIDC provider: where it sends people, and what its token and user info endpoints
//! say of them.

use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use landfall_core::object::Object;
use landfall_core::text::{one_line, shorten, with_causes};
use reqwest::{RequestBuilder, Response, Url};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::oidc;
use crate::config::{SignInSettings, is_secure_url};

const GOOGLE: &str = "https://accounts.google.com";

pub struct Provider {
    pub settings: SignInSettings,
    /// It can be rotated while the server runs.
    client_secret: parking_lot::RwLock<Option<String>>,
    /// The cached result of discovery, and when it expires. Failures are cached too, since anyone
    /// can trigger a discovery without signing in.
    discovered: Mutex<Option<(Instant, Result<Endpoints, ProviderError>)>>,
}

#[derive(Clone)]
struct Endpoints {
    client: reqwest::Client,
    authorization: Url,
    token: String,
    user_info: Option<String>,
}

/// What a client needs in order to send a person to the provider.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInProvider {
    pub authorization_endpoint: String,
    pub client_id: String,
    #[schema(example = "openid profile email")]
    pub scope: String,
    /// The `prompt` with which the provider asks who is there, though it remembers someone.
    #[schema(example = "login")]
    pub account_prompt: String,
}

/// What the provider has sent the person back with, and what the client has kept meanwhile.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthorizationCode {
    pub code: String,
    pub code_verifier: String,
    pub redirect_uri: String,
    pub nonce: String,
}

/// None of them has been verified.
#[derive(Deserialize)]
pub struct Tokens {
    pub id_token: Option<String>,
    pub access_token: Option<String>,
    pub refresh_token: Option<String>,
    pub scope: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProviderError {
    /// The cause goes only to the log, since it may name internal hosts.
    #[error("the identity provider cannot be reached")]
    Down,
    #[error("the identity provider has refused the sign-in: {0}")]
    Refused(String),
}

impl SignInProvider {
    fn new(settings: &SignInSettings, mut endpoint: Url) -> Self {
        let mut scopes = Vec::from_iter(settings.scope.split(' '));
        let mut account_prompt = "login";
        // Google refuses these scopes and that prompt, and has words of its own.
        if settings.issuer == GOOGLE {
            account_prompt = "select_account";
            if settings.asks_for_offline_access() {
                account_prompt = "select_account consent";
                let offline = [("access_type", "offline"), ("prompt", "consent")];
                endpoint.query_pairs_mut().extend_pairs(offline);
            }
            scopes.retain(|scope| !matches!(*scope, "offline_access" | "groups"));
        }
        Self {
            authorization_endpoint: endpoint.into(),
            client_id: settings.client_id.clone(),
            scope: scopes.join(" "),
            account_prompt: account_prompt.to_owned(),
        }
    }
}

/// The provider's own words, after the remedy if there is a known one.
fn refusal(answer: &Value) -> String {
    let (error, description) = (answer.text("error"), answer.text("error_description"));
    let remedy = if description.contains("AADSTS9002327") {
        "register landfall's address in Entra ID as Web, with a client secret, and not as a \
         single-page application: "
    } else if error == "invalid_client" {
        "check `client_id` and the client secret under [sign_in]: "
    } else {
        ""
    };
    format!("{remedy}{}", shorten(one_line(&format!("{error} {description}")).trim(), 300))
}

impl Provider {
    pub fn new(mut settings: SignInSettings) -> Self {
        let client_secret = settings.client_secret.take().into();
        Self { client_secret, settings, discovered: Mutex::default() }
    }

    pub async fn describe(&self) -> Result<SignInProvider, ProviderError> {
        Ok(SignInProvider::new(&self.settings, self.endpoints().await?.authorization))
    }

    /// Unless it is that of another client, which takes a restart.
    pub fn replace_secret(&self, new: SignInSettings) {
        if (&new.issuer, &new.client_id) == (&self.settings.issuer, &self.settings.client_id) {
            *self.client_secret.write() = new.client_secret;
        }
    }

    pub async fn redeem(&self, code: &AuthorizationCode) -> Result<Tokens, ProviderError> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", &code.code),
            ("code_verifier", &code.code_verifier),
            ("redirect_uri", &code.redirect_uri),
        ];
        self.tokens_in(self.ask_for_tokens(&grant).await?)
    }

    pub async fn refresh(&self, token: &str, scope: Option<&str>) -> Result<Tokens, ProviderError> {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", token)];
        let scope = scope.map(|scope| ("scope", scope));
        let answer = self.ask_for_tokens(&[&grant, scope.as_slice()].concat()).await?;
        // These say nothing of the person. A client secret that has expired must not sign everyone out.
        match answer.text("error") {
            "invalid_client" | "server_error" | "temporarily_unavailable" => {
                Err(self.down(&refusal(&answer)))
            }
            _ => self.tokens_in(answer),
        }
    }

    /// `None` if the provider has no such endpoint, or will not say.
    pub async fn user_info(&self, access_token: &str) -> Result<Option<Value>, ProviderError> {
        let Endpoints { client, user_info: Some(url), .. } = self.endpoints().await? else {
            return Ok(None);
        };
        let response = self.send(client.get(url).bearer_auth(access_token)).await?;
        if !response.status().is_success() {
            tracing::warn!(status = %response.status(), "the identity provider refuses user info");
            return Ok(None);
        }
        self.read(response).await.map(Some)
    }

    fn tokens_in(&self, answer: Value) -> Result<Tokens, ProviderError> {
        if answer.has("error") {
            return Err(ProviderError::Refused(refusal(&answer)));
        }
        // The parser's message would quote a token.
        let tokens = serde_json::from_value::<Tokens>(answer).ok();
        let tokens = tokens.filter(|it| it.id_token.is_some() || it.access_token.is_some());
        tokens.ok_or_else(|| self.down("its token endpoint has given no tokens"))
    }

    async fn ask_for_tokens(&self, grant: &[(&str, &str)]) -> Result<Value, ProviderError> {
        let (client_id, client_secret) =
            (&self.settings.client_id, &self.client_secret.read().clone());
        let Endpoints { client, token, .. } = self.endpoints().await?;
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(grant)
            // Some providers refuse a client that names itself both here and in the header.
            .extend_pairs(client_secret.is_none().then_some(("client_id", client_id)))
            .finish();
        let mut request =
            client.post(token).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        if let Some(secret) = client_secret {
            // RFC 6749 requires both to be form-encoded first.
            let [user, password] = [client_id, secret]
                .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
            request = request.basic_auth(user, Some(password));
        }
        self.read(self.send(request).await?).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ProviderError> {
        let response = request.send().await.map_err(|error| self.down(&with_causes(&error)))?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(self.down(&format!("{} has answered {status}", response.url())));
        }
        Ok(response)
    }

    async fn read(&self, response: Response) -> Result<Value, ProviderError> {
        oidc::read_json(response).await.map_err(|why| self.down(&why))
    }

    async fn endpoints(&self) -> Result<Endpoints, ProviderError> {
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
        let [authorization, token] = URLS.map(|url| document.text(url));
        let user_info = Some(document.text("userinfo_endpoint")).filter(|url| is_secure_url(url));
        Ok(Endpoints {
            client,
            authorization: Url::parse(authorization).map_err(|error| error.to_string())?,
            token: token.to_owned(),
            user_info: user_info.map(str::to_owned),
        })
    }

    fn down(&self, error: &str) -> ProviderError {
        tracing::warn!(issuer = self.settings.issuer, error, "cannot use the identity provider");
        ProviderError::Down
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn google_is_asked_in_its_own_words() {
        let (plain, all) = ("openid email", "openid email groups offline_access");
        let offline = "access_type=offline&prompt=consent";
        for (issuer, asked, query, scope, prompt) in [
            ("https://id.test", all, None, all, "login"),
            (GOOGLE, plain, None, plain, "select_account"),
            (GOOGLE, all, Some(offline), plain, "select_account consent"),
        ] {
            let settings = SignInSettings {
                issuer: issuer.into(),
                client_id: "landfall".into(),
                client_secret: None,
                scope: asked.into(),
                session_lifetime: Duration::ZERO,
            };
            let found = SignInProvider::new(&settings, Url::parse("https://id.test/a").unwrap());
            assert_eq!(Url::parse(&found.authorization_endpoint).unwrap().query(), query);
            assert_eq!((&*found.scope, &*found.account_prompt), (scope, prompt));
        }
    }

    #[test]
    fn a_known_refusal_names_its_remedy() {
        for (error, description, start) in [
            ("invalid_request", "AADSTS9002327: only cross-origin", "register landfall's address"),
            ("invalid_client", "", "check `client_id`"),
            ("invalid_grant", "too\nlate", "invalid_grant too"),
        ] {
            let why = refusal(&json!({"error": error, "error_description": description}));
            assert!(why.starts_with(start) && !why.contains('\n'), "{why}");
        }
    }
}
