//! What a job changes in its objects once they are rendered: its patches, and then its images.

use std::collections::BTreeSet;

use landfall_core::manifest::patch_file::Patch;
use landfall_core::manifest::{ImageOverrides, Objects};
use landfall_core::text::some_of;

use crate::tools::{self, Tools, patches};

pub struct Overrides {
    pub(super) patches: Vec<Patch>,
    /// The indices of the patches that have matched so far.
    pub(super) matched: BTreeSet<usize>,
    pub(super) images: ImageOverrides,
}

impl Overrides {
    pub fn new(patches: Vec<Patch>, images: &[String]) -> Self {
        Self { patches, matched: BTreeSet::new(), images: ImageOverrides::new(images) }
    }

    pub(super) async fn apply(
        &mut self,
        tools: &Tools,
        objects: &mut Objects,
        namespace: &str,
    ) -> Result<(), tools::Error> {
        self.matched.extend(patches::apply(tools, &self.patches, objects, namespace).await?);
        self.images.apply(objects);
        Ok(())
    }

    /// See [`ImageOverrides::check_matched`] for `own_images`.
    pub fn check_matched(&self, own_images: usize) -> Result<(), String> {
        let unmatched =
            self.patches.iter().enumerate().filter(|(at, _)| !self.matched.contains(at));
        match some_of(unmatched.map(|(_, patch)| &patch.place), 5) {
            places if places.is_empty() => self.images.check_matched(own_images),
            places => Err(format!(
                "`patch` matches no object for {places}; check its `target`, or its kind and name"
            )),
        }
    }
}
