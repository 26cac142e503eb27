//! Azure, by the federated token that its workload identity webhook gives a pod.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use reqsign_azure_storage::{Credential, WorkloadIdentityCredentialProvider};
use reqwest::Url;
use serde_json::json;

use super::error::Error;
use super::exchange::{Exchange, end_of, member};
use crate::renewal::{Lease, RenewedByKey};

/// The application that stands for the API server of every AKS cluster.
const AKS: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
const ACR: &str = "https://containerregistry.azure.net";
/// A registry's refresh token lasts three hours, which its answer does not say.
const ACR_PASSWORD_LIFE: SignedDuration = SignedDuration::from_hours(2);

/// By the resource or the registry that they are for.
type ByAudience = LazyLock<RenewedByKey<(Azure, String), String, Error>>;

static TOKENS: ByAudience = LazyLock::new(<_>::default);
static ACR_PASSWORDS: ByAudience = LazyLock::new(<_>::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Azure {
    /// The client id of an identity, in place of that of the pod's ServiceAccount.
    pub role: Option<String>,
}

impl Azure {
    pub async fn aks_token(&self) -> Result<Lease<String>, Error> {
        self.token(AKS).await
    }

    /// The registry's own refresh token.
    pub async fn acr_password(&self, registry: &Url) -> Result<String, Error> {
        let origin = registry.origin().ascii_serialization();
        let renew = || async {
            let (exchange, token) = (Exchange::default(), self.token(ACR).await?.value);
            exchange.hide(&token);
            let form = form_urlencoded::Serializer::new(String::new())
                .append_pair("grant_type", "access_token")
                .append_pair("service", registry.authority())
                .append_pair("access_token", &token)
                .finish();
            let request = Request::post(format!("{origin}/oauth2/exchange"))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            let answer = exchange.json(request.body(form.into())?).await?;
            let password = member(&answer, "refresh_token")?.to_owned();
            Ok(Lease::until(password, Timestamp::now() + ACR_PASSWORD_LIFE))
        };
        Ok(ACR_PASSWORDS.get(&(self.clone(), origin.clone()), renew).await?.value)
    }

    /// `key` is a URL that ends in a version. `domain` is that of its vault.
    pub async fn decrypt(
        &self,
        domain: &str,
        key: &str,
        ciphertext: &str,
    ) -> Result<Vec<u8>, Error> {
        let token = self.token(&format!("https://{domain}")).await?.value;
        let request = json!({"alg": "RSA-OAEP-256", "value": ciphertext});
        let url = format!("{key}/decrypt?api-version=7.4");
        let answer = Exchange::default().post(&url, &token, &request).await?;
        let plaintext = member(&answer, "value")?.trim_end_matches('=');
        URL_SAFE_NO_PAD.decode(plaintext).map_err(|_| Error::lacking("value"))
    }

    async fn token(&self, resource: &str) -> Result<Lease<String>, Error> {
        let renew = || async {
            let mut provider = WorkloadIdentityCredentialProvider::new()
                .with_scope(format!("{resource}/.default"));
            if let Some(client_id) = &self.role {
                provider = provider.with_client_id(client_id);
            }
            let provided = Exchange::default().provide(provider).await;
            match provided.map_err(|error| error.about("cannot get the pod's Azure token"))? {
                Some(Credential::BearerToken { token, expires_in }) => {
                    Ok(Lease::until(token, end_of(expires_in)?))
                }
                _ => Err(Error::NoIdentity {
                    cloud: "Azure",
                    remedy: "give it the label azure.workload.identity/use and its ServiceAccount \
                        the annotation azure.workload.identity/client-id",
                }),
            }
        };
        TOKENS.get(&(self.clone(), resource.to_owned()), renew).await
    }
}
