//! Runs git against a configured repository, with its credentials.

use std::path::{Path, PathBuf};
use std::time::Duration;

use landfall_core::matching::http_url;
use landfall_core::redact::SecretValues;

use crate::identity::Token;
use crate::program::{self, Bounds, Network, Program};
use crate::source::error::Error;

/// A list of refs has about a hundred bytes for each.
const MOST_OUTPUT: usize = 64 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Repository {
    pub url: String,
    /// For HTTPS.
    pub token: Option<Token>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
}

impl Repository {
    /// Runs git on the bare repository in `folder`. `largest_file` bounds a pack.
    pub(super) async fn git(
        &self,
        folder: &Path,
        arguments: &[&str],
        timeout: Duration,
        largest_file: u64,
    ) -> Result<String, Error> {
        let program = Program::find("git", None).ok_or(Error::MissingGit)?;
        let token = match &self.token {
            Some(token) => Some(token.current().await?),
            None => None,
        };
        let token = token.as_deref();
        let program = program
            .with_network(Network::Any { largest_file })
            .with_variables(self.environment(token));
        let bounds = Bounds { timeout, output_bytes: MOST_OUTPUT, readable: &[] };
        match program.run(bounds, folder, &[&["--git-dir=."], arguments].concat()).await {
            Ok(output) => Ok(String::from_utf8_lossy(&output).into_owned()),
            Err(program::Error::Failed { output, .. }) => {
                Err(self.explain(&output, token, largest_file))
            }
            Err(other) => Err(other.into()),
        }
    }

    fn explain(&self, output: &str, token: Option<&str>, largest_file: u64) -> Error {
        let says = |texts: &[&str]| texts.iter().any(|text| output.contains(text));
        if says(&["could not read Username", "could not read Password", "Authentication failed"]) {
            Error::of_refused_login(token)
        } else if says(&["No space left on device", "Disk quota exceeded"]) {
            Error::DiskFull
        } else if says(&["index-pack"]) && !says(&["early EOF"]) {
            Error::Fetch(format!(
                "cannot store what git has fetched; the limit is {largest_file} bytes, which is `limits.cache_bytes`"
            ))
        } else {
            Error::Fetch(format!("git failed: {}", self.scrub(output, token)))
        }
    }

    /// Credentials go by the environment: every user of the machine can read a command line.
    fn environment(&self, token: Option<&str>) -> Vec<(&'static str, String)> {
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
        if let Some((token, url)) = token.zip(http_url(&self.url)) {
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
        variables
    }

    fn scrub(&self, output: &str, token: Option<&str>) -> String {
        let login = self
            .url
            .split_once("://")
            .and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'))
            .map(|(login, _)| login);
        let secrets = token
            .into_iter()
            .chain(login)
            .flat_map(|login| [login, login.rsplit(':').next().unwrap_or(login)])
            .map(Vec::from);
        SecretValues::of(secrets, |_| false).scrub(output)
    }
}
