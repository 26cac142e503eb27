//! Readiness of the built-in kinds that run no pods.
//!
//! Compare kstatus: <https://github.com/kubernetes-sigs/cli-utils/blob/master/pkg/kstatus/status/core.go>.

use serde_json::{Result, Value};

use super::status::Health::{Failed, Held, Progressing, Ready};
use super::status::{Health, Readiness, unreadable};
use super::view::{
    self, PersistentVolumeClaimSpec, PhaseStatus, ServiceSpec, ServiceStatus, VolumeAttachmentSpec,
    VolumeAttachmentStatus,
};
use crate::condition::{describe, explanation};
use crate::object::{self, Object};
use crate::text::some_of;

pub(super) fn compute_status(object: &Value) -> Health {
    let health = match object.group_kind() {
        object::SERVICE => service(object),
        object::PVC => persistent_volume_claim(object),
        object::PV => persistent_volume(object),
        object::VOLUME_ATTACHMENT => volume_attachment(object),
        object::NAMESPACE => namespace(object),
        object::CRD => Ok(custom_resource_definition(object)),
        ("apiregistration.k8s.io", "APIService") => Ok(by_condition(object, "Available")),
        _ => Ok(Ready(Readiness::OnceApplied)),
    };
    health.unwrap_or_else(unreadable)
}

fn service(object: &Value) -> Result<Health> {
    let spec: ServiceSpec = view::spec(object)?;
    let status: ServiceStatus = view::status(object)?;
    if spec.r#type != "LoadBalancer" {
        return Ok(Ready(Readiness::OnceApplied));
    }
    let Some(ingress) = status.load_balancer.ingress.first() else {
        return Ok(Progressing("waiting for a load balancer address".into()));
    };
    let address = ingress.ip.unwrap_or(ingress.hostname);
    Ok(Ready(format!("load balancer at {address}").into()))
}

fn persistent_volume_claim(object: &Value) -> Result<Health> {
    let PersistentVolumeClaimSpec { volume_name } = view::spec(object)?;
    let status: PhaseStatus = view::status(object)?;
    Ok(match status.phase {
        "Bound" => Ready(format!("bound to {volume_name}").into()),
        "Lost" => Failed(format!("its volume {volume_name} is lost")),
        _ => Progressing("not bound to a volume".into()),
    })
}

fn persistent_volume(object: &Value) -> Result<Health> {
    let status: PhaseStatus = view::status(object)?;
    Ok(match status.phase {
        "Available" | "Bound" => Ready(status.phase.to_lowercase().into()),
        "Released" => Held(
            "released: it still holds the data of a deleted claim, and binds to no other".into(),
        ),
        "Failed" => Failed(format!("the volume has failed: {}", explanation(object.at("status")))),
        _ => Progressing("not available yet".into()),
    })
}

fn volume_attachment(object: &Value) -> Result<Health> {
    let VolumeAttachmentSpec { attacher, node_name } = view::spec(object)?;
    let status: VolumeAttachmentStatus = view::status(object)?;
    // An old attachError stays beside `attached: true`.
    Ok(if status.attached {
        Ready(format!("attached to {node_name}").into())
    } else if let Some(error) = volume_error(object, "attachError") {
        Progressing(format!("not attached to {node_name}: {error}"))
    } else {
        Progressing(format!("waiting for {attacher} to attach it to {node_name}"))
    })
}

/// A VolumeAttachment's `attachError` or `detachError`, with its time.
pub(super) fn volume_error(attachment: &Value, field: &str) -> Option<String> {
    let error = attachment.at("status").get(field)?;
    let time = error["time"].as_str().map(|time| format!(" at {time}")).unwrap_or_default();
    Some(format!("{field}{time}: {}", error.text("message")))
}

fn namespace(object: &Value) -> Result<Health> {
    let status: PhaseStatus = view::status(object)?;
    Ok(match status.phase {
        "Active" => Ready("active".into()),
        _ => Progressing("not active".into()),
    })
}

fn custom_resource_definition(object: &Value) -> Health {
    match object.condition("NamesAccepted").filter(|c| c.text("status") == "False") {
        Some(condition) => Failed(describe(condition)),
        None => by_condition(object, "Established"),
    }
}

fn by_condition(object: &Value, name: &str) -> Health {
    match object.condition(name) {
        Some(condition) if condition.text("status") == "True" => Ready(name.to_lowercase().into()),
        Some(condition) => Progressing(describe(condition)),
        None => Progressing(format!("not {} yet", name.to_lowercase())),
    }
}

/// Says what keeps an object that is being deleted from going away.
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
