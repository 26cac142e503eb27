//! Checksums and other generated annotations of a pod template. They are held at their live values,
//! unless the pods have a real reason to restart.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{Context, LiveObjects, key};
use crate::manifest::{Annotations, ApplyPolicy, HeldValue, Manifest, Objects};
use crate::object::uses::{self, ConfigKind};
use crate::object::{self, FieldPath, Key, Object, ObjectRef, Segment};
use crate::text::some_of;

pub(super) struct Held<'a> {
    /// The held fields, by the index of their manifest.
    fields: BTreeMap<usize, Vec<HeldValue>>,
    previous: HashMap<Key, &'a Manifest>,
    /// See [`crate::manifest::Rendered::looked_up`].
    looked_up: BTreeMap<String, String>,
}

/// The ConfigMaps and Secrets whose values have changed.
#[derive(Default)]
struct ConfigChanges {
    all: HashSet<Key>,
    /// Whether any of them is used by no pod template. Some workload must then read it through the
    /// API, and there is no telling which.
    has_unused: bool,
}

/// Whether a new value in this field would give an object new pods, and do nothing else.
pub(super) fn can_roll_pods(manifest: &Manifest, path: &FieldPath) -> bool {
    let is_annotations = |segment: &Segment| match segment {
        Segment::Key(key) => key == "annotations" || key == "podAnnotations",
        _ => false,
    };
    let is_trigger =
        path.0.iter().any(is_annotations) || path.to_string().to_lowercase().contains("checksum");
    path.starts_with(&["spec"]) && is_trigger && manifest.hook().is_none()
}

fn is_checksum(object: &Value, path: &FieldPath) -> bool {
    let name = path.to_string().to_lowercase();
    let value = path.get(object).and_then(Value::as_str).unwrap_or_default();
    let is_digest = value.len() >= 40 && value.chars().all(|c| c.is_ascii_hexdigit());
    is_digest || ["checksum", "hash", "sha256"].iter().any(|word| name.contains(word))
}

impl<'a> Held<'a> {
    /// `generated` are the fields that differ in every render. Checksums that the last revision
    /// held are added, as long as they render the same. Many charts generate a password at install
    /// and look it up later, which changes its checksum once although the password is the same.
    pub fn find(
        manifests: &[Manifest],
        generated: Vec<(usize, FieldPath)>,
        looked_up: BTreeMap<String, String>,
        context: &Context<'a>,
    ) -> Self {
        let previous =
            context.previous.iter().map(|manifest| (key(manifest, context.namespace), manifest));
        let mut held = Self { fields: BTreeMap::new(), previous: previous.collect(), looked_up };
        for (position, path) in generated {
            held.fields.entry(position).or_default().push(HeldValue { path, in_place_of: None });
        }
        for (position, manifest) in manifests.iter().enumerate() {
            let Some(&previous) = held.previous.get(&key(manifest, context.namespace)) else {
                continue;
            };
            let rendered = |path: &FieldPath| path.get(&manifest.object).and_then(Value::as_str);
            let still = previous.rendered.held.iter().filter(|then| {
                then.in_place_of.is_none() || then.in_place_of.as_deref() == rendered(&then.path)
            });
            held.add_checksums(
                position,
                manifest,
                still.map(|then| &then.path).chain(&previous.volatile),
            );
        }
        held
    }

    /// Holds the checksums of looked-up Secrets too. This is for a first revision, where the live
    /// checksums may date from the install that generated those Secrets.
    pub fn add_hidden_checksums(&mut self, manifests: &[Manifest]) {
        for (position, manifest) in manifests.iter().enumerate() {
            self.add_checksums(position, manifest, manifest.rendered.hidden.iter());
        }
    }

    fn add_checksums<'p>(
        &mut self,
        position: usize,
        manifest: &Manifest,
        paths: impl Iterator<Item = &'p FieldPath>,
    ) {
        for path in paths
            .filter(|path| can_roll_pods(manifest, path) && is_checksum(&manifest.object, path))
        {
            let Some(rendered) = path.get(&manifest.object).and_then(Value::as_str) else {
                continue;
            };
            let fields = self.fields.entry(position).or_default();
            if fields.iter().all(|field| field.path != *path) {
                fields
                    .push(HeldValue { path: path.clone(), in_place_of: Some(rendered.to_owned()) });
            }
        }
    }

    pub fn needs(&self, manifests: &[Manifest]) -> impl Iterator<Item = usize> {
        let searched = if self.fields.is_empty() { &[] } else { manifests };
        self.fields.keys().copied().chain(written_config(searched).map(|(position, _)| position))
    }

    /// Says whether every field that is generated anew each time has its live value.
    pub fn settle(self, objects: &mut Objects, live: &LiveObjects, context: &Context<'_>) -> bool {
        if self.fields.is_empty() {
            return true;
        }
        let manifests = &objects.manifests;
        let previous =
            |manifest: &Manifest| self.previous.get(&key(manifest, context.namespace)).copied();
        let since_live = ConfigChanges::of(manifests, context, |position, manifest| {
            live.get(&position).map_or(manifest.hook().is_none(), |live| {
                has_other_values(manifest, Some(live), live)
            })
        });
        // Comparing with the live objects is not enough: an earlier deploy may have written a
        // Secret and then failed, or someone may have edited it.
        let since_previous = ConfigChanges::of(manifests, context, |position, manifest| {
            let live = live.get(&position);
            previous(manifest).is_some_and(|then| {
                live.is_some() && differs_from_revision(manifest, live, &then.object)
            })
        });

        let mut is_all_held = true;
        for (&position, fields) in &self.fields {
            let is_generated = fields.iter().any(|field| field.in_place_of.is_none());
            let manifest = &mut objects.manifests[position];
            manifest.rendered.held.clone_from(fields);
            manifest.rendered.looked_up.clone_from(&self.looked_up);
            let Some(live) = live.get(&position) else {
                is_all_held &= !is_generated;
                continue;
            };
            let is_unrolled = |then: &&Manifest| {
                fields.iter().all(|field| field.path.get(&then.object) == field.path.get(live))
            };
            let has_moved_on = previous(manifest).filter(is_unrolled).is_some_and(|then| {
                let has_other_digest =
                    |(name, digest)| self.looked_up.get(name).is_some_and(|now| now != digest);
                then.rendered.looked_up.iter().any(has_other_digest)
                    || since_previous.affect(manifest, context)
                    || has_other_template(manifest, then, fields)
            });
            // If a checksum renders as it did last time, its input has not changed.
            let is_as_before = |field: &HeldValue| {
                field.in_place_of.is_some()
                    && previous(manifest).is_some_and(|then| then.rendered.held.contains(field))
            };
            let has_reason = has_moved_on || since_live.affect(manifest, context);
            if context.restarts_all || has_reason && !fields.iter().all(is_as_before) {
                is_all_held &= !is_generated;
                continue;
            }
            is_all_held &= fields.iter().all(|field| field.path.get(live).is_some());
            for HeldValue { path, .. } in fields {
                if let (Some(field), Some(live)) =
                    (path.get_mut(&mut manifest.object), path.get(live))
                {
                    field.clone_from(live);
                }
            }
            objects.warnings.extend(restart_warning(manifest, fields));
        }
        is_all_held
    }
}

impl ConfigChanges {
    fn of(
        manifests: &[Manifest],
        context: &Context<'_>,
        has_changed: impl Fn(usize, &Manifest) -> bool,
    ) -> Self {
        let used: HashSet<Key> =
            manifests.iter().filter_map(|manifest| used_by(manifest, context)).flatten().collect();
        let mut changes = Self::default();
        for (_, manifest) in written_config(manifests)
            .filter(|(position, manifest)| has_changed(*position, manifest))
        {
            let key = key(manifest, context.namespace);
            changes.has_unused |= !used.contains(&key);
            changes.all.insert(key);
        }
        changes
    }

    fn affect(&self, workload: &Manifest, context: &Context<'_>) -> bool {
        match used_by(workload, context) {
            Some(used) => self.has_unused || used.iter().any(|key| self.all.contains(key)),
            None => !self.all.is_empty(),
        }
    }
}

/// The ConfigMaps and Secrets that an upgrade writes.
fn written_config(manifests: &[Manifest]) -> impl Iterator<Item = (usize, &Manifest)> {
    let is_written = |annotations: Annotations| {
        annotations.apply_policy == ApplyPolicy::Apply
            && annotations.hook.is_none_or(|hook| !hook.on_upgrade.is_empty())
    };
    manifests.iter().enumerate().filter(move |(_, Manifest { object, .. })| {
        ConfigKind::of(object.group_kind()).is_some()
            && Annotations::of(object).is_ok_and(is_written)
    })
}

/// The ConfigMaps and Secrets that an object's pods read. `None` if it has no pod spec.
fn used_by(manifest: &Manifest, context: &Context<'_>) -> Option<Vec<Key>> {
    let pod_spec = manifest.object.at(object::pod_spec_path(manifest.object.group_kind())?);
    let own = key(manifest, context.namespace);
    let used = uses::references(pod_spec).map(|used| {
        let kind =
            if used.source == ConfigKind::Secret { object::SECRET } else { object::CONFIG_MAP };
        Key::new(kind, own.namespace(), used.name)
    });
    Some(used.collect())
}

/// Each key of a ConfigMap or Secret, with the value that the deploy leaves there.
fn values<'a>(
    manifest: &'a Manifest,
    live: Option<&'a Value>,
) -> impl Iterator<Item = (FieldPath, &'a Value)> {
    let entries = ["data", "binaryData"].into_iter().flat_map(|map| {
        let entries = manifest.object[map].as_object().into_iter().flatten();
        entries.map(move |(key, value)| (FieldPath::of_keys(&[map, key]), value))
    });
    entries.map(move |(path, value)| {
        let kept =
            live.and_then(|live| path.get(live)).filter(|_| manifest.volatile.contains(&path));
        (path, kept.unwrap_or(value))
    })
}

/// Ignores blank values, which may be placeholders that a controller fills in.
fn has_other_values(manifest: &Manifest, live: Option<&Value>, other: &Value) -> bool {
    values(manifest, live)
        .any(|(path, value)| !value.is_null() && value != "" && path.get(other) != Some(value))
}

fn differs_from_revision(manifest: &Manifest, live: Option<&Value>, then: &Value) -> bool {
    let keys = ["data", "binaryData"]
        .iter()
        .filter_map(|map| then[map].as_object())
        .map(serde_json::Map::len);
    values(manifest, live).count() != keys.sum::<usize>()
        || values(manifest, live).any(|(path, value)| path.get(then) != Some(value))
}

/// Whether the pod template has changed in other fields. The pods then restart anyway, so a held
/// field such as the time of the deploy may as well be updated.
fn has_other_template(manifest: &Manifest, previous: &Manifest, fields: &[HeldValue]) -> bool {
    let [mut now, mut then] = [manifest, previous].map(|manifest| manifest.object.clone());
    for path in
        fields.iter().map(|field| &field.path).chain(&manifest.volatile).chain(&previous.volatile)
    {
        path.get_mut(&mut now).map(Value::take);
        path.get_mut(&mut then).map(Value::take);
    }
    now.at("spec.template") != then.at("spec.template")
}

fn restart_warning(manifest: &Manifest, fields: &[HeldValue]) -> Option<String> {
    let object = &manifest.object;
    let paths: Vec<&FieldPath> =
        fields.iter().map(|field| &field.path).filter(|path| !is_checksum(object, path)).collect();
    (object::keeps_running(object) && !paths.is_empty()).then(|| {
        format!(
            "{}: the chart gives {} a new value every time, which would restart the pods, so the live value is kept; pass restart=all to restart them",
            ObjectRef::of(object),
            some_of(paths, 3)
        )
    })
}
