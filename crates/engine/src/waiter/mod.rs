//! The wait phase: follows objects until they are ready, or cannot become so.

mod diagnoser;
mod gone;
mod in_flight;
mod recheck;
mod related;
mod unblock;
mod wait;
mod watch;

use std::time::Duration;

use landfall_core::condition::Condition;
use landfall_core::digests::Verified;
use landfall_core::health::{HealthContext, Rules, Written};
use landfall_core::job::{Applied, Change, Job};
use landfall_core::object::Object;
use landfall_core::options::{ReadinessSpec, Replace, Settle};
use serde_json::Value;

use crate::cluster::ObjectPath;
use crate::{Client, Plan, Report, Result};
use wait::Wait;

pub(super) use gone::{follow_until_gone, wait_until_gone};
pub(super) use in_flight::{InFlight, Pending};
pub(super) use recheck::Checked;
pub(super) use wait::{note_last_run, partner_row};
pub(super) use watch::ObjectWatch;

/// Waits for objects to become ready, by the health rules and the job's options.
pub struct Waiter<'a> {
    client: Client,
    rules: &'a Rules,
    job: &'a Job,
    readiness: &'a ReadinessSpec,
    settle: Settle,
    /// Unless it is `never`, a broken pod that blocks a StatefulSet is deleted.
    replace: Replace,
    /// For a promotion or a later ring.
    verified: Option<&'a Verified>,
}

pub(super) struct Awaited<'a> {
    pub index: usize,
    pub conditions: &'a [Condition],
    /// The version that must become ready, and the manifest that made it.
    pub applied: Option<(&'a Applied, &'a Value)>,
    pub must_complete: bool,
    /// Whether its failure is that of a chart's test.
    pub is_test: bool,
    /// Whether this job has written it.
    pub was_written: bool,
    /// Whether the other object of its [`landfall_core::job::Pair`] is written only after this wait
    /// ends.
    pub comes_before_partner: bool,
    /// What was done to it, such as `created`. It goes in front of the first status message.
    pub verb: Option<&'static str>,
    pub in_flight: &'a InFlight,
}

impl<'a> Awaited<'a> {
    /// An object that is only observed: this wait follows no write.
    pub fn observed(index: usize, conditions: &'a [Condition], in_flight: &'a InFlight) -> Self {
        Self {
            index,
            conditions,
            applied: None,
            must_complete: false,
            is_test: false,
            was_written: false,
            comes_before_partner: false,
            verb: None,
            in_flight,
        }
    }

    fn written(&self, report: &Report) -> Written {
        let change = report.rows(|rows| rows[self.index].resource.change);
        match self.applied {
            _ if !self.was_written => Written::Nothing,
            // Only a write that raises the generation leaves a status behind as stale.
            Some((applied, _)) if change == Some(Change::Update) && applied.stale.is_empty() => {
                Written::Metadata
            }
            _ => Written::Spec,
        }
    }
}

impl<'a> Waiter<'a> {
    pub fn new(
        client: &Client,
        rules: &'a Rules,
        job: &'a Job,
        readiness: &'a ReadinessSpec,
        default_settle: Duration,
        replace: Replace,
    ) -> Self {
        let settle = readiness.settle.map_or(Settle::Default(default_settle), Settle::Explicit);
        Self { client: client.clone(), rules, job, readiness, settle, replace, verified: None }
    }

    /// Fails an object whose pods run another digest of these images.
    pub fn held_to(self, verified: &'a Verified) -> Self {
        Self { verified: Some(verified).filter(|verified| !verified.is_empty()), ..self }
    }

    pub(super) fn with_client(&self, client: Client) -> Self {
        Self { client, ..*self }
    }

    fn context<'c>(
        &'c self,
        path: &ObjectPath,
        applied: Option<(&'c Applied, &'c Value)>,
    ) -> HealthContext<'c> {
        HealthContext {
            rules: self.rules,
            stale: applied.map_or(&[], |(applied, _)| &applied.stale),
            has_status: path.api.has_status,
            must_complete: false,
            may_be_suspended: applied.is_none_or(|(_, desired)| desired.flag("spec.suspend")),
        }
    }

    pub fn warn_of_unmatched_no_wait(&self, plan: &Plan) {
        for entry in &self.readiness.no_wait {
            if !plan.steps.iter().any(|step| entry.matches(&step.path.reference())) {
                let warning =
                    format!("no_wait={entry} matches no object; it takes Kind or Kind/name");
                self.client.report.warn(None, &warning);
            }
        }
    }

    pub(super) async fn wait_for(
        &self,
        awaited: Awaited<'_>,
        watch: ObjectWatch,
        pending: Pending,
    ) -> Result<()> {
        Wait::new(self, awaited, watch, pending).run().await
    }
}
