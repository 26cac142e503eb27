//! A lock file, into which its holder writes its replica name.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::Seek;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use super::open_error::OpenError;

pub(crate) struct Lock(File);

impl Lock {
    /// `None` if another process holds it.
    pub fn take(path: &Path) -> Result<Option<Self>, OpenError> {
        let file = private_file(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(OpenError::File(path.to_owned(), error)),
        }
    }

    /// The name of the lock's previous holder, or empty if there was none.
    pub fn predecessor(&self) -> String {
        // An earlier call leaves the file's position at its end.
        let mut file = &self.0;
        file.rewind().and_then(|()| std::io::read_to_string(file)).unwrap_or_default()
    }

    /// Errors are ignored: the next holder then only has to wait for this replica's lease to run
    /// out.
    pub fn write_owner(&self, replica: &str) {
        _ = self.0.set_len(0).and_then(|()| self.0.write_all_at(replica.as_bytes(), 0));
    }
}

/// Opens a file. If the file or its folder is missing, it is created with access for the owner
/// only.
pub(super) fn private_file(path: &Path) -> Result<File, OpenError> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.map_err(|error| OpenError::File(folder.to_owned(), error))?;
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path);
    file.map_err(|error| OpenError::File(path.to_owned(), error))
}
