//! What each action does, in terms of the engine's parts.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use landfall_core::job::Role;
use landfall_core::job::{ErrorCode, Failure, Inventory, Job, ReleaseId};
use landfall_core::manifest::Manifest;
use landfall_core::object::Key;
use landfall_core::options::{
    Action, ActionSpec, DeleteSpec, PlanSpec, ReadinessSpec, RemovalSpec, Replace, RestartSpec,
    RolloutSpec, Spec, StartSpec, WaitSpec,
};
use landfall_core::plan::guards::Permissions;
use landfall_core::redact;
use landfall_core::rights::Grant;
use landfall_engine::{
    self as engine, Applier, Client, Control, Error, Observer, Past, Plan, Planner, Pruner,
    Resolver, Waiter,
};

use super::Result;
use super::admission::Admitted;
use super::child::Parent;
use super::end::End;
use super::history::{Contents, History};
use super::release::QueueFence;
use super::runner::JobRunner;
use super::take_over::add_helm_objects;

/// What every action has, once its job is admitted.
struct Actions<'a> {
    runner: &'a JobRunner<'a>,
    client: &'a Client,
    resolver: Resolver<'a>,
    job: &'a Job,
    grant: &'a Grant,
    keys: &'a [Key],
    fence: QueueFence<'a>,
    supersedes: bool,
    past: Past,
    parent: Option<Parent>,
}

/// The revision that a job makes when it begins to write.
struct NewRevision {
    release: ReleaseId,
    contents: Contents,
}

impl JobRunner<'_> {
    pub(super) async fn run_action(&self) -> Result<End> {
        let spec = Spec::of(&self.job.options)
            .map_err(|why| Error::new(ErrorCode::Internal, why.to_string()))?;
        let grant = &*self.grant()?;
        let parent = self.read_parent().await?;
        let control = Control::new(self.interrupt.clone(), spec.timeout, self.spent);
        let client = &Client::new(self.cluster(grant)?, control, self.report.clone());
        let resolver = Resolver { client: client.clone(), job: &self.job, grant };
        let Admitted { bundle, keys, supersedes } =
            match Box::pin(self.admit(&spec.action, &resolver)).await? {
                ControlFlow::Continue(admitted) => admitted,
                ControlFlow::Break(end) => return Ok(end),
            };
        for warning in &bundle.warnings {
            self.report.warn(None, warning);
        }

        if matches!(spec.action, ActionSpec::Diff(_) | ActionSpec::Rollout(_)) {
            self.report.update_job(|job| job.images = redact::images_of(&bundle.manifests));
            Box::pin(self.check_promotion(&bundle.manifests, parent.as_ref())).await?;
        }

        // A rollback knows by now which revision it restores.
        let job = &self.report.job();
        let resolver = Resolver { job, ..resolver };
        let past = self.past_if_needed(&spec.action, &bundle.manifests, &resolver).await?;
        let actions = Actions {
            runner: self,
            client,
            resolver,
            job,
            grant,
            keys: &keys,
            fence: QueueFence { runner: self, keys: &keys },
            supersedes,
            past,
            parent,
        };
        let end = match &spec.action {
            ActionSpec::Diff(spec) => actions.diff(spec, bundle.manifests).await,
            ActionSpec::Rollout(spec) => Box::pin(actions.roll_out(spec, bundle.manifests)).await,
            ActionSpec::Restart(spec) => Box::pin(actions.restart(spec)).await,
            ActionSpec::Wait(spec) => actions.wait(spec, bundle.manifests).await,
            ActionSpec::Delete(spec) => Box::pin(actions.delete(spec, bundle.manifests)).await,
        }?;
        if let (End::Succeeded, Some(notes), ActionSpec::Diff(_) | ActionSpec::Rollout(_)) =
            (&end, &bundle.notes, &spec.action)
        {
            self.report.set_notes(notes);
        }
        Ok(end)
    }
}

impl Actions<'_> {
    async fn diff(&self, spec: &PlanSpec, manifests: Vec<Manifest>) -> Result<End> {
        let mut inventory = self.inventory(spec.removal).await?;
        add_helm_objects(&mut inventory, &self.past);
        let turn = self.runner.turn_to_plan().await;
        let draft =
            Planner::new(&self.resolver, spec, &self.past).plan(manifests, inventory).await?;
        draft.publish(&self.runner.report, StartSpec::default())?;
        self.runner.end_turn_to_plan(turn).await;
        Ok(End::Succeeded)
    }

    async fn roll_out(&self, spec: &RolloutSpec, manifests: Vec<Manifest>) -> Result<End> {
        let Self { runner, job, .. } = *self;
        let planner = Planner::new(&self.resolver, &spec.plan, &self.past);
        let revision = self.new_revision(&manifests).await?;
        if spec.rollback_on_failure && !job.has_started_writing() && !self.past.is_imported() {
            runner.warn_if_no_rollback_target().await?;
        }
        let (mut inventory, stamps) =
            tokio::try_join!(self.inventory(spec.plan.removal), runner.worker.stamps(job))?;
        let from_helm = add_helm_objects(&mut inventory, &self.past);
        inventory.stamps = stamps;
        let turn = runner.turn_to_plan().await;
        let plan = if job.has_started_writing() {
            planner.resume(manifests, inventory).await?
        } else {
            planner.plan(manifests, inventory).await?.publish(&runner.report, spec.start)?
        };
        runner.end_turn_to_plan(turn).await;
        let waiter = self.waiter(&spec.readiness, spec.plan.replace);
        waiter.warn_of_unmatched_no_wait(&plan);
        if let Some(end) = self.end_before_writing(spec.start).await? {
            return Ok(end);
        }

        self.begin_revision(revision, &plan).await?;
        from_helm.into_iter().for_each(|entry| runner.report.record(entry.into()));
        self.applier(&waiter, spec, &plan).apply().await?;
        if job.may_remove() {
            self.pruner(&plan, spec.plan.removal).prune().await?;
        }
        if job.action != Action::Apply {
            engine::note_verified(&runner.report);
        }
        _ = runner.finished_plan.set(plan);
        Ok(End::Succeeded)
    }

    /// It makes no revision, since the release's manifests stay as they are.
    async fn restart(&self, RestartSpec { targets, rollout }: &RestartSpec) -> Result<End> {
        let report = &self.runner.report;
        let inventory = self.inventory(rollout.plan.removal).await?;
        let planner = Planner::new(&self.resolver, &rollout.plan, &self.past);
        let plan = if self.job.has_started_writing() {
            planner.resume_restart(inventory).await?
        } else {
            planner.plan_restart(targets, inventory).await?.publish(report, rollout.start)?
        };
        let waiter = self.waiter(&rollout.readiness, rollout.plan.replace);
        waiter.warn_of_unmatched_no_wait(&plan);
        if let Some(end) = self.end_before_writing(rollout.start).await? {
            return Ok(end);
        }

        self.applier(&waiter, rollout, &plan).apply().await?;
        engine::note_verified(report);
        Ok(End::Succeeded)
    }

    async fn wait(&self, spec: &WaitSpec, manifests: Vec<Manifest>) -> Result<End> {
        self.recall_memos(&Inventory::default()).await?;
        let waiter = self.waiter(&spec.readiness, Replace::Never);
        let observer = Observer {
            client: self.client,
            resolver: &self.resolver,
            waiter: &waiter,
            job: self.job,
            spec,
        };
        let targets = observer.find_awaited(manifests).await?;
        self.runner.allowance.resize_to(targets.size);
        observer.wait(targets).await?;
        Ok(End::Succeeded)
    }

    async fn delete(&self, spec: &DeleteSpec, manifests: Vec<Manifest>) -> Result<End> {
        let runner = self.runner;
        let revision = self.new_revision(&manifests).await?;
        let inventory = self.inventory(spec.removal).await?;
        let planner = Planner::new(&self.resolver, &spec.hooks.plan, &self.past);
        let turn = runner.turn_to_plan().await;
        let plan = if self.job.has_started_writing() {
            planner.resume_delete(&manifests, inventory).await?
        } else {
            planner
                .plan_delete(&manifests, &spec.targets, inventory)
                .await?
                .publish(&runner.report, spec.start)?
        };
        drop(manifests);
        runner.end_turn_to_plan(turn).await;
        if let Some(end) = self.end_before_writing(spec.start).await? {
            return Ok(end);
        }

        self.begin_revision(revision, &plan).await?;
        let waiter = self.waiter(&spec.hooks.readiness, Replace::Never);
        let pruner = self.pruner(&plan, spec.removal);
        self.applier(&waiter, &spec.hooks, &plan).delete(pruner.delete()).await?;
        Ok(End::Succeeded)
    }

    /// What a job with a plan must wait for before it writes, if anything.
    async fn end_before_writing(&self, spec: StartSpec) -> Result<Option<End>> {
        let Self { runner, job, .. } = *self;
        let worker = runner.worker;
        if job.has_started_writing() {
            return Ok(None);
        }
        // An automatic rollback or an expiry was approved along with the deploy that asked for it.
        let is_required = self.grant.must_await_approval(job.action) && job.role() == Role::Single;
        let pause = match &self.parent {
            Some(parent) if parent.has_opened_ring => {
                runner.check_not_overtaken(parent).await.map(|()| None)?
            }
            Some(_) => Some(End::AwaitsRing),
            None => ((spec.approval || is_required) && !job.is_approved())
                .then_some(End::AwaitsApproval),
        };
        if pause.is_some() {
            runner.warn_of_freeze().await?;
            return Ok(pause);
        }
        runner.check_still_expired().await?;
        runner.check_not_frozen().await?;
        if !self.supersedes {
            return Ok(None);
        }
        let why =
            Failure::new(ErrorCode::Superseded, format!("cancelled: superseded by job {}", job.id));
        worker.retry_store(|| worker.store.queue().cancel_older_jobs(&job.id, &why)).await?;
        // They may write once more as they stop, so the plan is made again after them.
        Ok(Some(End::Requeued("superseding the release's older jobs")))
    }

    async fn new_revision(&self, manifests: &[Manifest]) -> Result<Option<NewRevision>> {
        let release = self.runner.release_to_revise(self.grant).await?;
        Ok(release.map(|release| NewRevision { release, contents: Contents::of(manifests) }))
    }

    async fn begin_revision(&self, revision: Option<NewRevision>, plan: &Plan) -> Result<()> {
        let Some(NewRevision { release, contents }) = revision else { return Ok(()) };
        let JobRunner { worker, report, server, .. } = self.runner;
        Box::pin(self.runner.import_helm_revision(&release, &self.past)).await?;
        let snapshot =
            History { worker, job: self.job, release: &release }.snapshot(plan, contents).await?;
        let number = worker
            .retry_store(|| {
                worker.store.releases().begin_revision(self.job, &release, server, &snapshot)
            })
            .await?;
        report.update_job(|job| job.revision = Some(number));
        Ok(())
    }

    async fn inventory(&self, spec: RemovalSpec) -> Result<Inventory> {
        let inventory = self.runner.checked_inventory(self.keys, spec, self.grant).await?;
        self.recall_memos(&inventory).await?;
        Ok(inventory)
    }

    /// An object that is not the release's may be made from any other in its namespace, as a pod is.
    async fn recall_memos(&self, inventory: &Inventory) -> Result<()> {
        let JobRunner { worker, report, .. } = self.runner;
        let is_own = |key: &Key| inventory.own.contains_key(key);
        let memos = match self.job.release_id() {
            Some(release) if self.keys.iter().all(is_own) => {
                worker.retry_store(|| worker.store.memos().of_release(&release)).await?
            }
            _ => {
                let keys = self.keys.iter().chain(inventory.own.keys());
                let namespaces = keys.map(Key::namespace).chain([self.job.namespace.as_str()]);
                let namespaces = Vec::from_iter(BTreeSet::from_iter(namespaces));
                worker
                    .retry_store(|| {
                        worker.store.memos().in_namespaces(&self.job.cluster, &namespaces)
                    })
                    .await?
            }
        };
        report.recall(memos);
        Ok(())
    }

    fn waiter<'a>(&'a self, spec: &'a ReadinessSpec, replace: Replace) -> Waiter<'a> {
        let worker = self.runner.worker;
        Waiter::new(
            self.client,
            &worker.rules,
            self.job,
            spec,
            worker.settings.settle.duration(),
            replace,
        )
    }

    fn applier<'a>(
        &'a self,
        waiter: &'a Waiter<'a>,
        spec: &'a RolloutSpec,
        plan: &'a Plan,
    ) -> Applier<'a> {
        let Self { client, job, grant, .. } = *self;
        Applier { client, waiter, job, grant, spec, fence: &self.fence, plan }
    }

    fn pruner<'a>(&'a self, plan: &'a Plan, spec: RemovalSpec) -> Pruner<'a> {
        let permissions = Permissions::new(self.job, spec, self.grant);
        Pruner {
            client: self.client,
            resolver: &self.resolver,
            permissions,
            removals: &plan.removals,
            fence: &self.fence,
        }
    }
}
