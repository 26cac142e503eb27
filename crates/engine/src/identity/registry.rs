//! The login for ECR, Artifact Registry or ACR.

use landfall_core::matching::is_loopback_host;
use reqwest::Url;

use super::aws::{Aws, domain_of, is_region};
use super::azure::Azure;
use super::cloud::{Cloud, CloudIdentity};
use super::error::Error;
use super::gcp::Gcp;

const GOOGLE_DOMAINS: [&str; 2] = [".pkg.dev", ".gcr.io"];
const AZURE_DOMAINS: [&str; 3] = [".azurecr.io", ".azurecr.cn", ".azurecr.us"];

pub struct RegistryIdentity(Service);

enum Service {
    Ecr(Aws),
    ArtifactRegistry(Gcp),
    Acr(Azure),
}

impl RegistryIdentity {
    /// A login can do more than pull, so it is only for a host of its own cloud, or for a tunnel to one.
    pub fn new(
        CloudIdentity { cloud, role }: CloudIdentity,
        registry: &Url,
    ) -> Result<Self, &'static str> {
        let host = registry.host_str().unwrap_or_default();
        let is_tunnel = is_loopback_host(host);
        if !is_tunnel && registry.scheme() != "https" {
            return Err("`identity` is never used without TLS");
        }
        let is_in = |domains: &[&str]| {
            is_tunnel || domains.iter().any(|domain| format!(".{host}").ends_with(domain))
        };
        Ok(Self(match cloud {
            Cloud::Aws => {
                let region = if is_tunnel {
                    let region = std::env::var("AWS_REGION").ok().filter(|it| is_region(it));
                    region.ok_or("for ECR on loopback, set AWS_REGION")?
                } else {
                    ecr_region(host).map(str::to_owned).ok_or(
                        "identity = \"aws\" is for ECR, such as 111122223333.dkr.ecr.eu-west-1.amazonaws.com",
                    )?
                };
                Service::Ecr(Aws { role, region })
            }
            Cloud::Gcp if is_in(&GOOGLE_DOMAINS) => Service::ArtifactRegistry(Gcp { role }),
            Cloud::Gcp => {
                return Err(
                    "identity = \"gcp\" is for Artifact Registry, such as europe-docker.pkg.dev",
                );
            }
            Cloud::Azure if is_in(&AZURE_DOMAINS) => Service::Acr(Azure { role }),
            Cloud::Azure => return Err("identity = \"azure\" is for ACR, such as shop.azurecr.io"),
        }))
    }

    /// A user and a password.
    pub(crate) async fn login(&self, registry: &Url) -> Result<(&'static str, String), Error> {
        Ok(match &self.0 {
            Service::Ecr(aws) => ("AWS", aws.ecr_password().await?),
            Service::ArtifactRegistry(gcp) => ("oauth2accesstoken", gcp.token().await?.value),
            Service::Acr(azure) => {
                ("00000000-0000-0000-0000-000000000000", azure.acr_password(registry).await?)
            }
        })
    }
}

fn ecr_region(host: &str) -> Option<&str> {
    let (region, is_amazons) = match Vec::from_iter(host.split('.'))[..] {
        [_, "dkr", "ecr" | "ecr-fips", region, ref domain @ ..] => {
            (region, domain.join(".") == domain_of(region))
        }
        [_, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => (region, true),
        _ => return None,
    };
    (is_amazons && is_region(region)).then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_only_for_the_registries_of_its_cloud() {
        for (url, owner) in [
            ("https://111122223333.dkr.ecr.eu-west-1.amazonaws.com/a", Some(Cloud::Aws)),
            ("https://111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn", Some(Cloud::Aws)),
            ("https://111122223333.dkr-ecr.eu-west-1.on.aws", Some(Cloud::Aws)),
            ("https://111122223333.dkr.ecr.eu-west-1.amazonaws.com.example.test", None),
            ("https://bucket.dkr.ecr.s3.amazonaws.com", None),
            ("https://bucket.dkr.ecr.s3-eu-west-1.amazonaws.com", None),
            ("https://europe-west1-docker.pkg.dev/shop/charts", Some(Cloud::Gcp)),
            ("https://gcr.io/shop", Some(Cloud::Gcp)),
            ("https://notgcr.io/shop", None),
            ("https://shop.azurecr.io", Some(Cloud::Azure)),
            ("http://shop.azurecr.io", None),
            ("https://example.test/shop.azurecr.io", None),
        ] {
            for cloud in [Cloud::Aws, Cloud::Gcp, Cloud::Azure] {
                let identity = CloudIdentity { cloud, role: None };
                let is_taken = RegistryIdentity::new(identity, &url.parse().unwrap()).is_ok();
                assert_eq!(is_taken, owner == Some(cloud), "{cloud:?} {url}");
            }
        }
    }
}
