//! Reads tar and zip archives into memory, and writes them. Nothing in them can name a place outside the archive.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};
use tar::EntryType;

use super::tree::{ENTRY_COST, Files, Node, Tree, is_litter, join, names_in, split, under, way};
use super::{Limits, Rejection, UnpackLimit};
use crate::matching::is_commit;

#[derive(Default)]
pub struct Archive {
    /// By their paths.
    entries: BTreeMap<String, Entry>,
    /// Whether its comment is a commit's id, as `git archive` writes it.
    names_commit: bool,
}

enum Entry {
    File(Vec<u8>),
    Link(String),
    /// Only an empty one has to be listed.
    Folder,
}

impl Tree for Archive {
    fn node(&self, path: &str) -> Result<Option<Node>, Rejection> {
        Ok(match self.entries.get(path) {
            // A file or link that entries are stored through would hide them.
            _ if under(&self.entries, path).next().is_some() => Some(Node::Folder),
            Some(Entry::File(bytes)) => Some(Node::File { size: bytes.len() }),
            Some(Entry::Link(target)) => Some(Node::Link { target: target.clone() }),
            Some(Entry::Folder) => Some(Node::Folder),
            None => None,
        })
    }

    fn names(&self, folder: &str) -> Result<Vec<String>, Rejection> {
        Ok(names_in(&self.entries, folder))
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, Rejection> {
        match self.entries.get(file) {
            Some(Entry::File(bytes)) => Ok(bytes.clone()),
            _ => Err(Rejection::of_file(file, "it is no file of the archive")),
        }
    }

    fn is_git_archive(&self) -> bool {
        self.names_commit
    }
}

impl Archive {
    /// Reads a tar or zip archive, gzipped or not.
    pub fn open(name: &str, bytes: &[u8], limits: &Limits) -> Result<Self, Rejection> {
        if is_gzip(bytes) {
            let inflated = inflate(name, bytes, &mut UnpackLimit::new(limits))?;
            return unpack(name, &inflated, &mut UnpackLimit::new(limits));
        }
        unpack(name, bytes, &mut UnpackLimit::new(limits))
    }
}

/// A tar archive with no timestamps, so that the same files always give the same bytes.
pub fn pack<'a>(
    files: impl IntoIterator<Item = (impl AsRef<str>, &'a Vec<u8>)>,
) -> Result<Vec<u8>, Rejection> {
    let mut archive = tar::Builder::new(Vec::new());
    let unfit = |path: &str| Rejection::of_file(path, "no archive can hold this name; rename it");
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        let path = path.as_ref();
        archive.append_data(&mut header, path, &bytes[..]).map_err(|_| unfit(path))?;
    }
    archive.into_inner().map_err(|_| unfit("the archive"))
}

pub fn gzip(bytes: &[u8], level: Compression) -> Vec<u8> {
    let mut zipped = Vec::new();
    let mut encoder = GzEncoder::new(bytes, level);
    encoder.read_to_end(&mut zipped).expect("memory can be read");
    zipped
}

pub(super) fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06")
}

pub(super) fn is_archive(bytes: &[u8]) -> bool {
    // Text could have "ustar" at this offset by chance, but only a tar header also has NUL bytes.
    let is_tar = bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0);
    is_zip(bytes)
        || is_tar
        || bytes.get(..1024).is_some_and(|start| start.iter().all(|byte| *byte == 0))
}

pub(super) fn inflate(
    name: &str,
    bytes: &[u8],
    budget: &mut UnpackLimit,
) -> Result<Vec<u8>, Rejection> {
    read_within(name, MultiGzDecoder::new(bytes), budget)
}

fn read_within(
    name: &str,
    reader: impl Read,
    budget: &mut UnpackLimit,
) -> Result<Vec<u8>, Rejection> {
    let mut bytes = Vec::new();
    let most = (budget.left as u64).saturating_add(1);
    reader.take(most).read_to_end(&mut bytes).map_err(|error| damaged(name, &error))?;
    budget.spend(bytes.len()).map(|()| bytes)
}

/// Leaves out the libraries' own messages, which can quote the archive's bytes.
fn damaged(name: &str, error: &std::io::Error) -> Rejection {
    let how =
        if error.kind() == std::io::ErrorKind::UnexpectedEof { "cut short" } else { "damaged" };
    Rejection::of_file(
        name,
        format!("the archive is {how}; send it with `curl --data-binary`, not `-d`"),
    )
}

pub(super) fn unpack(
    name: &str,
    bytes: &[u8],
    budget: &mut UnpackLimit,
) -> Result<Archive, Rejection> {
    let mut unpacker = Unpacker { name, budget, entries: BTreeMap::new(), names_commit: false };
    if is_zip(bytes) { unpacker.zip(bytes) } else { unpacker.tar(bytes) }?;
    let Unpacker { mut entries, names_commit, .. } = unpacker;
    // An empty folder matters only if it is a submodule that was left out.
    if !names_commit && entries.keys().all(|path| split(path).1 != ".gitmodules") {
        entries.retain(|_, entry| !matches!(entry, Entry::Folder));
    }
    Ok(Archive { entries, names_commit })
}

fn is_commit_id(comment: &[u8]) -> bool {
    str::from_utf8(comment).is_ok_and(is_commit)
}

/// The files of every packaged chart among `files`, at any depth, under the package's path.
pub fn unpack_nested(files: &Files, limits: &Limits) -> Result<Files, Rejection> {
    fn descend(
        files: &Files,
        prefix: &str,
        depth: usize,
        budget: &mut UnpackLimit,
        found: &mut Files,
    ) -> Result<(), Rejection> {
        for (path, bytes) in
            files.iter().filter(|(path, _)| path.ends_with(".tgz") && path.contains("charts/"))
        {
            let name = format!("{prefix}{path}");
            if depth == 0 {
                return Err(Rejection::of_file(&name, "packaged charts nest too deep"));
            }
            let inner = every_entry(&name, &inflate(&name, bytes, budget)?, budget)?;
            descend(&inner, &format!("{name}/"), depth - 1, budget, found)?;
            found.extend(inner.into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
        }
        Ok(())
    }
    let mut found = Files::new();
    descend(files, "", 8, &mut UnpackLimit::new(limits), &mut found).map(|()| found)
}

/// Reads a tar as Helm does, which skips no entry, whatever its name or type.
fn every_entry(name: &str, bytes: &[u8], budget: &mut UnpackLimit) -> Result<Files, Rejection> {
    let mut files = Files::new();
    let mut archive = tar::Archive::new(bytes);
    for (index, entry) in archive.entries().map_err(|error| damaged(name, &error))?.enumerate() {
        let entry = entry.map_err(|error| damaged(name, &error))?;
        let raw = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        budget.spend(ENTRY_COST + raw.len())?;
        let path = join("", &raw)
            .ok_or_else(|| Rejection::of_file(name, "a path in it leaves its folder"))?;
        let path = if files.contains_key(&path) { format!("{index}/{path}") } else { path };
        files.insert(path, read_within(name, entry, budget)?);
    }
    Ok(files)
}

struct Unpacker<'a> {
    name: &'a str,
    budget: &'a mut UnpackLimit,
    entries: BTreeMap<String, Entry>,
    names_commit: bool,
}

impl Unpacker<'_> {
    fn tar(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let name = self.name;
        // Only the missing end marker reveals a tar that was truncated between two files.
        let marker =
            bytes.len().checked_sub(1024).filter(|end| bytes[*end..].iter().all(|byte| *byte == 0));
        marker.ok_or_else(|| damaged(name, &std::io::ErrorKind::UnexpectedEof.into()))?;
        let mut archive = tar::Archive::new(bytes);
        for entry in archive.entries().map_err(|error| damaged(name, &error))? {
            let entry = entry.map_err(|error| damaged(name, &error))?;
            let Some(path) = self.admit(&String::from_utf8_lossy(&entry.path_bytes()))? else {
                continue;
            };
            let target =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(path, entry)?
                }
                EntryType::Symlink => self.add(path, Entry::Link(target)),
                EntryType::Link => self.add(
                    path.clone(),
                    Entry::Link(way(split(&path).0, target.trim_start_matches("./"))),
                ),
                EntryType::Directory => self.add(path, Entry::Folder),
                EntryType::XGlobalHeader => {
                    let header = read_within(name, entry, self.budget)?;
                    self.names_commit = tar::PaxExtensions::new(&header)
                        .flatten()
                        .any(|it| it.key_bytes() == b"comment" && is_commit_id(it.value_bytes()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn zip(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let name = self.name;
        let unreadable = |error: zip::result::ZipError| match error {
            zip::result::ZipError::Io(error) => damaged(name, &error),
            other => Rejection::of_file(name, format!("the zip archive cannot be read: {other}")),
        };
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        self.names_commit = is_commit_id(archive.comment());
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(unreadable)?;
            // macOS writes UTF-8 names without saying so.
            let path = match str::from_utf8(entry.name_raw()) {
                Ok(path) => path.to_owned(),
                Err(_) => entry.name().map_err(unreadable)?.into_owned(),
            };
            let Some(path) = self.admit(&path)? else { continue };
            if entry.is_symlink() {
                let target = read_within(name, entry, self.budget)?;
                self.add(path, Entry::Link(String::from_utf8_lossy(&target).into_owned()));
            } else {
                self.file(path, entry)?;
            }
        }
        Ok(())
    }

    /// An entry's clean path, or `None` if nothing more is to be done for it.
    fn admit(&mut self, raw: &str) -> Result<Option<String>, Rejection> {
        self.budget.spend(ENTRY_COST + raw.len())?;
        let path = join("", raw).ok_or_else(|| {
            Rejection::of_file(
                raw,
                "this path leaves the archive's folder; make the archive with relative paths \
                 (`tar -C DIR .`)",
            )
        })?;
        if path.is_empty() || path.split('/').any(is_litter) {
            return Ok(None);
        }
        if raw.ends_with(['/', '\\']) {
            self.add(path, Entry::Folder);
            return Ok(None);
        }
        Ok(Some(path))
    }

    fn file(&mut self, path: String, content: impl Read) -> Result<(), Rejection> {
        let bytes = read_within(self.name, content, self.budget)?;
        self.add(path, Entry::File(bytes));
        Ok(())
    }

    fn add(&mut self, path: String, entry: Entry) {
        self.entries.insert(path, entry);
    }
}
