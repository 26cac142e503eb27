//! Completes a job's input from a source, a push or an earlier job. That is done once, and stored.

use landfall_core::job::{ErrorCode, Job, JobId, Origin, ReleaseId};
use landfall_core::manifest::{Checkout, Input, Lineage, Part};
use landfall_core::options::Reuse;
use landfall_core::rights::Grant;
use landfall_engine::{Error, Renderer};

use super::Result;
use super::reuse::Reach;
use super::runner::JobRunner;

fn not_found(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::NotFound, why)
}

impl JobRunner<'_> {
    pub(super) async fn complete_input(&self, renderer: &Renderer<'_>) -> Result<Input> {
        let missing =
            || Error::new(ErrorCode::Internal, "the stored input is missing; submit the job again");
        let own = self.worker.input_of(&self.job.id).await?;
        let is_stored = own.is_some();
        let stored = match self.job.parent() {
            Some(parent) if !is_stored => self.worker.input_of(parent).await?,
            _ => own,
        };
        let mut input = Input { clusters: self.job.clusters(), ..stored.ok_or_else(missing)? };
        if input.is_complete() {
            if !is_stored {
                self.store_input(&input).await?;
            }
            return Ok(input);
        }
        let options = &self.job.options;
        match (&options.source, options.from.as_deref().and_then(|from| from.parse().ok())) {
            (Some(source), _) => {
                renderer.fetch(source, options.reference.as_deref(), &mut input).await?
            }
            (None, Some(reuse)) => input = self.on_top_of_earlier(input, reuse, renderer).await?,
            (None, None) => return Err(missing()),
        }
        self.store_input(&input).await?;
        Ok(input)
    }

    pub(super) async fn input_of_push(
        &self,
        checkout: &Checkout,
        renderer: &Renderer<'_>,
    ) -> Result<Input> {
        // A push that an earlier version has queued has none.
        let stored = self.worker.input_of(&self.job.id).await?;
        let mut input = stored.unwrap_or_else(|| {
            Input::take_from(&mut self.job.options.clone(), self.job.clusters())
        });
        let target = checkout.target.as_ref().unwrap_or(&checkout.repository);
        let store = &self.worker.store;
        // The queue orders a webhook's jobs, but not those that supersede, so another may get in between.
        let (archive, commit) = loop {
            let last = self.worker.retry_store(|| store.webhooks().head(target)).await?;
            let (archive, commit) = renderer.fetch_push(checkout, last.as_ref(), &input).await?;
            if self
                .worker
                .retry_store(|| store.webhooks().move_head(target, last.as_ref(), &commit))
                .await?
            {
                break (archive, commit);
            }
        };
        input.parts = vec![Part { name: checkout.repository.clone(), bytes: archive }];
        input.origin =
            Some(Origin { commit: Some(commit.id), ..self.job.origin.clone().unwrap_or_default() });
        self.store_input(&input).await?;
        Ok(input)
    }

    pub(super) async fn store_input(&self, input: &Input) -> Result<()> {
        let sealed = self.worker.seal(input);
        self.worker
            .retry_store(|| self.worker.store.bundles().replace_input(&self.job.id, &sealed))
            .await
    }

    async fn on_top_of_earlier(
        &self,
        own: Input,
        reuse: Reuse,
        renderer: &Renderer<'_>,
    ) -> Result<Input> {
        let grant = renderer.resolver.grant;
        let asks_for_current =
            matches!(reuse, Reuse::Current | Reuse::Release { revision: None, .. });
        let job = self.reused_job(reuse, grant).await?;
        self.check_is_promotable(&job)?;
        let earlier = self.worker.reusable_input(&job.id).await?;
        if !earlier.is_complete() {
            return Err(not_found(format!("job {} has no manifests to reuse", job.id)));
        }
        let opens_it =
            (own.has_values() || own.path.is_some()) && !self.is_open_to(&earlier, grant);
        if opens_it {
            grant.check_add_to_stored_values(self.job.action)?;
        }
        let reach =
            if opens_it && !self.is_same_place(&job) { Reach::Everything } else { Reach::Objects };
        self.worker.check_may_reuse(&job, grant, reach).await?;

        if asks_for_current && job.release_id() == self.job.release_id() {
            self.check_undoes_no_later_deploy(&own, &job).await?;
        }

        let stored_files = earlier.selections();
        let lineage =
            if self.is_same_place(&job) { Lineage::SameRelease } else { Lineage::OtherRelease };
        if lineage == Lineage::OtherRelease {
            self.warn_of_inherited_settings(&own, &earlier, &job);
        }
        let mut input = own.on_top_of(earlier, lineage);
        let selects_other_files = !input
            .selections()
            .iter()
            .all(|wanted| stored_files.iter().any(|stored| stored.includes(wanted)));
        let origin = Origin { from: Some(job.id), ..input.origin.take().unwrap_or_default() };
        // Only what the earlier job needed of its commit is stored.
        if let (Some(source), Some(commit)) = (&origin.source, &origin.commit)
            && selects_other_files
            && self.worker.sources.catalog().sources.contains_key(source)
        {
            renderer.fetch(source, Some(commit), &mut input).await?;
        }
        Ok(Input { origin: Some(origin), ..input })
    }

    /// Whether the caller could fetch all of an input by itself.
    fn is_open_to(&self, input: &Input, grant: &Grant) -> bool {
        let catalog = self.worker.sources.catalog();
        let source = input
            .origin
            .as_ref()
            .and_then(|origin| catalog.find(origin.source.as_ref()?, grant).ok());
        input.values.is_empty()
            && input.assignments.is_empty()
            && source.is_some_and(|source| source.check_use(grant, None).is_ok())
    }

    /// A caller needs no right to read in order to reuse its own jobs, or those of the release that it deploys.
    async fn reused_job(&self, reuse: Reuse, grant: &Grant) -> Result<Job> {
        const PURPOSE: &str = "reusing the input of another release";
        let own_release = self.job.release_id();
        let id = match reuse {
            Reuse::Job(id) => id.into(),
            Reuse::Current => {
                self.job_of_revision(
                    own_release
                        .as_ref()
                        .ok_or_else(|| not_found("`from=current` needs `release`"))?,
                    None,
                )
                .await?
            }
            Reuse::Release { cluster, namespace, name, revision } => {
                let release = ReleaseId { cluster, namespace, name };
                if Some(&release) != own_release.as_ref() {
                    grant.check_read(PURPOSE)?;
                    grant.check_place(&release.cluster, &release.namespace)?;
                }
                self.job_of_revision(&release, revision).await?
            }
        };
        let job = self.worker.stored_job(&id, &grant.scope).await?;
        let job = job.ok_or_else(|| not_found("`from` names no job that the caller can see"))?;
        if job.created_by != grant.caller
            && (own_release.is_none() || job.release_id() != own_release)
        {
            grant.check_read(PURPOSE)?;
        }
        Ok(job)
    }

    async fn job_of_revision(&self, release: &ReleaseId, number: Option<u32>) -> Result<JobId> {
        let history = self.history(release);
        let absent = || {
            "no revision, or has been deleted; check its cluster and namespace, or deploy its manifests first".to_owned()
        };
        let revision = match number {
            Some(number) => history
                .revision(number)
                .await?
                .filter(|revision| !revision.is_delete)
                .ok_or_else(|| format!("no revision {number} with manifests on record")),
            None if Some(release) == self.job.release_id().as_ref() => {
                history.current().await?.ok_or_else(absent)
            }
            // If its last deploy has failed, that must not quietly promote the one before.
            None => history.latest().await?.ok_or_else(absent),
        };
        revision
            .map(|revision| revision.job)
            .map_err(|why| not_found(format!("the release {release} has {why}")))
    }
}
