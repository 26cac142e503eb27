//! Puts the dependencies that a chart lacks into its `charts/` folder, as `helm dependency build` does.

use landfall_core::manifest::{
    Dependency, Files, Part, Rejection, Template, join, missing_dependencies, under,
};
use landfall_core::matching::http_url;
use landfall_core::rights::Grant;

use super::versions::{self, Range};
use super::{Catalog, Error, Location, Named, Registry, Sources};

const MOST_DEPENDENCIES: usize = 100;

impl Sources {
    /// `fetched` has what an earlier job has fetched for this chart, and gets what is fetched now.
    pub async fn add_dependencies(
        &self,
        chart: &mut Template,
        fetched: &mut Vec<Part>,
        grant: &Grant,
    ) -> Result<(), Error> {
        // Each chart that may lack dependencies: its original folder, which `file://` paths are
        // relative to, and the folder that it has been copied to.
        let mut pending = vec![(chart.folder.clone(), chart.folder.clone())];
        let mut count = 0;
        while let Some((written_at, folder)) = pending.pop() {
            for dependency in missing_dependencies(&chart.files, &folder) {
                let name = &dependency.name;
                let place = |file: &str| {
                    join(&folder, &format!("charts/{file}"))
                        .filter(|_| !file.contains(['/', '\\']) && !file.starts_with('.'))
                        .ok_or_else(|| mistake(&dependency, "has no valid name and version"))
                };
                if let Some(path) = dependency.repository.strip_prefix("file://") {
                    let from = join(&written_at, path).filter(|from| {
                        under(&chart.files, from).any(|(file, _)| file == "Chart.yaml")
                    });
                    let from = from.ok_or_else(|| {
                        mistake(&dependency, "is not among the files that were sent or fetched")
                    })?;
                    let to = place(name)?;
                    let copies: Files = under(&chart.files, &from)
                        .map(|(file, bytes)| (format!("{to}/{file}"), bytes.clone()))
                        .collect();
                    chart.files.extend(copies);
                    pending.push((from, to));
                } else {
                    for version in pinned_versions(&dependency)? {
                        let file = place(&format!("{name}-{version}.tgz"))?;
                        chart.files.insert(
                            file,
                            self.dependency(&dependency, version, fetched, grant).await?,
                        );
                    }
                }
                count += 1;
                if count > MOST_DEPENDENCIES
                    || chart.files.values().map(Vec::len).sum::<usize>()
                        > self.limits.unpacked_bytes
                {
                    return Err(Rejection::TooLarge(format!("the chart has over {MOST_DEPENDENCIES} dependencies, or with them is over `limits.unpacked_bytes`; does it depend on itself?")).into());
                }
            }
        }
        Ok(())
    }

    async fn dependency(
        &self,
        dependency: &Dependency,
        version: &str,
        fetched: &mut Vec<Part>,
        grant: &Grant,
    ) -> Result<Vec<u8>, Error> {
        let key = format!("{} {} {version}", dependency.repository, dependency.name);
        if let Some(part) = fetched.iter().find(|part| part.name == key) {
            return Ok(part.bytes.to_vec());
        }
        let catalog = self.catalog();
        let mut candidates = sources_of(&catalog, dependency);
        // Several sources can point to one repository, for different callers. Prefer one that this
        // caller may use.
        candidates.sort_by_key(|(name, _)| {
            grant.check_source(name, catalog.sources[*name].callers.as_deref()).is_err()
        });
        let (name, chart) = candidates.first().ok_or_else(|| {
            Error::Fetch(format!(
                "{} is in no source that the server has configured; add one, or run `helm \
                 dependency build` and send its result",
                describe(dependency)
            ))
        })?;
        let named = Named { name, source: &catalog.sources[*name], chart };
        named.check_use(grant, None)?;
        let archive = self
            .fetch_artifact(&named, Some(version))
            .await
            .map_err(|error| error.about(&describe(dependency)))?
            .archive;
        fetched.push(Part { name: key, bytes: archive.clone() });
        Ok(archive.to_vec())
    }
}

/// The sources that have a dependency's repository, each with the chart's name there.
fn sources_of<'a>(
    catalog: &'a Catalog,
    Dependency { name: chart, repository, .. }: &Dependency,
) -> Vec<(&'a str, String)> {
    let is_plain = chart.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let alias = repository.strip_prefix('@').or_else(|| repository.strip_prefix("alias:"));
    let repository = repository.trim_end_matches('/');
    let found = catalog.sources.iter().filter(|_| is_plain).filter_map(|(name, source)| {
        let chart = match &source.location {
            Location::Helm(_) | Location::Oci(_) if alias == Some(name) => chart.clone(),
            Location::Helm(helm)
                if http_url(&format!("{repository}/")).is_some_and(|url| url == helm.url) =>
            {
                chart.clone()
            }
            Location::Oci(registry) if repository.starts_with("oci://") => registry
                .path_of(&Registry::parse_url(&format!("{repository}/{chart}"))?)?
                .to_owned(),
            _ => return None,
        };
        Some((name.as_str(), chart))
    });
    found.collect()
}

/// The exact versions to fetch. A range is never resolved, since the same files must give the same
/// objects.
fn pinned_versions(dependency: &Dependency) -> Result<Vec<&str>, Error> {
    let Dependency { wanted, locked, .. } = dependency;
    let Some(locked) = locked else {
        let why = "has a range for its version, and the chart has no Chart.lock; run `helm dependency update`, and keep the lock with the chart";
        return if versions::is_exact(wanted) {
            Ok(vec![wanted])
        } else {
            Err(mistake(dependency, why))
        };
    };
    let fits = |version: &&String| {
        wanted.is_empty()
            || *version == wanted
            || Range::parse(wanted).is_some_and(|range| range.has(version))
    };
    match Vec::from_iter(locked.iter().filter(fits).map(String::as_str)) {
        versions if versions.is_empty() => Err(mistake(
            dependency,
            "does not fit Chart.lock any more; run `helm dependency update`",
        )),
        versions => Ok(versions),
    }
}

/// Names a dependency for a message, without any credentials in its repository's URL.
fn describe(Dependency { name, repository, .. }: &Dependency) -> String {
    let shown = repository
        .split_once("://")
        .and_then(|(scheme, rest)| Some(format!("{scheme}://{}", rest.rsplit_once('@')?.1)));
    format!("the dependency {name} of {}", shown.as_ref().unwrap_or(repository))
}

fn mistake(dependency: &Dependency, why: &str) -> Error {
    Rejection::of_file("Chart.yaml", format!("{} {why}", describe(dependency))).into()
}
