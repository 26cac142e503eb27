//! Judges a kind that has no rule. It is ready if something says so, and nothing says otherwise.

use serde_json::Value;

use super::clues::{self, Clue, Sign};
use super::{Assessment, SILENT, has_reported};
use crate::health::Health::{Failed, Held, Progressing, Ready, Unreported};
use crate::health::{HealthContext, NOTHING_TO_WAIT_FOR};

pub(in crate::health) fn compute_status(object: &Value, context: &HealthContext<'_>) -> Assessment {
    if !has_reported(object) && !context.has_status {
        return Ready(NOTHING_TO_WAIT_FOR.into()).into();
    }
    let held = clues::pause_in_spec(object).map(Held);
    let clues = clues::of_status(object);
    let said = |sign: Sign| {
        let found = clues.iter().find(|clue| clue.sign == sign);
        found.map(|Clue { text, .. }| clues::with_explanation(text.clone(), object))
    };
    let in_hook = |sign: Sign| said(sign).filter(|_| context.must_complete);
    let ready = said(Sign::Ready).or_else(|| said(Sign::Running));
    // A database that is a hook is meant to keep running, and says that it is ready.
    let unended = in_hook(Sign::Running).filter(|_| said(Sign::Ready).is_none());
    let health = if let Some(failure) = said(Sign::Failed).or_else(|| in_hook(Sign::Error)) {
        Failed(failure)
    } else if let Some(held) = held.clone().or_else(|| said(Sign::Paused).map(Held)) {
        held
    // Many controllers pass through errors on their way up, so those do not end the wait.
    } else if let Some(state) = said(Sign::Error).or_else(|| said(Sign::Unready)) {
        Progressing(state)
    } else if let Some(state) = unended.or_else(|| in_hook(Sign::MaybeBusy)) {
        Progressing(format!("{state}, and a hook must end"))
    } else {
        Unreported(match (ready, said(Sign::Doubt).or_else(|| said(Sign::MaybeBusy))) {
            (Some(ready), None) => return Ready(ready).into(),
            (Some(ready), Some(doubt)) => format!("{ready}, but {doubt}; {ASK_A_RULE}"),
            (None, Some(doubt)) => format!("{doubt}; {ASK_A_RULE}"),
            (None, None) if has_reported(object) => format!("its status is unclear; {ASK_A_RULE}"),
            (None, None) => SILENT.into(),
        })
    };
    Assessment { without_status: held, ..health.into() }
}

const ASK_A_RULE: &str = "a [[health]] rule can say whether it is ready";
