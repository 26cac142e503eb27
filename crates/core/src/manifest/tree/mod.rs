//! Takes what a job needs out of a tree of files: an archive, a commit, or a folder on a client's disk.
//!
//! All three go through [`gather`], so a folder gives the same objects however it is sent. What a
//! job needs and cannot get is an error. Left out, its objects would be pruned.

mod gather;
mod helmignore;
mod walker;

use std::collections::BTreeMap;

use super::Rejection;

pub use gather::{Gathered, Selection, Tool, gather, has_folder};
pub use helmignore::chart_files;

/// Regular files by their clean relative path. Links have been replaced by copies.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Counted against the size limit for each entry, so that a flood of empty files is bounded too.
pub(super) const ENTRY_COST: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    File { size: usize },
    Folder,
    Link { target: String },
}

/// Its paths are clean and relative, and have no link on their way. The top is `""`.
pub trait Tree {
    fn node(&self, path: &str) -> Result<Option<Node>, Rejection>;
    fn names(&self, folder: &str) -> Result<Vec<String>, Rejection>;
    fn read(&self, file: &str) -> Result<Vec<u8>, Rejection>;
}

/// Resolves `path` against the folder `base`. `None` if it is absolute or climbs out.
pub fn join(base: &str, path: &str) -> Option<String> {
    if path.starts_with(['/', '\\']) || path.get(1..2) == Some(":") || path.contains('\0') {
        return None;
    }
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            part => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// The path of `name` in `folder`, both of which are clean.
pub fn inside(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        [folder, name].concat()
    } else {
        format!("{folder}/{name}")
    }
}

/// A path's folder and its last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The relative path that leads from `folder` to `path`.
pub fn way(folder: &str, path: &str) -> String {
    format!("./{}{path}", "../".repeat(folder.split_terminator('/').count()))
}

/// What is in a folder, by the paths inside it.
pub fn under<'a, T>(
    files: &'a BTreeMap<String, T>,
    folder: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> + use<'a, T> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let from_prefix = files.range(prefix.clone()..);
    from_prefix.map_while(move |(path, bytes)| Some((path.strip_prefix(&prefix)?, bytes)))
}

pub fn is_manifest(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// What Git and macOS leave among a person's files.
pub(super) fn is_litter(name: &str) -> bool {
    name.starts_with("._") || matches!(name, "__MACOSX" | ".DS_Store" | ".git")
}

/// The URL that a `.gitmodules` file gives for the submodule at `path`.
pub fn submodule_url(gitmodules: &[u8], path: &str) -> Option<String> {
    let text = String::from_utf8_lossy(gitmodules);
    text.split("[submodule").find_map(|section| {
        let setting = |wanted: &str| {
            let mut settings = section.lines().filter_map(|line| line.split_once('='));
            let (_, value) = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches('"'))
        };
        (setting("path")? == path).then(|| setting("url").map(str::to_owned))?
    })
}
