//! Holds a job's plan against the freezes that are in force.

use std::collections::HashSet;

use landfall_core::job::{Change, ErrorCode, Freeze, Job, Place, Row};
use landfall_core::object;
use landfall_core::options::Action;
use landfall_engine::Error;

use super::Result;
use super::runner::JobRunner;
use crate::audit;

/// Each place that a plan may write to. A write counts for its release's namespace too.
fn places<'a>(job: &'a Job, rows: &'a [Row]) -> HashSet<Place<'a>> {
    let own = Place {
        cluster: &job.cluster,
        namespace: Some(&job.namespace),
        release: job.release.as_deref(),
    };
    let mut places = HashSet::new();
    for Row { resource, checkpoint } in rows {
        let may_write = resource.change.is_some_and(Change::writes)
            || resource.hook.is_some()
            || resource.adopted_from.is_some()
            || checkpoint.may_delete;
        if !may_write {
            continue;
        }
        let object = &resource.object;
        let is_namespace = object.group_kind() == object::NAMESPACE;
        places.insert(Place {
            namespace: if is_namespace { Some(&object.name) } else { object.namespace.as_deref() },
            ..own
        });
        places.extend(own.release.map(|_| own));
        let giver = resource.adopted_from.as_ref().and_then(|release| release.split_once('/'));
        places.extend(giver.map(|(namespace, name)| Place {
            namespace: Some(namespace),
            release: Some(name),
            ..own
        }));
    }
    places
}

impl JobRunner<'_> {
    /// Those that cover the published plan. The one that lasts longest is last.
    async fn covering_freezes(&self) -> Result<Vec<Freeze>> {
        if self.job.action == Action::Rollback {
            return Ok(Vec::new());
        }
        let mut freezes =
            self.worker.retry_store(|| self.worker.store.freezes().in_force()).await?;
        if !freezes.is_empty() {
            self.report.rows(|rows| {
                let places = places(&self.job, rows);
                freezes.retain(|freeze| places.iter().any(|place| freeze.covers(*place)));
            });
        }
        freezes.sort_by_key(|freeze| (freeze.until.is_none(), freeze.until));
        Ok(freezes)
    }

    /// For a job that will write only later, by when the freeze may have ended.
    pub(super) async fn warn_of_freeze(&self) -> Result<()> {
        if let Some(freeze) = self.covering_freezes().await?.pop() {
            self.report.warn(None, &format!("what it would write is {freeze}"));
        }
        Ok(())
    }

    /// The last thing before a job's first write.
    pub(super) async fn check_not_frozen(&self) -> Result<()> {
        let freezes = self.covering_freezes().await?;
        let reason = self.job.options.override_freeze.as_deref();
        let is_overridden = |freeze: &Freeze| self.job.overridden_freezes.contains(&freeze.id);
        if let Some(freeze) = freezes.iter().rfind(|freeze| !is_overridden(freeze)) {
            self.report.update_job(|job| job.frozen_by = Some(freeze.id.clone()));
            let remedy = match reason {
                Some(_) => "override_freeze was given before this freeze began, so submit it again",
                None => {
                    "retry it afterwards, or submit it with override_freeze=REASON and the right `freeze`"
                }
            };
            return Err(Error::new(
                ErrorCode::Frozen,
                format!("{freeze}; nothing was written; {remedy}"),
            ));
        }
        let reason = reason.unwrap_or_default();
        for freeze in &freezes {
            audit::record_override(&self.job, freeze, reason);
            self.report.warn(None, &format!("override_freeze ({reason}) writes what is {freeze}"));
        }
        Ok(())
    }
}
