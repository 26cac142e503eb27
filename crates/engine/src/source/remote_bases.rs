//! Puts a kustomization's remote bases among its files, from the Git sources that have them.

use landfall_core::manifest::kustomization::Kustomization;
use landfall_core::manifest::tree::{inside, way};
use landfall_core::manifest::{Rejection, Template};
use landfall_core::object::json;

use super::dependencies::Dependencies;
use super::error::Error;
use super::git::address;

const MOST_BASES: usize = 100;

/// One that no source has is left as it is, and refused before kustomize runs.
pub async fn add_remote_bases(
    template: &mut Template,
    dependencies: &mut Dependencies<'_>,
) -> Result<(), Error> {
    let fetch = dependencies.fetch;
    // A base that has been added can name further ones.
    for _ in 0..=MOST_BASES {
        let all = Kustomization::all(template, fetch.limits)?;
        let next = all.into_iter().find_map(|kustomization| {
            let mut absent = kustomization.absent_bases(&template.files).into_iter();
            let found = absent.find_map(|entry| {
                let url = entry.split('?').next()?;
                let sources = fetch.catalog.with_git_url(url, fetch.grant);
                (!sources.is_empty()).then(|| (entry.to_owned(), sources))
            });
            Some((found?, kustomization))
        });
        let Some(((entry, sources), mut kustomization)) = next else { return Ok(()) };

        let (url, query) = entry.split_once('?').unwrap_or((&entry, ""));
        let mut parameters = form_urlencoded::parse(query.as_bytes());
        let reference = parameters.find(|(name, _)| name == "ref" || name == "version");
        let reference = reference.map(|(_, reference)| reference.into_owned());
        let place = address::place(url);
        let (files, folder) = dependencies
            .folder_of(&place, &sources, reference.as_deref())
            .await
            .map_err(|error| error.about(&format!("the remote base {place}")))?;

        let top = format!("remote-{}", &json::fingerprint(&(&place, &reference))[..8]);
        template.files.extend(files.into_iter().map(|(path, bytes)| (inside(&top, &path), bytes)));
        fetch.limits.check_unpacked(template.size())?;
        let local = way(kustomization.folder(), &inside(&top, &folder));
        kustomization.replace_base(&entry, &local);
        kustomization.write(&mut template.files);
    }
    Err(Rejection::TooLarge(format!("the kustomization has over {MOST_BASES} remote bases")).into())
}
