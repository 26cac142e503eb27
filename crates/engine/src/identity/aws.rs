//! AWS, by IAM roles for service accounts or by EKS Pod Identity. The node's own role is never used.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use landfall_core::object::Object;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    ECSCredentialProvider, PayloadHash, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::hash::hex_sha256;
use reqsign_core::{SignRequest, Signer};
use serde_json::{Value, json};

use super::error::Error;
use super::exchange::{Exchange, configured_endpoint, end_of, member};
use crate::renewal::{Lease, RenewedByKey};

const SESSION_NAME: &str = "landfall";
/// EKS takes a token for 15 minutes, whatever its URL says.
const EKS_TOKEN_LIFE: SignedDuration = SignedDuration::from_mins(14);
const EKS_URL_LIFE: Duration = Duration::from_mins(1);

static CREDENTIALS: LazyLock<RenewedByKey<Aws, Credential, Error>> = LazyLock::new(<_>::default);
static ECR_PASSWORDS: LazyLock<RenewedByKey<Aws, String, Error>> = LazyLock::new(<_>::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Aws {
    /// The role that the pod's own assumes.
    pub role: Option<String>,
    pub region: String,
}

/// The region and the resource of an ARN of this service.
pub(super) fn parse_arn<'a>(arn: &'a str, service: &str) -> Option<(&'a str, &'a str)> {
    let parts = Vec::from_iter(arn.splitn(6, ':'));
    let ["arn", partition, own_service, region, account, resource] = parts[..] else { return None };
    let is_valid = partition.starts_with("aws")
        && own_service == service
        && if service == "iam" { region.is_empty() } else { is_region(region) }
        && account.len() == 12
        && account.bytes().all(|byte| byte.is_ascii_digit())
        && resource.bytes().all(|byte| byte.is_ascii_graphic())
        && !resource.ends_with('/');
    is_valid.then_some((region, resource))
}

/// Words and then a number, as in `eu-west-1`.
pub(super) fn is_region(text: &str) -> bool {
    text.rsplit_once('-').is_some_and(|(words, number)| {
        words.chars().all(|c| c.is_ascii_lowercase() || c == '-') && number.parse::<u8>().is_ok()
    })
}

/// What the host names of a region's services end in.
pub(super) fn domain_of(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

impl Aws {
    /// A signed request for who the caller is, which the cluster sends to STS.
    pub async fn eks_token(&self, cluster: &str) -> Result<Lease<String>, Error> {
        let credential = self.credential().await?;
        // The cluster refuses any other host, so an endpoint of the pod's own does not count here.
        let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", self.public("sts"));
        let request = Request::get(url).header("x-k8s-aws-id", cluster).body(Bytes::new())?;
        let signed = self.sign("sts", request, &credential.value, Some(EKS_URL_LIFE)).await?;
        let token = format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(signed.uri().to_string()));
        Ok(Lease::until(token, credential.end.min(Timestamp::now() + EKS_TOKEN_LIFE)))
    }

    /// It holds for every registry of the region, with the user `AWS`.
    pub async fn ecr_password(&self) -> Result<String, Error> {
        let renew = || async {
            let target = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";
            let answer = self.call("ecr", target, &json!({})).await?;
            let data = &answer["authorizationData"][0];
            let login = STANDARD.decode(member(data, "authorizationToken")?).unwrap_or_default();
            let login = String::from_utf8_lossy(&login);
            let password =
                login.strip_prefix("AWS:").ok_or(Error::lacking("authorizationToken"))?;
            let end = data["expiresAt"].as_f64().map(|seconds| seconds as i64);
            let end = end.and_then(|seconds| Timestamp::from_second(seconds).ok());
            Ok(Lease::until(password.to_owned(), end.ok_or(Error::lacking("expiresAt"))?))
        };
        Ok(ECR_PASSWORDS.get(self, renew).await?.value)
    }

    /// A ciphertext names its own key. With `KeyId`, KMS refuses that of any other.
    pub async fn decrypt(
        &self,
        key: &str,
        ciphertext: &str,
        context: &BTreeMap<String, String>,
    ) -> Result<Vec<u8>, Error> {
        let request =
            json!({"KeyId": key, "CiphertextBlob": ciphertext, "EncryptionContext": context});
        let answer = self.call("kms", "TrentService.Decrypt", &request).await?;
        // An endpoint that only imitates KMS may not. For an alias, the answer names its key.
        if !key.contains(":alias/") && answer.text("KeyId") != key {
            return Err(Error::Failed("it was encrypted with another key".into()));
        }
        STANDARD.decode(member(&answer, "Plaintext")?).map_err(|_| Error::lacking("Plaintext"))
    }

    async fn credential(&self) -> Result<Lease<Credential>, Error> {
        let pod = Self { role: None, region: self.region.clone() };
        let own = || CREDENTIALS.get(&pod, || pod.exchange_pods_token());
        let Some(role) = &self.role else { return own().await };
        CREDENTIALS.get(self, || async { self.assume(role, &own().await?.value).await }).await
    }

    async fn exchange_pods_token(&self) -> Result<Lease<Credential>, Error> {
        let exchange = Exchange::default();
        let provided = if std::env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
                .with_role_session_name(SESSION_NAME.into())
                .with_sts_endpoint(self.endpoint("sts"));
            exchange.provide(provider).await
        } else {
            exchange.provide(ECSCredentialProvider::new()).await
        };
        lease(provided.map_err(|error| error.about("cannot get the pod's AWS role"))?)
    }

    async fn assume(&self, role: &str, own: &Credential) -> Result<Lease<Credential>, Error> {
        let exchange = Exchange::default();
        let own = StaticCredentialProvider::new(&own.access_key_id, &own.secret_access_key)
            .with_session_token(own.session_token.as_deref().unwrap_or_default());
        let signer = Signer::new(exchange.context(), own, RequestSigner::new("sts", &self.region));
        let provider = AssumeRoleCredentialProvider::new(role.to_owned(), signer)
            .with_role_session_name(SESSION_NAME.into())
            .with_region(self.region.clone())
            .with_sts_endpoint(self.endpoint("sts"));
        let provided = exchange.provide(provider).await;
        lease(provided.map_err(|error| error.about(&format!("cannot assume {role}")))?)
    }

    async fn call(&self, service: &str, target: &str, body: &Value) -> Result<Value, Error> {
        let credential = self.credential().await?.value;
        let request = Request::post(format!("{}/", self.endpoint(service)))
            .header(CONTENT_TYPE, "application/x-amz-json-1.1")
            .header("x-amz-target", target)
            .body(body.to_string().into())?;
        Exchange::default().json(self.sign(service, request, &credential, None).await?).await
    }

    /// With `url_life`, the signature goes into the URL.
    async fn sign(
        &self,
        service: &str,
        request: Request<Bytes>,
        credential: &Credential,
        url_life: Option<Duration>,
    ) -> Result<Request<Bytes>, Error> {
        let context = Exchange::default().context();
        let (mut head, body) = request.into_parts();
        head.extensions.insert(PayloadHash::new(hex_sha256(context.crypto_provider()?, &body)?)?);
        // Its lease says when it ends. The signer would refuse it for the whole of its last minute.
        let credential = Credential { expires_in: None, ..credential.clone() };
        let signer = RequestSigner::new(service, &self.region);
        signer.sign_request(&context, &mut head, Some(&credential), url_life).await?;
        Ok(Request::from_parts(head, body))
    }

    fn endpoint(&self, service: &str) -> String {
        let own = format!("AWS_ENDPOINT_URL_{}", service.to_uppercase());
        configured_endpoint(&[&own, "AWS_ENDPOINT_URL"]).unwrap_or_else(|| self.public(service))
    }

    fn public(&self, service: &str) -> String {
        let name = if service == "ecr" { "api.ecr" } else { service };
        format!("https://{name}.{}.{}", self.region, domain_of(&self.region))
    }
}

fn lease(credential: Option<Credential>) -> Result<Lease<Credential>, Error> {
    let credential = credential.ok_or(Error::NoIdentity {
        cloud: "AWS",
        remedy: "give its ServiceAccount a Pod Identity association or the annotation \
            eks.amazonaws.com/role-arn",
    })?;
    let end = end_of(credential.expires_in)?;
    Ok(Lease::until(credential, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_has_its_host_in_each_partition() {
        for (service, region, expected) in [
            ("sts", "eu-west-1", "https://sts.eu-west-1.amazonaws.com"),
            ("ecr", "us-gov-west-1", "https://api.ecr.us-gov-west-1.amazonaws.com"),
            ("kms", "cn-north-1", "https://kms.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(Aws { role: None, region: region.into() }.public(service), expected);
        }
    }
}
