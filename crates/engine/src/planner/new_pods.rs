//! Plans `action=restart`: one annotation in each workload's pod template, and nothing else.
//!
//! The annotation has a field manager of its own, so a deploy never removes it, and applying it
//! removes no other field.

use std::collections::HashSet;
use std::sync::Arc;

use landfall_core::job::{Change, Diff, ErrorCode, Failure, Inventory, Location};
use landfall_core::manifest::{Manifest, exclusion_mark};
use landfall_core::object::{self, Object, ObjectRef};
use landfall_core::options::{RemovalSpec, TargetSpec};
use serde_json::{Value, json};

use super::ownership::check_owner;
use super::step::{Decision, Step, is_rollable};
use super::{Plan, steps};
use crate::client::{Effect, default_retry_for};
use crate::cluster::{ObjectPath, Write};
use crate::drivers::Drivers;
use crate::resolver::{Resolver, RestMapping};
use crate::{Error, Result};

const MANAGER: &str = "landfall-restart";
/// Its value is the job's id, so a job that is resumed rolls nothing twice.
const MARK: &str = "landfall/restart-job";
const KINDS: &str = "Deployments, StatefulSets, DaemonSets and Rollouts with a template";

type Workload = (ObjectPath, Value);

pub(super) struct RestartPlanner<'a> {
    pub resolver: &'a Resolver<'a>,
    pub removal: RemovalSpec,
}

impl RestartPlanner<'_> {
    /// The plan, and the steps of it that the cluster refuses.
    pub async fn plan(
        &self,
        targets: &TargetSpec,
        inventory: Inventory,
    ) -> Result<(Plan, Vec<(usize, Failure)>)> {
        let mut workloads = if targets.resources.is_empty() {
            self.workloads_of(&inventory).await?
        } else {
            self.named_workloads(targets).await?
        };
        let report = &self.resolver.client.report;
        workloads.retain(|(path, live)| {
            let skipped = exclusion_mark(live).map(|mark| format!("skipped: it is marked {mark}"));
            skipped.inspect(|why| report.warn(Some(&path.reference()), why)).is_none()
        });
        if workloads.is_empty() {
            let why = format!(
                "nothing to restart: only {KINDS} get new pods; check `cluster`, `namespace` and `release`"
            );
            return Err(Error::new(ErrorCode::NotFound, why));
        }
        self.restart_of(workloads, inventory).await
    }

    /// Like [`Self::plan`], for the workloads that an earlier process chose.
    pub async fn resume(&self, inventory: Inventory) -> Result<(Plan, Vec<(usize, Failure)>)> {
        let report = &self.resolver.client.report;
        let objects =
            report.rows(|rows| Vec::from_iter(rows.iter().map(|row| row.resource.object.clone())));
        self.restart_of(self.find_all(&objects).await?, inventory).await
    }

    async fn workloads_of(&self, inventory: &Inventory) -> Result<Vec<Workload>> {
        let lasting = inventory.own.values().filter(|entry| entry.is_owned && !entry.is_hook);
        let mut objects = Vec::from_iter(lasting.map(|entry| &entry.object));
        objects.retain(|object| {
            object::is_workload(object.group_kind()) && !object::runs_once(object.group_kind())
        });
        objects.sort_by_cached_key(|object| object.key());
        let found = self
            .resolver
            .client
            .for_each(0..objects.len(), |at| self.resolver.find(objects[at]))
            .await;

        let mut workloads = Vec::new();
        for (object, found) in objects.into_iter().zip(found) {
            match found.map_err(|error| error.about(object))? {
                Some(workload) => workloads.extend(is_rollable(&workload.1).then_some(workload)),
                None => self
                    .resolver
                    .client
                    .report
                    .warn(Some(object), "it is gone, so only a deploy gives it pods"),
            }
        }
        Ok(workloads)
    }

    async fn named_workloads(&self, targets: &TargetSpec) -> Result<Vec<Workload>> {
        let mut objects = self.resolver.selected_objects(targets).await?;
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(object.key()));
        let workloads = self.find_all(&objects).await?;
        match workloads.iter().find(|(_, live)| !is_rollable(live)) {
            Some((path, _)) => {
                let why = format!("only {KINDS} can be restarted");
                Err(Error::new(ErrorCode::InvalidManifest, why).about(&path.reference()))
            }
            None => Ok(workloads),
        }
    }

    async fn find_all(&self, objects: &[ObjectRef]) -> Result<Vec<Workload>> {
        let find = async |object: &ObjectRef| {
            let found = self.resolver.find(object).await.map_err(|error| error.about(object))?;
            found.ok_or_else(|| Error::new(ErrorCode::NotFound, "it does not exist").about(object))
        };
        self.resolver
            .client
            .for_each(0..objects.len(), |at| find(&objects[at]))
            .await
            .into_iter()
            .collect()
    }

    async fn restart_of(
        &self,
        workloads: Vec<Workload>,
        mut inventory: Inventory,
    ) -> Result<(Plan, Vec<(usize, Failure)>)> {
        // A restart adopts nothing, not even what a deleted release has left behind.
        inventory.disowned.clear();
        let mut plan = Plan::new(inventory);
        plan.steps =
            workloads.iter().map(|workload| self.restart_step(workload)).collect::<Result<_>>()?;
        plan.batches = steps::schedule(&mut plan.steps)?;

        let drivers = &Drivers::default();
        let decide = |at: usize| {
            self.decide_restart(&plan.steps[at], &workloads[at].1, &plan.inventory, drivers)
        };
        let decisions = self.resolver.client.for_each(0..workloads.len(), decide).await;
        let mut failures = Vec::new();
        for (index, (step, decision)) in plan.steps.iter_mut().zip(decisions).enumerate() {
            match decision.map_err(|error| error.about(&step.path.reference())) {
                Ok(decision) => step.decide(decision),
                Err(error) => failures.push((index, error.failure().ok_or(error)?)),
            }
        }
        Ok((plan, failures))
    }

    fn restart_step(&self, (path, live): &Workload) -> Result<Step> {
        // With a uid, an apply cannot create.
        let object = json!({
            "apiVersion": path.api.api_version,
            "kind": path.api.kind,
            "metadata": {"name": path.name, "uid": live.uid()},
            "spec": {"template": {"metadata": {"annotations": {MARK: self.resolver.job.id}}}},
        });
        let manifest = Manifest::new(object, Location { file: String::new(), line: 0 });
        let step = Step::new(manifest, RestMapping { path: path.clone(), unknown: None }, None)?;
        Ok(Step { source: None, manager: MANAGER.to_owned(), ..step })
    }

    async fn decide_restart(
        &self,
        step: &Step,
        live: &Value,
        inventory: &Inventory,
        drivers: &Drivers,
    ) -> Result<Decision> {
        let Step { path, desired, manager, .. } = step;
        check_owner(&path.key(), inventory, self.removal)?;
        let client = &self.resolver.client;
        let dry_run =
            || client.cluster.dry_run(path, Write::Apply { force: true }, desired, manager);
        let result = client.request(Effect::Reads, default_retry_for, dry_run).await?.object;
        let driver = drivers.find(client, live, live.at("spec.replicas") == 0).await?;
        let (before, after) = (Some(step.shown(live)), Some(step.shown(&result)));
        Ok(Decision {
            change: Change::Update,
            live: Some(Arc::new(live.clone())),
            driver: driver.map(Box::new),
            diff: Some(Diff { before, after, ..Diff::default() }),
            digest: live.uid().to_owned(),
            note: Some("it gets new pods".to_owned()),
            ..Decision::default()
        })
    }
}
