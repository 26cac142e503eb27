//! Judges a workload together with the Rollout or Canary that drives it. Each of the two is followed
//! by its own wait, which reads the other from a shared watch.

use std::sync::Arc;

use landfall_core::health::delivery::{self, canary};
use landfall_core::health::{self, Health, HealthContext, Rules};
use landfall_core::job::{Change, Pair};
use landfall_core::object::{self, Object, ObjectRef};
use serde_json::Value;

use super::Wait;
use crate::drivers::path_of;
use crate::waiter::Awaited;
use crate::{Client, Report, Result};

/// A verdict on a pair, and the workload whose pods must confirm it.
pub(super) struct PairVerdict {
    pub health: Health,
    pub workload: Option<Arc<Value>>,
}

impl From<Health> for PairVerdict {
    fn from(health: Health) -> Self {
        Self { health, workload: None }
    }
}

/// The row of the object that this one is paired with.
pub(crate) fn partner_row(report: &Report, index: usize) -> Option<usize> {
    report.rows(|rows| {
        let pair = rows[index].checkpoint.pair.as_ref()?;
        let is_partner =
            |other: &usize| *other != index && rows[*other].checkpoint.pair.as_ref() == Some(pair);
        (0..rows.len()).find(is_partner)
    })
}

/// Whether an object is judged together with its partner. Not if the user has a health rule for its
/// kind, nor if it is a target whose driver the job has yet to create.
pub(super) fn is_paired(
    report: &Report,
    rules: &Rules,
    awaited: &Awaited<'_>,
    object: &ObjectRef,
) -> bool {
    let partner =
        if awaited.comes_before_partner { partner_row(report, awaited.index) } else { None };
    report.rows(|rows| {
        let Some(pair) = &rows[awaited.index].checkpoint.pair else { return false };
        let lacks_driver = pair.target.key() == object.key()
            && partner.is_some_and(|at| rows[at].resource.change == Some(Change::Create));
        !lacks_driver && !rules.cover(object.group_kind())
    })
}

/// Reads a Canary's last run again, just before its target is written. An earlier wave may have
/// started a run since the plan, which must not be taken for the one that this write starts.
pub(crate) async fn note_last_run(client: &Client, index: usize) -> Result<()> {
    let pair = client.report.checkpoint(index).pair;
    let Some(pair) = pair.filter(|pair| pair.replaced_run.is_some()) else { return Ok(()) };
    let Some(live) = client.get(&path_of(&pair.driver)).await? else { return Ok(()) };
    let pair = Pair { replaced_run: Some(canary::last_run(&live)), ..*pair };
    for row in partner_row(&client.report, index).into_iter().chain([index]) {
        client.report.update_row(row, |row| row.checkpoint.pair = Some(Box::new(pair.clone())));
    }
    client.report.stored().await;
    Ok(())
}

impl Wait<'_> {
    pub(super) async fn compute_pair_status(
        &mut self,
        own: &Arc<Value>,
        pair: &Pair,
    ) -> PairVerdict {
        let is_driver = own.group_kind() == pair.driver.group_kind();
        let other = if is_driver { &pair.target } else { &pair.driver };
        if is_driver && self.awaited.comes_before_partner {
            let later = format!("it is judged with {other}, in a later wave");
            return PairVerdict::from(Health::Ready(later.into()));
        }
        let found = match self.partner(other).await {
            Ok(found) => found,
            Err(health) => return health.into(),
        };
        let (driver, target) = if is_driver { (own, &found) } else { (&found, own) };
        let context = self.waiter.context(self.watch.path(), None);
        if self.waiter.rules.cover(driver.group_kind()) {
            return health::compute_status(driver, &context).await.into();
        }
        let primary = match driver.group_kind() {
            object::CANARY => {
                let primary =
                    ObjectRef { name: canary::primary_name(target), ..pair.target.clone() };
                self.diagnoser.related.named(&path_of(&primary)).await.ok().flatten()
            }
            _ => None,
        };
        let evidence = canary::Evidence {
            target,
            primary: primary.as_deref(),
            replaced_run: pair.replaced_run.as_ref(),
            waited: self.began.elapsed(),
            has_seen_run: self.has_seen_run,
        };
        let context = HealthContext { stale: &pair.stale, ..context };
        let health = delivery::compute_status(driver, &evidence, &context);
        self.has_seen_run |= driver.text("status.phase") == "Progressing";
        let workload = match (driver.group_kind(), &health) {
            (object::ROLLOUT, _) => delivery::with_template(driver, target).map(Arc::new),
            (_, Health::Ready(_)) => match primary {
                Some(primary) if is_ready(&primary, &context).await => Some(primary),
                _ => None,
            },
            _ => Some(Arc::clone(target)),
        };
        PairVerdict { health, workload }
    }

    /// The pair's other object, no older than this job's write to it. If that is not available, the
    /// error is the verdict to give meanwhile.
    async fn partner(&mut self, other: &ObjectRef) -> Result<Arc<Value>, Health> {
        let (is_planned, applied) = self.client.report.rows(|rows| {
            let row = self.partner_row.map(|index| &rows[index]);
            (
                row.and_then(|row| row.resource.change).is_some_and(Change::writes),
                row.and_then(|row| row.checkpoint.applied.clone()),
            )
        });
        let waiting = || Health::Progressing(format!("waiting for {other}"));
        if is_planned && applied.is_none() && !self.awaited.comes_before_partner {
            return Err(waiting());
        }
        let is_old = |found: &Value| {
            applied.as_ref().is_some_and(|applied| {
                found.uid() != applied.uid || found.generation() < applied.generation
            })
        };
        match self.diagnoser.related.named(&path_of(other)).await {
            Ok(Some(found)) if !is_old(&found) => Ok(found),
            Ok(None) if applied.is_none() => {
                Err(Health::Expected(format!("{other} was not found")))
            }
            Ok(_) => Err(waiting()),
            Err(error) => Err(Health::Unverified(format!("{other} could not be read: {error}"))),
        }
    }
}

async fn is_ready(workload: &Arc<Value>, context: &HealthContext<'_>) -> bool {
    matches!(health::compute_status(workload, context).await, Health::Ready(_))
}
