//! Writes one object: clears the way, hands over ownership, and applies.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::once::watch_from_now;
use super::{Landed, PLAN_FRESHNESS, Rollout};
use crate::cluster::{Address, Propagation, Reply, Subscription, Write};
use crate::engine::plan::Step;
use crate::engine::remove::usual_propagation;
use crate::engine::retry::{Effect, UNTIL_TIMEOUT, usual_patience};
use crate::engine::wait::Follower;
use crate::engine::{Error, Result, Run, for_each};
use crate::health::version;
use crate::job::{Change, ErrorCode, Intent, Status};
use crate::manifest::Handling;
use crate::object::{self, Object};
use crate::plan::handover::{self, Heir};
use crate::plan::{Ailment, NoOp, Refusal, quota};

/// How long the server may take to serve a CRD's new schema, or to see a new ServiceAccount.
const CATCHING_UP: Duration = Duration::from_secs(5);
/// How long a quota may go on counting an object that has been deleted.
const QUOTA_CATCHING_UP: Duration = Duration::from_mins(1);

impl Rollout<'_> {
    pub(super) async fn write(&self, index: usize) -> Result<Landed> {
        let step = &self.plan.steps[index];
        let address = self.resolve(step).await?;
        let before = step.decision.live.as_ref();
        let mut change = step.decision.change;
        // Only on resuming: the write had landed before the process stopped.
        if let Some(live) = before.filter(|_| change == Change::Unchanged) {
            return Ok(self.landed(index, address, live.clone(), None, "applied"));
        }

        if step.renews_pods && self.plan.made.elapsed() > PLAN_FRESHNESS {
            self.run.note_last_run(index).await?;
        }
        let owed = self.run.report.checkpoint(index).intent == Some(Intent::Replace);
        if change == Change::Replace || owed {
            return self.replace(index, address).await;
        }
        let mut dying =
            before.filter(|live| live.is_terminating()).map(|live| live.uid().to_owned());
        if let Some(heir) = &step.decision.heir {
            self.hand_over(index, &address, heir).await?;
        }
        loop {
            if let Some(uid) = dying {
                self.run.wait_until_gone(index, &address, &uid).await?;
                change = Change::Create;
            }
            let (current, subscription) = self.send(self.run, index, &address, change).await?;
            // An apply to an object that is being deleted succeeds, and is lost with it.
            dying = (current.is_terminating() && !(step.runs_once() && change == Change::Create))
                .then(|| current.uid().to_owned());
            if dying.is_none() {
                let verb = if change == Change::Create { "created" } else { "updated" };
                return Ok(self.landed(index, address, current, subscription, verb));
            }
        }
    }

    fn landed(
        &self,
        index: usize,
        address: Address,
        current: Value,
        subscription: Option<Subscription>,
        verb: &'static str,
    ) -> Landed {
        let step = &self.plan.steps[index];
        let mut applied = version::applied(&step.desired, step.decision.live.as_ref(), &current);
        if applied.generation == 0 {
            applied.fields = version::content(&step.desired, &current);
        }
        if applied.stale.is_empty() {
            applied.stale = version::failure_before(&current, Some(self.run.cluster.now()));
        }
        self.run.record_holding(self.plan, index, &applied.uid);
        self.run.report.note(index, |row| {
            (row.checkpoint.applied, row.checkpoint.intent, row.checkpoint.written) =
                (Some(applied.clone()), None, true);
            row.checkpoint.replaced_under = None;
            // A hook for failures is planned as skipped.
            row.resource.change = row
                .resource
                .change
                .filter(|change| *change != Change::Skip)
                .or(Some(step.decision.change));
        });
        Landed {
            index,
            applied,
            follower: Follower::new(address, Some(current), subscription),
            verb: Some(verb),
        }
    }

    /// Waits for a kind that something in the bundle registers once it runs.
    async fn resolve(&self, step: &Step) -> Result<Address> {
        let (Address { api, namespace, name }, Some(unknown)) = (&step.address, &step.unknown)
        else {
            return Ok(step.address.clone());
        };
        loop {
            let catalog = self
                .run
                .catalog(|catalog| catalog.exact(&api.api_version, &api.kind).is_some())
                .await?;
            if let Some(api) = catalog.exact(&api.api_version, &api.kind) {
                let address = Address::new(api, namespace.as_deref().unwrap_or_default(), name);
                if !api.namespaced {
                    let message = "its kind has turned out to be cluster-scoped; deploy it again now that the kind is known";
                    return Err(Error::new(ErrorCode::UnknownKind, message));
                }
                return Ok(address);
            }
            self.run
                .report
                .warn(Some(&step.address.reference()), "waiting for its kind to be registered");
            if let Err(stop) = self.run.control.guard(sleep(Duration::from_secs(1))).await {
                return Err(if stop.is(ErrorCode::Timeout) {
                    unknown.clone().and(stop.to_string()).into()
                } else {
                    stop
                });
            }
        }
    }

    async fn replace(&self, index: usize, address: Address) -> Result<Landed> {
        let (step, report) = (&self.plan.steps[index], &self.run.report);
        let owed = report.checkpoint(index).intent == Some(Intent::Replace);
        let shielded = self.run.under(self.run.control.shielded());
        let preparing = if owed { &shielded } else { self.run };
        let old = preparing.get(&address).await?;
        if old.as_ref().is_some_and(|old| Some(old.uid()) != self.predecessor(step).as_deref()) {
            return Err(Error::new(
                ErrorCode::Superseded,
                "someone else has made it anew since the plan, so it is not replaced",
            ));
        }
        if let Some(old) = old.as_ref().filter(|old| !old.is_terminating()) {
            // Much may have changed since the plan, and after the delete there is no way back.
            let manager = self.run.manager(&address);
            let dry_run =
                || self.run.cluster.write(&address, Write::Create, &step.desired, &manager, true);
            let patience = |refusal: &Refusal| {
                self.patience(step, refusal).filter(|_| !refusal.is_only_clash_with(old))
            };
            match preparing.request(Effect::Reads, patience, dry_run).await {
                Err(Error::Refused(refusal)) if refusal.is_only_clash_with(old) => {}
                outcome => _ = outcome?,
            }
            preparing.control.check()?;
            report.note(index, |row| {
                row.checkpoint.intent = Some(Intent::Replace);
                row.checkpoint.replaced_under = Some(Box::new((*self.run.grant).clone()));
            });
            report.status(index, Status::Progressing, "deleting it, to replace it");
            report.stored().await;
            // The new StatefulSet adopts the old one's pods and claims.
            let propagation = if old.group_kind() == object::STATEFUL_SET {
                Propagation::Orphan
            } else {
                usual_propagation(old)
            };
            shielded.delete(index, &address, old, propagation).await?;
        }
        let recreate = async {
            if let Some(old) = &old {
                shielded.wait_until_gone(index, &address, old.uid()).await?;
            }
            self.send(&shielded, index, &address, Change::Create).await
        };
        match recreate.await {
            Ok((current, subscription)) => {
                Ok(self.landed(index, address, current, subscription, "replaced"))
            }
            Err(error) => Err(error.failure().map_or(error, |failure| {
                failure.and("it was deleted to be replaced, and is now missing").into()
            })),
        }
    }

    /// Applies the manifest. What runs once is watched from before it exists.
    async fn send(
        &self,
        run: &Run,
        index: usize,
        address: &Address,
        change: Change,
    ) -> Result<(Value, Option<Subscription>)> {
        let step = &self.plan.steps[index];
        let is_watched = step.runs_once() && self.reason_not_to_wait(index, step).is_none();
        let subscription =
            if is_watched { Some(watch_from_now(run, address).await?) } else { None };
        let write = match step.directives.handling {
            Handling::CreateOnly => Write::Create,
            _ => Write::Apply { force: run.options().forces_conflicts() },
        };
        let manager = run.manager(address);
        let (reply, subscription) = if step.runs_once() && change == Change::Create {
            self.create_once(run, index, address, write, subscription).await?
        } else if self.was_left_suspended(index) {
            let uid = step.decision.live.as_ref().map(Object::uid);
            self.start_once(run, index, address, write, uid, subscription).await?
        } else {
            let send = || run.cluster.write(address, write, &step.desired, &manager, false);
            (
                run.send_write(index, |refusal| self.patience(step, refusal), send).await,
                subscription,
            )
        };
        let current = match reply {
            Ok(Reply { object, warnings }) => {
                warnings
                    .iter()
                    .for_each(|warning| run.report.warn(Some(&step.address.reference()), warning));
                if warnings.is_empty() && matches!(write, Write::Apply { .. }) {
                    let no_op = NoOp::of(&step.desired, &manager, &object, &step.shown(&object));
                    run.cluster.no_ops.remember(no_op);
                }
                object
            }
            Err(Error::Refused(refusal)) if refusal.reason == "AlreadyExists" => {
                run.get(address).await?.ok_or(Error::Refused(refusal))?
            }
            Err(error) => return Err(error),
        };
        Ok((current, subscription))
    }

    /// The uid of the object that a step replaces: the one in the plan, or a hook's first run.
    pub(super) fn predecessor(&self, step: &Step) -> Option<String> {
        let first_run = step
            .twin
            .and_then(|twin| self.run.report.checkpoint(twin).applied)
            .map(|applied| applied.uid);
        first_run.or_else(|| step.decision.live.as_ref().map(|live| live.uid().to_owned()))
    }

    /// What the bundle itself brings is worth waiting for: a webhook's pods take a while to start.
    pub(super) fn patience(&self, step: &Step, refusal: &Refusal) -> Option<Duration> {
        let first_run = step.twin.map(|_| &step.desired);
        let predecessor = step
            .decision
            .live
            .as_ref()
            .or(first_run)
            .filter(|_| step.decision.change != Change::Update);
        if predecessor.is_some_and(|old| quota::fits_without(&refusal.message, old)) {
            return Some(QUOTA_CATCHING_UP);
        }
        match (
            self.plan.provisions.excuse(&step.desired, &step.address.api, refusal),
            refusal.ailment(),
        ) {
            (Some(_), Some(Ailment::WebhookDown)) => Some(UNTIL_TIMEOUT),
            (Some(_), _) => Some(CATCHING_UP),
            (None, _) => usual_patience(refusal),
        }
    }

    async fn hand_over(&self, index: usize, address: &Address, heir: &Heir) -> Result<()> {
        let run = self.run;
        loop {
            let Some(live) = run.get(address).await? else { return Ok(()) };
            let Some(handover) = handover::needed(&live, &self.plan.steps[index].desired, heir)
            else {
                return Ok(());
            };
            let patch = json!({"metadata": {"resourceVersion": live.at("metadata.resourceVersion"), "managedFields": handover.managed_fields}});
            match run
                .request(Effect::Writes, usual_patience, || {
                    run.cluster.write(address, Write::MergePatch, &patch, &heir.manager, false)
                })
                .await
            {
                Err(Error::Refused(refusal)) if refusal.is_outdated() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Dry-runs what the plan could not, now that the Namespaces and CRDs of `foundations` are
    /// there. A mistake then leaves only those behind.
    pub(super) async fn validate_deferred(&self, foundations: &[usize]) -> Vec<Result<()>> {
        let (run, steps) = (self.run, &self.plan.steps);
        let is_deferred = |index: &usize| {
            !steps[*index].decision.validated
                && steps[*index].unknown.is_none()
                && !foundations.contains(index)
        };
        let deferred: Vec<usize> = (0..steps.len()).filter(is_deferred).collect();
        if deferred.is_empty() {
            return Vec::new();
        }
        if let Err(stop) = run.control.guard(run.report.settled(foundations)).await {
            return vec![Err(stop)];
        }
        let mut outstanding = self.plan.provisions.clone();
        foundations.iter().for_each(|&index| outstanding.has_changed(&steps[index].address.key()));
        let outstanding = &outstanding;

        let verdicts = for_each(deferred.clone(), |index| async move {
            let Step { address, desired, .. } = &steps[index];
            let is_mistake = |refusal: &Refusal| {
                matches!(refusal.error_code(), ErrorCode::InvalidManifest | ErrorCode::Denied)
                    && refusal.ailment().is_none()
                    && outstanding.excuse(desired, &address.api, refusal).is_none()
            };
            let patience = |refusal: &Refusal| {
                (is_mistake(refusal) && self.plan.provisions.changes_definition_of(&address.api))
                    .then_some(CATCHING_UP)
            };
            let manager = run.manager(address);
            match run
                .request(Effect::Reads, patience, || {
                    run.cluster.write(
                        address,
                        Write::Apply { force: true },
                        desired,
                        &manager,
                        true,
                    )
                })
                .await
            {
                Err(Error::Refused(refusal)) if !is_mistake(&refusal) => Ok(()),
                outcome => outcome.map(drop),
            }
        });
        let blamed = deferred
            .iter()
            .zip(verdicts.await)
            .map(|(&index, verdict)| run.blame(index, &steps[index].address.reference(), verdict));
        blamed.collect()
    }
}
