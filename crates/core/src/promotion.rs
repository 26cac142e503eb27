//! Deploying what has been verified somewhere else.

use crate::digests::Verified;
use crate::job::{Job, State};
use crate::manifest::{CLUSTER_PLACEHOLDER, Input};
use crate::options::Image;
use crate::text::some_of;

/// A wait is no proof, since it passes on whatever runs under its objects' names.
pub fn has_verified_its_manifests(job: &Job) -> bool {
    job.verified && job.action.verifies() && job.action.makes_revision()
}

/// `revision 7 of staging/shop/web`.
pub fn describe(job: &Job) -> String {
    match (job.revision, job.release_id()) {
        (Some(revision), Some(release)) => {
            format!("revision {revision} of {}/{release}", release.cluster)
        }
        _ => format!("job {}", job.id),
    }
}

/// Whether `job` is for the same release as `earlier`, in none but its clusters.
pub fn is_same_place(job: &Job, earlier: &Job) -> bool {
    let theirs = earlier.clusters();
    (&job.namespace, &job.release) == (&earlier.namespace, &earlier.release)
        && job.clusters().iter().all(|cluster| theirs.contains(cluster))
}

/// Whether reusing the input of `earlier` takes a deploy from one place to another.
pub fn promotes(job: &Job, earlier: &Job) -> bool {
    earlier.action.writes() && !is_same_place(job, earlier)
}

/// Why `job` may not deploy the input of `earlier`, if so.
pub fn obstacle(job: &Job, earlier: &Job) -> Option<String> {
    if !promotes(job, earlier) || has_verified_its_manifests(earlier) {
        return None;
    }
    let how = match earlier.state() {
        State::Succeeded => "has succeeded, but not all of it was seen ready".to_owned(),
        State::Failed => "has failed".to_owned(),
        state => format!("is {state}"),
    };
    Some(format!(
        "{} {how}, so it cannot be promoted; deploy it there until it is verified, or name another with @REVISION",
        describe(earlier)
    ))
}

/// Staging's settings are seldom meant for production. Each job comes with its input.
pub fn warning_of_inherited_values(
    (job, own): (&Job, &Input),
    (earlier, theirs): (&Job, &Input),
) -> Option<String> {
    let is_for_each_cluster =
        theirs.values_files.iter().any(|file| file.contains(CLUSTER_PLACEHOLDER));
    let inherits_files = own.values_files.is_empty() && !is_for_each_cluster;
    let files = theirs.values_files.iter().filter(|_| inherits_files);
    let uploaded = theirs.values.iter().filter(|_| own.values.is_empty()).map(|part| &part.name);
    let names = some_of(files.chain(uploaded), 5);
    (promotes(job, earlier) && !names.is_empty()).then(|| {
        format!(
            "it has the values of {} ({names}); give `values_file` or values to replace them",
            describe(earlier)
        )
    })
}

/// For the images that no pod of `earlier` was seen to run, such as a CronJob's.
pub fn warning_of_tags(job: &Job, earlier: &Job, verified: &Verified) -> Option<String> {
    let has_no_digest =
        |image: &&String| !Image::of(image).version.contains('@') && !verified.has(image);
    let tagged = some_of(job.images.iter().filter(has_no_digest), 5);
    (promotes(job, earlier) && !tagged.is_empty()).then(|| {
        format!(
            "a tag can move, so these may not be the images that were verified: {tagged}; name them by digest to be sure"
        )
    })
}
