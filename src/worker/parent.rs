//! A job for rings. It fetches once, has every cluster planned, and then lets them write in order.
//!
//! Each time that a child changes its state, the parent is leased, reads all its children, acts on
//! what it finds, and is a row again. So a restart is no special case.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use landfall_core::job::{
    Child, ChildProgress, Children, ErrorCode, Failure, Job, JobId, Lifecycle, Rings, Stopped,
    Transition,
};
use landfall_core::manifest::Bundle;
use landfall_core::options::Spec;
use landfall_core::text::{count, some_of};
use landfall_engine::{Client, Control, Error, Renderer, Report, Resolver};

use super::children::ChildJobs;
use super::end::End;
use super::runner::JobRunner;
use super::{Result, ring_report};

/// The children that a parent is about to let plan, or write.
pub(super) struct NextChildren {
    children: Vec<Child>,
    progress: ChildProgress,
}

impl NextChildren {
    fn end<'a>(children: impl IntoIterator<Item = &'a Child>, progress: ChildProgress) -> End {
        End::Starts(ChildJobs::Rings(Self {
            children: children.into_iter().cloned().collect(),
            progress,
        }))
    }

    /// Notes in the parent that they have been let go on, and returns their ids.
    pub fn start(self, parent: &Report) -> Vec<JobId> {
        let ids = Vec::from_iter(self.children.iter().map(|child| child.id.clone()));
        set_progress(parent, &ids, self.progress);
        if let (Some(first), ChildProgress::Started) = (self.children.first(), self.progress) {
            let clusters = some_of(self.children.iter().map(|child| &child.cluster), 20);
            parent.announce(&format!("ring {}: starting {clusters}", first.ring));
        }
        ids
    }
}

fn set_progress(parent: &Report, ids: &[JobId], progress: ChildProgress) {
    parent.update_job(|job| {
        job.children
            .iter_mut()
            .filter(|child| ids.contains(&child.id))
            .for_each(|child| child.progress = progress);
    });
}

fn wait_for_news() -> End {
    NextChildren::end([], ChildProgress::Started)
}

impl JobRunner<'_> {
    /// For a parent that is new, or has just been approved.
    pub(super) async fn begin_rings(&self) -> Result<End> {
        if self.job.is_approved() {
            self.open_first_ring()?;
        } else {
            self.resolve_input().await?;
            let message = format!("planning in {}", count(self.job.children.len(), "cluster"));
            self.report.enter(Transition::AwaitChildren(Children::Plans), &message)?;
        }
        self.advance_rings().await
    }

    fn open_first_ring(&self) -> Result<()> {
        Ok(self.report.enter(Transition::AwaitChildren(Children::Rings), "writing ring by ring")?)
    }

    /// Fetches for all children, so that all get the same commit or revision. `from=current` is
    /// each cluster's own.
    async fn resolve_input(&self) -> Result<()> {
        let Self { worker, job, .. } = self;
        let Some(mut input) = worker.input_of(&job.id).await? else { return Ok(()) };

        if !input.is_complete() && !job.options.reuses_current() {
            let grant = &*self.grant()?;
            let spec = Spec::of(&job.options)
                .map_err(|why| Error::new(ErrorCode::Internal, why.to_string()))?;
            // A fetch asks nothing of a cluster, so any will do.
            let cluster =
                job.children.iter().find_map(|child| worker.clusters.get(&child.cluster, None));
            let cluster = cluster.ok_or_else(|| {
                Error::new(ErrorCode::ClusterChanged, "none of its clusters is configured any more")
            })?;
            let client = &Client::new(
                cluster,
                Control::new(self.interrupt.clone(), spec.timeout, self.spent),
                self.report.clone(),
            );
            let resolver = &Resolver { client: client.clone(), job, grant };
            let renderer = Renderer { client, resolver, sources: &worker.sources, job };
            input = match self.load_bundle().await? {
                Bundle::Checkout(checkout) => self.input_of_push(&checkout, &renderer).await?,
                _ => self.complete_input(&renderer).await?,
            };
        }
        self.report.update_job(|job| job.origin = input.origin);
        Ok(())
    }

    pub(super) async fn advance_rings(&self) -> Result<End> {
        let Self { worker, job, report, .. } = self;
        worker.retry_store(|| worker.store.locks().listen_to_children(&job.id)).await?;
        self.check_not_cancelled()?;
        let children = self.read_children().await?;
        if report.lifecycle() == Lifecycle::AwaitingChildren(Children::Plans)
            && let Some(end) = self.end_while_planning(&children)?
        {
            return Ok(end);
        }

        let parent = report.job();
        let rings = Rings::of(&parent);
        if parent.children.iter().all(|child| child.state.is_finished()) {
            return Ok(ring_report::conclude(report, &children));
        }
        if rings.must_halt() {
            self.halt(&parent, &rings.failures()).await?;
            return Ok(wait_for_news());
        }
        self.open_first_ring()?;
        Ok(NextChildren::end(rings.due(), ChildProgress::Started))
    }

    /// `None` once all that remains is to write, or to halt.
    fn end_while_planning(&self, children: &[Job]) -> Result<Option<End>> {
        let parent = self.report.job();
        let at = |progress| parent.children.iter().filter(move |child| child.is_at(progress));
        if at(ChildProgress::Pending).chain(at(ChildProgress::Planning)).next().is_some() {
            return Ok(Some(NextChildren::end(
                at(ChildProgress::Pending),
                ChildProgress::Planning,
            )));
        }
        if Rings::of(&parent).must_halt() {
            return Ok(None);
        }
        ring_report::publish_plan(&self.report, children);
        let needs_approval = parent.options.approval == Some(true)
            || self.grant()?.must_await_approval(parent.action);
        Ok(needs_approval.then_some(End::AwaitsApproval))
    }

    /// Brings the parent's list of them up to date.
    async fn read_children(&self) -> Result<Vec<Job>> {
        let children =
            self.worker.retry_store(|| self.worker.store.jobs().children(&self.job.id)).await?;
        let stored = BTreeSet::from_iter(children.iter().map(|child| child.id.as_str()));
        if let Some(lost) =
            self.job.children.iter().find(|child| !stored.contains(child.id.as_str()))
        {
            return Err(Error::new(
                ErrorCode::Internal,
                format!("its job {} is no longer stored", lost.id),
            ));
        }
        ring_report::follow(&self.report, &children);
        Ok(children)
    }

    /// Those that have been started go on to their ends.
    async fn halt(&self, parent: &Job, failures: &[&Child]) -> Result<()> {
        let waiting = parent.children.iter().filter(|child| child.is_at(ChildProgress::Planned));
        let ids = Vec::from_iter(waiting.map(|child| child.id.clone()));
        if ids.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "job {} has failed in {}",
            parent.id,
            some_of(failures.iter().map(|child| &child.cluster), 5)
        );
        self.cancel_all(&ids, &Failure::new(ErrorCode::Halted, format!("halted: {cause}"))).await?;
        set_progress(&self.report, &ids, ChildProgress::Halted);
        self.report.announce(&format!("halting {}", count(ids.len(), "cluster")));
        Ok(())
    }

    async fn cancel_all(&self, ids: &[JobId], why: &Failure) -> Result<()> {
        let worker = self.worker;
        try_join_all(
            ids.iter().map(|id| worker.retry_store(|| worker.store.queue().cancel(id, why))),
        )
        .await
        .map(drop)
    }

    /// Ends a parent that is cancelled or has failed by itself, after all its children.
    pub(super) async fn stop_children(&self, error: Error) -> Result<End> {
        let own_failure = error.failure().map(|failure| self.report.clean(&failure));
        let why = match error {
            Error::Cancelled(why) => *why,
            _ if own_failure.is_some() => {
                Failure::new(ErrorCode::Halted, format!("halted: job {} has failed", self.job.id))
            }
            other => return Err(other),
        };
        let ids = Vec::from_iter(self.job.children.iter().map(|child| child.id.clone()));
        self.cancel_all(&ids, &why).await?;
        let children = try_join_all(ids.iter().map(|id| self.until_finished(id))).await?;
        ring_report::follow_quietly(&self.report, &children);
        let written = ring_report::written(&children);
        Ok(End::Stopped(match own_failure {
            Some(failure) => Stopped::Failed(failure.and(written)),
            None => Stopped::Cancelled(why.and(written)),
        }))
    }
}
