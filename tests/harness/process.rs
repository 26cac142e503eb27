//! Processes, folders and ports that do not outlive this program, however it ends.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};

/// A shell that runs `script` once its input closes, which it does when this program ends.
/// `Drop` is not enough: it runs neither for a static nor after `kill -9`.
fn after_exit(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("read -r _; {script}"), "sh"]).arg(argument);
    shell
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

pub struct Process {
    child: Child,
    watchdog: Child,
    log: PathBuf,
    stop_signal: Signal,
}

impl Process {
    /// Appends its output to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::spawn_to_end_by(Signal::KILL, command, log)
    }

    /// Like [`Self::spawn`], for a process that is to be ended by another signal than SIGKILL.
    pub fn spawn_to_end_by(stop_signal: Signal, command: &mut Command, log: &Path) -> Self {
        let file = std::fs::OpenOptions::new().create(true).append(true).open(log).unwrap();
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            watchdog: after_exit(
                &format!(r#"kill -{} "$1""#, stop_signal.as_raw()),
                child.id().to_string(),
            ),
            child,
            log: log.to_owned(),
            stop_signal,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            // The process id may be reused now, so the watchdog must not signal it.
            _ = self.watchdog.kill();
        }
        status
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn assert_running(&mut self) {
        assert!(self.exit_status().is_none(), "it has ended:\n{}", self.log());
    }

    pub fn kill(&mut self) {
        _ = self.watchdog.kill();
        _ = self.watchdog.wait();
        if self.exit_status().is_none() {
            self.signal(self.stop_signal);
            _ = self.child.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Folder {
    path: PathBuf,
    remover: Child,
}

impl Folder {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("landfall-").tempdir().unwrap().keep();
        // The second try is for what a process wrote as it was being killed.
        Self { remover: after_exit(r#"rm -rf "$1" || rm -rf "$1""#, &path), path }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // `wait` closes the shell's input, which makes it remove the folder.
        _ = self.remover.wait();
    }
}

/// A port below the ephemeral range, so that no outgoing connection takes it during a restart.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..30_000)));
    let candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    // Probe by connecting. A bound socket could be inherited by a concurrent fork, and stay in use.
    candidates
        .take(2000)
        .find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err())
        .unwrap()
}
