//! Readiness of a kind that has no rule. It is ready if something says so, and nothing says otherwise.
//!
//! This extends the `Reconciling` and `Stalled` conditions of kstatus:
//! <https://github.com/kubernetes-sigs/cli-utils/blob/master/pkg/kstatus/status/generic.go>.

use serde_json::Value;

use crate::health::clues::{self, Clue, Sign};
use crate::health::context::HealthContext;
use crate::health::generation::{NO_REPORT, has_reported};
use crate::health::status::Health::{Failed, Held, Progressing, Ready, Unreported};
use crate::health::status::{Assessment, Readiness};

const SUGGEST_A_RULE: &str = "a [[health]] rule can say whether it is ready";

pub(in crate::health) fn assess(object: &Value, context: &HealthContext<'_>) -> Assessment {
    if !has_reported(object) && !context.has_status {
        return Assessment::new(Ready(Readiness::OnceApplied));
    }
    let pause = clues::pause_in_spec(object);
    let clues = clues::of_status(object);
    let said = |sign: Sign| {
        let found = clues.iter().find(|clue| clue.sign == sign);
        found.map(|Clue { text, .. }| clues::with_explanation(text.clone(), object))
    };
    let in_hook = |sign: Sign| if context.must_complete { said(sign) } else { None };
    // Good parts do not show that a hook has ended.
    let by_parts = || said(Sign::PartReady).filter(|_| !context.must_complete);
    let ready = said(Sign::Ready).or_else(|| said(Sign::Running)).or_else(by_parts);
    // A hook that reports Ready, such as a database, is meant to keep running.
    let still_running = if said(Sign::Ready).is_some() { None } else { in_hook(Sign::Running) };
    let health = if let Some(failure) = said(Sign::Failed).or_else(|| in_hook(Sign::Error)) {
        Failed(failure)
    } else if let Some(pause) = pause.clone().or_else(|| said(Sign::Paused)) {
        Held(pause)
    } else if let Some(state) = said(Sign::Error).or_else(|| said(Sign::Unready)) {
        // Many controllers report errors while they start, so those do not end the wait.
        Progressing(state)
    } else if let Some(state) = still_running.or_else(|| in_hook(Sign::MaybeBusy)) {
        Progressing(format!("{state}, and a hook must end"))
    } else {
        Unreported(match (ready, said(Sign::Doubt).or_else(|| said(Sign::MaybeBusy))) {
            (Some(ready), None) => return Assessment::new(Ready(ready.into())),
            (Some(ready), Some(doubt)) => format!("{ready}, but {doubt}; {SUGGEST_A_RULE}"),
            (None, Some(doubt)) => format!("{doubt}; {SUGGEST_A_RULE}"),
            (None, None) if has_reported(object) => {
                format!("its status is unclear; {SUGGEST_A_RULE}")
            }
            (None, None) => NO_REPORT.into(),
        })
    };
    Assessment { without_status: pause.map(Held), ..Assessment::new(health) }
}
