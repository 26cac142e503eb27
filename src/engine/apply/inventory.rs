//! Keeps a release's record of its objects ahead of the cluster, so that a crash loses none.

use crate::engine::Run;
use crate::engine::planner::{Plan, Step};
use crate::job::{Change, InventoryChange, InventoryEntry};
use crate::object::Object;

impl Run {
    /// The steps that put their object on the release's record.
    fn recordable<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = (usize, &'a Step)> + use<'a> {
        let has_release = self.job.release.is_some();
        plan.steps
            .iter()
            .enumerate()
            .filter(move |(_, step)| has_release && step.skip.is_none() && step.source.is_some())
    }

    /// Records, with no uid, each object that is about to be written.
    pub(super) fn record_intents(&self, plan: &Plan) {
        for (_, step) in self.recordable(plan) {
            let object = step.path.reference();
            let key = object.key();
            let stays =
                step.decision.change == Change::Update && plan.inventory.own.contains_key(&key);
            // One that is being adopted stays on the other release's record until it is written.
            let adopting = plan.inventory.others.contains_key(&key) && !key.is_namespace();
            if step.decision.change.writes() && !stays && !adopting {
                self.report.record(InventoryChange::Record {
                    object,
                    uid: None,
                    created: step.decision.change == Change::Create,
                    rank: step.rank,
                });
            }
        }
    }

    pub(super) fn record_in_inventory(&self, plan: &Plan, index: usize, uid: &str) {
        let step = &plan.steps[index];
        let (object, key) = (step.path.reference(), step.path.key());
        if plan.inventory.others.contains_key(&key) {
            self.report.record(InventoryChange::Adopt(key.clone()));
        }
        let known = plan.inventory.own.get(&key).is_some_and(|held| {
            held.uid.as_deref() == Some(uid) && held.rank == step.rank && held.object == object
        });
        if self.job.release.is_some() && step.source.is_some() && !known {
            self.report.record(InventoryChange::Record {
                object,
                uid: Some(uid.to_owned()),
                created: self
                    .report
                    .rows(|rows| rows[index].resource.change == Some(Change::Create)),
                rank: step.rank,
            });
        }
    }

    /// Takes back the record of what the job stopped short of writing.
    pub(super) fn withdraw_intents(&self, plan: &Plan) {
        for (index, step) in self.recordable(plan) {
            let checkpoint = self.report.checkpoint(index);
            if checkpoint.applied.is_some() || checkpoint.in_doubt {
                continue;
            }
            if checkpoint.written {
                // An earlier process wrote it, and this one has seen it.
                if let Some(live) = step
                    .decision
                    .live
                    .as_ref()
                    .filter(|_| step.decision.change == Change::Unchanged)
                {
                    self.record_in_inventory(plan, index, live.uid());
                }
                continue;
            }
            let key = step.path.key();
            self.report.record(
                match plan.inventory.own.get(&key).filter(|held| held.uid.is_some()).cloned() {
                    Some(InventoryEntry { object, uid, created, rank, .. }) => {
                        InventoryChange::Record { object, uid, created, rank }
                    }
                    None => InventoryChange::Withdraw(key),
                },
            );
        }
    }
}
