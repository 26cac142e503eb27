//! The diff phase: decides what to do about every object, and writes nothing.
//!
//! A planner returns a [`Draft`], which becomes a [`Plan`] when it is published to the job's report.

mod delete;
mod differ;
mod draft;
mod dry_run;
mod early_dry_runs;
mod early_watches;
mod entry;
mod helm;
mod hooks;
mod new_pods;
mod old_settings;
mod owner_references;
mod ownership;
mod pairs;
mod prune;
mod removals;
mod replace;
mod restart;
mod rollback;
mod rounds;
mod secrets;
mod steps;
mod update;

use jiff::Timestamp;
use landfall_core::job::{Inventory, Job, Preparation, Row, Transition};
use landfall_core::manifest::Manifest;
use landfall_core::object::{self, uses};
use landfall_core::options::{Action, PlanSpec};
use landfall_core::plan::BundleDependencies;

use super::{Client, Past, Resolver, Result};
use differ::Decision;
use entry::{Entry, refused};
use removals::RemovalPlanner;
use secrets::mask_live_secrets;

pub(super) use draft::Delete;
pub use draft::{Draft, Plan, Removals};

pub use rollback::without_removed_by_others;
pub(super) use steps::Step;

/// Plans any job but a wait.
pub struct Planner<'a> {
    client: Client,
    resolver: Resolver<'a>,
    removals: RemovalPlanner<'a>,
    job: &'a Job,
    spec: &'a PlanSpec,
    past: &'a Past,
}

impl<'a> Planner<'a> {
    pub fn new(resolver: &Resolver<'a>, spec: &'a PlanSpec, past: &'a Past) -> Self {
        let removals = RemovalPlanner::new(resolver, spec.removal);
        let resolver = resolver.for_reads();
        Self { client: resolver.client.clone(), job: resolver.job, resolver, removals, spec, past }
    }

    pub async fn plan(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Draft> {
        begin_diff(&self.client)?;
        self.client.report.mask_bundle(&manifests);
        let earlier = self.client.report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(manifests, inventory, &earlier).await?;
        let mut failures = self.diff_all(&mut plan, &[]).await?;
        let removals = self.plan_prune(&plan).await?;
        let mut ownerless = self.refuse_lost_owners(&plan.steps, &removals).await?;
        ownerless.retain(|(index, _)| failures.iter().all(|(failed, _)| failed != index));
        failures.extend(ownerless);
        let failures = self.skip_what_cannot_go_back(&mut plan.steps, &removals, failures);
        if failures.is_empty() {
            self.warn_of_unread_settings(&plan.steps).await?;
        }

        let mut entries = self.entries(&mut plan);
        for (index, failure) in failures {
            entries[index] = refused(entries[index].0.resource.clone(), failure);
        }
        entries.extend(removals);
        mask_live_secrets(&self.client, &plan, &entries).await?;
        self.warn_of_what_stays(&plan.steps);
        self.warn_of_missing_tests(&plan.steps);
        self.warn_of_uncompared(&plan.steps);
        helm::warn_of_helm_record(&self.resolver, &plan, self.past.helm.as_ref()).await?;
        Ok(Draft { plan, entries })
    }

    /// The plan that an earlier process was carrying out, with what remains to be done.
    pub async fn resume(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Plan> {
        self.client.report.mask_bundle(&manifests);
        self.resume_steps(manifests, inventory).await
    }

    async fn resume_steps(&self, manifests: Vec<Manifest>, inventory: Inventory) -> Result<Plan> {
        let earlier = self.client.report.rows(<[Row]>::to_vec);
        let mut plan = self.schedule(manifests, inventory, &earlier).await?;
        plan.removals = Removals::of(&earlier);
        let failures = self.diff_all(&mut plan, &earlier).await?;
        mask_live_secrets(&self.client, &plan, &[]).await?;
        for (index, failure) in failures {
            self.client.report.fail(index, &failure);
        }
        Ok(plan)
    }

    /// A plan with its steps in order, and none of them decided.
    async fn schedule(
        &self,
        manifests: Vec<Manifest>,
        inventory: Inventory,
        earlier: &[Row],
    ) -> Result<Plan> {
        let mut plan = Plan::new(inventory);
        plan.is_upgrade = self.is_for_upgrade(&manifests, earlier).await?;
        plan.steps = self.steps(manifests, earlier, plan.is_upgrade).await?;
        self.share_definitions(&mut plan);
        plan.batches = steps::schedule(&mut plan.steps)?;
        for (step, row) in plan.steps.iter_mut().zip(earlier) {
            if self.job.has_started_writing() && row.checkpoint.cannot_go_back {
                step.skip = Some(row.resource.message.clone());
                step.cannot_go_back = true;
            }
        }
        let applied = plan.steps.iter().filter(|step| step.skip.is_none());
        plan.dependencies = BundleDependencies::of(applied.map(|step| &step.desired));
        if matches!(self.job.action, Action::Deploy | Action::Rollback) {
            plan.informers = early_watches::open_ahead(&self.client.cluster, &plan.steps);
        }
        Ok(plan)
    }

    /// What the plan says of each of its steps.
    fn entries(&self, plan: &mut Plan) -> Vec<Entry> {
        let writes_from = self.writes_from(&plan.steps);
        let pairs = pairs::pairs(&plan.steps);
        let mut entries = Vec::with_capacity(plan.steps.len());
        for step in &mut plan.steps {
            let (mut row, diff) = self.entry(step, &plan.inventory, writes_from);
            row.checkpoint.upgrade = plan.is_upgrade;
            if !pairs.is_empty() {
                row.checkpoint.pair = pairs.get(&step.path.key()).cloned().map(Box::new);
            }
            entries.push((row, diff));
        }
        entries
    }

    /// The time before which a pod's failure may be out of date: now if the plan writes, or else
    /// the last write to its ConfigMaps and Secrets, which the kubelet may not have tried yet.
    fn writes_from(&self, steps: &[Step]) -> Option<Timestamp> {
        if steps.iter().any(|step| step.decision.change.writes()) {
            return Some(self.client.cluster.now());
        }
        let settings =
            steps.iter().filter(|step| uses::ConfigKind::of(step.path.api.group_kind()).is_some());
        let live = settings.filter_map(|step| step.decision.live.as_deref());
        live.filter_map(object::last_write).max()
    }
}

fn begin_diff(client: &Client) -> Result<()> {
    Ok(client.report.enter(Transition::Prepare(Preparation::Diff), "comparing with the cluster")?)
}
