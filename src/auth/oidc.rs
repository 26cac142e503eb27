//! Verifies OIDC tokens against their issuer's published keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use landfall_core::object::Object;
use landfall_core::text::with_causes;
use landfall_engine::http_client;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::denial::Denial;
use crate::config::is_secure_url;

/// After this long the keys are fetched again, so that a withdrawn one stops working.
const KEY_LIFETIME: Duration = Duration::from_mins(10);
/// Keeps tokens with made-up key ids from flooding the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// For an issuer's clock that differs from ours.
const LEEWAY_SECONDS: u16 = 30;
const LARGEST_DOCUMENT: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Issuers(parking_lot::Mutex<HashMap<String, Arc<Mutex<Keys>>>>);

#[derive(Default)]
struct Keys {
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Option<Instant>,
    /// The last attempt, and whether it failed.
    tried: Option<(Instant, bool)>,
}

/// The issuer that a token names, which is all that is read of it before it is verified.
pub(super) fn claimed_issuer(token: &str) -> Option<String> {
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    claims["iss"].as_str().map(str::to_owned)
}

/// When a token expires. For an expired token that the leeway still admits, when the leeway ends.
pub(super) fn expiry(claims: &Value) -> Option<Timestamp> {
    let second = claims["exp"].as_f64()? as i64;
    let ends = [0, LEEWAY_SECONDS]
        .map(|leeway| Timestamp::from_second(second.saturating_add(leeway.into())).ok());
    ends[0].filter(|end| *end > Timestamp::now()).or(ends[1])
}

impl Issuers {
    /// The claims of a token that the issuer has signed, and that is valid now.
    pub async fn verify(&self, issuer: &str, token: &str) -> Result<Value, Denial> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Denial::Refused("it is malformed"))?;
        let keys = Arc::clone(self.0.lock().entry(issuer.to_owned()).or_default());
        let key = keys.lock().await.find(issuer, header.kid.as_deref()).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[issuer]);
        validation.set_required_spec_claims(&["exp", "iss"]);
        // Each caller has an audience of its own, which `Oidc::fits` checks.
        validation.validate_nbf = true;
        validation.validate_aud = false;
        validation.leeway = LEEWAY_SECONDS.into();
        let verified =
            jsonwebtoken::decode(token, &key, &validation).map_err(|error| match error.kind() {
                ErrorKind::ExpiredSignature => Denial::Refused("it has expired"),
                ErrorKind::ImmatureSignature => Denial::Refused("it is not valid yet"),
                ErrorKind::MissingRequiredClaim(_) => Denial::Refused("it has no expiry"),
                _ => Denial::Refused("its signature is wrong"),
            });
        Ok(verified?.claims)
    }
}

impl Keys {
    fn get(&self, id: Option<&str>) -> Option<DecodingKey> {
        let fits = |(key_id, _): &&(Option<String>, DecodingKey)| {
            key_id.as_deref() == id || id.is_none() && self.keys.len() == 1
        };
        self.keys.iter().find(fits).map(|(_, key)| key.clone())
    }

    async fn find(&mut self, issuer: &str, id: Option<&str>) -> Result<DecodingKey, Denial> {
        let is_old = self.fetched.is_none_or(|fetched| fetched.elapsed() > KEY_LIFETIME);
        if (is_old || self.get(id).is_none())
            && self.tried.is_none_or(|(tried, _)| tried.elapsed() > FETCH_INTERVAL)
        {
            let fetched = fetch_keys(issuer).await.inspect_err(|error| {
                tracing::warn!(issuer, error, "cannot fetch the issuer's keys")
            });
            self.tried = Some((Instant::now(), fetched.is_err()));
            // An issuer's outage should not stop deploys, so the keys in hand stay in use.
            if let Ok(keys) = fetched {
                self.keys = keys;
                self.fetched = Some(Instant::now());
            }
        }
        self.get(id).ok_or(match self.tried {
            Some((_, true)) => Denial::IssuerDown,
            _ => Denial::Refused("its issuer has no such key"),
        })
    }
}

pub(super) fn client() -> Result<reqwest::Client, String> {
    http_client().timeout(Duration::from_secs(5)).build().map_err(|error| with_causes(&error))
}

/// The issuer's discovery document. Each field that `urls` names is checked to be a secure URL.
pub(super) async fn discover(
    client: &reqwest::Client,
    issuer: &str,
    urls: &[&str],
) -> Result<Value, String> {
    let discovery = fetch(
        client,
        &format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')),
    )
    .await?;
    if discovery.text("issuer") != issuer
        || !urls.iter().all(|url| is_secure_url(discovery.text(url)))
    {
        return Err(format!(
            "its discovery document names another issuer, or no https {}",
            urls.join(" and ")
        ));
    }
    Ok(discovery)
}

async fn fetch_keys(issuer: &str) -> Result<Vec<(Option<String>, DecodingKey)>, String> {
    let client = client()?;
    let discovery = discover(&client, issuer, &["jwks_uri"]).await?;
    // Anyone who can read a published HMAC key could sign with it.
    let usable = |key: &Value| {
        if key.text("use") == "enc" {
            return None;
        }
        let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
        let key =
            DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        Some((jwk.common.key_id, key))
    };
    Ok(fetch(&client, discovery.text("jwks_uri"))
        .await?
        .items("keys")
        .iter()
        .filter_map(usable)
        .collect())
}

async fn fetch(client: &reqwest::Client, url: &str) -> Result<Value, String> {
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    read_json(response.map_err(|error| with_causes(&error))?).await
}

pub(super) async fn read_json(mut response: reqwest::Response) -> Result<Value, String> {
    let mut body = Vec::new();
    while body.len() < LARGEST_DOCUMENT
        && let Some(chunk) = response.chunk().await.map_err(|error| with_causes(&error))?
    {
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body)
        .map_err(|error| format!("{} is not JSON: {error}", response.url()))
}
