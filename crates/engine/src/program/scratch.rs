//! The folder in which programs work and fetched files are kept. Nothing in it outlasts the server.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

#[derive(Clone)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Clears what an earlier process left there.
    pub fn new(path: &Path) -> std::io::Result<Self> {
        if path.exists() {
            std::fs::remove_dir_all(path)?;
        }
        std::fs::DirBuilder::new().mode(0o700).create(path)?;
        path.canonicalize().map(Self)
    }

    /// A private folder, which is deleted when it is dropped.
    pub(crate) fn folder(&self) -> std::io::Result<TempDir> {
        tempfile::Builder::new()
            .permissions(std::fs::Permissions::from_mode(0o700))
            .tempdir_in(&self.0)
    }
}
