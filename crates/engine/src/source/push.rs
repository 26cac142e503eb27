//! Fetches the commit of a push, unless deploying it would put an older commit over a newer one.
//! Forges send their webhooks late, twice and out of order.

use bytes::Bytes;
use landfall_core::manifest::{Checkout, Commit, Input};

use super::git::{Depth, Git};
use super::{Error, Repository, Sources};

pub enum Fetched {
    Archive(Bytes, Commit),
    /// The commit must not be deployed, for this reason.
    Outdated(String),
}

/// The files of a commit.
pub struct Tree {
    pub committed_at: i64,
    pub is_tip: bool,
    /// Each one's path, and its mode and id.
    pub files: Vec<(String, String)>,
}

impl Sources {
    /// `last` is the newest commit that the webhook has accepted.
    pub async fn fetch_push(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
        input: &Input,
    ) -> Result<Fetched, Error> {
        let Checkout { repository, reference, commit: pushed, .. } = checkout;
        let repository = self.webhook_repository(repository)?;
        let git = Git::new(self, &repository).await?;
        git.init(pushed).await?;
        git.fetch(reference, Depth::Tip).await?;
        let is_branch = reference.starts_with("refs/heads/");
        let is_tip = git.is_tip(pushed).await?;
        // The tip of a branch is never outdated, even after a force push.
        let last = if is_tip && is_branch { None } else { last };
        let mut history = Vec::new();
        if !is_tip || last.is_some() {
            git.fetch(reference, Depth::All).await?;
            history = git.history().await?;
        }
        let is_reachable = is_tip || is_branch && history.contains(pushed);
        if !is_reachable {
            return Ok(Fetched::Outdated(format!(
                "{reference} does not lead to commit {pushed} any more"
            )));
        }
        let commit = git.commit(pushed).await?;
        if let Some(last) = last
            && is_older(&commit, last, &history)
        {
            let why = format!(
                "commit {} is older than {}, which was taken up before it",
                commit.id, last.id
            );
            return Ok(Fetched::Outdated(why));
        }
        Ok(Fetched::Archive(git.archive(&commit.id, &input.selections()).await?, commit))
    }

    /// The commit that a branch of a webhook's repository is at.
    pub async fn tip_of(&self, webhook: &str, branch: &str) -> Result<Option<String>, Error> {
        let repository = self.webhook_repository(webhook)?;
        let refs = Git::new(self, &repository).await?.remote_refs(branch).await?;
        Ok(refs.into_iter().find(|each| each.name == branch).map(|each| each.commit))
    }

    pub async fn tree_of(
        &self,
        webhook: &str,
        reference: &str,
        commit: &str,
    ) -> Result<Tree, Error> {
        let repository = self.webhook_repository(webhook)?;
        let git = Git::new(self, &repository).await?;
        git.init(commit).await?;
        git.fetch(reference, Depth::Tip).await?;
        let is_tip = git.is_tip(commit).await?;
        if !is_tip {
            git.fetch(reference, Depth::All).await?;
        }
        Ok(Tree {
            committed_at: git.commit(commit).await?.time,
            is_tip,
            files: git.tree(commit).await?,
        })
    }

    fn webhook_repository(&self, name: &str) -> Result<Repository, Error> {
        self.catalog()
            .webhook_repositories
            .get(name)
            .cloned()
            .ok_or_else(|| Error::UnknownRepository(name.to_owned()))
    }
}

/// `history` has children before their parents, and `commit` among them.
fn is_older(commit: &Commit, last: &Commit, history: &[String]) -> bool {
    if commit.id == last.id {
        return false;
    }
    match history.iter().position(|id| *id == last.id) {
        Some(position) => !history[..position].contains(&commit.id),
        // `last` is not in the fetched history: the two have diverged, or `commit` is an older tag.
        // The commit times decide.
        None => commit.time <= last.time,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(id: &str, time: i64) -> Commit {
        Commit { id: id.into(), time }
    }

    #[test]
    fn ancestry_decides_which_commit_is_older_whatever_their_clocks_say() {
        let history = ["child", "parent"].map(String::from);
        let (child, parent) = (commit("child", 1), commit("parent", 9));
        assert!(is_older(&parent, &child, &history));
        assert!(!is_older(&child, &parent, &history));
        assert!(!is_older(&child, &child, &history));
    }

    #[test]
    fn of_two_unrelated_commits_the_later_one_wins() {
        let history = ["v2".to_owned()];
        assert!(is_older(&commit("v2", 5), &commit("v3", 6), &history));
        assert!(!is_older(&commit("v2", 5), &commit("v1", 4), &history));
    }
}
