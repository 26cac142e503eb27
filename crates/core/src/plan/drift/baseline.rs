//! The state that an object is expected to have, and how each write updates it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::compare::{Difference, differences, is_of_status};
use crate::manifest::{Annotations, ApplyPolicy, Manifest, Rendered};
use crate::object::{self, FieldPath, Object, json};
use crate::plan::diff::{is_within, visible};
use crate::plan::fields::is_apply_of;
use crate::plan::{absent, preview};

/// The API server's response to a release's last write of an object, without the changes that other
/// managers had made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Baseline {
    pub object: Value,
    /// The merge patch that turns `object` into the manifest. It is far smaller than the manifest
    /// itself.
    to_manifest: Value,
    pub(super) manager: String,
    /// The time of that manager's entry in `managedFields`.
    applied_at: Option<Timestamp>,
    pub(super) volatile: Vec<FieldPath>,
    pub rendered: Rendered,
    pub(super) is_create_only: bool,
    #[serde(skip)]
    pub(super) basis: Basis,
    /// Whether it is known to be of the last write on record. Any later one by landfall is then
    /// drift: it comes from another server, or from before the database was restored.
    #[serde(skip)]
    pub is_last_on_record: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Basis {
    #[default]
    Answer,
    /// No response was stored, so the manifest takes its place.
    Manifest {
        /// False if the object was there before the release, with other managers' fields.
        was_created: bool,
    },
}

/// One apply of a manifest.
pub struct Write<'a> {
    pub manifest: &'a Value,
    pub manager: &'a str,
    pub volatile: &'a [FieldPath],
    pub rendered: &'a Rendered,
    pub is_create_only: bool,
}

/// The API server's response to a write: a baseline that may still include other managers' changes.
pub struct Answer {
    pub stamp: String,
    baseline: Baseline,
    version: String,
    /// Empty unless the object has another field manager.
    managed_fields: Vec<Value>,
    /// `None` if the object is new to the release. Otherwise, whether the release created it.
    was_created: Option<bool>,
}

fn applied_at(managed_fields: &[Value], manager: &str) -> Option<Timestamp> {
    managed_fields.iter().find(|entry| is_apply_of(entry, manager))?.time("time")
}

impl Write<'_> {
    /// A digest that changes whenever the stored baseline must be replaced.
    pub fn stamp(&self, live: &Value) -> String {
        let Self { manifest, manager, volatile, rendered, is_create_only } = self;
        let time = applied_at(live.items("metadata.managedFields"), manager);
        json::fingerprint(&(manifest, volatile, rendered, is_create_only, live.uid(), time))
    }

    pub fn answered(&self, live: &Value, was_created: Option<bool>) -> Answer {
        let entries = live.items("metadata.managedFields");
        let is_shared =
            entries.iter().any(|entry| !is_apply_of(entry, self.manager) && !is_of_status(entry));
        let object = visible(live);
        Answer {
            stamp: self.stamp(live),
            baseline: Baseline {
                to_manifest: preview::merge_patch(&object, self.manifest),
                object,
                manager: self.manager.to_owned(),
                applied_at: applied_at(entries, self.manager),
                volatile: self.volatile.to_vec(),
                rendered: self.rendered.clone(),
                is_create_only: self.is_create_only,
                basis: Basis::Answer,
                is_last_on_record: false,
            },
            version: live.text("metadata.resourceVersion").to_owned(),
            managed_fields: if is_shared { entries.to_vec() } else { Vec::new() },
            was_created,
        }
    }
}

impl Answer {
    /// Whether [`Self::into_baseline`] needs the previous baseline.
    pub fn needs_previous(&self) -> bool {
        self.was_created.is_some() && !self.managed_fields.is_empty()
    }

    /// Removes what other managers have changed since the release first had the object, so that no
    /// deploy hides drift. Also returns the resourceVersion, if a status check can skip the
    /// comparison while the object is still at that version.
    pub fn into_baseline(self, previous: Option<Baseline>) -> (Baseline, Option<String>) {
        let Self { mut baseline, version, managed_fields, was_created, .. } = self;
        let mut is_as_live = true;
        if let Some(was_created) = was_created.filter(|_| !managed_fields.is_empty()) {
            let manifest = baseline.manifest();
            let previous = previous.unwrap_or_else(|| Baseline {
                object: visible(&manifest),
                to_manifest: serde_json::json!({}),
                basis: Basis::Manifest { was_created },
                ..baseline.clone()
            });
            let (answer, old_manifest) = (baseline.object.clone(), previous.manifest());
            let is_foreign = previous.foreign(&managed_fields);
            for Difference { path, expected, live, owners } in
                differences(&previous.object, &answer, &manifest, &managed_fields)
            {
                let is_ours = owners.iter().any(|entry| is_apply_of(entry, &baseline.manager));
                let wanted = path.get(&manifest).filter(|_| !path.overlaps(&baseline.volatile));
                let Some(live) = live.filter(|_| owners.iter().copied().any(&is_foreign)) else {
                    continue;
                };
                if wanted.is_some_and(|wanted| is_ours || is_within(wanted, live)) {
                    continue;
                }
                let is_dropped = path.get(&old_manifest).is_some() && path.get(&manifest).is_none();
                path.replace(&mut baseline.object, expected.filter(|_| !is_dropped).cloned());
                is_as_live = false;
            }
            baseline.to_manifest = preview::merge_patch(&baseline.object, &manifest);
        }
        let version = (is_as_live && !baseline.has_secrets()).then_some(version);
        (baseline, version)
    }
}

impl Baseline {
    /// For an object with no stored baseline, such as one last written under stored format 1.
    pub fn of_manifest(manifest: Manifest, manager: String, was_created: bool) -> Self {
        let Manifest { mut object, volatile, mut rendered, .. } = manifest;
        absent::leave_out(&mut object);
        object::remove(&mut object, "metadata", "namespace");
        let policy = Annotations::of(&object).unwrap_or_default().apply_policy;
        // The manifest's values in volatile fields were never deployed, so they are not shown.
        rendered.hidden.extend(volatile.iter().cloned());
        Self {
            object: visible(&object),
            to_manifest: serde_json::json!({}),
            manager,
            applied_at: None,
            volatile,
            is_create_only: policy != ApplyPolicy::Apply || rendered.is_shared,
            rendered,
            basis: Basis::Manifest { was_created },
            is_last_on_record: false,
        }
    }

    pub fn manifest(&self) -> Value {
        let mut manifest = self.object.clone();
        merge(&mut manifest, &self.to_manifest);
        manifest
    }

    /// Whether landfall has applied the object since this baseline, by a request whose response was
    /// lost.
    pub fn is_outdated(&self, live: &Value) -> bool {
        self.basis == Basis::Answer
            && applied_at(live.items("metadata.managedFields"), &self.manager) > self.applied_at
    }

    /// Whether landfall's own entry in `managedFields` can be to blame for a difference. Times are
    /// in whole seconds, so it can be as long as nobody else is known to have written since.
    pub(super) fn suspects_own_writes(&self, live: &Value) -> bool {
        let mut entries =
            live.items("metadata.managedFields").iter().filter(|it| !is_of_status(it));
        self.is_last_on_record
            && !self.rendered.is_shared
            && (self.is_outdated(live) || entries.all(|it| it.time("time") <= self.applied_at))
    }

    /// Whether it knows of values that must be masked.
    fn has_secrets(&self) -> bool {
        let Rendered { secrets, public, hidden, .. } = &self.rendered;
        self.object.group_kind() == object::SECRET
            || !(secrets.is_empty() && public.is_empty() && hidden.is_empty())
    }

    /// Returns a test for whether an entry of `managedFields` is someone else's change. If the
    /// baseline is only the manifest of an adopted object, entries from before landfall's last
    /// apply are taken to predate the adoption.
    pub(super) fn foreign(&self, managed_fields: &[Value]) -> impl Fn(&Value) -> bool {
        let adopted_at = (self.basis == Basis::Manifest { was_created: false })
            .then(|| applied_at(managed_fields, &self.manager).unwrap_or(Timestamp::MAX));
        move |entry| {
            !is_apply_of(entry, &self.manager)
                && adopted_at
                    .is_none_or(|adopted| entry.time("time").is_none_or(|time| time > adopted))
        }
    }
}

/// Applies a JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let (Value::Object(fields), Value::Object(changes)) = (&mut *target, patch) else {
        return target.clone_from(patch);
    };
    for (name, change) in changes {
        match change {
            Value::Null => _ = fields.remove(name),
            _ => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
}
