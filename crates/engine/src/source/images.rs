//! Asks a registry what a container image's tag points to. Only a configured source is ever asked.

use landfall_core::options::Image;
use landfall_core::rights::Grant;
use oci_client::Reference;

use super::{Error, Location, Registry, Sources};

impl Sources {
    /// The digest of a tag, and then those of its architectures. `None` if the image is in no
    /// source that the caller may use.
    pub async fn image_digests(
        &self,
        image: &str,
        grant: &Grant,
    ) -> Result<Option<Vec<String>>, Error> {
        // This adds what a runtime would: Docker Hub, `library/` and `latest`.
        let Ok(reference) = image.parse::<Reference>() else { return Ok(None) };
        let url =
            Registry::parse_url(&format!("{}/{}", reference.registry(), reference.repository()));
        let tag = Image::of(image).version.strip_prefix(':').unwrap_or("latest");
        let catalog = self.catalog();
        let mut usable = catalog.usable_by(grant).filter_map(|name| catalog.sources.get(name));
        let found = usable.find_map(|source| match &source.location {
            Location::Oci(registry) => Some((registry, registry.path_of(url.as_ref()?)?)),
            Location::Git(_) | Location::Helm(_) => None,
        });
        drop(usable);
        let Some((registry, path)) = found else { return Ok(None) };
        registry.digests(self, path, tag).await.map(Some)
    }
}
