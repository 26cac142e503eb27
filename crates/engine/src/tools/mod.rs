//! Runs `helm`, `kustomize` and `sops`.
//!
//! An upload is not trusted. Its references are checked first, and a tool then runs in a scratch
//! folder with a clean environment and bounded time, memory and output. It can reach no other file,
//! and no socket but that of the cluster view which a chart is given.

mod chart_files;
mod error;
pub(crate) mod helm;
pub(crate) mod kustomize;
mod sensitive;
pub(crate) mod sops;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::manifest::{Files, Limits};
use landfall_core::memory::Memory;
use serde::Deserialize;
use tempfile::TempDir;
use tokio::sync::Semaphore;

use crate::program::{Bounds, Program, Scratch};

pub(crate) use error::Error;

/// Each tool is written in Go, and runs too briefly for collecting garbage early to pay.
const GO_SETTINGS: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "512MiB")];

/// The `[render]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Found on `PATH` by default.
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    pub sops: Option<PathBuf>,
    timeout: Option<GoDuration>,
    /// Further files and folders that a renderer may read and run, such as those of a wrapper script.
    pub readable: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Tools {
    settings: Arc<Settings>,
    pub limits: Limits,
    scratch: Scratch,
    pub(crate) memory: Memory,
    /// Limits how many run at once.
    slots: Arc<Semaphore>,
}

impl Settings {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_mins(1), GoDuration::duration)
    }
}

impl Tools {
    pub fn new(settings: Settings, limits: Limits, memory: Memory, scratch: Scratch) -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let slots = Arc::new(Semaphore::new(cores.min(4)));
        Self { settings: Arc::new(settings), limits, scratch, memory, slots }
    }

    fn find(name: &'static str, configured: Option<&PathBuf>) -> Option<Program> {
        Program::find(name, configured).map(|program| program.with_variables(GO_SETTINGS))
    }

    /// Nobody knows beforehand how much a tool will write. What turns out to be large is done again,
    /// while nothing else that is large is being read.
    async fn bounded<T, F>(&self, work: impl Fn(Limits) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let _slot = self.slots.acquire().await;
        self.memory.small_or_large(self.limits, Error::is_too_large, work).await
    }

    fn bounds(&self, limits: Limits) -> Bounds<'_> {
        let Settings { readable, .. } = &*self.settings;
        Bounds { timeout: self.settings.timeout(), output_bytes: limits.unpacked_bytes, readable }
    }

    /// A private folder with `files` in its `upload` folder.
    fn unpack(&self, files: &Files) -> std::io::Result<TempDir> {
        let folder = self.scratch.folder()?;
        for (path, bytes) in files {
            let path = folder.path().join("upload").join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
            std::fs::write(path, bytes)?;
        }
        Ok(folder)
    }
}
