//! What a rollback would not restore.

use serde_json::Value;

use super::data::{self, claim_size, size};
use crate::forecast::outlook::{Outlook, Planned};
use crate::job::{Change, HookPhase};
use crate::manifest::{Annotations, Recreate, keep_mark};
use crate::object::uses::ConfigKind;
use crate::object::{self, Object, quantity};
use crate::plan::removal;

fn because(why: String) -> String {
    format!("cannot be rolled back: {why}")
}

pub(super) fn data_is_gone(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let losses = [data::is_deleted, data::goes_with_its_owner, data::goes_with_a_scale_down];
    losses.iter().find_map(|loss| loss(outlook, planned))?;
    Some(because(format!("nothing brings back the data of {}", planned.title())))
}

pub(super) fn claim_grows(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if planned.kind() != object::PVC || planned.change != Change::Update {
        return None;
    }
    let (old, new) = (claim_size(planned.before), claim_size(planned.after));
    (quantity::of(new)? > quantity::of(old)?).then(|| {
        because(format!("the claim grows from {} to {} ({})", size(old), size(new), planned.name()))
    })
}

pub(super) fn work_is_done(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, change, hook, .. } = planned;
    let is_resumed = before.flag("spec.suspend") && *change == Change::Update;
    let runs = object::runs_once(planned.kind())
        && !object::keeps_running(after)
        && !after.flag("spec.suspend")
        && (matches!(change, Change::Create | Change::Replace) || is_resumed);
    let when = match hook {
        _ if !runs => return None,
        Some(HookPhase::Test) => return None,
        Some(HookPhase::OnFailure) => " if the deploy fails",
        _ => "",
    };
    Some(because(format!("{} runs{when}, and what it does stays", planned.title())))
}

/// A rollback deletes what came after its revision, unless a guard keeps that.
pub(super) fn object_stays(outlook: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let Planned { before, after, is_in_inventory, hook, .. } = planned;
    if !outlook.circumstances.has_past || *is_in_inventory || after.is_null() || hook.is_some() {
        return None;
    }
    let why = match keep_mark(after) {
        _ if !before.is_null() => "was there before the release took it up".to_owned(),
        Some(mark) => format!("is marked {mark}"),
        None => removal::data_at_stake(after).map(|_| "may hold data".to_owned())?,
    };
    Some(because(format!("{} would stay, since it {why}", planned.title())))
}

pub(super) fn object_is_replaced(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let is_invited = || {
        object::runs_once(planned.kind())
            || planned.hook.is_some()
            || Annotations::of(planned.before).is_ok_and(|it| it.recreate != Recreate::ByOption)
    };
    // Such a one can take any values, and be made immutable again.
    let [old_type, new_type] =
        [planned.before, planned.after].map(|it| it["type"].as_str().unwrap_or("Opaque"));
    let is_unsealed = planned.before.flag("immutable")
        && !planned.after.flag("immutable")
        && old_type == new_type;
    (planned.change == Change::Replace && !is_unsealed && !is_invited()).then(|| {
        format!("cannot be rolled back without replace=any: {} is replaced", planned.title())
    })
}

pub(super) fn object_becomes_immutable(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    let is_sealed = ConfigKind::of(planned.kind()).is_some()
        && planned.change == Change::Update
        && planned.after.flag("immutable")
        && !planned.before.flag("immutable");
    is_sealed.then(|| {
        format!("cannot be rolled back without replace=any: {} becomes immutable", planned.title())
    })
}

/// The API server refuses to drop a version that objects may have been stored in.
pub(super) fn stored_version_changes(_: &Outlook<'_>, planned: &Planned<'_>) -> Option<String> {
    if planned.kind() != object::CRD || planned.change != Change::Update {
        return None;
    }
    let stored = planned.after.items("spec.versions").iter().find(|it| it.flag("storage"))?;
    let is_same = |old: &Value| old["name"] == stored["name"];
    let is_new = !planned.before.items("spec.versions").iter().any(is_same);
    is_new.then(|| because(format!("{} is stored as {}", planned.name(), stored.text("name"))))
}
