//! What the workloads of a custom resource say about it, at one moment.

use serde_json::Value;

use super::completion::has_ended;
use super::context::HealthContext;
use super::related_objects::{Gap, RelatedObjects, is_ready};
use super::rules::Rules;
use super::status::Health;
use super::workloads;
use crate::object::{self, Object};

/// The owner's health, given that of its own status. It is no better than that of its dependents.
pub fn limit(by_status: Health, owner: &Value, related: &RelatedObjects) -> Health {
    if !by_status.finds_no_fault() {
        return by_status;
    }
    let but = |why: &str| {
        if by_status.is_ready_once_applied() {
            why.to_owned()
        } else {
            format!("{}; but {why}", by_status.message())
        }
    };
    let mut held = None;
    for dependent in serving(related) {
        let about =
            |state: &str| but(&format!("{} {}: {state}", kind(dependent), dependent.name()));
        match health_of(dependent, related) {
            Health::Ready(_) => {}
            Health::Held(why) => held = Some(Health::Held(about(&why))),
            // The operator may yet replace a workload that has failed.
            other => return Health::Progressing(about(other.message())),
        }
    }
    if let (None, Some(old)) = (&held, replaced_image(owner, related)) {
        return Health::Progressing(but(&format!("its pods still run {old}")));
    }
    match &related.gap {
        Some(Gap::Behind) => Health::Progressing(but("its workloads have not been read yet")),
        Some(Gap::Refused(why)) if seems_to_run_pods(owner, related) => {
            Health::Unverified(but(&format!("its pods were not seen: {why}")))
        }
        _ => held.unwrap_or(by_status),
    }
}

/// The dependents that are meant to keep running. Whether the others may fail is for the operator
/// to say. It also replaces a pod that has been evicted.
pub fn serving(related: &RelatedObjects) -> impl Iterator<Item = &Value> {
    let dependents = related.dependents.iter().map(AsRef::as_ref);
    dependents.filter(|dependent| object::keeps_running(dependent) && !has_ended(dependent))
}

/// Whether it has workloads, or a spec that asks for some.
pub(super) fn seems_to_run_pods(owner: &Value, related: &RelatedObjects) -> bool {
    fn names_an_image(value: &Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.contains_key("image") || fields.values().any(names_an_image)
            }
            Value::Array(items) => items.iter().any(names_an_image),
            _ => false,
        }
    }
    serving(related).next().is_some()
        || owner.has("spec.replicas")
        || names_an_image(owner.at("spec"))
}

/// The other tag that the pods run, if none runs the one in the owner's spec. However long the
/// operator takes to begin, this shows that it has not.
fn replaced_image<'a>(owner: &Value, related: &'a RelatedObjects) -> Option<&'a str> {
    // A mirror changes all but the last part of a name.
    fn name_and_tag(image: &str) -> Option<(&str, &str)> {
        image.split('@').next()?.rsplit('/').next()?.split_once(':')
    }
    let wanted = ["spec.image", "spec.imageName"].map(|field| owner.text(field));
    let (name, tag) = wanted.into_iter().find_map(name_and_tag)?;
    let pods = related.live_pods().filter(|pod| object::keeps_running(pod));
    let images = pods.flat_map(|pod| object::containers(pod.at("spec"))).map(|it| it.text("image"));
    let mut replaced = None;
    for image in images {
        match name_and_tag(image).filter(|(running, _)| *running == name) {
            // Some operators add a suffix of their own, such as the base system's name.
            Some((_, running)) if running == tag || running.starts_with(&format!("{tag}-")) => {
                return None;
            }
            Some(_) => replaced = Some(image),
            None => {}
        }
    }
    replaced
}

fn kind(dependent: &Value) -> &str {
    dependent.group_kind().1
}

pub(super) fn health_of(dependent: &Value, related: &RelatedObjects) -> Health {
    if dependent.is_terminating() {
        return Health::Progressing("being deleted".to_owned());
    }
    let context = HealthContext {
        rules: &Rules::default(),
        stale: &[],
        has_status: true,
        must_complete: false,
        may_be_suspended: true,
    };
    let health = workloads::compute_status(dependent, &context);
    // With OnDelete or a partition, the operator replaces the pods, and may be in the midst of that.
    if matches!(health, Health::Held(_)) && related.gap.is_none() {
        let ready = related.around(dependent).live_pods().filter(|pod| is_ready(pod)).count();
        let wanted = workloads::wanted_pods(dependent);
        if ready < wanted {
            return Health::Progressing(format!("{ready} of {wanted} ready"));
        }
    }
    health
}
