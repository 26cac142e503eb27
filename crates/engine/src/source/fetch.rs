//! What one job fetches, with its caller's rights and within its memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use landfall_core::job::Origin;
use landfall_core::manifest::tree::{Files, Tree, total_bytes};
use landfall_core::manifest::{Archive, Input, Limits, Part, Selection, gather, has_folder, pack};
use landfall_core::memory::{JobMemory, Memory};
use landfall_core::options::Image;
use landfall_core::rights::Grant;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::allowed_refs::AllowedRefs;
use super::catalog::{Catalog, Location, Named};
use super::download::{Artifact, Downloader};
use super::error::{Error, within};
use super::git::{CommitTree, Mirrors, Repository, Snapshot, Submodule, address};
use super::helm_repository::{HelmRepository, Listed};
use super::registry::{Registry, RegistryRepository};

const MOST_SUBMODULES: usize = 100;

pub struct Fetch<'a> {
    pub catalog: Arc<Catalog>,
    pub grant: &'a Grant,
    pub(super) limits: Limits,
    pub(super) timeout: Duration,
    pub(super) mirrors: &'a Mirrors,
    pub(super) downloader: &'a Downloader,
    pub(super) memory: &'a Memory,
    pub job_memory: &'a JobMemory,
    /// The names of the sources that it has fetched from.
    pub used: Mutex<BTreeSet<String>>,
}

/// What reading a commit has come to.
enum Read<T> {
    Done(T),
    Lacks(Submodule),
}

impl Fetch<'_> {
    /// Gives `input` its files and its origin.
    pub async fn source(
        &self,
        named: &Named<'_>,
        reference: Option<&str>,
        input: &mut Input,
    ) -> Result<(), Error> {
        let name = format!("{}/{}", named.name, named.chart).trim_end_matches('/').to_owned();
        let mut origin = Origin {
            source: Some(name.clone()),
            reference: reference.map(str::to_owned),
            ..Origin::default()
        };
        let bytes = if matches!(named.source.location, Location::Git(_)) {
            let (snapshot, reference) = self.commit(named, reference).await?;
            (origin.reference, origin.commit) = (Some(reference), Some(snapshot.commit.id.clone()));
            input.is_strict = true;
            self.files_of(&snapshot, &input.selections()).await?
        } else {
            let artifact = self.artifact(named, reference).await?;
            let bytes = self.read(&artifact).await?;
            (origin.version, origin.digest) = (artifact.version, Some(artifact.digest));
            bytes
        };
        input.parts = vec![Part { name, bytes }];
        input.origin = Some(origin);
        Ok(())
    }

    /// Gives `input` what it now needs of a commit that a webhook has fetched from its own repository.
    pub async fn pushed_commit(
        &self,
        (webhook, repository): (&str, &Repository),
        commit: &str,
        input: &mut Input,
    ) -> Result<(), Error> {
        let mirror = self.mirrors.of(repository);
        let (snapshot, _) = mirror.resolve(Some(commit), &AllowedRefs(None)).await?;
        input.is_strict = true;
        let bytes = self.files_of(&snapshot, &input.selections()).await?;
        input.parts = vec![Part { name: webhook.to_owned(), bytes }];
        Ok(())
    }

    /// The digest of a tag, and then those of its architectures. `None` if the image is in no
    /// source that the caller may use.
    pub async fn image_digests(&self, image: &str) -> Result<Option<Vec<String>>, Error> {
        let Image { name, version } = Image::of(image);
        let Some(repository) = self.repository_of_image(name).await? else { return Ok(None) };
        repository.digests(version.strip_prefix(':').unwrap_or("latest")).await.map(Some)
    }

    /// The tags that an image's repository has, if the image is not there. `None` if it is, or if it
    /// is in no source that the caller may use.
    pub async fn tags_if_missing(&self, image: &str) -> Result<Option<Vec<String>>, Error> {
        let image = Image::of(image);
        let Some(repository) = self.repository_of_image(image.name).await? else { return Ok(None) };
        repository.tags_if_missing(image.reference().unwrap_or("latest")).await
    }

    async fn repository_of_image(
        &self,
        name: &str,
    ) -> Result<Option<RegistryRepository<'_>>, Error> {
        let url = Registry::url_of_image(name);
        let Some((registry, path, _)) = url.and_then(|url| self.usable_registry(&url)) else {
            return Ok(None);
        };
        registry.repository(self.downloader, &path).await.map(Some)
    }

    /// From the first of these sources of one repository that allows it. `None` if there is none.
    pub(super) async fn commit_in(
        &self,
        sources: &[Named<'_>],
        reference: Option<&str>,
    ) -> Result<Option<Snapshot>, Error> {
        let mut first_error = None;
        for named in sources {
            match self.commit(named, reference).await {
                Ok((snapshot, _)) => return Ok(Some(snapshot)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    pub async fn commit(
        &self,
        named: &Named<'_>,
        reference: Option<&str>,
    ) -> Result<(Snapshot, String), Error> {
        named.check_use(self.grant, reference)?;
        let Location::Git(repository) = &named.source.location else {
            return Err(Error::Fetch(format!("the source {} is no Git repository", named.name)));
        };
        let resolved = self.mirrors.of(repository).resolve(reference, &named.source.refs).await?;
        self.used.lock().insert(named.name.to_owned());
        Ok(resolved)
    }

    /// A tar archive of what `selections` need of a commit.
    pub async fn files_of(
        &self,
        commit: &Snapshot,
        selections: &BTreeSet<Selection>,
    ) -> Result<Bytes, Error> {
        let name = &format!("commit {}", commit.commit.id);
        let read = |tree: &dyn Tree, limits: Limits| {
            let mut files = Files::new();
            for selection in selections {
                let path = selection.path.as_deref().unwrap_or_default();
                if !has_folder(tree, path)? {
                    return Err(Error::Fetch(format!("`path={path}` is no folder of {name}")));
                }
                let gathered = gather(name, tree, selection, limits)?;
                gathered.check_not_empty(name)?;
                files.extend(gathered.files);
                limits.check_unpacked(total_bytes(&files))?;
            }
            self.job_memory.claim(total_bytes(&files))?;
            Ok(pack(&files)?.into())
        };
        self.read_commit(commit, read).await
    }

    /// Runs `read` on a commit's files, and again after fetching each submodule that it comes to.
    pub async fn read_commit<T>(
        &self,
        commit: &Snapshot,
        read: impl Fn(&dyn Tree, Limits) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut snapshots = BTreeMap::from([(String::new(), commit.clone())]);
        while snapshots.len() <= MOST_SUBMODULES {
            let attempt = |limits| {
                let tree = CommitTree::new(&snapshots);
                let outcome = read(&tree, limits);
                tree.missing_submodule().map_or(outcome.map(Read::Done), |it| Ok(Read::Lacks(it)))
            };
            let attempt = |limits| std::future::ready(block_in_place(|| attempt(limits)));
            let submodule =
                match self.memory.unpack(self.limits, Error::is_too_large, attempt).await? {
                    Read::Done(value) => return Ok(value),
                    Read::Lacks(submodule) => submodule,
                };
            let fetched = self.submodule(&submodule).await;
            let about = format!("the submodule {}", submodule.path);
            snapshots.insert(submodule.path, fetched.map_err(|error| error.about(&about))?);
        }
        Err(Error::Fetch(format!("its files are in over {MOST_SUBMODULES} submodules")))
    }

    /// The same for an uploaded archive.
    pub async fn read_archive<T>(
        &self,
        Part { name, bytes }: &Part,
        read: impl Fn(&dyn Tree, Limits) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = |limits| read(&Archive::open(name, bytes, &limits)?, limits);
        let attempt = |limits| std::future::ready(block_in_place(|| attempt(limits)));
        self.memory.unpack(self.limits, Error::is_too_large, attempt).await
    }

    async fn submodule(
        &self,
        Submodule { url, commit, .. }: &Submodule,
    ) -> Result<Snapshot, Error> {
        let url =
            url.as_ref().ok_or_else(|| Error::Fetch(".gitmodules does not list it".into()))?;
        let mut sources = self.catalog.with_git_url(url, self.grant);
        sources.retain(|named| named.chart.is_empty());
        self.commit_in(&sources, Some(commit)).await?.ok_or_else(|| {
            let url = address::place(url);
            Error::Fetch(format!("no configured source has its repository, {url}; add one"))
        })
    }

    pub(super) async fn artifact(
        &self,
        named @ Named { name, source, chart }: &Named<'_>,
        wanted: Option<&str>,
    ) -> Result<Artifact, Error> {
        named.check_use(self.grant, None)?;
        self.used.lock().insert((*name).to_owned());
        let arrived_at = Instant::now();
        let _permit = source.downloads.acquire().await;
        let download = async {
            match &source.location {
                Location::Helm(repository) => {
                    let wanted = (wanted, &source.refs);
                    let listed =
                        repository.find(self.downloader, chart, wanted, arrived_at).await?;
                    self.listed_chart(repository, chart, listed).await
                }
                Location::Oci(registry) => {
                    let repository = registry.repository(self.downloader, chart).await?;
                    Ok(repository.pull(wanted, &source.refs).await?.0)
                }
                Location::Git(_) => Err(Error::Fetch(format!(
                    "the source {name} is a Git repository, and holds no packaged charts"
                ))),
            }
        };
        within(self.timeout, Box::pin(download)).await
    }

    async fn listed_chart(
        &self,
        repository: &HelmRepository,
        chart: &str,
        listed: Listed,
    ) -> Result<Artifact, Error> {
        let (archive, digest, of_manifest) = if listed.url.scheme() == "oci" {
            let (artifact, digest) = self.chart_in_registry(&listed).await?;
            (artifact.archive, digest, artifact.digest)
        } else {
            let (url, login) = (listed.url.clone(), repository.login());
            let (archive, digest) = self.downloader.archive(url, &login, &listed.digest).await?;
            (archive, digest, String::new())
        };
        repository.check(chart, &listed, &[&digest, &of_manifest])?;
        Ok(Artifact { archive, version: Some(listed.version), digest })
    }

    /// An index may point to any registry. It gets a login only if it is a source of the caller's too.
    async fn chart_in_registry(&self, listed: &Listed) -> Result<(Artifact, String), Error> {
        let image = Image::of(listed.url.as_str());
        let url = Registry::parse_url(image.name)
            .ok_or_else(|| Error::Fetch("the index gives no valid address for it".into()))?;
        let anonymous = Registry { url: url.clone(), login: None, token_service: None };
        let (registry, path, allowed) =
            self.usable_registry(&url).unwrap_or((&anonymous, String::new(), &AllowedRefs(None)));
        let reference = image.reference().unwrap_or(&listed.version);
        let repository = registry.repository(self.downloader, &path).await?;
        repository.pull(Some(reference), allowed).await
    }

    fn usable_registry(&self, url: &reqwest::Url) -> Option<(&Registry, String, &AllowedRefs)> {
        let named = self.catalog.with_registry_path(url, self.grant)?;
        let Location::Oci(registry) = &named.source.location else { return None };
        Some((registry, named.chart, &named.source.refs))
    }

    pub(super) async fn read(&self, Artifact { archive, .. }: &Artifact) -> Result<Bytes, Error> {
        let size = tokio::fs::metadata(archive.path()).await?.len();
        self.job_memory.claim(size.try_into().unwrap_or(usize::MAX))?;
        Ok(tokio::fs::read(archive.path()).await?.into())
    }
}
