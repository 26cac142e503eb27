//! Shows what a preflight has found: as warnings, or as the failure that refuses a deploy.

use landfall_core::forecast::{Finding, Forecast, Hope};
use landfall_core::job::{Diagnosis, ErrorCode, Failure, Resource};
use landfall_core::text::{count, some_of};

use super::foresight::is_refusable;
use crate::{Report, Result};

/// The objects that an error names. The rest are among the job's resources.
const MOST_NAMED: usize = 8;

/// For a plan that has been published. The findings' texts are masked already.
pub(super) fn show(report: &Report, Forecast { findings, unchecked, .. }: Forecast) -> Result<()> {
    if !unchecked.is_empty() {
        report.warn(None, &format!("unchecked by preflight: {}", some_of(unchecked, 10)));
    }
    let refuses = report.read_job(is_refusable);
    let mut failures = Vec::new();
    for of_one in findings.chunk_by(|a, b| a.index == b.index) {
        let index = of_one[0].index;
        let Resource { object, source, .. } = report.rows(|rows| rows[index].resource.clone());
        let place = source.map(|source| format!(" ({source})")).unwrap_or_default();
        let mut certain = Vec::new();
        for finding @ Finding { message, hope, .. } in of_one {
            let warning = match hope {
                Hope::Because(why) => format!("pods may not start{place}: {message} (but {why})"),
                _ if !refuses => format!("pods will not start{place}: {message}"),
                _ => {
                    certain.push(finding);
                    continue;
                }
            };
            report.warn(Some(&object), &warning);
        }
        if !certain.is_empty() {
            let causes =
                Vec::from_iter(certain.iter().map(|it| it.message.as_str())).join("; and ");
            let message = format!("pods will not start{place}: {causes}");
            let failure = Failure::new(ErrorCode::WillNotStart, message).about(&object);
            report.diagnose(index, certain.into_iter().map(diagnosis).collect(), &[], None);
            report.fail(index, &failure);
            failures.push(failure);
        }
    }
    refusal(&failures).map_or(Ok(()), |failure| Err(failure.into()))
}

fn diagnosis(Finding { reason, message, .. }: &Finding) -> Diagnosis {
    Diagnosis { reason: (*reason).to_owned(), message: message.clone(), ..Diagnosis::default() }
}

fn refusal(failures: &[Failure]) -> Option<Failure> {
    let (named, rest) = failures.split_at(failures.len().min(MOST_NAMED));
    let (first, others) = named.split_first()?;
    let mut failure = others.iter().fold(first.clone(), |all, other| all.and(&other.message));
    if !rest.is_empty() {
        failure = failure.and(format!("likewise for {}", count(rest.len(), "more object")));
    }
    Some(failure.and("nothing was written"))
}
