//! Runs git: lists the refs of a configured repository, fetches into scratch space, and reads a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bytes::Bytes;
use landfall_core::manifest::{Commit, KUSTOMIZATION_NAMES, Selection, join};
use landfall_core::matching::http_url;
use landfall_core::redact::SecretValues;
use tempfile::TempDir;
use tokio::sync::{AcquireError, SemaphorePermit};
use tokio::task::block_in_place;

use super::program::{Network, Program};
use super::{Error, Files, Sources};

#[derive(Clone)]
pub struct Repository {
    pub url: String,
    /// For HTTPS: a token, or `user:password`.
    pub token: Option<String>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
}

/// A bare repository in scratch space, which is deleted with this.
pub(super) struct Git<'a> {
    sources: &'a Sources,
    repository: &'a Repository,
    program: Program,
    scratch: TempDir,
    _permit: Result<SemaphorePermit<'a>, AcquireError>,
}

pub(super) struct RemoteRef {
    /// Such as `refs/tags/v1`.
    pub name: String,
    pub commit: String,
}

const WHOLE_TREE: &str = "";

/// How much of a ref is fetched.
pub(super) enum Depth {
    Tip,
    All,
}

impl Repository {
    /// Credentials go by the environment: every user of the machine can read a command line.
    fn environment(&self) -> Vec<(String, String)> {
        let passed_on = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];
        let mut variables: Vec<(&str, String)> = passed_on
            .into_iter()
            .filter_map(|name| Some((name, std::env::var(name).ok()?)))
            .collect();
        // A git that is built with GnuTLS reads only `GIT_SSL_CAINFO`.
        let authorities = ["GIT_SSL_CAINFO", "SSL_CERT_FILE"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok());
        variables.extend(authorities.map(|file| ("GIT_SSL_CAINFO", file)));
        variables.push(("GIT_TERMINAL_PROMPT", "0".into()));
        let quoted = |option: &str, path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| {
                    format!(" {option}'{}'", path.display().to_string().replace('\'', r"'\''"))
                })
                .unwrap_or_default()
        };
        let key = quoted("-o IdentitiesOnly=yes -i ", &self.ssh_key);
        let hosts = quoted("-o UserKnownHostsFile=", &self.known_hosts);
        variables.push((
            "GIT_SSH_COMMAND",
            format!("ssh -o BatchMode=yes -o StrictHostKeyChecking=yes{key}{hosts}"),
        ));
        // Git asks this helper only for the repository's own server, wherever a redirect leads.
        if let Some((token, url)) = self.token.as_ref().zip(http_url(&self.url)) {
            let named = Some(url.username()).filter(|name| !name.is_empty());
            let (user, password) =
                token.split_once(':').unwrap_or((named.unwrap_or("x-access-token"), token));
            variables.extend([
                ("GIT_CONFIG_COUNT", "1".into()),
                (
                    "GIT_CONFIG_KEY_0",
                    format!("credential.{}.helper", url.origin().ascii_serialization()),
                ),
                (
                    "GIT_CONFIG_VALUE_0",
                    r#"!printf 'username=%s\npassword=%s\n' "$LOGIN_USER" "$LOGIN_PASSWORD"; :"#
                        .into(),
                ),
                ("LOGIN_USER", user.into()),
                ("LOGIN_PASSWORD", password.into()),
            ]);
        }
        variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn scrub(&self, output: &str) -> String {
        let login = self
            .url
            .split_once("://")
            .and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'))
            .map(|(login, _)| login);
        let secrets = self
            .token
            .as_deref()
            .into_iter()
            .chain(login)
            .flat_map(|login| [login, login.rsplit(':').next().unwrap_or(login)])
            .map(Vec::from);
        SecretValues::of(secrets, |_| false).scrub(output)
    }
}

impl<'a> Git<'a> {
    pub async fn new(sources: &'a Sources, repository: &'a Repository) -> Result<Self, Error> {
        let program = Program::find("git", None)
            .ok_or(Error::MissingGit)?
            .with_network(Network::Any, repository.environment());
        let _permit = sources.downloads.acquire().await;
        let scratch = block_in_place(|| sources.unpack(&Files::default()))?;
        Ok(Self { sources, repository, program, scratch, _permit })
    }

    /// Creates the repository. `commit` is any commit id of the remote: its length tells SHA-1 from
    /// SHA-256.
    pub async fn init(&self, commit: &str) -> Result<(), Error> {
        let format =
            if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.text(&["init", "--quiet", "--bare", format]).await.map(drop)
    }

    async fn run(&self, sources: &Sources, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        let arguments: Vec<String> = ["--git-dir=repository"]
            .iter()
            .chain(arguments)
            .map(|argument| (*argument).to_owned())
            .collect();
        let output = self.program.run(sources, self.scratch.path(), &arguments).await;
        output.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Error {
        const REFUSALS: [&str; 3] =
            ["could not read Username", "could not read Password", "Authentication failed"];
        match error {
            Error::Failed { output, .. } if REFUSALS.iter().any(|text| output.contains(text)) => {
                Error::of_refused_login(self.repository.token.as_deref())
            }
            Error::Failed { output, .. }
                if output.contains("index-pack") && !output.contains("early EOF") =>
            {
                Error::Fetch(format!(
                    "cannot store what git has fetched; the limit is {} bytes, which is four \
                     times `limits.unpacked_bytes`",
                    self.sources.most_fetched_bytes()
                ))
            }
            Error::Failed { program, output } => {
                Error::Failed { program, output: self.repository.scrub(&output) }
            }
            other => other,
        }
    }

    async fn text(&self, arguments: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(self.sources, arguments).await?).trim().to_owned())
    }

    /// The full name of the branch that a clone would start on.
    pub async fn default_branch(&self) -> Result<String, Error> {
        let listed =
            self.text(&["ls-remote", "--symref", "--", &self.repository.url, "HEAD"]).await?;
        let name =
            listed.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
        name.map(str::to_owned)
            .ok_or_else(|| Error::Fetch("the repository has no default branch; give `ref`".into()))
    }

    /// The branches and tags, or every ref if `wanted` is neither.
    pub async fn remote_refs(&self, wanted: &str) -> Result<Vec<RemoteRef>, Error> {
        let is_other = wanted.starts_with("refs/")
            && !wanted.starts_with("refs/heads/")
            && !wanted.starts_with("refs/tags/");
        let kinds: &[&str] = if is_other { &[] } else { &["--heads", "--tags"] };
        let listed =
            self.text(&[&["ls-remote"], kinds, &["--", &self.repository.url]].concat()).await?;
        // An annotated tag is followed by the commit that it points to.
        let pairs = listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .map(|(id, name)| (name.trim_end_matches("^{}"), id));
        Ok(BTreeMap::from_iter(pairs)
            .into_iter()
            .map(|(name, id)| RemoteRef { name: name.to_owned(), commit: id.to_owned() })
            .collect())
    }

    pub async fn fetch(&self, reference: &str, depth: Depth) -> Result<(), Error> {
        self.fetch_refspecs(&[format!("+{reference}:refs/tip")], depth).await
    }

    pub async fn fetch_histories(
        &self,
        refs: impl Iterator<Item = &RemoteRef>,
    ) -> Result<(), Error> {
        let refspecs = Vec::from_iter(
            refs.enumerate().map(|(index, each)| format!("+{}:refs/searched/{index}", each.name)),
        );
        // With no refspecs, git would fetch the default branch.
        if refspecs.is_empty() { Ok(()) } else { self.fetch_refspecs(&refspecs, Depth::All).await }
    }

    async fn fetch_refspecs(&self, refspecs: &[String], depth: Depth) -> Result<(), Error> {
        let depth = match depth {
            Depth::Tip => "--depth=1",
            Depth::All => "--depth=2147483647",
        };
        // Kept as one pack, so that the limit on a file's size bounds it.
        let mut arguments = vec![
            "fetch",
            "--quiet",
            "--keep",
            "--no-tags",
            "--no-auto-gc",
            depth,
            "--",
            &self.repository.url,
        ];
        arguments.extend(refspecs.iter().map(String::as_str));
        self.text(&arguments).await.map(drop)
    }

    /// The commit with this full or abbreviated id, if it is reachable from a fetched ref.
    pub async fn reachable_commit(&self, id: &str) -> Result<Option<Commit>, Error> {
        let Ok(commit) = self.commit(id).await else { return Ok(None) };
        let holders = self.text(&["for-each-ref", "--count=1", "--contains", &commit.id]).await?;
        Ok((!holders.is_empty()).then_some(commit))
    }

    /// Each file of a commit: its path, and its mode and id.
    pub async fn tree(&self, commit: &str) -> Result<Vec<(String, String)>, Error> {
        let listed = self.text(&["ls-tree", "-r", "-z", commit]).await?;
        Ok(listed
            .split('\0')
            .filter_map(|entry| entry.split_once('\t'))
            .map(|(id, path)| (path.to_owned(), id.to_owned()))
            .collect())
    }

    /// Whether the fetched ref points to this commit or annotated tag.
    pub async fn is_tip(&self, id: &str) -> Result<bool, Error> {
        Ok(self
            .text(&["rev-parse", "refs/tip^{commit}", "refs/tip"])
            .await?
            .lines()
            .any(|tip| tip == id))
    }

    /// The fetched commits, children before their parents.
    pub async fn history(&self) -> Result<Vec<String>, Error> {
        Ok(self
            .text(&["rev-list", "--topo-order", "refs/tip"])
            .await?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    /// Resolves the id of a commit or of an annotated tag.
    pub async fn commit(&self, id: &str) -> Result<Commit, Error> {
        let described =
            self.text(&["log", "-1", "--format=%H %ct", &format!("{id}^{{commit}}"), "--"]).await?;
        let (id, time) = described.split_once(' ').unwrap_or_default();
        Ok(Commit { id: id.to_owned(), time: time.parse().unwrap_or_default() })
    }

    /// A tar archive of what `selections` need of a commit.
    pub async fn archive(
        &self,
        commit: &str,
        selections: &BTreeSet<Selection>,
    ) -> Result<Bytes, Error> {
        // Override `export-ignore`: the objects of a file that is missing from the archive would be
        // pruned.
        let info = self.scratch.path().join("repository/info");
        tokio::fs::create_dir_all(&info).await?;
        tokio::fs::write(info.join("attributes"), "* -export-ignore -export-subst\n").await?;

        let mut paths = BTreeSet::new();
        for selection in selections {
            paths.extend(self.paths_for(commit, selection).await?);
        }
        let mut arguments =
            vec!["--literal-pathspecs", "archive", "--format=tar", "--prefix=", commit, "--"];
        if !paths.contains(WHOLE_TREE) {
            arguments.extend(paths.iter().map(String::as_str));
        }
        let arguments = &arguments;
        self.sources
            .bounded(|sources| async move { Ok(self.run(&sources, arguments).await?.into()) })
            .await
    }

    async fn paths_for(&self, commit: &str, selection: &Selection) -> Result<Vec<String>, Error> {
        let folder = selection.path.as_ref().and_then(|path| join("", path)).unwrap_or_default();
        let names = self.text(&["ls-tree", "--name-only", &format!("{commit}:{folder}")]).await;
        let names = names.map_err(|_| {
            Error::Fetch(format!("`path={folder}` is no folder of commit {commit}"))
        })?;
        // An overlay or a local dependency reaches into the rest of the repository.
        let mut is_whole =
            folder.is_empty() || names.lines().any(|name| KUSTOMIZATION_NAMES.contains(&name));
        for name in names.lines().filter(|name| ["Chart.yaml", "requirements.yaml"].contains(name))
        {
            is_whole = is_whole
                || self
                    .text(&["cat-file", "blob", &format!("{commit}:{folder}/{name}")])
                    .await?
                    .contains("file://");
        }
        if is_whole {
            return Ok(vec![WHOLE_TREE.to_owned()]);
        }
        let places =
            selection.values_files.iter().flat_map(|file| [join(&folder, file), join("", file)]);
        let places = Vec::from_iter(places.flatten().filter(|place| !place.is_empty()));
        let mut list =
            vec!["--literal-pathspecs", "ls-tree", "-z", "--name-only", commit, "--", &folder];
        list.extend(places.iter().map(String::as_str));
        let existing = self.text(&list).await?;
        Ok(existing.split_terminator('\0').map(str::to_owned).chain([folder]).collect())
    }
}
