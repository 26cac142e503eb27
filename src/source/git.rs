//! Fetches one commit of a configured repository into scratch space, and reads its manifests.

use std::path::{Path, PathBuf};

use base64::Engine;
use tokio::task::block_in_place;

use super::program::Program;
use super::{Error, Sources};
use crate::manifest::{Bundle, Checkout, Commit, KUSTOMIZATION_NAMES, Upload, join};
use crate::redact::SecretValues;

pub struct Repository {
    pub url: String,
    /// For HTTPS: a token, or `user:password`.
    pub token: Option<String>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
}

pub enum Fetched {
    Bundle(Box<Bundle>, Commit),
    /// Deploying it would put an older commit over a newer one.
    Outdated(String),
}

struct Git<'a> {
    sources: &'a Sources,
    program: Program,
    folder: &'a Path,
    url: &'a str,
}

impl Sources {
    /// `last` is the newest commit that the hook has taken up.
    pub async fn fetch(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
        path: Option<&str>,
        namespace: &str,
    ) -> Result<Fetched, Error> {
        let repository = (self.repositories.get(&checkout.repository))
            .ok_or_else(|| Error::UnknownRepository(checkout.repository.clone()))?;
        let program = Program::find("git", None)
            .ok_or(Error::MissingGit)?
            .with_network(repository.environment());
        let scratch = block_in_place(|| self.unpack(&Default::default()))?;
        let git = Git { sources: self, program, folder: scratch.path(), url: &repository.url };
        git.fetch(checkout, last, path, namespace).await.map_err(|error| match error {
            // After a 401, git looks for a login of its own.
            Error::Failed { program, output } if output.contains("could not read Username") => {
                let output = match repository.token {
                    Some(_) => "the repository refuses the hook's token; check that it has not expired or been revoked",
                    None => "the repository asks for a login; give the hook a `token_env` or `token_file`",
                };
                Error::Failed { program, output: output.to_owned() }
            }
            Error::Failed { program, output } => {
                Error::Failed { program, output: repository.scrub(&output) }
            }
            other => other,
        })
    }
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
        let (key, hosts) = (
            quoted("-o IdentitiesOnly=yes -i ", &self.ssh_key),
            quoted("-o UserKnownHostsFile=", &self.known_hosts),
        );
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

impl Git<'_> {
    async fn run(&self, sources: &Sources, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        let arguments: Vec<String> = ["--git-dir=repository"]
            .iter()
            .chain(arguments)
            .map(|argument| (*argument).to_owned())
            .collect();
        self.program.run(sources, self.folder, &arguments).await
    }

    async fn text(&self, arguments: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(self.sources, arguments).await?).trim().to_owned())
    }

    async fn fetch(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
        path: Option<&str>,
        namespace: &str,
    ) -> Result<Fetched, Error> {
        let Checkout { reference, commit: asked, .. } = checkout;
        let format =
            if asked.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.text(&["init", "--quiet", "--bare", format]).await?;
        let fetch = async |depth: &str| {
            self.text(&[
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-auto-gc",
                depth,
                "--",
                self.url,
                &format!("+{reference}:refs/tip"),
            ])
            .await
        };
        fetch("--depth=1").await?;

        // The tip of the hook's branch is right by definition, even after a forced push.
        let is_branch = reference.starts_with("refs/heads/");
        let is_tip = self
            .text(&["rev-parse", "refs/tip^{commit}", "refs/tip"])
            .await?
            .lines()
            .any(|id| id == asked);
        let mut history = String::new();
        if !is_tip || !is_branch && last.is_some() {
            fetch("--depth=2147483647").await?;
            history = self.text(&["rev-list", "--topo-order", "refs/tip"]).await?;
        }
        // Children come before their parents.
        let age = |id: &str| history.lines().position(|line| line == id);
        if !is_tip && (!is_branch || age(asked).is_none()) {
            return Ok(Fetched::Outdated(format!(
                "{reference} does not lead to commit {asked} any more"
            )));
        }
        let described = self
            .text(&["log", "-1", "--format=%H %ct", &format!("{asked}^{{commit}}"), "--"])
            .await?;
        let (id, time) = described.split_once(' ').unwrap_or_default();
        let commit = Commit { id: id.to_owned(), time: time.parse().unwrap_or_default() };
        if let Some(last) = last.filter(|last| last.id != commit.id && !(is_tip && is_branch)) {
            let is_newer = match age(&last.id) {
                Some(last_age) => age(&commit.id).is_some_and(|age| age < last_age),
                // Neither leads to the other, or this tag is the older one.
                None => commit.time > last.time,
            };
            if !is_newer {
                return Ok(Fetched::Outdated(format!(
                    "commit {} is older than {}, which was taken up before it",
                    commit.id, last.id
                )));
            }
        }
        Ok(Fetched::Bundle(self.read(&commit.id, path, namespace).await?.into(), commit))
    }

    async fn read(
        &self,
        commit: &str,
        path: Option<&str>,
        namespace: &str,
    ) -> Result<Bundle, Error> {
        // A file that the repository keeps out of its archives would be pruned.
        tokio::fs::create_dir_all(self.folder.join("repository/info")).await?;
        tokio::fs::write(
            self.folder.join("repository/info/attributes"),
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
