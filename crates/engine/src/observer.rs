//! `action=wait`: finds the objects that the caller names, and waits for each.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use landfall_core::condition::Condition;
use landfall_core::job::{
    Checkpoint, ErrorCode, Location, Pair, Resource, Row, Status, Transition,
};
use landfall_core::manifest::{Annotations, ApplyPolicy, Manifest};
use landfall_core::object::{self, Key, Object, ObjectRef, size};
use landfall_core::options::WaitSpec;
use serde_json::Value;

use super::client::timeout_cause;
use super::drivers::{Drivers, pair_of};
use super::outcome::{note_verified, warn_of_unverified};
use super::waiter::{Awaited, Checked, InFlight, ObjectWatch, Pending, follow_until_gone};
use super::{Client, Error, Resolver, Result, Waiter};
use crate::cluster::{ObjectPath, Selection, WatchEvent};

struct Target {
    path: ObjectPath,
    source: Option<Location>,
    current: Option<Value>,
}

/// All that a wait keeps of its bundle.
pub struct WaitTargets {
    targets: Vec<Target>,
    /// The bytes of memory that the rest of the wait needs.
    pub size: usize,
}

/// The memory that each awaited object needs besides itself: its row, its future and its
/// subscription.
const TARGET_BYTES: usize = 8 << 10;

pub struct Observer<'a> {
    pub resolver: &'a Resolver<'a>,
    pub waiter: &'a Waiter<'a>,
    pub spec: &'a WaitSpec,
}

impl Observer<'_> {
    fn client(&self) -> &Client {
        &self.resolver.client
    }

    pub async fn find_awaited(&self, manifests: Vec<Manifest>) -> Result<WaitTargets> {
        let conditions = &self.spec.conditions;
        self.client().report.mask_bundle(&manifests);
        self.client().report.enter(
            Transition::Observe,
            &format!("waiting for {}", landfall_core::text::some_of(conditions, 5)),
        )?;

        let mut targets = self.named_targets(&manifests, conditions).await?;
        for selection in self
            .resolver
            .for_reads()
            .selections(&self.spec.targets)
            .await?
            .into_iter()
            .filter(|selection| selection.name.is_none())
        {
            targets.extend(self.selected_targets(&selection, conditions).await?);
        }
        let live: Vec<&Value> =
            targets.iter().filter_map(|target| target.current.as_ref()).collect();
        self.client()
            .report
            .mask_live(&live, manifests.iter().map(|manifest| Cow::Borrowed(&manifest.object)));
        // The watch has a copy of each live object too.
        let objects = live.iter().map(|object| 2 * size::of(object));
        let masks = manifests.iter().map(|manifest| 2 * manifest.size_of_masks());
        let size = objects.chain(masks).sum::<usize>() + TARGET_BYTES * targets.len();
        Ok(WaitTargets { targets, size })
    }

    pub async fn wait(&self, WaitTargets { targets, .. }: WaitTargets) -> Result<()> {
        let conditions = &self.spec.conditions;
        // What was seen before a restart stands: a Job that was complete then may be gone by now.
        let mut met: HashMap<Key, Row> = self.client().report.rows(|rows| {
            let met = rows
                .iter()
                .filter(|row| matches!(row.resource.status, Status::Ready | Status::Deleted));
            met.map(|row| (row.resource.object.key(), row.clone())).collect()
        });
        let pairs = self.pairs_of(&targets, conditions).await?;
        let mut row = |target: &Target| {
            let resource = Resource::new(target.path.reference(), target.source.clone());
            let key = resource.object.key();
            let pair = pairs.get(&key).cloned().map(Box::new);
            met.remove(&key).unwrap_or(Row {
                resource,
                checkpoint: Checkpoint { pair, ..Checkpoint::default() },
            })
        };
        self.client()
            .report
            .publish(targets.iter().map(|target| (row(target), None)).collect(), |_| false);

        let in_flight = InFlight::default();
        let paths: Vec<ObjectPath> = targets.iter().map(|target| target.path.clone()).collect();
        let wait = |(index, target): (usize, Target)| {
            let pending = in_flight.pending(target.path.api.group_kind());
            self.wait_for_target(index, target, conditions, &in_flight, pending)
        };
        let waits: Vec<_> = targets.into_iter().enumerate().map(wait).collect();
        in_flight.all_written();
        self.client().primary_error(join_all(waits).await)?;
        if conditions.contains(&Condition::Ready) {
            let checked = self
                .waiter
                .ready_before_the_end(&in_flight)
                .into_iter()
                .map(|index| Checked { index, path: &paths[index], applied: None });
            self.waiter.recheck(checked.collect(), &|_, _| false).await?;
            warn_of_unverified(&self.client().report);
            note_verified(&self.client().report);
        }
        Ok(())
    }

    /// The pair that each target is in, if any.
    async fn pairs_of(
        &self,
        targets: &[Target],
        conditions: &[Condition],
    ) -> Result<HashMap<Key, Pair>> {
        let mut pairs = HashMap::new();
        if !conditions.contains(&Condition::Ready) {
            return Ok(pairs);
        }
        let client = self.client().for_reads();
        let drivers = Drivers::default();
        let objects = targets.iter().filter_map(|target| target.current.as_ref());
        for object in objects {
            let driver = drivers.find(&client, object, object.at("spec.replicas") == 0).await?;
            let pair = pair_of(driver.as_ref().map_or(object, |driver| &driver.wanted));
            pairs.extend(pair.map(|pair| (ObjectRef::of(object).key(), pair)));
        }
        Ok(pairs)
    }

    async fn named_targets(
        &self,
        manifests: &[Manifest],
        conditions: &[Condition],
    ) -> Result<Vec<Target>> {
        let resolver = self.resolver.for_reads();
        let mut targets = Vec::new();
        for (manifest, mapping) in manifests.iter().zip(resolver.resolve(manifests).await?) {
            // These need not exist after a deploy that went well.
            let annotations = Annotations::of(&manifest.object).unwrap_or_default();
            if manifest.object.name().is_empty()
                || annotations.hook.is_some()
                || matches!(annotations.apply_policy, ApplyPolicy::Skip(_))
            {
                continue;
            }
            match mapping.unknown {
                Some(unknown)
                    if unknown.code == ErrorCode::UnknownKind
                        && conditions.contains(&Condition::Delete) => {}
                Some(unknown) => return Err(unknown.about(&mapping.path.reference()).into()),
                None => targets.push(Target {
                    path: mapping.path,
                    source: Some(manifest.source.clone()),
                    current: None,
                }),
            }
        }
        for Selection { api, name, .. } in resolver.selections(&self.spec.targets).await? {
            targets.extend(name.map(|name| Target {
                path: ObjectPath::new(&api, &self.resolver.job.namespace, &name),
                source: None,
                current: None,
            }));
        }
        if targets.is_empty() && !manifests.is_empty() && !conditions.contains(&Condition::Delete) {
            return Err(Error::new(
                ErrorCode::NotFound,
                "the bundle has only hooks and generated names, so there is nothing to wait for",
            ));
        }
        targets
            .iter()
            .try_for_each(|target| guard_secrets(target.path.api.group_kind(), conditions))?;
        let found = resolver
            .client
            .for_each(0..targets.len(), |index| resolver.client.get(&targets[index].path))
            .await;
        for (target, current) in targets.iter_mut().zip(found) {
            target.current = current.map_err(|error| error.about(&target.path.reference()))?;
        }
        Ok(targets)
    }

    async fn selected_targets(
        &self,
        selection: &Selection,
        conditions: &[Condition],
    ) -> Result<Vec<Target>> {
        guard_secrets(selection.api.group_kind(), conditions)?;
        let nothing = format!(
            "no {} match {}",
            selection.api.plural,
            selection.labels.as_deref().unwrap_or("all=true")
        );
        let mut arrivals = None;
        loop {
            let found = self.client().for_reads().list(selection).await?;
            if !found.is_empty() || conditions.contains(&Condition::Delete) {
                let target = |object: Value| Target {
                    path: ObjectPath::new(
                        &selection.api,
                        &self.resolver.job.namespace,
                        object.name(),
                    ),
                    source: None,
                    current: Some(object),
                };
                return Ok(found.into_iter().map(target).collect());
            }
            if !conditions.contains(&Condition::Create) {
                return Err(Error::new(
                    ErrorCode::NotFound,
                    format!("{nothing}; add for=create to wait until one does"),
                ));
            }
            let arrivals = arrivals.get_or_insert_with(|| {
                self.client().cluster.informer(selection.clone()).subscribe("")
            });
            let mut last_error = None;
            loop {
                match self.client().control.guard(arrivals.next()).await {
                    Ok(WatchEvent::Present(_)) => break,
                    Ok(WatchEvent::WatchError { error, fatal: true }) => {
                        return Err(error.failure().into());
                    }
                    Ok(WatchEvent::WatchError { error, .. }) => last_error = Some(error),
                    Ok(_) => last_error = None,
                    Err(stop) if stop.is(ErrorCode::Timeout) => {
                        return Err(timeout_cause(
                            Error::new(ErrorCode::Timeout, format!("{stop}: {nothing}")),
                            last_error,
                        ));
                    }
                    Err(stop) => return Err(stop),
                }
            }
        }
    }

    async fn wait_for_target(
        &self,
        index: usize,
        target: Target,
        conditions: &[Condition],
        in_flight: &InFlight,
        pending: Pending,
    ) -> Result<()> {
        let Target { path, current, .. } = target;
        let object = path.reference();
        if self.client().report.rows(|rows| rows[index].resource.status.is_final()) {
            return Ok(());
        }
        if let Some(entry) = self.spec.readiness.no_wait_for(&object) {
            self.client().report.status(
                index,
                Status::Unverified,
                &format!("not waited for (no_wait={entry})"),
            );
            return Ok(());
        }
        if conditions.contains(&Condition::Delete) {
            if let Some(current) = current {
                let uid = current.uid().to_owned();
                self.client().fail_object(
                    index,
                    &object,
                    follow_until_gone(
                        self.client(),
                        index,
                        ObjectWatch::new(path, Some(Arc::new(current)), None),
                        &uid,
                    )
                    .await,
                )?;
            }
            self.client().report.status(index, Status::Deleted, "gone");
            return Ok(());
        }
        let watch = match current {
            Some(current) => ObjectWatch::new(path, Some(Arc::new(current)), None),
            None if conditions.contains(&Condition::Create) => ObjectWatch::of_missing(path),
            None => {
                let ran = if object::runs_once(object.group_kind()) {
                    " (if it ran, it is gone, outcome unknown)"
                } else {
                    ""
                };
                let missing = Error::new(
                    ErrorCode::NotFound,
                    format!("not found{ran}; add for=create to wait until it exists"),
                );
                return self.client().fail_object(index, &object, Err(missing));
            }
        };
        self.waiter.wait_for(Awaited::observed(index, conditions, in_flight), watch, pending).await
    }
}

/// Even a wait that only says yes or no would let a caller guess a Secret's value.
fn guard_secrets(kind: object::GroupKind<'_>, conditions: &[Condition]) -> Result<()> {
    if kind == object::SECRET
        && conditions.iter().any(|condition| matches!(condition, Condition::Field { .. }))
    {
        return Err(Error::new(
            ErrorCode::Forbidden,
            "a jsonpath on a Secret would give its values away; wait with for=create",
        ));
    }
    Ok(())
}
