//! Whether the pods that a plan brings can start. A new check is one more function in [`CHECKS`].
//!
//! A check says what [`Hope`] is left for each problem. Any reason for hope makes it a mere warning.

mod admission;
mod claims;
mod containers;
mod nodes;
mod providers;
mod quota;
mod references;
mod start;
mod users;

use std::collections::BTreeSet;

use super::outlook::Outlook;
use providers::Providers;
use start::Start;

/// For one workload.
const MOST_OF_A_CHECK: usize = 20;

/// What may yet put a problem right.
#[derive(Clone, Debug, PartialEq)]
pub enum Hope {
    /// Only another plan, or a change to the cluster's rules.
    None,
    /// Something that is missing from the cluster may be on its way.
    Time,
    /// The deploy may well succeed, for this reason.
    Because(String),
}

/// Why pods will not start, or may not.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The position in the job of the object that is at fault.
    pub index: usize,
    /// What Kubernetes would call it, once it had happened.
    pub reason: &'static str,
    pub message: String,
    pub hope: Hope,
}

struct Case<'a> {
    outlook: &'a Outlook<'a>,
    providers: Providers<'a>,
}

type Check = fn(&Case<'_>, &Start<'_>) -> Vec<Finding>;
type CheckOfAll = fn(&Case<'_>, &[Start<'_>]) -> Vec<Finding>;

/// Each with what is unchecked if it gets no answer.
const CHECKS: [(&str, Check); 8] = [
    ("admission", admission::refuses),
    ("what pods refer to", references::settings),
    ("what pods refer to", references::account_and_classes),
    ("pull Secrets", references::pull_secrets),
    ("claims", claims::cannot_be_bound),
    ("nodes", nodes::none_fits),
    ("images", containers::images),
    ("users", containers::run_as_root),
];

/// These are about several workloads at once.
const CHECKS_OF_ALL: [(&str, CheckOfAll); 2] =
    [("quota", quota::exceeded), ("who uses what it removes", users::lose_something)];

/// The findings, and what could not be checked.
pub(super) fn of<'a>(outlook: &'a Outlook<'a>) -> (Vec<Finding>, BTreeSet<String>) {
    let case = Case { outlook, providers: Providers::of(outlook) };
    let mut unchecked = BTreeSet::new();
    let mut note = |subject: &str, (found, gaps): (Vec<Finding>, Vec<&str>)| {
        // What is asked once a problem is found only adds detail.
        if found.is_empty() {
            unchecked.extend(gaps.iter().map(|why| format!("{subject} ({why})")));
        }
        found
    };

    let (starts, gaps) = outlook.noting_gaps(|| Start::all(outlook));
    note("admission", (Vec::new(), gaps));
    let mut findings = Vec::new();
    for start in &starts {
        for (subject, check) in CHECKS {
            let found = note(subject, outlook.noting_gaps(|| check(&case, start)));
            findings
                .extend(found.into_iter().take(MOST_OF_A_CHECK).map(|it| start.weigh(outlook, it)));
        }
    }
    for (subject, check) in CHECKS_OF_ALL {
        findings.extend(note(subject, outlook.noting_gaps(|| check(&case, &starts))));
    }
    findings.sort_by_key(|finding| finding.index);
    (findings, unchecked)
}
