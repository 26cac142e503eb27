//! Sums up what happened to each object in the job's error, warnings and `verified`.

use std::collections::BTreeMap;

use landfall_core::job::{Change, ErrorCode, Intent, Resource, Row, Status};
use landfall_core::object::{self, ObjectRef};
use landfall_core::text::{count, some_of};

use super::{Client, Error, Report, Result};

impl Client {
    /// Blames an object for a failure, and stops the rest of the job.
    pub(super) fn fail_object<T>(
        &self,
        index: usize,
        object: &ObjectRef,
        outcome: Result<T>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| error.about(object));
        if let Some(failure) = outcome.as_ref().err().and_then(Error::failure) {
            self.control.abort();
            self.report.fail(index, &failure);
        }
        outcome
    }

    /// The error that best explains why several things stopped together.
    pub(super) fn primary_error(
        &self,
        outcomes: impl IntoIterator<Item = Result<()>>,
    ) -> Result<()> {
        let errors = outcomes.into_iter().filter_map(Result::err).collect();
        self.report.rows(|rows| primary_error(errors, rows)).map_or(Ok(()), Err)
    }
}

/// Which of several errors is reported: the earliest variant wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// The job goes on in the next process, whatever else has happened.
    Shutdown,
    Failure,
    Cancel,
    TimeoutWithDiagnosis,
    TimeoutOfObject,
    Timeout,
    /// It only follows from another error.
    Abort,
}

fn primary_error(mut errors: Vec<Error>, rows: &[Row]) -> Option<Error> {
    if errors.is_empty() {
        return None;
    }
    let diagnosed = rows.iter().filter(|row| !row.resource.diagnosis.is_empty());
    let diagnosed: Vec<&ObjectRef> = diagnosed.map(|row| &row.resource.object).collect();
    errors.sort_by_cached_key(|error| match (error, error.failure()) {
        (Error::Shutdown, _) => Precedence::Shutdown,
        (Error::Cancelled(_), _) => Precedence::Cancel,
        (_, None) => Precedence::Abort,
        (_, Some(failure)) if failure.code != ErrorCode::Timeout => Precedence::Failure,
        (_, Some(timeout)) => match &timeout.resource {
            Some(object) if diagnosed.contains(&object) => Precedence::TimeoutWithDiagnosis,
            Some(_) => Precedence::TimeoutOfObject,
            None => Precedence::Timeout,
        },
    });
    let first = errors.remove(0);
    let others: Vec<ObjectRef> =
        errors.iter().filter_map(|error| error.failure()?.resource).collect();
    Some(match first.failure() {
        Some(failure) if !others.is_empty() => failure
            .and(format!("{} too: {}", count(others.len(), "other object"), some_of(&others, 3)))
            .into(),
        _ => first,
    })
}

/// One warning for all the objects that were waited for, and not seen ready.
pub(super) fn warn_of_unverified(report: &Report) {
    if let Some(warning) = report.rows(unverified) {
        report.warn(None, &warning);
    }
}

fn unverified(rows: &[Row]) -> Option<String> {
    let mut by_kind: BTreeMap<&str, Vec<&Resource>> = BTreeMap::new();
    for Row { resource, .. } in rows {
        if resource.status == Status::Unverified && resource.rule.is_some() {
            by_kind.entry(&resource.object.kind).or_default().push(resource);
        }
    }
    let total: usize = by_kind.values().map(Vec::len).sum();
    let kinds: Vec<String> = by_kind.values().map(|all| describe_unverified(all)).collect();
    (total > 0).then(|| format!("{} unverified: {}", count(total, "object"), kinds.join("; ")))
}

/// `2 Widget (a, b: no controller has reported on it)`, for resources of one kind.
fn describe_unverified(resources: &[&Resource]) -> String {
    let Resource { object, message, .. } = resources[0];
    let names = some_of(resources.iter().map(|resource| &resource.object.name), 3);
    let is_shared = resources.iter().all(|resource| resource.message == *message);
    let why = if is_shared { message } else { "the message of each says why" };
    format!("{} {} ({names}: {why})", resources.len(), object.kind)
}

/// Sets the job's `verified`, once it has waited for all that it is going to.
pub fn note_verified(report: &Report) {
    let verified = report.rows(|rows| rows.iter().all(is_verified));
    report.update_job(|job| job.verified = verified);
}

fn is_verified(Row { resource, checkpoint }: &Row) -> bool {
    if checkpoint.cannot_go_back {
        return false;
    }
    let is_not_applied =
        matches!(resource.change, Some(Change::Delete | Change::Keep | Change::Skip));
    // A PersistentVolumeClaim that no pod uses cannot get any further.
    let is_unused_pvc =
        resource.status == Status::Held && resource.object.group_kind() == object::PVC;
    is_not_applied || is_unused_pvc || resource.status == Status::Ready
}

/// What a job that was cut short has already done to the cluster.
pub fn written(rows: &[Row]) -> String {
    let mut written = Vec::new();
    let mut in_doubt = Vec::new();
    let mut half_replaced = Vec::new();
    for Row { resource, checkpoint } in rows {
        if checkpoint.intent == Some(Intent::Replace) && (checkpoint.written || checkpoint.in_doubt)
        {
            half_replaced.push(&resource.object);
        } else if checkpoint.written {
            written.push(&resource.object);
        } else if checkpoint.in_doubt {
            in_doubt.push(&resource.object);
        }
    }
    let groups = [
        ("already written", written),
        ("perhaps written", in_doubt),
        ("deleted to be replaced, and perhaps missing", half_replaced),
    ];
    let groups = groups.into_iter().filter(|(_, objects)| !objects.is_empty());
    let parts: Vec<String> =
        groups.map(|(words, objects)| format!("{words}: {}", some_of(objects, 5))).collect();
    if parts.is_empty() { "nothing was written".to_owned() } else { parts.join("; ") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::row;
    use landfall_core::job::Diagnosis;

    fn error(code: ErrorCode, row: &Row) -> Error {
        Error::new(code, code.to_string()).about(&row.resource.object)
    }

    #[test]
    fn a_failure_is_reported_before_the_timeouts_and_aborts_that_it_caused() {
        let rows = [row("apps/v1", "Deployment", "web"), row("batch/v1", "Job", "migrate")];
        let errors = vec![
            Error::Aborted,
            error(ErrorCode::Timeout, &rows[0]),
            error(ErrorCode::RolloutFailed, &rows[1]),
        ];
        assert_eq!(
            primary_error(errors, &rows).unwrap().to_string(),
            "Job shop/migrate: rollout_failed; 1 other object too: Deployment shop/web"
        );
    }

    #[test]
    fn of_two_timeouts_the_one_with_a_diagnosis_is_reported() {
        let mut rows = [row("apps/v1", "Deployment", "web"), row("apps/v1", "Deployment", "db")];
        rows[1].resource.diagnosis.push(Diagnosis::default());
        let errors = rows.iter().map(|row| error(ErrorCode::Timeout, row)).collect();
        let blamed = primary_error(errors, &rows).unwrap().failure().unwrap().resource.unwrap();
        assert_eq!(blamed.name, "db");
    }

    #[test]
    fn a_shutdown_hides_a_failure_so_that_the_next_process_ends_the_job() {
        let errors = vec![Error::new(ErrorCode::Denied, "no"), Error::Shutdown];
        assert!(matches!(primary_error(errors, &[]), Some(Error::Shutdown)));
    }

    #[test]
    fn what_is_held_is_not_verified_unless_it_is_a_claim() {
        let held = |mut row: Row| {
            row.resource.status = Status::Held;
            is_verified(&row)
        };
        assert!(!held(row("apps/v1", "Deployment", "web")));
        assert!(held(row("v1", "PersistentVolumeClaim", "data")));
    }
}
