//! Jobs that another job makes. They are stored together with their parent's wait for them.

use jiff::Timestamp;

use crate::job::{Destination, Job, Row};
use crate::store::NewJob;

/// The job that takes a failed deploy's release back to `revision`. `rows` are the deploy's.
pub fn automatic_rollback(failed: &Job, rows: &[Row], server: &str, revision: u32) -> NewJob {
    let mut options = failed.options.for_automatic_rollback();
    options.namespace = Some(failed.namespace.clone());
    let destination = Destination {
        cluster: failed.cluster.clone(),
        server: server.to_owned(),
        default_namespace: failed.namespace.clone(),
    };
    let mut job = Job::new(options, &destination, &failed.created_by, Timestamp::now());
    job.rolls_back = Some(failed.id.clone());
    job.restores_revision = Some(revision);

    let mut new = NewJob::new(job, destination.server);
    new.namespaces =
        rows.iter().map(|row| row.resource.object.key().namespace().to_owned()).collect();
    new
}
