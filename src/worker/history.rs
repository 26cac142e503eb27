//! A release's past: which revision a rollback goes to, and what the release consisted of then.

use std::collections::{HashSet, VecDeque};

use super::Worker;
use super::runner::{JobRunner, Result};
use crate::engine::{Error, Plan, Run};
use crate::job::{Action, Job, ReleaseId};
use crate::manifest::{Bundle, Manifest};
use crate::object::{self, Key, json};
use crate::store::{Revision, Snapshot};

/// Reads a release's revisions, newest first.
struct Walk<'a> {
    worker: &'a Worker,
    release: &'a ReleaseId,
    newest: u32,
    page: VecDeque<Revision>,
}

impl Walk<'_> {
    async fn next(&mut self) -> Result<Option<Revision>> {
        if self.page.is_empty() && self.newest > 0 {
            let read = || self.worker.store.revisions_from(self.release, self.newest);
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

impl JobRunner<'_> {
    fn walk<'a>(&'a self, release: &'a ReleaseId, newest: u32) -> Walk<'a> {
        Walk { worker: self.worker, release, newest, page: VecDeque::new() }
    }

    pub(super) async fn revision(
        &self,
        release: &ReleaseId,
        number: u32,
    ) -> Result<Option<Revision>> {
        Ok(self.walk(release, number).next().await?.filter(|found| found.number == number))
    }

    /// Whether a revision has succeeded since the release was last deleted.
    pub(super) async fn has_served(&self, release: &ReleaseId) -> Result<bool> {
        let mut walk = self.walk(release, u32::MAX);
        while let Some(revision) = walk.next_since_delete().await? {
            if revision.has_succeeded {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The last succeeded revision that differs from the present.
    ///
    /// A deploy that fails without having changed the manifests is no reason to leave the version
    /// that was serving, so the rollback `after_failure` goes to that.
    pub(super) async fn default_target(
        &self,
        release: &ReleaseId,
        after_failure: bool,
    ) -> Result<Option<Revision>> {
        let (mut walk, mut present) = (self.walk(release, u32::MAX), None);
        // Whether a failure has left objects from other manifests than those of the last success.
        let (mut is_mixed, mut has_passed_success) = (false, false);
        while let Some(revision) = walk.next_since_delete().await? {
            let content = self.content(&revision).await?;
            let differs = *present.get_or_insert_with(|| content.clone()) != content;
            if !revision.has_succeeded {
                is_mixed |= differs && !has_passed_success;
            } else if differs || is_mixed || after_failure && revision.has_waited {
                return Ok(Some(revision));
            } else {
                has_passed_success = true;
            }
        }
        Ok(None)
    }

    async fn content(&self, revision: &Revision) -> Result<String> {
        if let Some(content) = &revision.content {
            return Ok(content.clone());
        }
        let bundle = if_readable(self.manifests_of(&revision.job).await)?;
        Ok(bundle
            .map_or_else(|| revision.job.to_string(), |bundle| self.digest(Contents::of(&bundle))))
    }

    fn digest(&self, Contents(mut digests): Contents) -> String {
        digests.sort_unstable();
        self.worker.keyring.digest(digests.iter().map(|digest| &digest[..]))
    }

    /// What to store with the revision that `plan` is about to make. `contents` are its bundle's.
    pub(super) async fn snapshot(
        &self,
        release: &ReleaseId,
        run: &Run,
        plan: &Plan,
        mut contents: Contents,
    ) -> Result<Snapshot> {
        let manifests = self.last_applied(release, u32::MAX, run.leftovers(plan)).await?;
        if self.job.action != Action::Rollback {
            contents.0.extend(Contents::of(&manifests).0);
        } else if run.is_partial_rollback() {
            // It is like no other revision, so that the next rollback tries the same one again.
            contents.0.push(json::digest(&self.job.id));
        }
        let bundle = Bundle::from(manifests);
        let leftovers = (!bundle.known_manifests().is_empty()).then(|| self.seal(&bundle));
        Ok(Snapshot { content: self.digest(contents), leftovers, leftovers_size: bundle.size() })
    }

    /// The manifests of what the release had at a revision besides `bundle`, that revision's own.
    pub(super) async fn leftovers_at(
        &self,
        release: &ReleaseId,
        revision: &Revision,
        bundle: &[Manifest],
    ) -> Result<Vec<Manifest>> {
        if revision.content.is_some() {
            return self.stored_leftovers(revision).await;
        }
        // None were stored, so what is still on record from then has to do.
        let inventory_entries =
            self.worker.retry_store(|| self.worker.store.inventory_entries(release)).await?;
        let older = inventory_entries.iter().filter(|entry| entry.since_revision < revision.number);
        let mut wanted: HashSet<Key> = older.map(|entry| entry.object.key()).collect();
        for manifest in bundle {
            take_key(&mut wanted, manifest, &self.job);
        }
        self.last_applied(release, revision.number - 1, wanted).await
    }

    async fn stored_leftovers(&self, revision: &Revision) -> Result<Vec<Manifest>> {
        let stored = self.unsealed(|| self.worker.store.leftovers(&revision.job)).await?;
        Ok(stored
            .and_then(Bundle::into_objects)
            .map(|objects| objects.manifests)
            .unwrap_or_default())
    }

    /// The manifests that were last applied for these objects, by the revision `newest` or before.
    async fn last_applied(
        &self,
        release: &ReleaseId,
        newest: u32,
        mut wanted: HashSet<Key>,
    ) -> Result<Vec<Manifest>> {
        // No rollback would run these again.
        wanted
            .retain(|key| !object::runs_once(key.group_kind()) || key.group_kind() == object::POD);
        let (mut walk, mut found) = (self.walk(release, newest), Vec::new());
        while !wanted.is_empty()
            && let Some(revision) = walk.next().await?
        {
            let applied = if_readable(self.applied_by(&revision).await)?;
            let leftovers = if_readable(self.stored_leftovers(&revision).await)?;
            let known = applied.into_iter().chain(leftovers);
            found.extend(known.filter(|manifest| take_key(&mut wanted, manifest, &self.job)));
            if revision.has_succeeded && revision.content.is_some() {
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
        let mut manifests = self.manifests_of(&revision.job).await?.unwrap_or_default();
        if !revision.has_succeeded {
            let rows = self
                .worker
                .retry_store(|| self.worker.store.rows(&revision.job, &self.worker.keyring))
                .await?;
            let reached = rows
                .iter()
                .filter(|row| row.checkpoint.applied.is_some() || row.checkpoint.written);
            let mut keys = reached.map(|row| row.resource.object.key()).collect();
            manifests.retain(|manifest| take_key(&mut keys, manifest, &self.job));
        }
        Ok(manifests)
    }
}

/// Removes a manifest's key from `keys`, and says whether it was there.
fn take_key(keys: &mut HashSet<Key>, manifest: &Manifest, job: &Job) -> bool {
    manifest.possible_keys(&job.namespace).iter().any(|key| keys.remove(key))
}

/// A damaged revision must not fail the jobs that come after it.
fn if_readable<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(Error::Failed(_)) => Ok(T::default()),
        other => other,
    }
}
