//! The pods that a plan restarts or stops.

use serde_json::Value;

use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::revisions::pods_that_stay;
use crate::forecast::workload::Workload;
use crate::job::Change;
use crate::object::{self, Object};
use crate::text::count;

/// The replacement of a workload's running pods.
struct Rollout<'a> {
    before: Workload<'a>,
    after: Workload<'a>,
    /// How many pods get a successor.
    pods: i64,
    /// How many pods are left alone.
    kept: i64,
    /// Whether the pods are deleted along with the workload, before any new one is created.
    is_recreated: bool,
}

impl<'a> Rollout<'a> {
    fn of(outlook: &Outlook<'_>, planned: &Planned<'a>) -> Option<Self> {
        let (before, after) = (Workload::of(planned.before)?, Workload::of(planned.after)?);
        if !object::keeps_running(before.object) || planned.driver.is_some() {
            return None;
        }
        let is_recreated =
            planned.change == Change::Replace && after.kind() != object::STATEFUL_SET;
        let may_roll = before.template != after.template
            || !before.rolls()
            || before.partition() > after.partition();
        let kept = match after.kind() {
            object::POD if planned.hook.is_some() || !planned.changes("spec") => return None,
            _ if is_recreated => 0,
            object::POD if images(before).ne(images(after)) => 0,
            _ if !may_roll || !after.rolls() => return None,
            object::ROLLOUT if before.template == after.template => return None,
            object::ROLLOUT => 0,
            _ if !before.has_one_revision() => {
                pods_that_stay(outlook, planned, after).unwrap_or(after.partition())
            }
            _ if before.template == after.template => return None,
            _ => after.partition(),
        };
        let pods = before.pods().min(after.replicas().unwrap_or(i64::MAX)) - kept;
        (pods > 0).then_some(Self { before, after, pods, kept, is_recreated })
    }

    fn stops_all(&self) -> bool {
        let replicas = self.after.replicas().unwrap_or(self.before.pods());
        let all_may_go = self.after.pace(replicas).is_some_and(|pace| pace.unavailable >= replicas);
        self.kept == 0 && (self.is_recreated || self.after.kind() == object::POD || all_may_go)
    }

    fn pace_in_words(&self) -> String {
        let pace = self.after.pace(self.after.replicas().unwrap_or(self.before.pods()));
        match pace.map(|pace| pace.surge.saturating_add(pace.unavailable)) {
            _ if self.pods == 1 => String::new(),
            _ if self.stops_all() => ", all at once".to_owned(),
            None => ", as its strategy says".to_owned(),
            Some(1) => ", one at a time".to_owned(),
            Some(at_once) => format!(", up to {} at a time", at_once.min(self.pods)),
        }
    }
}

fn images(workload: Workload<'_>) -> impl Iterator<Item = &Value> {
    object::containers(workload.pod_spec()).map(|container| &container["image"])
}

pub(super) fn restart(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let name = planned.name();
    if let Some(driver) = planned.driver {
        let rolls = planned.change == Change::Update && planned.changes("spec.template");
        return rolls.then(|| format!("restarts the pods of {name}, as its {driver} says"));
    }
    let rollout = Rollout::of(outlook, planned)?;
    Some(format!("restarts {} of {name}{}", count(rollout.pods, "pod"), rollout.pace_in_words()))
}

pub(super) fn stop_for_a_rollout(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let rollout = Rollout::of(outlook, planned).filter(Rollout::stops_all)?;
    let until = if rollout.pods == 1 { "its new pod is" } else { "its new pods are" };
    Some(format!("{} stops until {until} ready", planned.name()))
}

pub(super) fn stop_for_good(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let runs = |it: &Value| object::keeps_running(it) && it.at("spec.replicas") != 0;
    let why = match planned.change {
        _ if !runs(planned.before) || runs(planned.after) || planned.hook.is_some() => return None,
        Change::Delete => "it is deleted",
        _ if planned.driver.is_some() || planned.kind() == object::POD => return None,
        _ => "it is scaled to zero",
    };
    Some(format!("{} stops, since {why}", planned.name()))
}
