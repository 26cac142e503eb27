//! Fetches from Git, Helm repositories and registries. Only a configured source is ever asked, and
//! what it gives is kept on disk for all jobs.

mod allowed_refs;
mod catalog;
mod dependencies;
mod disk_cache;
mod download;
mod error;
mod fetch;
mod git;
mod helm_index;
mod helm_repository;
mod push;
mod registry;
mod remote_bases;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use landfall_core::manifest::Limits;
use landfall_core::memory::{JobMemory, Memory};
use landfall_core::rights::Grant;
use parking_lot::RwLock;

use crate::program::Scratch;
use disk_cache::DiskCache;
use download::Downloader;
use git::Mirrors;

pub use allowed_refs::AllowedRefs;
pub use catalog::{Catalog, KeyKind, Location, Named, SopsKey, Source};
pub use dependencies::Dependencies;
pub use error::Error;
pub use fetch::Fetch;
pub use git::{Repository, Snapshot};
pub use helm_repository::HelmRepository;
pub use push::{Fetched, Followed};
pub use registry::{Registry, RegistryLogin};
pub use remote_bases::add_remote_bases;

#[derive(Clone)]
pub struct Sources(Arc<Shared>);

struct Shared {
    catalog: RwLock<Arc<Catalog>>,
    mirrors: Mirrors,
    downloader: Downloader,
    memory: Memory,
    settings: Settings,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub limits: Limits,
    /// The disk that all fetched files may take.
    pub cache_bytes: u64,
    /// For one fetch.
    pub timeout: Duration,
}

impl Sources {
    pub fn new(catalog: Catalog, settings: Settings, memory: Memory, scratch: Scratch) -> Self {
        let disk = Arc::new(DiskCache::new(scratch, settings.cache_bytes));
        Self(Arc::new(Shared {
            catalog: RwLock::new(Arc::new(catalog)),
            mirrors: Mirrors::new(Arc::clone(&disk), settings.timeout),
            downloader: Downloader::new(disk, settings.limits.body_bytes),
            memory,
            settings,
        }))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.0.catalog.read())
    }

    pub fn replace_catalog(&self, catalog: Catalog) {
        *self.0.catalog.write() = Arc::new(catalog);
    }

    /// The sources as one job may use them.
    pub fn for_job<'a>(&'a self, grant: &'a Grant, job_memory: &'a JobMemory) -> Fetch<'a> {
        let Shared { mirrors, downloader, memory, settings, .. } = &*self.0;
        let Settings { limits, timeout, .. } = *settings;
        let catalog = self.catalog();
        Fetch {
            catalog,
            mirrors,
            downloader,
            memory,
            limits,
            timeout,
            grant,
            job_memory,
            used: Default::default(),
        }
    }

    /// The repository of a Git webhook.
    pub fn followed_by(&self, webhook: &str) -> Result<Followed<'_>, Error> {
        let repository = self.catalog().webhook_repositories.get(webhook).cloned();
        let repository = repository.ok_or_else(|| Error::UnknownRepository(webhook.to_owned()))?;
        Ok(Followed { mirrors: &self.0.mirrors, repository })
    }
}
