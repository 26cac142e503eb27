//! A tree of files, and the paths in it: an archive, a commit, or a client's disk.

use std::collections::{BTreeMap, BTreeSet};

use super::Rejection;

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

    /// Git has no empty folders, so one in its archive stands for a submodule.
    fn is_git_archive(&self) -> bool {
        false
    }
}

pub fn total_bytes(files: &Files) -> usize {
    files.values().map(Vec::len).sum()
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

/// The deepest folder that both paths are in, or are.
pub fn common_folder<'a>(one: &'a str, other: &str) -> &'a str {
    let shared = one.split('/').zip(other.split('/')).take_while(|(a, b)| a == b);
    &one[..shared.map(|(name, _)| name.len() + 1).sum::<usize>().saturating_sub(1)]
}

/// The shortest relative path from `folder` to `path`.
pub fn way(folder: &str, path: &str) -> String {
    let common = common_folder(folder, path).len();
    let [up, down] = [folder, path].map(|it| it[common..].trim_start_matches('/'));
    format!("./{}{down}", "../".repeat(up.split_terminator('/').count()))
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

/// The URLs in a `.gitmodules` file, by the paths of their submodules.
pub fn submodules(gitmodules: &[u8]) -> BTreeMap<String, String> {
    let text = String::from_utf8_lossy(gitmodules);
    let of_section = |section: &str| {
        let setting = |wanted: &str| {
            let mut settings = section.lines().filter_map(|line| line.split_once('='));
            let (_, value) = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches('"').to_owned())
        };
        setting("path").zip(setting("url"))
    };
    text.split("[submodule").filter_map(of_section).collect()
}

/// The names in a folder of a map whose keys are paths.
pub(super) fn names_in<T>(entries: &BTreeMap<String, T>, folder: &str) -> Vec<String> {
    let names = under(entries, folder).filter_map(|(path, _)| path.split('/').next());
    BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect()
}

impl Tree for Files {
    fn node(&self, path: &str) -> Result<Option<Node>, Rejection> {
        let file = self.get(path).map(|bytes| Node::File { size: bytes.len() });
        Ok(file.or_else(|| under(self, path).next().map(|_| Node::Folder)))
    }

    fn names(&self, folder: &str) -> Result<Vec<String>, Rejection> {
        Ok(names_in(self, folder))
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, Rejection> {
        self.get(file).cloned().ok_or_else(|| Rejection::of_file(file, "there is no such file"))
    }
}
