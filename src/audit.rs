//! The audit log: who did what to which job.

use crate::job::Job;

pub fn record(what: &str, caller: &str, job: &Job) {
    tracing::info!(target: "audit", audit = what, caller, job_id = %job.id, action = %job.action, cluster = job.cluster, namespace = job.namespace, release = job.release, "{what}");
}
