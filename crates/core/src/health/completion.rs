//! Whether an object that runs once, such as a Job, a Pod or a Workflow, has ended.

use serde_json::Value;

use super::view::{PodPhase, pod_phase};
use crate::object::{self, Object};

/// Whether it has either succeeded or failed.
pub fn has_ended(object: &Value) -> bool {
    let is_in_final_phase = match object.group_kind() {
        object::POD => {
            matches!(pod_phase(object), PodPhase::Succeeded | PodPhase::Failed)
        }
        _ => object.text("status.phase") == "Succeeded" || has_failed(object),
    };
    is_in_final_phase
        || ["Complete", "Succeeded"].iter().any(|name| object.true_condition(name).is_some())
}

pub fn has_failed(object: &Value) -> bool {
    match object.group_kind() {
        object::JOB => job_failure(object).is_some(),
        object::POD => pod_phase(object) == PodPhase::Failed,
        object::WORKFLOW => matches!(object.text("status.phase"), "Failed" | "Error"),
        (object::TEKTON, _) => {
            object.condition("Succeeded").is_some_and(|c| c["status"] == "False")
        }
        _ => false,
    }
}

/// The condition that says why a Job has failed. `FailureTarget` is set first, while the remaining
/// pods are being stopped.
pub(super) fn job_failure(job: &Value) -> Option<&Value> {
    job.true_condition("Failed").or_else(|| job.true_condition("FailureTarget"))
}
