//! How long to wait for an operator that says nothing, or that keeps failing.

use std::mem::discriminant;
use std::time::Duration;

use tokio::time::Instant;

use super::Wait;
use crate::engine::Result;
use crate::health::{self, Verdict};
use crate::job::{ErrorCode, Status};
use crate::object::{Object, json};

/// How long an operator gets to report on a custom resource, once the bundle's workloads are ready.
const GRACE: Duration = Duration::from_secs(10);
/// The same for a kind whose operator is known to report.
const LONG_GRACE: Duration = Duration::from_secs(30);

pub(super) struct Patience {
    /// The last verdict, and since when the verdicts have been of its kind.
    last: Option<Verdict>,
    since: Instant,
    /// A digest of a failing status that is older than this job's writes.
    old_failure: Option<String>,
}

impl Patience {
    pub fn new() -> Self {
        Self { last: None, since: Instant::now(), old_failure: None }
    }
}

fn grace(verdict: &Verdict) -> Option<Duration> {
    match verdict {
        Verdict::Unreported(_) => Some(GRACE),
        Verdict::Expected(_) => Some(LONG_GRACE),
        _ => None,
    }
}

impl Wait<'_> {
    /// Starts the clock of a new kind of verdict. A failure that was there at first sight does not
    /// count until the operator has tried again, since the job may have written its fix.
    pub(super) fn time_verdict(&mut self, mut verdict: Verdict) -> Verdict {
        if let (Verdict::Failing(why), Some(object)) = (&verdict, &self.seen) {
            let status = Some(json::fingerprint(object.at("status")));
            if self.patience.last.is_none() && self.run.report.job().changed == Some(true) {
                self.patience.old_failure.clone_from(&status);
            }
            if self.patience.old_failure == status {
                verdict = Verdict::Progressing(health::from_before(why));
            }
        }
        let last = self.patience.last.replace(verdict.clone());
        if last.as_ref().map(discriminant) != Some(discriminant(&verdict)) {
            self.patience.since = Instant::now();
        }
        if let Some(pending) = &mut self.pending {
            self.awaited.activity.set_silent(pending, grace(&verdict).is_some());
        }
        verdict
    }

    /// An object that is old, and that this job left alone, has had all the grace it could use.
    pub(super) fn has_had_its_chance(&self, verdict: &Verdict) -> bool {
        let created =
            self.seen.as_ref().and_then(|object| object.time("metadata.creationTimestamp"));
        let age = created.map(|created| self.run.cluster.now().duration_since(created));
        let is_old = age
            .zip(grace(verdict))
            .is_some_and(|(age, grace)| age.is_positive() && age.unsigned_abs() > grace);
        is_old && !self.awaited.is_new && !self.is_paired
    }

    /// Ends the wait if a silence or a failure has lasted long enough.
    pub(super) async fn check_patience(
        &mut self,
        verdict: &Verdict,
    ) -> Result<Option<(Status, String)>> {
        self.set_stalled(true);
        let activity = self.awaited.activity;
        // What it lacks may be on its way: its operator's pods, or another custom resource.
        if activity.may_create() && !matches!(verdict, Verdict::Unreported(_)) {
            self.patience.since = Instant::now();
            return Ok(None);
        }
        let lasted = self.patience.since.elapsed();
        match (grace(verdict), self.run.options().fail_fast()) {
            (Some(grace), _) if lasted >= grace && activity.quiet_for() >= Some(grace) => {
                Ok(Some((Status::Unverified, verdict.message().to_owned())))
            }
            (None, Some(limit)) if lasted >= limit => {
                Err(self.explain(ErrorCode::RolloutFailed, verdict.message()).await)
            }
            _ => Ok(None),
        }
    }
}
