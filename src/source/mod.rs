//! Runs `git`, `kustomize` and `helm`.
//!
//! An upload is not trusted. Its references are checked first, and a renderer then runs in a
//! scratch folder with a clean environment and bounded time, memory and output. It can reach no other
//! file, and no socket but that of the cluster view which a chart is given.
//!
//! A new source is a file here, a variant of [`crate::manifest::Bundle`] that names what to fetch,
//! and a step in the worker's `prepare`.

mod chart_files;
mod confinement;
mod git;
mod helm;
mod kustomize;
mod program;
mod push;
mod sensitive;

use std::collections::BTreeMap;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;
use tokio::sync::Semaphore;

use crate::duration::GoDuration;
use crate::manifest::{Files, Limits, Objects, Rejection, Template};
use crate::memory::Memory;

pub use git::Repository;
pub use helm::{Chart, Release, Variant, ViewAddress};
pub use push::Fetched;

/// The `[render]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Found on `PATH` by default.
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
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
        "git failed: the repository refuses the hook's token; check that it has not expired or been revoked"
    )]
    TokenRefused,
    #[error(
        "git failed: the repository asks for a login; give the hook a `token_env` or `token_file`"
    )]
    LoginNeeded,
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
    repositories: Arc<BTreeMap<String, Repository>>,
    limits: Limits,
    scratch: PathBuf,
    memory: Memory,
    turns: Arc<Semaphore>,
}

impl Sources {
    /// Clears what an earlier process left in `scratch`.
    pub fn new(
        settings: Settings,
        repositories: BTreeMap<String, Repository>,
        limits: Limits,
        memory: Memory,
        scratch: PathBuf,
    ) -> std::io::Result<Self> {
        if scratch.exists() {
            std::fs::remove_dir_all(&scratch)?;
        }
        std::fs::DirBuilder::new().mode(0o700).create(&scratch)?;
        let turns = Arc::new(Semaphore::new(
            std::thread::available_parallelism().map_or(2, usize::from).min(4),
        ));
        Ok(Self {
            settings,
            repositories: Arc::new(repositories),
            limits,
            scratch: scratch.canonicalize()?,
            memory,
            turns,
        })
    }

    /// Nobody knows beforehand how much a program will write. What turns out to be large is done
    /// again, while nothing else that is large is being read.
    async fn bounded<T, F>(&self, work: impl Fn(Self) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        const USUAL_BYTES: usize = 32 << 20;
        let _turn = self.turns.acquire().await;
        let outcome = work(Self { limits: self.limits.within(USUAL_BYTES), ..self.clone() }).await;
        let is_large = matches!(
            outcome,
            Err(Error::TooLarge { .. } | Error::Rejected(Rejection::TooLarge(_)))
        );
        if !is_large || self.limits.unpacked_bytes <= USUAL_BYTES {
            return outcome;
        }
        let _alone = self.memory.turn_for_large_work().await;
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
