//! A key in a cloud's KMS, which unwraps the data keys of SOPS files.

use std::collections::BTreeMap;

use landfall_core::matching::{http_url, is_loopback_host};

use super::aws::{Aws, parse_arn};
use super::azure::Azure;
use super::cloud::{Cloud, CloudIdentity};
use super::error::Error;
use super::gcp::Gcp;

const VAULT_DOMAINS: [&str; 4] =
    ["vault.azure.net", "vault.azure.cn", "vault.usgovcloudapi.net", "managedhsm.azure.net"];

#[derive(Clone)]
pub struct KmsKey {
    /// An ARN, a resource's name, or a URL without a version.
    name: String,
    service: Service,
}

#[derive(Clone)]
enum Service {
    Aws(Aws),
    Gcp(Gcp),
    /// With no version, it stands for all versions of the key.
    Azure {
        azure: Azure,
        domain: &'static str,
        version: Option<String>,
    },
}

/// A data key as a file has it. A caller has written all of this.
#[derive(Default)]
pub(crate) struct WrappedKey {
    pub key_name: String,
    pub key_version: String,
    pub context: BTreeMap<String, String>,
    pub ciphertext: String,
}

impl KmsKey {
    /// `name` is as `sops encrypt` takes it.
    pub fn new(identity: &CloudIdentity, name: &str) -> Result<Self, String> {
        let role = identity.role.clone();
        let (key, example) = match identity.cloud {
            Cloud::Aws => (Self::of_aws(role, name), "arn:aws:kms:REGION:ACCOUNT:key/ID"),
            Cloud::Gcp => (
                Self::of_gcp(role, name),
                "projects/PROJECT/locations/LOCATION/keyRings/RING/cryptoKeys/KEY",
            ),
            Cloud::Azure => (Self::of_azure(role, name), "https://VAULT.vault.azure.net/keys/KEY"),
        };
        key.ok_or_else(|| format!("each of its `kms_keys` must have the form {example}"))
    }

    fn of_aws(role: Option<String>, arn: &str) -> Option<Self> {
        let (region, resource) = parse_arn(arn, "kms")?;
        let service = Service::Aws(Aws { role, region: region.to_owned() });
        // After a plus, sops takes a role.
        let is_key = matches!(resource.split_once('/')?.0, "key" | "alias") && !arn.contains('+');
        is_key.then(|| Self { name: arn.to_owned(), service })
    }

    fn of_gcp(role: Option<String>, name: &str) -> Option<Self> {
        let parts = Vec::from_iter(name.split('/'));
        let is_key =
            matches!(parts[..], ["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _])
                && parts.iter().all(|part| is_plain(part));
        is_key.then(|| Self { name: name.to_owned(), service: Service::Gcp(Gcp { role }) })
    }

    fn of_azure(role: Option<String>, url: &str) -> Option<Self> {
        let url = http_url(url)?;
        let host = url.host_str()?;
        let domain = VAULT_DOMAINS.into_iter().find(|domain| {
            is_loopback_host(host)
                || url.scheme() == "https" && host.ends_with(&format!(".{domain}"))
        })?;
        let (key, version) = match Vec::from_iter(url.path().trim_matches('/').split('/'))[..] {
            ["keys", key] => (key, None),
            ["keys", key, version] => (key, Some(version.to_owned())),
            _ => return None,
        };
        Some(Self {
            name: format!("{}/keys/{key}", url.origin().ascii_serialization()),
            service: Service::Azure { azure: Azure { role }, domain, version },
        })
    }

    pub(crate) fn has_wrapped(
        &self,
        WrappedKey { key_name, key_version, .. }: &WrappedKey,
    ) -> bool {
        match &self.service {
            Service::Aws(_) | Service::Gcp(_) => self.name == *key_name,
            Service::Azure { version, .. } => {
                self.name.eq_ignore_ascii_case(key_name)
                    && is_plain(key_version)
                    && version.as_ref().is_none_or(|version| version == key_version)
            }
        }
    }

    /// For one that it [has wrapped](Self::has_wrapped). The host, key and role are the configured ones.
    pub(crate) async fn unwrap(&self, wrapped: &WrappedKey) -> Result<Vec<u8>, Error> {
        let WrappedKey { key_version, context, ciphertext, .. } = wrapped;
        match &self.service {
            Service::Aws(aws) => aws.decrypt(&self.name, ciphertext, context).await,
            Service::Gcp(gcp) => gcp.decrypt(&self.name, ciphertext).await,
            Service::Azure { azure, domain, .. } => {
                azure.decrypt(domain, &format!("{}/{key_version}", self.name), ciphertext).await
            }
        }
    }
}

/// Whether it is one segment of a path, and stays one in a URL.
fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARN: &str = "arn:aws:kms:eu-west-1:111122223333:key/1234";
    const RESOURCE: &str = "projects/shop/locations/global/keyRings/sops/cryptoKeys/shop";
    const URL: &str = "https://shop.vault.azure.net/keys/sops";

    fn key(cloud: Cloud, name: &str) -> Result<KmsKey, String> {
        KmsKey::new(&CloudIdentity { cloud, role: None }, name)
    }

    #[test]
    fn a_key_must_be_one_of_its_cloud() {
        for (name, owner) in [
            (ARN, Some(Cloud::Aws)),
            ("arn:aws:kms:eu-west-1:111122223333:alias/shop", Some(Cloud::Aws)),
            ("arn:aws:kms:example.test/:111122223333:key/1234", None),
            (&format!("{ARN}+arn:aws:iam::111122223333:role/a"), None),
            (RESOURCE, Some(Cloud::Gcp)),
            (&format!("{RESOURCE}/cryptoKeyVersions/1"), None),
            (URL, Some(Cloud::Azure)),
            (&format!("{URL}/0a1b"), Some(Cloud::Azure)),
            ("http://shop.vault.azure.net/keys/sops", None),
            ("https://shop.vault.azure.net.example.test/keys/sops", None),
            ("https://shop.vault.azure.net/secrets/sops", None),
            ("", None),
        ] {
            for cloud in [Cloud::Aws, Cloud::Gcp, Cloud::Azure] {
                assert_eq!(key(cloud, name).is_ok(), owner == Some(cloud), "{cloud:?} {name}");
            }
        }
    }

    #[test]
    fn a_file_must_name_the_very_key() {
        let pinned = format!("{URL}/0a1b");
        for (cloud, configured, name, version, fits) in [
            (Cloud::Aws, ARN, ARN, "", true),
            (Cloud::Aws, ARN, &*format!("{ARN}5"), "", false),
            (Cloud::Gcp, RESOURCE, RESOURCE, "", true),
            (Cloud::Gcp, RESOURCE, &format!("{RESOURCE}/../other"), "", false),
            (Cloud::Azure, URL, "https://Shop.vault.azure.net/keys/sops", "0a1b", true),
            (Cloud::Azure, URL, "https://other.vault.azure.net/keys/sops", "0a1b", false),
            (Cloud::Azure, URL, URL, "../other/0a1b", false),
            (Cloud::Azure, URL, URL, "..", false),
            (Cloud::Azure, &pinned, URL, "0a1b", true),
            (Cloud::Azure, &pinned, URL, "2c3d", false),
        ] {
            let (key_name, key_version) = (name.to_owned(), version.to_owned());
            let wrapped = WrappedKey { key_name, key_version, ..WrappedKey::default() };
            let key = key(cloud, configured).unwrap();
            assert_eq!(key.has_wrapped(&wrapped), fits, "{name} {version}");
        }
    }
}
