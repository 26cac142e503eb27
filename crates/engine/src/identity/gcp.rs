//! Google Cloud, by GKE's metadata server or by a file for workload identity federation.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::object::Object;
use reqsign_google::{FileCredentialProvider, VmMetadataCredentialProvider};
use serde_json::{Value, json};

use super::error::Error;
use super::exchange::{Exchange, configured_endpoint, end_of, member};
use crate::renewal::{Lease, RenewedByKey};

/// Without the second, a cluster knows a service account only by its number.
const SCOPES: [&str; 2] = [
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
];

static TOKENS: LazyLock<RenewedByKey<Gcp, String, Error>> = LazyLock::new(<_>::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Gcp {
    /// The service account that the pod impersonates.
    pub role: Option<String>,
}

impl Gcp {
    /// Clusters, registries and KMS all take this one.
    pub async fn token(&self) -> Result<Lease<String>, Error> {
        let pod = Self { role: None };
        let own = || TOKENS.get(&pod, pods_token);
        let Some(account) = &self.role else { return own().await };
        let renew = || async {
            let token = impersonate(account, &own().await?.value).await;
            token.map_err(|error| error.about(&format!("cannot impersonate {account}")))
        };
        TOKENS.get(self, renew).await
    }

    pub async fn decrypt(&self, key: &str, ciphertext: &str) -> Result<Vec<u8>, Error> {
        let (token, request) = (self.token().await?.value, json!({"ciphertext": ciphertext}));
        let answer = call("cloudkms", &format!("{key}:decrypt"), &token, &request).await?;
        STANDARD.decode(member(&answer, "plaintext")?).map_err(|_| Error::lacking("plaintext"))
    }
}

async fn pods_token() -> Result<Lease<String>, Error> {
    let exchange = Exchange::default();
    let file = std::env::var("GOOGLE_APPLICATION_CREDENTIALS").ok().filter(|it| !it.is_empty());
    let provided = match file {
        Some(file) => {
            exchange.provide(FileCredentialProvider::new(file).with_scope(SCOPES.join(" "))).await
        }
        None => {
            exchange.provide(VmMetadataCredentialProvider::new().with_scope(SCOPES.join(","))).await
        }
    };
    let credential = provided.map_err(|error| error.about("cannot get the pod's Google token"))?;
    let token = credential.as_ref().and_then(|it| it.token()).ok_or(Error::NoIdentity {
        cloud: "Google Cloud",
        remedy: "let GOOGLE_APPLICATION_CREDENTIALS name a file for workload identity federation \
            and not a key, or unset it on GKE",
    })?;
    Ok(Lease::until(token.access_token().to_owned(), end_of(token.expires_at())?))
}

async fn impersonate(account: &str, own: &str) -> Result<Lease<String>, Error> {
    let method = format!("projects/-/serviceAccounts/{account}:generateAccessToken");
    let answer = call("iamcredentials", &method, own, &json!({"scope": SCOPES})).await?;
    let end = answer.time("expireTime").ok_or(Error::lacking("expireTime"))?;
    Ok(Lease::until(member(&answer, "accessToken")?.to_owned(), end))
}

async fn call(service: &str, method: &str, token: &str, body: &Value) -> Result<Value, Error> {
    // As for gcloud.
    let variable = format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{}", service.to_uppercase());
    let endpoint = configured_endpoint(&[&variable])
        .unwrap_or_else(|| format!("https://{service}.googleapis.com"));
    Exchange::default().post(&format!("{endpoint}/v1/{method}"), token, body).await
}
