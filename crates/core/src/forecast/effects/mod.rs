//! What a plan will do, in sentences. A new effect is one more function in [`RULES`].

mod data;
mod exposure;
mod irreversible;
mod pods;
mod rights;
mod traffic;

use super::outlook::{Outlook, Planned};
use crate::effect::EffectKind::{
    self, DataLoss, Downtime, Exposure, Irreversible, Restart, Rights, Unknown,
};
use crate::job::Change;
use crate::object;

/// Says what the change of one object does, if it does what the rule is about.
type Rule = fn(&Outlook<'_>, &Planned<'_>) -> Option<String>;

const RULES: [(EffectKind, Rule); 29] = [
    (DataLoss, data::is_deleted),
    (DataLoss, data::goes_with_its_owner),
    (DataLoss, data::goes_with_a_scale_down),
    (Downtime, pods::stop_for_a_rollout),
    (Downtime, pods::stop_for_good),
    (Downtime, traffic::service_goes),
    (Downtime, traffic::service_selects_no_pod),
    (Downtime, traffic::pods_leave_a_service),
    (Downtime, traffic::host_goes),
    (Irreversible, irreversible::data_is_gone),
    (Irreversible, irreversible::claim_grows),
    (Irreversible, irreversible::work_is_done),
    (Irreversible, irreversible::object_stays),
    (Irreversible, irreversible::object_is_replaced),
    (Irreversible, irreversible::object_becomes_immutable),
    (Irreversible, irreversible::stored_version_changes),
    (Rights, rights::role_gains),
    (Rights, rights::role_is_aggregated),
    (Rights, rights::binding_gains),
    (Rights, rights::pods_change_account),
    (Rights, rights::pods_reach_the_node),
    (Rights, rights::pod_security_is_eased),
    (Rights, rights::token_is_issued),
    (Exposure, exposure::service_opens),
    (Exposure, exposure::host_is_served),
    (Exposure, exposure::host_port_opens),
    (Exposure, exposure::network_policy_changes),
    (Restart, pods::restart),
    (Unknown, acts_through_something_else),
];

pub(super) fn of(outlook: &Outlook<'_>) -> Vec<(usize, EffectKind, String)> {
    let mut effects = Vec::new();
    for planned in outlook.plan.iter().filter(|it| it.change.writes()) {
        for (kind, rule) in RULES {
            let (message, gaps) = outlook.noting_gaps(|| rule(outlook, planned));
            match (message, gaps.first()) {
                (Some(message), _) => effects.push((planned.index, kind, message)),
                (None, Some(why)) => {
                    let message = format!("{} may cause {kind}, but {why}", planned.title());
                    effects.push((planned.index, Unknown, message));
                }
                (None, None) => {}
            }
        }
    }
    effects
}

fn acts_through_something_else(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let unknown = match planned.kind() {
        _ if planned.is_custom() => "what its controller does about that",
        (object::ADMISSION, _) => "which requests that refuses or changes",
        ("apiregistration.k8s.io", _) => "what that does to the users of its API",
        object::CRD if planned.change == Change::Update && planned.changes("spec") => {
            "what that does to the objects of its kind"
        }
        _ => return None,
    };
    let verb = match planned.change {
        Change::Create => "creates",
        Change::Delete => "deletes",
        Change::Replace => "replaces",
        _ => "changes",
    };
    Some(format!("{verb} {}, and {unknown} is not known", planned.title()))
}
