//! Resolves a source and a ref to one commit or digest, and fetches its files.

use std::collections::BTreeSet;

use bytes::Bytes;
use landfall_core::job::Origin;
use landfall_core::manifest::{Input, Part, Selection};

use super::allowed_refs::{full_names, may_be_commit};
use super::download::Artifact;
use super::git::{Depth, Git, RemoteRef};
use super::{AllowedRefs, Error, Location, Named, Repository, Sources};

/// How many refs are searched for a commit that is not the tip of any. Branches come first.
const SEARCHED_REFS: usize = 500;

impl Sources {
    /// Gives `input` its files and its origin.
    pub async fn fetch(
        &self,
        named: &Named<'_>,
        reference: Option<&str>,
        input: &mut Input,
    ) -> Result<(), Error> {
        let name = format!("{}/{}", named.name, named.chart).trim_end_matches('/').to_owned();
        let mut origin = Origin {
            source: Some(name.clone()),
            reference: reference.map(str::to_owned),
            ..Origin::default()
        };
        let bytes = if let Location::Git(repository) = &named.source.location {
            self.fetch_from_git(repository, &named.source.refs, &input.selections(), &mut origin)
                .await?
        } else {
            let Artifact { archive, version, digest } =
                self.fetch_artifact(named, reference).await?;
            (origin.version, origin.digest) = (version, Some(digest));
            archive
        };
        input.parts = vec![Part { name, bytes }];
        input.origin = Some(origin);
        Ok(())
    }

    pub(super) async fn fetch_artifact(
        &self,
        Named { name, source, chart }: &Named<'_>,
        wanted: Option<&str>,
    ) -> Result<Artifact, Error> {
        match &source.location {
            Location::Helm(repository) => {
                self.downloading(repository.fetch(self, chart, wanted, &source.refs)).await
            }
            Location::Oci(registry) => {
                self.downloading(registry.fetch(self, chart, wanted, &source.refs)).await
            }
            Location::Git(_) => Err(Error::Fetch(format!(
                "the source {name} is a Git repository, and holds no packaged charts"
            ))),
        }
    }

    /// Resolves the ref of `origin`, and notes the commit there.
    async fn fetch_from_git(
        &self,
        repository: &Repository,
        allowed: &AllowedRefs,
        selections: &BTreeSet<Selection>,
        origin: &mut Origin,
    ) -> Result<Bytes, Error> {
        let git = Git::new(self, repository).await?;
        let wanted = match origin.reference.clone() {
            Some(reference) => reference,
            None => git.default_branch().await?,
        };
        origin.reference.get_or_insert_with(|| wanted.trim_start_matches("refs/heads/").to_owned());
        let (usable, others): (Vec<_>, Vec<_>) = git
            .remote_refs(&wanted)
            .await?
            .into_iter()
            .partition(|each| allowed.has_git_ref(&each.name));
        let names = full_names(&wanted);
        let is_named = |each: &&RemoteRef| names.contains(&each.name);
        // A branch that is named like a commit id must not be mistaken for that commit.
        let named = Vec::from_iter(
            usable.iter().filter(is_named).filter(|_| !landfall_core::matching::is_commit(&wanted)),
        );
        let tip = match named[..] {
            [only] => Some(only),
            [_, _, ..] => {
                return Err(Error::Fetch(format!(
                    "{wanted} is both a branch and a tag; write {}",
                    names.join(" or ")
                )));
            }
            [] if may_be_commit(&wanted) => usable.iter().find(|each| each.commit == wanted),
            [] if others.iter().any(|each| is_named(&each)) => {
                return Err(allowed.refuse(&wanted).into());
            }
            [] => {
                return Err(Error::Fetch(format!("the repository has no branch or tag {wanted}")));
            }
        };
        let key = |commit: &str| format!("{} {commit} {selections:?}", repository.url);
        if let Some((tip, cached)) =
            tip.and_then(|tip| Some((tip, self.cache.get(&key(&tip.commit))?)))
        {
            origin.commit = Some(tip.commit.clone());
            return Ok(cached.bytes);
        }

        git.init(usable.first().map_or("", |any| &any.commit)).await?;
        let commit = match tip {
            Some(tip) => {
                git.fetch(&tip.name, Depth::Tip).await?;
                // The ref may have moved since it was listed.
                git.commit(if may_be_commit(&wanted) && named.is_empty() {
                    &wanted
                } else {
                    "refs/tip"
                })
                .await?
            }
            None => {
                git.fetch_histories(usable.iter().take(SEARCHED_REFS)).await?;
                git.reachable_commit(&wanted).await?.ok_or_else(|| {
                    Error::Fetch(format!("no ref that the source allows leads to commit {wanted}"))
                })?
            }
        };
        let archive =
            self.cache.get_or_fetch(key(&commit.id), git.archive(&commit.id, selections)).await?;
        origin.commit = Some(commit.id);
        Ok(archive)
    }
}
