//! Judges one sight of an awaited object: is it still ours, and does it meet every condition?

use std::sync::Arc;

use serde_json::Value;

use super::Wait;
use super::follower::Sight;
use super::pair::Joint;
use crate::cluster::Address;
use crate::condition::{Check, Condition};
use crate::engine::{Error, Result, Run};
use crate::health::{self, Expectation, Verdict, version};
use crate::job::{Applied, ErrorCode};
use crate::object::{self, Object};
use crate::text::count;

impl Wait<'_> {
    pub(super) async fn assess(&mut self, sight: Sight) -> Result<(Option<Arc<Value>>, Verdict)> {
        let runs_once = object::runs_once(self.follower.address().api.group_kind());
        let may_come = self.awaited.conditions.contains(&Condition::Create);
        let (object, is_gone) = match sight {
            Sight::Present(object) => (object, false),
            Sight::Deleted(object) if runs_once && health::has_ended(&object) => (object, true),
            _ if may_come => {
                return Ok((None, Verdict::Progressing("it does not exist".to_owned())));
            }
            Sight::Missing if runs_once => {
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
            Verdict::Progressing(state) if is_gone => Err(Error::new(
                ErrorCode::Superseded,
                format!("deleted during the wait, when {state}"),
            )),
            verdict => Ok((Some(object), verdict)),
        }
    }

    /// All conditions are judged on one state of the object.
    async fn meets_conditions(&mut self, object: &Arc<Value>) -> Result<Verdict> {
        let conditions = self.awaited.conditions;
        let mut verdict = Verdict::Ready(crate::text::some_of(conditions, 5) + " holds");
        if conditions.contains(&Condition::Ready) {
            verdict = self.readiness(object).await;
        }
        for condition in conditions.iter().filter(|_| !matches!(verdict, Verdict::Failed(_))) {
            match condition.check(object) {
                Check::Met => {}
                Check::Misfit(why) => return Err(Error::new(ErrorCode::InvalidManifest, why)),
                Check::Unmet(seen) => {
                    return Ok(match self.judge(object).await {
                        end if is_ruled_out(condition, object) => Verdict::Failed(format!(
                            "{condition} cannot hold any more: {}",
                            end.message()
                        )),
                        _ => Verdict::Progressing(format!("waiting for {condition}; {seen}")),
                    });
                }
            }
        }
        Ok(verdict)
    }

    async fn judge(&self, object: &Arc<Value>) -> Verdict {
        let expectation = self.run.expectation(self.follower.address(), self.awaited.applied);
        health::judge(
            object,
            &Expectation { must_complete: self.awaited.must_complete, ..expectation },
        )
        .await
    }

    async fn readiness(&mut self, object: &Arc<Value>) -> Verdict {
        if self.is_paired
            && let Some(pair) = self.run.report.checkpoint(self.awaited.index).pair
        {
            let Joint { verdict, workload } = self.judge_pair(object, &pair).await;
            let uid = |workload: &Option<Arc<Value>>| Some(workload.as_ref()?.uid().to_owned());
            if uid(&workload) != uid(&self.workload) {
                self.finished = None;
            }
            self.workload.clone_from(&workload);
            let Some(workload) = workload else { return verdict };
            return self.with_settling(&workload, verdict).await;
        }
        let verdict = self.judge(object).await;
        if matches!(verdict, Verdict::Ready(_)) {
            if self.follower.was_scaled_to_zero(self.awaited.applied) {
                let why = "someone scaled it to zero before its pods were seen ready";
                return Verdict::Unverified(why.to_owned());
            }
            if let Some(held) = self.outdated_pods(object).await {
                return held;
            }
        }
        if self.run.rules.cover(object.group_kind()) {
            return verdict;
        }
        self.with_settling(object, verdict).await
    }

    async fn outdated_pods(&mut self, object: &Arc<Value>) -> Option<Verdict> {
        if !matches!(object.group_kind(), object::REPLICA_SET | object::REPLICATION_CONTROLLER) {
            return None;
        }
        let around = self.detective.related.pods(object).await;
        let outdated = health::outdated_pods(object, around.live_pods());
        (outdated > 0).then(|| {
            Verdict::Held(format!(
                "the old image still runs in {}; this kind replaces no pod until it is deleted",
                count(outdated, "pod")
            ))
        })
    }
}

impl Run {
    pub(super) fn expectation<'a>(
        &'a self,
        address: &Address,
        applied: Option<(&'a Applied, &'a Value)>,
    ) -> Expectation<'a> {
        Expectation {
            rules: &self.rules,
            stale: applied.map_or(&[], |(applied, _)| &applied.stale),
            has_status: address.api.has_status,
            must_complete: false,
            may_be_suspended: applied.is_none_or(|(_, desired)| desired.flag("spec.suspend")),
        }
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
