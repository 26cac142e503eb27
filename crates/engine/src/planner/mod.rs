//! The diff phase: decides what to do about every object, and writes nothing.
//!
//! A planner returns a [`Draft`], which becomes a [`Plan`] when it is published to the job's report.

mod answers;
mod autoscalers;
mod differ;
mod draft;
mod dry_run;
mod early_dry_runs;
mod early_watches;
mod findings;
mod foresight;
mod helm;
mod hooks;
mod new_pods;
mod old_settings;
mod owner_references;
mod ownership;
mod pairs;
mod plan;
mod prune;
mod removals;
mod replace;
mod restart;
mod rollback;
mod rounds;
mod rows;
mod secrets;
mod step;
mod steps;
mod update;

use landfall_core::job::{Change, Failure, Inventory, Preparation, Row, Transition};
use landfall_core::manifest::Manifest;
use landfall_core::options::{PlanSpec, TargetSpec};
use landfall_core::plan::BundleDependencies;

use super::{Client, Past, Resolver, Result};
use new_pods::RestartPlanner;
use removals::RemovalPlanner;
use rounds::diff_all;
use rows::PlannedRow;
use secrets::mask_live_secrets;

pub use draft::Draft;
pub use foresight::Foresight;
pub(super) use plan::Delete;
pub use plan::{Plan, Removals};
pub use rollback::without_removed_by_others;
pub(super) use step::Step;

/// Plans any job but a wait.
pub struct Planner<'a> {
    resolver: Resolver<'a>,
    removals: RemovalPlanner<'a>,
    spec: &'a PlanSpec,
    past: &'a Past,
    foresight: Foresight<'a>,
    watches_ahead: bool,
}

impl<'a> Planner<'a> {
    pub fn new(
        resolver: &Resolver<'a>,
        spec: &'a PlanSpec,
        past: &'a Past,
        foresight: Foresight<'a>,
    ) -> Self {
        let removals = RemovalPlanner::new(resolver, spec.removal);
        Self {
            resolver: resolver.for_reads(),
            removals,
            spec,
            past,
            foresight,
            watches_ahead: false,
        }
    }

    /// For a job that goes straight on to verify: the watches for that are opened beside the plan.
    pub fn watching_ahead(self, watches_ahead: bool) -> Self {
        Self { watches_ahead, ..self }
    }

    pub async fn plan(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Draft> {
        let Self { resolver, spec, past, .. } = self;
        let Resolver { client, job, .. } = resolver;
        begin_diff(client)?;
        client.report.mask_bundle(&manifests);
        let earlier = client.report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(manifests, inventory, &earlier).await?;
        let mut failures = diff_all(resolver, spec, &mut plan, &[]).await?;
        let removals = prune::plan_prune(resolver, &self.removals, spec, &plan).await?;
        let mut ownerless =
            owner_references::refuse_lost_owners(resolver, &plan.steps, &removals).await?;
        ownerless.retain(|(index, _)| failures.iter().all(|(failed, _)| failed != index));
        failures.extend(ownerless);
        let deletes_any =
            removals.iter().any(|(row, _)| row.resource.change == Some(Change::Delete));
        let failures =
            rollback::skip_what_cannot_go_back(job.action, &mut plan.steps, deletes_any, failures);
        if failures.is_empty() {
            restart::warn_of_unread_settings(client, &plan.steps).await?;
        }

        let mut planned = rows::of_steps(resolver, spec.replace, &mut plan, failures);
        planned.extend(removals);
        helm::warn_of_helm_record(resolver, &plan, past.helm.as_ref()).await?;
        let draft = self.draft(plan, planned).await?;
        rollback::warn_of_what_stays(&client.report, &draft.plan.steps);
        hooks::warn_of_missing_tests(&client.report, spec, &draft.plan.steps);
        rows::warn_of_uncompared(&client.report, &draft.plan.steps);
        Ok(draft)
    }

    /// Plans `action=delete`: the release's delete hooks, and the deletes between them.
    ///
    /// `manifests` name objects to delete. The hooks are those of the release's stored revision, so a
    /// caller who may only delete cannot run anything of its own.
    pub async fn plan_delete(
        &self,
        manifests: &[Manifest],
        targets: &TargetSpec,
        inventory: Inventory,
    ) -> Result<Draft> {
        let Self { resolver, spec, past, .. } = self;
        let client = &resolver.client;
        begin_diff(client)?;
        client.report.mask_bundle(manifests.iter().chain(&past.manifests));
        let earlier = client.report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(past.delete_hooks(), inventory, &earlier).await?;
        if spec.hooks && plan.steps.is_empty() && manifests.iter().any(Manifest::is_delete_hook) {
            client.report.warn(None, "the bundle's delete hooks are not run: a delete runs only those of the stored revision of its `release`");
        }
        let failures = diff_all(resolver, spec, &mut plan, &[]).await?;
        let advice = "hooks=false deletes without running hooks";
        let failures =
            failures.into_iter().map(|(index, failure)| (index, failure.and(advice))).collect();
        let mut planned = rows::of_steps(resolver, spec.replace, &mut plan, failures);
        planned.extend(self.removals.plan_delete(manifests, targets, &plan).await?);
        self.draft(plan, planned).await
    }

    pub async fn plan_restart(&self, targets: &TargetSpec, inventory: Inventory) -> Result<Draft> {
        let client = &self.resolver.client;
        begin_diff(client)?;
        client.report.mask_bundle([]);
        let (mut plan, failures) = self.restarts().plan(targets, inventory).await?;
        let planned = rows::of_steps(&self.resolver, self.spec.replace, &mut plan, failures);
        self.draft(plan, planned).await
    }

    /// The last reads before a plan is shown, which share a round trip.
    async fn draft(&self, plan: Plan, planned: Vec<PlannedRow>) -> Result<Draft> {
        let ((), forecast) = tokio::try_join!(
            mask_live_secrets(&self.resolver.client, &plan, &planned),
            Box::pin(self.foresight.forecast(&self.resolver, self.spec, &plan, &planned))
        )?;
        Ok(Draft { plan, planned, forecast })
    }

    /// The plan that an earlier process was carrying out, with what remains to be done.
    pub async fn resume(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Plan> {
        self.resolver.client.report.mask_bundle(&manifests);
        self.resume_steps(manifests, inventory).await
    }

    /// Like [`Self::resume`], with the hooks and deletes that remain.
    pub async fn resume_delete(
        &self,
        manifests: &[Manifest],
        inventory: Inventory,
    ) -> Result<Plan> {
        let report = &self.resolver.client.report;
        report.mask_bundle(manifests.iter().chain(&self.past.manifests));
        let has_hooks = report.rows(|rows| rows.iter().any(|row| row.resource.hook.is_some()));
        let hooks = if has_hooks { self.past.delete_hooks() } else { Vec::new() };
        self.resume_steps(hooks, inventory).await
    }

    pub async fn resume_restart(&self, inventory: Inventory) -> Result<Plan> {
        self.resolver.client.report.mask_bundle([]);
        let (plan, failures) = self.restarts().resume(inventory).await?;
        report_resumed(&self.resolver.client, &plan, failures).await?;
        Ok(plan)
    }

    async fn resume_steps(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Plan> {
        let earlier = self.resolver.client.report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(manifests, inventory, &earlier).await?;
        plan.removals = Removals::of(&earlier);
        let failures = diff_all(&self.resolver, self.spec, &mut plan, &earlier).await?;
        report_resumed(&self.resolver.client, &plan, failures).await?;
        Ok(plan)
    }

    fn restarts(&self) -> RestartPlanner<'_> {
        RestartPlanner { resolver: &self.resolver, removal: self.spec.removal }
    }

    /// A plan with its steps in order, and none of them decided.
    async fn schedule(
        &self,
        manifests: Vec<Manifest>,
        inventory: Inventory,
        earlier: &[Row],
    ) -> Result<Plan> {
        let Self { resolver, spec, past, .. } = self;
        let Resolver { client, job, .. } = resolver;
        let mut plan = Plan::new(inventory);
        plan.is_upgrade = hooks::is_for_upgrade(resolver, past, &manifests, earlier).await?;
        plan.steps =
            steps::of_bundle(resolver, spec, past, manifests, earlier, plan.is_upgrade).await?;
        ownership::share_definitions(job.action, spec.removal, past, &mut plan);
        plan.batches = steps::schedule(&mut plan.steps)?;
        for (step, row) in plan.steps.iter_mut().zip(earlier) {
            if job.has_started_writing() && row.checkpoint.cannot_go_back {
                step.skip = Some(row.resource.message.clone());
                step.cannot_go_back = true;
            }
        }
        let applied = plan.steps.iter().filter(|step| step.skip.is_none());
        plan.dependencies = BundleDependencies::of(applied.map(|step| &step.desired));
        plan.dependencies.is_ahead_of_needs = spec.is_ahead_of_needs;
        if self.watches_ahead {
            plan.informers = early_watches::open_ahead(&client.cluster, &plan.steps);
        }
        Ok(plan)
    }
}

/// Secrets are masked first, since a failure may quote one.
async fn report_resumed(
    client: &Client,
    plan: &Plan,
    failures: Vec<(usize, Failure)>,
) -> Result<()> {
    mask_live_secrets(client, plan, &[]).await?;
    for (index, failure) in failures {
        client.report.fail(index, &failure);
    }
    Ok(())
}

fn begin_diff(client: &Client) -> Result<()> {
    Ok(client.report.enter(Transition::Prepare(Preparation::Diff), "comparing with the cluster")?)
}
