//! Judges one observed state of an awaited object: is it still the version that the job applied,
//! and does it meet every condition?

use std::sync::Arc;

use landfall_core::condition::{Check, Condition};
use landfall_core::health::{self, Health, HealthContext, RelatedObjects, dependents, version};
use landfall_core::job::ErrorCode;
use landfall_core::object::{self, Object};
use landfall_core::text::count;
use serde_json::Value;

use super::Wait;
use super::pair::PairVerdict;
use crate::waiter::watch::Observed;
use crate::{Error, Result};

impl Wait<'_> {
    pub(super) async fn assess(
        &mut self,
        observed: Observed,
    ) -> Result<(Option<Arc<Value>>, Health)> {
        let runs_once = object::runs_once(self.watch.path().api.group_kind());
        let may_come = self.awaited.conditions.contains(&Condition::Create);
        let (object, is_gone) = match observed {
            Observed::Present(object) => (object, false),
            Observed::Deleted(object) if runs_once && health::has_ended(&object) => (object, true),
            _ if may_come => {
                return Ok((None, Health::Progressing("it does not exist".to_owned())));
            }
            Observed::Missing if runs_once => {
                return Err(Error::new(
                    ErrorCode::OutcomeUnknown,
                    "it is gone, outcome unknown: its end was not seen",
                ));
            }
            _ => return Err(Error::new(ErrorCode::Superseded, version::DELETED)),
        };
        if let Some((applied, desired)) = self.awaited.applied
            && let Some(how) = version::lost(applied, desired, &object)
        {
            return Err(Error::new(ErrorCode::Superseded, how));
        }
        match self.meets_conditions(&object).await? {
            Health::Progressing(state) if is_gone => Err(Error::new(
                ErrorCode::Superseded,
                format!("deleted during the wait, when {state}"),
            )),
            health => Ok((Some(object), health)),
        }
    }

    /// All conditions are judged on one state of the object.
    async fn meets_conditions(&mut self, object: &Arc<Value>) -> Result<Health> {
        let conditions = self.awaited.conditions;
        let mut health =
            Health::Ready(format!("{} holds", landfall_core::text::some_of(conditions, 5)).into());
        if conditions.contains(&Condition::Ready) {
            health = self.readiness(object).await;
        }
        if matches!(health, Health::Failed(_)) {
            return Ok(health);
        }
        for condition in conditions {
            match condition.check(object) {
                Check::Met => {}
                Check::Misfit(why) => return Err(Error::new(ErrorCode::InvalidManifest, why)),
                Check::Unmet(_) => {
                    let seen = match condition.check(&self.client.report.masked(object)) {
                        Check::Unmet(seen) => seen,
                        Check::Met | Check::Misfit(_) => "its value is masked".to_owned(),
                    };
                    return Ok(match self.compute_status(object).await {
                        end if is_ruled_out(condition, object) => Health::Failed(format!(
                            "{condition} cannot hold any more: {}",
                            end.message()
                        )),
                        _ => Health::Progressing(format!("waiting for {condition}; {seen}")),
                    });
                }
            }
        }
        Ok(health)
    }

    async fn compute_status(&self, object: &Arc<Value>) -> Health {
        let context = self.waiter.context(self.watch.path(), self.awaited.applied);
        health::compute_status(
            object,
            &HealthContext { must_complete: self.awaited.must_complete, ..context },
        )
        .await
    }

    async fn readiness(&mut self, object: &Arc<Value>) -> Health {
        if self.is_paired
            && let Some(pair) = self.client.report.checkpoint(self.awaited.index).pair
        {
            let PairVerdict { health, workload } = self.compute_pair_status(object, &pair).await;
            let uid = |workload: &Option<Arc<Value>>| Some(workload.as_ref()?.uid().to_owned());
            if uid(&workload) != uid(&self.workload) {
                self.finished = None;
            }
            self.workload.clone_from(&workload);
            let Some(workload) = workload else { return health };
            return self.with_settling(&workload, health).await;
        }
        let health = self.compute_status(object).await;
        if self.confirmation.is_some() {
            return self.confirmed(object, health).await;
        }
        if matches!(health, Health::Ready(_)) {
            if self.watch.was_scaled_to_zero(self.awaited.applied) {
                let why = "someone scaled it to zero before its pods were seen ready";
                return Health::Unverified(why.to_owned());
            }
            if let Some(held) = self.outdated_pods(object).await {
                return held;
            }
        }
        if self.waiter.rules.cover(object.group_kind()) {
            return health;
        }
        self.with_settling(object, health).await
    }

    /// The verdict on a custom resource, given the one that its status alone would get.
    async fn confirmed(&mut self, object: &Arc<Value>, by_status: Health) -> Health {
        self.depends_on_more = by_status.finds_no_fault();
        let related = if self.depends_on_more {
            self.diagnoser.related.pods(object).await
        } else {
            RelatedObjects::default()
        };
        let index = self.awaited.index;
        if dependents::serving(&related).next().is_some()
            && !self.client.report.rows(|rows| rows[index].checkpoint.has_dependents)
        {
            self.client.report.update_row(index, |row| row.checkpoint.has_dependents = true);
        }
        let Some(confirmation) = &mut self.confirmation else { return by_status };
        confirmation.assess(
            by_status,
            object,
            &related,
            self.waiter.rules,
            self.client.cluster.now(),
        )
    }

    async fn outdated_pods(&mut self, object: &Arc<Value>) -> Option<Health> {
        if !matches!(object.group_kind(), object::REPLICA_SET | object::REPLICATION_CONTROLLER) {
            return None;
        }
        let related = self.diagnoser.related.pods(object).await;
        let outdated = health::outdated_pods(object, related.live_pods());
        (outdated > 0).then(|| {
            Health::Held(format!(
                "the old image still runs in {}; this kind replaces no pod until it is deleted",
                count(outdated, "pod")
            ))
        })
    }
}

/// Whether a Job or Pod has ended in a way that makes waiting for the condition pointless.
fn is_ruled_out(condition: &Condition, object: &Value) -> bool {
    match object.group_kind() {
        object::JOB if health::has_failed(object) => condition.asks_for("Complete"),
        object::JOB => health::has_ended(object) && condition.asks_for("Failed"),
        object::POD => health::has_ended(object) && condition.asks_for("Ready"),
        _ => false,
    }
}
