//! The data that a plan deletes.

use serde_json::Value;

use crate::forecast::outlook::{Outlook, Planned};
use crate::job::Change;
use crate::manifest::Annotations;
use crate::object::{self, Object, quantity, resources};
use crate::plan::removal;
use crate::text::count;

pub(super) fn size(amount: &Value) -> String {
    resources::in_words("storage", quantity::of(amount).unwrap_or_default())
}

pub(super) fn claim_size(claim: &Value) -> &Value {
    claim.at("spec.resources.requests.storage")
}

pub(super) fn is_deleted(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let loss = removal::data_at_stake(planned.before)?;
    // To be replaced, a StatefulSet is deleted without its pods and claims.
    let keeps_claims = planned.kind() == object::STATEFUL_SET && planned.change == Change::Replace;
    let goes_by_hook_policy = || {
        let hook = Annotations::of(planned.after).ok().and_then(|it| it.hook);
        outlook.circumstances.allows_data_loss
            && hook.is_some_and(|hook| hook.delete_on_success || hook.delete_on_failure)
    };
    if keeps_claims || !planned.is_deleted() && !goes_by_hook_policy() {
        return None;
    }
    let name = planned.name();
    Some(match planned.kind() {
        object::PVC => format!("deletes a claim of {}: {name}", size(claim_size(planned.before))),
        object::PV => {
            format!(
                "deletes a volume of {}: {name}",
                size(planned.before.at("spec.capacity.storage"))
            )
        }
        _ => format!("deletes {}, and with it {loss}", planned.title()),
    })
}

/// Without `allow_data_loss`, the guards have already seen that there is no such claim.
pub(super) fn goes_with_its_owner(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if !planned.is_custom() || !planned.is_deleted() || !outlook.circumstances.allows_data_loss {
        return None;
    }
    let title = planned.title();
    let lists = [object::PVC, object::STATEFUL_SET];
    let [Some(claims), Some(sets)] = lists.map(|it| outlook.all_live(it, planned.namespace()))
    else {
        return Some(format!("deletes {title}, and with it any claims that it owns"));
    };
    let claim = removal::dependent_claim(planned.uid, claims, sets)?;
    Some(format!("deletes {title}, and with it the claim {claim}"))
}

pub(super) fn goes_with_a_scale_down(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, .. } = planned;
    let ordinals = |set: &Value| {
        let first = set.int("spec.ordinals.start");
        first..first.saturating_add(set.int("spec.replicas"))
    };
    if after.text("spec.persistentVolumeClaimRetentionPolicy.whenScaled") != "Delete" {
        return None;
    }
    let (old, new) = (ordinals(before), ordinals(after));
    let staying = (old.end.min(new.end) - old.start.max(new.start)).max(0);
    let claims =
        (old.end - old.start - staying) as usize * before.items("spec.volumeClaimTemplates").len();
    (planned.kind() == object::STATEFUL_SET && claims > 0).then(|| {
        format!("deletes {} of {}, which is scaled down", count(claims, "claim"), planned.name())
    })
}
