//! Copies files out of a [`Tree`] within the size limit, and follows its links.

use std::collections::{BTreeMap, HashMap};

use crate::manifest::tree::{
    ENTRY_COST, Files, Node, Tree, inside, is_litter, is_manifest, join, split, submodules,
};
use crate::manifest::{Limits, Rejection, UnpackLimit};

/// As in Linux.
const MOST_LINKS: usize = 40;
const DEEPEST: usize = 100;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub(super) struct Walker<'a> {
    tree: &'a dyn Tree,
    pub budget: UnpackLimit,
    /// See [`super::Selection::is_lenient`].
    pub is_lenient: bool,
    /// What each `.gitmodules` that has been read lists.
    submodules: HashMap<String, BTreeMap<String, String>>,
    /// By the paths through which they were reached.
    pub files: Files,
}

/// Where a path leads, once its links are followed.
pub(super) enum Place {
    File { real: String, size: usize },
    Folder { real: String },
}

/// Says whether to take a file, or enter a folder, by its path within the folder that is walked.
pub(super) type Filter<'a> = &'a dyn Fn(&str, bool) -> bool;

impl<'a> Walker<'a> {
    pub fn new(tree: &'a dyn Tree, limits: &Limits) -> Self {
        let (files, submodules, is_lenient) = Default::default();
        Self { tree, budget: UnpackLimit::new(limits), is_lenient, submodules, files }
    }

    /// `None` if nothing is there. A link that cannot be followed is an error.
    pub fn find(&self, path: &str) -> Result<Option<Place>, Rejection> {
        self.find_from("", path, &mut 0)
    }

    fn find_from(
        &self,
        folder: &str,
        path: &str,
        links: &mut usize,
    ) -> Result<Option<Place>, Rejection> {
        let mut place = Place::Folder { real: folder.to_owned() };
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            let Place::Folder { real: folder } = place else { return Ok(None) };
            if name == ".." {
                if folder.is_empty() {
                    return Ok(None);
                }
                place = Place::Folder { real: split(&folder).0.to_owned() };
                continue;
            }
            let real = inside(&folder, name);
            place = match self.tree.node(&real)? {
                None => return Ok(None),
                Some(Node::File { size }) => Place::File { real, size },
                Some(Node::Folder) => Place::Folder { real },
                Some(Node::Link { target }) => self.follow(&real, &target, links)?,
            };
        }
        Ok(Some(place))
    }

    fn follow(&self, link: &str, target: &str, links: &mut usize) -> Result<Place, Rejection> {
        *links += 1;
        if *links > MOST_LINKS {
            return Err(endless(link));
        }
        let folder = split(link).0;
        let found =
            if target.starts_with('/') { None } else { self.find_from(folder, target, links)? };
        found.ok_or_else(|| {
            let why = match join(folder, target) {
                Some(_) => "leads to no file or folder; mend or remove it",
                None => "leaves the archive or repository; put what it leads to there (`tar -h`)",
            };
            Rejection::of_file(link, format!("this link {why}"))
        })
    }

    pub fn names(&mut self, real: &str) -> Result<Vec<String>, Rejection> {
        let mut names = self.tree.names(real)?;
        names.retain(|name| !is_litter(name));
        self.budget.spend(names.iter().map(|name| ENTRY_COST + real.len() + name.len()).sum())?;
        if names.is_empty() && !self.is_lenient && self.is_submodule(real)? {
            return Err(Rejection::of_file(
                real,
                "this Git submodule is empty; run `git submodule update --init --recursive`, and \
                 send its files too, which `git archive` does not",
            ));
        }
        Ok(names)
    }

    /// Of an empty folder.
    fn is_submodule(&mut self, real: &str) -> Result<bool, Rejection> {
        if self.tree.is_git_archive() && !real.is_empty() {
            return Ok(true);
        }
        for start in real.match_indices('/').map(|(at, _)| at + 1).chain([0]) {
            let (top, path) = real.split_at(start);
            let list = format!("{top}.gitmodules");
            if !self.submodules.contains_key(&list) {
                let Some(Node::File { size }) = self.tree.node(&list)? else { continue };
                self.budget.spend(size)?;
                self.submodules.insert(list.clone(), submodules(&self.tree.read(&list)?));
            }
            if self.submodules[&list].contains_key(path) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says whether there is a file at `path`.
    pub fn take_file(&mut self, path: &str) -> Result<bool, Rejection> {
        let Some(Place::File { real, size }) = self.find(path)? else { return Ok(false) };
        self.copy(path, &real, size).map(|()| true)
    }

    /// Returns the paths of the files that it has taken, within the folder.
    pub fn take_folder(&mut self, path: &str, filter: Filter) -> Result<Vec<String>, Rejection> {
        let mut taken = Vec::new();
        let Some(Place::Folder { real }) = self.find(path)? else { return Ok(taken) };
        // Each folder's path within `path`, and the real folders that lead to it, ending with its own.
        let mut pending = vec![(String::new(), vec![real])];
        while let Some((folder, trail)) = pending.pop() {
            let here = trail.last().map_or("", String::as_str);
            for name in self.names(here)? {
                let inner = inside(&folder, &name);
                self.budget.spend(inner.len())?;
                if !filter(&inner, false) && !filter(&inner, true) {
                    continue;
                }
                let found = match self.find_from(here, &name, &mut 0) {
                    Err(_) if self.is_lenient && !is_manifest(&name) => continue,
                    found => found?,
                };
                match found {
                    Some(Place::File { real, size }) if filter(&inner, false) => {
                        self.copy(&inside(path, &inner), &real, size)?;
                        taken.push(inner);
                    }
                    Some(Place::Folder { real }) if filter(&inner, true) => {
                        if trail.contains(&real) || trail.len() > DEEPEST {
                            return Err(endless(&inside(path, &inner)));
                        }
                        pending.push((inner, [&trail[..], &[real]].concat()));
                    }
                    Some(_) => {}
                    None => {
                        let why = "it cannot be read by this name; rename it";
                        return Err(Rejection::of_file(&inside(path, &inner), why));
                    }
                }
            }
        }
        taken.sort();
        Ok(taken)
    }

    fn copy(&mut self, path: &str, real: &str, size: usize) -> Result<(), Rejection> {
        if self.files.contains_key(path) {
            return Ok(());
        }
        self.budget.spend(size)?;
        let bytes = self.tree.read(real)?;
        if bytes.starts_with(LFS_POINTER) && !self.is_lenient {
            return Err(Rejection::of_file(
                path,
                "this file is in Git LFS, and only its pointer is here; commit the file itself, \
                 send it after `git lfs pull`, or list it in a chart's .helmignore",
            ));
        }
        self.files.insert(path.to_owned(), bytes);
        Ok(())
    }
}

fn endless(path: &str) -> Rejection {
    Rejection::of_file(path, "links or folders lead on from here without end; remove the link")
}
