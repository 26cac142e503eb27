//! Writes batch after batch, while waiting for the objects that have been written.

use std::collections::HashSet;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt};
use landfall_core::condition::Condition;
use landfall_core::health::version;
use landfall_core::job::{Applied, HookPhase, Intent, Phase, Status, Transition, WritePhase};
use landfall_core::manifest::ApplyPolicy;
use landfall_core::object::{self, Object};
use landfall_core::options::Action;
use landfall_core::plan::order::{Batch, Stage};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Applier, Batches, memos, prerequisites, test_logs};
use crate::planner::{Plan, Step};
use crate::waiter::{Awaited, Checked, InFlight, ObjectWatch, Pending, partner_row};
use crate::{Client, Result};

/// After this long, what the plan saw of an unchanged object is read again.
pub(super) const PLAN_FRESHNESS: Duration = Duration::from_secs(5);

/// An object that is in place, and has yet to be waited for.
pub(super) struct AppliedObject {
    pub index: usize,
    pub applied: Applied,
    pub watch: ObjectWatch,
    /// What was done to it, such as `created`.
    pub verb: Option<&'static str>,
}

/// One pass over some batches.
pub(super) struct ApplyPass<'a> {
    pub applier: &'a Applier<'a>,
    pub client: &'a Client,
    pub plan: &'a Plan,
    in_flight: InFlight,
    /// The steps that even `action=apply` waits for, since a later batch depends on them.
    awaited: HashSet<usize>,
}

impl<'a> ApplyPass<'a> {
    pub fn new(applier: &'a Applier<'a>) -> Self {
        let Applier { client, plan, .. } = *applier;
        let awaited = plan.batches.iter().flat_map(|batch| batch.awaits.iter().copied()).collect();
        Self { applier, client, plan, in_flight: InFlight::default(), awaited }
    }

    pub async fn run(&self, batches: Batches) -> Result<()> {
        let (applied_object, to_await) = unbounded();
        let awaited = Mutex::new(Vec::new());
        // Each wait is polled before the next is created, so waits that end at once never pile up
        // in memory.
        let waits = to_await
            .for_each_concurrent(None, |(applied_object, pending)| {
                self.wait(applied_object, pending).map(|outcome| awaited.lock().push(outcome))
            })
            .boxed();
        let (written, ()) = tokio::join!(self.write_all(batches, applied_object), waits);
        let outcome = self.client.primary_error(written.into_iter().chain(awaited.into_inner()));
        outcome.map_err(|error| {
            prerequisites::with_hook_advice(self.client, self.plan, self.applier.job.action, error)
        })?;
        if batches != Batches::Ordinary || self.applier.job.action == Action::Apply {
            return Ok(());
        }
        let ready = self.applier.waiter.ready_before_the_end(&self.in_flight).into_iter();
        let checked = ready.filter_map(|index| self.checked(index)).collect();
        // Charts patch their own objects in hooks, as to put a certificate into a webhook.
        let hook_runs = self.in_flight.hook_runs();
        let accept = |index: usize, live: &Value| {
            let own = hook_runs.as_own_work(live, &self.plan.steps[index].manager);
            own.inspect(|own| self.applier.baselines().record(index, own, true)).is_some()
        };
        self.applier.waiter.recheck(checked, &accept).await
    }

    async fn write_all(
        &self,
        which: Batches,
        applied_object: UnboundedSender<(AppliedObject, Pending)>,
    ) -> Vec<Result<()>> {
        let Self { client, plan, .. } = self;

        // Objects that an earlier process deleted in order to replace them are created first.
        let mut half_replaced = Batch::default();
        if which != Batches::OnFailure {
            let is_replacing =
                |index: &usize| client.report.checkpoint(*index).intent == Some(Intent::Replace);
            half_replaced.members = (0..plan.steps.len()).filter(is_replacing).collect();
        }
        let mut batches = vec![&half_replaced];
        batches.extend(plan.batches.iter().filter(|batch| which.includes(batch)));

        let mut started = HashSet::new();
        for (position, batch) in batches.iter().enumerate() {
            if !batch.awaits.is_empty()
                && let Err(stop) =
                    client.control.guard(prerequisites::await_all(client, plan, batch)).await
            {
                return vec![Err(stop)];
            }
            let _writing = self.in_flight.writing();
            let members: Vec<usize> =
                batch.members.iter().copied().filter(|index| started.insert(*index)).collect();
            let mut outcomes =
                client.for_each(members, |index| self.start(index, &applied_object)).await;
            let is_definition = |index: &usize| {
                Stage::of(plan.steps[*index].path.api.group_kind()) == Stage::Definitions
            };
            if position == 1
                && batch.members.iter().all(is_definition)
                && outcomes.iter().all(Result::is_ok)
            {
                outcomes = self.validate_deferred(&batch.members).await;
            }
            if outcomes.iter().any(Result::is_err) {
                return outcomes;
            }
        }
        self.in_flight.all_written();
        if self.applier.job.action != Action::Apply
            && client.report.job().phase() == Some(Phase::Apply)
        {
            let entered = client
                .report
                .enter(Transition::Write(WritePhase::Wait), "waiting until all is ready");
            return vec![entered.map_err(Into::into)];
        }
        Vec::new()
    }

    async fn start(
        &self,
        index: usize,
        applied_object: &UnboundedSender<(AppliedObject, Pending)>,
    ) -> Result<()> {
        let step = &self.plan.steps[index];
        let (checkpoint, status) = self
            .client
            .report
            .rows(|rows| (rows[index].checkpoint.clone(), rows[index].resource.status));
        if step.skip.is_some() {
            self.client.report.update_row(index, |row| row.resource.status = Status::Unverified);
            return Ok(());
        }
        let object = match checkpoint.applied {
            Some(applied) => {
                self.applier.inventory().record(index, &applied.uid);
                if !checkpoint.written
                    && (step.decision.live.is_some() || status == Status::Pending)
                {
                    self.applier.baselines().record_unchanged(index, &applied.uid).await;
                }
                // A workload that an earlier process saw ready may have broken since.
                let may_relapse = status == Status::Ready
                    && object::keeps_running(&step.desired)
                    && !step.is_hook()
                    && self.applier.job.phase() != Some(Phase::Prune);
                if status.is_final() && !may_relapse {
                    return Ok(());
                }
                let is_fresh = self.plan.made.elapsed() < PLAN_FRESHNESS;
                let current = if is_fresh { step.decision.live.clone() } else { None };
                let verb =
                    (status == Status::Pending && !checkpoint.written).then_some("unchanged");
                AppliedObject {
                    index,
                    applied,
                    watch: ObjectWatch::new(step.path.clone(), current, None),
                    verb,
                }
            }
            None => {
                // If the job is stopped before this write begins, the object is not to blame.
                if checkpoint.intent != Some(Intent::Replace) {
                    self.client.control.check()?;
                }
                // Boxed, as are other large futures that most objects never need.
                let outcome = Box::pin(self.write(index)).await;
                let outcome = outcome
                    .map_err(|error| self.client.report.without_pieces_of(&step.desired, error));
                self.client.fail_object(index, &step.path.reference(), outcome)?
            }
        };
        _ = applied_object
            .unbounded_send((object, self.in_flight.pending(step.path.api.group_kind())));
        Ok(())
    }

    async fn wait(&self, applied_object: AppliedObject, pending: Pending) -> Result<()> {
        let AppliedObject { index, applied, watch, verb } = applied_object;
        let step = &self.plan.steps[index];
        if let Some(why) = self.reason_not_to_wait(index, step) {
            self.client.report.status(
                index,
                Status::Unverified,
                &format!("{}; not waited for ({why})", verb.unwrap_or("applied")),
            );
            return Ok(());
        }
        let is_test = step.hook_phase == HookPhase::Test;

        let awaited = Awaited {
            index,
            conditions: &[Condition::Ready],
            applied: Some((&applied, &step.desired)),
            must_complete: step.is_hook() && step.desired.text("spec.restartPolicy") != "Always",
            is_test,
            was_written: self.client.report.checkpoint(index).written,
            comes_before_partner: self.comes_before_partner(index),
            verb,
            in_flight: &self.in_flight,
        };
        self.applier.waiter.wait_for(awaited, watch, pending).await?;
        memos::after_wait(&self.client.report, index, step);
        if is_test {
            Box::pin(test_logs::keep(self.client, index, &step.path, &applied.uid)).await;
        }
        Ok(())
    }

    /// [`Awaited::comes_before_partner`].
    fn comes_before_partner(&self, index: usize) -> bool {
        let Some(partner) = partner_row(&self.client.report, index) else { return false };
        let mut later = self.plan.batches.iter().skip_while(|batch| !batch.awaits.contains(&index));
        later.any(|batch| batch.members.contains(&partner))
    }

    /// What [`crate::Waiter::recheck`] compares an object with. `None` for a hook, which may be gone by
    /// then.
    fn checked(&self, index: usize) -> Option<Checked<'_>> {
        let step =
            self.plan.steps.get(index).filter(|step| !step.is_hook() && step.unknown.is_none())?;
        let mut applied = self.client.report.checkpoint(index).applied?;
        if step.annotations.apply_policy == ApplyPolicy::CreateOnly {
            return Some(Checked { index, path: &step.path, applied: None });
        }
        // An unchanged object's digest is computed only here, since most jobs need no recheck.
        if applied.fields.is_empty()
            && let Some(live) = &step.decision.live
        {
            applied.fields = version::content(&step.desired, live);
        }
        Some(Checked { index, path: &step.path, applied: Some((applied, &step.desired)) })
    }

    pub fn reason_not_to_wait(&self, index: usize, step: &Step) -> Option<String> {
        if let Some(entry) = self.applier.spec.readiness.no_wait_for(&step.path.reference()) {
            Some(format!("no_wait={entry}"))
        } else if step.annotations.no_wait {
            Some("its annotations say so".to_owned())
        } else {
            let needed = self.applier.job.action != Action::Apply
                || step.is_hook()
                || self.awaited.contains(&index);
            (!needed).then(|| "action=apply".to_owned())
        }
    }
}
