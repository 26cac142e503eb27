//! Fetches a chart or a Flux artifact from an OCI registry, and looks up the tags of images.

use futures::TryStreamExt;
use landfall_core::matching::{http_url, is_loopback_host};
use landfall_core::product::USER_AGENT;
use landfall_core::redact::SecretValues;
use landfall_core::text::{shorten, with_causes};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciImageManifest, OciManifest,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use reqwest::Url;
use reqwest::header::WWW_AUTHENTICATE;

use super::download::{Artifact, read_chunks, server, too_large, unreachable};
use super::versions::{self, Range};
use super::{AllowedRefs, Error, Sources, credential_helper};

const CONTENT_TYPES: [&str; 3] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/vnd.cncf.flux.content.v1.tar+gzip",
    "application/tar+gzip",
];
const TAGS_IN_A_PAGE: usize = 1000;
const MOST_TAGS: usize = 100_000;
/// Registries whose token service is on another host.
const KNOWN_TOKEN_SERVICES: [(&str, &str); 2] = [
    ("https://registry-1.docker.io", "https://auth.docker.io"),
    ("https://registry.gitlab.com", "https://gitlab.com"),
];

pub struct Registry {
    /// Its path is the prefix of every repository's name.
    pub url: Url,
    pub login: Option<RegistryLogin>,
    /// Another server that may be given the login.
    pub token_service: Option<Url>,
}

pub enum RegistryLogin {
    /// `user:password`, or a token alone.
    Token(String),
    /// The `NAME` of a program `docker-credential-NAME`.
    Helper(String),
}

/// One repository of a registry.
struct RepositoryClient {
    client: Client,
    auth: RegistryAuth,
    host: String,
    repository: String,
}

impl Registry {
    /// Reads `HOST/PATH`, with `oci://`, `https://` or `http://` in front or without.
    pub fn parse_url(text: &str) -> Option<Url> {
        let text = text.strip_prefix("oci://").unwrap_or(text).trim_end_matches('/');
        let mut url = if text.contains("://") {
            http_url(text)
        } else {
            http_url(&format!("https://{text}"))
        }?;
        if matches!(url.host_str(), Some("docker.io" | "index.docker.io")) {
            url.set_host(Some("registry-1.docker.io")).ok()?;
        }
        Some(url)
    }

    /// The rest of `url`, if it is inside this source.
    pub(super) fn path_of<'a>(&self, url: &'a Url) -> Option<&'a str> {
        let rest = url
            .path()
            .strip_prefix(self.url.path().trim_end_matches('/'))
            .filter(|_| url.authority() == self.url.authority())?;
        rest.strip_prefix('/').or_else(|| rest.is_empty().then_some(rest))
    }

    pub(super) async fn fetch(
        &self,
        sources: &Sources,
        path: &str,
        wanted: Option<&str>,
        allowed: &AllowedRefs,
    ) -> Result<Artifact, Error> {
        let connection = self.connect(sources, path).await?;
        let (host, repository) = (connection.host.clone(), connection.repository.clone());
        let (reference, version) = match wanted {
            Some(exact)
                if (exact.starts_with("sha256:") || is_tag(exact))
                    && !allowed.has_version(exact) =>
            {
                return Err(allowed.refuse(exact).into());
            }
            Some(digest)
                if digest.starts_with("sha256:") && is_plain(&digest.replacen(':', "", 1)) =>
            {
                (Reference::with_digest(host, repository, digest.to_owned()), None)
            }
            _ => {
                let version = connection.version(wanted, allowed).await?;
                // A tag cannot hold a plus, so Helm writes an underscore.
                (Reference::with_tag(host, repository, version.replace('+', "_")), Some(version))
            }
        };
        let RepositoryClient { client, auth, .. } = &connection;
        let pulled = client
            .pull_manifest_raw(&reference, auth, &[OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE])
            .await;
        let (manifest, digest) = pulled.map_err(|error| connection.explain(&error))?;
        let layers = serde_json::from_slice::<OciImageManifest>(&manifest)
            .map(|manifest| manifest.layers)
            .unwrap_or_default();
        let layer = layers.iter().find(|layer| CONTENT_TYPES.contains(&layer.media_type.as_str()));
        let layer = layer.ok_or_else(|| {
            Error::Fetch(format!("{reference} is neither a Helm chart nor a Flux artifact"))
        })?;
        let limit = sources.limits.body_bytes;
        if usize::try_from(layer.size).is_ok_and(|size| size > limit) {
            return Err(too_large(limit));
        }
        let download = async {
            // Fetch by digest alone, so that no URL in the manifest is followed. The stream
            // verifies the digest.
            let blob = client
                .pull_blob_stream(&reference, layer.digest.as_str())
                .await
                .map_err(|error| connection.explain(&error))?;
            read_chunks(blob.stream.map_err(|error| connection.failure(&error)), limit).await
        };
        let archive = sources
            .cache
            .get_or_fetch(format!("{}/{path} {}", self.url, layer.digest), download)
            .await?;
        Ok(Artifact { archive, version, digest })
    }

    /// The digest of an image's tag, and then those of its architectures.
    pub(super) async fn digests(
        &self,
        sources: &Sources,
        path: &str,
        tag: &str,
    ) -> Result<Vec<String>, Error> {
        let connection = self.connect(sources, path).await?;
        let RepositoryClient { client, auth, host, repository } = &connection;
        let reference = Reference::with_tag(host.clone(), repository.clone(), tag.to_owned());
        let pulled = client.pull_manifest(&reference, auth).await;
        let (manifest, digest) = pulled.map_err(|error| connection.explain(&error))?;
        let parts = match manifest {
            OciManifest::ImageIndex(index) => index.manifests,
            OciManifest::Image(_) => Vec::new(),
        };
        Ok(std::iter::once(digest).chain(parts.into_iter().map(|part| part.digest)).collect())
    }

    async fn connect(&self, sources: &Sources, path: &str) -> Result<RepositoryClient, Error> {
        let (url, token_service) = self.probe(sources).await?;
        if let Some(service) =
            token_service.filter(|service| self.login.is_some() && !self.trusts(&url, service))
        {
            let service = server(&service);
            return Err(Error::Fetch(format!(
                "the registry wants its login sent to {service}; if that is right, give the source token_service = \"{service}\""
            )));
        }
        let host = url.authority().to_owned();
        let auth = match &self.login {
            None => RegistryAuth::Anonymous,
            Some(RegistryLogin::Token(token)) => {
                let (user, password) = token.split_once(':').unwrap_or(("landfall", token));
                RegistryAuth::Basic(user.to_owned(), password.to_owned())
            }
            Some(RegistryLogin::Helper(name)) => credential_helper::login(name, &host).await?,
        };
        let protocol =
            if url.scheme() == "http" { ClientProtocol::Http } else { ClientProtocol::Https };
        let client = Client::try_from(ClientConfig {
            protocol,
            user_agent: USER_AGENT,
            ..ClientConfig::default()
        });
        let client = client.map_err(|error| Error::Fetch(with_causes(&error)))?;
        let repository =
            format!("{}/{path}", self.url.path().trim_matches('/')).trim_matches('/').to_owned();
        Ok(RepositoryClient { client, auth, host, repository })
    }

    /// The registry's address, and the token service that it names. The caller must check that
    /// service, since `oci-client` would send the login to any.
    async fn probe(&self, sources: &Sources) -> Result<(Url, Option<Url>), Error> {
        let client = sources.http_client().await?;
        let mut url = self.url.clone();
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
        if response.status().is_redirection() {
            return Err(Error::Fetch(format!(
                "{} redirects; give the source the registry's own address",
                server(&url)
            )));
        }
        let challenge = response
            .headers()
            .get(WWW_AUTHENTICATE)
            .and_then(|challenge| challenge.to_str().ok())
            .unwrap_or_default();
        let challenge = challenge.to_ascii_lowercase();
        if !challenge.contains("bearer") {
            return Ok((url, None));
        }
        let realm = challenge
            .split_once("realm=\"")
            .and_then(|(_, rest)| http_url(rest.split('"').next()?));
        let realm = realm
            .ok_or_else(|| Error::Fetch(format!("{} names no token service", server(&url))))?;
        Ok((url, Some(realm)))
    }

    fn trusts(&self, registry: &Url, token_service: &Url) -> bool {
        let is_known = KNOWN_TOKEN_SERVICES.contains(&(&server(registry), &server(token_service)));
        is_known
            || [Some(registry), self.token_service.as_ref()]
                .into_iter()
                .flatten()
                .any(|trusted| trusted.origin() == token_service.origin())
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}

/// Whether `text` can only be a tag and not a range, so that the tags need not be listed.
fn is_tag(text: &str) -> bool {
    is_plain(text) && (versions::is_exact(text) || Range::parse(text).is_none())
}

impl RepositoryClient {
    async fn version(&self, wanted: Option<&str>, allowed: &AllowedRefs) -> Result<String, Error> {
        if let Some(tag) = wanted.filter(|wanted| is_tag(wanted)) {
            return Ok(tag.to_owned());
        }
        let reference =
            Reference::with_tag(self.host.clone(), self.repository.clone(), String::new());
        let mut tags: Vec<String> = Vec::new();
        while tags.len() < MOST_TAGS {
            let page = match self
                .client
                .list_tags(
                    &reference,
                    &self.auth,
                    Some(TAGS_IN_A_PAGE),
                    tags.last().map(String::as_str),
                )
                .await
            {
                Ok(page) => page.tags,
                // Some registries say `null` for a page after the last.
                Err(OciDistributionError::JsonError(_)) if !tags.is_empty() => break,
                Err(error) => return Err(self.explain(&error)),
            };
            // Some give shorter pages than they are asked for, and some start again from the first tag.
            if page.last().is_none_or(|last| tags.contains(last)) {
                break;
            }
            tags.extend(page);
        }
        let versions: Vec<String> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
        let versions: Vec<&str> = versions.iter().map(String::as_str).collect();
        let has_only_latest = versions.contains(&"latest")
            && !versions.iter().any(|version| versions::is_exact(version));
        versions::choose(&versions, wanted.or(has_only_latest.then_some("latest")), allowed)
            .map(str::to_owned)
    }

    fn explain(&self, error: &OciDistributionError) -> Error {
        match error {
            OciDistributionError::AuthenticationFailure(_)
            | OciDistributionError::UnauthorizedError { .. } => {
                Error::of_refused_login(self.password())
            }
            other => self.failure(other),
        }
    }

    fn failure(&self, error: &dyn std::error::Error) -> Error {
        let scrubbed = SecretValues::of_texts(self.password()).scrub(&with_causes(error));
        // The query of a URL that a blob redirects to is a credential.
        let words = Vec::from_iter(
            scrubbed.split_whitespace().map(|word| word.split('?').next().unwrap_or_default()),
        );
        Error::Fetch(format!(
            "cannot pull {}/{}: {}",
            self.host,
            self.repository,
            shorten(&words.join(" "), 500)
        ))
    }

    fn password(&self) -> Option<&str> {
        if let RegistryAuth::Basic(_, password) = &self.auth { Some(password) } else { None }
    }
}
