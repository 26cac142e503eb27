//! Judges a workload together with the Rollout or Canary that drives it. Each of the two is followed
//! by its own wait, which reads the other from a shared watch.

use std::sync::Arc;

use serde_json::Value;

use super::Wait;
use crate::engine::drivers::address_of;
use crate::health::delivery::{self, canary};
use crate::health::{self, Expectation, Verdict};
use crate::job::{Change, Pair};
use crate::object::{self, Object, ObjectRef};

/// A verdict on a pair, and the workload whose pods bear it out.
pub(super) struct Joint {
    pub verdict: Verdict,
    pub workload: Option<Arc<Value>>,
}

impl From<Verdict> for Joint {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, workload: None }
    }
}

impl Wait<'_> {
    pub(super) async fn judge_pair(&mut self, own: &Arc<Value>, pair: &Pair) -> Joint {
        let is_driver = own.group_kind() == pair.driver.group_kind();
        let other = if is_driver { &pair.target } else { &pair.driver };
        if self.awaited.comes_before_partner {
            return Verdict::Ready(format!("it is judged with {other}, in a later wave")).into();
        }
        let found = match self.partner(other).await {
            Ok(found) => found,
            Err(verdict) => return verdict.into(),
        };
        let (driver, target) = if is_driver { (own, &found) } else { (&found, own) };
        let primary = match driver.group_kind() {
            object::CANARY => {
                let primary =
                    ObjectRef { name: canary::primary_name(target), ..pair.target.clone() };
                self.detective.related.named(&address_of(&primary)).await.ok().flatten()
            }
            _ => None,
        };
        let evidence = canary::Evidence {
            target,
            primary: primary.as_deref(),
            replaced_run: pair.replaced_run.as_ref(),
            waited: self.began.elapsed(),
        };
        let expectation = self.run.expectation(self.follower.address(), None);
        let expectation = Expectation { stale: &pair.stale, ..expectation };
        let verdict = delivery::judge(driver, &evidence, &expectation);
        let workload = match (driver.group_kind(), &verdict) {
            (object::ROLLOUT, _) => delivery::with_template(driver, target).map(Arc::new),
            (_, Verdict::Ready(_)) => match primary {
                Some(primary) if is_ready(&primary, &expectation).await => Some(primary),
                _ => None,
            },
            _ => Some(Arc::clone(target)),
        };
        Joint { verdict, workload }
    }

    /// The other of the pair, no older than this job's write to it. Or else the verdict without it.
    async fn partner(&mut self, other: &ObjectRef) -> Result<Arc<Value>, Verdict> {
        let (is_planned, applied) = self.run.report.rows(|rows| {
            let row = self.partner_row.map(|index| &rows[index]);
            (
                row.and_then(|row| row.resource.change).is_some_and(Change::writes),
                row.and_then(|row| row.checkpoint.applied.clone()),
            )
        });
        let waiting = || Verdict::Progressing(format!("waiting for {other}"));
        if is_planned && applied.is_none() {
            return Err(waiting());
        }
        let is_old = |found: &Value| {
            applied.as_ref().is_some_and(|applied| {
                found.uid() != applied.uid || found.generation() < applied.generation
            })
        };
        match self.detective.related.named(&address_of(other)).await {
            Ok(Some(found)) if !is_old(&found) => Ok(found),
            Ok(None) if applied.is_none() => {
                Err(Verdict::Expected(format!("{other} was not found")))
            }
            Ok(_) => Err(waiting()),
            Err(error) => Err(Verdict::Unverified(format!("{other} could not be read: {error}"))),
        }
    }
}

async fn is_ready(workload: &Arc<Value>, expectation: &Expectation<'_>) -> bool {
    matches!(health::judge(workload, expectation).await, Verdict::Ready(_))
}
