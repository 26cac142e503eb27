//! Fetches from Git, Helm repositories and registries, and runs `sops`, `kustomize` and `helm`.
//!
//! An upload is not trusted. Its references are checked first, and a renderer then runs in a
//! scratch folder with a clean environment and bounded time, memory and output. It can reach no other
//! file, and no socket but that of the cluster view which a chart is given.

mod allowed_refs;
mod cache;
mod catalog;
mod chart_files;
mod confinement;
mod credential_helper;
mod dependencies;
mod download;
mod fetch;
mod git;
mod helm;
mod helm_index;
mod helm_repository;
mod images;
mod kustomize;
mod program;
mod push;
mod registry;
mod sensitive;
mod sops;
mod versions;

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::manifest::{Contents, Files, Input, Limits, Objects, Rejection, Template};
use landfall_core::memory::{Memory, SMALL_RENDER_BYTES};
use landfall_core::rights::Forbidden;
use parking_lot::RwLock;
use serde::Deserialize;
use tempfile::TempDir;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::block_in_place;

use cache::Cache;

pub use allowed_refs::AllowedRefs;
pub use catalog::{Catalog, Location, Named, Source};
pub use git::Repository;
pub use helm::{Chart, ReleaseInfo, Variant, ViewAddress};
pub use helm_repository::HelmRepository;
pub use push::{Fetched, Tree};
pub use registry::{Registry, RegistryLogin};
pub use sops::{AgeKey, Decrypted, Format};

/// The `[render]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Found on `PATH` by default.
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    pub sops: Option<PathBuf>,
    pub timeout: Option<GoDuration>,
    /// Further files and folders that a renderer may read and run, such as those of a wrapper script.
    pub readable: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not installed on the landfall server; install it there, or render on the client and send the result"
    )]
    Missing(&'static str),
    #[error("git is not installed on the landfall server")]
    MissingGit,
    #[error("the hook {0} is not configured any more")]
    UnknownRepository(String),
    #[error(
        "the repository refuses the token; check that it has not expired or been revoked, and that it may read there"
    )]
    TokenRefused,
    #[error(
        "the repository asks for a login; give its source or hook a `token_env` or `token_file`"
    )]
    LoginNeeded,
    #[error("{0}")]
    Fetch(String),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(
        "{0}; the server reads nothing outside the upload, so render this on the client and send the result"
    )]
    Outside(String),
    #[error("{program} failed: {output}")]
    Failed { program: &'static str, output: String },
    #[error(
        "{program} did not finish within {limit}; raise `render.timeout`, or do its work on the client"
    )]
    TooSlow { program: &'static str, limit: GoDuration },
    #[error(
        "{program} wrote more than {limit} bytes; split the bundle, or raise `limits.unpacked_bytes`"
    )]
    TooLarge { program: &'static str, limit: usize },

    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("cannot prepare the files: {0}")]
    Scratch(#[from] std::io::Error),
}

impl Error {
    fn of_refused_login(token: Option<&str>) -> Self {
        if token.is_some() { Self::TokenRefused } else { Self::LoginNeeded }
    }

    /// Prefixes the error with what was being fetched.
    pub fn about(self, what: &str) -> Self {
        match self {
            Self::Forbidden(_) | Self::Rejected(_) => self,
            other => Self::Fetch(format!("{what}: {other}")),
        }
    }

    /// The same, with `scrub` applied to what the program has said.
    pub fn scrubbed(self, scrub: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Failed { program, output } => Self::Failed { program, output: scrub(&output) },
            other => other,
        }
    }
}

#[derive(Clone)]
pub struct Sources {
    settings: Settings,
    catalog: Arc<RwLock<Arc<Catalog>>>,
    limits: Limits,
    scratch: PathBuf,
    memory: Memory,
    /// Limits how many programs render or decrypt at once.
    programs: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
    cache: Arc<Cache>,
    http_client: Arc<OnceCell<reqwest::Client>>,
}

const DOWNLOADS_AT_ONCE: usize = 8;

impl Sources {
    /// Clears what an earlier process left in `scratch`.
    pub fn new(
        settings: Settings,
        catalog: Catalog,
        limits: Limits,
        memory: Memory,
        scratch: PathBuf,
    ) -> std::io::Result<Self> {
        if scratch.exists() {
            std::fs::remove_dir_all(&scratch)?;
        }
        std::fs::DirBuilder::new().mode(0o700).create(&scratch)?;
        let programs = Arc::new(Semaphore::new(
            std::thread::available_parallelism().map_or(2, usize::from).min(4),
        ));
        Ok(Self {
            settings,
            catalog: Arc::new(RwLock::new(Arc::new(catalog))),
            downloads: Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE)),
            cache: Arc::default(),
            http_client: Arc::default(),
            limits,
            scratch: scratch.canonicalize()?,
            memory,
            programs,
        })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.read())
    }

    pub fn replace_catalog(&self, catalog: Catalog) {
        *self.catalog.write() = Arc::new(catalog);
    }

    /// Unpacks and parses the files of an input.
    pub async fn contents(&self, input: &Input, namespace: &str) -> Result<Contents, Error> {
        self.bounded(|sources| async move {
            Ok(block_in_place(|| {
                Contents::of(
                    &input.parts,
                    input.selection().path.as_deref(),
                    namespace,
                    sources.limits,
                )
            })?)
        })
        .await
    }

    /// The disk that one fetch with git may take.
    fn most_fetched_bytes(&self) -> u64 {
        (self.limits.unpacked_bytes as u64).saturating_mul(4)
    }

    /// Nobody knows beforehand how much a program will write. What turns out to be large is done
    /// again, while nothing else that is large is being read.
    async fn bounded<T, F>(&self, work: impl Fn(Self) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let _permit = self.programs.acquire().await;
        let outcome =
            work(Self { limits: self.limits.within(SMALL_RENDER_BYTES), ..self.clone() }).await;
        let is_large = matches!(
            outcome,
            Err(Error::TooLarge { .. } | Error::Rejected(Rejection::TooLarge(_)))
        );
        if !is_large || self.limits.unpacked_bytes <= SMALL_RENDER_BYTES {
            return outcome;
        }
        let _alone = self.memory.large_work().await;
        work(self.clone()).await
    }

    pub async fn kustomize(&self, template: &Template, namespace: &str) -> Result<Objects, Error> {
        let rendered = self.bounded(|sources| async move {
            kustomize::render(&sources, template, namespace).await
        });
        rendered.await.map_err(|error| {
            error.scrubbed(|output| sensitive::scrub_for_kustomize(output, template))
        })
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout.map_or(Duration::from_mins(1), GoDuration::duration)
    }

    /// A private folder with the upload in its `upload` folder.
    fn unpack(&self, files: &Files) -> std::io::Result<TempDir> {
        let folder = tempfile::Builder::new()
            .permissions(std::fs::Permissions::from_mode(0o700))
            .tempdir_in(&self.scratch)?;
        for (path, bytes) in files {
            let path = folder.path().join("upload").join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
            std::fs::write(path, bytes)?;
        }
        Ok(folder)
    }
}
