//! A release's past: which revision a rollback goes to, and what the release consisted of then.

use std::collections::{HashSet, VecDeque};

use landfall_core::job::{Job, ReleaseId};
use landfall_core::manifest::{Bundle, Manifest};
use landfall_core::object::{self, Key, json};
use landfall_core::options::Action;
use landfall_core::redact;
use landfall_engine::{Error, Plan};
use landfall_store::{Revision, Snapshot};
use tokio::task::block_in_place;

use super::{Result, Worker};

/// Reads a release's revisions, newest first.
pub(super) struct Walk<'a> {
    worker: &'a Worker,
    release: &'a ReleaseId,
    newest: u32,
    page: VecDeque<Revision>,
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Result<Option<Revision>> {
        if self.page.is_empty() && self.newest > 0 {
            let read = || self.worker.store.releases().revisions_from(self.release, self.newest);
            self.page = self.worker.retry_store(read).await?.into();
            self.newest = self.page.back().map_or(0, |last| last.number.saturating_sub(1));
        }
        Ok(self.page.pop_front())
    }

    /// Ends at the release's last delete, which no rollback crosses unasked.
    async fn next_since_delete(&mut self) -> Result<Option<Revision>> {
        Ok(self.next().await?.filter(|revision| !revision.is_delete))
    }
}

/// The digests of a release's manifests, in no order.
#[derive(Default)]
pub(super) struct Contents(Vec<[u8; 16]>);

impl Contents {
    pub fn of(manifests: &[Manifest]) -> Self {
        Self(manifests.iter().map(|manifest| json::digest(&manifest.without_volatile())).collect())
    }
}

/// Why a rollback is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Request,
    /// A deploy that fails without having changed the manifests is no reason to leave the version
    /// that was serving.
    FailedDeploy,
}

/// Finds the last succeeded revision that differs from the present, given revisions newest first.
struct TargetSearch {
    occasion: Occasion,
    /// The content of the newest revision.
    present: Option<String>,
    /// Whether a failure has left objects from other manifests than those of the last success.
    is_mixed: bool,
    has_passed_success: bool,
}

impl TargetSearch {
    fn new(occasion: Occasion) -> Self {
        Self { occasion, present: None, is_mixed: false, has_passed_success: false }
    }

    fn is_target(&mut self, revision: &Revision, content: &str) -> bool {
        let differs = self.present.get_or_insert_with(|| content.to_owned()) != content;
        if !revision.has_succeeded {
            self.is_mixed |= differs && !self.has_passed_success;
            return false;
        }
        self.has_passed_success = true;
        differs || self.is_mixed || self.occasion == Occasion::FailedDeploy && revision.has_waited
    }
}

pub(super) struct History<'a> {
    pub worker: &'a Worker,
    /// The job that asks.
    pub job: &'a Job,
    pub release: &'a ReleaseId,
}

impl History<'_> {
    pub(super) fn walk(&self, newest: u32) -> Walk<'_> {
        Walk { worker: self.worker, release: self.release, newest, page: VecDeque::new() }
    }

    pub(super) async fn revision(&self, number: u32) -> Result<Option<Revision>> {
        Ok(self.walk(number).next().await?.filter(|found| found.number == number))
    }

    /// The last revision, unless that is a delete.
    pub(super) async fn latest(&self) -> Result<Option<Revision>> {
        self.walk(u32::MAX).next_since_delete().await
    }

    /// The last revision that has succeeded, or if none has, the last of all.
    pub(super) async fn current(&self) -> Result<Option<Revision>> {
        let mut walk = self.walk(u32::MAX);
        let mut last = None;
        while let Some(revision) = walk.next_since_delete().await? {
            if revision.has_succeeded {
                return Ok(Some(revision));
            }
            last.get_or_insert(revision);
        }
        Ok(last)
    }

    /// Whether a revision has succeeded since the release was last deleted.
    pub(super) async fn has_served(&self) -> Result<bool> {
        Ok(self.last_success(u32::MAX).await?.is_some())
    }

    /// The revision that a rollback goes to if it names none.
    pub(super) async fn default_target(&self, occasion: Occasion) -> Result<Option<Revision>> {
        let mut walk = self.walk(u32::MAX);
        let mut search = TargetSearch::new(occasion);
        while let Some(revision) = walk.next_since_delete().await? {
            if search.is_target(&revision, &self.content(&revision).await?) {
                return Ok(Some(revision));
            }
        }
        Ok(None)
    }

    /// The last revision up to `newest` that has succeeded, with no delete after it.
    pub(super) async fn last_success(&self, newest: u32) -> Result<Option<Revision>> {
        let mut walk = self.walk(newest);
        while let Some(revision) = walk.next_since_delete().await? {
            if revision.has_succeeded {
                return Ok(Some(revision));
            }
        }
        Ok(None)
    }

    /// The newest succeeded revision after `undone`, if going to `target` would undo that too.
    pub(super) async fn other_version_since(
        &self,
        undone: &Revision,
        target: &Revision,
    ) -> Result<Option<Revision>> {
        let mut walk = self.walk(u32::MAX);
        while let Some(later) = walk.next().await?.filter(|later| later.number > undone.number) {
            if later.has_succeeded {
                let known = [self.content(undone).await?, self.content(target).await?];
                let is_other = later.is_delete || !known.contains(&self.content(&later).await?);
                return Ok(is_other.then_some(later));
            }
        }
        Ok(None)
    }

    async fn content(&self, revision: &Revision) -> Result<String> {
        if let Some(content) = &revision.content {
            return Ok(content.clone());
        }
        let bundle = if_readable(self.worker.manifests_of(&revision.job).await)?;
        Ok(bundle
            .map_or_else(|| revision.job.to_string(), |bundle| self.digest(Contents::of(&bundle))))
    }

    pub(super) fn digest(&self, Contents(mut digests): Contents) -> String {
        digests.sort_unstable();
        self.worker.keyring.digest(digests.iter().map(|digest| &digest[..]))
    }

    /// What to store with the revision that `plan` is about to make. `contents` are its bundle's.
    pub(super) async fn snapshot(&self, plan: &Plan, mut contents: Contents) -> Result<Snapshot> {
        let manifests = self.last_applied(u32::MAX, plan.leftovers()).await?;
        if self.job.action != Action::Rollback {
            contents.0.extend(Contents::of(&manifests).0);
        } else if plan.is_partial_rollback() {
            // It is like no other revision, so that the next rollback tries the same one again.
            contents.0.push(json::digest(&self.job.id));
        }
        let bundle = Bundle::from(manifests);
        let leftovers = (!bundle.known_manifests().is_empty()).then(|| self.worker.seal(&bundle));
        Ok(Snapshot {
            content: self.digest(contents),
            leftovers,
            leftovers_size: bundle.size(),
            creates_namespace: plan.creates_namespace(),
        })
    }

    /// The manifests of what the release had at a revision besides `bundle`, that revision's own.
    pub(super) async fn leftovers_at(
        &self,
        revision: &Revision,
        bundle: &[Manifest],
    ) -> Result<Vec<Manifest>> {
        if revision.content.is_some() {
            return self.stored_leftovers(revision).await;
        }
        // None were stored, so what is still in the inventory from then has to do.
        let inventory_entries = self
            .worker
            .retry_store(|| self.worker.store.inventories().entries(self.release))
            .await?;
        let older = inventory_entries.iter().filter(|entry| entry.since_revision < revision.number);
        let mut wanted: HashSet<Key> = older.map(|entry| entry.object.key()).collect();
        for manifest in bundle {
            take_key(&mut wanted, manifest, self.job);
        }
        self.last_applied(revision.number - 1, wanted).await
    }

    async fn stored_leftovers(&self, revision: &Revision) -> Result<Vec<Manifest>> {
        let stored =
            self.worker.unsealed(|| self.worker.store.bundles().leftovers(&revision.job)).await?;
        Ok(stored
            .and_then(Bundle::into_objects)
            .map(|objects| objects.manifests)
            .unwrap_or_default())
    }

    /// The manifests that were last applied for these objects, by the revision `newest` or before.
    async fn last_applied(&self, newest: u32, mut wanted: HashSet<Key>) -> Result<Vec<Manifest>> {
        // No rollback would run these again.
        wanted
            .retain(|key| !object::runs_once(key.group_kind()) || key.group_kind() == object::POD);
        let mut walk = self.walk(newest);
        let mut found = Vec::new();
        while !wanted.is_empty()
            && let Some(revision) = walk.next().await?
        {
            let applied = if_readable(self.applied_by(&revision).await)?;
            let leftovers = if_readable(self.stored_leftovers(&revision).await)?;
            let known = applied.into_iter().chain(leftovers);
            found.extend(known.filter(|manifest| take_key(&mut wanted, manifest, self.job)));
            if revision.is_complete() {
                break;
            }
        }
        Ok(found)
    }

    /// The manifests of a revision's bundle that reached the cluster.
    async fn applied_by(&self, revision: &Revision) -> Result<Vec<Manifest>> {
        if revision.is_delete {
            return Ok(Vec::new());
        }
        let mut manifests = self.worker.manifests_of(&revision.job).await?.unwrap_or_default();
        // Some will be kept apart from the Secrets whose values they have.
        block_in_place(|| redact::note_secrets(&mut manifests));
        if !revision.has_succeeded {
            let rows =
                self.worker.retry_store(|| self.worker.store.jobs().rows(&revision.job)).await?;
            let reached = rows.iter().filter(|row| row.has_reached_cluster());
            let mut keys = reached.map(|row| row.resource.object.key()).collect();
            manifests.retain(|manifest| take_key(&mut keys, manifest, self.job));
        }
        Ok(manifests)
    }
}

/// Removes a manifest's key from `keys`, and says whether it was there.
fn take_key(keys: &mut HashSet<Key>, manifest: &Manifest, job: &Job) -> bool {
    manifest.possible_keys(&job.namespace).iter().any(|key| keys.remove(key))
}

/// A damaged revision must not fail the jobs that come after it.
pub(super) fn if_readable<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(Error::Failed(_)) => Ok(T::default()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The target's position in `history`, which is oldest first. A letter is a revision's content,
    /// and `!` marks one that failed.
    fn target(history: &str, occasion: Occasion) -> Option<usize> {
        let mut search = TargetSearch::new(occasion);
        history.split(' ').collect::<Vec<_>>().into_iter().rposition(|word| {
            let revision = Revision {
                job: String::new().into(),
                number: 0,
                has_succeeded: !word.ends_with('!'),
                is_delete: false,
                has_waited: true,
                content: None,
            };
            search.is_target(&revision, word.trim_end_matches('!'))
        })
    }

    #[test]
    fn a_rollback_goes_to_the_last_success_that_differs_from_the_present() {
        for (history, expected) in [
            ("a b", Some(0)),
            ("a b b b", Some(0)),
            ("a b c!", Some(1)),
            ("a b! c", Some(0)),
            ("a a", None),
            ("a! b", None),
        ] {
            assert_eq!(target(history, Occasion::Request), expected, "{history}");
        }
    }

    #[test]
    fn a_success_is_restored_if_a_later_failure_has_left_other_objects() {
        assert_eq!(target("a b c! b!", Occasion::Request), Some(1));
    }

    #[test]
    fn a_failed_deploy_of_the_same_manifests_does_not_leave_the_serving_version() {
        assert_eq!(target("a b b!", Occasion::FailedDeploy), Some(1));
        assert_eq!(target("a b b!", Occasion::Request), Some(0));
    }
}
