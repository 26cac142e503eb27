//! Reads tar and zip archives into memory. Nothing in them can name a place outside the archive.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::{Limits, Rejection, UnpackLimit};

/// Regular files by their clean relative path. Links have been replaced by copies.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Counted against the size limit for each entry, so that a flood of empty files is bounded too.
const ENTRY_COST: usize = 1024;

/// The longest chain of links that is followed.
const LINK_ROUNDS: usize = 8;

pub fn is_manifest(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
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

/// The files of a folder, with their paths inside it.
pub fn under<'a>(
    files: &'a Files,
    folder: &str,
) -> impl Iterator<Item = (&'a str, &'a Vec<u8>)> + use<'a> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let from_prefix = files.range(prefix.clone()..);
    from_prefix.map_while(move |(path, bytes)| Some((path.strip_prefix(&prefix)?, bytes)))
}

pub(super) fn unpack(
    name: &str,
    bytes: &[u8],
    budget: &mut UnpackLimit,
) -> Result<Files, Rejection> {
    let mut unpacker = Unpacker { name, budget, files: Files::new(), links: Vec::new() };
    if is_zip(bytes) { unpacker.zip(bytes) } else { unpacker.tar(bytes) }?;
    unpacker.copy_links()?;
    Ok(unpacker.files)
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
    files: Files,
    /// Each link's path and the path that it leads to.
    links: Vec<(String, String)>,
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
                EntryType::Symlink => self.link(&path, parent(&path), &target)?,
                EntryType::Link => self.link(&path, "", &target)?,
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
                self.link(&path, parent(&path), &String::from_utf8_lossy(&target))?;
            } else {
                self.file(path, entry)?;
            }
        }
        Ok(())
    }

    /// An entry's clean path, or `None` for a folder and for clutter such as `.git` and
    /// `.DS_Store`.
    fn admit(&mut self, raw: &str) -> Result<Option<String>, Rejection> {
        self.budget.spend(ENTRY_COST + raw.len())?;
        let path = join("", raw).ok_or_else(|| {
            Rejection::of_file(
                raw,
                "this path leaves the archive's folder; make the archive with relative paths \
                 (`tar -C DIR .`)",
            )
        })?;
        let litter = |part: &str| {
            part.starts_with("._") || matches!(part, "__MACOSX" | ".DS_Store" | ".git")
        };
        let wanted =
            !path.is_empty() && !raw.ends_with(['/', '\\']) && !path.split('/').any(litter);
        Ok(wanted.then_some(path))
    }

    fn file(&mut self, path: String, content: impl Read) -> Result<(), Rejection> {
        let bytes = read_within(self.name, content, self.budget)?;
        self.files.insert(path, bytes);
        Ok(())
    }

    fn link(&mut self, path: &str, base: &str, target: &str) -> Result<(), Rejection> {
        let target = join(base, target).ok_or_else(|| {
            Rejection::of_file(
                path,
                "this link leaves the archive's folder; archive the file itself (`tar -h`)",
            )
        })?;
        if target.is_empty() || path == target || path.starts_with(&format!("{target}/")) {
            return Err(Rejection::of_file(
                path,
                "this link leads to itself or to a folder that holds it; remove it",
            ));
        }
        self.links.push((path.to_owned(), target));
        Ok(())
    }

    fn copy_links(&mut self) -> Result<(), Rejection> {
        for _ in 0..LINK_ROUNDS {
            let mut copies = Files::new();
            for (link, target) in &self.links {
                let file = self.files.get(target).map(|bytes| (link.clone(), bytes));
                let folder = under(&self.files, target)
                    .map(|(path, bytes)| (format!("{link}/{path}"), bytes));
                for (path, bytes) in file
                    .into_iter()
                    .chain(folder)
                    .filter(|(path, _)| !self.files.contains_key(path))
                {
                    self.budget.spend(ENTRY_COST + path.len() + bytes.len())?;
                    copies.insert(path, bytes.clone());
                }
            }
            if copies.is_empty() {
                // Skipping a manifest would prune its objects.
                let dangles = |link: &&String| is_manifest(link) && !self.files.contains_key(*link);
                return match self.links.iter().map(|(link, _)| link).find(dangles) {
                    Some(link) => {
                        Err(Rejection::of_file(link, "this link leads to no file in the archive"))
                    }
                    None => Ok(()),
                };
            }
            self.files.append(&mut copies);
        }
        Err(Rejection::of_file(self.name, "the archive's links lead to one another without end"))
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
