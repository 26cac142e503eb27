//! Finds a chart in a Helm repository.

use std::fs::File;
use std::io::BufReader;
use std::time::Instant;

use landfall_core::object::json;
use parking_lot::Mutex;
use reqwest::header::{ETAG, HeaderMap, IF_NONE_MATCH};
use reqwest::{StatusCode, Url};
use tokio::task::block_in_place;

use super::allowed_refs::AllowedRefs;
use super::download::{Credential, Download, Downloader, Login, server};
use super::error::Error;
use super::helm_index::{self, ChartVersion};
use super::versions;

const INDEX_BYTES: usize = 256 << 20;

pub struct HelmRepository {
    /// It ends with a slash, and has no login in it.
    pub url: Url,
    /// `user:password`, or a bearer token.
    token: Option<String>,
    /// Whether an archive must have the digest that the index gives for it.
    check_digests: bool,
    /// When the index on disk was last asked for, with this token.
    asked_at: Mutex<Option<Instant>>,
}

/// A chart's version, as the index lists it.
pub(super) struct Listed {
    pub version: String,
    /// It may be of a registry, with `oci://`.
    pub url: Url,
    /// Empty, or `sha256:…`.
    pub digest: String,
}

impl HelmRepository {
    pub fn new(url: Url, token: Option<String>, check_digests: bool) -> Self {
        Self { url, token, check_digests, asked_at: Mutex::default() }
    }

    pub(super) fn login(&self) -> Login {
        let credential = match self.token.as_ref().map(|token| (token, token.split_once(':'))) {
            None => Credential::None,
            Some((token, None)) => Credential::Bearer(token.clone()),
            Some((_, Some((user, password)))) => {
                Credential::Basic { user: user.to_owned(), password: password.to_owned() }
            }
        };
        Login { server: self.url.clone(), credential }
    }

    /// `arrived_at` is when the job began to fetch.
    pub(super) async fn find(
        &self,
        downloader: &Downloader,
        chart: &str,
        (wanted, allowed): (Option<&str>, &AllowedRefs),
        arrived_at: Instant,
    ) -> Result<Listed, Error> {
        let entries = self.entries(downloader, chart, arrived_at).await?;
        if entries.is_empty() {
            return Err(Error::Fetch(format!("the repository has no chart {chart}")));
        }
        let all = Vec::from_iter(entries.iter().map(|entry| entry.version.as_str()));
        let version = versions::choose(&all, wanted, allowed)?;
        let mut same = entries.iter().filter(|entry| entry.version == version);
        let (url, digest) = same
            .find_map(|entry| Some((self.url.join(entry.url.as_ref()?).ok()?, &entry.digest)))
            .ok_or_else(|| Error::Fetch(format!("the index has no URL for {chart} {version}")))?;
        let digest = match digest.trim_start_matches("sha256:") {
            "" => String::new(),
            hex => format!("sha256:{}", hex.to_ascii_lowercase()),
        };
        Ok(Listed { version: version.to_owned(), url, digest })
    }

    /// `digests` are those of what has been fetched for it.
    pub(super) fn check(
        &self,
        chart: &str,
        listed: &Listed,
        digests: &[&str],
    ) -> Result<(), Error> {
        if !self.check_digests || listed.digest.is_empty() || digests.contains(&&*listed.digest) {
            return Ok(());
        }
        Err(Error::Fetch(format!(
            "the archive of {chart} {} has not the digest that the index gives for it; if the index \
             is known to be wrong, give the source check_digests = false",
            listed.version
        )))
    }

    /// An index can take a second to read, so what is found in it is kept beside it.
    async fn entries(
        &self,
        downloader: &Downloader,
        chart: &str,
        arrived_at: Instant,
    ) -> Result<Vec<ChartVersion>, Error> {
        let key = format!("index {} {}", self.url, json::fingerprint(&self.token));
        let _turn = downloader.disk.turns.take(&key).await;
        let index = self.index(downloader, &key, arrived_at).await?;
        let found_before = index.0.path().join(json::fingerprint(&chart));
        block_in_place(|| {
            let before = std::fs::read(&found_before).ok().and_then(|it| json::parse(&it).ok());
            if let Some(entries) = before {
                return Ok(entries);
            }
            let entries = helm_index::entries_of(BufReader::new(File::open(index.path())?), chart);
            let entries = entries.ok_or_else(|| {
                let server = server(&self.url);
                Error::Fetch(format!("the index.yaml of {server} is not that of a Helm repository"))
            })?;
            if !entries.is_empty() {
                std::fs::write(found_before, json::text(&entries))?;
            }
            Ok(entries)
        })
    }

    /// The index as it is no earlier than `arrived_at`. Jobs that wait together share one request.
    async fn index(
        &self,
        downloader: &Downloader,
        key: &str,
        arrived_at: Instant,
    ) -> Result<Download, Error> {
        let cached = match downloader.disk.get(key).map(Download) {
            Some(index) if *self.asked_at.lock() >= Some(arrived_at) => return Ok(index),
            cached => cached,
        };
        let etag_of = |index: &Download| index.0.path().join("etag");
        let etag = cached.as_ref().and_then(|index| std::fs::read(etag_of(index)).ok());
        let headers =
            HeaderMap::from_iter(etag.and_then(|it| Some((IF_NONE_MATCH, it.try_into().ok()?))));
        let url = self.url.join("index.yaml").map_err(|why| Error::Fetch(why.to_string()))?;
        let asked_at = Instant::now();
        let response = downloader.get(url, &self.login(), headers).await?;
        let index = match cached {
            Some(index) if response.status() == StatusCode::NOT_MODIFIED => index,
            _ => {
                let etag = response.headers().get(ETAG).cloned();
                let (index, _) =
                    downloader.save(response, INDEX_BYTES.max(downloader.limit)).await?;
                block_in_place(|| {
                    etag.map(|etag| std::fs::write(etag_of(&index), etag)).transpose()?;
                    downloader.disk.keep(key, &index.0);
                    std::io::Result::Ok(())
                })?;
                index
            }
        };
        *self.asked_at.lock() = Some(asked_at);
        Ok(index)
    }
}
