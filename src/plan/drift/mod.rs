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
use super::managed_fields::{self, FieldOwner};
use super::{absent, preview};
use crate::job::{Drift, DriftChange, NextDeploy};
use crate::manifest::exclusion_mark;
use crate::object::{self, Object};
use baseline::Basis;
use compare::{Difference, differences, is_of_status};

/// With which Flux's and kluctl's users exempt an object.
const EXEMPTIONS: [(&str, &str); 2] =
    [("helm.toolkit.fluxcd.io/driftDetection", "disabled"), ("kluctl.io/ignore-diff", "true")];
/// What `kubectl rollout restart` sets, and its counterpart for an Argo Rollout.
const RESTARTS: [&[&str]; 2] = [
    &["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"],
    &["spec", "restartAt"],
];
/// They scale workloads without the `scale` subresource.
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

/// For an object with another uid than the release has recorded.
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
        let is_foreign = self.foreign(entries);
        let is_suspended = exclusion_mark(live).is_some();
        let judge = |difference: Difference<'_>| {
            let Difference { path, expected, live: value, owners } = &difference;
            let others = owners.iter().copied().filter(|entry| is_foreign(entry));
            let is_manual = |entry: &Value| managers.is_manual(entry.text("manager"));
            let writer = others.max_by_key(|entry| (is_manual(entry), entry.time("time")));
            let is_reverted = path.get(&redeployed) != *value;
            let is_drift = match (expected, value, writer) {
                _ if RESTARTS.iter().any(|restart| path.is(restart)) => false,
                // With no manager to go by, only what the manifest sets is missed.
                (_, None, _) => {
                    let may_be_omitted = |wanted| self.basis != Basis::Answer && is_zero(wanted);
                    owners.is_empty()
                        && path.get(&manifest).is_some_and(|wanted| !may_be_omitted(wanted))
                }
                // The server has its own way of writing what the manifest says.
                (Some(wanted), Some(value), _)
                    if self.basis != Basis::Answer && is_within(wanted, value) =>
                {
                    false
                }
                (.., Some(writer)) if managers.is_ignored(writer.text("manager")) => false,
                (.., Some(writer)) => {
                    is_manual(writer) || is_reverted && !is_routine(&difference, writer, live)
                }
                (.., None) => owners.is_empty() && expected.is_some() && is_reverted,
            };
            let drift = is_drift.then(|| Drift {
                path: path.to_string(),
                change: match (expected, value) {
                    (None, _) => DriftChange::Added,
                    (_, None) => DriftChange::Removed,
                    _ => DriftChange::Changed,
                },
                expected: expected.cloned(),
                live: value.cloned(),
                manager: writer.map(|entry| entry.text("manager").to_owned()),
                no_later_than: writer.and_then(|entry| entry.time("time")),
                next_deploy: if is_reverted && !is_suspended {
                    NextDeploy::Reverts
                } else {
                    NextDeploy::Keeps
                },
            })?;
            Some(Unmasked { drift, is_hidden: path.overlaps(&self.rendered.hidden) })
        };
        differences(&self.object, &shown, &manifest, entries)
            .into_iter()
            .filter_map(judge)
            .collect()
    }

    /// What a deploy of the same manifest would make of the live object.
    fn redeployed(&self, manifest: &Value, live: &Value) -> Value {
        let field_owner = FieldOwner {
            manager: self.manager.clone(),
            release: None,
            predecessors: Vec::new(),
            autoscaled: false,
            leftovers: Vec::new(),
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

/// Whether a controller does this even to a field that the manifest sets: autoscaling, or a queue
/// admitting a Job.
fn is_routine(Difference { path, .. }: &Difference<'_>, writer: &Value, live: &Value) -> bool {
    let manager = writer.text("manager");
    writer.text("subresource") == "scale"
        || path.is(&["spec", "replicas"]) && SCALERS.contains(&manager)
        || path.is(&["spec", "suspend"]) && object::runs_once(live.group_kind())
}

/// Whether the API server may leave the value out of what it stores.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::String(text) => text.is_empty(),
        _ => *value == false || *value == 0,
    }
}
