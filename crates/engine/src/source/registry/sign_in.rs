//! Gets the credential with which one repository of a registry can be pulled.

use landfall_core::matching::{http_url, is_loopback_host};
use landfall_core::object::{Object, json};
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, WWW_AUTHENTICATE};
use serde_json::Value;

use super::credential_helper;
use crate::identity::RegistryIdentity;
use crate::source::download::{Credential, Downloader, Login, read_small, server, unreachable};
use crate::source::error::Error;

/// Registries whose token service is on another host.
const KNOWN_TOKEN_SERVICES: [(&str, &str); 2] = [
    ("https://registry-1.docker.io", "https://auth.docker.io"),
    ("https://registry.gitlab.com", "https://gitlab.com"),
];
/// With this as the user, a credential helper gives a refresh token in place of a password.
const REFRESH_TOKEN_USER: &str = "<token>";

pub enum RegistryLogin {
    /// `user:password`, or a token alone.
    Token(String),
    /// The `NAME` of a program `docker-credential-NAME`.
    Helper(String),
    Cloud(RegistryIdentity),
}

pub(super) struct SignIn<'a> {
    pub downloader: &'a Downloader,
    pub registry: &'a Url,
    pub login: Option<&'a RegistryLogin>,
    pub token_service: Option<&'a Url>,
}

/// Where a registry wants a token asked for.
struct Challenge {
    realm: Url,
    service: Option<String>,
}

impl SignIn<'_> {
    pub async fn to_pull(&self, repository: &str) -> Result<Login, Error> {
        let (registry, challenge) = self.probe().await?;
        if let Some(Challenge { realm, .. }) = &challenge
            && self.login.is_some()
            && !self.trusts(&registry, realm)
        {
            let service = server(realm);
            let remedy = match self.login {
                Some(RegistryLogin::Cloud(_)) => {
                    "that of an `identity` goes to no other host".into()
                }
                _ => format!("if that is right, give the source token_service = \"{service}\""),
            };
            let why = format!("the registry wants its login sent to {service}; {remedy}");
            return Err(Error::Fetch(why));
        }
        let own = match self.login {
            None => Credential::None,
            Some(RegistryLogin::Token(token)) => {
                let (user, password) = token.split_once(':').unwrap_or(("landfall", token));
                Credential::Basic { user: user.to_owned(), password: password.to_owned() }
            }
            Some(RegistryLogin::Helper(name)) => {
                let login = credential_helper::login(name, registry.authority()).await?;
                Credential::Basic { user: login.username, password: login.secret }
            }
            Some(RegistryLogin::Cloud(identity)) => {
                let (user, password) = identity.login(&registry).await?;
                Credential::Basic { user: user.to_owned(), password }
            }
        };
        let credential = match challenge {
            Some(challenge) => self.exchange(challenge, own, repository).await?,
            None => own,
        };
        Ok(Login { server: registry, credential })
    }

    /// The address at which the registry answers, and its challenge if it wants a bearer token.
    async fn probe(&self) -> Result<(Url, Option<Challenge>), Error> {
        let client = self.downloader.client().await?;
        let mut url = self.registry.clone();
        url.set_path("/v2/");
        let mut answer = client.get(url.clone()).send().await;
        // As for Docker, a registry on this machine needs no TLS.
        if answer.is_err()
            && url.host_str().is_some_and(is_loopback_host)
            && url.set_scheme("http").is_ok()
        {
            answer = client.get(url.clone()).send().await;
        }
        let response = answer.map_err(|error| unreachable(&url, error))?;
        let (status, registry) = (response.status(), server(&url));
        if status.is_redirection() {
            let why = format!("{registry} redirects; give the source the registry's own address");
            return Err(Error::Fetch(why));
        }
        if status.is_server_error() || status.as_u16() == 429 {
            return Err(Error::Fetch(format!("{registry} answers {status}")));
        }
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenges =
            headers.filter_map(|it| http_auth::parse_challenges(it.to_str().ok()?).ok());
        let bearer = challenges.flatten().find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else { return Ok((url, None)) };
        let parameter = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| http_url(&realm));
        let realm =
            realm.ok_or_else(|| Error::Fetch(format!("{registry} names no token service")))?;
        Ok((url, Some(Challenge { realm, service: parameter("service") })))
    }

    fn trusts(&self, registry: &Url, token_service: &Url) -> bool {
        let is_known = KNOWN_TOKEN_SERVICES.contains(&(&server(registry), &server(token_service)));
        let mut trusted = [Some(registry), self.token_service].into_iter().flatten();
        is_known || trusted.any(|trusted| trusted.origin() == token_service.origin())
    }

    async fn exchange(
        &self,
        Challenge { realm, service }: Challenge,
        own: Credential,
        repository: &str,
    ) -> Result<Credential, Error> {
        let mut request = vec![("scope", format!("repository:{repository}:pull"))];
        request.extend(service.map(|service| ("service", service)));
        let login = Login { server: realm.clone(), credential: own };
        let response = match &login.credential {
            Credential::Basic { user, password } if user == REFRESH_TOKEN_USER => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(request)
                    .extend_pairs([("grant_type", "refresh_token"), ("client_id", "landfall")])
                    .append_pair("refresh_token", password)
                    .finish();
                let post = self.downloader.client().await?.post(realm.clone()).body(form);
                let sent = post.header(CONTENT_TYPE, "application/x-www-form-urlencoded").send();
                login.check(sent.await.map_err(|error| unreachable(&realm, error))?)?
            }
            _ => {
                let mut url = realm.clone();
                url.query_pairs_mut().extend_pairs(request);
                self.downloader.get(url, &login, HeaderMap::new()).await?
            }
        };
        let answer: Value = json::parse(&read_small(response).await?).unwrap_or_default();
        let token = [answer.text("token"), answer.text("access_token")];
        let token = token.into_iter().find(|token| !token.is_empty()).map(str::to_owned);
        let token =
            token.ok_or_else(|| Error::Fetch(format!("{} gives no token", server(&realm))))?;
        Ok(if self.login.is_some() {
            Credential::Bearer(token)
        } else {
            Credential::Anonymous(token)
        })
    }
}
