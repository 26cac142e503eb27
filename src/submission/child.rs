//! Jobs that another job makes.

use jiff::Timestamp;
use landfall_core::job::{Destination, Job, Role, Row};
use landfall_core::manifest::Manifest;
use landfall_core::object::Object;
use landfall_core::options::Options;
use landfall_core::redact;
use landfall_store::NewJob;

/// The job that takes a failed deploy's release back to `revision`. `rows` are the deploy's.
pub fn automatic_rollback(failed: &Job, rows: &[Row], server: &str, revision: u32) -> NewJob {
    let mut options = failed.options.for_automatic_rollback();
    options.namespace = Some(failed.namespace.clone());
    let mut new = beside(failed, options, server);
    new.job.set_role(Role::AutomaticRollback(failed.id.clone()));
    new.job.restores_revision = Some(revision);
    new.namespaces =
        rows.iter().map(|row| row.resource.object.key().namespace().to_owned()).collect();
    new
}

/// The job that stands for Helm's deploy of these manifests, in the history of `taker`'s release.
pub fn imported_revision(taker: &Job, manifests: &[Manifest], server: &str) -> NewJob {
    let options = Options {
        release: taker.release.clone(),
        label: Some(vec!["imported-from=helm".to_owned()]),
        ..Options::default()
    };
    let mut new = beside(taker, options, server);
    // Helm does not record who ran it.
    new.job.actor = Some("Helm".to_owned());
    new.job.images = redact::images_of(manifests.iter().filter(|it| it.is_deployed(false)));
    let namespaces = manifests.iter().map(|manifest| manifest.object.text("metadata.namespace"));
    new.namespaces = namespaces
        .filter(|name| !name.is_empty() && *name != taker.namespace)
        .map(str::to_owned)
        .collect();
    new
}

/// A job with the cluster, namespace and caller of another.
fn beside(other: &Job, options: Options, server: &str) -> NewJob {
    let destination = Destination {
        cluster: other.cluster.clone(),
        server: server.to_owned(),
        default_namespace: other.namespace.clone(),
    };
    NewJob::new(
        Job::new(options, &destination, &other.created_by, Timestamp::now()),
        destination.server,
    )
}
