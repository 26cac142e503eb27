//! The final check: a ready object may have been deleted or overwritten while the job waited for
//! the rest.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use landfall_core::condition::Condition;
use landfall_core::health::{self, version};
use landfall_core::job::{Applied, ErrorCode, Phase, Status};
use landfall_core::object::{self, Object};
use serde_json::Value;

use super::{Awaited, InFlight, ObjectWatch};
use crate::cluster::ObjectPath;
use crate::prefetch::Prefetch;
use crate::{Error, Result, Waiter};

/// The extra time for a job that timed out while waiting for an operator to report.
const TIME_TO_RECHECK: Duration = Duration::from_secs(10);

/// An object that was seen ready.
pub(crate) struct Checked<'a> {
    pub index: usize,
    pub path: &'a ObjectPath,
    /// The version that the job applied, and its manifest. `None` for `action=wait`.
    pub applied: Option<(Applied, &'a Value)>,
}

/// Given an object's row and its live state, takes what others have changed in it for the job's own
/// work, if it is. Says whether it is.
pub(crate) type AcceptChanges<'a> = &'a (dyn Fn(usize, &Value) -> bool + Sync);

impl Waiter<'_> {
    /// The objects that were seen ready before the job's last wait ended, and are meant to stay.
    pub(crate) fn ready_before_the_end(&self, in_flight: &InFlight) -> Vec<usize> {
        let slowest = in_flight.slowest();
        let is_resumed = matches!(self.job.phase(), Some(Phase::Apply | Phase::Wait));
        if slowest.is_none() && !is_resumed {
            return Vec::new();
        }
        self.client.report.rows(|rows| {
            let is_due = |index: &usize| {
                let resource = &rows[*index].resource;
                let kind = resource.object.group_kind();
                resource.status == Status::Ready
                    && (kind == object::POD || !object::runs_once(kind))
            };
            (0..rows.len()).filter(|index| Some(*index) != slowest).filter(is_due).collect()
        })
    }

    pub(crate) async fn recheck(
        &self,
        objects: Vec<Checked<'_>>,
        accept: AcceptChanges<'_>,
    ) -> Result<()> {
        let control = &self.client.control;
        let control = if control.has_timed_out() {
            control.renewed(TIME_TO_RECHECK)
        } else {
            control.clone()
        };
        let waiter = self.with_client(self.client.with_control(control));
        let prefetch =
            Prefetch::take(&waiter.client, objects.iter().map(|checked| checked.path).collect())
                .await;
        let found = waiter
            .client
            .for_each(0..objects.len(), |at| prefetch.get(&waiter.client, objects[at].path))
            .await;

        let in_flight = InFlight::default();
        in_flight.all_written();
        let checks: Vec<_> = (objects.iter().zip(found))
            .map(|(checked, live)| waiter.recheck_one(checked, live, accept, &in_flight))
            .collect();
        self.client.primary_error(join_all(checks).await)
    }

    async fn recheck_one(
        &self,
        checked: &Checked<'_>,
        live: Result<Option<Value>>,
        accept: AcceptChanges<'_>,
        in_flight: &InFlight,
    ) -> Result<()> {
        let Checked { index, path, applied } = checked;
        let object = path.reference();
        let kind = path.api.group_kind();
        let applied = applied.as_ref().map(|(applied, desired)| (applied, *desired));
        let live = self.client.fail_object(*index, &object, live)?;
        // The pods of a workload that has changed have not been waited for.
        let is_own_work = |live: &Value| {
            applied.is_some_and(|(applied, _)| applied.uid == live.uid())
                && !object::is_workload(kind)
                && !live.is_terminating()
                && accept(*index, live)
        };
        let applied = applied.filter(|_| !live.as_ref().is_some_and(is_own_work));
        let loss = match (&live, applied) {
            (Some(live), Some((applied, desired))) => version::lost(applied, desired, live)
                .or_else(|| version::content_changed(applied, desired, live)),
            (Some(live), None) if !live.is_terminating() => None,
            _ => Some(version::DELETED.to_owned()),
        };
        match (loss, live) {
            // The Pod may have completed, and been cleaned up.
            (Some(_), _)
                if kind == object::POD
                    && !applied.is_some_and(|(_, pod)| object::keeps_running(pod)) =>
            {
                Ok(())
            }
            (Some(how), _) if object::is_workload(kind) => self.client.fail_object(
                *index,
                &object,
                Err(Error::new(ErrorCode::Superseded, how)),
            ),
            // Controllers and Jobs rightly change or remove some of what a bundle brings.
            (Some(how), _) => {
                self.client.report.status(*index, Status::Unverified, &how);
                Ok(())
            }
            // A workload's pods have been watched all along.
            (None, Some(live))
                if !object::is_workload(kind)
                    && self.client.report.checkpoint(*index).pair.is_none()
                    && (self.client.report.checkpoint(*index).has_dependents
                        || !self.is_ready(&live, path, applied).await) =>
            {
                let awaited = Awaited {
                    applied,
                    ..Awaited::observed(*index, &[Condition::Ready], in_flight)
                };
                let watch = ObjectWatch::new((*path).clone(), Some(Arc::new(live)), None);
                self.wait_for(awaited, watch, in_flight.pending(kind)).await
            }
            (None, _) => Ok(()),
        }
    }

    async fn is_ready(
        &self,
        live: &Value,
        path: &ObjectPath,
        applied: Option<(&Applied, &Value)>,
    ) -> bool {
        let health =
            health::compute_status(&Arc::new(live.clone()), &self.context(path, applied)).await;
        matches!(health, health::Health::Ready(_))
    }
}
