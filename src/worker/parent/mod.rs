//! Runs a job that has children. It fetches once, and then takes the steps that [`Graph`] decides.
//!
//! It does not run all the while. Whenever a child changes its state, a worker leases the parent,
//! which reads what is new, starts the children that are due, and goes back into the queue. So a
//! restart is no special case.

mod earlier_rings;
mod fetch;
mod news;
mod overlaps;
mod report;

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use landfall_core::job::{
    Approver, Child, ChildProgress, Children, ErrorCode, Failure, Graph, Job, JobId, Lifecycle,
    ParentStep, Stopped, Transition,
};
use landfall_core::run::Error;
use landfall_core::text::count;
use landfall_engine::Report;
use landfall_store::Store;

use super::Result;
use super::context::Context;
use super::end::{self, End};

/// Each run of a parent takes time for each of its children, so a wide one lets news gather. It can
/// wait longer while there are enough at work to keep the cluster busy.
fn pause(children: &[Child]) -> Duration {
    const FOR_EACH_CHILD: Duration = Duration::from_micros(50);
    const ENOUGH_AT_WORK: u32 = 50;
    const FOR_EACH_FURTHER: Duration = Duration::from_millis(2);
    let is_at_work =
        |it: &&Child| it.is_at(ChildProgress::Planning) || it.is_at(ChildProgress::Started);
    match children.iter().filter(is_at_work).count() as u32 {
        0 => Duration::ZERO,
        at_work => (FOR_EACH_CHILD * children.len() as u32)
            .max(FOR_EACH_FURTHER * at_work.saturating_sub(ENOUGH_AT_WORK)),
    }
}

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
            match self.job.lifecycle() {
                Lifecycle::AwaitingChildren(_) | Lifecycle::AwaitingApproval => {}
                _ if self.job.is_approved() => self.begin_writing()?,
                _ => {
                    let made = Box::pin(fetch::for_children(self.context)).await?;
                    self.begin_planning()?;
                    if let Some(jobs) = made {
                        return Ok(End::HasMadeChildren(jobs));
                    }
                }
            }
            self.advance().await
        };
        match outcome.await {
            Err(error @ Error::NoRoom(_)) => Err(error),
            Err(error) => self.stop_children(error).await,
            end => end,
        }
    }

    fn begin_planning(&self) -> Result<()> {
        let message = self.report.read_job(|job| match job.children.is_empty() {
            true => "no release is to be deployed".to_owned(),
            false => format!("planning {}", report::extent(job, job.children.iter())),
        });
        Ok(self.report.enter(Transition::AwaitChildren(Children::Plans), &message)?)
    }

    fn begin_writing(&self) -> Result<()> {
        Ok(self.report.enter(Transition::AwaitChildren(Children::Rings), "writing ring by ring")?)
    }

    async fn advance(&self) -> Result<End> {
        let Self { context, store, job, report } = *self;
        if job.children.iter().all(|child| child.progress == ChildProgress::Pending) {
            fetch::record_attempts(context).await?;
        } else {
            tokio::time::sleep(pause(&job.children)).await;
        }
        let mut has_news = news::read(context).await?;
        let mut is_reviewed = report.lifecycle() != Lifecycle::AwaitingChildren(Children::Plans);
        let awaits_approval = report.lifecycle() == Lifecycle::AwaitingApproval;
        loop {
            let parent = report.job();
            let graph = Graph::of(&parent);
            match graph.next_step(is_reviewed) {
                ParentStep::Halt(halts) => self.halt(halts).await?,
                ParentStep::Conclude => {
                    return Ok(report::conclude(report, &store.jobs().children(&job.id).await?));
                }
                _ if awaits_approval => return self.await_approval_again(),
                ParentStep::Plan(due) => {
                    self.begin_planning()?;
                    return Ok(self.let_go(&graph, &due, ChildProgress::Planning));
                }
                ParentStep::Review => {
                    let children = store.jobs().children(&job.id).await?;
                    let approver = self.awaited_approver(&parent, &graph, &children)?;
                    // News that it has read may still wake it, and nobody can approve a job that is awake.
                    if has_news && approver.is_some() {
                        has_news = news::read(context).await?;
                        continue;
                    }
                    overlaps::refuse(store, &parent).await?;
                    report::publish_plan(report, &children);
                    if let Some(approver) = approver {
                        let expiry = context.worker.settings.approval_expiry.duration();
                        return Ok(End::AwaitsApproval(approver, expiry));
                    }
                    is_reviewed = true;
                }
                ParentStep::Start(due) => {
                    self.begin_writing()?;
                    let halts = earlier_rings::check(context, &parent, &graph, &due).await?;
                    if halts.is_empty() {
                        return Ok(self.let_go(&graph, &due, ChildProgress::Started));
                    }
                    self.halt(halts).await?;
                }
            }
        }
    }

    /// Who must approve the plans that wait for their turn, if anyone must. `children` are their jobs.
    fn awaited_approver(
        &self,
        parent: &Job,
        graph: &Graph,
        children: &[Job],
    ) -> Result<Option<Approver>> {
        let grant = self.context.grant()?;
        let has_plan = |child: &&Child| child.is_at(ChildProgress::Planned);
        let planned =
            HashSet::<&JobId>::from_iter(parent.children.iter().filter(has_plan).map(|it| &it.id));
        let approvers = children.iter().filter(|child| planned.contains(&child.id)).map(|child| {
            self.context.approval_policy(&grant, &child.cluster).approver(parent, child.effects())
        });
        let approver = approvers.max().flatten();
        // What was approved for the rings before `approval_from` does not hold for these.
        if graph.behind_approval().iter().any(|child| has_plan(&child)) {
            return Ok(approver.or(Some(Approver::Anyone)));
        }
        Ok(approver.filter(|approver| !parent.is_approved_by(*approver)))
    }

    /// It has been woken by a child's cancel, or because its time is up.
    fn await_approval_again(&self) -> Result<End> {
        let expiry = self.job.approval.as_ref().map(|approval| approval.expires_at);
        let left = expiry.filter(|expiry| Timestamp::now() < *expiry);
        left.map(End::StillAwaitsApproval).ok_or_else(end::not_approved)
    }

    fn let_go<'g>(
        &self,
        graph: &Graph<'g>,
        children: &[&'g Child],
        progress: ChildProgress,
    ) -> End {
        let turn_of = |child: &&'g Child| {
            let required = self
                .context
                .worker
                .clusters
                .settings(&child.cluster)
                .and_then(|it| it.require_from);
            (
                child.id.clone(),
                graph.turn_of(child, progress == ChildProgress::Started, required.as_deref()),
            )
        };
        End::AwaitsChildren(children.iter().map(turn_of).collect(), progress)
    }

    /// Those that have been started go on to their ends.
    async fn halt(&self, halts: Vec<(&Child, ErrorCode, String)>) -> Result<()> {
        let failure = |(child, code, why): &(&Child, ErrorCode, String)| {
            (child.id.clone(), Failure::new(*code, format!("halted: {why}")))
        };
        self.store.queue().cancel_all(&Vec::from_iter(halts.iter().map(failure))).await?;
        let ids = HashSet::from_iter(halts.iter().map(|(child, ..)| child.id.clone()));
        self.report.update_job(|job| job.set_progress_of(&ids, ChildProgress::Halted));
        if let Some((first, _, why)) = halts.first() {
            let what = if self.job.has_many_releases() { "job" } else { "cluster" };
            let first = Child { progress: ChildProgress::Halted, ..Child::clone(first) };
            self.report
                .announce_child(&first, &format!("halting {}: {why}", count(ids.len(), what)));
        }
        Ok(())
    }

    /// Ends a parent that is cancelled or has failed by itself, after all its children.
    async fn stop_children(&self, error: Error) -> Result<End> {
        let Self { context, store, job, report } = *self;
        let own_failure = error.failure().map(|failure| report.clean(&failure));
        let why = match error {
            Error::Cancelled(why) => *why,
            _ if own_failure.is_some() => {
                Failure::new(ErrorCode::Halted, format!("halted: job {} has failed", job.id))
            }
            other => return Err(other),
        };
        let unfinished = Vec::<JobId>::from_iter(
            store.jobs().outlines(&job.id).await?.into_iter().map(|it| it.id),
        );
        store
            .queue()
            .cancel_all(&Vec::from_iter(unfinished.iter().map(|id| (id.clone(), why.clone()))))
            .await?;
        for id in &unfinished {
            context.until_finished(id).await?;
        }
        let children = store.jobs().children(&job.id).await?;
        report::sum_up(report, &children);
        let written = report::written(job, &children);
        Ok(End::Stopped(match own_failure {
            Some(failure) => Stopped::Failed(failure.and(written)),
            None => Stopped::Cancelled(why.and(written)),
        }))
    }
}
