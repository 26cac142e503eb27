//! Runs `helm`, `kustomize` and `sops`.
//!
//! An upload is not trusted. Its references are checked first, and a tool then runs in a scratch
//! folder with a clean environment and bounded time, memory and output. It can reach no other file,
//! and no socket but that of a chart's view of the cluster, or of the key service for `sops`.

mod chart_files;
mod error;
pub(crate) mod helm;
mod key_service;
pub(crate) mod kustomize;
pub(crate) mod patches;
mod render_cache;
mod sensitive;
mod slots;
pub(crate) mod sops;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::manifest::{Files, Limits};
use landfall_core::memory::Memory;
use serde::Deserialize;
use tempfile::TempDir;

use crate::program::{Bounds, Program, Scratch};

use render_cache::RenderCache;
use slots::Slots;

pub(crate) use error::Error;
pub(crate) use sensitive::scrub_for_helm;
pub(crate) use slots::Slot;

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
    slots: Arc<Slots>,
    pub(crate) renders: Arc<RenderCache>,
}

impl Settings {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_mins(1), GoDuration::duration)
    }
}

impl Tools {
    pub fn new(settings: Settings, limits: Limits, memory: Memory, scratch: Scratch) -> Self {
        let renders = Arc::new(RenderCache::new(memory.for_renders() as u64));
        Self {
            settings: Arc::new(settings),
            limits,
            scratch,
            memory,
            slots: Arc::new(Slots::new()),
            renders,
        }
    }

    pub(crate) async fn slot(&self) -> Slot {
        self.slots.take().await
    }

    fn find(name: &'static str, configured: Option<&PathBuf>) -> Option<Program> {
        Program::find(name, configured).map(|program| program.with_variables(GO_SETTINGS))
    }

    /// Nobody knows beforehand how much a tool will write. What turns out to be large is done again,
    /// while nothing else that is large is being read.
    pub(crate) async fn bounded<T, F>(
        &self,
        slot: &Slot,
        work: impl Fn(Limits) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.memory.small_or_large(self.limits, Error::is_too_large, || slot.leave(), work).await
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
