//! The apply phase: writes batch after batch, while waiting for what has been written.

mod baseline;
mod delete;
mod gate;
mod hooks;
mod inventory;
mod memos;
mod once;
mod test_logs;
mod write;

use std::collections::HashSet;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt};
use landfall_core::condition::Condition;
use landfall_core::health::version;
use landfall_core::job::{
    Applied, Failure, HookPhase, Intent, Job, Phase, Status, Transition, WritePhase,
};
use landfall_core::manifest::ApplyPolicy;
use landfall_core::object::{self, Object};
use landfall_core::options::{Action, RolloutSpec};
use landfall_core::plan::order::{Batch, Stage};
use landfall_core::rights::Grant;
use parking_lot::Mutex;
use serde_json::Value;

use super::container::{Fence, LastLook};
use super::outcome::warn_of_unverified;
use super::planner::{Plan, Step};
use super::waiter::{Awaited, Checked, InFlight, ObjectWatch, Pending};
use super::{Client, Error, Result, Waiter};

/// After this long, what the plan saw of an unchanged object is read again.
const PLAN_FRESHNESS: Duration = Duration::from_secs(5);

/// An object that is in place, and has yet to be waited for.
struct AppliedObject {
    index: usize,
    applied: Applied,
    watch: ObjectWatch,
    /// What was done to it, such as `created`.
    verb: Option<&'static str>,
}

/// Carries out a plan, all but its deletes.
pub struct Applier<'a> {
    pub client: &'a Client,
    pub waiter: &'a Waiter<'a>,
    pub job: &'a Job,
    pub grant: &'a Grant,
    pub spec: &'a RolloutSpec,
    pub fence: &'a dyn Fence,
    pub plan: &'a Plan,
}

/// Which of a plan's batches are applied.
#[derive(Clone, Copy, PartialEq)]
enum Batches {
    Ordinary,
    OnFailure,
    BeforeDeletes,
    AfterDeletes,
}

impl Batches {
    fn includes(self, batch: &Batch) -> bool {
        match self {
            Self::Ordinary => batch.hook_phase != HookPhase::OnFailure,
            Self::OnFailure => batch.hook_phase == HookPhase::OnFailure,
            Self::BeforeDeletes => batch.hook_phase == HookPhase::Before,
            Self::AfterDeletes => batch.hook_phase == HookPhase::After,
        }
    }
}

/// One pass over some batches.
struct ApplyPass<'a> {
    applier: &'a Applier<'a>,
    client: &'a Client,
    plan: &'a Plan,
    in_flight: InFlight,
    /// What is waited for even by `action=apply`, since something else depends on it.
    gating: HashSet<usize>,
}

impl Applier<'_> {
    pub async fn apply(&self) -> Result<()> {
        let report = &self.client.report;
        if !self.job.has_started_writing() {
            report.enter(Transition::Write(WritePhase::Apply), "applying")?;
            self.record_intents();
            self.record_memos();
            if report.job().summary.has_changes() {
                report.stored().await;
            }
        }
        // After a failure that an earlier process saw, the rollout only finishes its replaces.
        let earlier = self.stored_failure().inspect_err(|_| self.client.control.abort());
        let outcome = self.client.primary_error([earlier, self.roll_out(Batches::Ordinary).await]);
        if !matches!(outcome, Err(Error::Shutdown)) {
            self.after_hooks(&outcome).await?;
            self.withdraw_intents();
            warn_of_unverified(report);
        }
        outcome
    }

    /// Why a Namespace or a CRD must not be replaced, or deleted as a hook.
    async fn objection_to_contents(&self, client: &Client, live: &Value) -> Result<Option<String>> {
        let look =
            LastLook { fence: self.fence, leaving: &HashSet::new(), staying: &[], is_named: false };
        Box::pin(look.objection(client, live)).await
    }

    fn stored_failure(&self) -> Result<()> {
        let failures: Vec<Failure> = self
            .client
            .report
            .rows(|rows| rows.iter().filter_map(|row| row.checkpoint.failure.clone()).collect());
        self.client.primary_error(failures.into_iter().map(|failure| Err(failure.into())))
    }

    async fn roll_out(&self, batches: Batches) -> Result<()> {
        let gating =
            self.plan.batches.iter().flat_map(|batch| batch.gate.iter().copied()).collect();
        let pass = ApplyPass {
            applier: self,
            client: self.client,
            plan: self.plan,
            in_flight: InFlight::default(),
            gating,
        };
        let (applied_object, to_await) = unbounded();
        let awaited = Mutex::new(Vec::new());
        // This polls each wait before it makes the next, so the unchanged ones never pile up.
        let waits = to_await
            .for_each_concurrent(None, |(applied_object, pending)| {
                pass.wait(applied_object, pending).map(|outcome| awaited.lock().push(outcome))
            })
            .boxed();
        let (written, ()) = tokio::join!(pass.write_all(batches, applied_object), waits);
        let outcome = self.client.primary_error(written.into_iter().chain(awaited.into_inner()));
        outcome.map_err(|error| self.with_hook_advice(error))?;
        if batches != Batches::Ordinary || self.job.action == Action::Apply {
            return Ok(());
        }
        let ready = self.waiter.ready_before_the_end(&pass.in_flight).into_iter();
        self.waiter.recheck(ready.filter_map(|index| pass.checked(index)).collect()).await
    }
}

impl ApplyPass<'_> {
    async fn write_all(
        &self,
        which: Batches,
        applied_object: UnboundedSender<(AppliedObject, Pending)>,
    ) -> Vec<Result<()>> {
        let Self { client, plan, .. } = self;

        // What an earlier process has deleted to replace it is created before all else.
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
            if !batch.gate.is_empty()
                && let Err(stop) = client.control.guard(self.pass_gate(batch)).await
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
                self.applier.record_in_inventory(index, &applied.uid);
                if !checkpoint.written
                    && (step.decision.live.is_some() || status == Status::Pending)
                {
                    self.applier.record_unchanged_baseline(index, &applied.uid).await;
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
                // Being stopped before its turn is not this object's failure.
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
        self.applier.record_memo_of_wait(index);
        if is_test {
            Box::pin(test_logs::keep(self.client, index, &step.path, &applied.uid)).await;
        }
        Ok(())
    }

    /// [`Awaited::comes_before_partner`].
    fn comes_before_partner(&self, index: usize) -> bool {
        let Some(partner) = self.applier.waiter.partner_row(index) else { return false };
        let mut later = self.plan.batches.iter().skip_while(|batch| !batch.gate.contains(&index));
        later.any(|batch| batch.members.contains(&partner))
    }

    /// What [`Waiter::recheck`] compares an object with. `None` for a hook, which may be gone by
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

    fn reason_not_to_wait(&self, index: usize, step: &Step) -> Option<String> {
        if let Some(entry) = self.applier.spec.readiness.no_wait_for(&step.path.reference()) {
            Some(format!("no_wait={entry}"))
        } else if step.annotations.no_wait {
            Some("its annotations say so".to_owned())
        } else {
            let needed = self.applier.job.action != Action::Apply
                || step.is_hook()
                || self.gating.contains(&index);
            (!needed).then(|| "action=apply".to_owned())
        }
    }
}
