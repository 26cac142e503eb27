//! A commit, with the submodules that have been fetched for it, as a [`Tree`].

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use gix_hash::ObjectId;
use landfall_core::manifest::Rejection;
use landfall_core::manifest::tree::{Node, Tree, inside, split, submodules};

use super::address;
use super::mirror::Snapshot;
use super::objects::{Objects, TreeEntry};
use crate::source::error::Error;

const LONGEST_LINK: usize = 4096;
const LARGEST_GITMODULES: usize = 1 << 20;

pub struct CommitTree<'a> {
    /// By the paths at which they are. The commit itself is at the top.
    snapshots: &'a BTreeMap<String, Snapshot>,
    folders: RefCell<HashMap<String, Rc<Folder<'a>>>>,
    missing: RefCell<Option<Submodule>>,
}

pub struct Submodule {
    pub path: String,
    /// `None` if `.gitmodules` does not list it.
    pub url: Option<String>,
    pub commit: String,
}

struct Folder<'a> {
    /// The path and the URL of the repository that it is in.
    top: &'a str,
    url: &'a str,
    objects: Rc<Objects>,
    entries: BTreeMap<String, TreeEntry>,
}

impl<'a> CommitTree<'a> {
    pub fn new(snapshots: &'a BTreeMap<String, Snapshot>) -> Self {
        Self { snapshots, folders: RefCell::default(), missing: RefCell::default() }
    }

    /// The submodule for whose lack a read has failed.
    pub fn missing_submodule(&self) -> Option<Submodule> {
        self.missing.take()
    }

    fn folder(&self, path: &str) -> Result<Rc<Folder<'a>>, Error> {
        if let Some(folder) = self.folders.borrow().get(path) {
            return Ok(Rc::clone(folder));
        }
        let (top, url, objects, tree) = match self.snapshots.get_key_value(path) {
            Some((top, snapshot)) => {
                let objects = snapshot.objects()?;
                let tree = objects.tree_of(&snapshot.commit.id)?;
                (top.as_str(), snapshot.url.as_str(), Rc::new(objects), tree)
            }
            None => {
                let outer = self.folder(split(path).0)?;
                (outer.top, outer.url, Rc::clone(&outer.objects), self.tree_in(&outer, path)?)
            }
        };
        let entries = objects.entries(&tree)?.into_iter().map(|it| (it.name.clone(), it)).collect();
        let folder = Rc::new(Folder { top, url, objects, entries });
        self.folders.borrow_mut().insert(path.to_owned(), Rc::clone(&folder));
        Ok(folder)
    }

    fn tree_in(&self, outer: &Folder<'_>, path: &str) -> Result<ObjectId, Error> {
        let entry = outer.entry(path)?;
        if !entry.mode.is_commit() {
            return Ok(entry.id);
        }
        let list = inside(outer.top, ".gitmodules");
        let list = match self.node(&list)? {
            Some(Node::File { size: ..LARGEST_GITMODULES }) => self.read(&list)?,
            _ => Vec::new(),
        };
        let url = submodules(&list).remove(path[outer.top.len()..].trim_start_matches('/'));
        self.missing.replace(Some(Submodule {
            path: path.to_owned(),
            url: url.map(|url| address::of_submodule(&url, outer.url)),
            commit: entry.id.to_string(),
        }));
        Err(Error::Fetch("this submodule has not been fetched".into()))
    }

    /// Runs `read` on the folder that has `path`.
    fn beside<T>(
        &self,
        path: &str,
        read: impl FnOnce(&Folder<'_>) -> Result<T, Error>,
    ) -> Result<T, Rejection> {
        self.folder(split(path).0).and_then(|folder| read(&folder)).map_err(at(path))
    }
}

fn at(path: &str) -> impl FnOnce(Error) -> Rejection {
    move |error| Rejection::of_file(path, error.to_string())
}

impl Folder<'_> {
    fn entry(&self, path: &str) -> Result<&TreeEntry, Error> {
        self.entries.get(split(path).1).ok_or_else(|| Error::Fetch("the commit lacks it".into()))
    }
}

impl Tree for CommitTree<'_> {
    fn node(&self, path: &str) -> Result<Option<Node>, Rejection> {
        self.beside(path, |folder| {
            let Ok(TreeEntry { mode, id, .. }) = folder.entry(path) else { return Ok(None) };
            if mode.is_tree() || mode.is_commit() {
                return Ok(Some(Node::Folder));
            }
            Ok(Some(match folder.objects.size(id)? {
                ..=LONGEST_LINK if mode.is_link() => {
                    Node::Link { target: String::from_utf8_lossy(&folder.objects.blob(id)?).into() }
                }
                _ if mode.is_link() => return Err(Error::Fetch("this link is too long".into())),
                size => Node::File { size },
            }))
        })
    }

    fn names(&self, folder: &str) -> Result<Vec<String>, Rejection> {
        Ok(self.folder(folder).map_err(at(folder))?.entries.keys().cloned().collect())
    }

    fn read(&self, file: &str) -> Result<Vec<u8>, Rejection> {
        self.beside(file, |folder| folder.objects.blob(&folder.entry(file)?.id))
    }
}
