//! How long to wait for an operator that says nothing, or that keeps failing.

use std::mem::discriminant;
use std::time::Duration;

use landfall_core::health::{self, Health};
use landfall_core::job::{ErrorCode, Status};
use landfall_core::object::{Object, json};
use tokio::time::Instant;

use super::Wait;
use crate::Result;

/// How long an operator gets to report on a custom resource, once the bundle's workloads are ready.
const GRACE: Duration = Duration::from_secs(10);
/// The same for a kind whose operator is known to report.
const LONG_GRACE: Duration = Duration::from_secs(30);

pub(super) struct GraceTimer {
    /// The last verdict, and since when the verdicts have been of its kind.
    last: Option<Health>,
    since: Instant,
    /// A digest of a failing status that is older than this job's writes.
    old_failure: Option<String>,
}

impl GraceTimer {
    pub fn new() -> Self {
        Self { last: None, since: Instant::now(), old_failure: None }
    }
}

fn grace(health: &Health) -> Option<Duration> {
    match health {
        Health::Unreported(_) => Some(GRACE),
        Health::Expected(_) => Some(LONG_GRACE),
        _ => None,
    }
}

impl Wait<'_> {
    /// Restarts the timer when the kind of verdict changes. A failure that was there from the start
    /// does not count until the operator has tried again, since the job may have just written the
    /// fix.
    pub(super) fn time_health(&mut self, mut health: Health) -> Health {
        if let (Health::Failing(why), Some(object)) = (&health, &self.seen) {
            let status = Some(json::fingerprint(object.at("status")));
            if self.grace_timer.last.is_none() && self.client.report.job().changed == Some(true) {
                self.grace_timer.old_failure.clone_from(&status);
            }
            if self.grace_timer.old_failure == status {
                health = Health::Progressing(health::from_before(why));
            }
        }
        let last = self.grace_timer.last.replace(health.clone());
        if last.as_ref().map(discriminant) != Some(discriminant(&health)) {
            self.grace_timer.since = Instant::now();
        }
        if let Some(pending) = &mut self.pending {
            self.awaited.in_flight.set_silent(pending, grace(&health).is_some());
        }
        health
    }

    /// Whether to skip the grace period: the object is older than that period, and this job has not
    /// written it.
    pub(super) fn is_past_grace(&self, health: &Health) -> bool {
        let created =
            self.seen.as_ref().and_then(|object| object.time("metadata.creationTimestamp"));
        let age = created.map(|created| self.client.cluster.now().duration_since(created));
        let is_old = age
            .zip(grace(health))
            .is_some_and(|(age, grace)| age.is_positive() && age.unsigned_abs() > grace);
        is_old && !self.awaited.was_written && !self.is_paired
    }

    /// Ends the wait if the operator has been silent, or failing, for long enough.
    pub(super) async fn check_grace(
        &mut self,
        health: &Health,
    ) -> Result<Option<(Status, String)>> {
        self.note_stalled();
        let in_flight = self.awaited.in_flight;
        // The job may still be bringing up what the object needs: its operator's pods, or another
        // custom resource.
        if in_flight.may_create() && !matches!(health, Health::Unreported(_)) {
            self.grace_timer.since = Instant::now();
            return Ok(None);
        }
        let lasted = self.grace_timer.since.elapsed();
        match (grace(health), self.waiter.readiness.fail_fast) {
            (Some(grace), _) if lasted >= grace && in_flight.quiet_for() >= Some(grace) => {
                Ok(Some((Status::Unverified, health.message().to_owned())))
            }
            (None, Some(limit)) if lasted >= limit => {
                Err(self.explain(ErrorCode::RolloutFailed, health.message()).await)
            }
            _ => Ok(None),
        }
    }
}
