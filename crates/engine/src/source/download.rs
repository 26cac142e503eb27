//! HTTP requests to Helm repositories and registries.

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use landfall_core::text::with_causes;
use reqwest::{Client, Response, Url};

use super::{Error, Sources};
use crate::http_client;

/// A chart or a Flux artifact.
pub(super) struct Artifact {
    pub archive: Bytes,
    pub version: Option<String>,
    pub digest: String,
}

impl Sources {
    /// The client follows no redirects. It is built on first use, since loading certificates would
    /// slow every start.
    pub(super) async fn http_client(&self) -> Result<&Client, Error> {
        let build = || async { http_client().build() };
        self.http_client
            .get_or_try_init(build)
            .await
            .map_err(|error| Error::Fetch(with_causes(&error)))
    }

    /// Bounds the time of a download, and how many run at once.
    pub(super) async fn downloading<T>(
        &self,
        download: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let _permit = self.downloads.acquire().await;
        let limit = self.timeout();
        tokio::time::timeout(limit, download)
            .await
            .map_err(|_| Error::TooSlow { program: "the download", limit: limit.into() })?
    }
}

/// Names only the server, since the rest of a URL can hold a signature.
pub(super) fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(super) fn unreachable(url: &Url, error: reqwest::Error) -> Error {
    Error::Fetch(format!("cannot reach {}: {}", server(url), with_causes(&error.without_url())))
}

pub(super) fn too_large(limit: usize) -> Error {
    Error::Fetch(format!(
        "the download is over the limit of {limit} bytes; make it smaller, or raise `limits.body_bytes`"
    ))
}

pub(super) async fn read_body(response: Response, limit: usize) -> Result<Bytes, Error> {
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(too_large(limit));
    }
    let chunks = futures::stream::try_unfold(response, |mut response| async move {
        let chunk = response.chunk().await.map_err(|error| unreachable(response.url(), error))?;
        Ok(chunk.map(|chunk| (chunk, response)))
    });
    read_chunks(chunks, limit).await
}

pub(super) async fn read_chunks(
    chunks: impl Stream<Item = Result<Bytes, Error>>,
    limit: usize,
) -> Result<Bytes, Error> {
    let mut chunks = std::pin::pin!(chunks);
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > limit {
            return Err(too_large(limit));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}
