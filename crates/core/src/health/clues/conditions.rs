//! Signs of health in conditions.

use serde_json::Value;

use super::words::Words;
use super::{Clue, Sign};
use crate::condition::describe;
use crate::health::generation::{is_current, unobserved_message};
use crate::object::Object;

/// The first of these conditions that an object has decides whether it is ready.
const MAIN: &str = "Ready Available Healthy Programmed Succeeded Complete Completed Established \
    Reconciled Synced Valid";
/// Conditions that must not be false.
const NEEDED: &str = "ready available healthy programmed synced reconciled accepted resolved-refs \
    installed valid";
/// Conditions that must not be true.
const TROUBLE: &str =
    "not-ready degraded has-errors error error-occurred invalid invalid-spec reconciling";

pub(super) fn of_object(object: &Value) -> Vec<Clue> {
    let main = MAIN.split_whitespace().find_map(|name| object.condition(name));
    let others = object.items("status.conditions").iter().filter(|other| Some(*other) != main);
    let others = others.filter_map(|condition| of_other(condition, object));
    main.map(|main| of_main(main, object)).into_iter().chain(others).collect()
}

/// `true`, `"True"` and their opposites.
pub(super) fn truth(status: &Value) -> Option<bool> {
    status.as_bool().or_else(|| status.as_str()?.to_lowercase().parse().ok())
}

fn of_main(condition: &Value, object: &Value) -> Clue {
    if !is_current(condition, object) {
        return Clue::new(Sign::Unready, unobserved_message(object));
    }
    let sign = match (condition.text("type"), truth(&condition["status"]), condition.text("reason"))
    {
        (.., "ReconcilePaused") => Sign::Paused,
        // Crossplane's resources have a Ready condition too, which may come later.
        ("Synced", Some(true), "ReconcileSuccess") => Sign::Doubt,
        // Some end a run with `Complete` however it went, or stay `Ready` through an update.
        (_, Some(true), reason) if Words::of(reason).is_bad_reason() => Sign::Doubt,
        (_, Some(true), _) => Sign::Ready,
        // Knative's and Tekton's way to say that a run is over.
        ("Succeeded", Some(false), _) => Sign::Failed,
        _ => Sign::Unready,
    };
    Clue::new(sign, describe(condition))
}

/// A condition other than the main one.
pub(super) fn of_other(condition: &Value, object: &Value) -> Option<Clue> {
    let name = Words::of(condition.text("type"));
    if !is_current(condition, object) {
        let text = format!("its condition {} is of an earlier generation", condition.text("type"));
        let sign = if name.is(NEEDED) { Sign::Doubt } else { Sign::Unclear };
        return Some(Clue::new(sign, text));
    }
    let status = truth(&condition["status"]);
    let sign = meaning(&name, status, &Words::of(condition.text("reason")))?;
    let only_informs = condition.text("severity") == "Info" && status != Some(true);
    let sign = if only_informs { Sign::Unclear } else { sign };
    Some(Clue::new(sign, describe(condition)))
}

/// `status` is `None` for Unknown.
pub(super) fn meaning(name: &Words, status: Option<bool>, reason: &Words) -> Option<Sign> {
    let is_unwanted = name.is_trouble() || name.is_pause() || name.is_busy();
    // `NoWarnings` is good, and `NoPodsMatched` is not.
    if name.is_negated() {
        return (status == Some(!is_unwanted)).then_some(Sign::Doubt);
    }
    let went_well = reason.is_good() && !reason.is_bad_reason();
    let went_wrong = reason.is_trouble() && reason.is_bad_reason();
    Some(match status {
        Some(true) if name.is("stalled failed") => Sign::Failed,
        Some(true) if name.is_pause() => Sign::Paused,
        Some(true) if name.is(TROUBLE) => Sign::Unready,
        Some(true) if name.is_trouble() => Sign::Doubt,
        // A Deployment's `Progressing` stays true after its rollout, and many operators copy that.
        // Ansible operators do the same with `Running`.
        Some(true) if name.is("progressing running") && went_well => return None,
        Some(true) if name.is_busy() || name.is("running") => Sign::MaybeBusy,
        Some(true) if name.is_good() && reason.is_bad_reason() => Sign::Doubt,
        Some(true) if name.is_good() || name.is_running() => Sign::PartReady,
        Some(true) => return None,
        _ if reason.ends_with("paused") && !name.is_pause() => Sign::Paused,
        // As in `Progressing` false for `ProgressDeadlineExceeded`.
        _ if name.is_busy() && went_wrong => Sign::Doubt,
        None if (name.is(TROUBLE) || name.is("progressing")) && !went_well => Sign::Doubt,
        Some(false) if is_unwanted => return None,
        Some(false) if name.is(NEEDED) => Sign::Unready,
        _ if !is_unwanted && (name.is_wanted() || went_wrong && reason.is_error()) => Sign::Doubt,
        _ => Sign::Unclear,
    })
}
