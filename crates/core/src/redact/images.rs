//! The images that a job shows.

use std::collections::BTreeSet;

use super::presenter::IMAGE_CHARACTERS;
use super::{MASK, SecretValues};
use crate::manifest::{Manifest, images_in};
use crate::text::shorten;

pub const MOST_IMAGES: usize = 200;

/// The manifests' images, with any part masked that comes from a Secret or a decrypted value.
pub fn images_of<'a>(manifests: impl IntoIterator<Item = &'a Manifest> + Clone) -> Vec<String> {
    let secrets = manifests.clone().into_iter().flat_map(|manifest| &manifest.rendered.secrets);
    let secrets = SecretValues::of_texts(secrets);
    let mut shown = BTreeSet::new();
    for Manifest { object, rendered, .. } in manifests {
        let mut object = std::borrow::Cow::Borrowed(object);
        for path in &rendered.hidden {
            path.get_mut(object.to_mut()).into_iter().for_each(|value| *value = MASK.into());
        }
        let mut images = BTreeSet::new();
        images_in(&object, &mut images);
        shown.extend(
            images.into_iter().map(|image| shorten(&secrets.scrub(image), IMAGE_CHARACTERS)),
        );
    }
    shown.into_iter().take(MOST_IMAGES).collect()
}
