//! `landfall serve` as a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{Folder, Process, free_port};
use super::{tools, until};

pub const SEALING_KEY: &str = "abababababababababababababababababababababababababababababababab";

pub struct Server {
    pub url: String,
    pub process: Process,
    /// A change to this command takes effect at the next restart.
    pub command: Command,
    pub folder: Folder,
}

/// A server that has yet to be started.
pub struct Setup {
    pub command: Command,
    pub folder: Folder,
    port: u16,
}

impl Setup {
    pub fn new(program: &Path, kubeconfig: &Path, config: &str) -> Self {
        let folder = Folder::new();
        let port = free_port();
        let mut command = Command::new(program);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            [tools::folder().to_owned()].into_iter().chain(std::env::split_paths(&path)),
        )
        .unwrap();
        command.arg("serve").env_clear().env("PATH", path).env("KUBECONFIG", kubeconfig);
        command
            .env("LANDFALL_LISTEN", format!("127.0.0.1:{port}"))
            .env("LANDFALL_DATA_DIR", folder.join("data"));
        command.env("LANDFALL_CONFIG", folder.write("landfall.toml", config));
        Self { command, folder, port }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub async fn start(mut self) -> Server {
        let process = Process::spawn(&mut self.command, &self.folder.join("server.log"));
        let mut server =
            Server { url: self.url(), process, command: self.command, folder: self.folder };
        server.await_start(0).await;
        server
    }
}

impl Server {
    async fn await_start(&mut self, earlier_starts: usize) {
        until("landfall to listen", async || {
            self.process.assert_running();
            (self.starts() > earlier_starts).then_some(())
        })
        .await;
    }

    fn starts(&self) -> usize {
        self.process.log().matches("listening on").count()
    }

    /// `kill -9`, if it still runs, and a new start on the same port and data.
    pub async fn restart(&mut self) {
        self.process.kill();
        let starts = self.starts();
        self.process = Process::spawn(&mut self.command, &self.folder.join("server.log"));
        self.await_start(starts).await;
    }

    /// Starts another process that must exit with 1, and returns its output.
    pub async fn failed_start(&mut self) -> String {
        let log = self.folder.write("failed-start.log", "");
        let mut process = Process::spawn(&mut self.command, &log);
        let status = until("landfall to refuse", async || process.exit_status()).await;
        assert_eq!(status.code(), Some(1), "{}", process.log());
        process.log()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }
}
