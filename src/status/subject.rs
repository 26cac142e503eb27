//! One object of a release, with all that a status has learnt of it.

use std::collections::BTreeSet;

use landfall_core::history::serving::ReadyPods;
use landfall_core::job::{Drift, DriftChange, InventoryEntry, NextDeploy, ReleaseHealth, Status};
use landfall_core::manifest::{Annotations, Hook, images_in};
use landfall_core::object::{self, Object};
use landfall_core::plan::drift::{self, Baseline, Managers, Unmasked};
use landfall_core::redact::MASK;
use landfall_engine::inspector::{Inspection, Live};

pub(super) struct Subject {
    pub entry: InventoryEntry,
    pub live: Live,
    /// `None` if the object is as it was written, or if nothing is known of how that was.
    pub baseline: Option<Baseline>,
    /// One that no longer holds, but whose secrets must still be masked.
    pub outdated: Option<Baseline>,
    pub inspection: Inspection,
    pub drift: Vec<Unmasked>,
}

impl Subject {
    pub fn new(entry: InventoryEntry, live: Live, inspection: Inspection) -> Self {
        Self { entry, live, baseline: None, outdated: None, inspection, drift: Vec::new() }
    }

    /// False for a hook that is not meant to stay, which is read only so that its secrets are masked.
    pub fn counts(&self) -> bool {
        let written = self.baseline.as_ref().map(|baseline| &baseline.object);
        !self.entry.is_hook || self.live.object().or(written).is_some_and(Hook::stays)
    }

    /// Whether it is a hook that no upgrade applies again.
    pub fn is_only_installed(&self) -> bool {
        let annotations = self.baseline.as_ref().and_then(|it| Annotations::of(&it.object).ok());
        annotations.and_then(|it| it.hook).is_some_and(|hook| hook.on_upgrade.is_empty())
    }

    /// `None` if it is not meant to keep pods running, or they were not read.
    pub fn ready_pods(&self) -> Option<ReadyPods> {
        let is_missing = matches!(self.live, Live::Absent)
            && object::is_workload(self.entry.object.group_kind())
            && !self.runs_to_its_end();
        self.inspection.ready_pods.or(is_missing.then(ReadyPods::default)).filter(|_| self.counts())
    }

    /// While a job `is_writing`, what has no manager may be that job's own doing.
    pub fn find_drift(&mut self, managers: &Managers, is_writing: bool) {
        if let Some(baseline) = &mut self.baseline {
            baseline.is_last_on_record &= !is_writing;
        }
        let Self { entry, live, baseline, .. } = &*self;
        let mut found = Vec::new();
        match live {
            Live::Present { object, .. } => {
                if !is_writing && entry.uid.as_ref().is_some_and(|uid| uid != object.uid()) {
                    found.push(drift::recreation(object).into());
                }
                found.extend(baseline.iter().flat_map(|baseline| baseline.drift(object, managers)));
                // It is as good as missing, however long a finalizer holds it.
                if object.is_terminating() && !is_writing && !self.runs_to_its_end() {
                    self.inspection.status = Status::Failed;
                }
            }
            Live::Absent if is_writing => {
                self.inspection = Inspection::new(Status::Pending, "it does not exist just now")
            }
            // A job has stopped as it was about to write it.
            Live::Absent if entry.uid.is_none() => {}
            Live::Absent if self.runs_to_its_end() => {
                self.inspection =
                    Inspection::new(Status::Deleted, "it is gone, as it may be once it has run");
            }
            Live::Absent => {
                found.push(Drift::of_object(DriftChange::Missing, NextDeploy::Reverts).into())
            }
            Live::Unreadable(_) => {}
        }
        if !self.baseline.as_ref().is_some_and(Baseline::is_exempt) {
            found.retain(|Unmasked { drift, .. }| !is_writing || drift.manager.is_some());
            self.drift = found;
        }
    }

    fn runs_to_its_end(&self) -> bool {
        let serves =
            self.baseline.as_ref().is_some_and(|baseline| object::keeps_running(&baseline.object));
        object::runs_once(self.entry.object.group_kind()) && !serves
    }

    pub fn health(&self) -> ReleaseHealth {
        match (&self.live, self.inspection.status) {
            (Live::Unreadable(_), _) => ReleaseHealth::Unknown,
            (_, Status::Failed) => ReleaseHealth::Degraded,
            (_, Status::Pending | Status::Progressing) => ReleaseHealth::Progressing,
            (_, Status::Ready | Status::Held | Status::Unverified | Status::Deleted) => {
                ReleaseHealth::Healthy
            }
        }
    }

    /// Those of its pods, or if it has none of its own, those that it names. One that `is_driven` by
    /// a Rollout or a Canary has its pods made for it.
    pub fn images(&self, is_driven: bool) -> BTreeSet<String> {
        let Some(live) = self.live.object() else { return BTreeSet::new() };
        let is_idle = live.at("spec.replicas") == 0 && !is_driven
            || object::runs_once(live.group_kind()) && landfall_core::health::has_ended(live);
        let mut declared = BTreeSet::new();
        if !is_idle {
            images_in(live, &mut declared);
        }
        let images = self.inspection.images.clone().filter(|_| !is_driven);
        let mut images =
            images.unwrap_or_else(|| declared.into_iter().map(str::to_owned).collect());
        let hidden = [&self.baseline, &self.outdated]
            .into_iter()
            .flatten()
            .flat_map(|baseline| &baseline.rendered.hidden);
        for hidden in hidden.filter_map(|path| path.get(live)?.as_str()) {
            // A webhook may have moved a pod's image to a mirror, or added its digest.
            let end = hidden.rsplit('/').next().filter(|end| !end.is_empty()).unwrap_or(hidden);
            let is_it = |image: &String| {
                image
                    .rsplit('/')
                    .next()
                    .is_some_and(|it| it == end || it.starts_with(&format!("{end}@")))
            };
            if images.extract_if(.., is_it).count() > 0 {
                images.insert(MASK.to_owned());
            }
        }
        images
    }
}
