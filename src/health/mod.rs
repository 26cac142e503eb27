//! Whether an object is ready, and if not, why. Pure: no cluster and no clock.

mod container;
mod custom;
pub mod delivery;
pub mod diagnosis;
mod related_objects;
mod rules;
pub mod settling;
pub mod version;
mod workloads;

use std::sync::Arc;

use serde_json::Value;

pub use custom::from_before;
pub use related_objects::{RelatedObjects, is_ready};
pub use rules::Rules;
pub use workloads::{rolled_out_pods, wanted_pods};

use crate::condition::{describe, explanation};
use crate::object::{self, GroupKind, Object, json};
use crate::text::some_of;

pub const NOTHING_TO_WAIT_FOR: &str = "nothing to wait for";

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready(String),
    Progressing(String),
    /// Held back on purpose, so waiting would not help.
    Held(String),
    /// A controller may yet report on the object, or there may be none that does.
    Unreported(String),
    /// Its kind has a controller that is known to report, and has yet to.
    Expected(String),
    /// Waiting would not show whether it is ready.
    Unverified(String),
    /// It has failed, and its controller tries again.
    Failing(String),
    Failed(String),
}

impl Health {
    pub fn message(&self) -> &str {
        let (Self::Ready(message)
        | Self::Progressing(message)
        | Self::Held(message)
        | Self::Unreported(message)
        | Self::Expected(message)
        | Self::Unverified(message)
        | Self::Failing(message)
        | Self::Failed(message)) = self;
        message
    }
}

/// What is known of an object beyond its fields.
#[derive(Clone, Copy)]
pub struct HealthContext<'a> {
    pub rules: &'a Rules,
    /// [`crate::job::Applied::stale`].
    pub stale: &'a [String],
    /// Whether the kind has a status for a controller to fill in.
    pub has_status: bool,
    /// A hook has to end, not just start.
    pub must_complete: bool,
    /// Whether a suspension is the user's own wish. A queue such as Kueue suspends Jobs too.
    pub may_be_suspended: bool,
}

impl HealthContext<'_> {
    fn is_stale(&self, part: &Value) -> bool {
        !self.stale.is_empty() && self.stale.contains(&json::fingerprint(part))
    }
}

type StatusFn = fn(&Value, &HealthContext<'_>) -> Health;

fn built_in_status_fn(kind: GroupKind<'_>) -> Option<StatusFn> {
    Some(match kind {
        object::ROLLOUT => delivery::rollout::compute_status,
        object::CANARY => delivery::canary::compute_status,
        _ if object::is_workload(kind) => workloads::compute_status,
        _ if custom::is_route(kind) => |route, _| custom::route(route),
        object::PVC => claim,
        object::PV => volume,
        object::VOLUME_ATTACHMENT => attachment,
        object::SERVICE => service,
        object::CRD => definition,
        object::NAMESPACE => namespace,
        ("apiregistration.k8s.io", "APIService") => api_service,
        _ => return None,
    })
}

/// What judges a kind.
#[derive(Clone, Copy)]
enum Authority<'a> {
    Rule(rules::Match<'a>),
    BuiltIn(StatusFn),
    Convention,
}

impl<'a> Authority<'a> {
    fn of(kind: GroupKind<'_>, rules: &'a Rules) -> Self {
        match (rules.find(kind), built_in_status_fn(kind)) {
            (Some(rule), _) => Self::Rule(rule),
            (None, Some(compute_status)) => Self::BuiltIn(compute_status),
            (None, None) if object::is_built_in(kind.0) => {
                Self::BuiltIn(|_, _| Health::Ready(NOTHING_TO_WAIT_FOR.into()))
            }
            (None, None) => rules::in_catalog(kind).map_or(Self::Convention, Self::Rule),
        }
    }
}

impl Rules {
    /// Whether the configuration has a rule for this kind.
    pub fn cover(&self, kind: GroupKind<'_>) -> bool {
        self.find(kind).is_some()
    }

    /// [`crate::job::Resource::rule`].
    pub fn name_for(&self, kind: GroupKind<'_>) -> String {
        match Authority::of(kind, self) {
            Authority::Rule(rule) => rule.to_string(),
            Authority::BuiltIn(_) => "built-in".to_owned(),
            Authority::Convention => "convention".to_owned(),
        }
    }
}

pub async fn compute_status(object: &Arc<Value>, context: &HealthContext<'_>) -> Health {
    let kind = object.group_kind();
    let health = match Authority::of(kind, context.rules) {
        Authority::BuiltIn(compute_status) => compute_status(object, context),
        Authority::Convention => {
            custom::if_current(custom::by_convention(object, context), object, context)
        }
        Authority::Rule(rule) => {
            let assessment = rule.compute_status(object, context.must_complete).await;
            let health = custom::if_current(assessment, object, context);
            match rule.origin {
                rules::Origin::Catalog => custom::unless_silent(health, object),
                rules::Origin::Configuration => health,
            }
        }
    };
    // A Job that is deleted as it ends has still ended.
    let ended = object::runs_once(kind) && has_ended(object);
    if object.is_terminating() && !ended {
        return Health::Progressing(held_deletion(object));
    }
    match health {
        Health::Expected(why) if context.must_complete => Health::Progressing(why),
        // The waves after a hook must not begin while it waits for a person.
        Health::Held(why) | Health::Unreported(why)
            if context.must_complete
                && custom::is_a_run(object)
                && !object::is_built_in(kind.0) =>
        {
            Health::Progressing(why)
        }
        health => health,
    }
}

/// Whether something that runs once has run to its end, well or badly.
pub fn has_ended(object: &Value) -> bool {
    ["Complete", "Succeeded"].iter().any(|name| object.true_condition(name).is_some())
        || object.text("status.phase") == "Succeeded"
        || has_failed(object)
}

pub fn has_failed(object: &Value) -> bool {
    match object.group_kind() {
        object::JOB => workloads::job_failure(object).is_some(),
        object::POD => object.text("status.phase") == "Failed",
        object::WORKFLOW => matches!(object.text("status.phase"), "Failed" | "Error"),
        (object::TEKTON, _) => {
            object.condition("Succeeded").is_some_and(|c| c["status"] == "False")
        }
        _ => false,
    }
}

/// Some controllers write the number as a string.
fn observed_generation(object: &Value) -> Option<i64> {
    let observed = object.at("status.observedGeneration");
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
}

fn unobserved(object: &Value) -> Health {
    Health::Progressing(format!(
        "waiting for its controller to see generation {}",
        object.generation()
    ))
}

/// What keeps a deleted object from going.
pub fn held_deletion(object: &Value) -> String {
    let finalizers =
        object.items("metadata.finalizers").iter().chain(object.items("spec.finalizers"));
    let mut reasons = Vec::new();
    match some_of(finalizers.filter_map(Value::as_str), 5).as_str() {
        "" => reasons.push("being deleted".to_owned()),
        names => reasons.push(format!("being deleted, held by the finalizer {names}")),
    }
    reasons.extend(volume_error(object, "detachError"));
    if object.group_kind() == object::NAMESPACE {
        let conditions = object.items("status.conditions").iter();
        reasons.extend(conditions.filter(|c| c.text("status") == "True").map(explanation));
    }
    reasons.join("; ")
}

/// A VolumeAttachment's `attachError` or `detachError`, with its time.
fn volume_error(attachment: &Value, field: &str) -> Option<String> {
    let error = attachment.at("status").get(field)?;
    let time = error["time"].as_str().map(|time| format!(" at {time}")).unwrap_or_default();
    Some(format!("{field}{time}: {}", error.text("message")))
}

fn attachment(object: &Value, _: &HealthContext<'_>) -> Health {
    let node = object.text("spec.nodeName");
    // An old attachError stays beside `attached: true`.
    match (object.flag("status.attached"), volume_error(object, "attachError")) {
        (true, _) => Health::Ready(format!("attached to {node}")),
        (false, Some(error)) => Health::Progressing(format!("not attached to {node}: {error}")),
        (false, None) => Health::Progressing(format!(
            "waiting for {} to attach it to {node}",
            object.text("spec.attacher")
        )),
    }
}

fn claim(object: &Value, _: &HealthContext<'_>) -> Health {
    match object.text("status.phase") {
        "Bound" => Health::Ready(format!("bound to {}", object.text("spec.volumeName"))),
        "Lost" => Health::Failed(format!("its volume {} is lost", object.text("spec.volumeName"))),
        _ => Health::Progressing("not bound to a volume".into()),
    }
}

fn volume(object: &Value, _: &HealthContext<'_>) -> Health {
    match object.text("status.phase") {
        phase @ ("Available" | "Bound") => Health::Ready(phase.to_lowercase()),
        "Released" => Health::Held(
            "released: it still holds the data of a deleted claim, and binds to no other".into(),
        ),
        "Failed" => {
            Health::Failed(format!("the volume has failed: {}", explanation(object.at("status"))))
        }
        _ => Health::Progressing("not available yet".into()),
    }
}

fn service(object: &Value, _: &HealthContext<'_>) -> Health {
    match (object.text("spec.type"), object.items("status.loadBalancer.ingress")) {
        ("LoadBalancer", []) => Health::Progressing("waiting for a load balancer address".into()),
        ("LoadBalancer", [first, ..]) => Health::Ready(format!(
            "load balancer at {}",
            first["ip"].as_str().unwrap_or(first.text("hostname"))
        )),
        _ => Health::Ready(NOTHING_TO_WAIT_FOR.into()),
    }
}

fn definition(object: &Value, _: &HealthContext<'_>) -> Health {
    match object.condition("NamesAccepted").filter(|c| c.text("status") == "False") {
        Some(refused) => Health::Failed(describe(refused)),
        None => by_condition(object, "Established"),
    }
}

fn api_service(object: &Value, _: &HealthContext<'_>) -> Health {
    by_condition(object, "Available")
}

fn by_condition(object: &Value, name: &str) -> Health {
    match object.condition(name) {
        Some(condition) if condition.text("status") == "True" => Health::Ready(name.to_lowercase()),
        Some(condition) => Health::Progressing(describe(condition)),
        None => Health::Progressing(format!("not {} yet", name.to_lowercase())),
    }
}

fn namespace(object: &Value, _: &HealthContext<'_>) -> Health {
    match object.text("status.phase") {
        "Active" => Health::Ready("active".into()),
        _ => Health::Progressing("not active".into()),
    }
}

/// How many of a ReplicaSet's pods run other images than its template. It never replaces them.
///
/// Registries are left out of the comparison, since admission often rewrites them.
pub fn outdated_pods<'a>(set: &Value, pods: impl IntoIterator<Item = &'a Value>) -> usize {
    fn short(container: &Value) -> &str {
        container.text("image").rsplit('/').next().unwrap_or_default()
    }
    let runs_template = |pod: &Value| {
        object::containers(set.at("spec.template.spec")).all(|wanted| {
            let mut running = object::containers(pod.at("spec"));
            running.any(|container| {
                container["name"] == wanted["name"]
                    && short(container).starts_with(short(wanted))
                    && matches!(
                        short(container)[short(wanted).len()..].chars().next(),
                        None | Some('@')
                    )
            })
        })
    };
    pods.into_iter().filter(|pod| !pod.is_terminating() && !runs_template(pod)).count()
}

#[cfg(test)]
mod replay;
#[cfg(test)]
mod tests;
