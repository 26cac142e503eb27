//! Reads the objects that git has fetched.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use gix_hash::{Kind, ObjectId, Prefix};
use gix_object::tree::EntryMode;
use gix_object::{Exists, Find, FindExt, TagRefIter};
use gix_odb::HeaderExt;
use landfall_core::manifest::Commit;

use crate::source::error::Error;

/// A tree or a commit of this size is not of a real repository.
const LARGEST_OBJECT: usize = 256 << 20;
const MOST_NESTED_TAGS: usize = 8;

pub struct Objects(gix_odb::Handle);

pub struct TreeEntry {
    pub name: String,
    pub mode: EntryMode,
    pub id: ObjectId,
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Fetch(format!("cannot read what git has fetched: {error}"))
}

pub fn parse_id(id: &str) -> Result<ObjectId, Error> {
    id.parse().map_err(unreadable)
}

impl Objects {
    pub fn open(repository: &Path, hash: Kind) -> Result<Self, Error> {
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(LARGEST_OBJECT),
            ..Default::default()
        };
        Ok(Self(gix_odb::at_opts(repository.join("objects"), hash, None, options)?))
    }

    /// The commit of a full or abbreviated id, which may be an annotated tag's. `None` if it has not
    /// been fetched.
    pub fn commit(&self, id: &str) -> Result<Option<Commit>, Error> {
        let Some(mut id) = self.complete(id)? else { return Ok(None) };
        let mut buffer = Vec::new();
        for _ in 0..MOST_NESTED_TAGS {
            let Some(object) = self.0.try_find(&id, &mut buffer).map_err(unreadable)? else {
                break;
            };
            if object.kind == gix_object::Kind::Tag {
                id = TagRefIter::from_bytes(object.data, id.kind())
                    .target_id()
                    .map_err(unreadable)?;
                continue;
            }
            let Some(commit) = object.try_into_commit_iter() else { break };
            let time = commit.committer().map_or(0, |committer| committer.seconds());
            return Ok(Some(Commit { id: id.to_string(), time }));
        }
        Ok(None)
    }

    fn complete(&self, id: &str) -> Result<Option<ObjectId>, Error> {
        if id.len() >= self.0.store_ref().object_hash().len_in_hex() {
            return Ok(id.parse().ok().filter(|id: &ObjectId| self.0.exists(id)));
        }
        let Ok(prefix) = Prefix::from_hex(id) else { return Ok(None) };
        let found = self.0.lookup_prefix(prefix, None).map_err(unreadable)?.transpose();
        found.map_err(|()| Error::Fetch(format!("several ids begin with {id}; give more of it")))
    }

    /// Whether `commit` is one of `tips` or an ancestor, as far as their histories are fetched.
    pub fn lead_to<'a>(
        &self,
        tips: impl IntoIterator<Item = &'a str>,
        commit: &str,
    ) -> Result<bool, Error> {
        let commit = parse_id(commit)?;
        let mut pending: VecDeque<ObjectId> =
            tips.into_iter().map(parse_id).collect::<Result<_, _>>()?;
        let (mut seen, mut buffer) = (HashSet::new(), Vec::new());
        while let Some(id) = pending.pop_front() {
            if id == commit {
                return Ok(true);
            }
            if seen.insert(id)
                && let Some(object) = self.0.try_find(&id, &mut buffer).map_err(unreadable)?
            {
                pending.extend(
                    object.try_into_commit_iter().into_iter().flat_map(|it| it.parent_ids()),
                );
            }
        }
        Ok(false)
    }

    pub fn tree_of(&self, commit: &str) -> Result<ObjectId, Error> {
        let mut buffer = Vec::new();
        let commit = self.0.find_commit_iter(&parse_id(commit)?, &mut buffer);
        commit.map_err(unreadable)?.tree_id().map_err(unreadable)
    }

    pub fn entries(&self, tree: &ObjectId) -> Result<Vec<TreeEntry>, Error> {
        let mut buffer = Vec::new();
        let entries = self.0.find_tree(tree, &mut buffer).map_err(unreadable)?.entries.into_iter();
        let owned = |entry: gix_object::tree::EntryRef| TreeEntry {
            name: entry.filename.to_string(),
            mode: entry.mode,
            id: entry.oid.to_owned(),
        };
        Ok(entries.map(owned).collect())
    }

    pub fn size(&self, blob: &ObjectId) -> Result<usize, Error> {
        Ok(self.0.header(blob).map_err(unreadable)?.size().try_into().unwrap_or(usize::MAX))
    }

    pub fn blob(&self, id: &ObjectId) -> Result<Vec<u8>, Error> {
        Ok(self.0.find_blob(id, &mut Vec::new()).map_err(unreadable)?.data.to_vec())
    }

    /// Each file of a commit in Git's order: its path, and its mode, type and id as `ls-tree` prints them.
    pub fn files(&self, commit: &str) -> Result<Vec<(String, String)>, Error> {
        const MOST_ENTRIES: usize = 2_000_000;
        let (mut files, mut count) = (Vec::new(), 0);
        let mut pending = vec![(String::new(), self.tree_of(commit)?)];
        while let Some((folder, tree)) = pending.pop() {
            for TreeEntry { name, mode, id } in self.entries(&tree)? {
                let path = landfall_core::manifest::tree::inside(&folder, &name);
                if mode.is_tree() {
                    pending.push((path, id));
                } else {
                    let kind = if mode.is_commit() { "commit" } else { "blob" };
                    files.push((path, format!("{:06o} {kind} {id}", mode.kind() as u16)));
                }
                count += 1;
            }
            if count > MOST_ENTRIES {
                return Err(Error::Fetch(format!("the commit has over {MOST_ENTRIES} files")));
            }
        }
        files.sort();
        Ok(files)
    }
}
