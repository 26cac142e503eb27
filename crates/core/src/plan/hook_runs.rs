//! Tells what a job's own hooks have changed in its objects from what a stranger has.
//!
//! A hook's pod writes under a field manager of its own choosing, so only the time can tell.

use jiff::Timestamp;
use serde_json::Value;

use super::fields::is_apply_of;
use crate::object::{self, Object};

/// When a job's hooks ran, in whole seconds of the API server's clock.
#[derive(Clone, Debug, Default)]
pub struct HookRuns(Vec<(i64, i64)>);

impl HookRuns {
    /// For a hook that was seen to succeed at `ended`.
    pub fn add(&mut self, hook: &Value, ended: Timestamp) {
        let created = hook.time("metadata.creationTimestamp");
        self.0.extend(created.map(|created| (created.as_second(), ended.as_second() + 1)));
    }

    /// The object without the `managedFields` entries of the hooks, if others than `manager` have
    /// changed it since the first hook after `manager`'s apply began, and only while one ran.
    pub fn as_own_work(&self, live: &Value, manager: &str) -> Option<Value> {
        let entries = live.items("metadata.managedFields");
        // The entry is gone once others have taken all of its fields.
        let own = entries.iter().find(|entry| is_apply_of(entry, manager));
        let applied = own.and_then(|entry| entry.time("time")).unwrap_or_default();
        let starts = self.0.iter().map(|(began, _)| *began);
        let began = starts.filter(|began| *began >= applied.as_second()).min()?;
        let recent_write = |entry: &Value| {
            let second = entry.time("time")?.as_second();
            let is_foreign = !is_apply_of(entry, manager) && entry.text("subresource").is_empty();
            (is_foreign && second >= began).then_some(second)
        };
        let mut writes = entries.iter().filter_map(recent_write).peekable();
        let is_of_a_hook = |at: i64| self.0.iter().any(|(from, to)| (*from..=*to).contains(&at));
        (writes.peek().is_some() && writes.all(is_of_a_hook)).then(|| {
            let others = entries.iter().filter(|entry| recent_write(entry).is_none());
            let mut own = live.clone();
            object::set(&mut own, "metadata", "managedFields", Value::from_iter(others.cloned()));
            own
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_a_hooks_only_if_every_recent_write_came_while_one_ran() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut runs = HookRuns::default();
        runs.add(&json!({"metadata": {"creationTimestamp": time(100)}}), time(110));
        runs.add(&json!({"metadata": {"creationTimestamp": time(200)}}), time(210));
        for (writes, kept) in [
            (vec![], None),
            (vec![50], None),
            (vec![205], Some(1)),
            (vec![105], None),
            (vec![50, 200, 210], Some(2)),
            (vec![160], None),
            (vec![205, 220], None),
        ] {
            let own = json!({"manager": "landfall", "operation": "Apply", "time": time(150)});
            let others = writes.iter().map(|at| json!({"manager": "other", "time": time(*at)}));
            let live =
                json!({"metadata": {"managedFields": Value::from_iter(others.chain([own]))}});
            let found = runs.as_own_work(&live, "landfall");
            assert_eq!(
                found.map(|it| it.items("metadata.managedFields").len()),
                kept,
                "{writes:?}"
            );
        }
    }
}
