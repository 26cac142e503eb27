//! Makes one stable, safe result of what Helm renders. Pure.
//!
//! A chart is rendered twice. What differs between the two is generated: passwords, certificates,
//! times, and checksums of those. Such values are taken from the live objects, so that the same
//! chart deploys the same objects. A chart that has looked up a Secret is rendered once more with
//! stand-ins for the Secret's values, which shows the fields that must be hidden.

mod certificate;
mod counterpart;
mod generated;
mod held;
mod locate;
mod lookups;
mod pattern;
pub mod probe;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::manifest::{Manifest, Objects};
use crate::object::{Key, Object};
use generated::Generated;
use held::Held;

pub use lookups::{Lookups, mask_differences, with_known_words_only};
pub use words::Words;

/// Whether a chart's `lookup` gets the real values of Secrets, or made-up ones.
#[derive(Clone, Copy, PartialEq)]
pub enum SecretAccess {
    Values,
    StandIns,
}

/// The live objects, by the positions of their manifests.
pub type LiveObjects = HashMap<usize, Value>;

/// What rendering needs to know about the job.
pub struct Context<'a> {
    pub namespace: &'a str,
    /// The manifests of the release's last revision.
    pub previous: &'a [Manifest],
    /// Whether landfall has no earlier revision of this release.
    pub is_first: bool,
    /// Whether the result is stored as a revision, for the next render to compare with.
    pub has_release: bool,
    pub words: &'a Words,
    pub access: SecretAccess,
    /// Whether every workload is to get new pods.
    pub restarts_all: bool,
}

/// A chart's objects, before the live values are put into them.
pub struct Rendering<'a> {
    context: Context<'a>,
    objects: Objects,
    generated: Generated,
    held: Held<'a>,
    has_looked_up_secrets: bool,
}

impl<'a> Rendering<'a> {
    /// `second` is the same chart, rendered as a [`probe`].
    pub fn new(
        mut objects: Objects,
        second: &Objects,
        lookups: &Lookups,
        context: Context<'a>,
    ) -> Self {
        let mut generated = Generated::find(&objects.manifests, &second.manifests);
        if let (Some(notes), Some(other)) = (&mut objects.notes, &second.notes) {
            *notes = mask_differences(notes, other);
        }
        lookups.hide_in(&mut objects, context.words);

        let keys: BTreeSet<Key> =
            objects.manifests.iter().map(|manifest| key(manifest, context.namespace)).collect();
        let foreign = lookups.settings.iter().filter(|(key, _)| !keys.contains(key));
        let foreign: BTreeMap<String, String> = foreign
            .map(|(key, digest)| (format!("{}/{}", key.collection, key.name), digest.clone()))
            .collect();
        // Without a stored revision to compare with, a change to a looked-up object outside the
        // chart would never be noticed. So checksums are not held in that case.
        let holds_hidden = context.is_first && (context.has_release || foreign.is_empty());
        let mut held = Held::find(
            &objects.manifests,
            generated.take_roll_triggers(&objects.manifests),
            foreign,
            &context,
        );
        if holds_hidden {
            held.add_hidden_checksums(&objects.manifests);
        }
        Self {
            context,
            objects,
            generated,
            held,
            has_looked_up_secrets: !lookups.secrets.is_empty(),
        }
    }

    pub fn manifests(&self) -> &[Manifest] {
        &self.objects.manifests
    }

    /// The positions of the manifests whose live objects [`Self::finish`] needs.
    pub fn needs(&self) -> BTreeSet<usize> {
        self.generated.positions().chain(self.held.needs(&self.objects.manifests)).collect()
    }

    pub fn finish(self, live: &LiveObjects, now: Timestamp) -> Objects {
        let Self { context, mut objects, generated, held, has_looked_up_secrets } = self;

        match context.access {
            SecretAccess::Values => generated.keep_live_values(&mut objects, live, now),
            SecretAccess::StandIns if has_looked_up_secrets => {
                generated.leave_uncompared(&mut objects.manifests)
            }
            SecretAccess::StandIns => generated.leave_to_the_plan(&mut objects.manifests),
        }
        held.settle(&mut objects, live, &context);
        for manifest in &mut objects.manifests {
            context.words.mark_public(manifest);
            context.words.mark_private(manifest);
        }
        objects.notes = objects.notes.map(|notes| context.words.passwords.scrub(&notes));
        objects
    }
}

fn key(manifest: &Manifest, namespace: &str) -> Key {
    let [namespaced, _] = manifest.possible_keys(namespace);
    namespaced
}

/// Pairs each manifest's index with the same object in another render. Names can be generated, so
/// objects are matched by their file and kind, in order.
fn pairs<'a>(first: &[Manifest], other: &'a [Manifest]) -> Vec<(usize, &'a Value)> {
    let mut remaining: HashMap<(&str, &str), Vec<&Value>> = HashMap::new();
    for Manifest { object, source, .. } in other.iter().rev() {
        remaining.entry((&source.file, object.text("kind"))).or_default().push(object);
    }
    let mut pairs = Vec::new();
    for (position, Manifest { object, source, .. }) in first.iter().enumerate() {
        let same =
            remaining.get_mut(&(source.file.as_str(), object.text("kind"))).and_then(Vec::pop);
        pairs.extend(same.map(|same| (position, same)));
    }
    pairs
}
