//! The prune and delete phases: carries out a plan's deletes, last applied first.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use landfall_core::job::{Change, InventoryChange, Row, Status, Transition, WritePhase};
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Key, Object, ObjectRef, uses};
use landfall_core::plan::guards::{Permissions, Purpose, UnfinishedRollouts, Users};

use super::container::{Fence, FinalCheck};
use super::deletion::{reason_to_keep, usual_propagation};
use super::planner::{Delete, Removals};
use super::waiter::wait_until_gone;
use super::{Client, Resolver, Result};
use crate::cluster::{ObjectPath, Selection};

pub struct Pruner<'a> {
    pub resolver: &'a Resolver<'a>,
    pub permissions: Permissions,
    pub removals: &'a Removals,
    pub fence: &'a dyn Fence,
}

/// By namespace.
type Unfinished = HashMap<String, UnfinishedRollouts>;

/// The result of requesting one delete.
enum Asked {
    Sent(ObjectPath),
    AlreadyGone,
    Kept,
}

/// A workload that the job has waited for, without learning whether its new pods run.
fn unseen_rollout(rows: &[Row]) -> Option<ObjectRef> {
    let mut awaited =
        rows.iter().map(|row| &row.resource).filter(|resource| resource.rule.is_some());
    let unseen = awaited.find(|resource| {
        resource.status == Status::Unverified && object::is_workload(resource.object.group_kind())
    });
    unseen.map(|resource| resource.object.clone())
}

impl Pruner<'_> {
    fn client(&self) -> &Client {
        &self.resolver.client
    }

    /// The deletes that follow a rollout which has succeeded.
    pub async fn prune(&self) -> Result<()> {
        let report = &self.client().report;
        if self.removals.deletes.is_empty() {
            self.forget();
            return Ok(());
        }
        report.enter(Transition::Write(WritePhase::Prune), "pruning")?;
        let not_ready: Vec<ObjectRef> = report.rows(|rows| {
            let not_ready = rows
                .iter()
                .filter(|row| matches!(row.resource.status, Status::Held | Status::Unverified));
            not_ready.map(|row| row.resource.object.clone()).collect()
        });
        let reason_not_to = if !not_ready.is_empty() && self.client().control.has_timed_out() {
            Some("time ran out before all was seen ready".to_owned())
        } else {
            report
                .rows(unseen_rollout)
                .map(|workload| format!("the rollout of {workload} was not seen"))
        };
        if let Some(why) = reason_not_to {
            for delete in &self.removals.deletes {
                self.keep(delete, &format!("{why}; a later deploy can prune it"));
            }
            self.forget();
            return Ok(());
        }
        self.remove_all(&self.unfinished_rollouts(&not_ready).await?).await
    }

    /// The deletes of `action=delete`.
    pub async fn delete(&self) -> Result<()> {
        self.remove_all(&Unfinished::new()).await?;
        if self.resolver.job.options.selects_whole_release() {
            let report = &self.client().report;
            let is_occupied = report.rows(|rows| rows.iter().any(|row| row.checkpoint.is_occupied));
            report.record(InventoryChange::LookAgain(is_occupied));
        }
        Ok(())
    }

    /// A rollout that is held, or was not waited for, has pods that still run on the old objects.
    async fn unfinished_rollouts(&self, not_ready: &[ObjectRef]) -> Result<Unfinished> {
        let mut unfinished = Unfinished::new();
        for Delete { object, .. } in &self.removals.deletes {
            let Some(namespace) = &object.namespace else { continue };
            if !uses::is_usable(object.group_kind()) || unfinished.contains_key(namespace) {
                continue;
            }
            let is_neighbour = |other: &&ObjectRef| {
                object::is_workload(other.group_kind()) && other.namespace == object.namespace
            };
            let workloads: Vec<ObjectRef> =
                not_ready.iter().filter(is_neighbour).cloned().collect();
            if workloads.is_empty() {
                continue;
            }
            let pods = self
                .client()
                .list_unless_refused(&Selection::all(&ApiResource::pods(), namespace))
                .await?;
            unfinished.insert(namespace.clone(), UnfinishedRollouts { workloads, pods });
        }
        Ok(unfinished)
    }

    fn forget(&self) {
        for key in &self.removals.forgotten {
            self.client().report.record(InventoryChange::Forget(key.clone()));
            // An object that someone has recreated may be a copy with the same secret values, so
            // its memo stays.
            if !self.removals.kept.contains(key) {
                self.client().report.forget_memo(key.clone());
            }
        }
    }

    async fn remove_all(&self, unfinished: &Unfinished) -> Result<()> {
        self.forget();
        let mut kept = self.removals.kept.clone();
        // Includes the objects that an earlier process deleted, whose dependents may still exist.
        let leaving: HashSet<String> = self.client().report.rows(|rows| {
            rows.iter().filter_map(|row| row.checkpoint.planned_uid.clone()).collect()
        });
        for rank in self.removals.deletes.chunk_by(|a, b| a.rank == b.rank) {
            // All deletes are sent before any is awaited, since one object may block another's
            // deletion.
            let asked = self
                .client()
                .for_each(0..rank.len(), |at| self.ask(&rank[at], unfinished, &leaving, &kept))
                .await;
            let newly_kept =
                rank.iter().zip(&asked).filter(|(_, asked)| matches!(asked, Ok(Asked::Kept)));
            kept.extend(newly_kept.map(|(delete, _)| delete.object.key()));
            let awaited: Vec<_> =
                rank.iter().zip(asked).map(|(delete, asked)| self.finish(delete, asked)).collect();
            self.client().primary_error(join_all(awaited).await)?;
        }
        Ok(())
    }

    /// Deletes an object, unless it has become someone else's or worth keeping since the plan.
    async fn ask(
        &self,
        delete: &Delete,
        unfinished: &Unfinished,
        leaving: &HashSet<String>,
        kept: &[Key],
    ) -> Result<Asked> {
        let found = self.resolver.find(&delete.object).await?;
        let Some((path, live)) = found.filter(|(_, live)| live.uid() == delete.uid) else {
            return Ok(Asked::AlreadyGone);
        };
        let unfinished = match &delete.object.namespace {
            Some(namespace) if uses::is_usable(live.group_kind()) => unfinished.get(namespace),
            _ => None,
        };
        // It is too late to keep a terminating object. It is checked all the same if old pods may
        // block its deletion for longer than the job can wait.
        if !live.is_terminating() || unfinished.is_some() {
            let purpose = Purpose::Remove(Users { unfinished, ..Users::default() });
            if let Some(why) =
                reason_to_keep(self.client(), &live, purpose, self.permissions).await?
            {
                self.keep(delete, &why);
                return Ok(Asked::Kept);
            }
        }
        let is_named = self.resolver.job.deletes_by_name();
        let check = FinalCheck { fence: self.fence, leaving, staying: kept, is_named };
        if let Some(why) = Box::pin(check.objection(self.client(), &live)).await? {
            self.client().report.update_row(delete.row, |row| row.checkpoint.is_occupied = true);
            self.keep(delete, &why);
            return Ok(Asked::Kept);
        }
        self.client().delete(delete.row, &path, &live, usual_propagation(&live)).await?;
        Ok(Asked::Sent(path))
    }

    fn keep(&self, delete: &Delete, why: &str) {
        let message = format!("kept: {why}");
        self.client().report.update_row(delete.row, |row| {
            row.resource.change = Some(Change::Keep);
            row.resource.message.clone_from(&message);
        });
        self.client().report.warn(Some(&delete.object), &message);
    }

    async fn finish(&self, delete: &Delete, asked: Result<Asked>) -> Result<()> {
        let gone = match asked {
            Ok(Asked::Kept) => return Ok(()),
            Ok(Asked::AlreadyGone) => Ok(()),
            Ok(Asked::Sent(path)) => {
                wait_until_gone(self.client(), delete.row, &path, &delete.uid).await
            }
            Err(error) => Err(error),
        };
        self.client().fail_object(delete.row, &delete.object, gone)?;
        let report = &self.client().report;
        report.record(InventoryChange::Forget(delete.object.key()));
        // `Adopt` removes the object from the other releases' inventories too.
        report.record(InventoryChange::Adopt(delete.object.key()));
        report.forget_memo(delete.object.key());
        report.status(delete.row, Status::Deleted, "deleted");
        Ok(())
    }
}
