//! Whether an object is still the version that a job applied.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::completion::has_ended;
use super::delivery::failure_marks;
use super::view::{ContainerStatus, PodStatus};
use super::workloads::{container_run, exceeded_deadline};
use crate::job::Applied;
use crate::object::json::fingerprint;
use crate::object::{self, Object, item_names};
use crate::product::FIELD_MANAGER;

pub const DELETED: &str = "deleted by someone else during the wait";

/// Records the version that a job has applied. Applying `desired` turned `before` into `current`.
pub fn applied(desired: &Value, before: Option<&Value>, current: &Value) -> Applied {
    let before = before.filter(|before| {
        before.uid() == current.uid() && before.generation() != current.generation()
    });
    let has_generations = current.generation() > 0;
    Applied {
        uid: current.uid().to_owned(),
        generation: current.generation(),
        fields: if has_generations { fields_digest(desired, current) } else { String::new() },
        previous_spec: before.map(spec_digest).filter(|previous| *previous != spec_digest(current)),
        had_replicas: current.int("spec.replicas") > 0,
        stale: before.map(|before| stale_marks(before, current)).unwrap_or_default(),
    }
}

/// Fingerprints of the parts of the status that still describe the version before.
fn stale_marks(before: &Value, current: &Value) -> Vec<String> {
    match current.group_kind() {
        // The controller observes a new generation before it clears ProgressDeadlineExceeded.
        object::DEPLOYMENT => exceeded_deadline(current).map(fingerprint).into_iter().collect(),
        object::ROLLOUT if before.at("spec.template") != current.at("spec.template") => {
            failure_marks(current)
        }
        object::POD => {
            let has_new_image = |status: &&ContainerStatus<'_>| {
                image_of(before, status.name) != image_of(current, status.name)
            };
            let statuses = PodStatus::of(current).container_statuses;
            statuses
                .iter()
                .filter(has_new_image)
                .map(|status| fingerprint(&container_run(status)))
                .collect()
        }
        (group, _) if object::is_built_in(group) => Vec::new(),
        _ => vec![fingerprint(current.at("status"))],
    }
}

fn image_of<'a>(pod: &'a Value, container: &str) -> Option<&'a Value> {
    let spec = pod.items("spec.containers").iter().find(|spec| spec["name"] == container)?;
    Some(&spec["image"])
}

/// Marks a progress deadline as stale if it passed before the job's writes, which may have fixed it.
pub fn failure_before(live: &Value, written: Option<Timestamp>) -> Vec<String> {
    let is_earlier =
        |failure: &&Value| written.is_some() && failure.time("lastUpdateTime") <= written;
    match exceeded_deadline(live).filter(is_earlier) {
        Some(_) if live.group_kind() == object::ROLLOUT => failure_marks(live),
        failure => failure.map(fingerprint).into_iter().collect(),
    }
}

/// Says how the applied version was deleted or overwritten, if `current` is no longer that version.
pub fn lost(applied: &Applied, desired: &Value, current: &Value) -> Option<String> {
    let is_finished_run = object::runs_once(current.group_kind()) && has_ended(current);
    if current.uid() != applied.uid {
        Some(format!("deleted, and made anew by {}, during the wait", last_writer(current)))
    } else if current.is_terminating() && !is_finished_run {
        Some(DELETED.to_owned())
    } else {
        overwritten(applied, desired, current)
    }
}

/// A digest of the fields that the manifest sets, for an object with no generation. Empty ones are
/// left out, since they are there for a controller to fill in.
pub fn content(desired: &Value, current: &Value) -> String {
    fn without_blanks(value: &Value) -> Value {
        match value {
            Value::String(text) if text.is_empty() => Value::Null,
            Value::Array(items) => items.iter().map(without_blanks).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (key.clone(), without_blanks(field))).collect()
            }
            other => other.clone(),
        }
    }
    fields_digest(&without_blanks(desired), current)
}

/// The same as [`overwritten`] for an object with no generation, whose [`content`] was recorded.
pub fn content_changed(applied: &Applied, desired: &Value, current: &Value) -> Option<String> {
    let is_recorded = applied.generation == 0 && !applied.fields.is_empty();
    (is_recorded && content(desired, current) != applied.fields)
        .then(|| format!("overwritten by {} during the wait", last_writer(current)))
}

/// Says how someone else has overwritten the applied version, if they have.
///
/// A later generation alone does not show it: autoscalers, queues and injectors raise it too.
pub(super) fn overwritten(applied: &Applied, desired: &Value, current: &Value) -> Option<String> {
    // Argo Workflows writes the whole object back, with its own defaults and formats.
    let is_rewritten = current.group_kind() == object::WORKFLOW;
    if current.generation() == applied.generation || is_rewritten {
        return None;
    }
    let undone = applied.previous_spec.as_ref() == Some(&spec_digest(current));
    (undone || fields_digest(desired, current) != applied.fields).then(|| {
        format!(
            "overwritten by {} during the wait (this job applied generation {}, and it is now at {})",
            last_writer(current),
            applied.generation,
            current.generation()
        )
    })
}

/// The `managedFields` entries of those who have written outside the status and metadata.
fn spec_writers(object: &Value) -> impl Iterator<Item = &Value> {
    object.items("metadata.managedFields").iter().filter(|entry| {
        let mut fields = entry.at("fieldsV1").as_object().into_iter().flatten();
        entry.text("subresource").is_empty()
            && fields.any(|(field, _)| !matches!(field.as_str(), "f:status" | "f:metadata"))
    })
}

pub(super) fn last_spec_write(object: &Value) -> Option<Timestamp> {
    spec_writers(object).filter_map(|entry| entry.time("time")).max()
}

/// The field manager that last wrote outside the status and metadata.
fn last_writer(object: &Value) -> String {
    // Times are in whole seconds. In a tie, landfall is taken to have written first.
    let entries = spec_writers(object);
    match entries.max_by_key(|entry| (entry.text("time"), entry.text("manager") != FIELD_MANAGER)) {
        Some(entry) => format!("{:?}", entry.text("manager")),
        None => "someone else".to_owned(),
    }
}

fn spec_digest(object: &Value) -> String {
    let mut spec = object["spec"].clone();
    object::remove(&mut spec, "", "replicas");
    fingerprint(&spec)
}

fn fields_digest(desired: &Value, current: &Value) -> String {
    let mut fields = project(current, desired);
    for (path, key) in [("", "metadata"), ("", "status"), ("spec", "replicas"), ("spec", "suspend")]
    {
        object::remove(&mut fields, path, key);
    }
    fingerprint(&fields)
}

/// The fields of `value` that `shape` has too.
fn project(value: &Value, shape: &Value) -> Value {
    match (value, shape) {
        (_, Value::Null) => Value::Null,
        (_, Value::Object(shape)) => {
            // Manifests ship a placeholder as `caBundle`, for an injector to fill in.
            let fields = shape.iter().filter(|(key, _)| *key != "caBundle");
            fields
                .map(|(key, shape)| (key.clone(), project(&value[key], shape)))
                .collect::<Map<_, _>>()
                .into()
        }
        (Value::Array(items), Value::Array(shapes)) if shapes.iter().all(Value::is_object) => {
            let by_name = item_names(shapes).is_some();
            let counterpart = |(index, shape): (usize, &Value)| {
                let item = if by_name {
                    items.iter().find(|item| item["name"] == shape["name"])
                } else {
                    items.get(index)
                };
                item.map_or(Value::Null, |item| project(item, shape))
            };
            shapes.iter().enumerate().map(counterpart).collect()
        }
        _ => value.clone(),
    }
}
