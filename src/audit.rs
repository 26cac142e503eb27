//! The audit log: who did what to which job.

use crate::job::Job;
use crate::rights::Grant;

pub fn record(what: &str, grant: &Grant, job: &Job) {
    tracing::info!(target: "audit", audit = what, caller = grant.caller, actor = grant.actor, job_id = %job.id, action = %job.action, cluster = job.cluster, namespace = job.namespace, release = job.release, "{what}");
}
