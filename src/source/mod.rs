//! The only place where the server runs other programs: `git`, `kustomize` and `helm`.
//!
//! An upload is not trusted. Its references are checked first, and a renderer then runs in a
//! scratch folder with a clean environment, bounded time, memory and output, and no sockets.

mod git;
mod helm;
mod kustomize;
mod program;
mod sensitive;

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;
use tokio::sync::Semaphore;

pub use git::{Fetched, Repository};
pub use helm::Release;

use crate::job::Span;
use crate::manifest::{Bundle, Files, Limits, Rejection, Template, Tool};

/// The `[render]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Found on `PATH` by default.
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    pub timeout: Option<Span>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not installed on the landfall server; install it there, or render on the client and send the result"
    )]
    Missing(&'static str),
    #[error("git is not installed on the landfall server")]
    MissingGit,
    #[error(
        "{0}; the server reads nothing outside the upload, so render this on the client and send the result"
    )]
    Outside(String),
    #[error("{program} failed: {output}")]
    Failed { program: &'static str, output: String },
    #[error(
        "{program} did not finish within {limit}; raise `render.timeout`, or do its work on the client"
    )]
    TooSlow { program: &'static str, limit: Span },
    #[error(
        "{program} wrote more than {limit} bytes; split the bundle, or raise `limits.unpacked_bytes`"
    )]
    TooLarge { program: &'static str, limit: usize },
    #[error("it renders no objects")]
    Empty,
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("cannot prepare the files: {0}")]
    Scratch(#[from] std::io::Error),
}

pub struct Renderer {
    settings: Settings,
    limits: Limits,
    scratch: PathBuf,
    turns: Semaphore,
}

impl Renderer {
    /// Clears what an earlier process left in `scratch`.
    pub fn new(settings: Settings, limits: Limits, scratch: PathBuf) -> std::io::Result<Self> {
        if scratch.exists() {
            std::fs::remove_dir_all(&scratch)?;
        }
        std::fs::DirBuilder::new().mode(0o700).create(&scratch)?;
        let turns = Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from));
        Ok(Self { settings, limits, scratch: scratch.canonicalize()?, turns })
    }

    /// The objects that a template renders. Only a chart uses `release`.
    pub async fn render(&self, template: &Template, release: &Release) -> Result<Bundle, Error> {
        let _turn = self.turns.acquire().await;
        let rendered = match template.tool {
            Tool::Kustomize => kustomize::render(self, template, &release.namespace).await,
            Tool::Helm => helm::render(self, template, release).await,
        };
        match rendered {
            Ok(bundle) if bundle.is_empty() => Err(Error::Empty),
            Err(Error::Failed { program, output }) => {
                Err(Error::Failed { program, output: sensitive::scrub(&output, template) })
            }
            other => other,
        }
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout.map_or(Duration::from_mins(1), Span::duration)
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
