//! After a rollout that did not finish, some of a workload's pods may run the planned template already.

use serde_json::Value;

use super::outlook::{Outlook, Planned};
use super::question::Extent;
use super::workload::{Workload, is_active};
use crate::health::{is_owned_by, revision_of, runs_template_of};
use crate::object::{self, GroupKind, Object};

const CONTROLLER_REVISION: GroupKind = ("apps", "ControllerRevision");

/// How many pods of a Deployment, StatefulSet or DaemonSet a rollout to `after` leaves alone.
pub(super) fn pods_that_stay(
    outlook: &Outlook<'_>,
    planned: &Planned<'_>,
    after: Workload<'_>,
) -> Option<i64> {
    let own = |kind| {
        let labels = planned.before.at("spec.selector.matchLabels");
        let listed = outlook.live(kind, planned.namespace(), labels, Extent::All)?;
        Some(listed.iter().filter(|it| is_owned_by(it, planned.uid)))
    };
    if after.kind() == object::DEPLOYMENT {
        let current = own(object::REPLICA_SET)?.find(|set| runs_template_of(set, after.object));
        return Some(current.map_or(0, |set| set.int("status.replicas")));
    }
    let (mut revisions, pods) = own(CONTROLLER_REVISION).zip(own(object::POD))?;
    let wanted = revisions.find(|revision| {
        let template = revision.at("data.spec.template");
        ["metadata", "spec"].iter().all(|part| template[part] == after.template[part])
    });
    // A StatefulSet's pods have the revision's name, and a DaemonSet's its hash.
    let hash = wanted.map(|revision| revision_of(revision).unwrap_or(revision.name()));
    let first = after.object.int("spec.ordinals.start");
    let stays = |pod: &&Value| {
        let ordinal = pod.name().rsplit('-').next().and_then(|it| it.parse::<i64>().ok());
        let ordinal = ordinal.filter(|_| after.kind() == object::STATEFUL_SET).map(|it| it - first);
        let is_wanted = ordinal.zip(after.replicas()).is_none_or(|(it, replicas)| it < replicas);
        let is_held = ordinal.is_some_and(|ordinal| ordinal < after.partition());
        is_wanted && (is_held || hash.is_some() && revision_of(pod) == hash)
    };
    Some(pods.filter(|pod| is_active(pod)).filter(stays).count() as i64)
}
