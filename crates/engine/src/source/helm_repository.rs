//! Fetches a chart from a Helm repository.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use reqwest::header::{ETAG, IF_NONE_MATCH, LOCATION};
use reqwest::{Response, StatusCode, Url};
use tokio::task::block_in_place;

use super::cache::Cached;
use super::download::{Artifact, read_body, server, unreachable};
use super::{AllowedRefs, Error, Sources, helm_index, versions};

const INDEX_BYTES: usize = 64 << 20;
const MOST_REDIRECTS: usize = 5;

pub struct HelmRepository {
    /// It ends with a slash, and has no login in it.
    pub url: Url,
    /// `user:password`, or a bearer token.
    pub token: Option<String>,
}

impl HelmRepository {
    pub(super) async fn fetch(
        &self,
        sources: &Sources,
        chart: &str,
        wanted: Option<&str>,
        allowed: &AllowedRefs,
    ) -> Result<Artifact, Error> {
        let index = self.index(sources).await?;
        let entries = block_in_place(|| helm_index::entries_of(&index, chart));
        let entries = entries.ok_or_else(|| {
            Error::Fetch(format!(
                "the index.yaml of {} is not that of a Helm repository",
                server(&self.url)
            ))
        })?;
        if entries.is_empty() {
            return Err(Error::Fetch(format!("the repository has no chart {chart}")));
        }
        let version = versions::choose(
            &Vec::from_iter(entries.iter().map(|entry| entry.version.as_str())),
            wanted,
            allowed,
        )?;
        let located = entries
            .iter()
            .filter(|entry| entry.version == version)
            .find_map(|entry| Some((self.url.join(entry.url.as_ref()?).ok()?, &entry.digest)));
        let (url, listed) = located
            .ok_or_else(|| Error::Fetch(format!("the index has no URL for {chart} {version}")))?;
        let listed = listed.trim_start_matches("sha256:").to_ascii_lowercase();
        let sha256 = |bytes: &[u8]| hex::encode(digest(&SHA256, bytes));
        let download = async {
            let archive =
                read_body(self.get(sources, url, None).await?, sources.limits.body_bytes).await?;
            if !listed.is_empty() && sha256(&archive) != listed {
                return Err(Error::Fetch(format!(
                    "the archive of {chart} {version} has not the digest that the index gives for it"
                )));
            }
            Ok(archive)
        };
        let archive = if listed.is_empty() {
            download.await?
        } else {
            sources.cache.get_or_fetch(format!("{} {listed}", self.url), download).await?
        };
        Ok(Artifact {
            version: Some(version.to_owned()),
            digest: format!("sha256:{}", sha256(&archive)),
            archive,
        })
    }

    async fn index(&self, sources: &Sources) -> Result<Bytes, Error> {
        let key = format!("{}index.yaml", self.url);
        let url =
            key.parse().map_err(|_| Error::Fetch("the repository's URL is not valid".into()))?;
        let cached = sources.cache.get(&key);
        let response = self
            .get(sources, url, cached.as_ref().and_then(|cached| cached.etag.as_deref()))
            .await?;
        if let Some(cached) = cached.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(cached.bytes);
        }
        let etag =
            response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(str::to_owned);
        let bytes = read_body(response, INDEX_BYTES.max(sources.limits.body_bytes)).await?;
        if etag.is_some() {
            sources.cache.put(key, Cached { bytes: bytes.clone(), etag });
        }
        Ok(bytes)
    }

    /// An index or a redirect may point anywhere. The token goes only to the repository's own scheme,
    /// host and port.
    async fn get(
        &self,
        sources: &Sources,
        mut url: Url,
        etag: Option<&str>,
    ) -> Result<Response, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let is_own = url.origin() == self.url.origin();
            let mut request = sources.http_client().await?.get(url.clone());
            if let Some(token) = self.token.as_ref().filter(|_| is_own) {
                request = match token.split_once(':') {
                    Some((user, password)) => request.basic_auth(user, Some(password)),
                    None => request.bearer_auth(token),
                };
            }
            if let Some(etag) = etag {
                request = request.header(IF_NONE_MATCH, etag);
            }
            let response = request.send().await.map_err(|error| unreachable(&url, error))?;
            let status = response.status();
            let next = response
                .headers()
                .get(LOCATION)
                .and_then(|location| url.join(location.to_str().ok()?).ok());
            match (status.as_u16(), next) {
                (200 | 304, _) => return Ok(response),
                (300..=399, Some(next)) => url = next,
                (401 | 403, _) if is_own => {
                    return Err(Error::of_refused_login(self.token.as_deref()));
                }
                (401 | 403, _) => {
                    return Err(Error::Fetch(format!(
                        "{} asks for a login, but the token goes only to {}",
                        server(&url),
                        server(&self.url)
                    )));
                }
                _ => return Err(Error::Fetch(format!("{} answers {status}", server(&url)))),
            }
        }
        Err(Error::Fetch(format!(
            "{} redirects more than {MOST_REDIRECTS} times",
            server(&self.url)
        )))
    }
}
