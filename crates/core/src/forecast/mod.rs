//! What will come of a plan: its effects, and whether its pods can start.
//!
//! The rules are pure. One that needs a fact from outside the plan asks the [`Outlook`], which notes
//! the question if it has no answer yet. Whoever calls [`of`] answers all of those at once, and calls
//! it again. So a rule asks for all that it usually needs before it uses any of it, and asks further
//! only when something is wrong.

mod effects;
mod outlook;
mod preflight;
mod question;
mod rbac;
mod revisions;
mod workload;

use std::collections::BTreeSet;

use crate::effect::EffectKind;
use outlook::Outlook;

pub use outlook::{Circumstances, Planned, Siblings};
pub use preflight::{Finding, Hope};
pub use question::{Answer, Answers, Extent, Question, essence};

#[derive(Debug, Default)]
pub struct Forecast {
    /// Each sentence with the position in the job of the object that causes it.
    pub effects: Vec<(usize, EffectKind, String)>,
    /// Why pods will not start, or may not.
    pub findings: Vec<Finding>,
    /// Why some of the preflight could not be done.
    pub unchecked: BTreeSet<String>,
}

impl Forecast {
    /// The first thing that pods lack, if all that stands in their way may yet appear.
    pub fn awaited(&self) -> Option<&Finding> {
        let is_hopeless = self.findings.iter().any(|finding| finding.hope == Hope::None);
        self.findings.iter().find(|finding| finding.hope == Hope::Time && !is_hopeless)
    }
}

/// The error has the questions that must be answered first.
pub fn of(
    plan: &[Planned<'_>],
    circumstances: &Circumstances<'_>,
    answers: &Answers,
) -> Result<Forecast, Vec<Question>> {
    let outlook = Outlook::new(plan, circumstances, answers);
    let effects = effects::of(&outlook);
    let (findings, unchecked) =
        if circumstances.preflight { preflight::of(&outlook) } else { Default::default() };
    match outlook.open_questions() {
        open if open.is_empty() => Ok(Forecast { effects, findings, unchecked }),
        open => Err(open),
    }
}
