//! The tokens of a GitHub App, each for one repository and one purpose.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use landfall_core::matching::http_url;
use landfall_core::object::Object;
use reqwest::Url;
use serde_json::json;

use super::error::Error;
use super::exchange::{Exchange, member};
use crate::renewal::{Lease, RenewedByKey};

/// GitHub refuses a JWT from its future, or one that lasts over ten minutes. Clocks differ.
const JWT_AGE_SECONDS: i64 = 60;
const JWT_LIFE_SECONDS: i64 = 300;

static TOKENS: LazyLock<RenewedByKey<Installation, String, Error>> = LazyLock::new(<_>::default);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GithubApp {
    id: u64,
    /// In PEM.
    key: Arc<str>,
    api: Url,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Fetch,
    Statuses,
}

/// An App in one repository.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Installation {
    app: GithubApp,
    owner: String,
    repository: String,
    purpose: Purpose,
}

impl GithubApp {
    pub fn new(id: u64, key: &str, api_url: Option<&str>) -> Result<Self, String> {
        let api = http_url(api_url.unwrap_or("https://api.github.com"));
        let api = api.ok_or("`api_url` must be http or https")?;
        let app = Self { id, key: key.into(), api };
        app.jwt().map_err(|error| error.to_string())?;
        Ok(app)
    }

    /// It has no slash at its end.
    pub fn api_url(&self) -> &str {
        self.api.as_str().trim_end_matches('/')
    }

    /// git sends a token to the repository's host, which must therefore be the App's own GitHub.
    pub fn check_host(&self, repository: &str) -> Result<(), String> {
        let url = http_url(repository)
            .filter(|url| url.scheme() == "https" || url.scheme() == self.api.scheme())
            .ok_or("`github_app` goes with an https URL")?;
        let [host, api] = [&url, &self.api].map(|url| url.host_str().unwrap_or_default());
        if api == host || api.strip_prefix("api.") == Some(host) {
            return Ok(());
        }
        Err(format!("its `github_app` is of {api}; for GitHub Enterprise, give the App `api_url`"))
    }

    /// `repository` is a URL or a path that ends in an owner and a name.
    pub fn installed_in(
        &self,
        repository: &str,
        purpose: Purpose,
    ) -> Result<Installation, &'static str> {
        let path = repository.trim_end_matches('/').trim_end_matches(".git");
        let mut parts = path.rsplit(['/', ':']).map(str::to_owned);
        let is_plain = |part: &String| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let repository = parts.next().filter(is_plain);
        let owner = parts.next().filter(|owner| is_plain(owner) && !owner.contains('.'));
        let (owner, repository) = owner
            .zip(repository)
            .ok_or("for `github_app`, the repository's URL must end in OWNER/NAME")?;
        Ok(Installation { app: self.clone(), owner, repository, purpose })
    }

    fn jwt(&self) -> Result<String, Error> {
        let now = Timestamp::now().as_second();
        let (issued, end) = (now - JWT_AGE_SECONDS, now + JWT_LIFE_SECONDS);
        let claims = json!({"iss": self.id.to_string(), "iat": issued, "exp": end});
        let jwt = EncodingKey::from_rsa_pem(self.key.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key));
        jwt.map_err(|_| {
            Error::Failed("its key is no private RSA key in PEM, as GitHub makes".into())
        })
    }
}

impl Installation {
    pub(super) async fn token(&self) -> Result<String, Error> {
        let Self { app, owner, repository, .. } = self;
        let lease = TOKENS.get(self, || self.new_token()).await;
        lease.map(|lease| lease.value).map_err(|error| {
            error.about(&format!(
                "the GitHub App {} gets no token; check its key, its permissions, and that it is \
                 installed in {owner}/{repository}",
                app.id
            ))
        })
    }

    /// The installation is looked up each time, since it gets a new id when it is made again.
    async fn new_token(&self) -> Result<Lease<String>, Error> {
        let Self { app, owner, repository, purpose } = self;
        let (exchange, api, jwt) = (Exchange::default(), app.api_url(), app.jwt()?);
        let url = format!("{api}/repos/{owner}/{repository}/installation");
        let installation = exchange.get(&url, &format!("Bearer {jwt}")).await?;
        let id = installation["id"].as_u64().ok_or(Error::lacking("id"))?;
        let permissions = match purpose {
            Purpose::Fetch => json!({"contents": "read"}),
            // A pull request's head is read from its test merge commit.
            Purpose::Statuses => json!({"contents": "read", "statuses": "write"}),
        };
        let request = json!({"repositories": [repository], "permissions": permissions});
        let url = format!("{api}/app/installations/{id}/access_tokens");
        let answer = exchange.post(&url, &jwt, &request).await?;
        let end = answer.time("expires_at").ok_or(Error::lacking("expires_at"))?;
        Ok(Lease::until(member(&answer, "token")?.to_owned(), end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app(api: &str) -> GithubApp {
        GithubApp { id: 1, key: "".into(), api: api.parse().unwrap() }
    }

    #[test]
    fn git_gets_a_token_only_for_the_apps_own_github() {
        for (api, repository, fits) in [
            ("https://api.github.com", "https://github.com/example/shop.git", true),
            ("https://api.example.ghe.com", "https://example.ghe.com/example/shop", true),
            ("https://hub.test/api/v3", "https://hub.test/example/shop", true),
            ("https://api.github.com", "https://hub.test/example/shop", false),
            ("https://api.github.com", "http://github.com/example/shop", false),
            ("https://api.github.com", "git@github.com:example/shop.git", false),
        ] {
            assert_eq!(app(api).check_host(repository).is_ok(), fits, "{api} {repository}");
        }
    }

    #[test]
    fn the_repository_is_the_end_of_its_url() {
        for (url, expected) in [
            ("https://github.com/example/shop.js.git/", Some("example shop.js")),
            ("git@github.com:example/shop.git", Some("example shop")),
            ("https://github.com/shop", None),
            ("https://github.com/example/shop?a", None),
        ] {
            let found = app("https://api.github.com").installed_in(url, Purpose::Fetch).ok();
            let found = found.map(|it| format!("{} {}", it.owner, it.repository));
            assert_eq!(found.as_deref(), expected, "{url}");
        }
    }
}
