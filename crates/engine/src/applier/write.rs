//! Writes one object: deletes it if it is replaced, patches `managedFields` if needed, and applies.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::api_error::{ApiError, Transient, quota};
use landfall_core::health::version;
use landfall_core::job::{Change, ErrorCode, Intent, Status};
use landfall_core::manifest::ApplyPolicy;
use landfall_core::object::{self, Object};
use landfall_core::plan::managed_fields::{self, FieldOwner};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::memos;
use super::once::watch_from_now;
use super::pass::{AppliedObject, ApplyPass, PLAN_FRESHNESS};
use crate::client::{Effect, UNTIL_TIMEOUT, default_retry_for};
use crate::cluster::{NoOp, ObjectPath, PropagationPolicy, Reply, Subscription, Write};
use crate::deletion::usual_propagation;
use crate::planner::Step;
use crate::waiter::{ObjectWatch, note_last_run, wait_until_gone};
use crate::{Client, Error, Result};

/// How long the server may take to serve a CRD's new schema, or to see a new ServiceAccount.
const CATCHING_UP: Duration = Duration::from_secs(5);
/// How long a quota may go on counting an object that has been deleted.
const QUOTA_CATCHING_UP: Duration = Duration::from_mins(1);

impl ApplyPass<'_> {
    pub(super) async fn write(&self, index: usize) -> Result<AppliedObject> {
        let step = &self.plan.steps[index];
        let path = self.resolve(step).await?;
        let before = step.decision.live.as_deref();
        let mut change = step.decision.change;
        // Only on resuming: the write had landed before the process stopped.
        if change == Change::Unchanged
            && let Some(live) = before
        {
            return Ok(self.applied_object(index, path, live.clone(), None, "applied"));
        }

        if step.renews_pods && self.plan.made.elapsed() > PLAN_FRESHNESS {
            note_last_run(self.client, index).await?;
        }
        let was_begun = self.client.report.checkpoint(index).intent == Some(Intent::Replace);
        if change == Change::Replace || was_begun {
            return self.replace(index, path).await;
        }
        let mut dying =
            before.filter(|live| live.is_terminating()).map(|live| live.uid().to_owned());
        if let Some(field_owner) = &step.decision.field_owner {
            self.upgrade_managed_fields(index, &path, field_owner).await?;
        }
        loop {
            if let Some(uid) = dying {
                wait_until_gone(self.client, index, &path, &uid).await?;
                change = Change::Create;
            }
            let mut sent = self.send(self.client, index, &path, change).await;
            // The plan could not find this out if the bundle itself brings the new version.
            if let Err(Error::Api(api_error)) = &sent
                && api_error.is_about_undeclared_field()
                && before
                    .is_some_and(|live| managed_fields::has_other_versions(live, &step.desired))
            {
                let field_owner = FieldOwner {
                    manager: step.manager.clone(),
                    moves_versions: true,
                    ..step.decision.field_owner.clone().unwrap_or_default()
                };
                self.upgrade_managed_fields(index, &path, &field_owner).await?;
                sent = self.send(self.client, index, &path, change).await;
            }
            let (current, subscription) = sent?;
            // An apply to an object that is being deleted succeeds, and is lost with it.
            dying = (current.is_terminating() && !(step.runs_once() && change == Change::Create))
                .then(|| current.uid().to_owned());
            if dying.is_none() {
                let verb = if change == Change::Create { "created" } else { "updated" };
                return Ok(self.applied_object(index, path, current, subscription, verb));
            }
        }
    }

    fn applied_object(
        &self,
        index: usize,
        path: ObjectPath,
        current: Value,
        subscription: Option<Subscription>,
        verb: &'static str,
    ) -> AppliedObject {
        let step = &self.plan.steps[index];
        let mut applied = version::applied(&step.desired, step.decision.live.as_deref(), &current);
        if applied.generation == 0 {
            applied.fields = version::content(&step.desired, &current);
        }
        if applied.stale.is_empty() {
            applied.stale = version::failure_before(&current, Some(self.client.cluster.now()));
        }
        self.applier.inventory().record(index, &applied.uid);
        self.applier.baselines().record(index, &current, true);
        memos::after_write(&self.client.report, step);
        self.client.report.update_row(index, |row| {
            row.checkpoint.applied = Some(applied.clone());
            row.checkpoint.intent = None;
            row.checkpoint.written = true;
            row.checkpoint.replaced_under = None;
            // An on-failure hook's row says `Skip` until it runs.
            row.resource.change = row
                .resource
                .change
                .filter(|change| *change != Change::Skip)
                .or(Some(step.decision.change));
        });
        AppliedObject {
            index,
            applied,
            watch: ObjectWatch::new(path, Some(Arc::new(current)), subscription),
            verb: Some(verb),
        }
    }

    /// Waits for a kind that something in the bundle registers once it runs.
    async fn resolve(&self, step: &Step) -> Result<ObjectPath> {
        let (ObjectPath { api, namespace, name }, Some(unknown)) = (&step.path, &step.unknown)
        else {
            return Ok(step.path.clone());
        };
        loop {
            let discovery = self
                .client
                .discovery(|discovery| discovery.exact(&api.api_version, &api.kind).is_some())
                .await?;
            if let Some(api) = discovery.exact(&api.api_version, &api.kind) {
                let path = ObjectPath::new(api, namespace.as_deref().unwrap_or_default(), name);
                if !api.namespaced {
                    let message = "its kind has turned out to be cluster-scoped; deploy it again now that the kind is known";
                    return Err(Error::new(ErrorCode::UnknownKind, message));
                }
                return Ok(path);
            }
            self.client
                .report
                .warn(Some(&step.path.reference()), "waiting for its kind to be registered");
            if let Err(stop) = self.client.control.guard(sleep(Duration::from_secs(1))).await {
                return Err(if stop.is(ErrorCode::Timeout) {
                    unknown.clone().and(stop.to_string()).into()
                } else {
                    stop
                });
            }
        }
    }

    async fn replace(&self, index: usize, path: ObjectPath) -> Result<AppliedObject> {
        let step = &self.plan.steps[index];
        let report = &self.client.report;
        let was_begun = report.checkpoint(index).intent == Some(Intent::Replace);
        let uncancellable = self.client.with_control(self.client.control.uncancellable());
        let preparing = if was_begun { &uncancellable } else { self.client };
        let old = preparing.get(&path).await?;
        if old.as_ref().is_some_and(|old| Some(old.uid()) != self.predecessor(step).as_deref()) {
            return Err(Error::new(
                ErrorCode::Superseded,
                "someone else has made it anew since the plan, so it is not replaced",
            ));
        }
        if let Some(old) = old.as_ref().filter(|old| !old.is_terminating()) {
            // Much may have changed since the plan, and after the delete there is no way back.
            let dry_run =
                || self.client.cluster.dry_run(&path, Write::Create, &step.desired, &step.manager);
            let retry_for = |api_error: &ApiError| {
                if api_error.is_only_clash_with(old) {
                    None
                } else {
                    self.retry_for(step, api_error)
                }
            };
            match preparing.request(Effect::Reads, retry_for, dry_run).await {
                Err(Error::Api(api_error)) if api_error.is_only_clash_with(old) => {}
                outcome => _ = outcome?,
            }
            if let Some(why) = self.applier.objection_to_contents(preparing, old).await? {
                return Err(Error::new(ErrorCode::Immutable, format!("it is not replaced: {why}")));
            }
            preparing.control.check()?;
            report.update_row(index, |row| {
                row.checkpoint.intent = Some(Intent::Replace);
                row.checkpoint.replaced_under = Some(Box::new(self.applier.grant.clone()));
            });
            report.status(index, Status::Progressing, "deleting it, to replace it");
            report.stored().await;
            // The new StatefulSet adopts the old one's pods and claims.
            let propagation = if old.group_kind() == object::STATEFUL_SET {
                PropagationPolicy::Orphan
            } else {
                usual_propagation(old)
            };
            uncancellable.delete(index, &path, old, propagation).await?;
        }
        let recreate = async {
            if let Some(old) = &old {
                wait_until_gone(&uncancellable, index, &path, old.uid()).await?;
            }
            self.send(&uncancellable, index, &path, Change::Create).await
        };
        match recreate.await {
            Ok((current, subscription)) => {
                Ok(self.applied_object(index, path, current, subscription, "replaced"))
            }
            Err(error) => Err(error.failure().map_or(error, |failure| {
                failure.and("it was deleted to be replaced, and is now missing").into()
            })),
        }
    }

    /// Applies the manifest. The watch of a Job or Pod is opened before the object is created.
    async fn send(
        &self,
        client: &Client,
        index: usize,
        path: &ObjectPath,
        change: Change,
    ) -> Result<(Value, Option<Subscription>)> {
        let step = &self.plan.steps[index];
        let is_watched = step.runs_once() && self.reason_not_to_wait(index, step).is_none();
        let subscription =
            if is_watched { Some(watch_from_now(client, path).await?) } else { None };
        let write = match step.annotations.apply_policy {
            ApplyPolicy::CreateOnly => Write::Create,
            _ => Write::Apply { force: self.applier.spec.plan.force_conflicts },
        };

        let (reply, subscription) = if step.runs_once() && change == Change::Create {
            self.create_once(client, index, path, write, subscription).await?
        } else if self.was_left_suspended(index) {
            let uid = step.decision.live.as_deref().map(Object::uid);
            self.start_once(client, index, path, write, uid, subscription).await?
        } else {
            let send = || client.cluster.write(path, write, &step.desired, &step.manager);
            (
                client
                    .send_write(
                        Effect::Writes,
                        index,
                        |api_error| self.retry_for(step, api_error),
                        send,
                    )
                    .await,
                subscription,
            )
        };
        let current = match reply {
            Ok(Reply { object, warnings }) => {
                warnings
                    .iter()
                    .for_each(|warning| client.report.warn(Some(&step.path.reference()), warning));
                if warnings.is_empty() && matches!(write, Write::Apply { .. }) {
                    let Step { manifest_digest, desired, manager, .. } = step;
                    let no_op =
                        NoOp::of(*manifest_digest, desired, manager, &object, &step.shown(&object));
                    client.cluster.no_ops.insert(path, no_op);
                }
                object
            }
            Err(Error::Api(api_error)) if api_error.reason == "AlreadyExists" => {
                client.get(path).await?.ok_or(Error::Api(api_error))?
            }
            Err(error) => return Err(error),
        };
        Ok((current, subscription))
    }

    /// The uid of the object that a step replaces: the one in the plan, or a hook's first run.
    pub(super) fn predecessor(&self, step: &Step) -> Option<String> {
        let first_run = step
            .previous_run
            .and_then(|previous_run| self.client.report.checkpoint(previous_run).applied)
            .map(|applied| applied.uid);
        first_run.or_else(|| step.decision.live.as_deref().map(|live| live.uid().to_owned()))
    }

    /// How long to retry a refusal. It is longer if the cause is something that the bundle brings,
    /// such as a webhook whose pods are still starting.
    pub(super) fn retry_for(&self, step: &Step, api_error: &ApiError) -> Option<Duration> {
        let first_run = step.previous_run.map(|_| &step.desired);
        let predecessor = step.decision.live.as_deref().or(first_run);
        if step.decision.change != Change::Update
            && predecessor.is_some_and(|old| quota::fits_without(&api_error.message, old))
        {
            return Some(QUOTA_CATCHING_UP);
        }
        match (
            self.plan.dependencies.missing_dependency(&step.desired, &step.path.api, api_error),
            api_error.transient(),
        ) {
            (Some(_), Some(Transient::WebhookDown)) => Some(UNTIL_TIMEOUT),
            (Some(_), _) => Some(CATCHING_UP),
            (None, _) => default_retry_for(api_error),
        }
    }

    async fn upgrade_managed_fields(
        &self,
        index: usize,
        path: &ObjectPath,
        field_owner: &FieldOwner,
    ) -> Result<()> {
        let client = self.client;
        loop {
            let Some(live) = client.get(path).await? else { return Ok(()) };
            let Some(fields_upgrade) =
                managed_fields::upgrade(&live, &self.plan.steps[index].desired, field_owner)
            else {
                return Ok(());
            };
            let patch = json!({"metadata": {
                "resourceVersion": live.at("metadata.resourceVersion"),
                "managedFields": fields_upgrade.managed_fields,
            }});
            match client
                .request(Effect::Writes, default_retry_for, || {
                    client.cluster.write(path, Write::MergePatch, &patch, &field_owner.manager)
                })
                .await
            {
                Err(Error::Api(api_error)) if api_error.is_outdated() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Dry-runs what the plan could not, now that the Namespaces and CRDs of `definitions` are
    /// there. A mistake then leaves only those behind.
    pub(super) async fn validate_deferred(&self, definitions: &[usize]) -> Vec<Result<()>> {
        let client = self.client;
        let steps = &self.plan.steps;
        let is_deferred = |index: &usize| {
            !steps[*index].decision.validated
                && steps[*index].unknown.is_none()
                && !definitions.contains(index)
        };
        let deferred: Vec<usize> = (0..steps.len()).filter(is_deferred).collect();
        if deferred.is_empty() {
            return Vec::new();
        }
        if let Err(stop) = client.control.guard(client.report.until_final(definitions)).await {
            return vec![Err(stop)];
        }
        let mut outstanding = self.plan.dependencies.clone();
        definitions.iter().for_each(|&index| outstanding.has_changed(&steps[index].path.key()));
        let outstanding = &outstanding;

        let results = client.for_each(deferred.clone(), |index| async move {
            let Step { path, desired, manager, .. } = &steps[index];
            let is_mistake = |api_error: &ApiError| {
                matches!(api_error.error_code(), ErrorCode::InvalidManifest | ErrorCode::Denied)
                    && api_error.transient().is_none()
                    && outstanding.missing_dependency(desired, &path.api, api_error).is_none()
            };
            let retry_for = |api_error: &ApiError| {
                (is_mistake(api_error) && self.plan.dependencies.changes_definition_of(&path.api))
                    .then_some(CATCHING_UP)
            };

            match client
                .request(Effect::Reads, retry_for, || {
                    client.cluster.dry_run(path, Write::Apply { force: true }, desired, manager)
                })
                .await
            {
                Err(Error::Api(api_error)) if !is_mistake(&api_error) => Ok(()),
                Err(error) => Err(client.report.without_pieces_of(desired, error)),
                Ok(_) => Ok(()),
            }
        });
        let blamed = deferred.iter().zip(results.await).map(|(&index, outcome)| {
            client.fail_object(index, &steps[index].path.reference(), outcome)
        });
        blamed.collect()
    }
}
