//! Gives a new job its bundle and its input, sealed.

use landfall_core::job::Job;
use landfall_core::keyring::Keyring;
use landfall_core::manifest::{Bundle, Input};
use landfall_store::NewJob;

pub(super) fn attach(keyring: &Keyring, new: &mut NewJob, bundle: &Bundle) {
    describe(new, bundle);
    if new.is_unrendered || !bundle.known_manifests().is_empty() {
        new.bundle = Some(keyring.seal_bundle(bundle));
    }
}

pub(super) fn attach_input(keyring: &Keyring, new: &mut NewJob, input: &Input) {
    new.bundle_size = new.bundle_size.max(input.size());
    new.input = Some(keyring.seal_bundle(input));
}

pub(super) fn take_input(job: &mut Job) -> Input {
    let clusters = job.clusters();
    Input::take_from(&mut job.options, clusters)
}

/// Notes what the queue must know of a bundle without opening it.
pub(super) fn describe(new: &mut NewJob, bundle: &Bundle) {
    new.is_unrendered = !matches!(bundle, Bundle::Objects(_));
    new.bundle_size = bundle.size();
}
