//! Runs one program with a clean environment, and bounded time, memory and output.

mod confinement;
mod scratch;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use landfall_core::duration::GoDuration;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use confinement::{Confinement, limit_file_size};

pub use scratch::Scratch;

const ERROR_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{program} failed: {output}")]
    Failed { program: &'static str, output: String },
    #[error(
        "{program} did not finish within {limit}; raise `render.timeout`, or do its work on the client"
    )]
    TooSlow { program: &'static str, limit: GoDuration },
    #[error(
        "{program} wrote more than {limit} bytes; split the bundle, or raise `limits.unpacked_bytes`"
    )]
    TooLarge { program: &'static str, limit: usize },
    #[error("cannot use the server's disk: {0}")]
    Disk(#[from] std::io::Error),
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds<'a> {
    pub timeout: Duration,
    pub output_bytes: usize,
    /// What it may read and run, besides the system's own files and its scratch folder.
    pub readable: &'a [PathBuf],
}

/// What a program may connect to.
#[derive(Clone, Copy)]
pub(crate) enum Network {
    None,
    /// One TCP port.
    Port(u16),
    /// Unix sockets.
    Local,
    /// Anything. The program is then not confined at all, but for the size of what it writes.
    Any {
        largest_file: u64,
    },
}

#[derive(Clone)]
pub(crate) struct Program {
    pub name: &'static str,
    path: PathBuf,
    variables: Vec<(String, String)>,
    network: Network,
}

impl Program {
    pub fn find(name: &'static str, configured: Option<&PathBuf>) -> Option<Self> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let on_path = || {
            std::env::split_paths(&folders)
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())
        };
        let path = configured.cloned().or_else(on_path).filter(|path| path.is_file())?;
        Some(Self {
            name,
            path: std::path::absolute(path).ok()?,
            variables: Vec::new(),
            network: Network::None,
        })
    }

    pub fn with_network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    pub fn with_variables<'a>(
        mut self,
        variables: impl IntoIterator<Item = (&'a str, impl Into<String>)>,
    ) -> Self {
        self.variables.extend(variables.into_iter().map(|(name, it)| (name.to_owned(), it.into())));
        self
    }

    /// Runs the program and returns its standard output. `scratch` is its home and working folder.
    pub async fn run(
        &self,
        bounds: Bounds<'_>,
        scratch: &Path,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<Vec<u8>, Error> {
        let program = self.name;
        let mut command = Command::new(&self.path);
        command.args(arguments).current_dir(scratch).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", scratch).env("TMPDIR", scratch);
        command.envs(self.variables.iter().cloned()).process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let confinement = |port| Confinement {
            program: &self.path,
            scratch,
            readable: bounds.readable,
            port,
            has_unix_sockets: matches!(self.network, Network::Local),
            timeout: bounds.timeout,
        };
        let child = match self.network {
            Network::None | Network::Local => confinement(None).spawn(command),
            Network::Port(port) => confinement(Some(port)).spawn(command),
            Network::Any { largest_file } => {
                command.spawn().inspect(|child| limit_file_size(child, largest_file))
            }
        };
        let mut child =
            child.map_err(|error| Error::Failed { program, output: error.to_string() })?;

        let mut group = ProcessGroup(child.id());
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let finish = async {
            let limit = bounds.output_bytes;
            let (output, errors) =
                tokio::try_join!(read(program, stdout, limit), read(program, stderr, ERROR_BYTES))?;
            let status = child.wait().await?;
            group.0 = None;
            if status.success() {
                return Ok(output);
            }
            let errors = String::from_utf8_lossy(&errors)
                .replace(&format!("{}/upload", scratch.display()), ".");
            let output = match errors.trim() {
                "" => status.to_string(),
                errors if errors.contains("out of memory") => "it ran out of memory".to_owned(),
                errors => errors.to_owned(),
            };
            Err(Error::Failed { program, output })
        };
        let limit = bounds.timeout;
        tokio::time::timeout(limit, finish)
            .await
            .map_err(|_| Error::TooSlow { program, limit: limit.into() })?
    }
}

/// Kills a program's process group when dropped, to end helpers such as `git-remote-https` too.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.and_then(|id| Pid::from_raw(i32::try_from(id).ok()?)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn read(
    program: &'static str,
    pipe: Option<impl AsyncRead + Unpin>,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes).await?;
    }
    if bytes.len() > limit { Err(Error::TooLarge { program, limit }) } else { Ok(bytes) }
}
