//! What each action does, in terms of the engine's parts.

use std::ops::ControlFlow;

use landfall_core::forecast::Siblings;
use landfall_core::gate::Facts;
use landfall_core::job::Inventory;
use landfall_core::manifest::Manifest;
use landfall_core::object::Key;
use landfall_core::options::{
    DeleteSpec, PlanSpec, ReadinessSpec, RemovalSpec, Replace, RestartSpec, RolloutSpec, StartSpec,
    WaitSpec,
};
use landfall_core::plan::guards::Permissions;
use landfall_engine as engine;
use landfall_engine::{
    Applier, Foresight, Observer, Past, Plan, Planner, Pruner, Resolver, Waiter,
};

use super::inventory::{self, QueueFence};
use super::revision::NewRevision;
use super::whereabouts::{self, Located};
use super::{digests, gate, past};
use crate::worker::context::Context;
use crate::worker::end::End;
use crate::worker::memory::{LONGEST_WAIT_AS_LARGE_WORK, while_planning};
use crate::worker::{Result, automatic_rollback};

pub(super) struct Steps<'a> {
    pub context: &'a Context<'a>,
    /// Its job is as the admission has left it.
    pub resolver: &'a Resolver<'a>,
    pub past: Past,
    pub fence: QueueFence<'a>,
    pub keys: &'a [Key],
}

impl Steps<'_> {
    pub async fn diff(
        &self,
        spec: &PlanSpec,
        manifests: Vec<Manifest>,
        facts: Facts,
    ) -> Result<End> {
        let mut inventory = self.inventory(spec.removal).await?;
        past::add_helm_objects(&mut inventory, &self.past);
        let planner = self.planner(spec, None);
        let plan = async {
            planner
                .plan(manifests, inventory)
                .await?
                .publish(&self.context.report, StartSpec::default())
        };
        let (context, grant) = (self.context, self.resolver.grant);
        let plan = while_planning(context, Box::pin(plan)).await?;
        let mut verified = Box::pin(digests::verified_before(context, &facts)).await?;
        if let Some(how) = Box::pin(digests::moved_tag(context, grant, &plan, &mut verified)).await
        {
            context.report.warn(None, &how);
        }
        Ok(End::Succeeded)
    }

    pub async fn roll_out(
        &self,
        spec: &RolloutSpec,
        manifests: Vec<Manifest>,
        mut facts: Facts,
    ) -> Result<End> {
        let (context, job) = (self.context, self.resolver.job);
        let revision = NewRevision::of(context, self.resolver.grant, &manifests).await?;
        if spec.rollback_on_failure && !job.has_started_writing() && !self.past.is_imported() {
            automatic_rollback::warn_if_no_target(context).await?;
        }
        let (mut inventory, stamps) =
            tokio::try_join!(self.inventory(spec.plan.removal), inventory::stamps(context))?;
        let from_helm = past::add_helm_objects(&mut inventory, &self.past);
        inventory.stamps = stamps;

        let verifies_now = job.action.verifies() && !facts.awaits_go_ahead(job);
        let planner = self.planner(&spec.plan, Some(&spec.readiness)).watching_ahead(verifies_now);
        let plan = async {
            if job.has_started_writing() {
                return planner.resume(manifests, inventory).await;
            }
            planner.plan(manifests, inventory).await?.publish(&context.report, spec.start)
        };
        let plan = while_planning(context, Box::pin(plan)).await?;
        let mut verified = Box::pin(digests::verified_before(context, &facts)).await?;
        facts.moved_tag =
            Box::pin(digests::moved_tag(context, self.resolver.grant, &plan, &mut verified)).await;
        let waiter = self.waiter(&spec.readiness, spec.plan.replace).held_to(&verified);
        waiter.warn_of_unmatched_no_wait(&plan);
        let located = match self.pass_gate(facts).await? {
            ControlFlow::Continue(located) => located,
            ControlFlow::Break(end) => return Ok(end),
        };
        if let Some((revision, located)) = revision.zip(located) {
            Box::pin(revision.begin(context, located, &plan, &self.past)).await?;
        }
        from_helm.into_iter().for_each(|entry| context.report.record(entry.into()));
        self.applier(&waiter, spec, &plan).apply().await?;
        if job.may_remove() {
            self.pruner(&plan, spec.plan.removal).prune().await?;
        }
        if job.action.verifies() {
            engine::note_verified(&context.report);
        }
        Ok(End::Succeeded)
    }

    /// It makes no revision, since the release's manifests stay as they are.
    pub async fn restart(
        &self,
        RestartSpec { targets, rollout }: &RestartSpec,
        facts: Facts,
    ) -> Result<End> {
        let report = &self.context.report;
        let inventory = self.inventory(rollout.plan.removal).await?;
        let planner = self.planner(&rollout.plan, Some(&rollout.readiness));
        let plan = if self.resolver.job.has_started_writing() {
            planner.resume_restart(inventory).await?
        } else {
            planner.plan_restart(targets, inventory).await?.publish(report, rollout.start)?
        };
        let waiter = self.waiter(&rollout.readiness, rollout.plan.replace);
        waiter.warn_of_unmatched_no_wait(&plan);
        if let ControlFlow::Break(end) = self.pass_gate(facts).await? {
            return Ok(end);
        }

        self.applier(&waiter, rollout, &plan).apply().await?;
        engine::note_verified(report);
        Ok(End::Succeeded)
    }

    pub async fn wait(&self, spec: &WaitSpec, manifests: Vec<Manifest>) -> Result<End> {
        inventory::recall_memos(self.context, self.keys, &Inventory::default()).await?;
        let (resolver, waiter) = (self.resolver, &self.waiter(&spec.readiness, Replace::Never));
        let observer = Observer { resolver, waiter, spec };
        let targets = observer.find_awaited(manifests).await?;
        self.context.memory.resize_to(targets.size);
        observer.wait(targets).await?;
        Ok(End::Succeeded)
    }

    pub async fn delete(
        &self,
        spec: &DeleteSpec,
        manifests: Vec<Manifest>,
        facts: Facts,
    ) -> Result<End> {
        let context = self.context;
        let revision = NewRevision::of(context, self.resolver.grant, &manifests).await?;
        let inventory = self.inventory(spec.removal).await?;
        let planner = self.planner(&spec.hooks.plan, Some(&spec.hooks.readiness));
        let plan = async {
            if self.resolver.job.has_started_writing() {
                return planner.resume_delete(&manifests, inventory).await;
            }
            let draft = planner.plan_delete(&manifests, &spec.targets, inventory).await?;
            draft.publish(&context.report, spec.start)
        };
        let plan = while_planning(context, Box::pin(plan)).await?;
        drop(manifests);
        let located = match self.pass_gate(facts).await? {
            ControlFlow::Continue(located) => located,
            ControlFlow::Break(end) => return Ok(end),
        };
        if let Some((revision, located)) = revision.zip(located) {
            Box::pin(revision.begin(context, located, &plan, &self.past)).await?;
        }
        let waiter = self.waiter(&spec.hooks.readiness, Replace::Never);
        let pruner = self.pruner(&plan, spec.removal);
        self.applier(&waiter, &spec.hooks, &plan).delete(pruner.delete()).await?;
        Ok(End::Succeeded)
    }

    /// Continues with where the release is, if the job has one and has yet to write.
    async fn pass_gate(&self, facts: Facts) -> Result<ControlFlow<End, Option<Located>>> {
        let Resolver { client, job, .. } = self.resolver;
        let mut located = None;
        if job.release.is_some() && !job.has_started_writing() {
            located = Some(whereabouts::locate(self.context, client).await?);
        }
        Ok(gate::pass(self.context, facts)
            .await?
            .map_or(ControlFlow::Continue(located), ControlFlow::Break))
    }

    async fn inventory(&self, spec: RemovalSpec) -> Result<Inventory> {
        let inventory =
            inventory::checked(self.context, self.keys, spec, self.resolver.grant).await?;
        inventory::recall_memos(self.context, self.keys, &inventory).await?;
        Ok(inventory)
    }

    fn planner<'a>(
        &'a self,
        spec: &'a PlanSpec,
        readiness: Option<&'a ReadinessSpec>,
    ) -> Planner<'a> {
        let Context { worker, memory, turn, .. } = self.context;
        let siblings = match turn.as_ref().filter(|turn| turn.has_siblings) {
            Some(turn) if turn.may_write => Siblings::AtWork,
            Some(_) => Siblings::ToCome,
            None => Siblings::None,
        };
        let fetch = worker.sources.for_job(self.resolver.grant, memory);
        let longest_wait = memory.plans_as_large_work().then_some(LONGEST_WAIT_AS_LARGE_WORK);
        let foresight = Foresight { fetch, siblings, readiness, longest_wait };
        Planner::new(self.resolver, spec, &self.past, foresight)
    }

    fn waiter<'a>(&'a self, spec: &'a ReadinessSpec, replace: Replace) -> Waiter<'a> {
        let (Resolver { client, job, .. }, worker) = (self.resolver, self.context.worker);
        Waiter::new(client, &worker.rules, job, spec, worker.settings.settle.duration(), replace)
    }

    fn applier<'a>(
        &'a self,
        waiter: &'a Waiter<'a>,
        spec: &'a RolloutSpec,
        plan: &'a Plan,
    ) -> Applier<'a> {
        let Resolver { client, job, grant } = self.resolver;
        Applier { client, waiter, job, grant, spec, fence: &self.fence, plan }
    }

    fn pruner<'a>(&'a self, plan: &'a Plan, spec: RemovalSpec) -> Pruner<'a> {
        let resolver = self.resolver;
        let permissions = Permissions::new(resolver.job, spec, resolver.grant);
        Pruner { resolver, permissions, removals: &plan.removals, fence: &self.fence }
    }
}
