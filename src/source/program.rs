//! Runs one program, confined.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::{Error, Sources};

const ERROR_BYTES: usize = 256 << 10;

pub(super) struct Program {
    pub name: &'static str,
    path: PathBuf,
    /// Further variables, for a program that may use the network.
    networked: Option<Vec<(String, String)>>,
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
        Some(Self { name, path: std::path::absolute(path).ok()?, networked: None })
    }

    pub fn with_network(self, variables: Vec<(String, String)>) -> Self {
        Self { networked: Some(variables), ..self }
    }

    /// Its standard output. `scratch` is its home and working folder.
    pub async fn run(
        &self,
        sources: &Sources,
        scratch: &Path,
        arguments: &[String],
    ) -> Result<Vec<u8>, Error> {
        let program = self.name;
        let mut command = Command::new(&self.path);
        command.args(arguments).current_dir(scratch).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", scratch).env("TMPDIR", scratch);
        command.envs(self.networked.iter().flatten().cloned()).process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let child = if self.networked.is_some() {
            command.spawn()
        } else {
            spawn(command, sources.timeout())
        };
        let mut child =
            child.map_err(|error| Error::Failed { program, output: error.to_string() })?;

        let mut group = Group(child.id());
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let finish = async {
            let limit = sources.limits.unpacked_bytes;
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
        let limit = sources.timeout();
        tokio::time::timeout(limit, finish)
            .await
            .map_err(|_| Error::TooSlow { program, limit: limit.into() })?
    }
}

/// Ends a program's helpers with it, such as the one through which git speaks HTTP.
struct Group(Option<u32>);

impl Drop for Group {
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

/// A seccomp filter binds only the thread that sets it and that thread's children, so the child
/// is started from a thread of its own.
#[cfg(target_os = "linux")]
fn spawn(mut command: Command, timeout: std::time::Duration) -> std::io::Result<Child> {
    use rustix::process::{Resource, Rlimit, prlimit};
    const MEMORY_BYTES: u64 = 2 << 30;

    let runtime = tokio::runtime::Handle::current();
    let confined = move || {
        let _context = runtime.enter();
        if let Err(error) = forbid_sockets() {
            tracing::warn!(%error, "seccomp is not available, so only the upload's own references keep a renderer off the network");
        }
        command.spawn()
    };
    let child = std::thread::Builder::new()
        .spawn(confined)?
        .join()
        .map_err(|_| std::io::Error::other("cannot start it"))??;
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(i32::try_from(id).ok()?)) {
        // The bound on processor time holds even if this server is killed first.
        for (resource, limit) in [
            (Resource::Data, MEMORY_BYTES),
            (Resource::Cpu, timeout.as_secs() * 4 + 1),
            (Resource::Core, 0),
        ] {
            _ = prlimit(Some(pid), resource, Rlimit { current: Some(limit), maximum: Some(limit) });
        }
    }
    Ok(child)
}

#[cfg(target_os = "linux")]
fn forbid_sockets() -> Result<(), seccompiler::Error> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    let rules = [(libc::SYS_socket, Vec::new())].into();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

#[cfg(not(target_os = "linux"))]
fn spawn(mut command: Command, _: std::time::Duration) -> std::io::Result<Child> {
    command.spawn()
}
