//! A repository's refs, and which of them a job's `ref` means.

use std::collections::BTreeMap;

use landfall_core::matching::{is_commit, short_ref_name};

use crate::source::allowed_refs::{AllowedRefs, full_names, may_be_commit};
use crate::source::error::Error;

pub struct Refs {
    /// The branch that a clone starts on.
    pub default_branch: Option<String>,
    /// By their full names, such as `refs/tags/v1`.
    tips: BTreeMap<String, Tip>,
}

#[derive(Clone)]
pub struct Tip {
    /// The commit, or an annotated tag.
    pub id: String,
    pub commit: String,
}

/// Which refs a server is asked for. It can have a hundred thousand of pull requests.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kinds {
    /// With the default one.
    Branches,
    BranchesAndTags,
    All,
}

pub enum Wanted<'a> {
    Tip(&'a Tip),
    /// A commit that one of these may lead to.
    Below(Vec<&'a Tip>),
}

impl Kinds {
    pub fn with(reference: Option<&str>) -> Self {
        match reference {
            None => Self::Branches,
            Some(name) if name.starts_with("refs/") && short_ref_name(name).is_none() => Self::All,
            Some(_) => Self::BranchesAndTags,
        }
    }

    /// Those of `git ls-remote`.
    pub fn arguments(self, url: &str) -> Vec<&str> {
        match self {
            Self::Branches => vec!["ls-remote", "--symref", "--", url, "HEAD", "refs/heads/*"],
            Self::BranchesAndTags => vec!["ls-remote", "--heads", "--tags", "--", url],
            Self::All => vec!["ls-remote", "--", url],
        }
    }
}

impl Tip {
    pub fn is(&self, id: &str) -> bool {
        self.id == id || self.commit == id
    }
}

impl Refs {
    /// Reads what `git ls-remote` prints.
    pub fn parse(listed: &str) -> Self {
        let mut refs = Self { default_branch: None, tips: BTreeMap::new() };
        for (id, name) in listed.lines().filter_map(|line| line.split_once('\t')) {
            match (id.strip_prefix("ref: "), name.strip_suffix("^{}")) {
                (Some(branch), _) if name == "HEAD" => refs.default_branch = Some(branch.into()),
                _ if !is_commit(id) => {}
                (_, Some(tag)) => {
                    refs.tips.get_mut(tag).into_iter().for_each(|tip| tip.commit = id.into());
                }
                _ => _ = refs.tips.insert(name.into(), Tip { id: id.into(), commit: id.into() }),
            }
        }
        refs
    }

    pub fn tip(&self, full_name: &str) -> Option<&Tip> {
        self.tips.get(full_name)
    }

    /// Branches come before tags.
    pub fn allowed(&self, allowed: &AllowedRefs) -> Vec<&Tip> {
        self.tips.iter().filter(|(name, _)| allowed.has_git_ref(name)).map(|(_, tip)| tip).collect()
    }

    pub fn find(&self, wanted: &str, allowed: &AllowedRefs) -> Result<Wanted<'_>, Error> {
        // A branch that is named like a commit id must not be mistaken for that commit.
        let names = if is_commit(wanted) { Vec::new() } else { full_names(wanted) };
        let existing = Vec::from_iter(names.iter().filter_map(|it| self.tips.get_key_value(it)));
        let usable = existing.iter().filter(|(name, _)| allowed.has_git_ref(name));
        match Vec::from_iter(usable)[..] {
            [(_, only)] => Ok(Wanted::Tip(only)),
            [_, _, ..] => Err(Error::Fetch(format!(
                "{wanted} is both a branch and a tag; write {}",
                names.join(" or ")
            ))),
            [] if may_be_commit(wanted) => {
                let tips = self.allowed(allowed);
                let own = tips.iter().copied().find(|tip| tip.is(wanted));
                Ok(own.map_or(Wanted::Below(tips), Wanted::Tip))
            }
            [] if !existing.is_empty() => Err(allowed.refuse(wanted).into()),
            [] => Err(Error::Fetch(format!("the repository has no branch or tag {wanted}"))),
        }
    }
}
