//! Fetches one commit of a configured repository into scratch space, and reads its manifests.

use std::path::PathBuf;

use base64::Engine;
use tempfile::TempDir;
use tokio::task::block_in_place;

use super::program::{Network, Program};
use super::{Error, Files, Sources};
use crate::manifest::{Bundle, Commit, KUSTOMIZATION_NAMES, Upload, join};
use crate::redact::SecretValues;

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
}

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
        // A git that is built with GnuTLS reads only the former.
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
        if let Some(token) = &self.token {
            let login =
                if token.contains(':') { token.clone() } else { format!("x-access-token:{token}") };
            let header = format!(
                "Authorization: Basic {}",
                base64::engine::general_purpose::STANDARD.encode(login)
            );
            variables.extend([
                ("GIT_CONFIG_COUNT", "1".into()),
                ("GIT_CONFIG_KEY_0", "http.extraHeader".into()),
                ("GIT_CONFIG_VALUE_0", header),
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
        let secrets = self.token.as_deref().into_iter().chain(login).map(Vec::from);
        SecretValues::of(secrets, |_| false).scrub(output)
    }
}

impl<'a> Git<'a> {
    /// An empty one for a configured repository. `commit` is any id of that, which shows its hash.
    pub async fn init(sources: &'a Sources, name: &str, commit: &str) -> Result<Self, Error> {
        let repository = sources
            .repositories
            .get(name)
            .ok_or_else(|| Error::UnknownRepository(name.to_owned()))?;
        let program = Program::find("git", None)
            .ok_or(Error::MissingGit)?
            .with_network(Network::Any, repository.environment());
        let scratch = block_in_place(|| sources.unpack(&Files::default()))?;
        let git = Self { sources, repository, program, scratch };
        let format =
            if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        git.text(&["init", "--quiet", "--bare", format]).await?;
        Ok(git)
    }

    async fn run(&self, sources: &Sources, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        let arguments: Vec<String> = ["--git-dir=repository"]
            .iter()
            .chain(arguments)
            .map(|argument| (*argument).to_owned())
            .collect();
        self.program.run(sources, self.scratch.path(), &arguments).await.map_err(
            |error| match error {
                // After a 401, git looks for a login of its own.
                Error::Failed { output, .. } if output.contains("could not read Username") => {
                    match self.repository.token {
                        Some(_) => Error::TokenRefused,
                        None => Error::LoginNeeded,
                    }
                }
                Error::Failed { program, output } => {
                    Error::Failed { program, output: self.repository.scrub(&output) }
                }
                other => other,
            },
        )
    }

    async fn text(&self, arguments: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(self.sources, arguments).await?).trim().to_owned())
    }

    pub async fn fetch(&self, reference: &str, depth: Depth) -> Result<(), Error> {
        let depth = match depth {
            Depth::Tip => "--depth=1",
            Depth::All => "--depth=2147483647",
        };
        let refspec = format!("+{reference}:refs/tip");
        let url = &self.repository.url;
        self.text(&["fetch", "--quiet", "--no-tags", "--no-auto-gc", depth, "--", url, &refspec])
            .await
            .map(drop)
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

    /// The commit that this is, or that this annotated tag points to.
    pub async fn commit(&self, id: &str) -> Result<Commit, Error> {
        let described =
            self.text(&["log", "-1", "--format=%H %ct", &format!("{id}^{{commit}}"), "--"]).await?;
        let (id, time) = described.split_once(' ').unwrap_or_default();
        Ok(Commit { id: id.to_owned(), time: time.parse().unwrap_or_default() })
    }

    /// The manifests, chart or kustomization in a commit's folder `path`.
    pub async fn read(
        &self,
        commit: &str,
        path: Option<&str>,
        namespace: &str,
    ) -> Result<Bundle, Error> {
        // A file that the repository keeps out of its archives would be pruned.
        tokio::fs::create_dir_all(self.scratch.path().join("repository/info")).await?;
        tokio::fs::write(
            self.scratch.path().join("repository/info/attributes"),
            "* -export-ignore -export-subst\n",
        )
        .await?;
        let folder = path.and_then(|path| join("", path)).unwrap_or_default();
        let names = self.text(&["ls-tree", "--name-only", &format!("{commit}:{folder}")]).await?;
        // An overlay reaches into the rest of the repository. Anything else needs only its folder.
        let is_whole =
            folder.is_empty() || names.lines().any(|name| KUSTOMIZATION_NAMES.contains(&name));
        let mut arguments =
            vec!["--literal-pathspecs", "archive", "--format=tar", "--prefix=", commit, "--"];
        arguments.extend((!is_whole).then_some(folder.as_str()));
        let arguments = &arguments;
        let read = self.sources.bounded(|sources| async move {
            let archive = self.run(&sources, arguments).await?;
            let limits = sources.limits;
            Ok(block_in_place(|| {
                Upload::of_body(archive.into(), &limits)?.into_bundle(path, namespace, limits)
            })?)
        });
        read.await
    }
}
