//! Reports what the API server has made of each of a release's objects, for later checks of drift.

use landfall_core::manifest::{ApplyPolicy, Hook};
use landfall_core::object::{self, Object};
use landfall_core::plan::drift::Write;
use serde_json::Value;

use crate::{Client, Plan};

pub(super) struct BaselineRecorder<'a> {
    pub client: &'a Client,
    pub plan: &'a Plan,
    pub has_release: bool,
}

impl BaselineRecorder<'_> {
    /// For an object that the plan found unchanged. A resumed job has not read it yet, so it is
    /// read here.
    pub async fn record_unchanged(&self, index: usize, uid: &str) {
        let step = &self.plan.steps[index];
        if let Some(live) = &step.decision.live {
            self.record(index, live, false);
        } else if self.has_release
            && let Ok(Some(live)) = Box::pin(self.client.get(&step.path)).await
            && live.uid() == uid
        {
            self.record(index, &live, false);
        }
    }

    /// `live` is the answer to a write, or else what the plan found to be unchanged.
    pub fn record(&self, index: usize, live: &Value, was_written: bool) {
        let step = &self.plan.steps[index];
        // The values of any hook's Secret must be known in order to mask them.
        let is_needed = !step.is_hook()
            || Hook::stays(&step.desired)
            || step.path.api.group_kind() == object::SECRET;
        if !self.has_release || step.source.is_none() || !is_needed {
            return;
        }
        let write = Write {
            manifest: &step.desired,
            manager: &step.manager,
            volatile: &step.volatile,
            rendered: &step.rendered,
            is_create_only: step.annotations.apply_policy == ApplyPolicy::CreateOnly,
        };
        let (key, inventory) = (step.path.key(), &self.plan.inventory);
        if was_written || inventory.stamps.get(&key) != Some(&write.stamp(live)) {
            let entry =
                inventory.own.get(&key).filter(|entry| entry.is_owned && entry.uid.is_some());
            self.client
                .report
                .record_answer(key, write.answered(live, entry.map(|entry| entry.created)));
        }
    }
}
