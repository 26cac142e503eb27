//! `action=wait`: finds the objects that the caller names, and waits for each.

use std::borrow::Cow;
use std::collections::HashMap;

use futures::future::join_all;
use serde_json::Value;

use super::{Awaited, Checked, InFlight, ObjectWatch, Pending};
use crate::cluster::{ObjectPath, Selection, WatchEvent};
use crate::condition::Condition;
use crate::engine::drivers::{Drivers, pair_of};
use crate::engine::retry::timeout_cause;
use crate::engine::{Error, Result, Run, for_each};
use crate::job::{Checkpoint, ErrorCode, Location, Pair, Phase, Resource, Row, Status, Transition};
use crate::manifest::{Annotations, ApplyPolicy, Manifest};
use crate::object::{self, Key, Object, ObjectRef, size};

struct Target {
    path: ObjectPath,
    source: Option<Location>,
    current: Option<Value>,
}

/// All that a wait keeps of its bundle.
pub struct WaitTargets {
    targets: Vec<Target>,
    conditions: Vec<Condition>,
    /// The memory that the wait goes on to take.
    pub size: usize,
}

/// For each object that is waited for, besides the object: its row, its future and its subscription.
const TARGET_BYTES: usize = 8 << 10;

impl Run {
    pub async fn find_awaited(&self, manifests: Vec<Manifest>) -> Result<WaitTargets> {
        let parsed: Result<Vec<Condition>, String> =
            self.options().conditions.iter().flatten().map(|text| text.parse()).collect();
        let mut conditions = parsed.map_err(|why| Error::new(ErrorCode::Internal, why))?;
        if conditions.is_empty() {
            conditions.push(Condition::Ready);
        }
        self.report.mask_bundle(&manifests);
        self.report.enter(
            Transition::Observe,
            &format!("waiting for {}", crate::text::some_of(&conditions, 5)),
        )?;

        let mut targets = self.named_targets(&manifests, &conditions).await?;
        for selection in self
            .for_reads()
            .selections()
            .await?
            .into_iter()
            .filter(|selection| selection.name.is_none())
        {
            targets.extend(self.selected_targets(&selection, &conditions).await?);
        }
        let live: Vec<&Value> =
            targets.iter().filter_map(|target| target.current.as_ref()).collect();
        self.report
            .mask_live(&live, manifests.iter().map(|manifest| Cow::Borrowed(&manifest.object)));
        // The watch has a copy of each live object too.
        let objects = live.iter().map(|object| 2 * size::of(object));
        let masks = manifests.iter().map(|manifest| 2 * manifest.size_of_masks());
        let size = objects.chain(masks).sum::<usize>() + TARGET_BYTES * targets.len();
        Ok(WaitTargets { targets, conditions, size })
    }

    pub async fn wait(&self, WaitTargets { targets, conditions, .. }: WaitTargets) -> Result<()> {
        // What was seen before a restart stands: a Job that was complete then may be gone by now.
        let mut met: HashMap<Key, Row> = self.report.rows(|rows| {
            let met = rows
                .iter()
                .filter(|row| matches!(row.resource.status, Status::Ready | Status::Deleted));
            met.map(|row| (row.resource.object.key(), row.clone())).collect()
        });
        let pairs = self.pairs_of(&targets, &conditions).await?;
        let mut row = |target: &Target| {
            let resource = Resource::new(target.path.reference(), target.source.clone());
            let key = resource.object.key();
            let pair = pairs.get(&key).cloned().map(Box::new);
            met.remove(&key).unwrap_or(Row {
                resource,
                checkpoint: Checkpoint { pair, ..Checkpoint::default() },
            })
        };
        self.report.publish(targets.iter().map(|target| (row(target), None)).collect(), |_| false);

        let in_flight = InFlight::default();
        let paths: Vec<ObjectPath> = targets.iter().map(|target| target.path.clone()).collect();
        let wait = |(index, target): (usize, Target)| {
            let pending = in_flight.pending(target.path.api.group_kind());
            self.wait_for_target(index, target, &conditions, &in_flight, pending)
        };
        let waits: Vec<_> = targets.into_iter().enumerate().map(wait).collect();
        in_flight.all_written();
        self.primary_error(join_all(waits).await)?;
        if conditions.contains(&Condition::Ready) {
            let checked = self.ready_before_the_end(&in_flight).into_iter().map(|index| Checked {
                index,
                path: &paths[index],
                applied: None,
            });
            self.recheck(checked.collect()).await?;
            self.warn_of_unverified();
            self.note_verified();
        }
        Ok(())
    }

    /// The pair that each target is in, if any.
    async fn pairs_of(
        &self,
        targets: &[Target],
        conditions: &[Condition],
    ) -> Result<HashMap<Key, Pair>> {
        let (run, drivers, mut pairs) = (self.for_reads(), Drivers::default(), HashMap::new());
        let objects = targets.iter().filter_map(|target| target.current.as_ref());
        for object in objects.filter(|_| conditions.contains(&Condition::Ready)) {
            let driver = drivers.find(&run, object, object.at("spec.replicas") == 0).await?;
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
        let run = self.for_reads();
        let mut targets = Vec::new();
        for (manifest, mapping) in manifests.iter().zip(run.resolve(manifests).await?) {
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
        for Selection { api, name, .. } in run.selections().await? {
            targets.extend(name.map(|name| Target {
                path: ObjectPath::new(&api, &self.job.namespace, &name),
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
        let found = for_each(0..targets.len(), |index| run.get(&targets[index].path)).await;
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
            let found = self.for_reads().list(selection).await?;
            if !found.is_empty() || conditions.contains(&Condition::Delete) {
                let target = |object: Value| Target {
                    path: ObjectPath::new(&selection.api, &self.job.namespace, object.name()),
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
            let arrivals = arrivals
                .get_or_insert_with(|| self.cluster.informer(selection.clone()).subscribe(""));
            let mut last_error = None;
            loop {
                match self.control.guard(arrivals.next()).await {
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
        if self.report.rows(|rows| rows[index].resource.status.is_settled()) {
            return Ok(());
        }
        if let Some(entry) = self.options().no_wait_for(&object) {
            self.report.status(
                index,
                Status::Unverified,
                &format!("not waited for (no_wait={entry})"),
            );
            return Ok(());
        }
        if conditions.contains(&Condition::Delete) {
            if let Some(current) = current {
                let uid = current.uid().to_owned();
                self.fail_object(
                    index,
                    &object,
                    self.follow_until_gone(
                        index,
                        ObjectWatch::new(path, Some(current), None),
                        &uid,
                    )
                    .await,
                )?;
            }
            self.report.status(index, Status::Deleted, "gone");
            return Ok(());
        }
        let watch = match current {
            Some(current) => ObjectWatch::new(path, Some(current), None),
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
                return self.fail_object(index, &object, Err(missing));
            }
        };
        self.wait_for(
            Awaited {
                index,
                conditions,
                applied: None,
                must_complete: false,
                is_new: false,
                comes_before_partner: false,
                verb: None,
                in_flight,
            },
            watch,
            pending,
        )
        .await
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
