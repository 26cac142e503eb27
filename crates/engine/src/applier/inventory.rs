//! Puts objects in a release's inventory before they are written, so that a crash loses track of
//! none.

use landfall_core::job::{Change, InventoryChange};
use landfall_core::object::Object;

use crate::Report;
use crate::planner::{Plan, Step};

pub(super) struct InventoryRecorder<'a> {
    pub report: &'a Report,
    pub plan: &'a Plan,
    pub has_release: bool,
}

impl InventoryRecorder<'_> {
    /// The steps that put their object in the release's inventory.
    fn recordable(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.plan
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| self.has_release && step.skip.is_none() && step.source.is_some())
    }

    /// Records, with no uid, each object that is about to be written.
    pub fn record_intents(&self) {
        for (_, step) in self.recordable() {
            let object = step.path.reference();
            let key = object.key();
            let stays = step.decision.change == Change::Update
                && self.plan.inventory.own.contains_key(&key);
            // One that is being adopted stays in the other release's inventory until it is written.
            let adopting = self.plan.inventory.other_owner(&key).is_some();
            if step.decision.change.writes() && !stays && !adopting {
                self.report.record(InventoryChange::Record {
                    object,
                    uid: None,
                    created: step.decision.change == Change::Create,
                    rank: step.rank,
                    is_hook: step.is_hook(),
                });
            }
        }
    }

    pub fn record(&self, index: usize, uid: &str) {
        let step = &self.plan.steps[index];
        let object = step.path.reference();
        let key = step.path.key();
        if self.plan.inventory.disowned.contains(&key) {
            self.report.record(InventoryChange::TakeDisowned(key.clone()));
        }
        if self.plan.inventory.other_owner(&key).is_some() {
            self.report.record(InventoryChange::Adopt(key.clone()));
        }
        let known = self.plan.inventory.own.get(&key).is_some_and(|entry| {
            entry.uid.as_deref() == Some(uid)
                && entry.rank == step.rank
                && entry.object == object
                && entry.is_hook == step.is_hook()
                && entry.is_owned
        });
        if self.has_release && step.source.is_some() && !known {
            self.report.record(InventoryChange::Record {
                object,
                uid: Some(uid.to_owned()),
                created: self
                    .report
                    .rows(|rows| rows[index].resource.change == Some(Change::Create)),
                rank: step.rank,
                is_hook: step.is_hook(),
            });
        }
    }

    /// Undoes [`Self::record_intents`] for the objects that the job did not get to write.
    pub fn withdraw_intents(&self) {
        for (index, step) in self.recordable() {
            let checkpoint = self.report.checkpoint(index);
            if checkpoint.applied.is_some() || checkpoint.in_doubt {
                continue;
            }
            if checkpoint.written {
                // An earlier process wrote it, and this one has seen it.
                if step.decision.change == Change::Unchanged
                    && let Some(live) = &step.decision.live
                {
                    self.record(index, live.uid());
                }
                continue;
            }
            let key = step.path.key();
            self.report.record(
                match self.plan.inventory.own.get(&key).filter(|entry| entry.uid.is_some()).cloned()
                {
                    Some(entry) => entry.into(),
                    None => InventoryChange::Withdraw(key),
                },
            );
        }
    }
}
