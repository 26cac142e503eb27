//! The prune and delete phases: removes what the plan marked, last applied first.

use std::collections::HashMap;

use futures::future::join_all;
use serde_json::Value;

use super::retry::default_retry_for;
use super::{Result, Run, for_each};
use crate::cluster::{ObjectPath, Propagation, Selection};
use crate::job::{
    Action, Change, ErrorCode, Inventory, InventoryChange, Phase, Row, Status, Transition,
    WritePhase,
};
use crate::kinds::ApiResource;
use crate::object::{self, Object, ObjectRef, uses};
use crate::plan::{BundleDependencies, removal};

impl Run {
    /// Ends a job whose rollout has succeeded. `ledger` is as of now: the wait may have been long,
    /// and releases that share a Namespace do not queue behind each other.
    pub async fn finish(&self, inventory: &Inventory) -> Result<()> {
        if self.job.action != Action::Delete
            && self.report.rows(|rows| rows.iter().any(is_to_remove))
        {
            self.report.enter(Transition::Write(WritePhase::Prune), "pruning")?;
        }
        self.spare_what_may_be_in_use().await?;
        self.remove_planned(inventory).await?;
        if matches!(self.job.action, Action::Deploy | Action::Rollback) {
            self.note_verified();
        }
        Ok(())
    }

    /// A rollout that is held, or was not waited for, has pods that still run on the old objects.
    async fn spare_what_may_be_in_use(&self) -> Result<()> {
        let objects = |picks: fn(&Row) -> bool| -> Vec<(usize, ObjectRef)> {
            self.report.rows(|rows| {
                let picked = rows.iter().enumerate().filter(|(_, row)| picks(row));
                picked.map(|(index, row)| (index, row.resource.object.clone())).collect()
            })
        };
        let to_delete = objects(is_to_remove);
        let unfinished =
            objects(|row| matches!(row.resource.status, Status::Held | Status::Unverified));
        if !unfinished.is_empty()
            && self.control.check().is_err_and(|stop| stop.is(ErrorCode::Timeout))
        {
            let why = "time ran out before all was seen ready; the next deploy can prune it";
            to_delete.iter().for_each(|(index, object)| self.keep(*index, object, why));
            return Ok(());
        }
        let mut pods: HashMap<&str, Option<Vec<Value>>> = HashMap::new();
        for (index, object) in
            to_delete.iter().filter(|(_, object)| uses::is_usable(object.group_kind()))
        {
            let workloads: Vec<(&str, &str)> = (unfinished.iter().map(|(_, other)| other))
                .filter(|other| {
                    object::is_workload(other.group_kind()) && other.namespace == object.namespace
                })
                .map(|workload| (workload.kind.as_str(), workload.name.as_str()))
                .collect();
            let Some(namespace) = object.namespace.as_deref().filter(|_| !workloads.is_empty())
            else {
                continue;
            };
            if !pods.contains_key(namespace) {
                let listed = match self.list(&Selection::all(&ApiResource::pods(), namespace)).await
                {
                    Err(error) if error.is_api_error() => None,
                    listed => Some(listed?),
                };
                pods.insert(namespace, listed);
            }
            if let Some(why) = removal::in_use(object, &workloads, pods[namespace].as_deref()) {
                self.keep(*index, object, &why);
            }
        }
        Ok(())
    }

    async fn remove_planned(&self, inventory: &Inventory) -> Result<()> {
        let rows: Vec<(usize, Row)> = self.report.rows(|rows| {
            rows.iter()
                .cloned()
                .enumerate()
                .filter(|(_, row)| is_to_remove(row) || row.checkpoint.forget)
                .collect()
        });
        let (forgotten, to_delete): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|(_, row)| row.checkpoint.forget);
        forgotten.iter().for_each(|(_, row)| {
            self.report.record(InventoryChange::Forget(row.resource.object.key()))
        });
        let ranks: Vec<&[(usize, Row)]> =
            to_delete.chunk_by(|a, b| a.1.checkpoint.rank == b.1.checkpoint.rank).collect();
        for rank in ranks {
            // All are asked to go before any is awaited, since one may hold another.
            let asked = for_each(0..rank.len(), |at| {
                self.start_removal(rank[at].0, &rank[at].1, inventory)
            })
            .await;
            let awaited = asked
                .into_iter()
                .enumerate()
                .map(|(at, asked)| self.finish_removal(rank[at].0, &rank[at].1, asked));
            self.primary_error(join_all(awaited.collect::<Vec<_>>()).await)?;
        }
        Ok(())
    }

    /// Deletes an object, unless it has become someone else's or worth keeping since the plan.
    async fn start_removal(
        &self,
        index: usize,
        row: &Row,
        inventory: &Inventory,
    ) -> Result<Option<ObjectPath>> {
        let uid = row.checkpoint.planned_uid.as_deref().unwrap_or_default();
        let found = self.find(&row.resource.object).await?;
        let Some((path, live)) = found.filter(|(_, live)| live.uid() == uid) else {
            return Ok(None);
        };
        let needed = BundleDependencies::is_prerequisite(live.group_kind()).then(|| {
            let kept = self.report.rows(|rows| {
                rows.iter()
                    .filter(|row| row.resource.change == Some(Change::Keep))
                    .map(|row| row.resource.object.key())
                    .collect::<Vec<_>>()
            });
            self.still_needed(&live, &kept, inventory)
        });
        if let Some(why) = self
            .reason_to_keep(&live)
            .await?
            .or(needed.flatten())
            .filter(|_| !live.is_terminating())
        {
            self.keep(index, &row.resource.object, &why);
            return Ok(None);
        }
        self.delete(index, &path, &live, usual_propagation(&live)).await?;
        Ok(Some(path))
    }

    fn keep(&self, index: usize, object: &ObjectRef, why: &str) {
        let message = format!("kept: {why}");
        self.report.update_row(index, |row| {
            row.resource.change = Some(Change::Keep);
            row.resource.message.clone_from(&message);
        });
        self.report.warn(Some(object), &message);
    }

    async fn finish_removal(
        &self,
        index: usize,
        row: &Row,
        asked: Result<Option<ObjectPath>>,
    ) -> Result<()> {
        let object = &row.resource.object;
        let gone = match asked {
            Ok(Some(path)) => {
                self.wait_until_gone(
                    index,
                    &path,
                    row.checkpoint.planned_uid.as_deref().unwrap_or_default(),
                )
                .await
            }
            other => other.map(drop),
        };
        self.fail_object(index, object, gone)?;
        if self.report.rows(|rows| rows[index].resource.change == Some(Change::Delete)) {
            self.report.record(InventoryChange::Forget(object.key()));
            self.report.record(InventoryChange::Adopt(object.key()));
            self.report.status(index, Status::Deleted, "deleted");
        }
        Ok(())
    }

    pub(super) async fn delete(
        &self,
        index: usize,
        path: &ObjectPath,
        live: &Value,
        propagation: Propagation,
    ) -> Result<()> {
        self.send_write(index, default_retry_for, || {
            self.cluster.delete(path, live.uid(), propagation)
        })
        .await
    }
}

fn is_to_remove(row: &Row) -> bool {
    row.resource.change == Some(Change::Delete) && row.resource.status != Status::Deleted
}

/// A workload is gone only once its pods are.
pub(super) fn usual_propagation(live: &Value) -> Propagation {
    match live.group_kind() {
        kind if kind != object::POD && object::is_workload(kind) => Propagation::Foreground,
        _ => Propagation::Background,
    }
}
