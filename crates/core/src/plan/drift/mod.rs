//! What others have changed in an object since its release last wrote it.
//!
//! A live object is compared with its [`Baseline`], and `managedFields` says whose each difference
//! is. The API server records no manager for what it or a mutating webhook sets.

mod baseline;
mod compare;
mod managers;
mod path;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use baseline::{Answer, Baseline, Write};
pub use managers::Managers;

use super::diff::{is_within, visible};
use super::fields::is_apply_of;
use super::managed_fields::{self, FieldOwner};
use super::{absent, preview};
use crate::job::{Drift, DriftChange, NextDeploy};
use crate::manifest::exclusion_mark;
use crate::object::{self, Object};
use baseline::Basis;
use compare::{Difference, differences, is_of_status};

/// The annotations or labels with which Flux and kluctl exempt an object from drift detection.
const EXEMPTIONS: [(&str, &str); 2] =
    [("helm.toolkit.fluxcd.io/driftDetection", "disabled"), ("kluctl.io/ignore-diff", "true")];
/// What `kubectl rollout restart` sets, and its counterpart for an Argo Rollout.
const RESTARTS: [&[&str]; 2] = [
    &["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"],
    &["spec", "restartAt"],
];
/// Field managers that scale workloads without the `scale` subresource.
const SCALERS: [&str; 2] = ["flagger", "rollouts-controller"];

/// Drift whose values have yet to be masked.
pub struct Unmasked {
    pub drift: Drift,
    /// Whether a chart has computed the field from a Secret.
    pub is_hidden: bool,
}

impl From<Drift> for Unmasked {
    fn from(drift: Drift) -> Self {
        Self { drift, is_hidden: false }
    }
}

/// The drift of an object whose uid differs from the one in the inventory.
pub fn recreation(live: &Value) -> Drift {
    let entries = live.items("metadata.managedFields").iter().filter(|entry| !is_of_status(entry));
    let first = entries.min_by_key(|entry| entry.time("time").unwrap_or(jiff::Timestamp::MAX));
    Drift {
        manager: first.map(|entry| entry.text("manager").to_owned()),
        no_later_than: live.time("metadata.creationTimestamp"),
        ..Drift::of_object(DriftChange::Recreated, NextDeploy::Keeps)
    }
}

impl Baseline {
    /// Whether the manifest asks that no drift of the object be reported.
    pub fn is_exempt(&self) -> bool {
        let says = |key, value| {
            self.object.annotation(key).or_else(|| self.object.label(key)) == Some(value)
        };
        EXEMPTIONS.into_iter().any(|(key, value)| says(key, value))
    }

    /// The fields that have drifted.
    pub fn drift(&self, live: &Value, managers: &Managers) -> Vec<Unmasked> {
        let shown = visible(live);
        // Two versions of a kind need not have the same fields.
        let is_comparable = shown["apiVersion"] == self.object["apiVersion"];
        if self.is_create_only || !is_comparable || shown == self.object {
            return Vec::new();
        }
        let (manifest, entries) = (self.manifest(), live.items("metadata.managedFields"));
        let redeployed = self.redeployed(&manifest, live);
        let check = DriftCheck { baseline: self, live, manifest: &manifest, redeployed, managers };
        let found = differences(&self.object, &shown, &manifest, entries);
        found.iter().filter_map(|difference| check.judge(difference)).collect()
    }

    /// What a deploy of the same manifest would make of the live object.
    fn redeployed(&self, manifest: &Value, live: &Value) -> Value {
        let field_owner = FieldOwner {
            manager: self.manager.clone(),
            release: None,
            predecessors: Vec::new(),
            autoscaled: false,
            leftovers: Vec::new(),
            moves_versions: false,
        };
        let owners = || managed_fields::owners(live, manifest, &field_owner);
        let mut desired = absent::without_filled_placeholders(manifest, live, owners)
            .unwrap_or_else(|| manifest.clone());
        for path in &self.volatile {
            if let (Some(field), Some(value)) = (path.get_mut(&mut desired), path.get(live)) {
                field.clone_from(value);
            }
        }
        let upgrade = managed_fields::upgrade(live, &desired, &field_owner);
        let entries = upgrade
            .as_ref()
            .map_or(live.items("metadata.managedFields"), |upgrade| &upgrade.managed_fields);
        preview::applied(live, &desired, entries, &self.manager)
    }
}

/// All that decides whether a difference is drift.
struct DriftCheck<'a> {
    baseline: &'a Baseline,
    live: &'a Value,
    manifest: &'a Value,
    /// What a deploy of that manifest would make of the live object.
    redeployed: Value,
    managers: &'a Managers,
}

impl DriftCheck<'_> {
    fn judge(&self, difference: &Difference<'_>) -> Option<Unmasked> {
        let Difference { path, expected, live, .. } = difference;
        let writer = self.writer(difference);
        let change = match (expected, live) {
            _ if RESTARTS.iter().any(|restart| path.is(restart)) => return None,
            (_, None) => self.is_removed(difference).then_some(DriftChange::Removed)?,
            _ if !self.is_edited(difference, writer) => return None,
            (None, _) => DriftChange::Added,
            _ => DriftChange::Changed,
        };
        let reverts = self.is_reverted(difference) && exclusion_mark(self.live).is_none();
        let drift = Drift {
            path: path.to_string(),
            change,
            expected: expected.cloned(),
            live: live.cloned(),
            manager: writer.map(|entry| entry.text("manager").to_owned()),
            no_later_than: writer.and_then(|entry| entry.time("time")),
            next_deploy: if reverts { NextDeploy::Reverts } else { NextDeploy::Keeps },
        };
        Some(Unmasked { drift, is_hidden: path.overlaps(&self.baseline.rendered.hidden) })
    }

    /// The entry of `managedFields` to blame: a person's before a controller's, and then the latest.
    fn writer<'a>(&self, difference: &Difference<'a>) -> Option<&'a Value> {
        let is_foreign = self.baseline.foreign(self.live.items("metadata.managedFields"));
        let others = difference.owners.iter().copied().filter(|entry| is_foreign(entry));
        let other = others.max_by_key(|entry| {
            (self.managers.is_manual(entry.text("manager")), entry.time("time"))
        });
        other.or_else(|| {
            let mut owners = difference.owners.iter().copied();
            let own = owners.find(|entry| is_apply_of(entry, &self.baseline.manager));
            own.filter(|_| self.baseline.suspects_own_writes(self.live))
        })
    }

    fn is_reverted(&self, difference: &Difference<'_>) -> bool {
        difference.path.get(&self.redeployed) != difference.live
    }

    /// A removed field has no manager that would tell a person from a controller, so only fields
    /// that the manifest sets count. A field that is absent but still has an owner was never stored
    /// by the API server.
    fn is_removed(&self, Difference { path, owners, .. }: &Difference<'_>) -> bool {
        let may_be_omitted = |wanted| self.baseline.basis != Basis::Answer && is_zero(wanted);
        owners.is_empty() && path.get(self.manifest).is_some_and(|wanted| !may_be_omitted(wanted))
    }

    fn is_edited(&self, difference: &Difference<'_>, writer: Option<&Value>) -> bool {
        let Difference { expected, live, owners, .. } = difference;
        // The API server may normalise a manifest's value, and that is not drift.
        let agrees = |(wanted, live)| is_within(wanted, live);
        if self.baseline.basis != Basis::Answer && expected.zip(*live).is_some_and(agrees) {
            return false;
        }
        let Some(writer) = writer else {
            return owners.is_empty() && expected.is_some() && self.is_reverted(difference);
        };
        let manager = writer.text("manager");
        let is_contested = || self.is_reverted(difference) && !self.is_routine(difference, writer);
        !self.managers.is_ignored(manager) && (self.managers.is_manual(manager) || is_contested())
    }

    /// Whether controllers make this change even to a field that the manifest sets: autoscaling, or
    /// a queue admitting a Job.
    fn is_routine(&self, Difference { path, .. }: &Difference<'_>, writer: &Value) -> bool {
        writer.text("subresource") == "scale"
            || path.is(&["spec", "replicas"]) && SCALERS.contains(&writer.text("manager"))
            || path.is(&["spec", "suspend"]) && object::runs_once(self.live.group_kind())
    }
}

/// Whether the API server may leave the value out of what it stores.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::String(text) => text.is_empty(),
        _ => *value == false || *value == 0,
    }
}
