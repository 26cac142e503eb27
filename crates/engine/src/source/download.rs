//! HTTP requests to Helm repositories and registries.

use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use landfall_core::text::with_causes;
use reqwest::header::{HeaderMap, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;
use tokio::task::block_in_place;

use super::disk_cache::{DiskCache, Entry};
use super::error::Error;
use crate::http_client;

const MOST_REDIRECTS: usize = 5;
/// A manifest, a page of tags or a token.
const SMALL_BYTES: usize = 4 << 20;

pub(super) struct Downloader {
    /// It is built on first use, since loading certificates would slow every start.
    client: OnceCell<Client>,
    pub disk: Arc<DiskCache>,
    /// For a chart or an artifact.
    pub limit: usize,
}

/// A chart or a Flux artifact.
pub(super) struct Artifact {
    pub archive: Download,
    pub version: Option<String>,
    pub digest: String,
}

/// A response's body, on disk.
pub(super) struct Download(pub Entry);

/// A server, and what it alone is given.
#[derive(Clone)]
pub(super) struct Login {
    pub server: Url,
    pub credential: Credential,
}

#[derive(Clone)]
pub(super) enum Credential {
    None,
    Basic {
        user: String,
        password: String,
    },
    Bearer(String),
    /// A bearer token that a registry gives to anyone.
    Anonymous(String),
}

impl Download {
    pub fn path(&self) -> PathBuf {
        self.0.path().join("body")
    }
}

impl Credential {
    pub fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic { user, password } => request.basic_auth(user, Some(password)),
            Self::Bearer(token) | Self::Anonymous(token) => request.bearer_auth(token),
        }
    }
}

impl Login {
    /// Turns an answer that is no success into an error.
    pub fn check(&self, response: Response) -> Result<Response, Error> {
        let (status, answerer) = (response.status(), server(response.url()));
        match (status.as_u16(), &self.credential) {
            (200 | 304, _) => Ok(response),
            (401 | 403, _) if answerer != server(&self.server) => Err(Error::Fetch(format!(
                "{answerer} asks for a login, but the token goes only to {}",
                server(&self.server)
            ))),
            (401 | 403, Credential::None | Credential::Anonymous(_)) => Err(Error::LoginNeeded),
            (401 | 403, _) => Err(Error::TokenRefused),
            _ => Err(Error::Fetch(format!("{answerer} answers {status}"))),
        }
    }
}

impl Downloader {
    pub fn new(disk: Arc<DiskCache>, limit: usize) -> Self {
        Self { client: OnceCell::new(), disk, limit }
    }

    /// It follows no redirect.
    pub async fn client(&self) -> Result<&Client, Error> {
        let client = self.client.get_or_try_init(|| async { http_client().build() }).await;
        client.map_err(|error| Error::Fetch(with_causes(&error)))
    }

    pub async fn get(
        &self,
        url: Url,
        login: &Login,
        headers: HeaderMap,
    ) -> Result<Response, Error> {
        login.check(self.send(Method::GET, url, login, headers).await?)
    }

    /// An index or a redirect may point anywhere. The login goes only to its own scheme, host and port.
    pub async fn send(
        &self,
        method: Method,
        mut url: Url,
        login: &Login,
        headers: HeaderMap,
    ) -> Result<Response, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let mut request =
                self.client().await?.request(method.clone(), url.clone()).headers(headers.clone());
            if url.origin() == login.server.origin() {
                request = login.credential.add_to(request);
            }
            let response = request.send().await.map_err(|error| unreachable(&url, error))?;
            let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        let server = server(&login.server);
        Err(Error::Fetch(format!("{server} redirects more than {MOST_REDIRECTS} times")))
    }

    /// Also returns its digest, as `sha256:…`.
    pub async fn save(
        &self,
        mut response: Response,
        limit: usize,
    ) -> Result<(Download, String), Error> {
        check_size(response.content_length().unwrap_or_default(), limit)?;
        let download = Download(self.disk.new_entry()?);
        let mut file = tokio::io::BufWriter::with_capacity(
            256 << 10,
            tokio::fs::File::create(download.path()).await?,
        );
        let (mut digest, mut size) = (Context::new(&SHA256), 0);
        while let Some(chunk) = next_chunk(&mut response).await? {
            size += chunk.len() as u64;
            check_size(size, limit)?;
            digest.update(&chunk);
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        Ok((download, format!("sha256:{}", hex::encode(digest.finish()))))
    }

    /// An archive and its real digest. One that has the digest `expected` is downloaded only once.
    pub async fn archive(
        &self,
        url: Url,
        login: &Login,
        expected: &str,
    ) -> Result<(Download, String), Error> {
        // With the URL, so that knowing a digest is not enough to get another source's chart.
        let key = format!("{} {url} {expected}", login.server);
        let _turn = self.disk.turns.take(&key).await;
        if let Some(entry) = self.disk.get(&key) {
            return Ok((Download(entry), expected.to_owned()));
        }
        let response = self.get(url, login, HeaderMap::new()).await?;
        let (download, digest) = self.save(response, self.limit).await?;
        if digest == expected {
            block_in_place(|| self.disk.keep(&key, &download.0));
        }
        Ok((download, digest))
    }
}

pub(super) async fn read_small(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > SMALL_BYTES {
            let server = server(response.url());
            return Err(Error::Fetch(format!("{server} answers with over {SMALL_BYTES} bytes")));
        }
    }
    Ok(bytes)
}

async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>, Error> {
    response.chunk().await.map_err(|error| unreachable(response.url(), error))
}

pub(super) fn check_size(size: u64, limit: usize) -> Result<(), Error> {
    if size > limit as u64 {
        return Err(Error::Fetch(format!(
            "the download is over the limit of {limit} bytes; make it smaller, or raise `limits.body_bytes`"
        )));
    }
    Ok(())
}

/// Names only the server, since the rest of a URL can hold a signature.
pub(super) fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(super) fn unreachable(url: &Url, error: reqwest::Error) -> Error {
    Error::Fetch(format!("cannot reach {}: {}", server(url), with_causes(&error.without_url())))
}
