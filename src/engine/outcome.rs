//! From what happened to each object to what the job says of itself.

use std::collections::BTreeMap;

use super::{Error, Result, Run};
use crate::job::{Change, ErrorCode, Failure, Intent, Resource, Row, Status};
use crate::object::{self, ObjectRef};
use crate::text::{count, some_of};

impl Run {
    /// Pins a failure on an object, and stops the rest of the run.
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
        let mut errors: Vec<Error> = outcomes.into_iter().filter_map(Result::err).collect();
        let diagnosed: Vec<ObjectRef> = self.report.rows(|rows| {
            let rows =
                rows.iter().filter(|row| !errors.is_empty() && !row.resource.diagnosis.is_empty());
            rows.map(|row| row.resource.object.clone()).collect()
        });
        errors.sort_by_cached_key(|error| match (error, error.failure()) {
            (Error::Shutdown, _) => 0,
            (_, Some(failure)) if failure.code != ErrorCode::Timeout => 1,
            (Error::Cancelled(_), _) => 2,
            (_, Some(Failure { resource: Some(object), .. })) => {
                if diagnosed.contains(&object) {
                    3
                } else {
                    4
                }
            }
            (_, Some(_)) => 5,
            (_, None) => 6,
        });
        let mut errors = errors.into_iter();
        let Some(first) = errors.next() else { return Ok(()) };
        let others: Vec<ObjectRef> = errors.filter_map(|error| error.failure()?.resource).collect();
        Err(match first.failure().filter(|_| !others.is_empty()) {
            Some(failure) => failure
                .and(format!(
                    "{} too: {}",
                    count(others.len(), "other object"),
                    some_of(&others, 3)
                ))
                .into(),
            None => first,
        })
    }

    /// The failure that an earlier process had already seen.
    pub(super) fn stored_failure(&self) -> Result<()> {
        let failures: Vec<Failure> = self
            .report
            .rows(|rows| rows.iter().filter_map(|row| row.checkpoint.failure.clone()).collect());
        self.primary_error(failures.into_iter().map(|failure| Err(failure.into())))
    }

    /// One warning for all the objects that were waited for, and not seen ready.
    pub(super) fn warn_of_unverified(&self) {
        let summary = self.report.rows(|rows| {
            let mut by_kind: BTreeMap<&str, Vec<&Resource>> = BTreeMap::new();
            for Row { resource, .. } in rows {
                if resource.status == Status::Unverified && resource.rule.is_some() {
                    by_kind.entry(&resource.object.kind).or_default().push(resource);
                }
            }
            let total: usize = by_kind.values().map(Vec::len).sum();
            let kinds: Vec<String> = by_kind.values().map(|all| describe_unverified(all)).collect();
            (total > 0)
                .then(|| format!("{} unverified: {}", count(total, "object"), kinds.join("; ")))
        });
        summary.inspect(|summary| self.report.warn(None, summary));
    }

    pub(super) fn note_verified(&self) {
        // A claim that no pod uses has nothing more to show.
        let is_idle_claim = |row: &Row| {
            row.resource.status == Status::Held && row.resource.object.group_kind() == object::PVC
        };
        let is_seen = |row: &Row| {
            matches!(row.resource.change, Some(Change::Delete | Change::Keep | Change::Skip))
                || row.resource.status == Status::Ready
                || is_idle_claim(row)
        };
        let verified =
            self.report.rows(|rows| rows.iter().all(is_seen)) && !self.is_partial_rollback();
        self.report.update_job(|job| job.verified = verified);
    }
}

/// `2 Widget (a, b: no controller has reported on it)`, for resources of one kind.
fn describe_unverified(resources: &[&Resource]) -> String {
    let Resource { object, message, .. } = resources[0];
    let names = some_of(resources.iter().map(|resource| &resource.object.name), 3);
    let is_shared = resources.iter().all(|resource| resource.message == *message);
    let why = if is_shared { message } else { "the message of each says why" };
    format!("{} {} ({names}: {why})", resources.len(), object.kind)
}

/// What a job that was cut short has already done to the cluster.
pub fn written(rows: &[Row]) -> String {
    const WORDS: [&str; 3] =
        ["already written", "perhaps written", "deleted to be replaced, and perhaps missing"];
    let mut groups: [Vec<&ObjectRef>; 3] = Default::default();
    let [written, in_doubt, owed] = &mut groups;
    for Row { resource, checkpoint } in rows {
        if checkpoint.intent == Some(Intent::Replace) && (checkpoint.written || checkpoint.in_doubt)
        {
            owed.push(&resource.object);
        } else if checkpoint.written {
            written.push(&resource.object);
        } else if checkpoint.in_doubt {
            in_doubt.push(&resource.object);
        }
    }
    let parts = WORDS.iter().zip(groups).filter(|(_, objects)| !objects.is_empty());
    let parts: Vec<String> =
        parts.map(|(words, objects)| format!("{words}: {}", some_of(objects, 5))).collect();
    if parts.is_empty() { "nothing was written".to_owned() } else { parts.join("; ") }
}
