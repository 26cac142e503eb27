//! `from=current` after a failed deploy, when the release is no longer all of one revision.

use landfall_core::job::{Change, ErrorCode, Job, JobId, ReleaseId, Row};
use landfall_core::manifest::{ImageOverrides, Input, Lineage, Objects};
use landfall_core::object::json;
use landfall_core::options::Action;
use landfall_engine::Error;
use landfall_store::Revision;

use super::Result;
use super::history::{Contents, if_readable};
use super::runner::JobRunner;

impl JobRunner<'_> {
    /// Building `own` on the job `current` must not quietly undo what a later deploy has written.
    pub(super) async fn check_undoes_no_later_deploy(
        &self,
        own: &Input,
        current: &Job,
    ) -> Result<()> {
        let (Some(release), Some(number)) = (current.release_id(), current.revision) else {
            return Ok(());
        };
        let Some(later) = self.last_to_write_after(&release, number).await? else { return Ok(()) };
        let jobs = [&current.id, &later.job];
        if self.gives_same_input(own, jobs).await?
            || self.gives_same_objects(own, &release, jobs).await?
        {
            return Ok(());
        }
        let (from, failed) = (format!("from={}/{release}", release.cluster), later.number);
        let why = format!(
            "revision {failed} did not succeed, and building on revision {number} undoes what it has written; \
             pass {from}@{failed} to keep that, or {from}@{number} to undo it"
        );
        match self.job.action {
            Action::Deploy | Action::Apply => return Err(Error::new(ErrorCode::NotVerified, why)),
            Action::Diff => self.report.warn(None, &why),
            Action::Wait | Action::Delete | Action::Rollback | Action::Restart => {}
        }
        Ok(())
    }

    async fn last_to_write_after(
        &self,
        release: &ReleaseId,
        number: u32,
    ) -> Result<Option<Revision>> {
        let worker = self.worker;
        let has_written = |row: &Row| {
            let resource = &row.resource;
            resource.hook.is_none()
                && resource.change.is_some_and(Change::writes)
                && row.has_reached_cluster()
        };
        let history = self.history(release);
        let mut walk = history.walk(u32::MAX);
        while let Some(later) = walk.next().await?.filter(|later| later.number > number) {
            let rows = worker.retry_store(|| worker.store.jobs().rows(&later.job)).await;
            if if_readable(rows)?.iter().any(has_written) {
                return Ok(Some(later));
            }
        }
        Ok(None)
    }

    /// As when `own` corrects the very value or image with which the later job has failed.
    async fn gives_same_input(&self, own: &Input, jobs: [&JobId; 2]) -> Result<bool> {
        let mut digests = Vec::new();
        for job in jobs {
            let earlier = if_readable(self.worker.reusable_input(job).await)?;
            let input = own.clone().on_top_of(earlier, Lineage::SameRelease);
            digests.push(json::digest(&Input { origin: None, ..input }));
        }
        Ok(digests[0] == digests[1])
    }

    /// As when the later job had other files, but they differ only in an image that `own` sets.
    async fn gives_same_objects(
        &self,
        own: &Input,
        release: &ReleaseId,
        jobs: [&JobId; 2],
    ) -> Result<bool> {
        if own.has_values() || own.path.is_some() {
            return Ok(false);
        }
        let mut digests = Vec::new();
        for job in jobs {
            let manifests = if_readable(self.worker.manifests_of(job).await)?.unwrap_or_default();
            let mut objects = Objects { manifests, ..Objects::default() };
            ImageOverrides::new(&own.images).apply(&mut objects);
            digests.push(self.history(release).digest(Contents::of(&objects.manifests)));
        }
        Ok(digests[0] == digests[1])
    }
}
