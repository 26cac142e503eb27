//! Runs a job that has children. It fetches once, and then takes the steps that [`Rings`] decides.
//!
//! It does not run all the while. Whenever a child changes its state, a worker leases the parent,
//! which reads all its children, starts those that are due, and goes back into the queue. So a
//! restart is no special case.

mod report;

use std::collections::HashSet;

use futures::future::try_join_all;
use landfall_core::gate;
use landfall_core::job::{
    Child, ChildProgress, Children, ErrorCode, Failure, Job, JobId, Lifecycle, ParentStep, Rings,
    Stopped, Transition,
};
use landfall_core::manifest::Bundle;
use landfall_core::run::Error;
use landfall_core::text::{count, some_of};
use landfall_engine::Report;
use landfall_store::Store;

use super::Result;
use super::context::{Context, lost};
use super::end::End;
use super::input::InputResolver;

pub(super) struct ParentRunner<'a> {
    context: &'a Context<'a>,
    store: &'a Store,
    /// As it was leased.
    job: &'a Job,
    report: &'a Report,
}

impl<'a> ParentRunner<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, store: &context.store, job: &context.job, report: &context.report }
    }

    /// Whatever stops a parent stops its children first.
    pub async fn run(&self, may_go_on: Result<()>) -> Result<End> {
        let outcome = async {
            may_go_on?;
            if !matches!(self.job.lifecycle(), Lifecycle::AwaitingChildren(_)) {
                Box::pin(self.begin()).await?;
            }
            self.advance().await
        };
        match outcome.await {
            Err(error @ Error::NoRoom(_)) => Err(error),
            Err(error) => self.stop_children(error).await,
            end => end,
        }
    }

    /// For a parent that is new, or has just been approved.
    async fn begin(&self) -> Result<()> {
        if self.job.is_approved() {
            return self.begin_writing();
        }
        self.fetch_for_children().await?;
        let message = format!("planning in {}", count(self.job.children.len(), "cluster"));
        Ok(self.report.enter(Transition::AwaitChildren(Children::Plans), &message)?)
    }

    fn begin_writing(&self) -> Result<()> {
        Ok(self.report.enter(Transition::AwaitChildren(Children::Rings), "writing ring by ring")?)
    }

    /// So all get the same commit or revision. `from=current` is each cluster's own.
    async fn fetch_for_children(&self) -> Result<()> {
        let Self { context, store, job, report } = *self;
        let Some(mut input) = context.stored_input(&job.id).await? else { return Ok(()) };
        if !job.options.reuses_current() {
            let (grant, control) = (context.grant()?, context.control(&context.spec()?));
            let fetch = context.worker.sources.for_job(&grant, context.memory);
            let resolver = InputResolver::new(context, &fetch, &control);
            if !input.is_complete() {
                input = match store.bundles().bundle(&job.id).await? {
                    Some(Bundle::Checkout(checkout)) => resolver.of_push(&checkout).await?,
                    _ => resolver.complete().await?,
                };
            }
            resolver.fetch_remote_bases(&mut input).await?;
        }
        report.update_job(|job| job.origin = input.origin);
        Ok(())
    }

    async fn advance(&self) -> Result<End> {
        self.store.locks().listen_to_children(&self.job.id).await?;
        self.context.interrupt.check_not_cancelled()?;
        let children = self.read_children().await?;
        let mut is_reviewed =
            self.report.lifecycle() != Lifecycle::AwaitingChildren(Children::Plans);
        let let_go = |children: Vec<&Child>, progress| {
            Ok(End::AwaitsChildren(children.into_iter().cloned().collect(), progress))
        };
        loop {
            let parent = self.report.job();
            let rings = Rings::of(&parent);
            match rings.next_step(is_reviewed) {
                ParentStep::Plan(due) => return let_go(due, ChildProgress::Planning),
                ParentStep::Review => match self.review(&children)? {
                    Some(end) => return Ok(end),
                    None => is_reviewed = true,
                },
                ParentStep::Start(due) => {
                    self.begin_writing()?;
                    return let_go(due, ChildProgress::Started);
                }
                ParentStep::Halt(waiting) => {
                    self.halt(&waiting, &rings.failures()).await?;
                    return let_go(Vec::new(), ChildProgress::Started);
                }
                ParentStep::Conclude => return Ok(report::conclude(self.report, &children)),
            }
        }
    }

    /// `None` if the plans need no approval.
    fn review(&self, children: &[Job]) -> Result<Option<End>> {
        report::publish_plan(self.report, children);
        let caller_needs_approval = self.context.grant()?.must_await_approval(self.job.action);
        let needs_approval = gate::needs_approval(self.job, caller_needs_approval);
        let expiry = self.context.worker.settings.approval_expiry.duration();
        Ok(needs_approval.then_some(End::AwaitsApproval(expiry)))
    }

    /// Brings the parent's list of them up to date.
    async fn read_children(&self) -> Result<Vec<Job>> {
        let children = self.store.jobs().children(&self.job.id).await?;
        let stored = HashSet::<_>::from_iter(children.iter().map(|child| &child.id));
        if let Some(missing) = self.job.children.iter().find(|child| !stored.contains(&child.id)) {
            return Err(lost("job", &missing.id));
        }
        report::follow(self.report, &children);
        Ok(children)
    }

    /// Those that have been started go on to their ends.
    async fn halt(&self, waiting: &[&Child], failures: &[&Child]) -> Result<()> {
        let ids = Vec::from_iter(waiting.iter().map(|child| child.id.clone()));
        if ids.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "job {} has failed in {}",
            self.job.id,
            some_of(failures.iter().map(|child| &child.cluster), 5)
        );
        self.cancel_all(&ids, &Failure::new(ErrorCode::Halted, format!("halted: {cause}"))).await?;
        self.report.update_job(|job| job.set_progress_of(&ids, ChildProgress::Halted));
        self.report.announce(&format!("halting {}", count(ids.len(), "cluster")));
        Ok(())
    }

    async fn cancel_all(&self, ids: &[JobId], why: &Failure) -> Result<()> {
        try_join_all(ids.iter().map(|id| self.store.queue().cancel(id, why))).await?;
        Ok(())
    }

    /// Ends a parent that is cancelled or has failed by itself, after all its children.
    async fn stop_children(&self, error: Error) -> Result<End> {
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
        let children = try_join_all(ids.iter().map(|id| self.context.until_finished(id))).await?;
        report::follow_quietly(self.report, &children);
        let written = report::written(&children);
        Ok(End::Stopped(match own_failure {
            Some(failure) => Stopped::Failed(failure.and(written)),
            None => Stopped::Cancelled(why.and(written)),
        }))
    }
}
