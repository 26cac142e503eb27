//! Makes the forecast for a draft, and gives what its pods lack some time to appear.

use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::forecast::{
    self, Answer, Answers, Circumstances, Forecast, Planned, Question, Siblings,
};
use landfall_core::job::{Change, Diff, ErrorCode, Job};
use landfall_core::object::{Object, STATEFUL_SET};
use landfall_core::options::{Action, PlanSpec, ReadinessSpec};
use landfall_core::plan::order::wave_of;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::answers::Answerer;
use super::rows::{PlannedRow, quoting};
use super::{Plan, Step};
use crate::source::Fetch;
use crate::{Resolver, Result};

/// What a forecast needs besides the plan.
pub struct Foresight<'a> {
    pub fetch: Fetch<'a>,
    pub siblings: Siblings,
    /// `None` for a diff.
    pub readiness: Option<&'a ReadinessSpec>,
    /// For what is missing to appear, whatever `fail_fast` is.
    pub longest_wait: Option<Duration>,
}

/// Whether pods that will not start fail the job. One that goes back to an earlier revision is never
/// refused, since that may be the way out, and an `apply` does not promise that pods start.
pub(super) fn is_refusable(job: &Job) -> bool {
    matches!(job.action, Action::Deploy | Action::Restart) && !job.restores()
}

impl Foresight<'_> {
    pub(super) async fn forecast(
        &self,
        resolver: &Resolver<'_>,
        spec: &PlanSpec,
        plan: &Plan,
        rows: &[PlannedRow],
    ) -> Result<Forecast> {
        // That includes a hook for failures, whose row says `skip`.
        let mut diffs = rows.iter().filter_map(|(_, diff)| diff.as_ref());
        let has_changes = diffs.any(|diff| diff.before.is_some() || diff.after.is_some());
        if !has_changes || rows.iter().any(|(row, _)| row.checkpoint.failure.is_some()) {
            return Ok(Forecast::default());
        }
        let discovery = &resolver.client.discovery(|_| true).await?;
        let circumstances = &Circumstances {
            preflight: spec.preflight,
            discovery,
            siblings: self.siblings,
            has_past: plan.inventory.own.values().any(|entry| entry.is_owned && !entry.is_hook),
            allows_data_loss: spec.removal.allow_data_loss,
            sees_whole_cluster: !resolver.grant.scope.is_limited_to_namespaces(),
        };
        let planned =
            rows.iter().enumerate().filter_map(|(index, row)| self.planned(plan, index, row));
        let planned = &Vec::from_iter(planned);
        let answerer = Answerer { resolver, discovery, fetch: &self.fetch };
        let mut forecaster =
            Forecaster { answerer, planned, circumstances, answers: Answers::new() };

        let forecast = forecaster.forecast().await?;
        let limit =
            |spec: &ReadinessSpec| [spec.fail_fast, self.longest_wait].into_iter().flatten().min();
        let fail_fast = self.readiness.filter(|_| is_refusable(resolver.job)).map(limit);
        match (fail_fast, forecast.awaited()) {
            (Some(fail_fast), Some(first)) if fail_fast != Some(Duration::ZERO) => {
                let report = &resolver.client.report;
                let limit = fail_fast.map(|it| format!(" up to {}", GoDuration::from(it)));
                report.announce(&format!(
                    "waiting{} before any write, since pods would not start: {}",
                    limit.unwrap_or_default(),
                    quoting(report, plan, rows, first.index, &first.message)
                ));
                Box::pin(forecaster.wait(forecast, fail_fast.unwrap_or(Duration::MAX))).await
            }
            _ => Ok(forecast),
        }
    }

    /// `None` for what the plan skips or keeps, which stays as it is in the cluster.
    fn planned<'p>(
        &self,
        plan: &'p Plan,
        index: usize,
        (row, diff): &'p PlannedRow,
    ) -> Option<Planned<'p>> {
        let (object, step) = (&row.resource.object, plan.steps.get(index));
        let (change, before, after) = match (step, diff) {
            (Some(step), _) if step.skip.is_some() => return None,
            (Some(step), diff) => versions(step, diff.as_ref()),
            (None, Some(Diff { before: Some(before), .. })) => {
                (Change::Delete, before, &Value::Null)
            }
            (None, _) => return None,
        };
        let is_left_out = step.is_some_and(|step| step.annotations.no_wait)
            || self.readiness.is_some_and(|spec| spec.no_wait_for(object).is_some());
        let driver = step.and_then(|step| step.decision.driver.as_ref());
        Some(Planned {
            index,
            object,
            change,
            before,
            after,
            uid: row.checkpoint.planned_uid.as_deref().unwrap_or(before.uid()),
            wave: step.map_or(i64::MAX, |step| wave_of(step.rank)),
            hook: row.resource.hook,
            is_awaited: !is_left_out,
            is_in_inventory: plan.inventory.own.contains_key(&object.key()),
            driver: driver.map(|driver| driver.wanted.text("kind")),
        })
    }
}

/// What a step does, with the object before and after.
fn versions<'p>(step: &'p Step, diff: Option<&'p Diff>) -> (Change, &'p Value, &'p Value) {
    let live = step.decision.live.as_deref().unwrap_or(&Value::Null);
    match step.decision.change {
        Change::Create => (Change::Create, &Value::Null, &step.desired),
        // A diff does not count it as a difference, but a deploy would run it.
        _ if diff.is_some_and(|diff| diff.is_unchanged_hook) => {
            (Change::Replace, live, &step.desired)
        }
        // A StatefulSet's pods stay, so its templates are compared with their defaults.
        Change::Replace if live.group_kind() != STATEFUL_SET => {
            (Change::Replace, live, &step.desired)
        }
        change => (change, live, diff.and_then(|diff| diff.after.as_ref()).unwrap_or(live)),
    }
}

struct Forecaster<'a> {
    answerer: Answerer<'a>,
    planned: &'a [Planned<'a>],
    circumstances: &'a Circumstances<'a>,
    answers: Answers,
}

impl Forecaster<'_> {
    async fn forecast(&mut self) -> Result<Forecast> {
        loop {
            let questions = match forecast::of(self.planned, self.circumstances, &self.answers) {
                Ok(forecast) => return Ok(forecast),
                Err(questions) => questions,
            };
            let answer = |at: usize| self.answerer.answer(&questions[at]);
            let answers = self.answerer.resolver.client.for_each(0..questions.len(), answer).await;
            for (question, answer) in questions.into_iter().zip(answers) {
                self.answers.insert(question, answer?);
            }
        }
    }

    /// Looks again and again, until nothing is missing or the time is up.
    async fn wait(&mut self, mut forecast: Forecast, limit: Duration) -> Result<Forecast> {
        const LONGEST_PAUSE: Duration = Duration::from_secs(2);
        let (began, mut pause) = (Instant::now(), Duration::from_millis(100));
        let control = &self.answerer.resolver.client.control;
        while forecast.awaited().is_some() && began.elapsed() < limit {
            // What has been admitted or found in a registry is not asked again.
            self.answers.retain(|question, answer| {
                matches!(
                    (question, answer),
                    (Question::Admission(_) | Question::Image(_), Answer::Found(_))
                )
            });
            let again = async {
                control.guard(sleep(pause.min(limit.saturating_sub(began.elapsed())))).await?;
                self.forecast().await
            };
            match again.await {
                Ok(newer) => forecast = newer,
                Err(stop) if stop.is(ErrorCode::Timeout) => break,
                Err(stop) => return Err(stop),
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(forecast)
    }
}
