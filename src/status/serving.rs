//! Gathers what tells which revision a release's ready pods are of.

use std::collections::{HashMap, HashSet};

use landfall_core::history::serving::{self, SinceSuccess};
use landfall_core::manifest::Manifest;
use landfall_core::object::{self, Key, Object};
use landfall_store::{Activity, Error, History};

use super::subject::Subject;

pub(super) async fn revision(
    history: History<'_>,
    activity: &Activity,
    subjects: &[Subject],
) -> Result<Option<u32>, Error> {
    let with_pods = |subject: &Subject| Some((subject.entry.object.key(), subject.ready_pods()?));
    let workloads = Vec::from_iter(subjects.iter().filter_map(with_pods));
    let succeeded = history.serving().await?.map(|revision| revision.number);
    let Some(number) = succeeded.filter(|number| *number != activity.revision) else {
        let all = workloads.into_iter().map(|(_, pods)| (pods, SinceSuccess::Unchanged));
        return Ok(serving::by_pods(succeeded, activity.revision, &Vec::from_iter(all)));
    };
    let keys = HashSet::from_iter(workloads.iter().map(|(key, _)| key.clone()));
    let then =
        HashMap::<Key, Manifest>::from_iter(history.last_applied(number, keys.clone()).await?);
    let now = HashMap::<Key, Manifest>::from_iter(history.last_applied(u32::MAX, keys).await?);
    let since_success = |key: &Key| {
        let path = if object::is_workload(key.group_kind()) && key.group_kind() != object::POD {
            "spec.template"
        } else {
            "spec"
        };
        match (then.get(key), now.get(key)) {
            (None, _) => SinceSuccess::Added,
            (Some(then), Some(now)) if then.object.at(path) != now.object.at(path) => {
                SinceSuccess::Changed
            }
            _ => SinceSuccess::Unchanged,
        }
    };
    let all = workloads.iter().map(|(key, pods)| (*pods, since_success(key)));
    Ok(serving::by_pods(succeeded, activity.revision, &Vec::from_iter(all)))
}
