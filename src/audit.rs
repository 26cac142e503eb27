//! The audit log: who did what to which job or freeze, and who was refused.

use landfall_core::job::{Freeze, Job};
use landfall_core::rights::Grant;

pub fn record(what: &str, grant: &Grant, job: &Job) {
    tracing::info!(
        target: "audit",
        audit = what,
        caller = grant.caller,
        actor = grant.actor,
        job_id = %job.id,
        action = %job.action,
        cluster = job.cluster,
        namespace = job.namespace,
        release = job.release,
        "{what}"
    );
}

pub fn record_freeze(what: &str, grant: &Grant, freeze: &Freeze) {
    let Freeze { id, clusters, namespaces, releases, from, until, reason, .. } = freeze;
    tracing::info!(
        target: "audit",
        audit = what,
        caller = grant.caller,
        actor = grant.actor,
        freeze_id = id,
        ?clusters,
        ?namespaces,
        ?releases,
        %from,
        ?until,
        reason,
        "{what}"
    );
}

pub fn record_override(job: &Job, freeze: &Freeze) {
    tracing::info!(
        target: "audit",
        audit = "override_freeze",
        caller = job.created_by,
        actor = job.actor,
        job_id = %job.id,
        freeze_id = freeze.id,
        cluster = job.cluster,
        namespace = job.namespace,
        release = job.release,
        reason = job.options.override_freeze,
        "override_freeze"
    );
}

/// `grant` is absent if no credential was accepted.
pub fn record_refusal(grant: Option<&Grant>, method: &str, path: &str, status: u16, reason: &str) {
    let (caller, actor) =
        (grant.map(|grant| &grant.caller), grant.and_then(|grant| grant.actor.as_ref()));
    tracing::info!(
        target: "audit",
        audit = "refuse",
        caller,
        actor,
        method,
        path,
        status,
        reason,
        "refuse"
    );
}

pub fn record_sign_in(grant: &Grant) {
    tracing::info!(
        target: "audit",
        audit = "sign_in",
        caller = grant.caller,
        actor = grant.actor,
        "sign_in"
    );
}

pub fn record_sign_out(actor: &str) {
    tracing::info!(target: "audit", audit = "sign_out", actor, "sign_out");
}
