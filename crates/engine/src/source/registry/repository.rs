//! One repository of a registry: its tags, manifests and blobs.

use aws_lc_rs::digest::{SHA256, digest};
use landfall_core::object::{Object, json};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, LINK};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use crate::source::allowed_refs::AllowedRefs;
use crate::source::download::{Artifact, Downloader, Login, check_size, read_small};
use crate::source::error::Error;
use crate::source::versions::{self, Range};

const CONTENT_TYPES: [&str; 3] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/vnd.cncf.flux.content.v1.tar+gzip",
    "application/tar+gzip",
];
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
/// ECR takes no more.
const TAGS_IN_A_PAGE: usize = 1000;
const MOST_TAGS: usize = 100_000;

pub struct RegistryRepository<'a> {
    pub(super) downloader: &'a Downloader,
    pub(super) login: Login,
    pub(super) name: String,
}

impl RegistryRepository<'_> {
    /// Also returns the digest of the archive itself, which is what a Helm index gives.
    pub async fn pull(
        &self,
        wanted: Option<&str>,
        allowed: &AllowedRefs,
    ) -> Result<(Artifact, String), Error> {
        let (reference, version) = match wanted {
            Some(exact) if is_digest(exact) || is_tag(exact) => {
                if !allowed.has_version(exact) {
                    return Err(allowed.refuse(exact).into());
                }
                (exact.to_owned(), is_tag(exact).then(|| exact.to_owned()))
            }
            range => {
                let version = self.choose(range, allowed).await?;
                (version.clone(), Some(version))
            }
        };
        // A tag cannot hold a plus, so Helm writes an underscore.
        let (manifest, digest) = self.manifest(&reference.replace('+', "_")).await?;
        let mut layers = manifest.items("layers").iter();
        let layer = layers
            .find(|it| {
                CONTENT_TYPES.contains(&it.text("mediaType")) && is_digest(it.text("digest"))
            })
            .ok_or_else(|| {
                let name = &self.name;
                Error::Fetch(format!(
                    "{name}:{reference} is neither a Helm chart nor a Flux artifact"
                ))
            })?;
        check_size(layer["size"].as_u64().unwrap_or_default(), self.downloader.limit)?;
        // By digest alone, so that no URL in the manifest is followed.
        let url = self.url(&format!("blobs/{}", layer.text("digest")));
        let pulled = self.downloader.archive(url, &self.login, layer.text("digest")).await;
        let (archive, content) = pulled.map_err(|error| self.explain(error))?;
        self.check_digest(&content, layer.text("digest"))?;
        Ok((Artifact { archive, version, digest }, content))
    }

    /// The digest of an image's tag, and then those of its architectures.
    pub async fn digests(&self, tag: &str) -> Result<Vec<String>, Error> {
        let (manifest, digest) = self.manifest(tag).await?;
        let parts = manifest.items("manifests").iter().map(|part| part.text("digest").to_owned());
        Ok(std::iter::once(digest).chain(parts).collect())
    }

    /// The repository's tags, if it has no manifest for this tag or digest. A registry may also
    /// answer 404 to hide a repository from a login, but it then lists no tags either.
    pub async fn tags_if_missing(&self, reference: &str) -> Result<Option<Vec<String>>, Error> {
        // A HEAD does not count against Docker Hub's limit on pulls.
        let (url, accept) = self.manifest_request(reference)?;
        let response = self.downloader.send(Method::HEAD, url, &self.login, accept).await?;
        if response.status() != StatusCode::NOT_FOUND {
            return self.login.check(response).map(|_| None);
        }
        let tags = self.tags().await.map_err(|error| self.explain(error))?;
        Ok((!tags.iter().any(|tag| tag == reference)).then_some(tags))
    }

    fn manifest_request(&self, reference: &str) -> Result<(Url, HeaderMap), Error> {
        if !is_plain(reference) && !is_digest(reference) {
            return Err(self.explain(Error::Fetch("this is neither a tag nor a digest".into())));
        }
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        Ok((self.url(&format!("manifests/{reference}")), accept))
    }

    async fn manifest(&self, reference: &str) -> Result<(Value, String), Error> {
        let (url, accept) = self.manifest_request(reference)?;
        let response = self.downloader.get(url, &self.login, accept).await;
        let response = response.map_err(|error| {
            error.about(&format!("cannot pull {}/{}:{reference}", self.host(), self.name))
        });
        let bytes = read_small(response?).await?;
        let own = format!("sha256:{}", hex::encode(digest(&SHA256, &bytes)));
        if is_digest(reference) {
            self.check_digest(&own, reference)?;
        }
        Ok((json::parse(&bytes).unwrap_or_default(), own))
    }

    async fn choose(&self, wanted: Option<&str>, allowed: &AllowedRefs) -> Result<String, Error> {
        let tags = self.tags().await.map_err(|error| self.explain(error))?;
        let tags = Vec::from_iter(tags.iter().map(|tag| tag.replace('_', "+")));
        let has_only_latest =
            tags.iter().any(|it| it == "latest") && !tags.iter().any(|it| versions::is_version(it));
        let wanted = wanted.or(has_only_latest.then_some("latest"));
        let tags = tags.iter().map(String::as_str);
        let candidates = tags.filter(|tag| versions::is_version(tag) || Some(*tag) == wanted);
        versions::choose(&Vec::from_iter(candidates), wanted, allowed).map(str::to_owned)
    }

    /// Only the `Link` header leads to the next page. ECR's has a token in place of a tag.
    async fn tags(&self) -> Result<Vec<String>, Error> {
        let mut url = self.url("tags/list");
        url.set_query(Some(&format!("n={TAGS_IN_A_PAGE}")));
        let mut tags = Vec::new();
        while tags.len() < MOST_TAGS {
            let response = self.downloader.get(url.clone(), &self.login, HeaderMap::new()).await?;
            let next = next_page(response.headers()).and_then(|link| url.join(link).ok());
            let page: Value = json::parse(&read_small(response).await?)
                .map_err(|_| Error::Fetch("its answer is no list of tags".into()))?;
            tags.extend(page.items("tags").iter().map(json::unquoted));
            match next {
                Some(next) if next != url => url = next,
                _ => return Ok(tags),
            }
        }
        Err(Error::Fetch(format!("it has over {MOST_TAGS} tags; give an exact version")))
    }

    fn url(&self, rest: &str) -> Url {
        let mut url = self.login.server.clone();
        url.set_path(&format!("/v2/{}/{rest}", self.name));
        url
    }

    fn host(&self) -> &str {
        self.login.server.authority()
    }

    fn check_digest(&self, real: &str, expected: &str) -> Result<(), Error> {
        let why = || Error::Fetch(format!("what it sends for {expected} has another digest"));
        if real == expected { Ok(()) } else { Err(self.explain(why())) }
    }

    fn explain(&self, error: Error) -> Error {
        error.about(&format!("cannot pull {}/{}", self.host(), self.name))
    }
}

fn next_page(headers: &HeaderMap) -> Option<&str> {
    let headers = headers.get_all(LINK).iter().filter_map(|header| header.to_str().ok());
    let mut links = headers.flat_map(|it| it.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.contains("next")).map(|(url, _)| url)
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(is_plain)
}

/// Whether `text` can only be a tag and not a range, so that the tags need not be listed.
fn is_tag(text: &str) -> bool {
    is_plain(text) && (versions::is_exact(text) || Range::parse(text).is_none())
}
