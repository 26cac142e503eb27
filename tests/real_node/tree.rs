//! A root file system being put together, for the guest's disk or for an image.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::debian;
use crate::harness::process::Folder;
use crate::harness::tools::run;

pub struct Tree(Folder);

impl Tree {
    pub fn empty() -> Self {
        let tree = Self(Folder::new());
        tree.folder("", 0o755);
        tree.folder("tmp", 0o1777);
        tree
    }

    /// With every applet in `/bin`.
    pub fn with_busybox() -> Self {
        let (tree, busybox) = (Self::empty(), debian::path("bin/busybox"));
        tree.copy(&busybox, "bin/busybox");
        let applets = run(debian::command(&busybox).arg("--list")).unwrap();
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            tree.link("busybox", &format!("bin/{applet}"));
        }
        tree
    }

    pub fn root(&self) -> PathBuf {
        self.0.join("")
    }

    fn place(&self, path: &str) -> PathBuf {
        let place = self.0.join(path.trim_start_matches('/'));
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    pub fn folder(&self, path: &str, mode: u32) {
        std::fs::create_dir_all(self.place(path)).unwrap();
        std::fs::set_permissions(self.place(path), PermissionsExt::from_mode(mode)).unwrap();
    }

    pub fn write(&self, path: &str, text: &str) {
        std::fs::write(self.place(path), text).unwrap();
        std::fs::set_permissions(self.place(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, target: &str, path: &str) {
        symlink(target, self.place(path)).unwrap();
    }

    pub fn copy(&self, source: &Path, path: &str) {
        std::fs::copy(source, self.place(path)).unwrap();
    }

    /// Copies a program, and the libraries that it needs.
    pub fn install(&self, program: &Path, path: &str) {
        self.copy(program, path);
        // It fails for a program that needs none.
        let needed = run(debian::command("ldd").arg(program)).unwrap_or_default();
        let unpacked = debian::path("");
        for library in needed.split_whitespace().filter(|word| word.starts_with('/')) {
            let path = library.strip_prefix(unpacked.to_str().unwrap()).unwrap_or(library);
            self.copy(Path::new(library), path);
        }
    }

    pub fn tar(&self) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        archive.follow_symlinks(false);
        archive.append_dir_all(".", self.root()).unwrap();
        archive.into_inner().unwrap()
    }
}
